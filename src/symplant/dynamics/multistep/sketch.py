"""Equations while they are being fitted: for each state, a list of weighted terms."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.data.readings import is_bracket, is_origin
from symplant.dynamics.data.regressors import Legend
from symplant.dynamics.equations import Equations, with_limits, without_limits
from symplant.expr import Expr, number, simplify, total, variable
from symplant.expr.tree import is_negative
from symplant.search import Formula

ONE = number(1)
_SLOWEST_MERGED = 0.05


class Term(NamedTuple):
    state: int  # the equation that it is in
    weight: float
    body: Expr
    is_fixed: bool = False  # its constants are known, and are not fitted


class Limit(NamedTuple):
    """An end stop: the state's next value is the `op`, min or max, of its equation and the level."""

    state: int
    op: str
    level: float


def terms_of(formula: Formula, legend: Legend) -> list[Term]:
    # Variables stand in for the features, so that simplifying does not take those apart.
    stand_ins = [feature if feature.is_variable else variable(f" {feature}") for feature in legend.features]
    features = dict(zip(stand_ins, legend.features, strict=True))
    weighted = map(split_weight, formula.expression(stand_ins).terms())
    return [Term(legend.state, weight, body.substitute(features)) for weight, body in weighted]


def sum_of(terms: Iterable[Term]) -> Expr:
    return total(term.weight * term.body for term in terms)


def is_kinematic(terms: Sequence[Term]) -> bool:
    """Whether the equation is `x' = v`, and known to be."""
    return len(terms) == 1 and terms[0].is_fixed and terms[0].body.is_variable and terms[0].weight == 1


def split_weight(term: Expr) -> tuple[float, Expr]:
    """`3*a*b` as 3 and `a*b`."""
    if term.is_constant:
        return term.value, ONE
    if term.op not in ("mul", "div"):
        return 1.0, term
    weight, rest = split_weight(term.args[0])
    return weight, term.args[1] if rest == ONE and term.op == "mul" else Expr(term.op, (rest, term.args[1]))


@functools.lru_cache(maxsize=4096)
def _simplified(body: Expr) -> list[tuple[float, Expr]]:
    brackets = {variable(f" {node}"): node for node in body.nodes() if is_bracket(node)}
    whole = simplify(body.substitute({node: leaf for leaf, node in brackets.items()}))
    return [(weight, part.substitute(brackets)) for weight, part in map(split_weight, whole.terms())]


def _weighted(weight: Expr, body: Expr) -> Expr:
    """The inverse of `split_weight`."""
    if body == ONE:
        return weight
    if body.op in ("mul", "div"):
        return Expr(body.op, (_weighted(weight, body.args[0]), body.args[1]))
    return body if weight == ONE else weight * body


@functools.lru_cache(maxsize=4096)
def free_constants(expr: Expr) -> list[float]:
    """The magnitudes of the constants that can be tuned: all but exponents, origins and the 1 of `1/x` and `-x`."""
    operands = [arg for node in expr.nodes() for arg in node.args[: 1 if node.op == "pow" else 2]]
    magnitudes = (abs(arg.value) for arg in operands if arg.is_constant and not is_origin(arg))
    return [magnitude for magnitude in dict.fromkeys(magnitudes) if magnitude != 1]


def with_constants(expr: Expr, replacements: dict[float, Expr]) -> Expr:
    """Replace constants by their magnitude, keeping their signs, and write `a + -b` as `a - b`."""

    def rebuild(node: Expr, args: list[Expr]) -> Expr:
        if node.is_constant and abs(node.value) in replacements and not is_origin(node):
            return replacements[node.value] if node.value > 0 else -replacements[abs(node.value)]
        if node.op == "pow":
            args[1] = node.args[1]
        if node.op in ("add", "sub") and is_negative(args[1]):
            return Expr("sub" if node.op == "add" else "add", (args[0], -args[1]))
        return Expr(node.op, tuple(args)) if args else node

    return expr.fold(rebuild) if free_constants(expr) else expr


