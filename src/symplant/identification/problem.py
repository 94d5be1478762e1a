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
from symplant.estimation.optimiser import Effort, Estimate, Tuning, maximised
from symplant.estimation.predictions import Predictions
from symplant.estimation.residuals import FAINT, LAGS, WHITE, are_white
from symplant.estimation.simulation import simulated
from symplant.estimation.steps import Damped
from symplant.expr import Expr
from symplant.identification.candidate import CURVE, Candidate, Term
from symplant.identification.constraints import Priors
from symplant.identification.criterion import CAUTION, Criterion
from symplant.identification.feedback import Loop
from symplant.identification.known_terms import with_mirror_images, with_plain_terms
from symplant.identification.library import Library
from symplant.identification.penalty import doubts, independent_looks, menu_price, term_price
from symplant.realtime.kalman import OUTLIER
from symplant.search.problem import DEFAULT_TERMS
from symplant.statespace.system import System

AS_IT_IS, ROUGH, BRISK, FINE = Effort(0, 1.0), Effort(3, 1.0), Effort(7, 3.0), Effort(12, 0.5)
_TRACE = 2e-3  # of the squared steps: a disturbance that only makes up for the filter's own linearisation
_USUAL_CANCELLATION = 3.0  # as between the terms of a double well


@dataclass(frozen=True, eq=False)
class Fit:
    candidate: Candidate  # with the estimate's values and noise
    estimate: Estimate  # of the filter through all rows
    predictions: Predictions
    cost: float  # as if every reading had been scored, and with the charge for soft priors
    plain_cost: float  # without those
    has_converged: bool
    may_feed_through: bool = False  # an input seems to act within its own row, rather than to answer to that row

    @cached_property
    def is_outlier(self) -> np.ndarray:
        return np.abs(self.predictions.innovations) > 0.999 * OUTLIER

    @cached_property
    def is_white(self) -> bool:
        return are_white(self.predictions.innovations)

    @cached_property
    def is_adequate(self) -> bool:
        """Whether sensor noise alone explains the errors: they are white, owe nothing to the inputs, and the filter
        needs no disturbances."""
        source, noise = self.predictions, self.estimate.noise
        if source.windows or not self.is_white or self._follows_inputs():
            return False
        span = self.estimate.data.dt if self.estimate.system.continuous else 1.0
        if all(noise.process[name] * span <= _TRACE * np.mean(np.diff(own) ** 2) for name, own in self.courses.items()):
            return True
        calm = replace(noise, process={name: 1e-3 * variance for name, variance in noise.process.items()})
        found = self.estimate
        likelihood, point = from_rest(
            found.system, found.data, calm, ~source.is_scored, self.candidate.trail, found.filter.may_be_stiff
        )
        bar = self.plain_cost + WHITE + FAINT * source.is_scored.sum()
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

    @cached_property
    def lost_digits(self) -> float:
        """In nats: the further digits that weights need where several terms in one signal nearly cancel."""
        groups: dict[tuple[str, Expr], list[Term]] = {}
        for term in self.candidate.free_terms:
            if len(leaves := self.candidate.numeric(term.body).variables()) == 1:
                groups.setdefault((term.slot, leaves[0]), []).append(term)
        nats = 0.0
        for terms in (own for own in groups.values() if len(own) > 1):
            parts = np.nan_to_num(self.predictions.evaluate([term.weight * term.body for term in terms]))
            ratio = parts.std(axis=1).sum() / (parts.sum(axis=0).std() + 1e-300)
            nats += len(terms) * math.log(max(np.nan_to_num(ratio) / _USUAL_CANCELLATION, 1.0))
        return nats

    @cached_property
    def looks(self) -> dict[str, float]:
        return {name: independent_looks(course) for name, course in self.courses.items()}


