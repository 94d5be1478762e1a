"""The order in which structures are tried: the plainest first, and others only while none explains the log."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from symplant.base.workers import spread
from symplant.identification import hidden, history, moves, parts
from symplant.identification.blocks import best_cascade
from symplant.identification.candidate import Candidate
from symplant.identification.criterion import CAUTION
from symplant.identification.exploration import FEW_STATES, RIVAL
from symplant.identification.growth import Growth
from symplant.identification.linear_terms import linear_twin
from symplant.identification.mechanisms import coupled
from symplant.identification.proposals import proposed, weak_form
from symplant.identification.quotients import open_equations, other_forms
from symplant.identification.stops import with_end_stops
from symplant.identification.subspace import best_modes, poles_of
from symplant.identification.validation import HOPELESS, Entry
from symplant.statespace.mechanics import MOST_COUPLED

_FEW_SIGNALS = 5  # among more modes, a search for terms takes longer than all else
_MANY_STATES = 6  # a machine with more is taken apart from the start
_LEAST_WINDOWS = 30


class Structures(Growth):
    def explore(self) -> list[Entry]:
        brief, count = self.brief, len(self.problem.data.states)
        first, continuous = self._start, self._start.template.continuous
        can_part = self._can_part
        if can_part and (count > _MANY_STATES or first.menus):
            self._in_parts(first)
        elif (plain := self._plain(first)) and not self._is_done(plain := self._reformed(plain)):
            if can_part and not plain.candidate.is_coupled:
                self._in_parts(first)
                self._with_shared_lags(plain)
            else:
                self._grown(self._retimed(plain))
        best = self.best_so_far
        if not self._is_done(best) and not (best and (best.candidate.is_coupled or first.menus)):
            rivals: list[Callable[[], None]] = []
            if self.pairs is None:
                rivals += [partial(self._grown_if_near, self._through_outputs), partial(self._modes, first)]
            if brief.allows_discrete and (continuous or not brief.orders):
                rivals.append(partial(self._in_parts, self._first(False)) if can_part else self._difference_equations)
            spread(lambda rival: rival(), rivals, brief.settings.jobs)
        if (best := self.best) is not None:
            self._finished(best)
        return self.wanted()

    def _plain(self, first: Candidate) -> Entry | None:
        """Equations of the measured states alone: as they are, and with the dead times and end stops that show."""
        free, first = (
            first,
            parts.with_kinematics(first, self._pairs if not self.brief.start else {}, self.problem.data),
        )
        starts, brief = [first], self.brief
        if (first.template.continuous or not brief.orders) and not brief.start:
            moved = {name: own for name, own in self._dead_times.items() if own != brief.delays.get(name, 0)}
            starts += [history.delayed(first, moved)] * bool(moved)
        if (best := self._best(self._developed(starts))) is None:
            return None
        if self._is_done(best := self._best([best, self._between_samples(best)]) or best):
            return best
        if first is not free and self.pairs is None and not best.fit.is_white:
            # A position's rate is its speed, unless the log plainly says otherwise.
            other = self.validation.develop(free)
            if other and other.fit.is_white:
                self.entries.append(other)
                best = self._best([best, other]) or best
        stopped = with_end_stops(best.fit.candidate, self.problem.data)
        return best if stopped is best.fit.candidate else self._best([best, *self._developed([stopped])])

    def _reformed(self, entry: Entry, again: bool = True) -> Entry:
        """With quotients and inner constants, unless plain terms explain the log and look like no series."""
        candidate = entry.fit.candidate
        names = [name for name in open_equations(candidate) if not entry.is_adequate or candidate.is_series(name)]
        is_stepwise = not candidate.template.continuous and (candidate.memory or self.pairs is not None)
        if not names or is_stepwise or self.problem.deadline.is_past():
            return entry
        weak = weak_form(self.problem, entry.fit)
        if len(weak) < _LEAST_WINDOWS:
            return entry
        pairs = {
            name: speed for name, speed in hidden.speeds_of(candidate).items() if speed in open_equations(candidate)
        }
        if 1 < len(set(pairs.values())) == len(pairs) <= MOST_COUPLED:
            start = parts.with_kinematics(candidate, pairs, self.problem.data)
            bodies = filter(None, [coupled(self.problem, weak, start, pairs)])
            if (best := self._best([entry, *self._developed(bodies, rival=entry)])) not in (entry, None):
                return best or entry
        caution = 0.0 if any(map(candidate.is_series, names)) else 1.0 if entry.fit.is_white else CAUTION * len(names)
        if self._is_far_off(entry):
            return entry
        starts = other_forms(self.problem, weak, candidate, names, caution)
        best = self._best([entry, *self._developed(starts, rival=entry)]) or entry
        # Each form is tried alone, so another may still be written as a series.
        is_unfinished = best is not entry and again and any(map(best.candidate.is_series, names))
        return self._reformed(best, again=False) if is_unfinished else best

    def _in_parts(self, first: Candidate) -> None:
        continuous, brief = first.template.continuous, self.brief
        pairs = parts.kinematic_pairs(self.problem.data, self._courses)
        settings = (
            replace(brief.settings, hidden=0) if not continuous and brief.hidden_count is None else brief.settings
        )
        brief = replace(brief, settings=settings, allows_continuous=continuous, allows_discrete=not continuous)

        def searched(group: tuple[str, ...]) -> Entry | None:
            validation = self.validation.on(parts.part_of(self.problem, group, self._courses, continuous))
            own = Structures(validation, brief, {name: pairs[name] for name in group if pairs.get(name) in group})
            own.explore()
            return own.best

        groups = parts.groups_of(
            [name for name in first.template.states if first.offered.get(name) and name not in first.menus], pairs
        )
        found = list(filter(None, spread(searched, groups, brief.settings.jobs)))
        entry = self.validation.joined(parts.joined(first, [own.candidate for own in found]), found)
        if entry is not None:
            self.entries.append(entry)
            self.joined.append(entry)

    def _with_shared_lags(self, plain: Entry) -> None:
        """Each part chooses between a slope and a lag on its own, although one lag may serve them all."""
        has_lags = any(hidden.lags_of(entry.candidate) for entry in self.joined)
        if has_lags and len(self.problem.data.states) <= FEW_STATES + 1:
            starts = moves.first_moves(self.problem, plain.final, False, self.brief.delays)
            fits = spread(self._timed, [own for own in starts if hidden.lags_of(own)], self.brief.settings.jobs)
            self._developed(fit.candidate for fit in sorted(filter(None, fits), key=self._score)[:1])

    def _grown_if_near(self, entry: Entry | None) -> None:
        best = self.best_so_far
        if entry and entry not in self.grown and (best is None or self.validation.shortfall(entry, best) < RIVAL):
            self._grown(entry)

    def _modes(self, first: Candidate) -> None:
        """The linear model that predicts best, and that as a start for nonlinear terms."""
        problem, count, best = self.problem, self.brief.hidden_count, self.best_so_far
        is_unlikely = len(problem.data.states) > FEW_STATES or problem.data.periods
        if count == 0 or problem.priors.statements or (count is None and is_unlikely):
            return
        modes = best_modes(problem, first, count)
        found = self._best(self._developed([modes.candidate] if modes else [], rival=best))
        if modes is None or found is None or self._is_done(found):
            return
        shortfall = 0.0 if best is None else self.validation.shortfall(found, best)
        # Either the best model leaves much unexplained and the linear one is near it, or it has found a strong curve.
        may_have_curve = shortfall > RIVAL if best and best.fit.is_white else shortfall < HOPELESS
        is_chain = len(problem.data.names) == 2 and first.template.continuous and not problem.is_closed_loop
        if is_chain and count is None and may_have_curve:
            bar = self.validation.free_run_error(found.final)
            cascade = best_cascade(problem, first, poles_of(modes), bar, self.brief.settings.jobs)
            self._developed([cascade.candidate] if cascade else [], rival=best)
        if len(problem.data.states) == 1 and shortfall < RIVAL:
            self._developed([replace(found.fit.candidate, is_linear=False)], rival=found)

    @cached_property
    def best_so_far(self) -> Entry | None:
        """Before the rivals, which run side by side and must not depend on each other."""
        return self.best

    def _difference_equations(self) -> None:
        problem, data = self.problem, self.problem.data
        first = with_end_stops(self._first(False), data)
        longest, starts = history.linear_order(data, self._dead_times), [first] * self.brief.allows_continuous
        is_rival = self.pairs is not None and self.brief.settings.is_form_open
        for order in [min(longest, 3)] if is_rival else dict.fromkeys([2, min(longest, 4), longest]):
            spans = history.input_spans(order, self._dead_times, problem.loops, self.brief.delays)
            starts.append(history.with_history(first, dict.fromkeys(data.states, order), spans))
        self._developed(
            [*starts, *[replace(starts[-1], is_linear=True)] * (self.pairs is None)], rival=self.best_so_far
        )

    def _finished(self, entry: Entry) -> None:
        """The best structure gets the symbolic search's terms, and a linear twin."""
        if entry.candidate.template.hidden:
            entry = self._best([entry, self._between_samples(entry)]) or entry
        if entry.candidate.template.hidden and not entry.candidate.template.outputs and entry not in self.joined:
            entry = self._reformed(entry)
        searches = entry not in self.joined and (self.pairs is None or entry.candidate.template.continuous)
        is_modal, count = "mode" in entry.candidate.template.hidden, len(entry.candidate.template.signals)
        searches &= not is_modal or (len(self.problem.data.states) == 1 and count <= _FEW_SIGNALS)
        starts, spares = (
            proposed(self.problem, entry.fit, entry.is_adequate, self.brief.settings) if searches else ([], [])
        )
        starts = starts[self._is_far_off(entry) :]
        if self.pairs is None and not any(own.candidate.is_linear and own.is_adequate for own in self.entries):
            twin = linear_twin(entry.fit, self.problem.data, bool(self.problem.priors.statements))
            plain = replace(self.brief.first(self.problem, twin.template.continuous), is_linear=True)
            starts += [own for own in (twin, plain)[entry in self.joined :] if own.system.is_linear][:1]
        self._developed(starts, spares)
        best, physical = self.best, self.best_so_far
        may_drift = self.brief.hidden_count is None and self.pairs is None and not self.problem.is_closed_loop
        if best and physical and may_drift and len(self.problem.data.states) <= FEW_STATES and not self._is_done(best):
            is_near = self.validation.shortfall(physical, best) < RIVAL
            self._developed(moves.drifting(self.problem, physical.final) if is_near else [], rival=physical)
