"""Where a plant amplifies the noise in the measurements that a simulation starts from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.dynamics.equations import Equations
from symplant.dynamics.multistep.course import Course, Layout
from symplant.dynamics.prediction import stepper_of
from symplant.dynamics.track import Track, Windows

_NUDGE = 1e-7
_AMPLIFIED = 30.0
_UNUSUAL = 2.0  # times the amplification of the median window


def predictable_steps(equations: Equations, course: Course) -> float:
    """After how many steps a nudge to the start has grown thirtyfold, in the median window; infinity if never."""
    windows, deviations = course.windows, np.maximum(course.measured.std(axis=0), 1e-300)
    growth = np.abs(_growth(equations, windows, deviations, course.limits)).max(axis=1)
    lengths = windows.stops - windows.starts
    steps = _steps_before(~(growth < _AMPLIFIED), windows)
    steps = np.where(steps < lengths, steps + 1, np.inf)
    return float(np.quantile(steps[2 * lengths > lengths.max()], 0.5, method="higher"))


def calmed(layout: Layout, track: Track, models: Sequence[Equations]) -> Layout:
    """With each window ending where most of the models amplify a nudge far more than they do in the usual window.

    A pendulum that passes close to its top is such a case. The error after that is the start's noise writ large, and
    would outweigh all other windows and be fitted by false terms.
    """
    if not models or len(layout.lengths) == 0:
        return layout
    lengths = np.sort([_calm_lengths(equations, track, layout) for equations in models], axis=0)
    return replace(layout, lengths=lengths[len(models) // 2])


def _calm_lengths(equations: Equations, track: Track, layout: Layout) -> Ints:
    stride, count = equations.stride, track.state_count
    windows = Windows.cut(track, layout.anchors, -(-layout.lengths // stride), equations.order, stride)
    window, rows = windows.simulated
    steps = np.nan_to_num(windows.table[rows, :count] - windows.table[rows - 1, :count])
    units = np.maximum(np.sqrt(np.mean(steps**2, axis=0)), 1e-100)
    # A single nudge might lie along a direction that dies away.
    nudges = [units, units * (-1) ** np.arange(count)][:count]
    with np.errstate(all="ignore"):
        growth = np.sqrt(sum(np.sum(_growth(equations, windows, nudge) ** 2, axis=1) for nudge in nudges))
    done, growth = rows - windows.starts[window], np.nan_to_num(growth, nan=0.0)
    counts = np.bincount(done)
    medians = growth[np.lexsort([growth, done])][np.cumsum(counts) - (counts + 1) // 2]
    usual = np.maximum.accumulate(np.maximum(medians, 1.0))
    return np.minimum(layout.lengths, stride * np.maximum(_steps_before(growth > _UNUSUAL * usual[done], windows), 1))


def _growth(equations: Equations, windows: Windows, units: Floats, limits: Floats | None = None) -> Floats:
    """(steps, states): what has become of a nudge of one unit to each state. It is NaN once a window has diverged."""
    stepper, count = stepper_of(equations, equations.substeps(windows.table[:, -1].max())), len(units)
    plain, nudged = windows.table.copy(), windows.table.copy()
    nudged[:, :count] += _NUDGE * units
    ends = np.minimum(*(stepper.run(table, windows.starts, windows.stops, limits) for table in (plain, nudged)))
    window, rows = windows.simulated
    with np.errstate(all="ignore"):
        return np.where(
            (rows < ends[window])[:, None], (nudged[rows, :count] - plain[rows, :count]) / units / _NUDGE, np.nan
        )


def _steps_before(marks: Bools, windows: Windows) -> Ints:
    """In each window, the steps before the first one that is marked."""
    window, rows = windows.simulated
    ends = windows.stops.copy()
    np.minimum.at(ends, window[marks], rows[marks])
    return ends - windows.starts
