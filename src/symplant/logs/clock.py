"""Time on plain arrays: the typical step, gaps, and values between samples."""

from itertools import pairwise

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.base.errors import SymplantError
from symplant.logs.angles import wrap

# Steps within this share of dt count as even: resampling them would only blur the values.
EVEN = 0.002
MAX_TICKS = 200_000_000
# A recording with fewer steps than this cannot show its own rate, and is judged by the whole log's.
_STEPS_TO_SHOW_RATE = 20
_SAMPLE = 200_000
_ROUND_DIGITS = 3
_SAME_INSTANT = 1e-6


def joined_rows(bounds: Ints) -> Bools:
    """For each row but the last, whether the next row continues the same segment."""
    joined = np.ones(max(bounds[-1] - 1, 0), dtype=bool)
    joined[bounds[1:-1] - 1] = False
    return joined


def bounds_of(joined: Bools) -> Ints:
    return np.concatenate([[0], np.flatnonzero(~joined) + 1, [len(joined) + 1]]).astype(np.int64)


def typical_step(steps: Floats) -> float:
    """The mean of the steps near the median, with no more digits than their scatter supports."""
    median = _lower_median(steps)
    usual = steps[(steps >= median / 2) & (steps <= 1.5 * median)]
    mean, scatter = float(usual.mean()), float(_sample(usual).std())
    for digits in range(1, 17):
        # A rate that someone chose is a round number. Any other is kept closely enough not to drift.
        doubt = scatter / (np.sqrt(len(usual)) if digits <= _ROUND_DIGITS else len(usual))
        if abs((rounded := float(f"{mean:.{digits}g}")) - mean) <= max(doubt, 1e-12 * mean):
            return rounded
    return mean


def longest_step(steps: Floats) -> float:
    """The longest step that is not a gap.

    A steady clock has a gap where one sample is missing. The more the steps scatter, the longer a gap
    has to be, so that sampling that is irregular throughout stays in one piece.
    """
    median = _lower_median(steps)
    scatter = _lower_median(np.abs(_sample(steps) - median))
    is_irregular = scatter > median / 5
    return max(1.5 * median, median + (10 if is_irregular else 5) * scatter)


def find_gaps(steps: Floats, joined: Bools) -> Bools:
    """Which of the joined steps are gaps. Each recording may have a rate of its own."""
    gaps: Bools = steps > longest_step(steps[joined])
    bounds = bounds_of(joined)
    if len(bounds) > 2:
        for segment in np.flatnonzero(np.diff(bounds) > _STEPS_TO_SHOW_RATE):
            own = slice(bounds[segment], bounds[segment + 1] - 1)
            gaps[own] = steps[own] > longest_step(steps[own])
    return joined & gaps


def ticks(start: float, stop: float, dt: float) -> Floats:
    """An even clock from `start` that does not pass `stop`."""
    count = (stop - start) / dt + _SAME_INSTANT
    check_tick_count(count, dt)
    return start + dt * np.arange(int(count) + 1, dtype=np.float64)


def check_tick_count(count: float, dt: float) -> None:
    if count > MAX_TICKS:
        raise SymplantError(
            f"a step of {dt:g} s would give {count:.3g} rows, and the limit is {MAX_TICKS:,}; give a longer --dt"
        )


def last_sample(times: Floats, instants: Floats, dt: float) -> Ints:
    """The index of the sample in force at each instant; -1 before the first."""
    return np.searchsorted(times, instants + _SAME_INSTANT * dt, side="right") - 1


def share_of_step(times: Floats, instants: Floats, before: Ints) -> Floats:
    """How far each instant lies from sample `before` towards the next: exactly 0 on a sample or past the last."""
    spans = times[np.minimum(before + 1, len(times) - 1)] - times[before]
    shares: Floats = np.divide(instants - times[before], spans, out=np.zeros(len(before)), where=spans > 0)
    shares[shares < _SAME_INSTANT] = 0
    return shares


def interpolate(values: Floats, before: Ints, shares: Floats, period: float | None) -> Floats:
    """Linear interpolation, the short way round for an angle. A missing neighbour gives a missing value."""
    start = values[before]
    change = values[np.minimum(before + 1, len(values) - 1)] - start
    return np.where(shares > 0, start + shares * (wrap(change, period) if period else change), start)


def even_clock(times: Floats, bounds: Ints, dt: float) -> tuple[Floats, Ints, Floats, Ints, Ints]:
    """Per tick: its time, the row before it, its share of that step and the row of its input; and the bounds."""
    check_tick_count(float(np.nansum(times[bounds[1:] - 1] - times[bounds[:-1]])) / dt, dt)
    pieces = []
    for start, stop in pairwise(bounds):
        own = times[start:stop]
        instants = ticks(own[0], own[-1], dt) if len(own) > 1 else own
        before = last_sample(own, instants, dt)
        # The input in force for most of a step is the one at its middle. At the tick itself, a sample
        # that came a moment late would still show the input of the step before.
        held = last_sample(own, instants + 0.499 * dt, dt)
        pieces.append((instants, start + before, share_of_step(own, instants, before), start + held))
    instants, before, shares, held = (np.concatenate(part) for part in zip(*pieces, strict=True))
    return instants, before, shares, held, np.cumsum([0, *(len(piece[0]) for piece in pieces)])


def _lower_median(values: Floats) -> float:
    values = _sample(values)
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def _sample(values: Floats) -> Floats:
    """Enough values for a statistic. They are drawn at random, since a stride could fall in step with a pattern."""
    return values if len(values) <= _SAMPLE else values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)]
