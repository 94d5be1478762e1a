"""Terms on offer to equations that are being grown: what the runs found, and the plain ones."""

import functools
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.exploration import Finding
from symplant.dynamics.readings import is_bracket, is_difference
from symplant.dynamics.regressors import Recording, Regressors, order_of
from symplant.dynamics.sketch import ONE, split_weight
from symplant.expr import Expr, call, number, simplify
from symplant.search import Grammar

_SHARPNESS = (1.5, 6.0, 25.0)  # of tanh, over the deviation of its argument
_MAX_PAIRED, _MAX_TRIPLED = 32, 8  # factors whose every product is on offer
_SPANS = (3, 10)
_SCREENED_POINTS = 2_400
_ENOUGH_SUMS = 30


class Spares:
    """For the equation of one state."""

    def __init__(self, findings: Sequence[Finding], state: int, grammar: Grammar):
        """All findings are on one clock."""
        self._grammar = grammar
        self._recording = recording = findings[0].plan.recording
        self._is_allowed = functools.cache(self._check)
        rungs = dict.fromkeys(found.plan.taps[state] for found in findings)
        ladder = [Regressors(recording, recording.states[state], taps) for taps in rungs]
        self._factors = factors = list(dict.fromkeys(factor for rung in ladder for factor in self._plain(rung)))
        found = [term.body for found in findings for term in found.best + found.thrifty if term.state == state]
        # Only so many factors are paired, and those that the runs have used come first.
        used = {node for body in found for node in body.nodes()}
        likely = factors if len(factors) <= _MAX_PAIRED else sorted(factors, key=lambda factor: factor not in used)
        bodies = [ONE, *factors, *found, *self._bent(ladder[min(1, len(ladder) - 1)]), *self._products(likely)]
        bodies = list(filter(self._is_allowed, dict.fromkeys(bodies)))
        order = max(order_of(rung.taps) for rung in ladder)
        self._screen = _Screen(recording, state, bodies, order)

    def draw(self, present: list[Expr], quota: int, random: np.random.Generator) -> list[Expr]:
        """The terms that best explain what the present ones miss, and a sample of variations on those."""

        def sample(bodies: list[Expr], count: int) -> list[Expr]:
            return [bodies[place] for place in random.permutation(len(bodies))[:count].tolist()]

        bodies = [ONE, *sample(self._factors, quota // 3), *sample(self._screen.bodies, quota // 6)]
        bodies += self._screen.most_telling(present, quota // 4, random)
        bodies += sample([simpler for body in present for simpler in _simpler(body)], quota // 3)
        if "mul" in self._grammar.functions:
            pairs = [(factor, body) for body in present if body != ONE for factor in self._factors]
            bodies += [_product(*pairs[place]) for place in random.permutation(len(pairs))[: quota // 6]]
        known = set(present)
        return [body for body in dict.fromkeys(bodies) if body not in known and self._is_allowed(body)]

    def _plain(self, regressors: Regressors) -> list[Expr]:
        waves = [name for name in ("cos", "sin") if name in self._grammar.functions]
        return [
            factor
            for place, feature in enumerate(regressors.features)
            for factor in ([call(wave, feature) for wave in waves] if place in regressors.angles else [feature])
        ]

    def _products(self, factors: list[Expr]) -> list[Expr]:
        if "mul" not in self._grammar.functions:
            return []
        pairs = [_product(*pair) for pair in combinations_with_replacement(factors[:_MAX_PAIRED], 2)]
        triples = combinations_with_replacement(factors[:_MAX_TRIPLED], 3)
        return pairs + [_product(third, _product(first, second)) for first, second, third in triples]

    def _bent(self, regressors: Regressors) -> list[Expr]:
        """The usual shapes of drag, friction and saturation."""
        features = [feature for place, feature in enumerate(regressors.features) if place not in regressors.angles]
        rows = self._recording.rows(order_of(regressors.taps))
        if not features or len(rows) == 0:
            return []
        values = self._recording.evaluate(features, rows[:: 1 + len(rows) // _SCREENED_POINTS])
        bends = []
        for feature, deviation in zip(features, np.nanstd(values, axis=1).tolist(), strict=True):
            if deviation > 0:
                bends += [call("abs", feature), feature * call("abs", feature), call("cube", feature)]
                bends += [call("tanh", number(sharpness / deviation) * feature) for sharpness in _SHARPNESS]
        return bends

    def _check(self, body: Expr) -> bool:
        functions = {*self._grammar.functions, "variable", "constant", "add", "sub", "mul", "radians"}
        functions |= {"square", "cube", "pow"} if "mul" in self._grammar.functions else set()
        is_in_grammar = all(node.op in functions for node in body.nodes()) and _depth(body) <= self._grammar.depth
        return is_in_grammar and self._is_periodic(body)

    def _is_periodic(self, body: Expr) -> bool:
        """Whether every angle is inside a sine, a cosine or a difference."""

        def is_angle(node: Expr, below: list[bool]) -> bool:
            is_closed = node.op in ("sin", "cos") or is_difference(node)
            return not is_closed and (node.name in self._recording.periods or any(below))

        return not body.fold(is_angle)


class _Screen:
    """Many terms, summed over short spans of the measurements: a cheap stand-in for their effect on a simulation."""

    def __init__(self, recording: Recording, state: int, bodies: list[Expr], order: int):
        span = max(_SPANS)
        while len(starts := recording.rows(order, span)[:: span * recording.stride]) < _ENOUGH_SUMS and span > 1:
            span //= 2
        starts = starts[:: 1 + len(starts) * span // _SCREENED_POINTS]
        self._recording, self.bodies, self._span = recording, bodies, span
        self._rows = (starts[:, None] + recording.stride * np.arange(span)).ravel()
        # The shorter spans lie side by side within the longest, so the terms are evaluated once for all.
        windows = [np.sin(np.pi * np.arange(1, own + 1) / (own + 1)) for own in np.minimum(_SPANS, span)]
        tiled = [np.kron(np.eye(span // len(window)), window[:, None]) for window in windows]
        self._windows = [np.pad(own, ((0, span - len(own)), (0, 0))) for own in tiled]
        self._targets = self._summed(recording.changes(self._rows).T[[state]])
        self._columns = self._summed(recording.evaluate(bodies, self._rows))

    def most_telling(self, present: list[Expr], count: int, random: np.random.Generator) -> list[Expr]:
        """For each span, the terms that add most to the present ones, of which up to two are left out."""
        telling = []
        owned = self._summed(self._recording.evaluate(present, self._rows))
        for (target,), columns, own in zip(self._targets, self._columns, owned, strict=True):
            basis = np.linalg.qr(own[random.permutation(len(own))[random.integers(3) :]].T)[0]
            overlaps = columns @ np.column_stack([target - basis @ (target @ basis), basis])
            left = 1 - np.sum(overlaps[:, 1:] ** 2, axis=1)
            gains = overlaps[:, 0] ** 2 / np.maximum(left, 1e-9) * (left > 1e-9)
            telling += [self.bodies[place] for place in np.argsort(-gains, kind="stable")[:count].tolist()]
        return telling

    def _summed(self, values: Floats) -> list[Floats]:
        """For each span, one row of unit length for each row of values."""
        found = []
        for window in self._windows:
            with np.errstate(all="ignore"):
                sums = values.reshape(-1, self._span) @ window
            sums = sums.reshape(len(values), len(self._rows) // self._span * window.shape[1])
            sums[~(np.abs(sums) < 1e100)] = 0.0
            found.append(sums / np.sqrt(np.einsum("ij,ij->i", sums, sums) + 1e-300)[:, None])
        return found


@functools.lru_cache(maxsize=4096)
def _simpler(body: Expr) -> list[Expr]:
    """The terms that are left when one function gives way to one of its operands."""
    found = []
    for node in body.nodes():
        is_scaling = node.op == "mul" and node.args[0].is_constant
        if not (is_bracket(node) or is_scaling or node.op == "radians"):
            for operand in node.args:
                if not operand.is_constant:
                    found += [split_weight(term)[1] for term in body.substitute({node: operand}).terms()]
    return list(dict.fromkeys(found))


def _depth(body: Expr) -> int:
    """As the search counts it: constants that scale or shift add no level, and a difference in time is a leaf."""

    def level(node: Expr, below: list[int]) -> int:
        is_leaf = node.op == "radians" or is_bracket(node)
        is_free = node.op in ("add", "sub", "mul") and any(arg.is_constant for arg in node.args)
        return 1 if is_leaf else max(below, default=0) + (not is_free)

    return body.fold(level)


@functools.lru_cache(maxsize=16384)
def _product(left: Expr, right: Expr) -> Expr:
    """Like factors gather into powers. Brackets stay as they are, so differences stay whole."""
    is_plain = all(
        node.op in ("variable", "mul", "square", "cube") for factor in (left, right) for node in factor.nodes()
    )
    if is_plain:
        return split_weight(simplify(left * right))[1]
    return call("square", left) if left == right else right * left
