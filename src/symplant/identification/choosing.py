"""From a log to the structure that is returned: race the starts, choose among what they reach, and tidy the choice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.estimation.optimiser import Effort
from symplant.identification import states
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate
from symplant.identification.climbing import Climb, Search, Step
from symplant.identification.conservation import laws_of
from symplant.identification.constraints import Priors
from symplant.identification.edits.removals import without_loads
from symplant.identification.flows import with_laws
from symplant.identification.problem import AS_IT_IS, Fit, with_large_errors
from symplant.identification.racing import caution_of, raced
from symplant.identification.starts.field import Field
from symplant.identification.uncentring import uncentred
from symplant.identification.validation import Validation
from symplant.priors.laws import Law

# The work of each stage, at an effort of 1.
_ON_LIKELIHOOD, _IN_SIMULATION, _FOR_TIDYING = 4.0, 2.5, 1.0
_MEMORY_SHARE = 1 / 12  # of the log
_NOISE_ONLY = Effort(10, 2.0)
_FINALISTS = 12
_SMALL_LOAD = 0.1  # of a signal's deviation: a load that moves it further may stand for what the equations lack
_CLEARLY = 0.25  # in the logarithm of the squared errors: a difference that no slow disturbance is likely to make


class Choice(NamedTuple):
    fit: Fit  # in plain terms, on the errors that it was chosen by
    search: Search
    climbs: list[Climb]  # all that raced on those errors
    laws: list[Law]  # that it keeps
    noticed: list[Law]  # those of them that no prior states


@dataclass(frozen=True)
class Chooser:
    validation: Validation
    brief: Brief

    @cached_property
    def _starts(self) -> list[Candidate]:
        return Field(self.validation.problem, self.brief).starts()

    @cached_property
    def _on_likelihood(self) -> Search:
        """Priors come in afterwards, so one that holds anyway changes nothing."""
        problem = replace(self.validation.problem, priors=Priors())
        return Search(replace(self.validation, problem=problem), self.brief, problem.likelihood)

    def _raced(self, search: Search, starts: Iterable[Candidate | None], budget: float) -> list[Climb]:
        settings = self.brief.settings
        return raced(search, list(filter(None, starts)), np.inf if settings.seconds else budget * settings.effort)

    def choice(self) -> Choice | None:
        if not (climbs := self._raced(self._on_likelihood, self._starts, _ON_LIKELIHOOD)):
            return None
        choices = (self._tidied(*finalist) for finalist in self._finalists(climbs))
        return next((choice for choice in choices if choice is not None), None)

    def _finalists(self, climbs: list[Climb]) -> Iterator[tuple[Search, list[Climb], Step]]:
        """The best first. Unless the leader explains the log it is known to be wrong, and what matters is how a model
        simulates. So the race goes on under a slow filter."""
        search, leader, data = self._on_likelihood, climbs[0].last, self.validation.problem.data
        fit = None if leader.is_adequate and not leader.candidate.loads else search.problem.as_it_is(leader.candidate, search.criterion)
        if fit is not None and not search.problem.deadline.is_past():
            longest = min(_MEMORY_SHARE * len(data), np.max(np.subtract(*data.stretches[::-1])))
            slow = replace(search.criterion, memory=max(self.validation.usual_horizon, int(longest)))
            yield from self._better_in_simulation(fit, replace(search, criterion=slow), climbs)
        yield from ((search, climbs, climb.last) for climb in climbs)

    def slowed(self, candidate: Candidate) -> Candidate:
        """As a start for a slow filter, which has no use for loads."""
        return with_large_errors(without_loads(candidate), self.validation.problem.data)

    def _better_in_simulation(self, leader: Fit, slow: Search, climbs: list[Climb]) -> Iterator[tuple[Search, list[Climb], Step]]:
        """By their held-out scores.

        Where the leader's errors are white, the likelihood has vouched for its terms, and what it leaves in a simulation
        may be a slow disturbance. Chance lets any rival fit a part of that, so one has to be clearly better.
        """
        held = slow.problem.with_noise_alone(self.slowed(leader.candidate), slow.criterion, Effort(2, 1.0))
        bar = np.inf
        if held is not None and leader.is_white:
            counts = held.predictions.is_scored.sum(axis=0)
            bar = held.cost - _CLEARLY * counts.sum()
            if counts @ (1 + np.log([leader.estimate.noise.sensor[name] for name in slow.problem.data.states])) > bar:
                return  # the sensors' noise alone leaves more
            shares = np.sqrt(np.mean(held.predictions.errors**2, axis=0)) / slow.problem.data.deviations
            if leader.is_adequate and shares.max() < _SMALL_LOAD:
                return
        starts = [climb.last for climb in climbs[:2]] + [climb.path[0] for climb in climbs] + [*filter(None, [last_linear(climbs)])]
        starts = list({id(step): step for step in starts}.values())
        if not (rivals := self._raced(slow, [self.slowed(step.candidate) for step in starts], _IN_SIMULATION)):
            return
        caution, is_stable = caution_of(rivals), self.validation.runs_freely(leader)
        steps = (step for climb in rivals for step in climb.path if step.cost + step.optimism < bar)
        for step in sorted(steps, key=lambda step: slow.score(step, caution) + step.optimism)[:_FINALISTS]:
            fit = slow.problem.as_it_is(step.candidate, slow.criterion)
            if fit is not None and (self.validation.runs_freely(fit) or not is_stable):
                yield slow, rivals, step

    def _tidied(self, free: Search, climbs: list[Climb], step: Step) -> Choice | None:
        """In the signals' own zeros, without the terms that those make needless, and within the priors and the laws."""
        problem, library = self.validation.problem, self.validation.problem.library
        search, (stated, noticed) = replace(free, validation=self.validation), laws_of(problem)
        fit = (
            self._best_from(free, [uncentred(step.candidate, library)])
            if step.candidate.is_centred
            else free.problem.as_it_is(step.candidate, free.criterion)
        )
        starts = [fit.candidate] if fit else []
        if fit is None or stated or noticed or problem.priors.has_soft or self._breaks_priors(fit):
            starts += [uncentred(climb.last.candidate, library) for climb in climbs[:2] if climb.last is not step]
            starts += [self.slowed(self._starts[0]) if free.criterion.memory else self._starts[0]]
            if problem.priors.statements and (
                stated or problem.priors.has_soft or fit is None or self._breaks_priors(fit)
            ):
                fit = self._best_from(search, [with_laws(start, stated) if stated else start for start in starts])
        if fit is None or not self.brief.admits(fit.candidate, library):
            return None
        kept = self._best_from(search, [with_laws(start, stated + noticed) for start in starts]) if noticed else None
        if kept is not None and kept.cost < fit.cost + _CLEARLY * fit.predictions.is_scored.sum():
            return Choice(kept, search, climbs, stated + noticed, noticed)
        return Choice(fit, search, climbs, stated, [])

    def _breaks_priors(self, fit: Fit) -> bool:
        return bool(self.validation.problem.priors.check(fit.estimate.system.numeric, fit.estimate.noise.usual).broken)

    def _best_from(self, search: Search, starts: Sequence[Candidate | None]) -> Fit | None:
        climbs = self._raced(search, starts, _FOR_TIDYING * len(starts))
        return search.problem.fit(climbs[0].last.candidate, search.criterion, AS_IT_IS) if climbs else None


def last_linear(climbs: Iterable[Climb]) -> Step | None:
    steps = (step for climb in climbs for step in climb.path if step.candidate.system.is_linear)
    return min(steps, key=lambda step: step.cost, default=None)


def tracked(validation: Validation, fit: Fit) -> Fit:
    """With the same constants, and the noise of the largest likelihood."""
    if not fit.criterion.memory:
        return fit
    problem = validation.problem
    candidate = replace(fit.candidate, noise=states.loosened(fit.candidate, problem.data, fit.courses))
    return problem.with_noise_alone(candidate, problem.likelihood, _NOISE_ONLY) or fit
