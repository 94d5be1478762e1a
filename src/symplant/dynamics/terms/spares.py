"""Terms on offer to equations that are being grown: what the runs found, and the plain ones."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations_with_replacement, product

import numpy as np

from symplant.base.workers import spread
from symplant.dynamics.data.readings import is_bracket, is_difference
from symplant.dynamics.data.recording import order_of
from symplant.dynamics.data.regressors import Regressors
from symplant.dynamics.multistep.sketch import ONE, split_weight
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.exploration import Finding
from symplant.dynamics.terms.screening import SCREENED_POINTS, Screen
from symplant.expr import Expr, call, number, simplify
from symplant.search import Grammar

_SHARPNESS = (1.5, 6.0, 25.0)  # of tanh, over the deviation of its argument
_MAX_PAIRED, _MAX_TRIPLED = 32, 8  # factors whose every product is on offer


class Stock:
    """The spares of each equation on each clock, made when they are first wanted."""

    def __init__(self, findings: Sequence[Finding], settings: Settings):
        self._findings, self._settings = findings, settings
        self._spares: dict[tuple[int, str], Spares] = {}

    def of(self, strides: Iterable[int], states: Sequence[str]) -> Mapping[tuple[int, str], "Spares"]:
        missing = sorted(set(product(strides, states)) - self._spares.keys())
        self._spares |= zip(missing, spread(self._made, missing, self._settings.jobs), strict=True)
        return self._spares

    def _made(self, key: tuple[int, str]) -> "Spares":
        stride, state = key
        findings = [found for found in self._findings if found.plan.recording.stride == stride]
        return Spares(findings, findings[0].plan.recording.states.index(state), self._settings.grammar)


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
        found = [
            term.body for found in findings for term in found.best.terms + found.thrifty.terms if term.state == state
        ]
        # Only so many factors are paired, and those that the runs have used come first.
        used = {node for body in found for node in body.nodes()}
        likely = factors if len(factors) <= _MAX_PAIRED else sorted(factors, key=lambda factor: factor not in used)
        bodies = [ONE, *factors, *found, *self._bent(ladder[min(1, len(ladder) - 1)]), *self._products(likely)]
        bodies = list(filter(self._is_allowed, dict.fromkeys(bodies)))
        order = max(order_of(rung.taps) for rung in ladder)
        self._screen = Screen(recording, state, bodies, order)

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
        values = self._recording.evaluate(features, rows[:: 1 + len(rows) // SCREENED_POINTS])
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
