"""What every stage of one identification shares: the data, the library, the priors, and the way to an estimate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.workers import Deadline
from symplant.estimation.data import Data
from symplant.estimation.from_rest import Trail, from_rest
from symplant.estimation.gauss_newton import Bounds, Constraints, bounds_of
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.likelihood import Likelihood, Point
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort, Estimate, Tuning, maximised
from symplant.estimation.predictions import Predictions
from symplant.estimation.residuals import FAINT, LAGS, WHITE, are_white, lasting
from symplant.estimation.simulation import simulated
from symplant.estimation.steps import Damped, Guarded
from symplant.expr import Expr
from symplant.identification.candidate import Candidate, Role
from symplant.identification.constraints import Priors
from symplant.identification.criterion import Criterion
from symplant.identification.cross_validation import held_out_cost
from symplant.identification.feedback import Loop
from symplant.identification.known_terms import with_mirror_images, with_plain_terms
from symplant.identification.library import Library
from symplant.identification.penalty import independent_values
from symplant.identification.states import loosened
from symplant.identification.work import meter
from symplant.realtime.kalman import OUTLIER
from symplant.statespace.system import System

AS_IT_IS, ROUGH, BRISK = Effort(0, 1.0), Effort(3, 1.0), Effort(7, 3.0)
_NOISE_ONLY = Effort(8, 2.0)
_TRACE = 2e-3  # of the squared steps: a disturbance that only makes up for the filter's own linearisation
# No model is right, so with more rows ever smaller flaws would pay for a term. Errors count as no more independent ones
# than these, if they are white and if they are not.
_MOST_WHITE, _MOST_COLOURED = 2_000, 700
_FIRST_ERROR = 0.05  # of a signal's variance
_FEW_VALUES = 10
_NEAR_A_POLE = 1e-3  # of a denominator's range
_POWERS, _SLOW_ENOUGH = (2, 4, 4), 1.5
_FEWEST_SAMPLES = 50  # or a slow filter's errors would pay for no term at all


@dataclass(frozen=True, eq=False)
class Fit:
    candidate: Candidate  # with the estimate's values and noise
    estimate: Estimate  # of the filter through all rows
    predictions: Predictions
    cost: float  # as if every reading had been scored, and with the charge for soft priors
    has_converged: bool
    criterion: Criterion
    may_feed_through: bool = False  # an input seems to act within its own row, rather than to answer to that row
    furthest: list[float] = field(default_factory=list)  # of its free run from the log, once that is known

    @cached_property
    def is_outlier(self) -> np.ndarray:
        return np.abs(self.predictions.innovations) > 0.999 * OUTLIER

    @cached_property
    def is_white(self) -> bool:
        return are_white(self.predictions.innovations)

    @cached_property
    def caution(self) -> float:
        """How many of its errors count as one that is independent."""
        readings = self.criterion.readings
        least = readings / (_MOST_WHITE if self.is_white else _MOST_COLOURED)
        if not self.criterion.memory:
            return max(least, 1.0)
        # Terms can fit a slow disturbance until the errors look white. Yet a log has only so many distinct motions.
        lasts = max(float(np.mean(lasting(self.predictions.innovations))), readings / self.criterion.motions)
        return max(min(lasts, readings / _FEWEST_SAMPLES, self.criterion.most_caution), least, 1.0)

    @cached_property
    def optimism(self) -> float:
        """What cross-validation adds to the cost of a slow filter, whose errors any term can fit here and there."""
        return held_out_cost(self.estimate.linearisation, self.predictions.is_scored) if self.criterion.memory else 0.0

    @cached_property
    def is_adequate(self) -> bool:
        """Whether sensor noise and the loads explain the errors: they are white, owe nothing to the inputs, and the
        filter needs no other disturbances."""
        source, noise = self.predictions, self.estimate.noise
        if source.windows or not self.is_white or self._follows_inputs():
            return False
        span = self.estimate.data.dt if self.estimate.system.continuous else 1.0
        moves = {name: course for name, course in self.courses.items() if self.candidate.role_of(name) is not Role.LOAD}
        if all(noise.process[name] * span <= _TRACE * np.mean(np.diff(course) ** 2) for name, course in moves.items()):
            return True
        calm = replace(noise, process={**noise.process, **{name: 1e-3 * noise.process[name] for name in moves}})
        found = self.estimate
        likelihood, point = from_rest(
            found.system, found.data, calm, ~source.is_scored, self.candidate.trail, found.filter.may_be_stiff
        )
        bar = found.cost + WHITE + FAINT * source.is_scored.sum()
        return bool(likelihood.evaluate(point, bar)[0] < bar)

    def _follows_inputs(self) -> bool:
        """Whether the errors are correlated with the latest changes of the inputs."""
        source = self.predictions
        data, errors = self.estimate.data, source.innovations
        moves = np.nan_to_num(np.diff(data.applied, axis=0, prepend=np.nan)) * data.follows[:, None]
        moves /= np.maximum(np.linalg.norm(moves, axis=0), 1e-300)
        lags = range(not self.may_feed_through, min(LAGS, len(moves)))
        echoes = sum(np.sum((moves[: len(moves) - lag].T @ errors[lag:]) ** 2, axis=0) for lag in lags)
        return bool(np.any(echoes > 2 * LAGS * len(data.inputs) + WHITE + FAINT * len(data)))

    @cached_property
    def courses(self) -> dict[str, Floats]:
        """Of the dynamic states, as the filter sees them."""
        return dict(zip(self.estimate.system.dynamic, self.predictions.tracking.states.T, strict=False))

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        if not self.courses:
            return {}
        glances = np.array([course[:: 1 + len(course) // 500] for course in self.courses.values()])
        return dict(zip(self.courses, map(tuple, np.quantile(glances, [0.02, 0.98], axis=1).T.tolist()), strict=True))


@dataclass(frozen=True, eq=False)
class Problem:
    data: Data
    library: Library
    loops: Mapping[str, Loop]  # for each true input; the other inputs of a part are its neighbours' states
    priors: Priors = field(default_factory=Priors)
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    meets_soft: bool = False  # whether soft priors bind as the others do
    is_noise_known: bool = False
    may_be_stiff: bool = False  # as given or chosen equations may, whereas such a trial of a search is given up

    @cached_property
    def likelihood(self) -> Criterion:
        """A row that repeats the last one in every signal tells nothing of the noise, so it does not count."""
        data = self.data.driven if np.isnan(self.data.applied).any() else self.data
        if data.mask is None and not data.is_new.all():
            data = data.with_measured(np.where(data.is_new[:, None], data.measured, np.nan))
        return Criterion(data)

    @cached_property
    def floors(self) -> Floats:
        return self.data.least_variances

    @property
    def controls(self) -> list[str]:
        return list(self.loops)

    @property
    def is_closed_loop(self) -> bool:
        return any(loop.is_fed_back for loop in self.loops.values())

    @cached_property
    def drifting(self) -> frozenset[str]:
        """The states that cross their range too seldom to tell a term in them from a slow disturbance."""
        courses = zip(self.data.states, self.data.measured.T, strict=True)
        return frozenset(name for name, course in courses if independent_values(course) < _FEW_VALUES) - set(
            self.data.periods
        )

    @cached_property
    def units(self) -> dict[str, float]:
        """The usual increment of each measured state."""
        moves = np.nan_to_num(np.diff(self.data.measured, axis=0)[self.data.follows[1:]])
        return {
            name: float(np.sqrt(np.mean(own**2))) or 1.0 for name, own in zip(self.data.states, moves.T, strict=True)
        }

    def fit(
        self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints | None = None
    ) -> Fit | None:
        """None if it cannot be run or cannot meet the priors. `steps` limits the constants in place of their bounds."""
        if not self.priors.statements:
            return self._fit(candidate, criterion, effort, steps)
        mirrored = with_mirror_images(candidate, self.priors)
        found = self._fit(mirrored, criterion, effort, steps)
        plain = with_plain_terms(mirrored, self.priors)
        found = found or (
            self._fit(plain, criterion, effort, steps) if len(plain.terms) > len(mirrored.terms) else None
        )
        if found is None or all(term.weight or term.is_kept for term in found.candidate.terms):
            return found
        used = found.candidate.with_terms(term for term in found.candidate.terms if term.weight or term.is_kept)
        return self._fit(used, criterion, AS_IT_IS, steps) if effort.steps else found

    def as_it_is(self, candidate: Candidate, criterion: Criterion) -> Fit | None:
        """One run of the filter, in which nothing is tuned or checked."""
        return self.with_noise_alone(candidate, criterion, AS_IT_IS)

    def tracked(self, fit: Fit) -> Fit:
        """With the same constants, and the noise of the largest likelihood."""
        if not fit.criterion.memory:
            return fit
        candidate = replace(fit.candidate, noise=loosened(fit.candidate, self.data, fit.courses))
        return self.with_noise_alone(candidate, self.likelihood, _NOISE_ONLY) or fit

    def with_noise_alone(self, candidate: Candidate, criterion: Criterion, effort: Effort) -> Fit | None:
        values = np.array(candidate.system.values)
        return self._estimated(candidate, criterion, effort, Bounds(values, values))

    def _estimated(
        self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints, may_hurry: bool = True
    ) -> Fit | None:
        system, data, noise = candidate.system, self.likelihood.data, candidate.noise
        if candidate.roles:
            noise = noise.with_settling(system, data, noise.start)
        is_scored = self.likelihood.is_scored & _is_predictable(system, data)[:, None]
        data = data.begun_again(-system.waiting_rows)  # with a wide spread, since the inputs so far were not known
        likelihood, point = from_rest(system, data, noise, ~is_scored, candidate.trail, self.may_be_stiff, may_hurry)
        if criterion.windows is None:
            if criterion.memory:
                effort = effort._replace(tuning=Tuning.IN_PROPORTION)
                point = _slowed(likelihood, point, noise, criterion.memory)
            else:
                tuning = Tuning.NONE if self.is_noise_known or not effort.steps else Tuning.ALL
                effort = effort._replace(tuning=tuning, may_be_far=False)
            moves = Guarded(steps) if candidate.slots and isinstance(steps, Bounds) else Damped(steps)
            found = maximised(likelihood, point, noise, effort, moves)
            predictions = Predictions(likelihood.filter, likelihood.filter, is_scored)
            cost, has_converged = found.cost, found.has_stopped
            if criterion.memory and cost < math.inf:
                cost -= _gain_of_sensors(found, predictions)
                # A filter that has stayed or become quicker than it should be has that much smaller errors.
                excess = _quickness(found.filter, found.point.variances[-len(data.states) :]) * criterion.memory
                cost += float(is_scored.sum(axis=0) @ np.log(np.maximum(excess / _SLOW_ENOUGH, 1.0)))
        else:
            point, cost, has_converged, predictions = simulated(
                likelihood, point, criterion.windows, criterion.weights, effort, steps
            )
            found = Estimate(
                system.with_values(point.values), noise, cost, has_converged, Damped(steps), likelihood, point
            )
        meter.add_estimate(candidate, likelihood.filter.work)
        if not cost < math.inf:
            # An estimate lowers the noise and so the integrator's tolerance. Its result still has to run.
            is_estimated = may_hurry and not effort.steps and not self.may_be_stiff
            return self._estimated(candidate, criterion, effort, steps, may_hurry=False) if is_estimated else None
        candidate = replace(candidate.with_values(found.system.values), noise=found.noise, trail=Trail.of(found))
        return Fit(candidate, found, predictions, cost, has_converged, criterion)

    def _fit(self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints | None) -> Fit | None:
        priors, system = self.priors, candidate.system
        if priors.statements and steps is None:
            steps = priors.constraints(candidate, self.units, self.meets_soft, criterion.readings * len(system.states))
        fit = self._estimated(candidate, criterion, effort, steps or bounds_of(system))
        if fit is None or _has_pole(fit):
            return None
        cost, is_scored, found = fit.cost, fit.predictions.is_scored, fit.estimate
        for signal in np.flatnonzero((skipped := criterion.is_scored.sum(axis=0) - is_scored.sum(axis=0)) > 0):
            weights = fit.predictions.scored.weights[is_scored[:, signal], signal]
            cost += skipped[signal] * (1 - 2 * math.log(max(np.median(weights), 1e-150))) if len(weights) else math.inf
        if priors.has_soft:
            cost += priors.soft_penalty(found.system.numeric, found.noise.usual, self.units, FAINT)
        may_feed_through = any(loop.acts_at_once for loop in self.loops.values())
        return replace(fit, cost=cost, may_feed_through=may_feed_through) if cost < math.inf else None


def with_large_errors(candidate: Candidate, data: Data) -> Candidate:
    """As a start for a slow filter, to which its present noise would make every reading an outlier."""
    sensor = dict(zip(data.states, (_FIRST_ERROR * data.deviations**2).tolist(), strict=True))
    return replace(candidate, noise=replace(candidate.noise, sensor=sensor))


def _slowed(likelihood: Likelihood, point: Point, noise: Noise, memory: int) -> Point:
    """With the disturbances under which the filter takes so many rows to follow the readings.

    Its errors are then those of a simulation, but for an unstable or drifting state, which it holds on to.
    """
    source, count = likelihood.filter, len(likelihood.filter.system.dynamic)
    system, data, sensors = source.system, source.data, point.variances[count:]
    share = math.exp(float(np.mean(np.log(sensors / data.deviations**2))))
    errors = [
        noise.sensor.get(name, share * scale**2) for name, scale in zip(system.dynamic, source.scales, strict=False)
    ]
    process = (point.variances[:count] > 0) * np.array(errors) / memory**2 / (data.dt if system.continuous else 1.0)
    # Equations that amplify a disturbance would get a quicker filter than others, and win by that alone. The gain goes
    # with the root of the variances, or with a higher root if states integrate each other, so it takes a few tries.
    for power in _POWERS:
        cost, point = likelihood.evaluate(point._replace(variances=np.append(process, sensors)))
        if not cost < math.inf:
            break
        excess = max(memory * float(np.max(_quickness(source, sensors))), 1.0)
        process /= excess**power
        if excess < _SLOW_ENOUGH:
            break
    return point._replace(variances=np.append(process, sensors))


def _quickness(source: Filter, sensors: Floats) -> Floats:
    """For each signal, one over the rows in which the filter follows its readings."""
    weights = np.quantile(source.weights[:: 1 + len(source.data) // 200], 0.75, axis=0)
    return np.asarray((1 - sensors * weights**2) * (weights > 0) / 2)


def _gain_of_sensors(found: Estimate, predictions: Predictions) -> float:
    """Of the cost, if each sensor's variance were matched exactly to its errors."""
    counts, sensors = predictions.is_scored.sum(axis=0), found.point.variances[-len(found.data.states) :]
    squares = np.sum(predictions.innovations**2, axis=0) / np.maximum(counts, 1)
    factors = np.maximum(squares, found.data.least_variances / sensors)
    return float(counts @ (squares - squares / factors - np.log(factors)))


def _is_predictable(system: System, data: Data) -> Bools:
    """For each row, whether the step to it looks no further back than its recording goes."""
    return np.roll(data.shifted_rows(1 - system.order) >= data.row_extents[0], 1)


def _has_pole(fit: Fit) -> bool:
    """Whether a learnt denominator changes its sign along the log, or all but does, as when it stands in for a stop."""
    source, found = fit.predictions, fit.estimate
    names = {parameter.name for parameter in found.system.parameters}
    below = [node.args[1] for node in Expr("", found.system.right_sides).nodes() if node.op == "div"]
    below = [own for own in below if any(leaf.name not in names for leaf in own.variables())]
    if not below or source.windows or not any(name.startswith(" weight") for name in names):
        return False
    values = source.evaluate(below)
    near = _NEAR_A_POLE * np.ptp(values, axis=1)
    return bool(np.any((values.min(axis=1) <= near) & (values.max(axis=1) >= -near)))
