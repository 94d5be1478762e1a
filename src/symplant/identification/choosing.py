"""From a log to the structure that is returned: race the starts, choose among what they reach, and tidy the choice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, dropwhile
from typing import NamedTuple

import numpy as np

from symplant.base.lookahead import Lookahead
from symplant.base.workers import spread
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate
from symplant.identification.climbing import Climb, Search, Step, step_of
from symplant.identification.conservation import laws_of
from symplant.identification.constraints import Priors
from symplant.identification.edits.removals import without_loads
from symplant.identification.flows import with_laws
from symplant.identification.judging import Judge
from symplant.identification.problem import AS_IT_IS, ROUGH, Fit, with_large_errors
from symplant.identification.racing import raced
from symplant.identification.simplifying import plainest, sharpened, thinned
from symplant.identification.starts.field import Field
from symplant.identification.uncentring import uncentred
from symplant.identification.validation import Validation
from symplant.priors.laws import Law

# The work of each stage, at an effort of 1.
_ON_LIKELIHOOD, _IN_SIMULATION, _FOR_SIMPLIFYING, _FOR_TIDYING = 4.5, 2.5, 1.5, 1.0
_FINALISTS, _RIVALS = 4, 2
_SMALL_LOAD = 0.1  # of a signal's deviation: a load that moves it further may stand for what the equations lack
_ALIKE = 0.05
_BY_CHANCE = 10.0  # of -2 log likelihood: what the best of a search's many edits gains on noise alone
_CLEARLY = 0.25  # in the logarithm of the squared errors: a difference that no slow disturbance is likely to make


class Choice(NamedTuple):
    fit: Fit  # in plain terms, on the errors that it was chosen by
    search: Search
    climbs: list[Climb]  # all that raced on those errors
    laws: list[Law]  # that it keeps
    noticed: list[Law]  # those of them that no prior states
    judge: Judge | None  # if simulations have had a say


class _Finalist(NamedTuple):
    search: Search
    climbs: list[Climb]
    step: Step
    judge: Judge | None = None  # if simulations have had a say

    def fit(self) -> Fit | None:
        """In plain terms, as it would be returned."""
        problem = self.search.problem
        return problem.as_it_is(uncentred(self.step.candidate, problem.library), self.search.criterion)


def choice_of(validation: Validation, whole: Validation, brief: Brief) -> Choice | None:
    """`whole` is on the log that the search has an excerpt of."""
    with Lookahead[Climb](brief.settings.jobs, Climb.__module__) as lookahead:
        return Chooser(validation, whole, brief, lookahead).choice()


@dataclass(frozen=True)
class Chooser:
    validation: Validation
    whole: Validation
    brief: Brief
    lookahead: Lookahead[Climb]

    @cached_property
    def _starts(self) -> list[Candidate]:
        return Field(self.validation.problem, self.brief, self.whole.problem.data).starts()

    @cached_property
    def _on_likelihood(self) -> Search:
        """Priors come in afterwards, so one that holds anyway changes nothing."""
        problem = replace(self.validation.problem, priors=Priors())
        return Search(replace(self.validation, problem=problem), self.brief, problem.likelihood)

    def _budget(self, work: float) -> float:
        settings, states = self.brief.settings, self.validation.problem.data.states
        return np.inf if settings.seconds else work * settings.effort * max(len(states) / 2, 1.0) ** 0.5

    def _raced(self, search: Search, starts: Iterable[Candidate | None], work: float) -> list[Climb]:
        return raced(search, list(filter(None, starts)), self._budget(work), self.lookahead)

    def choice(self) -> Choice | None:
        search = self._on_likelihood
        climbs = self._raced(search, self._starts, _ON_LIKELIHOOD)
        if not (climbs := list(dropwhile(lambda climb: _Finalist(search, [], climb.last).fit() is None, climbs))):
            return None
        finalists = chain(self._in_simulation(climbs), (_Finalist(search, climbs, climb.last) for climb in climbs))
        return next(filter(None, map(self._tidied, finalists)), None)

    def slowed(self, candidate: Candidate) -> Candidate:
        """As a start for a slow filter, which has no use for loads."""
        return with_large_errors(without_loads(candidate), self.validation.problem.data)

    def _in_simulation(self, climbs: list[Climb]) -> list[_Finalist]:
        """The best first. Unless the leader explains the log it is known to be wrong, and what matters is how a model
        simulates. So the race goes on under a slow filter, and long simulations judge what both races have reached."""
        search, leader = self._on_likelihood, climbs[0].last
        if search.problem.deadline.is_past():
            return []
        if (fit := search.problem.as_it_is(leader.candidate, search.criterion)) is None:
            return []
        is_sound = search.problem.is_closed_loop or not search.validation.blows_up(fit)
        if leader.is_adequate and is_sound and not leader.candidate.loads:
            return []
        bar = leader.cost + _CLEARLY * fit.predictions.is_scored.sum()
        alike = [climb.last.candidate for climb in climbs[1:] if climb.last.cost < bar and not fit.is_white]
        fits = (search.problem.as_it_is(candidate, search.criterion) for candidate in alike)
        # An estimate can push a faint pole of the largest linear start over the edge, so that also runs as it came.
        untouched = search.problem.with_noise_alone(self._starts[-1], search.criterion, ROUGH)
        judge = Judge.for_plant(search, self.whole, fit, filter(None, fits), untouched)
        if leader.is_adequate and (judge.largest_share(fit) < _SMALL_LOAD or not (is_sound or judge.is_stable)):
            return []
        slow = replace(search, criterion=replace(search.criterion, memory=judge.memory))
        kept = _best_steps(climbs, 2)
        starts = {id(step): self.slowed(step.candidate) for step in kept + [climb.path[0] for climb in climbs]}
        # If the errors are disturbances and a controller answers to them, a slow filter would learn its inverse.
        is_biased = fit.is_white and search.problem.is_closed_loop
        kept = [step for step in kept if step.cost < bar or not is_biased]
        kept += [step_of(untouched)] if untouched and not is_biased else []
        rivals = [] if is_biased else self._raced(slow, starts.values(), _IN_SIMULATION)
        steps = _best_steps(rivals, _FINALISTS)
        if steps and (polished := self._polished(_Finalist(slow, rivals, steps[0], judge))) is not None:
            steps[0] = step_of(polished)
        finalists = [_Finalist(search, climbs, step, judge) for step in kept]
        finalists += [_Finalist(slow, rivals, step, judge) for step in steps]
        # The likelihood fits less of a simulation's errors by chance than the slow filter does.
        fitted = np.median([step.optimism for step in steps] or [0.0]) / 2

        def loss(finalist: _Finalist) -> float:
            return judge.loss(finalist.fit(), finalist.step.optimism if finalist.search is slow else fitted)

        losses = spread(loss, finalists, self.brief.settings.jobs)
        # The likelihood has vouched for a leader with white errors. What it leaves in a simulation may be a slow
        # disturbance, of which chance lets any rival fit a part. Only an adequate leader shows that disturbance whole.
        witness = fit if leader.is_adequate else finalists[int(np.argmin(losses))].fit()
        if fit.is_white and witness is not None:
            losses[0] -= _CLEARLY + _BY_CHANCE / judge.independent_errors(search.problem.tracked(witness))
        return [finalists[place] for place in np.argsort(losses, kind="stable") if losses[place] < np.inf]

    def _polished(self, finalist: _Finalist) -> Fit | None:
        """In plain terms, without those that the signals' own zeros make needless; unless that simulates worse."""
        search, step = finalist.search, finalist.step
        others = [climb.last for climb in finalist.climbs if climb.last is not step and finalist.judge is None]
        candidates = [step.candidate, *[other.candidate for other in others if other.candidate.is_centred][:_RIVALS]]
        if not any(candidate.is_centred for candidate in candidates):
            return finalist.fit()
        search = search.within(step.caution)
        plain = plainest(search, candidates, step.caution, self._budget(_FOR_SIMPLIFYING))
        if search.criterion.memory:
            # Its race has taken the terms that it can tell from chance.
            polished = search.problem.fit(plain, search.criterion, ROUGH) if plain else None
        else:
            # Plain terms may take the place of several others. More of them would only lengthen a series.
            most = len(plain.system.parameters) if plain and step.is_adequate else np.inf
            polished = self._best_from(search, [plain], most)
        rough = finalist.fit()
        if polished is None or rough is None or finalist.judge is None:
            return polished or rough
        before, after = (finalist.judge.loss(fit, fit.optimism) for fit in (rough, polished))
        return polished if after < before + _ALIKE else rough

    def _tidied(self, finalist: _Finalist) -> Choice | None:
        """Polished, and within the priors and the laws."""
        problem, library = self.validation.problem, self.validation.problem.library
        (free, climbs, step, judge), fit = finalist, self._polished(finalist)
        if fit and judge and free.criterion.memory:
            fit = thinned(free.within(step.caution), judge, fit)
        search, (stated, noticed) = replace(free, validation=self.validation), laws_of(problem)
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
            return Choice(kept, search, climbs, stated + noticed, noticed, judge)
        return Choice(fit if judge else sharpened(search, fit), search, climbs, stated, [], judge)

    def _breaks_priors(self, fit: Fit) -> bool:
        return bool(self.validation.problem.priors.check(fit.estimate.system.numeric, fit.estimate.noise.usual).broken)

    def _best_from(self, search: Search, starts: Sequence[Candidate | None], most: float = np.inf) -> Fit | None:
        """With at `most` so many constants."""
        climbs = self._raced(search, starts, _FOR_TIDYING * len(starts))
        steps = [step for step in climbs[0].path if len(step.candidate.system.parameters) <= most] if climbs else []
        return search.problem.fit(steps[-1].candidate, search.criterion, AS_IT_IS) if steps else None


def _best_steps(climbs: Sequence[Climb], count: int) -> list[Step]:
    """The last of so many climbs, and the best linear one."""
    linear = (step for climb in climbs for step in climb.path if step.candidate.system.is_linear)
    steps = [climb.last for climb in climbs[:count]] + sorted(linear, key=lambda step: step.cost)[:1]
    return list({id(step): step for step in steps}.values())
