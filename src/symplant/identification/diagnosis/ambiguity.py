"""Terms that the log cannot tell from others, although the two would part ways in another recording."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.lanes.tape import gram_of
from symplant.estimation.terms import Column, responses_to
from symplant.expr import Expr, to_text, variable
from symplant.expr.program import Program
from symplant.expr.tree import split_weight
from symplant.identification.candidate import ONE
from symplant.identification.diagnosis.evidence import Evidence
from symplant.identification.library import Library
from symplant.identification.penalty import term_price
from symplant.statespace.rest import slopes_of
from symplant.statespace.system import without_limits

_COLUMNS, _LEAST_FOR_AN_EQUATION = 120, 12
_PLAUSIBLE = 2 * math.log(20)  # of the criterion: the model is then at most twenty times as probable as the other
_CLEAR = 25.0  # of -2 log likelihood: a smaller difference can be undone by chance
_DIFFERENT = 0.1  # of the term's size, in the ranges of the log widened by so much at each end:
_WIDENING = 0.25
_POINTS = 200
_RIDGE = 1e-9

_Ranges = dict[str, tuple[float, float]]


class _Swap(NamedTuple):
    difference: float
    signal: str
    present: Expr
    other: Expr


def of_structure(evidence: Evidence, library: Library) -> Iterator[str]:
    """Only the swap that matters most is told."""
    system = evidence.system
    for name in system.outputs:
        read = [leaf.name for leaf in system[name].variables()]
        if len(read) == 1 and read[0] in system.states and system.is_linear:
            yield f"the log cannot tell {name} from a multiple of {read[0]}; move them further and apart"
            return
    swap = max(_swaps(evidence, library), key=lambda own: own.difference, default=None)
    if swap is not None and swap.difference > _DIFFERENT:
        present, other = (to_text(own, 3) if own != ONE else "an offset" for own in (swap.present, swap.other))
        names = list(dict.fromkeys(leaf.name for own in (swap.present, swap.other) for leaf in own.variables()))
        how = f"move {names[0]} over a wider range" if len(names) == 1 else f"move {', '.join(names)} further and apart"
        yield (
            f"the log cannot tell {present} from {other} in the equation of {swap.signal}, and the two predict "
            f"differently elsewhere; {how}, as `symplant excite` does"
        )


class _Term(NamedTuple):
    signal: str
    body: Expr
    price: float
    weight: float = 0.0


def _swaps(evidence: Evidence, library: Library) -> Iterator[_Swap]:
    """For each term, each other one that could take its place once all weights are fitted again, to first order."""
    glances = {name: own[:: 1 + len(own) // 500] for name, own in evidence.courses.items()}
    ranges = {name: tuple(np.quantile(own, [0.02, 0.98]).tolist()) for name, own in glances.items()}
    present, spare = _terms(evidence, library, ranges)
    if not spare or len(present) > _COLUMNS:
        return
    terms, count = [*present, *spare], len(present)
    table = responses_to(evidence.filter, [Column.added_to(term.signal, term.body) for term in terms])
    flat = np.column_stack([table.reshape(-1, len(terms)), evidence.filter.innovations.ravel()])
    whole = evidence.scale * gram_of(flat)
    lengths = np.sqrt(np.diag(whole)[:-1])
    units = np.where(lengths > 0, lengths, np.inf)
    gram, gradient = whole[:-1, :-1] / np.outer(units, units) + _RIDGE * np.eye(len(terms)), whole[:-1, -1] / units
    signals, prices, weights = (
        np.array([getattr(own, field) for own in terms]) for field in ("signal", "price", "weight")
    )
    weights, inverse = (weights * lengths)[:count], np.linalg.inv(gram[:count, :count])
    shadows = inverse @ gram[:count, count:]
    left = np.maximum(np.diag(gram)[count:] - np.sum(gram[:count, count:] * shadows, axis=0), _RIDGE)
    # With a spare term in, each weight has this variance, and setting it to zero costs its square over that.
    variances, added = (
        np.diag(inverse)[:, None] + shadows**2 / left,
        (gradient[count:] - gradient[:count] @ shadows) / left,
    )
    expected = weights[:, None] ** 2 / variances
    observed = (weights[:, None] - shadows * added) ** 2 / variances - added**2 * left
    dearer = np.maximum(prices[count:] - prices[:count, None], 0.0)
    is_plausible = (np.minimum(expected, np.abs(observed)) + dearer < _PLAUSIBLE) & (expected < _CLEAR)
    is_plausible &= (signals[:count, None] == signals[count:]) & (weights**2 > _CLEAR * np.diag(inverse))[:, None]
    values = _elsewhere([own.body for own in terms], ranges) / units[:, None] if is_plausible.any() else np.empty(0)
    for old, new in zip(*np.nonzero(is_plausible), strict=True):
        pull, is_own = shadows[old, new] / left[new], signals[:count] == signals[old]
        change = (is_own * (inverse[old] + pull * shadows[:, new])) @ values[:count] - pull * values[count + new]
        difference = float(np.linalg.norm(change) / variances[old, new] / np.linalg.norm(values[old]))
        yield _Swap(difference, present[old].signal, present[old].body, spare[new].body)


def _terms(evidence: Evidence, library: Library, ranges: _Ranges) -> tuple[list[_Term], list[_Term]]:
    """Those of the model, and the cheapest others that might stand for one."""
    system, slopes = evidence.system.sampled, slopes_of(evidence.system)
    leaves = [variable(name) for name, (low, high) in ranges.items() if low < high]
    samples = max(int(evidence.filter.segmentation.counts.max()), 2)
    names = [name for name in system.signals if name not in slopes and name not in system.quaternion]

    def price(body: Expr) -> float:
        return term_price(body, frozenset(library.periods), len(leaves), samples)

    present, spare, offers = list[_Term](), list[_Term](), sorted(library.plain(leaves, [], ranges), key=price)
    for name in names:
        own = {body: weight for weight, body in map(split_weight, without_limits(system.change(name))[0].terms())}
        dearest = max(map(price, own), default=-math.inf) + _PLAUSIBLE
        others = [body for body in offers if body not in own][: max(_COLUMNS // len(names), _LEAST_FOR_AN_EQUATION)]
        present += [_Term(name, body, price(body), weight) for body, weight in own.items()]
        spare += [_Term(name, body, price(body)) for body in others if price(body) < dearest]
    return present, spare


def _elsewhere(bodies: list[Expr], ranges: _Ranges) -> Floats:
    """(terms, points): at steady points all over the ranges, and so also off the path that the log took."""
    leaves, random = Expr("", tuple(bodies)).variables(), np.random.default_rng(0)
    points = {
        name: low + (high - low) * random.uniform(-_WIDENING, 1 + _WIDENING, _POINTS)
        for name, (low, high) in ranges.items()
    }
    values = Program.compile(bodies, leaves)(np.reshape([points[leaf.name] for leaf in leaves], (-1, _POINTS)))
    return values[:, np.isfinite(values).all(axis=0)]
