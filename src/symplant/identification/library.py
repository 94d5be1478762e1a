"""The term library: the plain terms that are always on offer to an equation."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np

from symplant.estimation.data import Data
from symplant.expr import Expr, call, number, simplify, variable
from symplant.expr.tree import split_weight
from symplant.identification.candidate import ONE, is_bracket
from symplant.identification.curves import from_origin, round_number_amid
from symplant.search import Grammar

_MOST_PAIRED, _MOST_TRIPLED = 32, 7  # factors whose every product is on offer; beyond that, terms grow by one factor
_FAR = 5.0  # times its range: the distance from zero beyond which a signal's powers are nearly alike
_SMOOTH = 0.9  # the correlation between neighbouring samples above which their difference is the telling quantity


@dataclass(frozen=True)
class Library:
    grammar: Grammar
    periods: Mapping[str, float]
    ranges: Mapping[str, tuple[float, float]]  # of the measured signals, without their noise
    smooth: frozenset[str]

    @classmethod
    def of(cls, data: Data, grammar: Grammar) -> "Library":
        lows, highs = np.nanquantile(data.values, [0.02, 0.98], axis=0).tolist()
        steps = np.where(data.follows[1:, None], np.diff(data.measured, axis=0), np.nan)
        roughness = np.nansum(steps**2, axis=0) / np.maximum(np.isfinite(steps).sum(axis=0), 1)
        is_smooth = roughness < 2 * (1 - _SMOOTH) * np.nanvar(data.measured, axis=0)
        smooth = {name for name, own in zip(data.states, is_smooth, strict=True) if own or name in data.periods}
        return cls(
            grammar, data.periods, dict(zip(data.names, zip(lows, highs, strict=True), strict=False)), frozenset(smooth)
        )

    def features(self, leaves: Sequence[Expr]) -> list[Expr]:
        """Angles are in radians. A slow state's past enters by its differences, which are its speeds."""
        features, newer = [], dict[str, Expr]()
        for leaf in sorted(leaves, key=lambda leaf: -leaf.shift):
            features.append(
                newer[leaf.name] - leaf if leaf.name in newer and leaf.name in self.smooth else self.level(leaf)
            )
            newer[leaf.name] = leaf
        return features

    def is_angle(self, feature: Expr) -> bool:
        return feature.op == "radians" or feature.name in self.periods

    def linear(self, leaves: Sequence[Expr]) -> list[Expr]:
        features = (feature for feature in self.features(leaves) if not self.is_angle(feature))
        return [ONE, *features]

    def has(self, *functions: str) -> bool:
        """Whether a form may use these. Only a list that the user gave rules any out."""
        return self.grammar.functions == Grammar.functions or set(functions) <= set(self.grammar.functions)

    def factors(self, leaves: Sequence[Expr]) -> tuple[Expr, ...]:
        """The signals, and the waves of the angles and of their differences."""
        features = self.features(leaves)
        angles, levels = ([own for own in features if self.is_angle(own) == is_angle] for is_angle in (True, False))
        angles += [first - second for first, second in combinations(angles, 2)] * (len(angles) < 4)
        return (*levels, *(call(wave, angle) for angle in angles for wave in ("sin", "cos")))

    def quadratic(self, leaves: Sequence[Expr]) -> list[Expr]:
        """1, each factor, and each product of two."""
        factors = self.factors(leaves)
        return self.allowed([ONE, *factors, *(product(*pair) for pair in combinations_with_replacement(factors, 2))])

    def plain(
        self, leaves: Sequence[Expr], present: Sequence[Expr], ranges: Mapping[str, tuple[float, float]]
    ) -> list[Expr]:
        """Polynomials, waves, the usual shapes of friction, drag and outflow, and the present terms times a factor."""
        levels, factors = [own for own in self.features(leaves) if not self.is_angle(own)], self.factors(leaves)
        bodies = list(_polynomials(factors))
        for level in levels:
            leaf = level.variables()[0]
            low, high = ranges[leaf.name] if level.is_variable else (-math.inf, math.inf)
            if level.is_variable or level.args[1].is_variable:
                bodies += _shapes(
                    level,
                    bool(min(-low, high) > 0.05 * (high - low)),
                    bool(low >= -0.3 * high and high > 0),
                    bool(1 < high - low < 40),
                )
        bodies += [product(factor, body) for body in present if _degree(body) < 3 for factor in factors[:_MOST_PAIRED]]
        bodies += [simpler for body in present for simpler in _simpler(body)]
        return self.allowed(bodies)

    def allowed(self, bodies: Iterable[Expr]) -> list[Expr]:
        angles = frozenset(self.periods)
        return [body for body in dict.fromkeys(bodies) if _is_allowed(body, self.grammar, angles)]

    def level(self, leaf: Expr) -> Expr:
        """A signal that keeps far from zero, as kelvins do, is measured from a round number amid its values."""
        if leaf.name in self.periods:
            return call("radians", leaf) if self.periods[leaf.name] == 360 else leaf
        low, high = self.ranges.get(leaf.name, (0.0, 0.0))
        if 0 < _FAR * (high - low) < abs(low + high) / 2:
            return from_origin(leaf, round_number_amid((low + high) / 2, high - low))
        return leaf


