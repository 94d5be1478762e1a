"""The one loop that minimises a sum of squares: Gauss-Newton steps, damped as by Levenberg and Marquardt."""

from typing import NamedTuple, Protocol

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted
from symplant.statespace.system import System

_LEAST_DAMPING, _FIRST_DAMPING, _DAMPING_RATIO = 1e-12, 1e-4, 30.0  # against the Hessian's diagonal
_MOST_REFUSALS = 5
_UNRESOLVED = 1e-9  # of the cost: rounding hides a smaller gain, so such a step is taken on trust


class Objective(Protocol):
    def cost(self, values: Floats) -> float:
        """In units in which a difference of 1 is one standard deviation. Infinite if there is none."""

    def normal_equations(self, values: Floats) -> tuple[Floats, Floats]:
        """H and g, with which a step d changes the cost by about `d @ H @ d - 2 * g @ d`."""


class Constraints(Protocol):
    def hold(self, values: Floats) -> bool: ...

    def step(self, values: Floats, hessian: Floats, gradient: Floats) -> Floats | None:
        """The values at which that quadratic model is least, among those that are allowed; None if none are."""


class Bounds(NamedTuple):
    low: Floats
    high: Floats

    def hold(self, values: Floats) -> bool:
        return bool(np.all((self.low <= values) & (values <= self.high)))

    def step(self, values: Floats, hessian: Floats, gradient: Floats) -> Floats:
        """By an active set: go towards the best values of those that are free, until one meets its bound."""
        reached, is_movable = values.clip(self.low, self.high), self.low < self.high
        is_free = is_movable & ((reached > self.low) | (gradient > 0)) & ((reached < self.high) | (gradient < 0))
        for _ in range(2 * len(values)):
            places, move = is_free.nonzero()[0], np.zeros(len(values))
            move[places] = solved(hessian[places][:, places], (gradient - hessian @ (reached - values))[places])
            end = (reached + move).clip(self.low, self.high)
            if (is_out := end != reached + move).any():
                shares = np.where(is_out, (end - reached) / np.where(is_out, move, 1.0), 1.0)
                first = shares.argmin()
                reached += shares[first] * move
                reached[first], is_free[first] = end[first], False
                continue
            reached, pull = end, gradient - hessian @ (end - values)
            is_released = is_movable & ~is_free & (np.where(reached > self.low, -pull, pull) > 0)
            if not is_released.any():
                break
            is_free |= is_released
        return reached.clip(self.low, self.high)


def bounds_of(system: System) -> Bounds:
    ends = [(each.value, each.value) if each.is_fixed else (each.low, each.high) for each in system.parameters]
    return Bounds(*np.array(ends).reshape(-1, 2).T)


class Solution(NamedTuple):
    values: Floats
    cost: float  # infinite if no values were found that meet the constraints
    has_converged: bool


def gauss_newton(
    objective: Objective, start: Floats, constraints: Constraints, steps: int, tolerance: float
) -> Solution:
    """At most so many steps, until one promises or brings less than the tolerance.

    From a start that breaks the constraints, the first step is taken whatever it costs.
    """
    values, cost, damping = start, objective.cost(start), _LEAST_DAMPING
    if len(start) == 0 or not np.isfinite(cost):
        return Solution(start, cost if constraints.hold(start) else np.inf, True)
    cost = cost if constraints.hold(start) else np.inf
    for _ in range(max(steps, cost == np.inf)):
        hessian, gradient = objective.normal_equations(values)
        diagonal = np.diag(hessian)
        for _ in range(_MOST_REFUSALS):
            trial = constraints.step(values, hessian + np.diag(damping * diagonal + (diagonal == 0)), gradient)
            if trial is None:
                return Solution(values, cost, False)
            step = trial - values
            promised = 2 * gradient @ step - step @ hessian @ step
            if promised < tolerance and cost < np.inf:
                return Solution(trial if promised < _UNRESOLVED else values, cost, True)
            if (reached := objective.cost(trial)) < cost:
                break
            damping = max(damping * _DAMPING_RATIO, _FIRST_DAMPING)
        else:
            return Solution(values, cost, True)
        values, cost, gain, damping = trial, reached, cost - reached, max(damping / _DAMPING_RATIO, _LEAST_DAMPING)
        if gain < tolerance or interrupted():
            return Solution(values, cost, gain < tolerance)
    return Solution(values, cost, False)


def solved(matrix: Floats, right: Floats, damping: float = 0.0) -> Floats:
    """For a positive semidefinite matrix, or a stack of them, whatever the units of its rows."""
    units = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))
    units = np.where(units > 0, units, 1.0)
    scaled = matrix / (units[..., :, None] * units[..., None, :]) + (_LEAST_DAMPING + damping) * np.eye(
        matrix.shape[-1]
    )
    if right.ndim < matrix.ndim:
        return np.linalg.solve(scaled, (right / units)[..., None])[..., 0] / units
    return np.linalg.solve(scaled, right / units[..., None]) / units[..., None]
