"""The one loop: screen all edits, estimate the best few, prune; until nothing pays."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symplant.estimation.optimiser import Effort
from symplant.identification import work
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate, Term
from symplant.identification.criterion import Criterion
from symplant.identification.edits.bases import in_slopes
from symplant.identification.edits.derived import Use
from symplant.identification.edits.evolved import evolved_terms
from symplant.identification.edits.insertions import EVERYWHERE, SENSOR, Insertions
from symplant.identification.edits.removals import other_curves, removals
from symplant.identification.edits.rewrites import rewrites
from symplant.identification.edits.screening import Screen
from symplant.identification.edits.selection import Proposal, Significance, best_of_each_kind, links_among, proposals
from symplant.identification.edits.survey import Survey
from symplant.identification.edits.terms import edits_of, readable_among, term_edits
from symplant.identification.penalty import Prices
from symplant.identification.problem import AS_IT_IS, Fit, Problem
from symplant.identification.proposals import proposed
from symplant.identification.states import closed
from symplant.identification.stops import with_end_stops
from symplant.identification.validation import Validation

FIRST, TRIAL = Effort(14, 2.0), Effort(10, 2.0)
_TRIALS, _MOST_TRIALS = 3, 7  # in a round; and while none has paid
_RIVAL = 0.5  # of the gain that was predicted for the best edit so far: one that promises less is not tried
_FOR_LINKS = 0.3  # of the gain that is predicted for the best edit
_SECOND_CHANCE = 2.0  # times the gain that was predicted for an edit that did not pay
_REWRITTEN_AT = 3  # the round by which the states are smooth enough, and before a series has grown
_NOTICED = 1.0  # of the score


class Step(NamedTuple):
    """A structure that a climb has reached."""

    candidate: Candidate
    cost: float
    caution: float
    is_adequate: bool
    optimism: float  # what cross-validation adds to the cost


@dataclass(frozen=True)
class Search:
    """All that a climb needs. It can be sent to another machine."""

    validation: Validation
    brief: Brief
    criterion: Criterion

    @property
    def problem(self) -> Problem:
        return self.validation.problem

    def within(self, caution: float) -> "Search":
        """A poor model's errors last longer. If that made its terms dearer, it would lose them and get poorer still."""
        return replace(self, criterion=replace(self.criterion, most_caution=min(caution, self.criterion.most_caution)))

    def prices(self, caution: float) -> Prices:
        return self.brief.prices(self.problem, self.criterion.readings / caution)

    def score(self, step: Step | Fit, caution: float) -> float:
        """The one score. docs/methods.md has it as a formula."""
        return step.cost + step.optimism + caution * self.prices(caution).of(step.candidate)


@dataclass(frozen=True, eq=False)
class Climb:
    path: tuple[Step, ...]
    pace: float = math.inf  # the gain of its last rounds
    is_over: bool = False
    refused: Mapping[Hashable, float] = field(default_factory=dict)  # the edits that did not pay, with their promises
    work: float = 0.0

    @property
    def last(self) -> Step:
        return self.path[-1]


def begun(search: Search, most_work: float, start: Candidate) -> Climb | None:
    climber = Climber(search, {}, most_work)
    fit = climber.estimated(start, FIRST) or climber.estimated(start, AS_IT_IS)
    return None if fit is None else Climb((step_of(fit),), work=climber.work)


def advanced(search: Search, rounds: int, most_work: float, climb: Climb) -> Climb:
    climber, path, first = Climber(search, dict(climb.refused), most_work), list(climb.path), climb.last
    fit = climber.estimated(first.candidate, AS_IT_IS)
    for _ in range(rounds):
        if fit is None or climber.is_spent or (fit := climber.improved(fit, len(path) == _REWRITTEN_AT)) is None:
            break
        path.append(step_of(fit))
    pace = search.score(first, path[-1].caution) - search.score(path[-1], path[-1].caution)
    return Climb(
        tuple(path),
        pace,
        fit is None and not search.problem.deadline.is_past(),
        climber.refused,
        climb.work + climber.work,
    )


def pruned(search: Search, fit: Fit) -> Fit:
    return Climber(search, {}).pruned(fit)


def step_of(fit: Fit) -> Step:
    return Step(fit.candidate, fit.cost, fit.caution, not fit.criterion.memory and fit.is_adequate, fit.optimism)


