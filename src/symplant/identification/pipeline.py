"""The one way from prepared data to a model: propose, estimate, select and validate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.errors import SymplantError
from symplant.base.workers import Deadline, alongside, sharing, spread
from symplant.estimation.from_rest import Trail
from symplant.estimation.warmup import with_start_noise
from symplant.identification import hidden
from symplant.identification.brief import Brief
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.cleaning.excerpts import SEARCH_ROWS, decimated, decimation, excerpt
from symplant.identification.cleaning.preparation import Prepared
from symplant.identification.conservation import conserving, with_noticed
from symplant.identification.constraints import Priors
from symplant.identification.criterion import usual_horizon
from symplant.identification.feedback import loops
from symplant.identification.finishing import (
    SLIPS,
    Final,
    alternative,
    as_fitted,
    hidden_ranges,
    in_simulation,
    on_all_rows,
    on_likelihood,
    on_rows,
    slips,
)
from symplant.identification.library import Library
from symplant.identification.linearised import Linearised
from symplant.identification.moves import first_moves
from symplant.identification.problem import AS_IT_IS, Problem
from symplant.identification.refitting import first_estimate
from symplant.identification.remarks import remarks
from symplant.identification.result import Alternative, Result
from symplant.identification.structures import Structures
from symplant.identification.tidying import simplifications, tidied, written_out
from symplant.identification.validation import Entry, Validation
from symplant.priors.constrained_fit import REPAIRS, no_model
from symplant.statespace.system import System

_SEARCH_WINDOWS = 100  # of the usual horizon, which tell the structures apart
_SMALLER_MODELS = 7


@dataclass(frozen=True)
class Pipeline:
    prepared: Prepared
    brief: Brief
    priors: Priors
    is_written: bool = False  # whether the equations are the user's

    @cached_property
    def stride(self) -> int:
        """Rows in each step of the search. Difference equations take every row."""
        brief = self.brief
        return (
            decimation(self.prepared.data)
            if brief.allows_continuous
            and not (brief.delays or brief.start or self.priors.statements or brief.settings.is_selective)
            else 1
        )

    @cached_property
    def validation(self) -> Validation:
        settings, data = self.brief.settings, decimated(self.prepared.data, self.stride)
        if settings.select != "all":
            enough = max(_SEARCH_WINDOWS * usual_horizon(data), SEARCH_ROWS // 3)
            data = excerpt(data, settings.seed, min(enough, SEARCH_ROWS // min(len(data.states), 4)))
        problem = Problem(
            data,
            Library.of(data, settings.grammar),
            loops(self.prepared.data),
            self.priors,
            Deadline(settings.seconds),
            is_written=self.is_written or settings.start is not None,
        )
        is_short = (
            bool(self.brief.orders)
            and max(self.brief.orders.values()) == 1
            and settings.hidden_count == 0
            and not self.brief.start
        )
        return Validation(problem, settings.is_form_open, has_lead=not is_short)

    def identified(self) -> Result:
        brief = replace(self.brief, allows_discrete=self.brief.allows_discrete and self.stride == 1)
        structures = Structures(self.validation, brief)
        if not (entries := structures.explore()):
            raise self._failure()
        entries, conserved = conserving(self.validation, brief, entries)
        if not entries:
            raise self._failure()
        best = self.validation.ranked(entries)[0]
        entries += self._variants(best)
        ranked = self._sound(entries)
        best = self._simplified(self._chosen(ranked))
        is_unfinished = best.final is best.fit and self.validation.problem.is_closed_loop
        finished = self.finished(self.validation.finished(best.fit) if is_unfinished else best)
        result = with_noticed(finished, conserved, self.priors.dt)
        missing = self._missing_state(best) if brief.settings.hidden is None and brief.settings.continuous else ()
        front = self._front([entry for entry in ranked if entry is not best], best, result.chosen)
        baseline = next((point for point in front if "linear" in point.kind), None)
        return replace(result, front=front, baseline=baseline, notes=(*result.notes, *missing))

    def refitted(self, system: System, is_named: bool) -> Result:
        """The equations are given, so there is nothing to propose or to select."""
        problem, settings = self.validation.problem, self.brief.settings
        first = first_estimate(system, self.prepared.data, settings.seed, settings.jobs)
        if first is None:
            raise SymplantError(
                "with its present constants the model cannot take one step on this log; start from others"
            )
        start = Candidate(first.system, with_start_noise(first), trail=Trail.of(first))
        final = on_likelihood(
            on_all_rows(problem, self.prepared.data, system, settings.seed), start, settings.jobs, earlier=first
        )
        if final is None:
            raise no_model(self.priors.hard_statements)
        tracking = final.tracking
        settled = Candidate(tracking.system, with_start_noise(tracking), trail=Trail.of(tracking))
        if (fit := problem.fit(settled, problem.likelihood, AS_IT_IS)) is None:
            raise no_model(self.priors.hard_statements)
        entry = self.validation.finished(fit, final.is_white)
        return self.finished(entry, is_named, ready=final if entry.final is fit else None)

    def finished(
        self, entry: Entry, is_named: bool = False, last: Final | None = None, ready: Final | None = None
    ) -> Result:
        """Estimate the constants on all rows, unless the `last` estimate is given, and add the notes.

        One that is `ready` serves unless rows are set aside or it breaks a prior.
        """
        prepared, searched = self.prepared, self.validation.problem
        # A model that had to be fitted in simulation is wrong, so its gross errors may be its own.
        may_show_slips = searched.data is prepared.data and last is None and entry.final.predictions.windows is None
        # An estimated start leaves no gross errors of its own at the beginning of a recording.
        source = ready.tracking.filter if ready else entry.fit.predictions
        if may_show_slips and len(slipped := slips(searched.data, source.errors, source.innovations)):
            prepared, ready = prepared.broken_at(slipped, SLIPS), None
        plain = on_rows(written_out(entry.final) if entry.candidate.slots else entry.candidate, self.stride)
        problem = on_all_rows(searched, prepared.data, plain.system, self.brief.settings.seed)
        horizon, jobs = self.validation.common_horizon([entry]), self.brief.settings.jobs
        for _ in range(REPAIRS + 1):
            with sharing(jobs):
                final, ready = last or ready or self._final(problem, plain, entry), None
                chosen = alternative(final, horizon * self.stride, is_named, jobs)
            assert chosen.noise is not None
            if not (outcome := self.priors.check(chosen.equations.numeric, chosen.noise.usual)).broken:
                break
            self.priors.counterexamples.append(outcome.counterexamples)
        else:
            raise no_model([], outcome.broken)
        unsaid = remarks(searched, problem.data, final, chosen, horizon * self.stride, bool(entry.fit.candidate.slots))
        notes, errors = alongside(lambda: tuple(unsaid), lambda: self.validation.errors(entry, horizon), jobs)
        optimism = np.ones(len(problem.data.states)) if errors is None or last is not None else errors.optimism
        ranges = hidden_ranges(final.tracking)
        return Result(
            prepared,
            chosen,
            horizon * self.stride,
            optimism,
            hidden_ranges=ranges,
            notes=notes,
            priors=outcome.statuses,
        )

    def _final(self, problem: Problem, plain: Candidate, entry: Entry) -> Final:
        """On the criterion that the search ended with."""
        if (like := entry.final.predictions).windows is None or like.weights is None:
            # Loads would only take up the flaws of learnt equations whose errors are far from white.
            final = on_likelihood(problem, plain, self.brief.settings.jobs, self.is_written or entry.fit.is_white)
        else:
            validation = Validation(problem, has_lead=self.validation.has_lead)
            criterion = validation.criterion(int(like.windows.lengths.max()) * self.stride)
            is_validated = problem is self.validation.problem and not (self.is_written or self.priors.counterexamples)
            criterion = replace(criterion, weights=like.weights / self.stride)
            final = in_simulation(problem, plain, criterion, is_validated, self.brief.settings.jobs)
        if final is None:
            raise self._failure()
        return final

    def _failure(self) -> SymplantError:
        if self.priors.hard_statements or self.brief.start:
            return no_model(self.priors.hard_statements)
        count = self.brief.settings.hidden_count
        return SymplantError(f"the log does not show {count} hidden states; ask for fewer, or leave their number open")

    def _variants(self, best: Entry) -> list[Entry]:
        """Smaller models, with and without offsets, and those that keep to the soft priors."""
        validation, problem = self.validation, self.validation.problem
        if problem.deadline.is_past():
            return []
        candidate = best.candidate
        starts = Linearised(problem, best.final, ()).eliminations()
        starts = (
            [
                starts[place]
                for place in dict.fromkeys(
                    np.rint(len(starts) - np.geomspace(1, len(starts), _SMALLER_MODELS)).astype(int)
                )
            ]
            if starts
            else []
        )
        if not best.is_adequate and len(candidate.offered) == 1:
            starts += [
                own.with_terms([*own.terms, Term(name, ONE)])
                for own in starts
                for name in own.offered
                if len(own.terms) < 5 and all(term.body != ONE for term in own.terms)
            ]
        tasks = [
            (
                validation,
                replace(own.pruned(), noise=hidden.loosened(own, problem.data) if best.is_adequate else own.noise),
            )
            for own in starts
        ]
        if self.priors.has_soft:
            tasks.append((replace(validation, problem=replace(problem, meets_soft=True)), candidate))
        found = spread(lambda task: task[0].settled(task[1], best), tasks, self.brief.settings.jobs)
        return [entry for entry in found if entry and self.brief.admits(entry.candidate)]

    def _sound(self, entries: Sequence[Entry]) -> list[Entry]:
        """In their order, from the best that holds the priors and does not diverge."""
        ranked = self.validation.ranked(entries)
        holding = (place for place, entry in enumerate(ranked) if self._holds(entry, place == 0))
        first = None
        for place in holding:
            first = place if first is None else first
            if self.validation.is_bounded(ranked[place]):
                return ranked[place:]
        if first is None:
            raise self._failure()
        return ranked[first:]

    def _holds(self, entry: Entry, may_be_repaired: bool = False) -> bool:
        system = entry.final.estimate.system
        return may_be_repaired or not self.priors.check(system.numeric, entry.final.estimate.noise.usual).broken

    def _level(self, entry: Entry, horizon: int) -> float:
        errors = self.validation.errors(entry, horizon)
        return np.inf if errors is None else float(np.mean(np.log(errors.rmse**2 + self.validation.problem.floors)))

    def _chosen(self, ranked: Sequence[Entry]) -> Entry:
        """The first, unless the best linear model validates better.

        Equations in past samples are no physics at any length, so among those the validation error alone decides.
        """
        validation = self.validation
        horizon, best = validation.common_horizon(ranked), ranked[0]
        if validation.is_beyond_doubt(best):
            return best
        rivals = [next((entry for entry in ranked if entry.candidate.system.is_linear and self._holds(entry)), best)]
        if best.candidate.has_history and best.final is not best.fit:
            rivals += [entry for entry in ranked if entry.candidate.has_history]
        better = (entry for entry in rivals if self._level(entry, horizon) < self._level(best, horizon))
        ordered = sorted(better, key=lambda entry: self._level(entry, horizon))
        return next((entry for entry in ordered if validation.is_bounded(entry) and self._holds(entry)), best)

    def _simplified(self, entry: Entry) -> Entry:
        for _ in range(len(entry.candidate.template.signals) + 1):
            tries = (self.validation.settled(own, entry) for own in simplifications(entry.final))
            simpler = next(
                (own for own in tries if own and self.validation.ranked([own, entry])[0] is own and self._holds(own)),
                None,
            )
            if simpler is None:
                break
            entry = simpler
        return entry

    def _missing_state(self, best: Entry) -> Iterator[str]:
        """One look at what a hidden state would do, for a user who asked for differential equations alone."""
        if best.is_adequate or self.validation.problem.deadline.is_past():
            return
        horizon = self.validation.common_horizon([best])
        trials = spread(
            self.validation.sketched,
            list(first_moves(self.validation.problem, best.final, False, self.brief.delays)),
            self.brief.settings.jobs,
        )
        better = min(filter(None, trials), key=lambda entry: self._level(entry, horizon), default=None)
        if (
            better is not None
            and (ratio := np.exp((self._level(better, horizon) - self._level(best, horizon)) / 2)) < 0.6
        ):
            names = ", ".join(better.candidate.template.hidden)
            yield f"a state seems to be missing: with {names} the error falls to {ratio:.0%}; try --hidden auto"

    def _front(self, others: Sequence[Entry], best: Entry, chosen: Alternative) -> tuple[Alternative, ...]:
        """Each point is more accurate than all smaller ones, the best of its kind, or nearer to the soft priors."""
        validation, problem = self.validation, self.validation.problem
        horizon, entries = validation.common_horizon([best]), [best, *others]
        entries = [entry for entry in entries if entry is best or validation.errors(entry, horizon) is not None]
        sizes = {entry: tidied(entry.candidate).size for entry in entries}
        kinds = {"linear": [entry for entry in entries if entry.candidate.system.is_linear]}
        if self.brief.settings.is_form_open:
            kinds["differential"] = [entry for entry in entries if entry.candidate.template.continuous]
        marks = {kind: next(filter(self._holds, own), None) for kind, own in kinds.items()}

        def objectives(entry: Entry) -> np.ndarray:
            soft = self.priors.soft_violations(entry.final.estimate.system.numeric, entry.final.estimate.noise.usual)
            return np.array([sizes[entry], self._level(entry, horizon), sum(soft.values())])

        kept = list(dict.fromkeys([best, *filter(None, marks.values())]))
        for entry in sorted(entries, key=lambda own: tuple(objectives(own))):
            is_beaten = any(
                np.all(objectives(other) <= objectives(entry) * [1, 1, 2] + [0, 0.02, 1e-12]) for other in kept
            )
            if not is_beaten and self._holds(entry):
                kept.append(entry)

        def point(entry: Entry) -> Alternative | None:
            found, errors = chosen, validation.errors(entry, horizon)
            if entry is not best:
                plain, like = written_out(entry.final), entry.final.predictions
                criterion = replace(problem.likelihood, windows=like.windows, weights=like.weights)
                if (fit := problem.as_it_is(plain, criterion)) is None:
                    return None
                found = alternative(as_fitted(problem, fit, criterion), horizon)
                found = found._replace(
                    equations=on_rows(Candidate(found.equations, plain.noise), self.stride).template,
                    warmup=(found.warmup - 1) * self.stride + 1,
                    precision=found.precision and replace(found.precision, correlations=None),
                )
            rmse = np.full(len(problem.data.states), np.inf) if errors is None else errors.rmse
            kind = " and ".join(kind for kind, mark in marks.items() if mark is entry)
            return found._replace(
                errors=dict(zip(problem.data.states, rmse.tolist(), strict=True)), kind=f"best {kind}" * bool(kind)
            )

        points = {found.equations: found for found in reversed(spread(point, kept, self.brief.settings.jobs)) if found}
        return tuple(sorted(points.values(), key=lambda own: own.equations.size))
