"""`estimate`: the constants of a system, its starts and its noise, that predict some data best."""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import interrupted
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.likelihood import USUAL_ACCURACY, Likelihood, Linearisation, Point, set_up
from symplant.estimation.noise import Noise
from symplant.estimation.onsets import Onset, scales_of
from symplant.estimation.steps import Damped, Step, Steps
from symplant.estimation.variances import common_step, noise_step, proportional_step, sensor_step
from symplant.statespace.system import System

FINE = 0.03  # the accuracy of the integrator for a last estimate
_MOST_REFUSALS = 5
_HOPE = 3.0  # times the gain of a step: what all further ones may still gain
_MATCHED = 1.5  # a variance that is off by a smaller factor weighs the errors well enough
_FAR = 0.1  # of the cost for each reading: while the constants gain more, the errors say little about the noise


class Tuning(Enum):
    """Which variances are estimated. With `IN_PROPORTION` the disturbances follow the sensors' common factor."""

    NONE, SENSORS, IN_PROPORTION, ALL = range(4)


class Effort(NamedTuple):
    steps: int  # each of the noise, and then of the constants and the starts
    tolerance: float  # of the cost
    tuning: Tuning = Tuning.ALL
    accuracy: float = USUAL_ACCURACY  # of the integrator, against the errors of the predictions
    finds_root: bool = False  # whether to go on until the errors are uncorrelated with their derivatives
    jobs: int | None = 1
    may_be_far: bool = True  # whether the constants have to move before the errors tell of the noise
    bar: float = math.inf  # an estimate that is plainly not on its way below this cost is given up


@dataclass(frozen=True, eq=False)
class Estimate:
    system: System  # with the values that were found
    noise: Noise
    cost: float  # -2 log likelihood; infinite if the system cannot be run, or cannot meet the constraints
    has_stopped: bool  # for lack of gain, before its steps were used up
    steps: Steps  # with the constraints that it keeps to
    likelihood: Likelihood
    point: Point

    @property
    def data(self) -> Data:
        return self.likelihood.filter.data

    @property
    def filter(self) -> Filter:
        """As it runs with this estimate."""
        return self.likelihood.filter_at(self.point)

    @property
    def linearisation(self) -> Linearisation:
        return self.likelihood.linearised_at(self.point)

    @cached_property
    def deviations(self) -> Floats:
        """Of each sensor's errors, as the filter expects them."""
        squares = self.filter.weights**2
        return np.sqrt(np.maximum(self.filter.segmentation.counts, 1) / np.maximum(squares.sum(axis=0), 1e-300))

    @cached_property
    def onset(self) -> Onset:
        """For going on from here."""
        source, error = self.filter, float(np.min(self.deviations / self.data.deviations))
        states = source.priors.copy()
        return Onset(self.noise, states, scales_of(states, source.scales), error, self.point.guess.covariances)


def estimate(system: System, data: Data, onset: Onset, effort: Effort, steps: Steps | None = None) -> Estimate:
    """With the start of each recording among the unknowns."""
    return maximised(*set_up(system, data, onset, effort.accuracy, effort.jobs), onset.noise, effort, steps)


def maximised(
    likelihood: Likelihood, point: Point, noise: Noise, effort: Effort, steps: Steps | None = None
) -> Estimate:
    """Maximise the likelihood by steps of the noise and of the constants in turn.

    From values that break the constraints, the first step is taken whatever it costs.
    """
    system = likelihood.filter.system
    steps = steps or Damped(bounds_of(system))
    descent = _Descent(likelihood, point, steps, effort)
    for step in range(max(effort.steps, not descent.is_allowed)):
        before = descent.cost
        if descent.cost == math.inf or not descent.step() or interrupted():
            break
        if step and descent.cost - _HOPE * (before - descent.cost) > effort.bar:
            break
    if effort.finds_root and descent.is_allowed and descent.cost < math.inf:
        descent.find_root()
    point, cost = descent.point, descent.cost if descent.is_allowed else math.inf
    if cost < math.inf:
        # From here on nothing runs the filter again, so threads can share it.
        cost, point = likelihood.joined(cost, point)
    noise = noise.with_variances(system, point.variances)
    return Estimate(system.with_values(point.values), noise, cost, descent.is_over, steps, likelihood, point)


