"""Terms on offer to equations that are being grown: what the runs found, and the plain ones."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from symplant.dynamics.exploration import Finding
from symplant.dynamics.regressors import Regressors
from symplant.dynamics.sketch import ONE, Sketch, Term, split_weight
from symplant.expr import Expr, call, number, simplify
from symplant.search import Grammar

_DRAWN = 240  # at a time, over all states
_LEAST_DRAWN = 30  # for each state
_SHARPNESS = (1.5, 6.0, 25.0)  # of tanh, over the deviation of its argument
_PROBE_ROWS = 2_000


class Spares:
    def __init__(self, findings: Sequence[Finding], grammar: Grammar, seed: Sequence[int]):
        """All findings are on one clock."""
        self.max_terms, self._grammar = grammar.terms, grammar
        self._random = np.random.default_rng(seed)
        recording = findings[0].plan.recording
        self._found = [
            list(
                dict.fromkeys(
                    term.body for found in findings for term in found.best + found.thrifty if term.state == state
                )
            )
            for state in range(len(recording.states))
        ]
        self._factors, self._bends = [], []
        for state, name in enumerate(recording.states):
            ladder = [
                Regressors(recording, name, taps)
                for taps in dict.fromkeys(found.plan.taps[state] for found in findings)
            ]
            self._factors.append(list(dict.fromkeys(factor for rung in ladder for factor in self._plain(rung))))
            self._bends.append(self._bent(ladder[min(1, len(ladder) - 1)]))

    def draw(self, sketch: Sketch) -> list[Term]:
        """Every plain signal, and a fresh sample of the rest."""
        quota = max(_LEAST_DRAWN, _DRAWN // len(self._found))
        drawn = []
        for state, (found, factors, bends) in enumerate(zip(self._found, self._factors, self._bends, strict=True)):
            present = [term.body for term in sketch.of_state(state)]
            products: list[tuple[Expr, Expr]] = []
            if "mul" in self._grammar.functions:
                products += combinations_with_replacement(factors[:24], 2)
                products += [
                    (factor, body) for body in present for factor in factors if body.size > 3 or body not in factors
                ]
            made = [_product(*pair) for pair in self._sample(products, quota // 2) if ONE not in pair]
            bodies = [
                ONE,
                *self._sample(factors, quota),
                *self._sample(found, quota // 3),
                *self._sample(bends, quota // 5),
                *made,
            ]
            allowed = [body for body in dict.fromkeys(bodies) if body not in present and self._is_allowed(body)]
            drawn += [Term(state, 0.0, body) for body in allowed]
        return drawn

    def _sample(self, items: list, count: int) -> list:  # type: ignore[type-arg]
        return [items[place] for place in self._random.permutation(len(items))[:count]]

    def _plain(self, regressors: Regressors) -> list[Expr]:
        waves = [name for name in ("cos", "sin") if name in self._grammar.functions]
        return [
            factor
            for place, feature in enumerate(regressors.features)
            for factor in ([call(wave, feature) for wave in waves] if place in regressors.angles else [feature])
        ]

    def _bent(self, regressors: Regressors) -> list[Expr]:
        """The usual shapes of drag, friction and saturation."""
        features = [feature for place, feature in enumerate(regressors.features) if place not in regressors.angles]
        rows = regressors.recording.rows(1 - min(tap.shift for tap in regressors.taps))
        if not features or len(rows) == 0:
            return []
        values = regressors.recording.evaluate(features, rows[:: 1 + len(rows) // _PROBE_ROWS])
        bends = []
        for feature, deviation in zip(features, np.nanstd(values, axis=1).tolist(), strict=True):
            if deviation > 0:
                bends += [call("abs", feature), feature * call("abs", feature), call("cube", feature)]
                bends += [call("tanh", number(sharpness / deviation) * feature) for sharpness in _SHARPNESS]
        return bends

    def _is_allowed(self, body: Expr) -> bool:
        functions = {*self._grammar.functions, "variable", "constant", "add", "sub", "mul", "radians"}
        functions |= {"square", "cube", "pow"} if "mul" in self._grammar.functions else set()
        return all(node.op in functions for node in body.nodes()) and _depth(body) <= self._grammar.depth


def _depth(body: Expr) -> int:
    """As the search counts it: constants that scale or shift add no level, and a difference in time is a leaf."""

    def level(node: Expr, below: list[int]) -> int:
        is_leaf = node.op == "radians" or (node.op == "sub" and node.args[0].name == node.args[1].name != "")
        is_free = node.op in ("add", "sub", "mul") and any(arg.is_constant for arg in node.args)
        return 1 if is_leaf else max(below, default=0) + (not is_free)

    return body.fold(level)


def _product(left: Expr, right: Expr) -> Expr:
    """Like factors gather into powers. Brackets stay as they are, so differences stay whole."""
    is_plain = all(
        node.op in ("variable", "mul", "square", "cube") for factor in (left, right) for node in factor.nodes()
    )
    if is_plain:
        return split_weight(simplify(left * right))[1]
    return call("square", left) if left == right else right * left
