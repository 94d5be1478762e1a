"""What candidates are compared on: the errors of a filter, or those of windows of simulation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.estimation.data import Data
from symplant.estimation.predictions import Predictions, Windows, scored_in
from symplant.identification.penalty import independent_values

_WINDOWS_IN_A_LOG = 12
_LEAST_HORIZON, _LONGEST_HORIZON = 4, 250  # rows
_ENOUGH_ROWS, _TIME_SCALES = 32, 4
_OVERLAP = 2
_FOR_A_VALUE = 5


@dataclass(frozen=True, eq=False)
class Criterion:
    """-2 log likelihood of the errors of one step or of these windows, each signal's counted by its weight."""

    data: Data
    windows: Windows | None = None
    horizon: int = 1
    weights: Floats | None = None
    memory: int = 0  # the rows over which a slow filter follows the readings; without any, its noise is estimated
    most_caution: float = math.inf

    @property
    def is_scored(self) -> Bools:
        return scored_in(self.windows.data if self.windows else self.data)

    @property
    def is_simulation(self) -> bool:
        return self.windows is not None or self.memory > 0

    @cached_property
    def readings(self) -> float:
        """Of a typical signal."""
        return max(float(np.median(self.is_scored.sum(axis=0))), 2.0)

    @cached_property
    def motions(self) -> float:
        """How many distinct pieces of motion a typical signal shows."""
        return _FOR_A_VALUE * float(np.median([independent_values(course) for course in self.data.measured.T]))

    @classmethod
    def simulation(cls, data: Data, lead: int, horizon: int, overlaps: bool) -> "Criterion":
        """Windows that start from the filter's estimate, after the first `lead` rows of each stretch."""
        return cls(
            data,
            Windows(data, *data.tile(lead, horizon, max(1, horizon // _OVERLAP if overlaps else horizon))),
            horizon,
        )

    def weighted_like(self, source: Predictions) -> "Criterion":
        """A simulation's errors last, so they count once for each time that they take to change (Bartlett, 1946)."""
        assert self.windows is not None
        ahead = self.windows.ahead
        table = np.zeros((np.count_nonzero(ahead == 1), self.horizon, source.innovations.shape[1]))
        table[np.cumsum(ahead == 1)[ahead > 0] - 1, ahead[ahead > 0] - 1] = np.nan_to_num(source.innovations[ahead > 0])
        power = np.sum(np.abs(np.fft.rfft(table, 2 * self.horizon, axis=1)) ** 2, axis=0)
        covariances = np.fft.irfft(power, axis=0)
        lasting = np.sum(covariances**2, axis=0) / np.maximum(covariances[0] ** 2, 1e-300)
        repeats = np.count_nonzero(ahead) / max(len(np.unique(self.windows.rows[ahead > 0])), 1)
        return replace(self, weights=1 / (max(repeats, 1.0) * np.maximum(lasting, 1.0)))


def usual_horizon(data: Data) -> int:
    """Rows: long enough for errors to build up, and short enough for a log to hold many such windows."""
    firsts, lasts = data.stretches
    lengths = lasts - firsts
    longest = min(lengths.sum() // _WINDOWS_IN_A_LOG, _LONGEST_HORIZON, np.sum(lengths**2) // max(lengths.sum(), 1))
    horizon = int(max(1, min(max(longest, _LEAST_HORIZON), lengths.max())))
    # Windows of more than a few times what the typical state takes to cross its range tell nothing new, and are fewer.
    rows, variances = np.arange(0, len(data), 1 + len(data) // 2_000), np.nanvar(data.measured, axis=0)
    shorter = _ENOUGH_ROWS
    while shorter < horizon:
        changes = data.measured[np.minimum(rows + shorter // _TIME_SCALES, data.extent(rows)[1])] - data.measured[rows]
        if np.mean(np.nansum(changes**2, axis=0) >= np.isfinite(changes).sum(axis=0) * variances) >= 0.5:
            return shorter
        shorter += shorter // 4
    return horizon


def within_reach(horizon: int, predictable: float) -> int:
    """A power of two, if the plant cannot be predicted for the whole horizon."""
    return horizon if predictable >= horizon else 2 ** int(math.log2(max(predictable, 1.0)))
