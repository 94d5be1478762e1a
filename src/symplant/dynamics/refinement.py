"""Refining all constants of all equations together on multi-step error."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted, spread
from symplant.dynamics.multistep import Course, Layout, Simulator
from symplant.dynamics.sketch import Sketch
from symplant.dynamics.track import Track

_SETTLED = 2e-3  # the fall in the sum of log errors below which a step is the last
_RIDGE = 1e-10
_CHUNK_CELLS = 2_000_000
_CHECK_SLACK = 0.01  # what is best for all chunks may be a little worse for a few
_MANY_CHUNKS = 8  # on so long a log the sampled windows have left little to gain, and one step finds it


@dataclass
class _Compressed:
    """A least-squares problem of one row more than it has parameters, with the cost, gradient and Gauss-Newton
    Hessian of the whole one. The optimiser then never factorises a matrix as long as the log."""

    simulator: Simulator
    scales: Floats
    units: Floats  # the optimiser's variables are the parameters times these

    def residuals(self, scaled: Floats) -> Floats:
        misses = self.simulator.misses(scaled / self.units)
        self._weighted = np.array([np.inf]) if misses is None else (misses * self.scales).ravel()
        return np.append(np.linalg.norm(self._weighted), np.zeros(len(scaled)))

    def jacobian(self, scaled: Floats) -> Floats:
        slopes = self.simulator.sensitivities(self.scales)
        along = self._weighted @ slopes / self.units / max(float(np.linalg.norm(self._weighted)), 1e-300)
        hessian = slopes.T @ slopes / np.outer(self.units, self.units)
        strengths, directions = np.linalg.eigh(hessian - np.outer(along, along))
        return np.vstack(
            [along, np.sqrt(np.maximum(strengths, 0) + _RIDGE * abs(strengths[-1]))[:, None] * directions.T]
        )


def refine(simulator: Simulator, values: Floats, evaluations: int) -> Floats | None:
    """Better values, or None if these diverge. Each pass weighs the errors by their size when it starts."""
    from scipy.optimize import least_squares

    course = simulator.course
    while (misses := simulator.misses(values)) is not None:
        if len(values) == 0 or evaluations <= 0 or interrupted():
            return values
        problem = _Compressed(simulator, course.scales(course.mean_squares(misses)), np.ones(len(values)))
        start_cost = problem.residuals(values)[0] ** 2
        first = problem.jacobian(values)
        problem.units = np.maximum(np.linalg.norm(first, axis=0), 1e-30)
        cached = [first / problem.units]
        result = least_squares(
            problem.residuals,
            values * problem.units,
            lambda scaled: cached.pop() if cached else problem.jacobian(scaled),  # noqa: B023
            ftol=_SETTLED / misses.shape[1],
            xtol=1e-14,
            gtol=None,
            max_nfev=min(evaluations, 8) + 1,
        )
        values, evaluations = result.x / problem.units, evaluations - result.nfev
        if 2 * result.cost > start_cost - 0.1:
            return values
    return None


def refine_in_chunks(sketch: Sketch, track: Track, layout: Layout, jobs: int | None = 1) -> Floats:
    """Gauss-Newton steps on all windows of a long log, a chunk in memory at a time, from values that are close.

    Each chunk has windows from all over the log, so a few of them are enough to check a step.
    """
    equations, parameters = sketch.parametrised()
    count = (
        1 + int(layout.lengths.sum()) // equations.stride * track.state_count * (len(parameters) + 8) // _CHUNK_CELLS
    )
    count = min(count, len(layout.lengths))

    def simulator_of(chunk: int) -> Simulator:
        course = Course(track, layout.take(slice(chunk, None, count)), equations.order, equations.stride)
        return Simulator(course, equations, parameters)

    values, first = sketch.values, simulator_of(0)
    if len(values) == 0 or (misses := first.misses(values)) is None:
        return values
    deviations = np.sqrt(np.mean(misses**2, axis=0) + first.course.negligible + first.course.rounding)

    def sums(chunk: int, at: Floats, with_slopes: bool) -> tuple[float, Floats]:
        """The cost, and the Hessian beside the gradient."""
        simulator, normal = simulator_of(chunk), np.zeros((len(at), len(at) + 1))
        if interrupted() or (misses := simulator.misses(at)) is None:
            return np.inf, normal
        scales = simulator.course.is_measured / deviations
        weighted = (misses * scales).ravel()
        if with_slopes:
            slopes = simulator.sensitivities(scales)
            normal = np.column_stack([slopes.T @ slopes, weighted @ slopes])
        return float(weighted @ weighted), normal

    checked = range(min(count, _MANY_CHUNKS))
    for _ in range(1 + (count < _MANY_CHUNKS)):
        label = "fitting all rows" if count > _MANY_CHUNKS else None
        costs, normals = zip(
            *spread(partial(sums, at=values, with_slopes=True), range(count), jobs, label), strict=True
        )
        normal = np.sum(normals, axis=0)
        units = np.sqrt(np.diag(normal)) + 1e-300
        step = np.linalg.solve(
            normal[:, :-1] / units / units[:, None] + 1e-8 * np.eye(len(units)), normal[:, -1] / units
        )
        moved = values - step / units
        cost = sum(cost for cost, _ in spread(partial(sums, at=moved, with_slopes=False), checked, jobs))
        if not cost < sum(costs[: len(checked)]) * (1 + _CHECK_SLACK * (count > len(checked))) < np.inf:
            break
        values = moved
    return values