@dataclass(frozen=True)
class Sketch:
    """Each state's increment or rate as a sum of terms. `frame` gives the names and the clock."""

    frame: Equations
    terms: tuple[Term, ...]
    limits: tuple[Limit, ...] = ()

    @classmethod
    def of(cls, equations: Equations) -> "Sketch":
        """Every number is free, but for the 1 of `x' = v` and of `next(x) = x + ...`."""
        terms, limits = [], []
        for state, (name, side) in enumerate(zip(equations.states, equations.right_sides, strict=True)):
            side, stops = without_limits(side)
            limits += [Limit(state, *stop) for stop in stops]
            own = [Term(state, *split_weight(term)) for term in side.terms()]
            carried = Term(state, 1.0, variable(name))
            if equations.continuous:
                terms += [
                    term._replace(is_fixed=len(own) == 1 and term.weight == 1 and term.body.is_variable) for term in own
                ]
            elif carried in own:
                terms += own[: own.index(carried)] + own[own.index(carried) + 1 :]
            else:
                level = sum(term.weight for term in own if term.body == carried.body)
                terms += [carried._replace(weight=level - 1), *(term for term in own if term.body != carried.body)]
        return cls(equations.with_sides(()), tuple(terms), tuple(limits))

    def with_terms(self, terms: Iterable[Term]) -> "Sketch":
        return replace(self, terms=tuple(terms))

    def renumbered(self, frame: Equations, places: Mapping[int, int]) -> "Sketch":
        """In another frame, where the states have these places. Equations that have none are left out."""
        terms = (term._replace(state=places[term.state]) for term in self.terms if term.state in places)
        limits = (limit._replace(state=places[limit.state]) for limit in self.limits if limit.state in places)
        return Sketch(frame, tuple(terms), tuple(limits))

    def tidied(self) -> "Sketch":
        """The same equations with each term simplified and like terms merged. Brackets stay whole."""
        weights: dict[tuple[int, Expr, bool], float] = {}
        for term in self.terms:
            for weight, body in _simplified(term.body):
                key = term.state, body, term.is_fixed
                weights[key] = weights.get(key, 0.0) + weight * term.weight
        return self.with_terms(
            Term(state, weight, body, is_fixed) for (state, body, is_fixed), weight in weights.items() if weight
        )

    def of_state(self, state: int) -> list[Term]:
        return [term for term in self.terms if term.state == state]

    @functools.cached_property
    def equations(self) -> Equations:
        ordered = sorted(self.terms, key=lambda term: (term.body == ONE, term.body.size > 1))
        carried = [variable(name) for name in self.frame.states]
        # `x - 0.2*x` reads better as `0.8*x`; `x - 0.0002*x` would lose its digits.
        decays = [term for term in ordered if term.body == carried[term.state] and abs(term.weight) > _SLOWEST_MERGED]
        for term in [] if self.frame.continuous else [term for term in decays if not term.is_fixed]:
            carried[term.state] = _weighted(number(1 + term.weight), term.body)
            ordered.remove(term)
        return self._summed(carried, [(term.state, _weighted(number(term.weight), term.body)) for term in ordered])

    @functools.cached_property
    def free_terms(self) -> list[int]:
        return [place for place, term in enumerate(self.terms) if not term.is_fixed]

    @functools.cached_property
    def inner_constants(self) -> list[float]:
        """Equal constants count once, and stay equal."""
        return list(
            dict.fromkeys(value for place in self.free_terms for value in free_constants(self.terms[place].body))
        )

    @property
    def values(self) -> Floats:
        """The weights of the free terms, then the inner constants."""
        return np.array([*(self.terms[place].weight for place in self.free_terms), *self.inner_constants])

    def with_values(self, values: Floats) -> "Sketch":
        terms = self._rewritten([number(value) for value in values])
        return self.with_terms(
            term._replace(weight=weight.value, body=body)
            for term, (weight, body) in zip(self.terms, terms, strict=True)
        )

    def parametrised(self) -> tuple[Equations, list[Expr]]:
        """The equations with a variable in place of each of `values`, and those variables."""
        parameters = [variable(f" parameter {index}") for index in range(len(self.values))]
        terms = zip(self.terms, self._rewritten(parameters), strict=True)
        carried = [variable(name) for name in self.frame.states]
        return self._summed(
            carried, [(term.state, _weighted(weight, body)) for term, (weight, body) in terms]
        ), parameters

    def _rewritten(self, values: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        weights = dict(zip(self.free_terms, values, strict=False))
        inner = dict(zip(self.inner_constants, values[len(weights) :], strict=True))
        return [
            (number(term.weight), term.body) if term.is_fixed else (weights[place], with_constants(term.body, inner))
            for place, term in enumerate(self.terms)
        ]

    def _summed(self, carried: list[Expr], terms: list[tuple[int, Expr]]) -> Equations:
        sides = [[] if self.frame.continuous else [own] for own in carried]
        for state, term in terms:
            sides[state].append(term)
        limits = [[limit[1:] for limit in self.limits if limit.state == state] for state in range(len(sides))]
        return self.frame.with_sides(map(with_limits, map(total, sides), limits))
