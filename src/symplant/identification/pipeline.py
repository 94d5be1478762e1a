"""The one way from prepared data to a model: search, estimate on all rows, and remark on the result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.errors import SymplantError
from symplant.base.workers import Deadline, alongside, sharing
from symplant.estimation.from_rest import Trail
from symplant.estimation.warmup import with_start_noise
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate
from symplant.identification.choosing import choice_of
from symplant.identification.cleaning.excerpts import SEARCH_ROWS, decimated, decimation, excerpt
from symplant.identification.cleaning.preparation import Prepared
from symplant.identification.climbing import Search, begun
from symplant.identification.conservation import with_noticed
from symplant.identification.constraints import Priors
from symplant.identification.criterion import Criterion, usual_horizon
from symplant.identification.feedback import Loop, loops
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
from symplant.identification.front import front_of
from symplant.identification.judging import Judge
from symplant.identification.library import Library
from symplant.identification.problem import AS_IT_IS, Fit, Problem
from symplant.identification.refitting import better_in_simulation, first_estimate
from symplant.identification.remarks import remarks
from symplant.identification.result import Result
from symplant.identification.starts.field import Field
from symplant.identification.tidying import written_out
from symplant.identification.validation import Errors, Validation
from symplant.priors.constrained_fit import REPAIRS, no_model
from symplant.statespace.system import System

_SEARCH_WINDOWS = 100  # of the usual horizon, which tell the structures apart
_FREE_RUN_ROWS = 20_000
_MUCH_BETTER = 0.6  # of the error
_TIME_RAN_OUT = "time ran out, so this is the best model so far; give more seconds, or leave them open"
_WORSE = 0.2  # in the logarithm of the squared error


@dataclass(frozen=True)
class Pipeline:
    prepared: Prepared
    brief: Brief
    priors: Priors
    is_written: bool = False  # whether the equations are the user's

    @cached_property
    def _loops(self) -> dict[str, Loop]:
        return loops(self.prepared.data)

    @cached_property
    def stride(self) -> int:
        """Rows in each step of the search. Difference equations take every row."""
        brief = self.brief
        return (
            decimation(self.prepared.data)
            if brief.allows_continuous
            and not any(loop.acts_at_once for loop in self._loops.values())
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
            self._loops,
            self.priors,
            Deadline(settings.seconds),
            may_be_stiff=self.is_written or settings.start is not None,
        )
        is_short = (
            bool(self.brief.orders)
            and max(self.brief.orders.values()) == 1
            and settings.hidden_count == 0
            and not self.brief.start
        )
        return Validation(problem, has_lead=not is_short)

    @cached_property
    def whole(self) -> Validation:
        """On the log that the search has an excerpt of."""
        data = excerpt(decimated(self.prepared.data, self.stride), self.brief.settings.seed, _FREE_RUN_ROWS)
        return Validation(replace(self.validation.problem, data=data), self.validation.has_lead)

    def identified(self) -> Result:
        brief, validation = (
            replace(self.brief, allows_discrete=self.brief.allows_discrete and self.stride == 1),
            self.validation,
        )
        if (choice := choice_of(validation, self.whole, brief)) is None:
            raise self._failure()
        is_late = brief.settings.seconds is not None and validation.problem.deadline.is_past()
        late = [_TIME_RAN_OUT] if is_late and not choice.climbs[0].is_over else []
        validation = replace(validation, problem=replace(validation.problem, may_be_stiff=True))
        best = validation.problem.tracked(choice.fit)
        horizon = validation.horizon(best)
        errors = validation.errors(best.candidate, horizon)
        result = self.finished(best, choice.fit.criterion, errors=errors, judge=choice.judge)
        result = with_noticed(result, choice.noticed, self.priors.dt)
        missing = (
            self._missing_state(best, errors) if brief.settings.hidden is None and brief.settings.continuous else ()
        )
        front = front_of(choice, best, errors, result.chosen, horizon, self.stride)
        baseline = next((point for point in front if "linear" in point.kind), None)
        return replace(result, front=front, baseline=baseline, notes=(*result.notes, *missing, *late))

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
        if (simulated := better_in_simulation(self.validation, fit, final.is_white)) is None:
            return self.finished(fit, fit.criterion, is_named, ready=final)
        return self.finished(replace(fit, candidate=simulated.candidate), simulated.criterion, is_named)

    def finished(
        self,
        fit: Fit,
        criterion: Criterion,
        is_named: bool = False,
        last: Final | None = None,
        ready: Final | None = None,
        errors: Errors | None = None,
        judge: Judge | None = None,
    ) -> Result:
        """Estimate the constants on all rows by the criterion, unless the `last` estimate is given, and add the notes.

        One that is `ready` serves unless rows are set aside or it breaks a prior. `errors` are the fit's, if known.
        `judge` chose the fit, if simulations had a say.
        """
        prepared, searched = self.prepared, self.validation.problem
        # A model that had to be fitted in simulation is wrong, so its gross errors may be its own.
        may_show_slips = searched.data is prepared.data and last is None and not criterion.is_simulation
        # An estimated start leaves no gross errors of its own at the beginning of a recording.
        source = ready.tracking.filter if ready else fit.predictions
        if may_show_slips and len(slipped := slips(searched.data, source.errors, source.innovations)):
            prepared, ready = prepared.broken_at(slipped, SLIPS), None
        plain = on_rows(written_out(fit) if fit.candidate.slots else fit.candidate, self.stride)
        problem = on_all_rows(
            replace(searched, may_be_stiff=True), prepared.data, plain.system, self.brief.settings.seed
        )
        horizon, jobs = self.validation.horizon(fit), self.brief.settings.jobs
        for _ in range(REPAIRS + 1):
            with sharing(jobs):
                final, ready = last or ready or self._validated(problem, plain, fit, criterion, judge), None
                chosen = alternative(final, horizon * self.stride, is_named, jobs)
            assert chosen.noise is not None
            if not (outcome := self.priors.check(chosen.equations.numeric, chosen.noise.usual)).broken:
                break
            self.priors.counterexamples.append(outcome.counterexamples)
        else:
            raise no_model([], outcome.broken)
        unsaid = remarks(searched, problem.data, final, chosen, horizon * self.stride, bool(fit.candidate.slots))
        notes, errors = alongside(
            lambda: tuple(unsaid), lambda: errors or self.validation.errors(fit.candidate, horizon), jobs
        )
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

    def _validated(self, problem: Problem, plain: Candidate, fit: Fit, like: Criterion, judge: Judge | None) -> Final:
        """The last estimate may take a wrong model far from the constants that it was chosen with. Those then stay."""
        final = self._final(problem, plain, fit, like)
        if judge is not None:
            rows = excerpt(self.prepared.data, self.brief.settings.seed, _FREE_RUN_ROWS * self.stride)
            validation, whole = (
                Validation(replace(problem, data=data), self.validation.has_lead) for data in (problem.data, rows)
            )
            judge = judge.on_finer_rows(validation, whole, self.stride)
            before = judge.level(on_rows(fit.candidate, self.stride).system, with_start_noise(fit.estimate))
            if not (final and judge.level(final.tracking.system, with_start_noise(final.tracking)) < before + _WORSE):
                slow = replace(problem.likelihood, memory=judge.memory)
                final = in_simulation(problem, plain, slow, self.brief.settings.jobs, keeps_constants=True) or final
        if final is not None:
            return final
        # The search's integrator has run these constants, even if the finer one gives up.
        rough = replace(problem, may_be_stiff=False)
        if (found := rough.as_it_is(plain, rough.likelihood)) is None:
            raise self._failure()
        return as_fitted(rough, found, rough.likelihood)

    def _final(self, problem: Problem, plain: Candidate, fit: Fit, like: Criterion) -> Final | None:
        jobs = self.brief.settings.jobs
        # On finer rows the likelihood would bend a wrong model to other flaws than those that it was validated with.
        memory = like.memory or (self.validation.usual_horizon if self.stride > 1 and not fit.is_white else 0)
        if memory:
            return in_simulation(problem, plain, replace(problem.likelihood, memory=memory * self.stride), jobs)
        if like.weights is not None:
            criterion = Validation(problem, self.validation.has_lead).criterion(like.horizon * self.stride)
            return in_simulation(problem, plain, replace(criterion, weights=like.weights / self.stride), jobs)
        # Loads would only take up the flaws of learnt equations whose errors are far from white.
        return on_likelihood(problem, plain, jobs, self.is_written or (fit.is_white and not fit.candidate.loads))

    def _failure(self) -> SymplantError:
        if self.priors.hard_statements or self.brief.start:
            return no_model(self.priors.hard_statements)
        if count := self.brief.settings.hidden_count:
            return SymplantError(
                f"the log does not show {count} hidden states; ask for fewer, or leave their number open"
            )
        return SymplantError("no equations could be run along this log; `symplant inspect` shows what it holds")

    def _missing_state(self, best: Fit, errors: Errors | None) -> Iterator[str]:
        """One look at what a hidden state would do, for a user who asked for differential equations alone."""
        validation, problem = self.validation, replace(self.validation.problem, priors=Priors())
        if best.is_adequate or problem.deadline.is_past() or self.brief.start:
            return
        brief = replace(self.brief, settings=replace(self.brief.settings, hidden="auto"))
        search = Search(replace(validation, problem=problem), brief, problem.likelihood)
        climbs = (begun(search, np.inf, start) for start in Field(problem, brief, problem.data).starts() if start.roles)
        steps = (climb.last for climb in climbs if climb)
        if (step := min(steps, key=lambda step: search.score(step, best.caution), default=None)) is not None:
            level = validation.level(validation.errors(step.candidate, validation.horizon(best)))
            if (ratio := np.exp((level - validation.level(errors)) / 2)) < _MUCH_BETTER:
                names = ", ".join(step.candidate.template.hidden)
                yield f"a state seems to be missing: with {names} the error falls to {ratio:.0%}; try --hidden auto"
