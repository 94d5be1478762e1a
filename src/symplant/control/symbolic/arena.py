"""What all symbolic methods share: states to learn at, the search, and the closed-loop test of a formula."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.control.axes import Axis, scattered
from symplant.control.evaluation import default_starts
from symplant.control.formulas import count_parameters
from symplant.control.fusing import fused_program
from symplant.control.kernels import REWARD, SUCCESSOR
from symplant.control.lookahead import Lookahead
from symplant.control.probing import reward_span
from symplant.control.process import Process
from symplant.expr import Expr, call, number, variable
from symplant.expr.program import Program
from symplant.search import Budget, Grammar, Problem, State, search

# Ridges, plateaus and cliffs, and nothing with a pole.
GRAMMAR = Grammar(("add", "sub", "mul", "square", "abs", "softabs", "tanh", "min", "max", "sin", "cos"), 24, 7)
_PRICE = 0.1  # targets hold no noise to overfit, and the limit on parameters keeps a formula short
_TEST_STARTS, _THOROUGH_STARTS = 250, 1000
_VISIT_STARTS = 80
_ON_AN_AXIS = 0.1  # the share of starts with all but one coordinate at the goal, such as a pendulum that hangs still
_NEAR, _VISITED = 0.25, 0.35  # shares of the samples
_NEAREST = 0.01  # of the ranges
_STILL, _STILL_SHARE = 0.01, 0.15  # a step of less than this much of each range is drawn that much less often
_HELD_STEPS = 5  # in the goal, after which a test takes a run to go on as it is
_FLATTEST_WEIGHT = 0.1
_LONGEST_SPAN = 60


@dataclass(frozen=True)
class Guess:
    """A value function, and the state from which a search goes on."""

    formula: Expr
    state: State | None = None
    score: float = -math.inf


class Visits(NamedTuple):
    """States on closed-loop runs, the chance of drawing each, and what each counts for if it is drawn."""

    states: Floats
    actions: Ints
    chances: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class Arena:
    process: Process
    parameters: int
    seed: int
    search_method: str = "sngp"
    is_thorough: bool = False  # tests take more starts, and follow each for longer

    @cached_property
    def span(self) -> int:
        """About how many steps the discount lets count."""
        return int(np.clip(round(1 / (1 - self.process.task.discount)), 4, _LONGEST_SPAN))

    @cached_property
    def worst_reward(self) -> float:
        """Stands in for the reward of a step at which the model gives no number."""
        rewards = Lookahead(self.process, number(0)).choices(self.test_starts)[:, REWARD]
        return float(rewards[np.isfinite(rewards)].min(initial=0.0)) - self._reward_span

    @cached_property
    def test_starts(self) -> Floats:
        process, random = self.process, np.random.default_rng([self.seed, self.is_thorough])
        count = _THOROUGH_STARTS if self.is_thorough else _TEST_STARTS
        usual = process.to_coordinates(process.space.at_rest(default_starts(process), process.actions[0]))
        return np.vstack([random.permutation(usual)[: count // 8], self.starts(count, random)])

    def starts(self, count: int, random: np.random.Generator) -> Floats:
        axes = self.process.axes
        starts = scattered(axes, count, random)
        for row in range(int(_ON_AN_AXIS * count)):
            axis = axes[free := row % len(axes)]
            at = axis.focus + axis.width / 2 if axis.is_circle and row < len(axes) else starts[row, free]
            starts[row], starts[row, free] = self._focus, at
        return self.confined(starts)

    def confined(self, states: Floats) -> Floats:
        return np.stack([axis.confined(states[..., i]) for i, axis in enumerate(self.process.axes)], axis=-1)

    def visits(self, formula: Expr, random: np.random.Generator) -> Visits:
        states, actions, _ = Lookahead(self.process, formula).rollout(self.starts(_VISIT_STARTS, random), self.span)
        is_still = np.all(np.abs(np.diff(states, axis=0)) < _STILL * self._widths, axis=-1)
        thinning = np.where(is_still, _STILL_SHARE, 1.0)
        chances = (thinning * self.process.task.discount ** np.arange(self.span)[:, None]).ravel()
        return Visits(
            states[:-1].reshape(len(chances), -1), actions.ravel(), chances / chances.sum(), 1 / thinning.ravel()
        )

    def samples(self, count: int, visits: Visits, random: np.random.Generator) -> Floats:
        """States from all over the ranges, from ever closer to the goal, and from where the policy goes."""
        states, near, visited = scattered(self.process.axes, count, random), int(_NEAR * count), int(_VISITED * count)
        states[:near] = self._focus + self.points(states[:near]).T * _NEAREST ** random.random((near, 1))
        states[-visited:] = random.choice(visits.states, visited, p=visits.chances)
        return self.confined(states)

    def follow(self, formula: Expr, states: Floats, steps: int) -> tuple[Floats, Floats]:
        """The discounted reward of so many greedy steps, and where they end."""
        reached, _, rewards = Lookahead(self.process, formula).rollout(states, steps)
        discounts = self.process.task.discount ** np.arange(steps)
        return discounts @ np.where(np.isfinite(rewards), rewards, self.worst_reward), reached[-1]

    def backup(self, formula: Expr, states: Floats, steps: int) -> Floats:
        """`follow`, plus the formula's own word on the rest."""
        earned, ends = self.follow(formula, states, steps)
        return earned + self.process.task.discount**steps * self.values(formula, ends)

    def values(self, formula: Expr, states: Floats) -> Floats:
        program = fused_program([formula], [axis.leaf for axis in self.process.axes])
        return program(states.reshape(-1, states.shape[-1]).T).reshape(states.shape[:-1])

    def points(self, states: Floats) -> Floats:
        """What the search sees: the distances from the goal, with the variables on the first dimension."""
        return self._error_program(states.reshape(-1, states.shape[-1]).T).reshape(-1, *states.shape[:-1])

    def regression(self, states: Floats, targets: Floats) -> Problem:
        return Problem.regression(self.points(states), targets, weights_of(targets), GRAMMAR, price=_PRICE)

    def with_differences(
        self, problem: Problem, pairs: Floats, factors: Floats, target: Floats, scale: Floats
    ) -> Problem:
        """Add the rows `factors @ V(pair) == target`, for `pairs` of the shape (rows, 2, axes)."""
        extended = problem.with_sums(self.points(pairs), np.tile(factors, (len(pairs), 1)), target, scale)
        return replace(extended, samples=problem.samples + len(pairs))

    def no_rows(self) -> Problem:
        return Problem.regression(np.empty((len(self._focus), 0)), np.empty(0), grammar=GRAMMAR, price=_PRICE)

    def fit(self, problem: Problem, start: Guess, work: float, random: np.random.Generator) -> Guess:
        """The best formula within the limit on parameters."""
        front, _ = search(problem, start.state, Budget(work), int(random.integers(1 << 62)), self.search_method)
        # Simplifying on plain names keeps each distance from the goal in one piece.
        names = [variable(f" {i}") for i in range(len(self._errors))]
        for found in sorted(front, key=lambda found: found.score):
            if len(found.weights) <= self.parameters:
                formula = found.expression(names).substitute(dict(zip(names, self._errors, strict=True)))
                if count_parameters(formula) <= self.parameters:
                    return Guess(formula, found.state())
        return start

    def tested(self, guess: Guess) -> Guess:
        """Scored by its mean return on the model. A run that ends outside the goal also loses all that it could win."""
        task, lookahead = self.process.task, Lookahead(self.process, guess.formula)
        states = self.test_starts
        steps = task.steps if self.is_thorough else min(task.steps, 3 * self.span)
        enough = steps if not self._has_goal else _HELD_STEPS * (4 if self.is_thorough else 1)
        held, last, total = np.zeros(len(states)), np.zeros(len(states)), 0.0
        for step in range(steps):
            choices = lookahead.choices(states)
            rewards = np.where(np.isfinite(choices[:, REWARD]), choices[:, REWARD], self.worst_reward)
            states, held = choices[:, SUCCESSOR:], np.where(self._in_goal(states), held + 1, 0)
            total += task.discount**step * rewards.sum()
            ends = (step == steps - 1) | (held >= enough)
            rest = task.discount ** (step + 1) * (rewards + last)[ends].sum() / 2
            total += (rest - self._reward_span * np.sum(held[ends] == 0)) / (1 - task.discount)
            states, held, last = states[~ends], held[~ends], rewards[~ends]
            if not len(states):
                break
        return replace(guess, score=total / len(self.test_starts))

    def _in_goal(self, states: Floats) -> Bools:
        inside = np.ones(len(states), bool)
        for axis, column in zip(self.process.state_axes, states.T, strict=False):
            inside &= np.abs(axis.error(column)) <= axis.tolerance
        return inside

    @cached_property
    def _has_goal(self) -> bool:
        return any(axis.goal is not None for axis in self.process.axes)

    @cached_property
    def _reward_span(self) -> float:
        return reward_span(self.process)

    @cached_property
    def _focus(self) -> Floats:
        return np.array([axis.focus for axis in self.process.axes])

    @cached_property
    def _widths(self) -> Floats:
        return np.array([axis.width for axis in self.process.axes])

    @cached_property
    def _errors(self) -> list[Expr]:
        return [_error_expression(axis) for axis in self.process.axes]

    @cached_property
    def _error_program(self) -> Program:
        return Program.compile(self._errors, [axis.leaf for axis in self.process.axes])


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
