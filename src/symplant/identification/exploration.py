"""What every step of the search for a structure shares: its start, the entries so far, and how one is added."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import spread
from symplant.estimation.gauss_newton import solved
from symplant.identification import hidden, history, parts
from symplant.identification.brief import Brief
from symplant.identification.candidate import Candidate, Term
from symplant.identification.known_terms import needs_difference_equations
from symplant.identification.mechanisms import with_drives
from symplant.identification.problem import BRISK, ROUGH, Fit, Problem
from symplant.identification.rigid_body import with_rigid_body
from symplant.identification.stops import without_false_overflows
from symplant.identification.validation import Entry, Validation
from symplant.identification.weak_form import WeakForm
from symplant.statespace.mechanics import MOST_COUPLED

_CLEARLY_OFF = 4.0  # standard errors
_MANY_SIGNALS = 6  # states and inputs
FEW_STATES = 2  # a machine with more is taken apart, and is not taken to be seen only through output functions
_MANY_STATES = 6  # a machine with more is taken apart from the start
RIVAL = 0.3  # in the logarithm of the error: a structure this near to the best one is worth growing


@dataclass
class Exploration:
    validation: Validation
    brief: Brief
    pairs: Mapping[str, str] | None = None  # in a part: its positions, each with its speed
    entries: list[Entry] = field(default_factory=list)
    joined: list[Entry] = field(default_factory=list)  # from parts, each of which has had its own search
    grown: list[Entry] = field(default_factory=list)  # those from which moves have been tried

    @property
    def problem(self) -> Problem:
        return self.validation.problem

    @property
    def best(self) -> Entry | None:
        return self._best(self.wanted())

    def wanted(self) -> list[Entry]:
        """Those with as many hidden states as were asked for, in an order that does not depend on the threads."""
        kept = [entry for entry in self.entries if self.brief.admits(entry.candidate)]
        return sorted(kept, key=lambda entry: (entry.candidate.system.size, entry.fit.cost, entry.final.cost))

    @property
    def _can_part(self) -> bool:
        is_whole = self.pairs is None and len(self.problem.data.states) > FEW_STATES
        return is_whole and self.brief.start is None and not self.brief.hidden_count

    @cached_property
    def _start(self) -> Candidate:
        is_stepwise = self.brief.allows_discrete and needs_difference_equations(self.problem.priors)
        return self._first(self.brief.allows_continuous and not is_stepwise)

    def _first(self, continuous: bool) -> Candidate:
        """With what a machine of many states plainly is: a rigid body, or an arm whose joints each have a drive."""
        problem, first = self.problem, self.brief.first(self.problem, continuous)
        if not continuous or self.brief.start or self.pairs is not None:
            return parts.with_kinematics(first, self.pairs or {}, problem.data)
        if first.template.quaternion:
            return with_rigid_body(problem, dict(zip(problem.data.states, self._courses.T, strict=True)), first)
        if len(problem.data.states) > _MANY_STATES and problem.is_closed_loop and len(self._pairs) > MOST_COUPLED:
            weak = WeakForm(
                problem.data, dict(zip(problem.data.states, self._courses.T, strict=True)), first.noise.sensor, True
            )
            return with_drives(problem, weak, parts.with_kinematics(first, self._pairs, problem.data), self._pairs)
        return first

    @cached_property
    def _pairs(self) -> dict[str, str]:
        data = self.problem.data
        return parts.kinematic_pairs(data, history.filled(data)) if self.pairs is None else dict(self.pairs)

    @cached_property
    def _dead_times(self) -> dict[str, int]:
        return history.dead_times(self.problem.data, self.problem.controls) | self.brief.delays

    @cached_property
    def _courses(self) -> Floats:
        columns = spread(partial(parts.smoothed, self.problem), self.problem.data.states, self.brief.settings.jobs)
        return np.column_stack(columns)

    def _is_far_off(self, entry: Entry) -> bool:
        """Whether a large machine's errors are not even white. Other terms then cost much time, and gain little."""
        return (
            len(self.problem.data.names) > _MANY_SIGNALS and not entry.fit.is_white and self.brief.settings.effort <= 1
        )

    def _is_done(self, entry: Entry | None) -> bool:
        if entry is None:
            return False
        is_complete = len(entry.candidate.template.hidden) >= (self.brief.hidden_count or 0)
        return self.problem.deadline.is_past() or (entry.is_adequate and is_complete)

    def _developed(
        self, starts: Iterable[Candidate], spares: Sequence[Term] = (), rival: Entry | None = None
    ) -> list[Entry]:
        def developed(start: Candidate) -> Entry | None:
            is_sketch = (
                self._can_part
                and len(start.template.states) > FEW_STATES + 1
                and not (start.is_coupled or start.is_linear or self.joined)
            )
            entry = self.validation.develop(
                start, () if start.is_linear else [*spares, *self.brief.earlier], rival, is_sketch
            )
            direct = entry and hidden.with_direct_sensors(without_false_overflows(entry.candidate), self.problem.data)
            return developed(direct) or entry if entry and direct and direct is not entry.candidate else entry

        found = list(filter(None, spread(developed, list(starts), self.brief.settings.jobs)))
        self.entries += found
        return found

    def _best(self, entries: Sequence[Entry | None]) -> Entry | None:
        return next(iter(self.validation.ranked(entries)), None)

    def _score(self, fit: Fit | None) -> float:
        return np.inf if fit is None else self.problem.score(fit, replace(self.problem.likelihood, caution=2.0))

    def _retimed(self, entry: Entry) -> Entry:
        if self.brief.orders and not entry.candidate.template.continuous:
            return entry
        fit = self._climbed(entry.fit)
        return entry if fit is entry.fit else self._best([entry, *self._developed([fit.candidate])]) or entry

    def _between_samples(self, entry: Entry) -> Entry | None:
        """With the dead times that fall between two samples; None if there are none.

        Where the nearest sample stands in for one, the errors after each change of the input pass for a curve.
        """
        problem, fit, system = self.problem, entry.fit, entry.fit.candidate.system
        is_open = self.pairs is None and not self.brief.start and not problem.priors.statements
        if not (system.continuous and is_open) or problem.deadline.is_past():
            return None
        in_outputs = {leaf.name for name in system.outputs for leaf in system[name].variables()}
        for name in problem.controls:
            taps = [leaf for leaf in system.variables() if leaf.name == name]
            if len(taps) == 1 and name not in {*self.brief.delays, *fit.candidate.dead_times, *in_outputs}:
                # Just off the sample, since the derivative by a dead time jumps there.
                starts = [
                    history.with_dead_time(fit.candidate, name, rows, problem.data.dt)
                    for rows in (-taps[0].shift - 0.1, 0.1 - taps[0].shift)
                    if rows > 0
                ]
                tried = filter(None, (problem.fit(start, problem.likelihood, ROUGH) for start in starts))
                fit = min([fit, *(each for each in tried if _is_off_the_samples(each, name))], key=self._score)
        if fit is entry.fit or not fit.is_white:
            return None
        return self._best(self._developed([fit.candidate]))

    def _timed(self, start: Candidate) -> Fit | None:
        # A model that lacked a state has put its sensors' noise down to disturbances, and would be slow to undo that.
        first = self._start.noise.sensor
        sensor = {name: max(own, first[name]) for name, own in start.noise.sensor.items()}
        fit = self.problem.fit(
            replace(start, noise=replace(start.noise, sensor=sensor)), self.problem.likelihood, BRISK
        )
        if fit and (direct := hidden.with_direct_sensors(fit.candidate, self.problem.data)) is not fit.candidate:
            fit = self.problem.fit(direct, self.problem.likelihood, BRISK) or fit
        return fit and self._climbed(fit)

    def _climbed(self, fit: Fit) -> Fit:
        """To the dead times with the best likelihood, in steps that halve."""
        problem = self.problem
        used = {leaf.name for leaf in fit.candidate.system.variables()} - {
            *self.brief.delays,
            *fit.candidate.dead_times,
        }
        for name in (name for name in problem.controls if name in used and self._dead_times[name] > 0):
            stride, tried = max(self._dead_times[name] // 3, 1), {history.delays_of(fit.candidate)[name]}
            while stride and not problem.deadline.is_past():
                delay, last = history.delays_of(fit.candidate)[name], fit
                for other in sorted({max(delay - stride, 0), delay + stride} - tried):
                    tried.add(other)
                    moved = problem.fit(history.delayed(last.candidate, {name: other}), problem.likelihood, ROUGH)
                    if moved is not None and self._score(moved) < self._score(fit) - 1:
                        fit = moved
                        break
                stride //= 1 + (fit is last)
        return fit


def _is_off_the_samples(fit: Fit, name: str) -> bool:
    """Whether the dead time of this input is clearly no whole number of samples."""
    system, hessian = fit.estimate.system, fit.predictions.normal_equations()[:-1, :-1]
    place = [parameter.name for parameter in system.parameters].index(fit.candidate.dead_times[name].name)
    miss = math.remainder(system.values[place], fit.estimate.data.dt)
    return bool(
        hessian[place, place] > 0 and miss**2 > _CLEARLY_OFF**2 * solved(hessian, np.eye(len(hessian)))[place, place]
    )