class _Descent:
    def __init__(self, likelihood: Likelihood, point: Point, steps: Steps, effort: Effort):
        self._likelihood, self._steps, self._effort = likelihood, steps, effort
        self.cost, self.point = likelihood.evaluate(point)
        self.is_allowed, self._promise = steps.hold(point.values), 0.0
        self.is_over = False
        self._share = 1.0  # of the next step of the noise, that is tried first
        if effort.may_be_far and effort.steps and effort.tuning is not Tuning.NONE and self.cost < math.inf:
            self._match_errors()

    def step(self) -> bool:
        """Return whether another may pay."""
        effort, of_constants, of_noise = self._effort, self._move_constants(), 0.0
        is_far = of_constants > _FAR * self._likelihood.filter.data.measured.size
        if effort.tuning in (Tuning.SENSORS, Tuning.IN_PROPORTION) or (effort.tuning is Tuning.ALL and is_far):
            self._match_errors()
        if effort.tuning is Tuning.ALL and self.is_allowed and not (is_far and effort.may_be_far):
            of_noise = self._move_noise()
        if of_noise > of_constants:
            self._steps.reset()  # it may have been the noise that made the last steps fail
        self.is_over = not self.is_allowed or max(of_constants, of_noise) < effort.tolerance
        return not self.is_over

    def find_root(self) -> None:
        """The linearisation holds the filter's gains fixed, but the cost also changes with those and with the spread
        of each start. That adds up over many recordings, and stops the descent short of where the errors are
        uncorrelated with their derivatives, which is the estimate without bias. So here a step counts if the next one
        promises less."""
        likelihood = self._likelihood
        self._steps.reset()
        ceiling = self.cost + likelihood.starts.centres.size + 2 * len(self.point.values)
        likelihood.forget_starts()
        self.cost, self.point = likelihood.joined(self.cost, self.point)
        step, self._promise = self._proposed(self.point)
        for _ in range(self._effort.steps):
            # Exact data leave errors far below the least noise, and deserve constants to match.
            variance = min(float(np.mean(likelihood.linearised_at(self.point).innovations ** 2)), 1.0)
            if step is None or self._promise <= variance * self._effort.tolerance**2 or interrupted():
                return
            cost, reached = likelihood.evaluate(likelihood.linearised_at(self.point).moved(*step), ceiling)
            if not cost < ceiling:
                return
            step, promise = self._proposed(reached)
            if not promise < self._promise:
                return
            is_slow = promise > self._promise / 2 and promise < self._effort.tolerance
            self.cost, self.point, self._promise = cost, reached, promise
            if is_slow:
                return

    def _match_errors(self) -> None:
        for _ in range(4):
            present, source = self.point.variances, self._likelihood.filter_at(self.point)
            if self._effort.tuning is Tuning.ALL:
                variances = common_step(self._likelihood.innovations, present, source.data.least_variances)
            elif self._effort.tuning is Tuning.SENSORS:
                variances = sensor_step(source, present)
            else:
                variances = proportional_step(self._likelihood.innovations, present, source.data.least_variances)
            if np.all((variances <= _MATCHED * present) & (present <= _MATCHED * variances)):
                return
            cost, reached = self._likelihood.evaluate(self.point._replace(variances=variances))
            if cost == math.inf:
                return
            self.cost, self.point = cost, reached

    def _move_noise(self) -> float:
        """Return the gain."""
        source, point = self._likelihood.filter_at(self.point), self.point
        step = noise_step(source, self._likelihood.innovations, point.variances, source.data.least_variances)
        for _ in range(3):
            if (share := self._share) * step.gain < self._effort.tolerance:
                break
            variances = point.variances ** (1 - share) * step.variances**share
            cost, reached = self._likelihood.evaluate(point._replace(variances=variances), self.cost)
            if (gain := self.cost - cost) > 0:
                self.cost, self.point, self._share = cost, reached, min(2 * share, 1.0)
                return gain
            self._share /= 3
        self._share = min(3 * self._share, 1.0)
        return 0.0

    def _proposed(self, point: Point) -> tuple[Step | None, float]:
        """With the gain that it promises."""
        hessian, gradient, of_starts = self._likelihood.linearised_at(point).normal_equations(self._steps.damping)
        if (step := self._steps.propose(point.values, hessian, gradient)) is None:
            return None, 0.0
        return step, float(2 * gradient @ step.tangent - step.tangent @ hessian @ step.tangent + of_starts)

    def _move_constants(self) -> float:
        """Return the gain."""
        likelihood, steps, bar = self._likelihood, self._steps, self.cost if self.is_allowed else math.inf
        for _ in range(_MOST_REFUSALS):
            step, self._promise = self._proposed(self.point)
            if step is None or (self.is_allowed and self._promise < self._effort.tolerance):
                break
            cost, reached = likelihood.evaluate(likelihood.linearised_at(self.point).moved(*step, steps.damping), bar)
            if not bar - cost > self._promise / 4:
                steps.shorten()
            elif bar - cost > self._promise / 2:
                steps.lengthen()
            if cost < bar:
                self.cost, self.point, self.is_allowed = cost, reached, True
                return bar - cost
        return 0.0
