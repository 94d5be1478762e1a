"""From a recording to the variables and targets of one equation's search."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Ints
from symplant.dynamics.data.recording import Recording, Taps
from symplant.expr import Expr
from symplant.search import Grammar, Problem
from symplant.search.layout import Rows
from symplant.selection.loop import Samples


class Legend(NamedTuple):
    """What a search's target and variables stand for."""

    state: int
    features: list[Expr]


@dataclass(frozen=True)
class Regressors:
    """What one equation's search sees: `features`, made of taps of the signals."""

    recording: Recording
    state: str
    taps: Taps
    hidden_levels: frozenset[str] = frozenset()  # states that enter only by their differences

    @cached_property
    def features(self) -> list[Expr]:
        """Angles are in radians. A slow state's past enters by its differences, which are its speeds."""
        features, latest = [], dict[str, Expr]()
        for tap in sorted(self.taps, key=lambda tap: (self.recording.names.index(tap.name), -tap.shift)):
            if tap.name in latest and tap.name in self.recording.smooth_states:
                features.append(latest[tap.name] - tap)
            elif tap.name not in self.hidden_levels:
                features.append(self.recording.level_of(tap))
            latest[tap.name] = tap
        return features

    @cached_property
    def angles(self) -> tuple[int, ...]:
        periods = self.recording.periods
        return tuple(i for i, feature in enumerate(self.features) if feature.op == "radians" or feature.name in periods)

    @property
    def legend(self) -> Legend:
        return Legend(self.recording.states.index(self.state), self.features)

    def samples(self, rows: Ints) -> Samples:
        column = self.recording.states.index(self.state)
        outputs = self.recording.track.states[rows + self.recording.stride, column]
        if self.state in self.recording.periods:
            outputs = outputs % self.recording.periods[self.state]
        return Samples(self.recording.evaluate(self.features, rows), self.recording.changes(rows)[:, column], outputs)

    def problem(self, starts: Ints, span: int, grammar: Grammar) -> Problem:
        """One row for each start: the equation summed over `span` steps, under a smooth window.

        Summing increments cancels most of the sensor noise in them, as in the weak form of an equation.
        """
        steps = starts[:, None] + self.recording.stride * np.arange(span)
        rows, places = np.unique(steps, return_inverse=True)
        points, target, _ = self.samples(rows)
        durations = self.recording.track.values[steps, -1] if self.recording.continuous else np.ones(steps.shape)
        factors = np.sin(np.pi * np.arange(1, span + 1) / (span + 1)) * durations / durations.mean()
        if span == 1:
            return Problem.regression(points, target, factors[:, 0] ** 2, grammar, self.angles)
        sums = np.sum(factors * target[places.reshape(steps.shape)], axis=1)
        count = len(starts)
        summed = Rows(sums, np.ones(count), 0, count, span * np.arange(count + 1), places.ravel(), factors.ravel())
        plain = Problem.regression(points, target, grammar=grammar, angles=self.angles)
        return replace(plain, rows=summed, samples=float(count))
