"""A track with names and a clock, from which taps and steps are read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.data.readings import from_origin
from symplant.dynamics.equations import Equations
from symplant.dynamics.track import Track
from symplant.expr import Expr, call
from symplant.expr.program import Program

_SMOOTH = 0.9  # the correlation between neighbouring samples above which their difference is the telling quantity
_FAR = 5.0  # times its range: the distance from zero beyond which a signal is measured from its middle
Taps = tuple[Expr, ...]


@dataclass(frozen=True)
class Recording:
    """A track with the names of its columns, and the clock of the equations that are to be fitted to it."""

    track: Track
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    periods: Mapping[str, float]
    continuous: bool = False
    stride: int = 1

    @property
    def names(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @cached_property
    def complete(self) -> Track:
        return self.track.complete()

    def frame(self) -> Equations:
        """Equations with these names and this clock, and no right sides yet."""
        usual_step = float(np.median(self.track.values[:100_000, -1])) if self.continuous else None
        return Equations(self.states, self.inputs, (), self.continuous, self.stride, usual_step)

    def rows(self, order: int, span: int = 1) -> Ints:
        """The rows that have `order` samples of history and `span` steps after them, all measured."""
        firsts, lasts = self.complete.stretches
        firsts, lasts = firsts + (order - 1) * self.stride, lasts - span * self.stride
        edges = np.zeros(len(self.track) + 1, np.int8)
        edges[firsts[firsts <= lasts]] += 1
        edges[lasts[firsts <= lasts] + 1] -= 1
        return np.flatnonzero(np.cumsum(edges, dtype=np.int8))

    def read(self, taps: Sequence[Expr], rows: Ints) -> Floats:
        """(taps, rows). A continuous equation is read halfway through the step, where it equals the mean slope."""
        lasts = self.complete.extent(rows)[1]
        shifts = {tap.shift for tap in taps} | {1}
        tables = {shift: self.track.read(rows + shift * self.stride, lasts, self.stride) for shift in shifts}
        if self.continuous and 0 in tables:
            tables[0][:, : len(self.states)] += tables[1][:, : len(self.states)]
            tables[0][:, : len(self.states)] /= 2
        return np.array([tables[tap.shift][:, self.names.index(tap.name)] for tap in taps]).reshape(
            len(taps), len(rows)
        )

    def changes(self, rows: Ints) -> Floats:
        """(rows, states): the increments over one step or, for continuous equations, the mean slopes."""
        changes = self.track.states[rows + self.stride] - self.track.states[rows]
        return changes / self.track.values[rows, -1:] if self.continuous else changes

    def evaluate(self, expressions: Sequence[Expr], rows: Ints) -> Floats:
        taps = Expr("", tuple(expressions)).variables()
        return Program.compile(expressions, taps)(self.read(taps, rows))

    def level_of(self, tap: Expr) -> Expr:
        if self.periods.get(tap.name) == 360:
            return call("radians", tap)
        return from_origin(tap, self._origins[tap.name]) if tap.name in self._origins else tap

    @cached_property
    def _origins(self) -> dict[str, float]:
        """A round number amid the values of each signal that keeps far from zero, as kelvins and pascals do.

        Powers of such a signal are nearly alike, and would come with large weights that cancel.
        """
        origins, values = {}, self.track.values[:: 1 + len(self.track) // 20_000]
        for name, low, high in zip(self.names, np.fmin.reduce(values), np.fmax.reduce(values), strict=False):
            if name not in self.periods and 0 < _FAR * (high - low) < abs(low + high) / 2:
                origins[name] = round(float(low + high) / 2, -math.floor(math.log10(high - low)))
        return origins

    @cached_property
    def smooth_states(self) -> set[str]:
        rows = self.rows(1)
        rows = rows[:: 1 + len(rows) // 20_000]
        roughness = np.mean(self.changes(rows) ** 2, axis=0) - 2 * (1 - _SMOOTH) * self.track.states[rows].var(axis=0)
        return {name for name, rough in zip(self.states, roughness, strict=True) if rough < 0 or name in self.periods}

    def slowness(self, horizon: int, with_angles: bool = False) -> dict[str, float]:
        """For each state, its variance over that of its change in `horizon` rows.

        That is 1/2 for a state that swings many times in a horizon, and large for one that drifts.
        """
        rows = self.rows(1)
        rows = rows[:: 1 + len(rows) // 20_000]
        later = np.minimum(rows + horizon, self.complete.extent(rows)[1])
        changes = np.mean((self.track.states[later] - self.track.states[rows]) ** 2, axis=0)
        ratios = self.track.states[rows].var(axis=0) / np.maximum(changes, 1e-300)
        named = zip(self.states, ratios.tolist(), strict=True)
        return {name: ratio for name, ratio in named if with_angles or name not in self.periods}


def order_of(taps: Sequence[Expr]) -> int:
    return 1 - min([0, *(tap.shift for tap in taps)])
