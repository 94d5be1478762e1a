"""Predicting rows of a track from measured rows before them."""

import functools
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.equations import Equations
from symplant.dynamics.stepper import Stepper
from symplant.dynamics.track import Track, Windows, ragged_range

_HISTORY_CELLS = 5_000_000


class Prediction(NamedTuple):
    rows: Ints
    ahead: Ints  # rows since the last measured one
    states: Floats  # NaN from where a window diverged
    divergences: list[tuple[int, int, int]]  # row, rows ahead and state, for each window that did

    def followed_by(self, other: "Prediction") -> "Prediction":
        rows, ahead = np.append(self.rows, other.rows), np.append(self.ahead, other.ahead)
        return Prediction(rows, ahead, np.vstack([self.states, other.states]), self.divergences + other.divergences)


@functools.lru_cache(maxsize=64)
def stepper_of(equations: Equations, substeps: int) -> Stepper:
    return Stepper(equations, substeps)


def predict(
    equations: Equations, track: Track, anchors: Ints, lengths: Ints, limits: Floats | None = None
) -> Prediction:
    """Simulate `lengths` rows after each anchor. Rows between the steps of a longer stride are interpolated."""
    stride, count = equations.stride, track.state_count
    if len(anchors) > 1 and len(anchors) * equations.order * track.values.shape[1] > _HISTORY_CELLS:
        # Each window has its own copy of its history, which a long dead time makes far larger than the log.
        halves = np.array_split(np.arange(len(anchors)), 2)
        first, second = (predict(equations, track, anchors[half], lengths[half], limits) for half in halves)
        return first.followed_by(second)
    windows = Windows.cut(track, anchors, -(-lengths // stride), equations.order, stride)
    table = windows.table
    stepper = stepper_of(equations, equations.substeps(table[:, -1].max(initial=0.0)))
    ends = stepper.run(table, windows.starts, windows.stops, limits)
    divergences = []
    for failed in np.flatnonzero(ends < windows.stops):
        end = ends[failed]
        ahead = int(min((end - windows.starts[failed] + 1) * stride, lengths[failed]))
        excess = np.nan_to_num(np.abs(table[end, :count]) / (1.0 if limits is None else limits), nan=np.inf)
        divergences.append((int(anchors[failed]) + ahead, ahead, int(np.argmax(excess))))
        table[end : windows.stops[failed], :count] = np.nan
    window, place = ragged_range(lengths)
    step = windows.starts[window] + place // stride
    states = table[step, :count]
    if stride > 1:
        states += (table[step - 1, :count] - states) * (1 - (place % stride + 1) / stride)[:, None]
    return Prediction(anchors[window] + place + 1, place + 1, states, divergences)
