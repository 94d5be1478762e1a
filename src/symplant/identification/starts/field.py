"""All the starts of a race, within what the user has asked of the form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import variable
from symplant.identification import history, states
from symplant.identification.brief import Brief
from symplant.identification.candidate import ONE, Candidate, Term
from symplant.identification.criterion import usual_horizon
from symplant.identification.kinematics import kinematic_pairs, smoothed
from symplant.identification.known_terms import needs_difference_equations
from symplant.identification.mechanisms import with_drives, with_kinematics
from symplant.identification.penalty import menu_price
from symplant.identification.problem import Problem
from symplant.identification.rigid_body import with_rigid_body
from symplant.identification.starts import bodies, cascades, linear, paths, subspace
from symplant.identification.stops import with_end_stops
from symplant.identification.weak_form import SAMPLES, WeakForm, rate_of, sparse_fit
from symplant.statespace.mechanics import MOST_COUPLED

# In the logarithm of the squared error: how near to the best of all orders a linear start has to come. A small one is
# to grow, and a large one is to be as good as a linear model can be.
_SMALL, _LARGE, _FAINT = 0.15, 0.03, 0.1
_LONGEST_CHAIN = 6  # slopes of one output
_SLOPE_ROWS = 20.0  # for which an angle's speed lasts, to begin with


@dataclass(frozen=True)
class Field:
    problem: Problem
    brief: Brief
    whole: Data  # the log that the problem has an excerpt of

    def starts(self) -> list[Candidate]:
        brief, found = self.brief, list(self._of_measured_states())
        if brief.allows_discrete and not (brief.start or brief.orders or self._first.menus):
            found += self._with_history()
        if brief.room(self._first) > 0 and not self._is_stated:
            found += filter(None, self._with_hidden_states())
        return [with_end_stops(start, self.problem.data, are_exact=True) for start in found if brief.room(start) >= 0]

    @cached_property
    def _first(self) -> Candidate:
        """With no terms but those that the user has stated."""
        brief = self.brief
        is_stepwise = brief.allows_discrete and needs_difference_equations(self.problem.priors)
        first = brief.first(self.problem, brief.allows_continuous and not is_stepwise)
        return history.delayed(first, self._delays) if self._has_open_delays(first) else first

    def _has_open_delays(self, first: Candidate) -> bool:
        return not self.brief.start and bool(self.brief.open_delays(self.problem, first))

    @property
    def _is_stated(self) -> bool:
        """Whether something is known of the equations of the measured states, which other states would hide."""
        return bool(self._first.terms or self.brief.unread) or not all(
            map(self._first.is_bare, self.problem.data.states)
        )

    @cached_property
    def _delays(self) -> dict[str, int]:
        return subspace.dead_times(self.problem.data) | self.brief.delays

    @cached_property
    def _pairs(self) -> dict[str, str]:
        data = self.problem.data
        return (
            kinematic_pairs(data, history.filled(data))
            if self._first.template.continuous and not self.brief.start
            else {}
        )

    def _weak_form(self, first: Candidate, courses: Floats) -> WeakForm:
        data = self.problem.data
        return WeakForm(
            data, dict(zip(data.states, courses.T, strict=True)), first.noise.sensor, first.template.continuous
        )

    def _of_measured_states(self) -> Iterator[Candidate]:
        """A rigid body or an arm with a drive on each joint; or else linear equations, plain and centred."""
        problem, first, data = self.problem, self._first, self.problem.data
        if (
            first.template.continuous
            and not self.brief.start
            and (first.template.quaternion or len(self._pairs) > MOST_COUPLED)
        ):
            courses = np.column_stack([smoothed(problem, name) for name in data.states])
            if first.template.quaternion:
                body = with_rigid_body(problem, dict(zip(data.states, courses.T, strict=True)), first)
            else:
                body = with_drives(
                    problem, self._weak_form(first, courses), with_kinematics(first, self._pairs), self._pairs
                )
            if body.menus:
                yield self._regressed(with_kinematics(body, self._pairs))
                return
        first = replace(with_kinematics(first, self._pairs), offered=first.offered)
        yield self._regressed(first)
        yield self._regressed(self._centred(first))
        unpaired = [
            name for name in data.periods if name in data.states and name not in self._pairs and not first.in_slot(name)
        ]
        if unpaired and first.template.continuous and not self.brief.start:
            sloped = self._centred(first)
            for name in unpaired:
                sloped = states.with_slope(sloped, name, _SLOPE_ROWS, first.noise.process[name] / data.dt, data)
                speed = sloped.template.hidden[-1]
                process = {**sloped.noise.process, speed: _SLOPE_ROWS * sloped.noise.process[speed]}
                sloped = replace(sloped, noise=replace(sloped.noise, process=process))
            yield sloped

    def _centred(self, first: Candidate) -> Candidate:
        """Each open equation has an offset, so that no zero matters to it."""
        data, usual = self.problem.data, first.noise.usual
        names = [
            name
            for name in (*data.names, *first.template.hidden)
            if name not in data.periods and name not in first.roles
        ]
        offsets = [
            Term(name, ONE, is_kept=True)
            for name, leaves in first.offered.items()
            if leaves and name not in first.menus and name not in self._pairs
        ]
        return replace(first, origins={"": 0.0} | {name: usual[name] for name in names}, terms=(*first.terms, *offsets))

    def _regressed(self, first: Candidate) -> Candidate:
        """Each empty equation with the linear terms that its rate plainly has."""
        data, library = self.problem.data, self.problem.library
        names = [
            name for name in data.states if first.offered.get(name) and name not in first.menus and first.is_bare(name)
        ]
        names = [name for name in names if all(term.body == ONE for term in first.in_slot(name))]
        if (
            not names
            or self.brief.start
            or first.template.hidden
            or not len(weak := self._weak_form(first, history.filled(data)))
        ):
            return first
        terms = [term for term in first.terms if term.slot not in names]
        for name in names:
            bodies = library.linear(first.offered[name])
            if first.is_centred:
                bodies = [
                    body
                    if body == ONE or not (leaf := body.variables()[0]).name or len(body.variables()) > 1
                    else first.signal(leaf)
                    for body in bodies
                ]
            bodies = library.allowed(bodies)
            prices = np.full(len(bodies), menu_price(len(bodies), SAMPLES) / 2)
            prices[0] = -np.inf if first.is_centred else prices[0]
            choice = sparse_fit(weak.columns(bodies), weak.columns([rate_of(name)])[0], prices)
            terms += [
                Term(name, bodies[place], float(choice.weights[place]), is_kept=first.is_centred and place == 0)
                for place in np.flatnonzero(choice.chosen)
            ]
        return first.with_terms(terms)

    def _with_history(self) -> Iterator[Candidate]:
        """Difference equations with as many past samples as a linear model needs."""
        problem, data, first = self.problem, self.problem.data, self.brief.first(self.problem, False)
        order = history.linear_order(data, self._delays)
        for count in dict.fromkeys([order] if self.brief.allows_continuous else [2, order]):
            spans = history.input_spans(count, self._delays, problem.loops, self.brief.delays)
            yield history.regressed(history.with_history(first, dict.fromkeys(data.states, count), spans), problem)

    def _with_hidden_states(self) -> Iterator[Candidate | None]:
        problem, data, brief = self.problem, self.problem.data, self.brief
        if (
            set(data.periods) & set(data.names)
            or self._first.template.quaternion
            or not np.nanvar(data.measured, axis=0).any()
        ):
            return
        first = replace(self._centred(self._first), terms=())
        open_delays = brief.open_delays(problem, first)
        choices = {
            name: paths.delays_around(delay, open_delays[name].stop // 2) if name in open_delays else [delay]
            for name, delay in history.delays_of(first).items()
        }
        delays = history.delays_of(first)
        if (found := paths.paths_of(first, data, choices)) is not None:
            yield paths.in_parallel(first, data, found)
            yield paths.in_series(first, data, found, delays)
        yield from cascades.cascades(first, data, delays)
        is_direct = [
            problem.loops[name].acts_at_once and not delays[name] and name in open_delays for name in data.inputs
        ]
        data = self.whole  # a linear model takes little time, and one of many states needs all the rows that it can get
        if not (models := subspace.linear_models(data, delays, is_direct, usual_horizon(data))):
            return
        count, taps = len(data.states), [variable(name, -delays[name]) for name in data.inputs]
        if (wanted := brief.hidden_count) is None:
            small = [_first_near(models, "simulated", _SMALL), _first_near(models, "one_step", _SMALL)]
            orders = {max(len(model.A), count) for model in small}
            if max(orders) > count or count <= 2:
                orders.add(2 * count)  # bodies, each with its speed
            large = subspace.without_faint_modes(_first_near(models, "simulated", _LARGE), _FAINT, brief.room(first))
        else:
            orders, large = {count + wanted}, min(models, key=lambda model: abs(len(model.A) - wanted))
        for model in models:
            if len(model.A) in orders and len(model.A) <= min(count * _LONGEST_CHAIN, count + 2 * _LONGEST_CHAIN):
                yield linear.in_slopes(first, model, taps, data)
                if any(is_direct) and len(model.A) != len(large.A):
                    yield linear.in_modes(first, model, taps, data)  # an output with a slope cannot read an input
        if first.template.continuous:
            yield from bodies.bodies(first, models, taps, data)
        if linear.has_alternating_modes(large) and brief.allows_discrete and first.template.continuous:
            first = replace(self._centred(history.delayed(brief.first(problem, False), delays)), terms=())
        yield linear.in_modes(first, large, taps, data)


def _first_near(models: list[subspace.LinearModel], kind: str, margin: float) -> subspace.LinearModel:
    best = min(getattr(model, kind) for model in models)
    return next(model for model in models if getattr(model, kind) <= best + margin)
