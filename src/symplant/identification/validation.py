"""Developing a structure into equations, and comparing such entries on their cross-validated error in simulation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.optimiser import Effort
from symplant.estimation.playback import Playback
from symplant.estimation.precision import edges_of
from symplant.estimation.simulation import robust_squares
from symplant.identification.candidate import Candidate, Term
from symplant.identification.criterion import (
    CAUTION,
    Criterion,
    usual_horizon,
    within_reach,
)
from symplant.identification.cross_validation import FOLDS, optimism_of
from symplant.identification.diagnosis.modes import predictable_rows
from symplant.identification.linear_terms import linear_part
from symplant.identification.problem import AS_IT_IS, ROUGH, Fit, Problem
from symplant.identification.simulation_gain import gain_in_simulation, have_like_gains
from symplant.identification.stepwise import Stepwise

_BOLD_GAIN = 0.03  # of the cost for each sample: a selection that gains less is not on its way to the truth
HOPELESS = 1.0  # a shortfall that fitting on simulation does not make up
_WHITE_SAMPLES = 150  # that white errors of one step count for, beside those of simulations
_FEW_STATES = 3  # a machine with more is also searched in parts, which get what is too slow for the whole
_DIVERGED = 10.0  # times a signal's range
_STRESS = 1.3
_FREE_RUN_SHARE, _LOST = 0.25, 0.25  # of the logarithm of the error; of a signal's variance
_HORIZON_UNDER_FEEDBACK = 16  # rows; the controller's answer to a disturbance would bias a longer simulation
_LEAD = 20  # rows, from which a filter has its hidden states
# By how much a form has to lower the logarithm of the error before it is taken instead of differential equations.
_FOR_A_SLOPE = 0.03  # against a lag of an input, which several equations can share
_FOR_A_DIFFERENCE_EQUATION, _FOR_MODES, _FOR_HISTORY = 0.02, 0.1, 0.1


class Errors(NamedTuple):
    """For each measured state, in simulation."""

    rmse: Floats  # cross-validated
    optimism: Floats  # its ratio to the error on the rows that were fitted
    level: Floats  # the logarithm of its square, in which outliers count less
    weights: Floats  # what each error counts for


@dataclass(frozen=True, eq=False)
class Entry:
    fit: Fit  # on the likelihood
    final: Fit  # the same, or what simulation made of it
    errors: dict[int, Errors | None] = field(default_factory=dict)  # by horizon; None if it diverged

    @property
    def candidate(self) -> Candidate:
        return self.final.candidate

    @property
    def is_adequate(self) -> bool:
        return self.final.is_adequate


@dataclass(frozen=True, eq=False)
class Validation:
    problem: Problem
    prefers_continuous: bool = False
    has_lead: bool = True
    longest_horizon: int | None = None  # in a part, that of the whole machine
    _bounded: dict[Entry, bool] = field(default_factory=dict)
    _criteria: dict[tuple[int, bool], Criterion] = field(default_factory=dict)

    def on(self, problem: Problem) -> "Validation":
        return Validation(problem, self.prefers_continuous, self.has_lead, self.usual_horizon)

    def develop(
        self, start: Candidate, spares: Sequence[Term] = (), rival: Entry | None = None, is_sketch: bool = False
    ) -> Entry | None:
        """Select terms with caution. A bolder selection counts only if it then explains the log down to its noise.

        Otherwise the model is known to be wrong, and what matters is how it simulates. The work on it ends early
        if it falls far short of the rival, or is only a sketch that other structures will follow.
        """
        problem, likelihood = self.problem, self.problem.likelihood
        is_blank = not (start.terms or start.template.parameters or start.template.hidden)
        if (given := problem.fit(start, likelihood, AS_IT_IS if is_blank else ROUGH)) is None:
            return None
        search = Stepwise(problem, spares)
        if start.free_terms and given.is_white and (bold := search.run(given, likelihood)).is_adequate:
            return Entry(bold := self._pruned(bold, likelihood), bold)
        cautious = search.run(given, likelihood, is_cautious=True)
        offered = search.offered
        bold = search.run(cautious, likelihood, least_gain=_BOLD_GAIN * likelihood.samples)
        if bold.is_adequate or problem.is_closed_loop or problem.deadline.is_past():
            fit = self._pruned(bold if bold.is_adequate else cautious, likelihood)
            return Entry(fit, fit)
        is_large = len(start.template.states) > _FEW_STATES
        linear = None if start.is_linear or is_large else self._on_linear_terms(cautious)
        starts = [given, problem.fit(start, likelihood, AS_IT_IS)] if start.free_terms else []
        fits = dict.fromkeys(filter(None, [cautious, bold, *starts, linear]))
        plain = self.ranked(Entry(fit, fit) for fit in fits)[0]
        is_stable = self.runs_freely(plain.fit)
        is_hopeless = rival is not None and self.shortfall(plain, rival) > HOPELESS
        if (
            is_hopeless
            or (is_sketch and not plain.fit.is_white)
            or (simulated := self.in_simulation(plain.fit)) is None
        ):
            fit = self._pruned(cautious, likelihood)
            return plain if fit is plain.fit else Entry(fit, fit)
        final = self._pruned(
            Stepwise(problem, offered, lambda own: not is_stable or self.runs_freely(own)).run(*simulated), simulated[1]
        )
        if final.candidate.system.right_sides == plain.candidate.system.right_sides:
            return Entry(plain.fit, final)
        fit = problem.fit(final.candidate, likelihood, ROUGH) or plain.fit
        if fit.is_white and (bold := search.run(fit, likelihood)).is_adequate:
            return Entry(bold := self._pruned(bold, likelihood), bold)
        entry = Entry(fit, final)
        return self.ranked([entry, Entry(plain.fit, simulated[0])])[0] if plain.fit.is_white else entry

    def _on_linear_terms(self, fit: Fit) -> Fit | None:
        """Powers of a signal can beat its plain term early in a selection, and then hide what is really missing."""
        problem, likelihood = self.problem, self.problem.likelihood
        part = linear_part(fit, problem.data)
        if part.terms == fit.candidate.terms or (first := problem.fit(part, likelihood, ROUGH)) is None:
            return None
        restricted = replace(first, candidate=replace(first.candidate, is_linear=True))
        found = Stepwise(problem).run(restricted, likelihood, is_cautious=True)
        return replace(found, candidate=replace(found.candidate, is_linear=False))

    def joined(self, candidate: Candidate, parts: Sequence[Entry]) -> Entry | None:
        """The parts' equations, estimated together. If they nearly explain the log, their terms are selected again."""
        problem, likelihood = self.problem, self.problem.likelihood
        if (fit := problem.fit(candidate, likelihood, ROUGH)) is None:
            return None
        if (
            fit.is_white
            and (bold := Stepwise(problem).run(fit, likelihood, least_gain=_BOLD_GAIN * likelihood.samples)).is_adequate
        ):
            return Entry(bold, bold)
        # Where physics has chosen the terms, simulation cannot turn them into those of a controller.
        if all(part.final is part.fit for part in parts) and (fit.is_white or not candidate.menus):
            return Entry(fit, fit)
        simulated = self.in_simulation(
            replace(fit, candidate=replace(candidate, noise=fit.candidate.noise))
            if not problem.priors.statements
            else fit
        )
        return Entry(fit, simulated[0] if simulated else fit)

    def shortfall(self, entry: Entry, rival: Entry) -> float:
        """The logarithm of the ratio between their errors, in the mean over the states."""
        own, other = (self.errors(each, self.horizon(rival.fit)) for each in (entry, rival))
        return -math.inf if other is None else math.inf if own is None else float(np.mean(own.level - other.level)) / 2

    def sketched(self, start: Candidate) -> Entry | None:
        """A quick look at a structure, by the cautious selection alone."""
        problem = self.problem
        fit = problem.fit(start, problem.likelihood, ROUGH if start.template.hidden else AS_IT_IS)
        if fit is None:
            return None
        fit = Stepwise(problem).run(fit, problem.likelihood, is_cautious=True)
        return Entry(fit, fit)

    def finished(self, fit: Fit, is_white: bool = False) -> Entry:
        """The constants of given equations move on to simulation error only if that gains more than chance would.

        Under feedback a simulation can be biased towards the controller. That would show in the gains of the inputs,
        so there those may only move a little. `is_white` says that the errors are white beside a slow load.
        """
        is_closed, plain, is_white = self.problem.is_closed_loop, Entry(fit, fit), is_white or fit.is_white
        if fit.is_adequate or (is_closed and is_white):
            return plain
        opened = replace(self, problem=replace(self.problem, loops={})) if is_closed else self
        if (simulated := opened.in_simulation(fit)) is None:
            return plain
        (final, criterion), values = simulated, np.array(fit.estimate.system.values)
        if (before := self.problem.as_it_is(fit.candidate, criterion)) is None:
            return plain
        gain = gain_in_simulation(before.predictions, final.predictions, is_white)
        is_better = gain > (3 if is_white else 0.5) * len(values)
        if not is_better or (is_closed and not have_like_gains(fit, final, self.problem.controls)):
            return plain
        if is_closed and final.candidate.slots:
            # This feedback does not bias simulation, so that may choose the terms too.
            selected = self._pruned(Stepwise(opened.problem).run(final, criterion), criterion)
            own = self.problem.fit(selected.candidate, self.problem.likelihood, ROUGH)
            if own is not None and have_like_gains(fit, selected, self.problem.controls):
                return Entry(own, selected)
        return Entry(fit, final)

    def is_beyond_doubt(self, entry: Entry) -> bool:
        """Whether physics chose its terms, under a controller that any other terms would more likely describe."""
        candidate = entry.candidate
        has_menus = any(name in candidate.menus for name in candidate.template.states)
        return self.problem.is_closed_loop and has_menus and not candidate.is_linear

    def is_bounded(self, entry: Entry) -> bool:
        """A plant that is unstable itself shows that by a model which predicts it well."""
        if entry not in self._bounded:
            is_unstable = entry.fit.is_white and predictable_rows(entry.fit.predictions.tracking) < len(
                self.problem.data
            )
            is_unstable &= (
                entry.is_adequate or not self.problem.controls or self.horizon(entry.fit) < self.usual_horizon
            )
            self._bounded[entry] = (
                self.problem.is_closed_loop or is_unstable or self.runs_freely(entry.final, not entry.is_adequate)
            )
        return self._bounded[entry]

    def runs_freely(self, fit: Fit, is_stressed: bool = True) -> bool:
        """Whether it stays bounded through the log. Stress drives it harder, as the next log may."""
        measured = self.problem.data.measured
        spans = np.nanmax(measured, axis=0) - np.nanmin(measured, axis=0) + np.sqrt(self.problem.floors)
        return not np.any(np.abs(self._free_errors(fit, is_stressed)) > _DIVERGED * spans)

    def free_run_error(self, fit: Fit) -> Floats:
        """The mean square for each measured state."""
        return np.nanmean(self._free_errors(fit, False) ** 2, axis=0)

    def _free_errors(self, fit: Fit, is_stressed: bool) -> Floats:
        """Of a simulation through each recording, from the filter's estimate after its lead."""
        windows, system = self.criterion(len(self.problem.data), overlaps=False).windows, fit.estimate.system
        assert windows is not None
        playback = Playback(
            system.with_safe_roots, fit.estimate.noise, self._stressed if is_stressed else windows.whole
        )
        states, limits = fit.predictions.tracking.states[windows.starts], np.full(len(system.signals), 1e50)
        signals, failures = playback.simulate(states, windows.starts, windows.lengths, limits)
        measured = windows.data.measured[windows.ahead > 0]
        return measured - (np.inf if np.any(failures >= 0) else signals[:, : len(system.states)])

    @cached_property
    def _stressed(self) -> Data:
        data = self.problem.likelihood.data
        values = data.values.copy()
        for column in (values[:, data.names.index(name)] for name in self.problem.controls if name not in data.periods):
            low, middle = np.nanmin(column), np.nanmean(column)
            column[:] = np.maximum(middle + _STRESS * (column - middle), low if low >= 0 else -np.inf)
        return replace(data, values=values)

    def _pruned(self, fit: Fit, criterion: Criterion) -> Fit:
        shorter = fit.candidate.pruned()
        return fit if shorter is fit.candidate else self.problem.fit(shorter, criterion, AS_IT_IS) or fit

    def settled(self, candidate: Candidate, like: Entry) -> Entry | None:
        """With its terms as they are, and its constants estimated as those of the other entry were."""
        if (fit := self.problem.fit(candidate, self.problem.likelihood, ROUGH)) is None:
            return None
        simulated = None if like.final is like.fit else self.in_simulation(fit)
        return Entry(fit, simulated[0] if simulated else fit)

    def in_simulation(self, fit: Fit, start: Candidate | None = None) -> tuple[Fit, Criterion] | None:
        """The fit's constants, or those of another start, estimated on windows of the fit's horizon."""
        criterion = self.criterion(self.horizon(fit))
        if (first := self.problem.fit(start or fit.candidate, criterion, Effort(1, criterion.horizon))) is None:
            return None
        criterion = criterion.weighted_like(first.predictions)
        return (second, criterion) if (second := self.problem.fit(first.candidate, criterion, ROUGH)) else None

    def horizon(self, fit: Fit) -> int:
        longest = (
            min(self.usual_horizon, _HORIZON_UNDER_FEEDBACK) if self.problem.is_closed_loop else self.usual_horizon
        )
        rows = (
            math.inf
            if fit.candidate.menus and self.problem.is_closed_loop and not fit.is_white
            else predictable_rows(fit.predictions.tracking)
        )
        return within_reach(longest, rows)

    def criterion(self, horizon: int, overlaps: bool = True) -> Criterion:
        if (horizon, overlaps) not in self._criteria:
            lead = min(_LEAD, 1 + self.usual_horizon // 3) if self.has_lead else 1
            self._criteria[horizon, overlaps] = Criterion.simulation(
                self.problem.likelihood.data, lead, horizon, overlaps
            )
        return self._criteria[horizon, overlaps]

    def common_horizon(self, entries: Sequence[Entry]) -> int:
        """That of the entry which predicts one step best, and so knows the plant's stability best."""
        return self.horizon(
            min((entry.fit for entry in entries), key=lambda fit: self.problem.score(fit, self.problem.likelihood))
        )

    def ranked(self, found: Iterable[Entry | None]) -> list[Entry]:
        """The best first, which is one that stays bounded if any does."""
        entries = [entry for entry in found if entry is not None]
        if len(entries) < 2:
            return entries
        ordered, likelihood = self._in_order(entries), self.problem.likelihood
        best = next(filter(self.is_bounded, ordered), ordered[0])
        if not best.fit.is_white:
            best = next(filter(self.is_beyond_doubt, ordered), best)
        if best.is_adequate:
            # Where several explain the log, the likelihood is the finer measure of them.
            alike = [own for own in ordered if own.is_adequate and self._handicap(own) <= self._handicap(best)]
            best = min(alike, key=lambda own: (self._handicap(own), self.problem.score(own.fit, likelihood)))
        return [best, *(entry for entry in ordered if entry is not best)]

    def _in_order(self, entries: Sequence[Entry]) -> list[Entry]:
        """By the errors in simulation and in one step, each on as many errors as are independent, plus the prices."""
        problem, horizon = self.problem, self.common_horizon(entries)
        errors = {entry: own for entry in entries if (own := self.errors(entry, horizon)) is not None}
        if not errors:
            return sorted(entries, key=lambda entry: problem.score(entry.fit, problem.likelihood))
        criterion = self.criterion(horizon).with_weights(min(errors.values(), key=lambda own: own.level.sum()).weights)
        counts = criterion.is_scored.sum(axis=0) * criterion.weights

        # White errors are independent, so the likelihood then has more to say.
        is_white = min(errors, key=lambda entry: entry.fit.cost).fit.is_white
        steps = max(1.0, is_white * min(problem.likelihood.samples / 2, _WHITE_SAMPLES) / np.mean(counts))

        handicaps = {entry: self._handicap(entry) for entry in errors}
        one_step = {entry: _cost_per_error(entry.fit) for entry in errors}
        # A less readable form has to simulate better. That it models the noise better does not count.
        readable = min(
            (entry for entry in errors if handicaps[entry] == min(handicaps.values())), key=one_step.__getitem__
        )
        bar = one_step[readable]

        def on_likelihood(entry: Entry) -> float:
            margin = 2 * _WHITE_SAMPLES * (handicaps[entry] + _FOR_A_SLOPE * _has_slope(entry))
            # Beside a readable form whose errors are not even white, any gain is earned.
            unearned = (
                max(bar - one_step[entry], 0.0) * problem.likelihood.is_scored.sum() if readable.fit.is_white else 0.0
            )
            cautious = replace(problem.likelihood, caution=CAUTION, compares_forms=True)
            return problem.score(entry.fit, cautious) + unearned + margin

        # A controller answers the disturbances, so a simulation on its logged inputs can favour its inverse.
        if is_white and problem.is_closed_loop:
            return sorted(errors, key=on_likelihood)

        def score(entry: Entry) -> float:
            levels = (
                errors[entry].level
                + steps * max(one_step[entry], bar)
                + 2 * handicaps[entry]
                + 2 * (1 + steps) * _FOR_A_SLOPE * _has_slope(entry)
            )
            soft = entry.fit.cost - entry.fit.plain_cost if problem.priors.has_soft else 0.0
            is_doubted = not (entry.is_adequate or entry.candidate.system.is_linear)
            penalty = problem.penalty(
                entry.final, replace(criterion, doubts_slow_signals=is_doubted, compares_forms=True)
            )
            return float(counts @ levels) + soft + penalty

        return sorted(errors, key=score)

    def _handicap(self, entry: Entry) -> float:
        system = entry.final.estimate.system
        is_drifting = any("_drift" in name for name in system.hidden)
        form = 0.0 if system.continuous else _FOR_A_DIFFERENCE_EQUATION + _FOR_HISTORY * (system.order > 1)
        return form * self.prefers_continuous + _FOR_HISTORY * is_drifting + _FOR_MODES * ("mode" in system.hidden)

    def errors(self, entry: Entry, horizon: int) -> Errors | None:
        if horizon not in entry.errors:
            entry.errors[horizon] = self._errors(entry.candidate, self.criterion(horizon))
        return entry.errors[horizon]

    def _errors(self, candidate: Candidate, criterion: Criterion) -> Errors | None:
        fit = self.problem.as_it_is(candidate, criterion)
        if fit is None:
            return None
        source = fit.predictions
        squares, is_scored = source.errors**2, source.is_scored
        if not np.all(squares[is_scored] < 1e100) or source.scored.lost_rows:
            return None
        assert source.variances is not None
        counts = np.maximum(is_scored.sum(axis=0), 1)
        edges = np.append(0, np.cumsum(is_scored.sum(axis=1)))[edges_of(source, FOLDS)]
        optimism = optimism_of(source.jacobian()[is_scored], np.nonzero(is_scored)[1], edges, len(counts))
        losses = robust_squares(np.nan_to_num(squares) / source.variances)
        level = np.log(source.variances * optimism) + losses.sum(axis=0) / counts
        weights = criterion.weighted_like(source).weights
        assert weights is not None
        mean_squares = np.nansum(squares, axis=0) / counts
        drift = self._drift(fit, mean_squares) if criterion.horizon == self.usual_horizon else 1.0
        return Errors(np.sqrt(mean_squares * optimism * drift), np.sqrt(optimism), level + np.log(drift), weights)

    def _drift(self, fit: Fit, mean_squares: Floats) -> Floats:
        """A factor for what a free run adds to the squared errors. One that loses the log is as bad as any other."""
        lost = np.maximum(_LOST * np.nanvar(self.problem.data.measured, axis=0), mean_squares)
        free = np.fmin(self.free_run_error(fit), lost)
        return np.maximum(free / (mean_squares + self.problem.floors), 1.0) ** _FREE_RUN_SHARE

    @cached_property
    def usual_horizon(self) -> int:
        return self.longest_horizon or usual_horizon(self.problem.data)


def _has_slope(entry: Entry) -> bool:
    return any(name.endswith("_rate") for name in entry.candidate.template.hidden)


def _cost_per_error(fit: Fit) -> float:
    return fit.plain_cost / max(int(fit.predictions.is_scored.sum()), 1)
