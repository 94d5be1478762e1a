"""A cascade as a start: each output is the last of a few stores in a row, which inputs and other outputs feed.

In slopes or in modes, a bent outflow between hidden stores takes a whole series of terms. Here it is one curve. The
stores begin with equal time constants, since only their curves tell in which order the quick and the slow ones come.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data
from symplant.expr import Expr, variable
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.curves import Scale
from symplant.identification.edits.derived import followed, with_curve
from symplant.identification.edits.insertions import read_instead
from symplant.identification.history import filled
from symplant.identification.recursions import Singles
from symplant.identification.starts.paths import chosen_responses

_MOST_STORES = 4  # of all outputs together. The regression below seldom places more of them rightly
_QUICKEST, _LAG_RATIO = 1.5, 1.5  # rows; between the time constants that are tried
_MOST_PRODUCTS = 12
_GLANCES = 500
_FOR_A_STORE = 0.1  # in the logarithm of the squared error
_FIRST_BEND = 0.2


class _Feed(NamedTuple):
    leaf: Expr
    stores: int  # that it passes, the output included
    gain: float


class _Chain(NamedTuple):
    loss: float
    rows: float  # each store's time constant
    feeds: list[_Feed]

    @property
    def stores(self) -> int:
        return max((feed.stores for feed in self.feeds), default=0)


def cascades(first: Candidate, data: Data, delays: Mapping[str, int]) -> Iterator[Candidate]:
    """With as many stores as a linear fit shows, and with more, since curves hide the quickest from such a fit."""
    if len(data.states) > _MOST_STORES:
        return
    courses = dict(zip(map(variable, data.states), filled(data).T, strict=True))
    for tap in (variable(name, -delay) for name in delays for delay in (0, delays[name])):
        rows = np.maximum(np.arange(len(data)) + tap.shift, data.row_extents[0])
        courses[tap] = data.filled_column(variable(tap.name))[rows]
    courses = {leaf: course - first.origins[leaf.name] for leaf, course in courses.items() if course.std() > 0}
    if len(options := _options(data, courses)) < len(data.states):
        return
    best = {name: _best_of(chains) for name, chains in options.items()}
    longer = {
        name: _best_of([chain for chain in chains if chain.stores > best[name].stores] or chains)
        for name, chains in options.items()
    }
    for chains in [best] if longer == best else [best, longer]:
        if sum(chain.stores for chain in chains.values()) > _MOST_STORES:
            return
        candidate, stores = first, dict[str, Floats]()
        for name, chain in chains.items():
            candidate = _with_chain(candidate, data, name, chain, courses, stores)
        candidate = replace(candidate, noise=states.loosened(candidate, data, stores))
        yield _with_bent_outflows(candidate, stores)
        leaves = (feed.leaf for chain in chains.values() for feed in chain.feeds if feed.leaf.name in data.inputs)
        if len(taps := list(map(candidate.signal, dict.fromkeys(leaves)))) * len(stores) <= _MOST_PRODUCTS:
            yield _with_driven_outflows(candidate, stores, taps)


def _with_bent_outflows(candidate: Candidate, stores: Mapping[str, Floats]) -> Candidate:
    for name, course in stores.items():
        signal, scale = candidate.signal(variable(name)), Scale(0.0, float(np.abs(course).max()))
        candidate, bent = with_curve(" root", scale, (_FIRST_BEND,), candidate, signal, 0.0)
        candidate = read_instead(candidate, candidate.slots, {signal: bent})
    return candidate


def _with_driven_outflows(candidate: Candidate, stores: Iterable[str], taps: Sequence[Expr]) -> Candidate:
    """Each input may set a flow through the stores, as a pump, a valve or a fan does, and that may carry another."""
    terms = list(candidate.terms)
    for name in stores:
        bodies = [*taps, *(tap * candidate.signal(variable(name)) for tap in taps)]
        for feed in (term.body for term in candidate.in_slot(name) if term.is_fixed and term.body in taps):
            bodies += [feed * tap for tap in taps if tap != feed]
        present = [term.body for term in candidate.in_slot(name)]
        terms += [Term(name, body) for body in bodies if body not in present]
    return candidate.with_terms(terms)


def _best_of(chains: Iterable[_Chain]) -> _Chain:
    return min(chains, key=lambda chain: chain.loss + _FOR_A_STORE * chain.stores)


def _options(data: Data, courses: Mapping[Expr, Floats]) -> dict[str, list[_Chain]]:
    """For each output that anything feeds. It may be fed by those that answer the inputs sooner than it does."""
    lags = _QUICKEST * _LAG_RATIO ** np.arange(max(np.log(len(data) / 8 / _QUICKEST) / np.log(_LAG_RATIO), 1.0))
    rows = np.arange(1, len(data), 1 + len(data) // _GLANCES)
    responses = {leaf: _responses(data, course, lags, rows) for leaf, course in courses.items()}

    def chains_of(name: str, sources: Sequence[str]) -> Iterator[_Chain]:
        target = courses[variable(name)][rows] - courses[variable(name)][rows].mean()
        leaves = {source: each for source in sources if (each := [leaf for leaf in courses if leaf.name == source])}
        for (place, lag), most in product(enumerate(lags.tolist()), range(1, _MOST_STORES + 1)):
            banks = {key: np.vstack([responses[leaf][place, :most] for leaf in each]) for key, each in leaves.items()}
            (chosen, weights), left, feeds = chosen_responses(banks, target), target, []
            for (source, index), weight in zip(chosen.items(), weights.tolist(), strict=True):
                leaf, left = leaves[source][index // most], left - weight * banks[source][index]
                feeds.append(_Feed(leaf, 1 + index % most, weight / float(courses[leaf].std())))
            if feeds:
                yield _Chain(float(np.log(left @ left + 1e-300)), lag, feeds)

    moving = (name for name in data.states if variable(name) in courses)
    options = {name: chains for name in moving if (chains := list(chains_of(name, data.inputs)))}
    order = sorted(options, key=lambda name: _best_of(options[name]).rows * _best_of(options[name]).stores)
    for place, name in enumerate(order[1:], 1):
        options[name] += chains_of(name, [*order[:place], *data.inputs])
    return options


def _responses(data: Data, course: Floats, lags: Floats, rows: Ints) -> Singles:
    """(lags, stores, rows): each about its mean, in deviations of the source."""
    table = np.empty((len(lags), _MOST_STORES, len(rows)), np.float32)
    for place in range(len(lags)):
        passed = course / course.std()
        for store in range(_MOST_STORES):
            passed = followed(passed, data.follows, lags[place : place + 1])[0].astype(float)
            table[place, store] = passed[rows - 1] - passed[rows - 1].mean()
    return table


def _with_chain(
    candidate: Candidate,
    data: Data,
    name: str,
    chain: _Chain,
    courses: Mapping[Expr, Floats],
    stores: dict[str, Floats],
) -> Candidate:
    """The courses of its stores are added to `stores`."""
    inflows, pace = list[tuple[Expr, float, Floats]](), 1 / (chain.rows * states.step_of(candidate, data))
    for left in range(chain.stores, 0, -1):
        inflows += [
            (candidate.signal(feed.leaf), feed.gain, courses[feed.leaf]) for feed in chain.feeds if feed.stores == left
        ]
        if left == 1:
            break
        (source, unit, _), *others = sorted(inflows, key=lambda inflow: -abs(inflow[1]) * inflow[2].std())
        inflow = sum(gain / unit * course for _, gain, course in inflows)
        course = followed(np.asarray(inflow), data.follows, np.array([chain.rows]))[0].astype(float)
        candidate, leaf = states.with_lag(candidate, source, name, chain.rows, float(course.var()), data)
        candidate = candidate.with_terms(
            [*candidate.terms, *(Term(leaf.name, body, gain / unit) for body, gain, _ in others)]
        )
        inflows, stores[leaf.name] = [(leaf, unit, course)], course
    stores[name] = courses[variable(name)]
    terms = [Term(name, ONE, is_kept=True), Term(name, candidate.signal(variable(name)), -pace)]
    return candidate.with_terms(
        [*candidate.terms, *terms, *(Term(name, body, pace * gain) for body, gain, _ in inflows)]
    )