@dataclass
class Climber:
    """It counts its work, and remembers the edits that did not pay."""

    search: Search
    refused: dict[Hashable, float]
    most_work: float = math.inf
    work: float = 0.0

    def estimated(self, candidate: Candidate, effort: Effort) -> Fit | None:
        """With no more steps than are left of the work, but with one at least."""
        problem, before = self.search.problem, work.meter.reading
        left = min(self.most_work - self.work, problem.deadline.seconds_left) / work.of_step(
            candidate, len(problem.data)
        )
        found = problem.fit(
            candidate, self.search.criterion, effort._replace(steps=int(min(effort.steps, max(left, 1))))
        )
        self.work += round(work.meter.reading - before, 6)  # the last digits depend on what the thread did before
        return found

    @property
    def is_spent(self) -> bool:
        return self.work >= self.most_work or self.search.problem.deadline.is_past()

    def improved(self, fit: Fit, is_due_for_rewrites: bool = False) -> Fit | None:
        """After one round. None if nothing pays.

        A term in `rate(x) = v` only changes what v means, so those are tried once the others have had their turn.
        """
        problem, prices, spares = self.search.problem, self.search.prices(fit.caution), self.search.brief.earlier
        if is_due_for_rewrites and (rewritten := self._first_of(fit, self._rewrites(fit))) is not None:
            return self.pruned(rewritten)
        survey = Survey(fit, problem.library, defining := closed(fit.candidate))
        linear, others = self._proposals(survey, prices, spares)
        better = self._best_of(fit, linear) or self._best_of(fit, others)
        if self.is_spent:
            return better
        if better is None and defining and not fit.is_adequate:
            better = self._best_of(fit, self._proposals(Survey(fit, problem.library), prices, spares)[1])
        better = better or self._converged(fit) or self._first_of(fit, self._reconsiderations(survey, prices))
        return self.pruned(better) if better else self._in_other_states(fit)

    def _in_other_states(self, fit: Fit) -> Fit | None:
        """Terms cancel there, so such a rival is pruned before it is compared."""
        bar = self.search.score(fit, fit.caution) - _NOTICED
        for candidate in () if fit.candidate.is_centred else in_slopes(fit):
            rival = self.estimated(candidate, FIRST)
            if rival is not None and self.search.score(rival := self.pruned(rival), fit.caution) < bar:
                return rival
        return None

    def _proposals(
        self, survey: Survey, prices: Prices, spares: Iterable[Term]
    ) -> tuple[list[Proposal], list[Proposal]]:
        """Those that come first, and all, the best first.

        A curve can stand in for a missing link and is then hard to undo. So links that promise enough come first.
        """
        problem, brief, fit, screen = self.search.problem, self.search.brief, survey.fit, Screen(survey)
        insertions = Insertions(
            survey, screen, prices, brief.open_delays(problem, fit.candidate), brief.room(fit.candidate)
        )
        edits = term_edits(survey, screen, prices, problem.priors, list(spares)) + insertions.edits()
        gram, most = screen.gram(edits) if edits else np.zeros((0, 0)), problem.library.grammar.terms
        found = proposals(fit, prices, edits, gram, most) if edits else []
        links = links_among(fit, prices, edits, gram) if found and fit.candidate.is_centred else []
        if not self.search.criterion.memory and brief.hidden_count is None:
            loads = sorted(insertions.loads(), key=lambda load: -load[0])[:2]
            found += [Proposal(gain, key, partial(make, fit.candidate)) for gain, key, make in loads if gain > 0]
        self.work += work.of_screening(fit.candidate, len(problem.data))
        links, found = (
            sorted((each for each in kind if self._is_fresh(each)), key=lambda each: -each.gain)
            for kind in (links, found)
        )
        return [link for link in links[:1] if found and _FOR_LINKS * found[0].gain < link.gain], found

    def _is_fresh(self, proposal: Proposal) -> bool:
        return proposal.gain > _SECOND_CHANCE * self.refused.get(proposal.key, 0.0)

    def _best_of(self, fit: Fit, found: Iterable[Proposal]) -> Fit | None:
        best, promise = fit, 0.0
        for count, proposal in enumerate(found):
            if count >= (_MOST_TRIALS if best is fit else _TRIALS) or proposal.gain < _RIVAL * promise:
                break
            if (rival := self._better(proposal.make(), best, fit)) is not None:
                gain = self.search.score(fit, fit.caution) - self.search.score(rival, fit.caution)
                best, promise = rival, min(proposal.gain, gain)
            elif best is fit:
                self.refused[proposal.key] = proposal.gain
        return None if best is fit else best

    def _first_of(self, fit: Fit, candidates: Iterable[Candidate]) -> Fit | None:
        for candidate in candidates:
            if (key := _form_of(candidate)) not in self.refused:
                if (better := self._better(candidate, fit, fit)) is not None:
                    return better
                self.refused[key] = math.inf
        return None

    def _better(self, candidate: Candidate, best: Fit, parent: Fit) -> Fit | None:
        """Its estimate, if that scores better than the best so far, and is no less safe to simulate than its parent."""
        search, caution = self.search, parent.caution
        if self.is_spent or search.brief.room(candidate) < 0 or candidate.is_nested:
            return None
        score = search.score(best, caution) - _NOTICED
        bar = score - caution * search.prices(caution).of(candidate)
        found = self.estimated(candidate, TRIAL._replace(tolerance=TRIAL.tolerance * caution, bar=bar))
        if found is None or not search.score(found, caution) < score:
            return None
        return found if self.is_as_safe(found, parent) else None

    def is_as_safe(self, fit: Fit, parent: Fit) -> bool:
        return self.search.validation.is_bounded(fit) or not self.search.validation.is_bounded(parent)

    def _converged(self, fit: Fit) -> Fit | None:
        """If the last estimate stopped short, further steps may gain what no edit can."""
        found = self.estimated(fit.candidate, FIRST._replace(tolerance=FIRST.tolerance * fit.caution))
        is_better = found is not None and found.cost < fit.cost - fit.caution * self.search.prices(fit.caution).constant
        return found if is_better and found and self.search.validation.is_bounded(found) else None

    def pruned(self, fit: Fit) -> Fit:
        """Without all the terms that do not seem to pay, or else without the weakest."""
        shorter = []
        for gain, make in Significance(fit).eliminations(self.search.prices(fit.caution)):
            if gain <= 0:
                break
            shorter.append(make)
        tried = (
            self._better(shorter[place - 1](), fit, fit)
            for place in dict.fromkeys([len(shorter), (len(shorter) + 1) // 2, 1])
            if shorter
        )
        return next(filter(None, tried), fit)

    def shortened(self, fit: Fit) -> Fit:
        """After all the removals that pay."""
        fit = self.pruned(fit)
        while (shorter := self._first_of(fit, removals(fit, self.search.prices(fit.caution)))) is not None:
            fit = self.pruned(shorter)
        return fit

    def curved(self, fit: Fit, source: frozenset[str]) -> list[Candidate]:
        """With a curve of these signals: the best of each shape, and the best first."""
        survey, prices = (
            Survey(fit, self.search.problem.library, closed(fit.candidate)),
            self.search.prices(fit.caution),
        )
        screen = Screen(survey)
        edits = Insertions(survey, screen, prices, {}, self.search.brief.room(fit.candidate)).curves_of(source)
        self.work += work.of_screening(fit.candidate, len(self.search.problem.data))
        places = (EVERYWHERE, Use.INSTEAD), (SENSOR, Use.INSTEAD)
        return best_of_each_kind(fit, edits, screen.gram(edits), *places) if edits else []

    def _reconsiderations(self, survey: Survey, prices: Prices) -> Iterator[Candidate]:
        """The edits that no screening can weigh, from the cheapest on."""
        fit, problem = survey.fit, self.search.problem
        yield from removals(fit, prices)
        if not fit.is_adequate and (stopped := with_end_stops(fit.candidate, problem.data, False)) is not fit.candidate:
            yield stopped
        if (key := ("rewritten", _form_of(fit.candidate))) not in self.refused:
            yield from self._rewrites(fit)
            if "evolved" not in self.refused:
                self.refused["evolved"] = math.inf
                yield from self._evolved(survey, prices)
            self.refused[key] = math.inf
        if fit.candidate.is_centred and not fit.is_adequate:
            yield from other_curves(survey, prices)

    def _evolved(self, survey: Survey, prices: Prices) -> Iterator[Candidate]:
        """By the symbolic search: whole equations, and then further terms."""
        fit, problem, settings, spares = survey.fit, self.search.problem, self.search.brief.settings, list[Term]()
        if self.search.criterion.memory:
            return  # among so many terms, some would fit a slow disturbance
        if not fit.candidate.is_centred:
            self.work += work.of_evolving(fit.candidate)
            formulas, spares = proposed(problem, fit, settings)
            yield from formulas
        if self.is_spent:
            return
        self.work += work.of_evolving(fit.candidate)
        screen = Screen(survey)
        spares = readable_among(survey, [*spares, *evolved_terms(survey, screen, settings)])
        if edits := edits_of(survey, prices, problem.priors, spares):
            found = proposals(fit, prices, edits, screen.gram(edits), problem.library.grammar.terms)
            yield from (proposal.make() for proposal in found[:_TRIALS])

    def _rewrites(self, fit: Fit) -> Iterator[Candidate]:
        if not (fit.candidate.is_centred or self.search.criterion.memory):
            self.work += work.of_evolving(fit.candidate)
            yield from rewrites(self.search.problem, fit)


def _form_of(candidate: Candidate) -> Hashable:
    """What stays the same when only its numbers change."""
    return candidate.template.right_sides, frozenset((*term[:2], term.is_fixed) for term in candidate.terms)
