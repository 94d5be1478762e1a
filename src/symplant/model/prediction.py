"""Simulating windows of a log, each from the rows before it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data, ragged_range
from symplant.estimation.noise import Noise
from symplant.estimation.playback import Playback
from symplant.statespace.system import System

_WARMUP_CELLS = 5_000_000  # at a time, since each window has a warm-up of its own
_NO_LIMIT = 1e150


class Prediction(NamedTuple):
    rows: Ints
    ahead: Ints  # rows since the last measured one
    states: Floats  # NaN from where a window diverged
    divergences: list[tuple[int, int, str]]  # row, rows ahead and state, for each window that did


def starting_values(data: Data) -> Floats:
    """The latest reading of each state in its stretch, for each row."""
    if not (is_missing := np.isnan(data.measured)).any():
        return data.measured
    latest = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(data))[:, None]), axis=0)
    return np.where(latest >= data.row_extents[0][:, None], np.take_along_axis(data.measured, latest, axis=0), np.nan)


@dataclass(frozen=True)
class Predictor:
    system: System
    noise: Noise | None = None
    limits: Floats | None = None  # for each signal, the size at which it has diverged

    def predict(
        self, data: Data, starts: Ints, lengths: Ints, warmup: int | None, recordings: Data | None = None
    ) -> Prediction:
        """Simulate `lengths` rows after each start, from the states that `starting_states` gives.

        `recordings` has the same rows, not broken where a cell is missing. A stated start holds only where one of
        those begins, and a delayed input goes on through a missing reading.
        """
        playback = self.playback(data)
        if recordings is None or np.array_equal(recordings.follows, data.follows):
            unbroken = playback
        else:
            unbroken = self.playback(recordings)
        runs_through = self.system.starts or (self.system.continuous and self.system.order > 1)
        states = self.starting_states(unbroken if runs_through else playback, starts, warmup)
        return self.predict_from(unbroken, states, starts, lengths)

    def playback(self, data: Data) -> Playback:
        if data not in self._playbacks:
            self._playbacks[data] = Playback(self.system, self.noise or Noise.unknown(self.system, data.dt), data)
        return self._playbacks[data]

    @cached_property
    def _playbacks(self) -> dict[Data, Playback]:
        return {}

    def starting_states(self, playback: Playback, starts: Ints, warmup: int | None) -> Floats:
        """The filter estimates each from the `warmup` rows up to it, or from all if that is None.

        With nothing to estimate, or no more rows than the equations need, the measurements are taken as they are.
        """
        system, data = self.system, playback.data
        if len(starts) and (system.hidden or (self.noise and (warmup or len(data)) > system.history_rows)):
            cells = len(starts) * min(warmup or 0, len(data)) * len(system.extended_state)
            groups = np.array_split(starts, min(1 + cells // _WARMUP_CELLS, len(starts)))
            return np.vstack([playback.estimates(group, warmup) for group in groups])
        states = _measured_states(system, data, starts)
        for name in system.numeric.variables_under_roots if self.noise else ():  # noise can take a reading below zero
            column = states[:, system.dynamic.index(name)]
            np.maximum(column, 0.0, out=column)
        return states

    def predict_from(self, playback: Playback, states: Floats, starts: Ints, lengths: Ints) -> Prediction:
        names = self.system.signals
        limits = np.full(len(names), _NO_LIMIT) if self.limits is None else self.limits
        signals, failures = playback.simulate(states, starts, lengths, limits)
        (window, place), stops, divergences = ragged_range(lengths), np.cumsum(lengths), []
        for failed in np.flatnonzero(failures >= 0):
            end = failures[failed]
            worst, ahead = np.argmax(np.nan_to_num(np.abs(signals[end]) / limits, nan=np.inf)), int(place[end]) + 1
            divergences.append((int(starts[failed]) + ahead, ahead, names[worst]))
            signals[end : stops[failed]] = np.nan
        return Prediction(starts[window] + place + 1, place + 1, signals[:, : len(self.system.states)], divergences)


def _measured_states(system: System, data: Data, starts: Ints) -> Floats:
    """A past from before the start of a stretch is extended backwards along the line through the rows there are."""
    measured, firsts = starting_values(data), data.extent(starts)[0][:, None]
    columns = np.array([data.states.index(leaf.name) for leaf in system.state_vector], np.int64)
    wanted = starts[:, None] + np.array([leaf.shift for leaf in system.state_vector], np.int64)
    states = measured[np.maximum(wanted, firsts), columns]
    early = np.flatnonzero((wanted < firsts).any(axis=1))
    lasts, firsts, wanted = starts[early, None], firsts[early], wanted[early]
    slopes = (measured[lasts, columns] - measured[firsts, columns]) / np.maximum(lasts - firsts, 1)
    states[early] += np.where(wanted < firsts, slopes * (wanted - firsts), 0.0)
    return states
