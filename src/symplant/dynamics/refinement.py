"""Refining all constants of all equations together on multi-step error."""

from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted
from symplant.dynamics.multistep import Course, Layout, Simulator
from symplant.dynamics.sketch import Sketch
from symplant.dynamics.track import Track

_SETTLED = 2e-3  # the fall in the sum of log errors below which a step is the last
_RIDGE = 1e-10
_CHUNK_CELLS = 4_000_000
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


def refine_in_chunks(sketch: Sketch, track: Track, layout: Layout) -> Floats:
    """Gauss-Newton steps on all windows of a long log, a chunk in memory at a time, from values that are close."""
    equations, parameters = sketch.parametrised()
    steps = np.cumsum(layout.lengths) // equations.stride * track.state_count * (len(parameters) + 8)
    chunks = np.array_split(np.arange(len(steps)), 1 + steps[-1] // _CHUNK_CELLS)
    values = best = sketch.values
    mean_squares, best_cost = None, np.inf
    for is_last in (False, *[False] * (len(chunks) < _MANY_CHUNKS), True):
        hessian, gradient, cost = np.zeros((len(values), len(values))), np.zeros(len(values)), 0.0
        for chunk in filter(len, chunks):
            course = Course(track, layout.take(chunk), equations.order, equations.stride)
            simulator = Simulator(course, equations, parameters)
            if (misses := simulator.misses(values)) is None or interrupted():
                return best
            if mean_squares is None:
                mean_squares = np.mean(misses**2, axis=0) + course.negligible + course.rounding
            scales = course.is_measured / np.sqrt(mean_squares)
            weighted = (misses * scales).ravel()
            cost += weighted @ weighted
            if not is_last:
                slopes = simulator.sensitivities(scales)
                hessian, gradient = hessian + slopes.T @ slopes, gradient + weighted @ slopes
        if not cost < best_cost:
            break
        best, best_cost = values, cost
        units = np.sqrt(np.diag(hessian)) + 1e-300
        values = (
            values
            - np.linalg.solve(hessian / units / units[:, None] + 1e-8 * np.eye(len(units)), gradient / units) / units
        )
    return best
