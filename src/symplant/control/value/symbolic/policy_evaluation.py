"""A value function in closed loop on the model: where it goes, what it earns, and its score."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.control.value.axes import scattered
from symplant.control.value.evaluation import default_starts
from symplant.control.value.kernels import REWARD, WORTH
from symplant.control.value.lookahead import Lookahead, Value
from symplant.control.value.probing import reward_span
from symplant.control.value.process import Process
from symplant.expr import number

_VISIT_STARTS = 80
_ON_AN_AXIS = 0.1  # the share of starts with all but one coordinate at the goal, such as a pendulum that hangs still
_NEAR, _VISITED = 0.25, 0.35  # shares of the samples
_NEAREST = 0.01  # of the ranges
_STILL, _STILL_SHARE = 0.01, 0.15  # a step of less than this much of each range is drawn that much less often
_HELD_STEPS, _THOROUGH_HELD_STEPS = 4, 16  # in the goal, after which a test takes a run to go on as it is
_LONGEST_SPAN = 60


class Visits(NamedTuple):
    """States on closed-loop runs, the chance of drawing each, and what each counts for if it is drawn."""

    states: Floats
    actions: Ints
    chances: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    process: Process
    seed: int
    test_runs: int = 300
    is_thorough: bool = False  # a test follows each run for longer

    @cached_property
    def span(self) -> int:
        """About how many steps the discount lets count."""
        return int(np.clip(round(1 / (1 - self.process.task.discount)), 4, _LONGEST_SPAN))

    def visits(self, value: Value, random: np.random.Generator, times: int = 1) -> Visits:
        """On `times` the usual number of runs."""
        starts = self._starts(times * _VISIT_STARTS, random)
        states, actions, _ = Lookahead(self.process, value).rollout(starts, self.span)
        is_still = np.all(np.abs(np.diff(states, axis=0)) < _STILL * self._widths, axis=-1)
        thinning = np.where(is_still, _STILL_SHARE, 1.0)
        chances = (thinning * self.process.task.discount ** np.arange(self.span)[:, None]).ravel()
        return Visits(
            states[:-1].reshape(len(chances), -1), actions.ravel(), chances / chances.sum(), 1 / thinning.ravel()
        )

    def samples(self, count: int, visits: Visits, random: np.random.Generator) -> Floats:
        """States from all over the ranges, from ever closer to the goal, and from where the policy goes."""
        axes, near, visited = self.process.axes, int(_NEAR * count), int(_VISITED * count)
        states = scattered(axes, count, random)
        errors = np.column_stack([axis.error(column) for axis, column in zip(axes, states[:near].T, strict=True)])
        states[:near] = self._focus + errors * _NEAREST ** random.random((near, 1))
        states[-visited:] = random.choice(visits.states, visited, p=visits.chances)
        return self.process.confined(states)

    def follow(self, value: Value, states: Floats, steps: int) -> tuple[Floats, Floats]:
        """The discounted reward of so many greedy steps, and where they end."""
        reached, _, rewards = Lookahead(self.process, value).rollout(states, steps)
        return self._discounted(rewards), reached[-1]

    def backup(self, value: Value, states: Floats, steps: int) -> Floats:
        """The discounted reward of so many greedy steps, plus the value function's own word on the rest."""
        lookahead, discount = Lookahead(self.process, value), self.process.task.discount
        reached, _, rewards = lookahead.rollout(states, steps - 1)
        worth = lookahead.choices(reached[-1])[:, WORTH]
        rest = np.where(np.isfinite(worth), worth, self._worst_reward / (1 - discount))
        return self._discounted(np.vstack([rewards, rest]))

    def score(self, value: Value) -> float:
        """The mean return. A run that ends outside the goal also loses all that it could win."""
        task, lookahead, states = self.process.task, Lookahead(self.process, value), self._test_starts
        steps = task.steps if self.is_thorough else min(task.steps, 3 * self.span)
        enough = np.inf if not self._has_goal else _THOROUGH_HELD_STEPS if self.is_thorough else _HELD_STEPS
        held, total = np.zeros(len(states)), 0.0
        for step in range(0, steps, _HELD_STEPS):
            reached, _, rewards = lookahead.rollout(states, _HELD_STEPS)
            inside = self._in_goal(reached[1:])
            held = np.where(inside.all(axis=0), held + _HELD_STEPS, 0)
            ends = (held >= enough) | (step + _HELD_STEPS >= steps)
            for_ever = self._sound(rewards[-2:, ends]).mean(axis=0).sum() / (1 - task.discount)
            total += task.discount**step * (self._discounted(rewards).sum() + task.discount**_HELD_STEPS * for_ever)
            total -= self._reward_span * np.count_nonzero(ends & ~inside[-1]) / (1 - task.discount)
            states, held = reached[-1, ~ends], held[~ends]
            if not len(states):
                break
        return total / len(self._test_starts)

    def _starts(self, count: int, random: np.random.Generator) -> Floats:
        axes = self.process.axes
        starts, rows = scattered(axes, count, random), np.arange(int(_ON_AN_AXIS * count))
        is_free = rows[:, None] % len(axes) == np.arange(len(axes))
        starts[rows] = np.where(is_free, starts[rows], self._focus)
        for place, axis in enumerate(axes[: len(rows)]):
            if axis.is_circle:
                starts[place, place] = axis.focus + axis.width / 2
        return self.process.confined(starts)

    def _discounted(self, rewards: Floats) -> Floats:
        return self.process.task.discount ** np.arange(len(rewards)) @ self._sound(rewards)

    def _sound(self, rewards: Floats) -> Floats:
        return np.where(np.isfinite(rewards), rewards, self._worst_reward)

    def _in_goal(self, states: Floats) -> Bools:
        inside = np.ones(states.shape[:-1], bool)
        for place, axis in enumerate(self.process.state_axes):
            inside &= np.abs(axis.error(states[..., place])) <= axis.tolerance
        return inside

    @cached_property
    def _test_starts(self) -> Floats:
        process, count, random = self.process, self.test_runs, np.random.default_rng([self.seed, self.test_runs])
        usual = process.to_coordinates(process.sampled.at_rest(default_starts(process), process.actions[0]))
        return np.vstack([random.permutation(usual)[: count // 8], self._starts(count, random)])

    @cached_property
    def _worst_reward(self) -> float:
        """Stands in for the reward of a step at which the model gives no number."""
        rewards = Lookahead(self.process, number(0)).choices(self._test_starts)[:, REWARD]
        return float(rewards[np.isfinite(rewards)].min(initial=0.0)) - self._reward_span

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
