"""`estimate`: the constants of a system, and its noise, that predict some data best."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted
from symplant.estimation.filtering import Filter, Visits
from symplant.estimation.gauss_newton import Constraints, bounds_of, gauss_newton
from symplant.estimation.kernels import OUTLIER
from symplant.estimation.noise import Noise
from symplant.expr import Expr
from symplant.statespace.system import System

_LARGEST_MOVE = 4.0  # of the logarithm of a variance, in one step
_NO_DISTURBANCE = 1e-14  # of the variance at a start: a smaller disturbance is lost in rounding


class Effort(NamedTuple):
    rounds: int  # each of a Gauss-Newton step and a step of the noise
    tolerance: float  # of the cost


@dataclass(frozen=True, eq=False)
class Estimate:
    system: System  # with the values that were found
    noise: Noise
    cost: float  # -2 log likelihood, or what stands for it in simulation; infinite if the constraints cannot be met
    has_converged: bool
    filter: Filter  # as it ran with these


def estimate(
    system: System,
    visits: Visits,
    noise: Noise,
    floors: Floats | None,
    effort: Effort,
    constraints: Constraints | None = None,
    memory: Sequence[Expr] = (),
    weights: Floats | None = None,
) -> Estimate:
    """Maximise the likelihood of the filter's errors, from the system's present values and this noise.

    `floors` are the least variances of the sensors. Without them the noise stays as it is, and so it does
    where the visits are simulations, whose errors are weighed by their own size instead.
    """
    objective = _Likelihood(Filter(system, visits, memory), noise)
    objective.filter.weights = objective.filter.weights if weights is None else weights
    values, bounds = np.array(system.values), bounds_of(system)
    tuner = None if floors is None or visits.has_simulations else _NoiseTuner(objective, floors)
    cost, has_converged = objective.cost(values), False
    for round_ in range(max(effort.rounds, 1)):
        if visits.has_simulations:
            objective.reweigh(values)
        values, cost, has_converged = gauss_newton(
            objective, values, constraints or bounds, min(effort.rounds, 1 if tuner else 3), effort.tolerance
        )
        if tuner is not None and cost < np.inf and round_ < effort.rounds:
            before, cost = cost, tuner.step(values)
            has_converged &= before - cost < effort.tolerance and not tuner.is_rising
        if has_converged or cost == np.inf or interrupted():
            break
    objective.cost(values)
    return Estimate(system.with_values(values), objective.noise, cost, has_converged, objective.filter)


@dataclass
class _Likelihood:
    filter: Filter
    noise: Noise

    def cost(self, values: Floats) -> float:
        return self.filter.run(values, self.noise)

    def normal_equations(self, values: Floats) -> tuple[Floats, Floats]:
        self.cost(values)
        gram = self.filter.normal_equations()[0]
        return gram[:-1, :-1], gram[:-1, -1]

    def reweigh(self, values: Floats) -> None:
        """Each signal's errors in simulation count against their own mean square, in which outliers are clipped."""
        self.cost(values)
        variances = []
        for squares, name in zip(self.filter.errors.T**2, self.filter.system.states, strict=True):
            squares = squares[np.isfinite(squares)]
            variance = float(np.mean(squares)) if len(squares) else 1.0
            for _ in range(3 * bool(len(squares))):
                variance = float(np.mean(np.minimum(squares, OUTLIER**2 * variance)))
            variances.append(max(variance, self.noise.sensor[name]))
        self.filter.coasting = np.array(variances)


class _NoiseTuner:
    """Each variance is multiplied by a power of the ratio between the squares of its smoothed noise and what those
    should be (MacKay's rule). The power doubles while a variance keeps going one way."""

    def __init__(self, objective: _Likelihood, floors: Floats):
        system, noise = objective.filter.system, objective.noise
        span = float(np.median(objective.filter.schedule.steps[:1_000])) if system.continuous else 1.0
        self._objective = objective
        self._floors = np.append(
            [_NO_DISTURBANCE * noise.start[name] / span * (noise.process[name] > 0) for name in system.dynamic], floors
        )
        self._powers, self._last = np.ones(len(self._floors)), np.zeros(len(self._floors))

    @property
    def is_rising(self) -> bool:
        """A variance that is far too small has no effect on the cost yet."""
        return bool(np.any(self._last > 1))

    def step(self, values: Floats) -> float:
        objective = self._objective
        cost, noise, system = objective.cost(values), objective.noise, objective.filter.system
        smoothing = objective.filter.smoothing()
        found, expected = np.hstack([smoothing.process, smoothing.sensor])
        with np.errstate(all="ignore"):
            pulls = np.nan_to_num(np.log(found / expected), posinf=0.0, neginf=-_LARGEST_MOVE)
        self._powers = np.where(
            pulls * self._last > 0, np.minimum(2 * self._powers, 64), np.maximum(self._powers / 4, 1)
        )
        self._last = pulls
        for _ in range(3):
            moves = np.clip(self._powers * pulls, -_LARGEST_MOVE, _LARGEST_MOVE)
            objective.noise = noise.with_variances(
                system, np.maximum(noise.variances(system) * np.exp(moves), self._floors)
            )
            if (reached := objective.cost(values)) <= cost:
                return reached
            self._powers = np.minimum(self._powers, 2) / 2
        objective.noise = noise
        return cost
