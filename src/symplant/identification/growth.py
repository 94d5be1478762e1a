"""Giving a structure hidden states, one move at a time."""

from collections.abc import Sequence
from functools import cached_property, partial

from symplant.base.workers import spread
from symplant.identification import hidden, moves
from symplant.identification.candidate import Candidate
from symplant.identification.exploration import FEW_STATES, RIVAL, Exploration
from symplant.identification.validation import HOPELESS, Entry

_MOST_MOVES = 4  # one after another
_RIVAL_MOVES = 3  # at each of those steps
_CLEAR = 10.0  # of the score: what a longer estimate of the same model can gain
_WORTHWHILE = 0.03  # in the logarithm of the error: what a hidden state has to gain in simulation


class Growth(Exploration):
    def _grown(self, entry: Entry) -> None:
        """Take the best move while one pays, or while the user wants more hidden states."""
        count, parents = self.brief.hidden_count, [entry]
        self.grown.append(entry)
        for _ in range(_MOST_MOVES if count is None else count):
            is_series = len(parents) > 1 and any(map(entry.candidate.is_series, entry.candidate.slots))
            if self._is_done(entry) and not (is_series and count is None):
                break
            is_short = len(entry.candidate.template.hidden) < (count or 0)
            promising = self._promising(entry, parents, is_short)
            found = self._developed(promising, rival=None if is_short else entry)
            found = [own for own in found if own.candidate.template.hidden]
            best, *others = self.validation.ranked(found + [entry] * (not is_short)) or [entry]
            is_first = not entry.candidate.template.hidden
            if is_first and count is None and not best.is_adequate and self._is_overtaken(best):
                break
            if best is entry or not (
                is_short or is_first or best.is_adequate or self.validation.shortfall(best, entry) < -_WORTHWHILE
            ):
                # A state that only makes the errors of one step whiter is no part of the machine.
                self.entries = [own for own in self.entries if own not in found]
                break
            near = [
                own
                for own in others[:1]
                if own is not entry and (best.is_adequate or self.validation.shortfall(own, best) < RIVAL)
            ]
            entry = self._retimed(self._trimmed(best, entry))
            parents = [entry, *near * (len(entry.candidate.template.hidden) == 1)]

    def _promising(self, entry: Entry, parents: Sequence[Entry], is_short: bool) -> list[Candidate]:
        """The moves that get a selection of their own. `is_short` says that the user wants more hidden states.

        A first slope or lag always does. Any other has to gain with the terms as they are, and where the model is
        wrong anyway it has to gain in simulation, since any further state makes the errors of one step whiter.
        """
        problem, count, delays = self.problem, self.brief.hidden_count, self.brief.delays
        firsts = list(moves.first_moves(problem, entry.final, count is not None, delays))
        firsts = [start for start in firsts if not (self._is_far_off(entry) and _adds_limit(start, entry))]
        others = [start for parent in parents for start in moves.further_moves(problem, parent.final, delays)]
        starts = [start for start in firsts + others if count is None or len(start.template.hidden) <= count]
        certain = starts if is_short else [] if entry.candidate.template.hidden else firsts
        tried = certain if self._is_far_off(entry) and entry.final is not entry.fit else starts
        fits = dict(zip(tried, spread(self._timed, tried, self.brief.settings.jobs), strict=True))
        bar, is_wrong = max(self._score(own.fit) for own in parents) - _CLEAR, entry.final is not entry.fit
        gaining = [
            fit
            for start, fit in fits.items()
            if fit and (start in certain or (self._score(fit) < bar and (fit.is_white or not is_wrong)))
        ]
        # A lag behind a limit has to beat the plain lag and the slope.
        gaining = sorted(gaining, key=self._score)
        promising = [fit.candidate for fit in gaining if fit is gaining[0] or not _adds_limit(fit.candidate, entry)][
            :_RIVAL_MOVES
        ]
        uncertain = [start for start in starts if start not in certain]
        return promising + (self._better_in_simulation(uncertain, entry) if is_wrong else [])

    def _better_in_simulation(self, starts: Sequence[Candidate], entry: Entry) -> list[Candidate]:
        """The start that simulates best, if it beats the entry. A wrong model's likelihood can lead away from it."""
        validation = self.validation
        found = spread(partial(validation.in_simulation, entry.fit), starts, self.brief.settings.jobs)
        entries = (Entry(entry.fit, own[0]) for own in found if own)
        better = validation.ranked(own for own in entries if validation.shortfall(own, entry) < -_WORTHWHILE)
        return [own.candidate for own in better[:1]]

    def _trimmed(self, entry: Entry, parent: Entry) -> Entry:
        """A move gives several states a slope, or several inputs a lag, of which only some may need it."""
        added = [name for name in entry.candidate.template.hidden if name not in parent.candidate.template.hidden]
        speeds = hidden.speeds_of(entry.candidate)
        if len(added) < 2 or self.problem.deadline.is_past():
            return entry
        if sloped := [name for name, speed in speeds.items() if speed in added and name in self.problem.data.states]:
            fewer = (hidden.with_slopes(parent.fit.candidate, [name], self.problem.data) for name in sloped)
            return self._best([entry, *self._developed(fewer, rival=entry)]) or entry
        for name in added:
            shorter = hidden.without_lag(entry.candidate, name)
            if shorter is not entry.candidate and (found := self.validation.settled(shorter, entry)):
                self.entries.append(found)
                entry = self._best([entry, found]) or entry
        return entry

    @cached_property
    def _through_outputs(self) -> Entry | None:
        problem = self.problem
        is_unlikely = len(problem.data.states) > FEW_STATES or problem.data.periods or self.pairs is not None
        if self.brief.hidden_count == 0 or problem.priors.statements or is_unlikely:
            return None
        found = self._developed(moves.seen_through_outputs(problem, self._start), rival=self.best)
        # One of them has no disturbances, so only their simulations can be compared.
        best = self._best(found)
        return next((own for own in found if best and self.validation.shortfall(own, best) < -RIVAL), best)

    def _is_overtaken(self, entry: Entry) -> bool:
        """Growing the wrong structure takes long, so a bent sensor that is as good with fewer states goes first."""
        sensed, validation = self._through_outputs, self.validation
        if sensed is None or sensed in self.grown:
            return False
        if sensed.candidate.system.is_linear or validation.shortfall(sensed, entry) >= RIVAL:
            return False
        self._grown(sensed)
        return self._is_done(best := self.best) or (best is not None and validation.shortfall(entry, best) > HOPELESS)


def _adds_limit(candidate: Candidate, parent: Entry) -> bool:
    lags = hidden.lags_of(candidate)
    return any(source.args and name not in parent.candidate.template.hidden for name, source in lags.items())
