"""Refining all constants of all equations together on multi-step error."""

import importlib
import math
import sys
import threading
from contextlib import suppress
from functools import cache, partial

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted, spread, worker_count
from symplant.dynamics.multistep.amplification import calmed
from symplant.dynamics.multistep.course import Course, Layout
from symplant.dynamics.multistep.folds import normal_equations
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch
from symplant.dynamics.track import Track

_OPTIMISER = "scipy.optimize"
_SETTLED = 2e-3  # the fall in the sum of log errors below which a step is the last
_LONGEST_DESCENT = 8
_WORTH_REWEIGHING = 0.1
_RIDGE = 1e-10
_CHUNK_CELLS = 2_000_000
_CHECK_SLACK = 0.01  # what is best for all chunks may be a little worse for a few
_MANY_CHUNKS = 8  # on so long a log the sampled windows have left little to gain, and one step finds it


class _Settled(Exception):
    """Ends a descent before the optimiser asks for derivatives that it would not use."""


class _Descent:
    """SciPy's trust region on a problem of one row more than it has parameters, which has the cost, gradient and
    Gauss-Newton Hessian of the whole one. The optimiser then never factorises a matrix as long as the log."""

    def __init__(self, simulator: Simulator, values: Floats, misses: Floats, evaluations: int):
        self._simulator, self._scales = simulator, simulator.course.scales(simulator.course.mean_squares(misses))
        self._settled, self._allowed = _SETTLED / misses.shape[1], evaluations
        self.values, self.evaluations = values, 0
        self._tried, self._weighted = values, (misses * self._scales).ravel()
        self.first_cost = self.cost = self._cost = float(self._weighted @ self._weighted)
        self._normal = self._normal_equations()
        # The optimiser's variables are the parameters times these.
        self._units = np.maximum(np.sqrt(np.diag(self._normal[0])), 1e-30)

    def run(self) -> None:
        from scipy.optimize import least_squares

        start, most = self.values * self._units, self._allowed + 1
        with suppress(_Settled):
            least_squares(self._residuals, start, self._jacobian, ftol=None, xtol=1e-14, gtol=None, max_nfev=most)

    def _residuals(self, scaled: Floats) -> Floats:
        if self.evaluations:  # the first call is for the start
            self._tried = scaled / self._units
            misses = self._simulator.misses(self._tried)
            self._weighted = np.array([np.inf]) if misses is None else (misses * self._scales).ravel()
            self._cost = float(self._weighted @ self._weighted)
        self.evaluations += 1
        residuals = np.zeros(len(scaled) + 1)
        residuals[0] = math.sqrt(self._cost)
        return residuals

    def _jacobian(self, _: Floats) -> Floats:
        """It is asked for at the start, and after each step that the optimiser accepts."""
        if self.evaluations > 1:
            is_settled = self._cost > (1 - self._settled) * self.cost
            self.values, self.cost = self._tried, self._cost
            if is_settled or self.evaluations > self._allowed or interrupted():
                raise _Settled
            self._normal = self._normal_equations()
        hessian, gradient = self._normal
        along = gradient / self._units / max(math.sqrt(self.cost), 1e-300)
        strengths, directions = np.linalg.eigh(hessian / np.outer(self._units, self._units) - np.outer(along, along))
        lengths = np.sqrt(np.maximum(strengths, 0) + _RIDGE * abs(strengths[-1]))
        return np.vstack([along, lengths[:, None] * directions.T])

    def _normal_equations(self) -> tuple[Floats, Floats]:
        slopes = self._simulator.sensitivities(self._scales)
        return normal_equations(slopes, self._weighted)


def load_optimiser_meanwhile(jobs: int | None) -> None:
    """Its import takes half a second, for which every worker would wait. The searches before it need no GIL."""
    if worker_count(jobs) > 1 and _OPTIMISER not in sys.modules:
        threading.Thread(target=importlib.import_module, args=[_OPTIMISER]).start()


def refine(simulator: Simulator, values: Floats, evaluations: int) -> Floats | None:
    """Better values, or None if these diverge. Each descent weighs the errors by their size when it starts."""
    while (misses := simulator.misses(values)) is not None:
        if len(values) == 0 or evaluations <= 0 or interrupted():
            return values
        descent = _Descent(simulator, values, misses, min(evaluations, _LONGEST_DESCENT))
        descent.run()
        values, evaluations = descent.values, evaluations - descent.evaluations
        if descent.cost > descent.first_cost - _WORTH_REWEIGHING:
            return values
    return None


def refine_in_chunks(sketch: Sketch, track: Track, layout: Layout, is_touchy: bool, jobs: int | None) -> Floats:
    """Gauss-Newton steps on all windows of a long log, a chunk in memory at a time, from values that are close.

    Each chunk has windows from all over the log, so a few of them are enough to check a step. `is_touchy` says that
    the plant amplifies noise here and there, so that some windows have to be cut short.
    """
    equations, parameters = sketch.parametrised()
    count = (
        1 + int(layout.lengths.sum()) // equations.stride * track.state_count * (len(parameters) + 8) // _CHUNK_CELLS
    )
    count = min(count, len(layout.lengths))

    @cache
    def windows_of(chunk: int) -> Layout:
        return calmed(layout.take(slice(chunk, None, count)), track, [sketch.equations] * is_touchy)

    def simulator_of(chunk: int) -> Simulator:
        course = Course(track, windows_of(chunk), equations.order, equations.stride)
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
            normal = np.column_stack(normal_equations(slopes, weighted))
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