@dataclass(frozen=True, eq=False)
class Problem:
    data: Data
    library: Library
    loops: Mapping[str, Loop]  # for each true input; the other inputs of a part are its neighbours' states
    priors: Priors = field(default_factory=Priors)
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    meets_soft: bool = False  # whether soft priors bind as the others do
    is_noise_known: bool = False
    is_written: bool = False  # the user's equations may be stiff, whereas such a trial of a search is given up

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
        values = np.array(candidate.system.values)
        return self._estimated(candidate, criterion, AS_IT_IS, Bounds(values, values))

    def _estimated(self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints) -> Fit | None:
        system, data, noise = candidate.system, self.likelihood.data, candidate.noise
        is_scored = self.likelihood.is_scored & _is_predictable(system, data)[:, None]
        data = data.begun_again(-system.waiting_rows)  # with a wide spread, since the inputs so far were not known
        likelihood, point = from_rest(system, data, noise, ~is_scored, candidate.trail, self.is_written)
        if criterion.windows is None:
            tuning = Tuning.NONE if self.is_noise_known or not effort.steps else Tuning.ALL
            effort = effort._replace(tuning=tuning, may_be_far=False)
            found = maximised(likelihood, point, noise, effort, Damped(steps))
            cost, has_converged, predictions = (
                found.cost,
                found.has_stopped,
                Predictions(likelihood.filter, likelihood.filter, is_scored),
            )
        else:
            point, cost, has_converged, predictions = simulated(
                likelihood, point, criterion.windows, criterion.weights, effort, steps
            )
            found = Estimate(
                system.with_values(point.values), noise, cost, has_converged, Damped(steps), likelihood, point
            )
        if not cost < math.inf:
            return None
        candidate = replace(candidate.with_values(found.system.values), noise=found.noise, trail=Trail.of(found))
        return Fit(candidate, found, predictions, cost, cost, has_converged)

    def _fit(self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints | None) -> Fit | None:
        priors, system = self.priors, candidate.system
        if priors.statements and steps is None:
            steps = priors.constraints(candidate, self.units, self.meets_soft, criterion.samples * len(system.states))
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

    def offers(self, fit: Fit, name: str) -> list[Expr]:
        candidate = fit.candidate
        if not candidate.offered[name] or (name in candidate.menus and not candidate.is_linear):
            return list(candidate.menus.get(name, ()))
        if candidate.is_linear:
            return self.library.linear(candidate.offered[name])
        present = [candidate.numeric(term.body) for term in candidate.in_slot(name)]
        leaves, ranges = candidate.offered[name], {**self.library.ranges, **fit.ranges}
        curved = [
            leaf for leaf in leaves if name == CURVE or (name in candidate.template.outputs and leaf.name in fit.ranges)
        ]
        return self.library.plain(leaves, present, ranges) + self.library.curves(curved, ranges)

    def price(self, fit: Fit, term: Term, criterion: Criterion) -> float:
        """A slow disturbance can pass for any function of a slow signal, so such a term has to earn its price on as few
        independent errors as that signal has independent values."""
        candidate, factor = fit.candidate, criterion.caution
        if candidate.has_history and criterion.windows and not criterion.compares_forms:
            # Terms in past samples are no physics anyway, so more of them cost little in readability.
            factor = math.sqrt(factor)
        if criterion.doubts_slow_signals:
            factor *= min(1.0, DEFAULT_TERMS / self.library.grammar.terms)
        if term.is_kept or term.slot in candidate.menus:
            return factor * menu_price(len(candidate.menus.get(term.slot, ())), criterion.samples)
        angles = frozenset(self.data.periods)
        if criterion.doubts_slow_signals and (names := doubts(term, candidate, angles)) is not None:
            looks, samples = fit.looks | self._input_looks, criterion.samples * criterion.caution
            slowness = (samples / looks.get(name, math.inf) for name in names if not candidate.is_linear)
            factor = max(factor, CAUTION if term.body.args else 1.0, *slowness)
        choices = len({leaf.name for leaf in candidate.offered.get(term.slot, ())})
        return factor * term_price(term.body, angles, choices, criterion.samples)

    def penalty(self, fit: Fit, criterion: Criterion) -> float:
        candidate = fit.candidate
        numbers = len(candidate.template.hidden) + sum(own.name in candidate.structural for own in candidate.constants)
        structure = criterion.caution * (numbers * math.log(criterion.samples) + 2 * fit.lost_digits)
        return structure + sum(self.price(fit, term, criterion) for term in candidate.free_terms)

    def score(self, fit: Fit, criterion: Criterion) -> float:
        return fit.cost + self.penalty(fit, criterion)

    @cached_property
    def _input_looks(self) -> dict[str, float]:
        return dict(zip(self.data.inputs, map(independent_looks, self.data.applied.T), strict=True))


def _is_predictable(system: System, data: Data) -> Bools:
    """For each row, whether the step to it looks no further back than its recording goes."""
    return np.roll(data.shifted_rows(1 - system.order) >= data.row_extents[0], 1)


def _has_pole(fit: Fit) -> bool:
    """Whether a learnt denominator changes its sign along the log."""
    source, found = fit.predictions, fit.estimate
    names = {parameter.name for parameter in found.system.parameters}
    below = [node.args[1] for node in Expr("", found.system.right_sides).nodes() if node.op == "div"]
    below = [own for own in below if any(leaf.name not in names for leaf in own.variables())]
    if not below or source.windows or not any(name.startswith(" weight") for name in names):
        return False
    values = source.evaluate(below)
    return bool(np.any((values.min(axis=1) <= 0) & (values.max(axis=1) >= 0)))
