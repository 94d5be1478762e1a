"""Multi-step error on windows of a track, and its derivatives by the constants of the equations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.equations import Equations, with_limits, without_limits
from symplant.dynamics.kernels import StepSlopes, propagate_sensitivities
from symplant.dynamics.stepper import Stepper
from symplant.dynamics.track import Track, Windows
from symplant.expr import Expr, variable
from symplant.expr.program import Program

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
        self.starts, self.folds = self.windows.starts[window], layout.folds[window]
        self.block_starts = np.flatnonzero(np.diff(layout.anchors[window] // layout.lengths.max(initial=1), prepend=-1))
        measured = self.windows.table[self.rows, : track.state_count]
        self.is_measured, self.measured = ~np.isnan(measured), np.nan_to_num(measured)
        ahead = np.maximum((self.rows - self.starts + 1) * stride, shortest)
        self.octaves = np.unique(np.ceil(np.log2(ahead)), return_inverse=True)[1]
        self.counts = np.maximum(self.by_group(self.is_measured), 1)
        magnitudes = np.abs(self.measured).max(axis=0, initial=0.0)
        self.limits = _DIVERGED_SPANS * np.where(magnitudes > 0, magnitudes, 1.0)
        motion = np.nan_to_num(measured - self.windows.table[self.starts - 1, : track.state_count])
        self.negligible = _NEGLIGIBLE**2 * np.mean(motion**2, axis=0)
        self.importance = np.ones(track.state_count)  # of each state's log error
        self.rounding = (_ROUNDING * self.limits / _DIVERGED_SPANS) ** 2

    def by_group(self, values: Floats | np.ndarray) -> Floats:
        """Sums, shaped (octaves, states)."""
        return np.column_stack([np.bincount(self.octaves, column) for column in values.T])

    def mean_squares(self, misses: Floats) -> Floats:
        return self.by_group(misses**2) / self.counts + self.rounding

    def log_errors(self, mean_squares: Floats) -> Floats:
        """For each state, the mean over the rows of the logarithm of their group's mean square."""
        return np.sum(self.counts * np.log(mean_squares), axis=0) / self.counts.sum(axis=0)

    def scales(self, mean_squares: Floats) -> Floats:
        """(steps, states): with these, the sum of squared misses changes as the weighted sum of `log_errors`."""
        return self.is_measured / np.sqrt(mean_squares * self.counts.sum(axis=0) / self.importance)[self.octaves]


class Simulator:
    """Equations with parameters, on a course."""

    def __init__(self, course: Course, equations: Equations, parameters: Sequence[Expr]):
        self.course, self._equations, self._count = course, equations, len(parameters)
        # An offset in each equation, held at zero, gives the effect that any new term would have on a step.
        offsets = [variable(f" offset {state}") for state in equations.states]
        parts = zip(map(without_limits, equations.right_sides), offsets, strict=True)
        sides = [with_limits(free + offset, limits) for (free, limits), offset in parts]
        substeps = equations.substeps(course.windows.table[:, -1].max())
        self._stepper = Stepper(equations.with_sides(sides), substeps, [*parameters, *offsets])
        self._table = course.windows.table.copy()
        self._values = np.zeros(self._count + len(offsets))

    def misses(self, values: Floats) -> Floats | None:
        """Simulated minus measured, (steps, states); None if a window diverged."""
        course, windows = self.course, self.course.windows
        self._values[: self._count] = values
        ends = self._stepper.run(self._table, windows.starts, windows.stops, course.limits, self._values)
        if (ends < windows.stops).any():
            return None
        return (self._table[course.rows, : len(self._equations.states)] - course.measured) * course.is_measured

    def sensitivities(self, scales: Floats, extra: Sequence[tuple[int, Expr]] = ()) -> Floats:
        """The last simulation's derivatives by the parameters, then by the weights of new terms (equation, body).

        Each row is one state at one step, times its entry of `scales`.
        """
        course, stepper, taps = self.course, self._stepper, len(self._stepper.taps)
        points = np.empty((stepper.program.inputs, len(course.rows)))
        points[:taps], points[taps:] = stepper.points(self._table, course.rows), self._values[:, None]
        slopes, code = stepper.program.jacobian(points), stepper.code
        states, sources = np.nonzero(slopes[:, :taps].any(axis=2) & (code.columns < len(slopes)))
        links = np.column_stack([states, sources, code.columns[sources], 1 - code.shifts[sources]])
        bodies = self._bodies([body for _, body in extra]) if extra else np.zeros((0, len(course.rows)))
        equations = np.array([state for state, _ in extra], np.int64)
        step_slopes = StepSlopes(slopes, links, taps, np.ascontiguousarray(bodies.T), equations)
        result = np.empty((*scales.shape, self._count + len(extra)))
        recent = np.empty((1 + links[:, 3].max(initial=0), *result.shape[1:]))
        propagate_sensitivities(step_slopes, course.rows - course.starts, scales, recent, result)
        return result.reshape(scales.size, -1)

    def _bodies(self, bodies: list[Expr]) -> Floats:
        names, rows = self._equations.states + self._equations.inputs, self.course.rows
        taps = Expr("", tuple(bodies)).variables()
        points = np.array([self._table[rows - 1 + tap.shift, names.index(tap.name)] for tap in taps])
        if self._equations.continuous:
            for point, tap in zip(points, taps, strict=True):
                if tap.name in self._equations.states:
                    point += (self._table[rows, names.index(tap.name)] - point) / 2
        return Program.compile(bodies, taps)(points.reshape(len(taps), len(rows)))