def _degree(body: Expr) -> float:
    """How many factors it has, counting each function as one."""
    if body.op == "mul":
        return sum(map(_degree, body.args))
    return (
        _degree(body.args[0]) * {"square": 2, "cube": 3}.get(body.op, body.args[-1].value)
        if body.op in ("square", "cube", "pow")
        else bool(body.variables())
    )


def root(level: Expr) -> Expr:
    """With a guard, since noise can take an estimate below zero. It goes where the finished model does not need it."""
    return call("sqrt", call("max", level, 0))


@functools.lru_cache(maxsize=4096)
def _shapes(level: Expr, changes_sign: bool, is_positive: bool, may_be_angle: bool) -> list[Expr]:
    shapes = [call("cube", level)]
    shapes += [call("sign", level), call("abs", level), level * call("abs", level)] * changes_sign
    return shapes + [root(level)] * is_positive + [call("sin", level), call("cos", level)] * may_be_angle


@functools.lru_cache(maxsize=256)
def _polynomials(factors: tuple[Expr, ...]) -> tuple[Expr, ...]:
    pairs = [product(*pair) for pair in combinations_with_replacement(factors[:_MOST_PAIRED], 2)]
    triples = combinations_with_replacement(factors * (len(factors) <= _MOST_TRIPLED), 3)
    return (ONE, *factors, *pairs, *(product(third, product(first, second)) for first, second, third in triples))


@functools.lru_cache(maxsize=65_536)
def product(left: Expr, right: Expr) -> Expr:
    """In a normal form, so that equal products are one object."""
    return terms_of(left * right)[0][1]


def terms_of(expr: Expr) -> list[tuple[float, Expr]]:
    """Weights and bodies, simplified. Brackets stay whole."""
    brackets = {variable(f"{node} "): node for node in expr.nodes() if is_bracket(node)}
    whole = simplify(expr.substitute({node: leaf for leaf, node in brackets.items()}))
    return [(weight, body.substitute(brackets)) for weight, body in map(split_weight, whole.terms())]


@functools.lru_cache(maxsize=4096)
def _simpler(body: Expr) -> list[Expr]:
    """The terms that are left when one function gives way to one of its operands."""
    found = []
    for node in body.nodes():
        if not (is_bracket(node) or node.op == "radians" or node == root(node.args[0] if node.args else ONE).args[0]):
            for operand in node.args:
                if operand.variables() and not any(arg.is_constant and node.op == "mul" for arg in node.args):
                    found += [part for _, part in terms_of(body.substitute({node: operand}))]
    found += [
        body.substitute({node: call("sign", node.args[0].args[1])}) for node in body.nodes() if _is_soft_sign(node)
    ]
    return [own for own in found if not (own.op == "max" and own.args[1] == number(0))]


def _is_soft_sign(node: Expr) -> bool:
    return node.op == "tanh" and node.args[0].op == "mul" and node.args[0].args[0].is_constant


@functools.lru_cache(maxsize=65_536)
def _is_allowed(body: Expr, grammar: Grammar, angles: frozenset[str]) -> bool:
    """Whether it keeps to the grammar, and has every angle inside a sine, a cosine or a difference in time."""
    functions = {*grammar.functions, "variable", "constant", "add", "sub", "radians"}
    functions |= {"square", "cube", "pow"} if "mul" in functions else set()
    functions |= {"tan"} if {"sin", "cos", "div"} <= functions else set()

    def traits(node: Expr, below: list[tuple[int, bool, bool]]) -> tuple[int, bool, bool]:
        """Its depth as the search counts it, whether it has a bare angle, and whether it is in the grammar."""
        depths, bare, known = zip(*below, strict=True) if below else ((0,), (node.name in angles,), (True,))
        is_scaling = (
            node.op in ("add", "sub", "mul", "max")
            and number(0 if node.op == "max" else node.args[0].value) in node.args
        )
        is_scaling |= node.op in ("add", "sub", "mul", "min", "max") and any(arg.is_constant for arg in node.args)
        depth = 1 if is_bracket(node) or node.op == "radians" else max(depths) + (not is_scaling)
        is_closed = node.op in ("sin", "cos", "tan") or (is_bracket(node) and node.args[1].is_variable)
        return depth, any(bare) and not is_closed, all(known) and (is_scaling or node.op in functions)

    depth, has_bare_angle, is_known = body.fold(traits)
    return is_known and depth <= grammar.depth and not has_bare_angle
