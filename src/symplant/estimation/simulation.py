"""The constants whose windows of simulation have the least errors, which a wrong model's likelihood does not give."""

import math
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted
from symplant.estimation.gauss_newton import Constraints, gauss_newton
from symplant.estimation.lanes.filter import Filter, Guess
from symplant.estimation.lanes.kernels import LOST
from symplant.estimation.likelihood import Likelihood, Point
from symplant.estimation.optimiser import Effort
from symplant.estimation.predictions import Predictions, Windows, scored_in
from symplant.realtime.kalman import OUTLIER

_STEPS_FOR_A_WEIGHT = 3


class Simulated(NamedTuple):
    point: Point  # of the filter that the windows start from, whose noise stays as it was
    cost: float  # what stands for -2 log likelihood; infinite if the system cannot be run or meet the constraints
    has_converged: bool
    predictions: Predictions


def simulated(
    likelihood: Likelihood,
    point: Point,
    windows: Windows,
    weights: Floats | None,
    effort: Effort,
    constraints: Constraints,
) -> Simulated:
    """Each signal's errors count against their own mean square, and then by its weight."""
    objective = _Objective(likelihood, point, windows, weights)
    values, cost, has_converged = point.values, math.inf, False
    for _ in range(max(effort.steps, 1)):
        if not objective.reweigh(values):
            break
        steps = min(effort.steps, _STEPS_FOR_A_WEIGHT)
        values, cost, has_converged = gauss_newton(objective, values, constraints, steps, effort.tolerance)
        if has_converged or cost == math.inf or interrupted():
            break
    cost = cost if objective.cost(values) < math.inf else math.inf
    return Simulated(objective.point, cost, has_converged, objective.predictions)


def robust_squares(ratios: Floats) -> Floats:
    """Of squared errors in standard deviations, as the filter counts them."""
    return np.minimum(ratios, OUTLIER**2) + OUTLIER**2 * np.log(np.maximum(ratios / OUTLIER**2, 1.0))


class _Objective:
    def __init__(self, likelihood: Likelihood, point: Point, windows: Windows, weights: Floats | None):
        self._likelihood, self._windows, self._is_scored = likelihood, windows, scored_in(windows.data)
        tracking, self._counts = likelihood.filter, self._is_scored.sum(axis=0)
        self._filter = Filter(tracking.system, windows.data, tracking.scales, tracking.jobs, tracking.may_be_stiff)
        self._weights = np.ones(len(self._counts)) if weights is None else weights
        self.point, self._best, self._variances = point, point, windows.whole.deviations**2
        self._tracked: Floats | None = None  # the values of each filter's last pass
        self._simulated: Floats | None = None
        self._cost = self._least = math.inf

    @property
    def predictions(self) -> Predictions:
        return Predictions(
            self._likelihood.filter, self._filter, self._is_scored, self._windows, self._variances, self._weights
        )

    def cost(self, values: Floats) -> float:
        if self._simulated is values:
            return self._cost
        likelihood, tracking, self._simulated, self._cost = self._likelihood, self._likelihood.filter, values, math.inf
        if self._tracked is not values:
            cost, self.point = likelihood.evaluate(
                self._best if self._best.values is values else self._best._replace(values=values)
            )
            self._tracked = values if cost < math.inf else None
            if cost == math.inf:
                return cost
        states, size = tracking.states[self._windows.starts], len(tracking.scales)
        variances = np.append(np.zeros(len(tracking.system.dynamic)), self._variances)
        if self._filter.run(
            values, variances, Guess(states, np.zeros((len(states), size, size))), likelihood.tolerances
        ).has_run:
            squares = np.sum(robust_squares(self._filter.errors**2 / self._variances), axis=0, where=self._is_scored)
            self._cost = (
                float(self._weights @ (squares + self._counts * np.log(self._variances)))
                + LOST * self._filter.lost_rows
            )
            if self._cost < self._least:
                self._best, self._least = self.point, self._cost
        return self._cost

    def normal_equations(self, values: Floats) -> tuple[Floats, Floats]:
        self.cost(values)
        gram = self.predictions.normal_equations()
        return gram[:-1, :-1], gram[:-1, -1]

    def reweigh(self, values: Floats) -> bool:
        """Outliers are clipped in the mean square. Return whether the system runs."""
        if not self.cost(values) < math.inf:
            return False
        squares, counts = self._filter.errors**2 * self._is_scored, np.maximum(self._counts, 1)
        variances = squares.sum(axis=0) / counts
        for _ in range(3):
            variances = np.minimum(squares, OUTLIER**2 * variances).sum(axis=0) / counts
        self._variances = np.maximum(variances, self.point.variances[-len(variances) :])
        self._simulated, self._least = None, math.inf
        return True
