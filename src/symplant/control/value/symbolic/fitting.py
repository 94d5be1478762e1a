"""Fitting a value formula with the ordinary search, in the distances from the goal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.control.formulas import count_parameters, with_finite_numbers
from symplant.control.value.axes import Axis
from symplant.expr import Expr, call, number, total, variable
from symplant.expr.fusing import fused_program, weighted_sum
from symplant.expr.operators import CODES
from symplant.expr.program import Program
from symplant.search import Budget, Formula, Grammar, Problem, search

# Ridges, plateaus and cliffs, and nothing with a pole.
GRAMMAR = Grammar(("add", "sub", "mul", "square", "abs", "softabs", "tanh", "min", "max", "sin", "cos"), 24, 7)
_PRICE = 0.05  # targets hold no noise to overfit, and the limit on parameters keeps a formula short
# No powers, which would be wild outside the states that were seen.
_PLAIN_GRAMMAR = Grammar(("add", "sub", "mul", "abs", "tanh", "min", "max", "sin", "cos"), 24, 4)
_BOUNDS_TO_AN_EQUALITY, _FAINT = 20, 0.05
_CANDIDATES = 4
_FLATTEST_WEIGHT = 0.1
_WITH_A_NUMBER = [CODES[name] for name in ("constant", "scale", "shift", "blend")]


@dataclass(frozen=True, eq=False)
class Iterate:
    """A value function. It stays a flat program, since work on trees would keep other threads waiting."""

    program: Program  # of the coordinates
    found: Formula | None = None  # as the search has it; None is the zero with which all begin
    score: float = -math.inf

    def __call__(self, states: Floats) -> Floats:
        return self.program(states.reshape(-1, states.shape[-1]).T).reshape(states.shape[:-1])


@dataclass(frozen=True, eq=False)
class Fitter:
    axes: tuple[Axis, ...]
    parameters: int  # at most, in a formula
    search_method: str = "sngp"

    @property
    def zero(self) -> Iterate:
        return Iterate(Program.compile([number(0)], [axis.leaf for axis in self.axes]))

    def no_rows(self) -> Problem:
        return Problem.regression(np.empty((len(self.axes), 0)), np.empty(0), grammar=GRAMMAR, price=_PRICE)

    def regression(self, states: Floats, targets: Floats) -> Problem:
        return Problem.regression(self._points(states), targets, weights_of(targets), GRAMMAR, price=_PRICE)

    def clipped_regression(
        self, states: Floats, targets: Floats, sides: Floats, weights: Floats, price: float
    ) -> Problem:
        """For a formula whose result is clipped. Where a side is 1 or -1, all beyond the target will do as well."""
        is_free, scale = sides == 0, np.sqrt(weights / weights.mean())
        # The search needs some equalities, so a few of the bounds count as those too.
        is_plain = is_free | (np.arange(len(sides)) % _BOUNDS_TO_AN_EQUALITY == 0)
        faint = np.where(is_free, 1.0, _FAINT)
        problem = Problem.regression(
            self._points(states[is_plain]), targets[is_plain], grammar=_PLAIN_GRAMMAR, price=price
        )
        problem = replace(problem, rows=problem.rows._replace(scale=(scale * faint)[is_plain]))
        if is_free.all():
            return problem
        signs, points = sides[~is_free], self._points(states[~is_free, None])
        bounded = problem.with_sums(points, signs[:, None], signs * targets[~is_free], scale[~is_free], at_least=True)
        return replace(bounded, samples=float(len(states)))

    def with_sums(self, problem: Problem, groups: Floats, factors: Floats, target: Floats, scale: Floats) -> Problem:
        """Add the rows `factors @ V(group) == target`, for `groups` of the shape (rows, factors, axes)."""
        extended = problem.with_sums(self._points(groups), np.tile(factors, (len(groups), 1)), target, scale)
        return replace(extended, samples=problem.samples + len(groups))

    def fit(self, problem: Problem, start: Iterate, work: float, random: np.random.Generator) -> Iterate:
        """The best formula within the limit on parameters. With no work, the start with its numbers tuned."""
        return next(iter(self.candidates(problem, start, work, random)), start)

    def candidates(self, problem: Problem, start: Iterate, work: float, random: np.random.Generator) -> list[Iterate]:
        """The search's best formulas within the limit on parameters, the best first."""
        state = start.found.state() if start.found else None
        front, _ = search(problem, state, Budget(work), int(random.integers(1 << 62)), self.search_method)

        def is_short(found: Formula) -> bool:
            inner = np.isin(found.terms.nodes["op"][len(self.axes) + 1 :], _WITH_A_NUMBER).sum()
            return bool(len(found.weights) + inner + self._error_parameters <= self.parameters)

        kept = list(filter(is_short, sorted(front, key=lambda found: found.score)))[:_CANDIDATES]
        return [Iterate(weighted_sum(found.weights, found.terms, self._error_program), found) for found in kept]

    def expression(self, iterate: Iterate) -> Expr:
        """Simplified, unless that would spread its numbers to more places than the limit allows."""
        if iterate.found is None:
            return number(0)
        # Simplifying on plain names keeps each distance from the goal in one piece.
        names = [variable(f" {place}") for place in range(len(self.axes))]
        simple = iterate.found.expression(names).substitute(dict(zip(names, self._errors, strict=True)))
        if count_parameters(simple) <= self.parameters:
            return with_finite_numbers(simple)
        terms = zip(iterate.found.weights.tolist(), iterate.found.terms.expressions(self._errors), strict=True)
        weighted = (number(weight * term.value) if term.is_constant else weight * term for weight, term in terms)
        return with_finite_numbers(total(weighted))

    def _points(self, states: Floats) -> Floats:
        """What the search sees: the distances from the goal, with the variables on the first dimension."""
        return self._error_program(states.reshape(-1, states.shape[-1]).T).reshape(-1, *states.shape[:-1])

    @cached_property
    def _errors(self) -> list[Expr]:
        return [_error_expression(axis) for axis in self.axes]

    @cached_property
    def _error_parameters(self) -> int:
        return sum(map(count_parameters, self._errors))

    @cached_property
    def _error_program(self) -> Program:
        return fused_program(self._errors, [axis.leaf for axis in self.axes])


def weights_of(values: Floats) -> Floats:
    """The best states weigh most, since an error there is paid for at every step of every run."""
    shortfall = values.max() - values
    weights: Floats = 1 / (shortfall / (shortfall.max() or 1.0) + _FLATTEST_WEIGHT)
    return weights / float(weights.mean())


def _error_expression(axis: Axis) -> Expr:
    """Round a circle it jumps opposite the goal, as far from it as can be."""
    error = axis.leaf - axis.focus if axis.focus > 0 else axis.leaf + -axis.focus if axis.focus else axis.leaf
    side = math.copysign(1.0, axis.middle - axis.focus)
    if not axis.is_circle or abs(axis.middle - axis.focus) < 0.01 * axis.width:
        return error
    is_beyond = call("max", call("sign", side * error - axis.period / 2), 0)
    return error - side * axis.period * is_beyond
