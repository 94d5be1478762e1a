"""Windows of a track to simulate, and how the errors on them are summed up."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.track import Track, Windows

_DIVERGED_SPANS = 1e3
_NEGLIGIBLE = 1e-5  # of the motion in a window: no model is worth a term more for a gain below this
_ROUNDING = 1e-13  # of a state's magnitude


@dataclass(frozen=True)
class Layout:
    """Where windows start and how many rows they run. `folds` groups them for cross-validation."""

    anchors: Ints
    lengths: Ints
    folds: Ints

    def take(self, which: Ints | slice) -> "Layout":
        return Layout(self.anchors[which], self.lengths[which], self.folds[which])


class Course:
    """Windows to simulate, with their measurements. Errors are grouped by state and by the octave of rows ahead.

    Each group counts by the logarithm of its mean square, so no unit and no horizon drowns the others.
    """

    def __init__(self, track: Track, layout: Layout, order: int, stride: int, shortest: int = 1):
        layout = layout.take(np.flatnonzero(layout.lengths >= stride))
        self.windows = Windows.cut(track, layout.anchors, layout.lengths // stride, order, stride)
        window, self.rows = self.windows.simulated
        self.starts = self.windows.starts[window]
        self.done = self.rows - self.starts  # steps before each one in its window
        edges = np.flatnonzero(np.diff(layout.folds[window], prepend=-1, append=-1)) * track.state_count
        self.folds = [slice(start, stop) for start, stop in pairwise(edges.tolist())]  # of the flattened misses
        self.block_starts = np.flatnonzero(np.diff(layout.anchors[window] // layout.lengths.max(initial=1), prepend=-1))
        measured = self.windows.table[self.rows, : track.state_count]
        self.is_measured, self.measured = ~np.isnan(measured), np.nan_to_num(measured)
        ahead = np.maximum((self.done + 1) * stride, shortest)
        self.octaves = np.unique(np.ceil(np.log2(ahead)), return_inverse=True)[1]
        self._grouping = (self.octaves == np.unique(self.octaves)[:, None]).astype(np.float64)
        self.counts = np.maximum(self._grouping @ self.is_measured, 1)  # (octaves, states)
        self.longest_step = float(self.windows.table[:, -1].max(initial=0.0))
        magnitudes = np.abs(self.measured).max(axis=0, initial=0.0)
        self.limits = _DIVERGED_SPANS * np.where(magnitudes > 0, magnitudes, 1.0)
        motion = np.nan_to_num(measured - self.windows.table[self.starts - 1, : track.state_count])
        self.negligible = _NEGLIGIBLE**2 * np.mean(motion**2, axis=0)
        self.importance = np.ones(track.state_count)  # of each state's log error
        self.rounding = (_ROUNDING * self.limits / _DIVERGED_SPANS) ** 2

    def mean_squares(self, misses: Floats) -> Floats:
        return self._grouping @ misses**2 / self.counts + self.rounding

    def log_errors(self, mean_squares: Floats) -> Floats:
        """For each state, the mean over the rows of the logarithm of their group's mean square."""
        return np.sum(self.counts * np.log(mean_squares), axis=0) / self.counts.sum(axis=0)

    def scales(self, mean_squares: Floats) -> Floats:
        """(steps, states): with these, the sum of squared misses changes as the weighted sum of `log_errors`."""
        by_group = np.sqrt(self.importance / (mean_squares * self.counts.sum(axis=0)))
        return self.is_measured * by_group.take(self.octaves, axis=0)
