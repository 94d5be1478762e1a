"""Predicting rows of a track from measured rows before them."""

import functools
from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.equations import Equations
from symplant.dynamics.stepper import Stepper
from symplant.dynamics.track import Track, Windows, ragged_range


@dataclass(frozen=True)
class Prediction:
    rows: Ints
    ahead: Ints  # rows since the last measured one
    states: Floats  # NaN from where a window diverged
    divergences: list[tuple[int, int, int]]  # row, rows ahead and state, for each window that did


@functools.lru_cache(maxsize=64)
def stepper_of(equations: Equations, substeps: int) -> Stepper:
    return Stepper(equations, substeps)


def predict(
    equations: Equations, track: Track, anchors: Ints, lengths: Ints, limits: Floats | None = None
) -> Prediction:
    """Simulate `lengths` rows after each anchor. Rows between the steps of a longer stride are interpolated."""
    stride, count = equations.stride, track.state_count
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
