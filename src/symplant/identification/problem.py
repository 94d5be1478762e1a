"""What every stage of one identification shares: the data, the library, the priors, and the way to an estimate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import Deadline
from symplant.estimation.data import Data
from symplant.estimation.estimate import Effort, Estimate, estimate
from symplant.estimation.filtering import Filter, Visits
from symplant.estimation.gauss_newton import Constraints
from symplant.estimation.kernels import OUTLIER
from symplant.estimation.residuals import FAINT, LAGS, WHITE, are_white
from symplant.expr import Expr
from symplant.identification.candidate import CURVE, Candidate, Term
from symplant.identification.constraints import Priors
from symplant.identification.criterion import CAUTION, Criterion
from symplant.identification.feedback import Loop
from symplant.identification.known_terms import with_mirror_images, with_plain_terms
from symplant.identification.library import Library
from symplant.identification.penalty import doubts, independent_looks, menu_price, term_price
from symplant.search.problem import DEFAULT_TERMS
from symplant.statespace.schemes import MAX_SUBSTEPS

AS_IT_IS, ROUGH, BRISK, FINE = Effort(0, 1.0), Effort(3, 1.0), Effort(7, 3.0), Effort(12, 0.5)
_TRACE = 2e-3  # of the squared steps: a disturbance that only makes up for the filter's own linearisation
_USUAL_CANCELLATION = 3.0  # as between the terms of a double well
_COARSE = 0.1  # of the errors' variance
_FEW_POINTS, _MOST_POINTS = 8_000, 40_000  # substeps in one pass of a search


@dataclass(frozen=True, eq=False)
class Fit:
    candidate: Candidate  # with the estimate's values and noise
    estimate: Estimate
    cost: float  # as if every reading had been scored, and with the charge for soft priors
    may_feed_through: bool = False  # an input seems to act within its own row, rather than to answer to that row

    @cached_property
    def is_outlier(self) -> np.ndarray:
        return np.abs(self.estimate.filter.innovations) > 0.999 * OUTLIER

    @cached_property
    def is_white(self) -> bool:
        return are_white(self.estimate.filter.innovations)

    @cached_property
    def is_adequate(self) -> bool:
        """Whether sensor noise alone explains the errors: they are white, owe nothing to the inputs, and the filter
        needs no disturbances."""
        source, noise = self.estimate.filter, self.estimate.noise
        if source.visits.has_simulations or not self.is_white or self._follows_inputs():
            return False
        span = source.visits.data.dt if source.system.continuous else 1.0
        if all(noise.process[name] * span <= _TRACE * np.mean(np.diff(own) ** 2) for name, own in self.courses.items()):
            return True
        calm = Filter(source.system, source.visits, self.candidate.memory)
        cost = calm.run(
            source.values, replace(noise, process={name: 1e-3 * own for name, own in noise.process.items()})
        )
        return bool(cost < source.run(source.values, noise) + WHITE + FAINT * source.schedule.is_scored.sum())

    def _follows_inputs(self) -> bool:
        """Whether the errors are correlated with the latest changes of the inputs."""
        source = self.estimate.filter
        data, errors = source.visits.data, source.innovations
        moves = np.nan_to_num(np.diff(data.applied, axis=0, prepend=np.nan)) * data.follows[:, None]
        moves /= np.maximum(np.linalg.norm(moves, axis=0), 1e-300)
        lags = range(not self.may_feed_through, min(LAGS, len(moves)))
        echoes = sum(np.sum((moves[: len(moves) - lag].T @ errors[lag:]) ** 2, axis=0) for lag in lags)
        return bool(np.any(echoes > 2 * LAGS * len(data.inputs) + WHITE + FAINT * len(data)))

    def change_with_step(self, step: float) -> float:
        """What another step of the integrator does to the errors, as a share of their variance."""
        source = self.estimate.filter
        other = Filter(replace(self.estimate.system, longest_step=step), source.visits, self.candidate.memory)
        other.coasting = source.coasting
        other.run(source.values, self.estimate.noise)
        changes = np.nan_to_num(other.innovations - source.innovations, nan=OUTLIER)
        return float(np.mean(changes**2, axis=0).max())

    @cached_property
    def courses(self) -> dict[str, Floats]:
        """Of the dynamic states, as the filter sees them."""
        source = self.estimate.filter
        return dict(zip(source.system.dynamic, source.tape.states[source.visits.ahead == 0].T, strict=False))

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
            parts = np.nan_to_num(self.estimate.filter.evaluate([term.weight * term.body for term in terms]))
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

    @cached_property
    def likelihood(self) -> Criterion:
        """A row that repeats the last one in every signal tells nothing of the noise, so it does not count."""
        data = self.data
        if data.mask is None and not data.is_new.all():
            data = replace(data, mask=np.repeat(data.is_new[:, None], len(data.states), axis=1))
        return Criterion(Visits.one_step(data))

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
        return self._fit(used, criterion, AS_IT_IS, steps) if effort.rounds else found

    def as_it_is(self, candidate: Candidate, criterion: Criterion) -> Fit | None:
        """One run of the filter, in which nothing is tuned or checked."""
        found = estimate(
            candidate.system,
            criterion.visits,
            candidate.noise,
            None,
            AS_IT_IS,
            None,
            candidate.memory,
            criterion.weights,
        )
        return Fit(candidate, found, found.cost) if found.cost < math.inf else None

    def _fit(self, candidate: Candidate, criterion: Criterion, effort: Effort, steps: Constraints | None) -> Fit | None:
        visits, priors, system = criterion.visits, self.priors, candidate.system
        if priors.statements and steps is None:
            steps = priors.constraints(candidate, self.units, self.meets_soft, criterion.samples * len(system.states))
        found = estimate(
            system,
            visits,
            candidate.noise,
            None if self.is_noise_known else self.floors,
            effort,
            steps,
            candidate.memory,
            criterion.weights,
        )
        if found.cost == math.inf or _has_pole(found):
            return None
        candidate = replace(candidate.with_values(found.system.values), noise=found.noise)
        if (finer := self.finer_step(Fit(candidate, found, found.cost))) is not None:
            return self._fit(
                candidate.with_template(longest_step=finer), criterion, effort, None if priors.statements else steps
            )
        cost, is_scored = found.cost, found.filter.schedule.is_scored
        for signal in np.flatnonzero((skipped := visits.is_scored.sum(axis=0) - is_scored.sum(axis=0)) > 0):
            precisions = found.filter.tape.precisions[is_scored[:, signal], signal]
            cost += (
                skipped[signal] * (1 - math.log(max(np.median(precisions), 1e-300))) if len(precisions) else math.inf
            )
        if priors.has_soft:
            cost += priors.soft_penalty(found.system.numeric, found.noise.usual, self.units, FAINT)
        may_feed_through = any(loop.acts_at_once for loop in self.loops.values())
        return Fit(candidate, found, cost, may_feed_through) if cost < math.inf else None

    def finer_step(self, fit: Fit) -> float | None:
        """Half the Runge-Kutta step, if that changes the errors. The integrator's error would be fitted as physics."""
        system, coarse = fit.estimate.system, fit.estimate.filter
        step, points = (system.longest_step or self.data.dt) / 2, int(coarse.schedule.points[-1])
        if not (system.continuous and any(system.values)) or coarse.visits.has_simulations or self.deadline.is_past():
            return None
        if 2 * points > max(_MOST_POINTS, 4 * len(coarse.schedule.rows)) or self.data.dt > step * MAX_SUBSTEPS * 1.01:
            return None
        # A model that is wrong anyway gains little from being integrated well.
        change = fit.change_with_step(step)
        is_cheap = 2 * points <= max(_FEW_POINTS, 2 * len(coarse.schedule.rows))
        is_felt = change > FAINT / 2 and (fit.is_white if is_cheap else fit.is_adequate)
        return step if change > _COARSE or is_felt else None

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
        if candidate.has_history and criterion.visits.has_simulations and not criterion.compares_forms:
            # Terms in past samples are no physics anyway, so more of them cost little in readability.
            factor = math.sqrt(factor)
        if criterion.doubts_slow_signals:
            factor *= min(1.0, DEFAULT_TERMS / self.library.grammar.terms)
        if term.is_kept or term.slot in candidate.menus:
            return factor * menu_price(len(candidate.menus.get(term.slot, ())), criterion.samples)
        angles = frozenset(self.data.periods)
        if criterion.doubts_slow_signals and (names := doubts(term, candidate.template, angles)) is not None:
            looks, samples = fit.looks | self._input_looks, criterion.samples * criterion.caution
            slowness = (samples / looks.get(name, math.inf) for name in names if not candidate.is_linear)
            factor = max(factor, CAUTION if term.body.args else 1.0, *slowness)
        choices = len({leaf.name for leaf in candidate.offered.get(term.slot, ())})
        return factor * term_price(term.body, angles, choices, criterion.samples)

    def penalty(self, fit: Fit, criterion: Criterion) -> float:
        candidate = fit.candidate
        in_template = {leaf.name for leaf in candidate.template.variables()}
        numbers = len(candidate.template.hidden) + sum(own.name in in_template for own in candidate.constants)
        structure = criterion.caution * (numbers * math.log(criterion.samples) + 2 * fit.lost_digits)
        return structure + sum(self.price(fit, term, criterion) for term in candidate.free_terms)

    def score(self, fit: Fit, criterion: Criterion) -> float:
        return fit.cost + self.penalty(fit, criterion)

    @cached_property
    def _input_looks(self) -> dict[str, float]:
        return dict(zip(self.data.inputs, map(independent_looks, self.data.applied.T), strict=True))


def _has_pole(found: Estimate) -> bool:
    """Whether a learnt denominator changes its sign along the log."""
    source, names = found.filter, {own.name for own in found.system.parameters}
    below = [node.args[1] for node in Expr("", found.system.right_sides).nodes() if node.op == "div"]
    below = [own for own in below if any(leaf.name not in names for leaf in own.variables())]
    if not below or source.visits.has_simulations or not any(name.startswith(" weight") for name in names):
        return False
    values = source.evaluate(below)
    return bool(np.any((values.min(axis=1) <= 0) & (values.max(axis=1) >= 0)))
