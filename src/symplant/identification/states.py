"""Ways to give a candidate a hidden state. Each state's form fixes its scale."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.expr import Expr, call, variable
from symplant.identification.candidate import ONE, Candidate, Hidden, Role, Term, slot
from symplant.statespace.rest import slopes_of

DAMPING = 0.25  # the ratio of a resonance, to begin with
SHORTEST_LAG = 0.5  # rows; a faster lag cannot be told from none, and would need a finer integrator
_RESTLESS = 1e-6  # of a hidden state's variance: its disturbance in each row, to begin with
_UNKNOWN = 0.05  # of the variance of its steps: the same for a state whose equation may lack much
_START = 9.0  # times a state's variance: that of its start


def step_of(candidate: Candidate, data: Data) -> float:
    """One row in the time of the equations."""
    return data.dt if candidate.template.continuous else 1.0


def name_for(hidden: Hidden, taken: Sequence[str]) -> str:
    stem = f"{hidden.stem}_{hidden.role.value}" if hidden.stem else hidden.role.value
    return next(name for place in count(1) if (name := f"{stem}{place}" if place > 1 else stem) not in taken)


def with_state(candidate: Candidate, hidden: Hidden, variance: float, data: Data) -> tuple[Candidate, Expr]:
    """Its change is an empty slot. It may read what the other equations do, and they may read it."""
    template, variance = candidate.template, max(variance, 1e-200)
    name = name_for(hidden, (*template.signals, *template.inputs))
    leaf, offered = variable(name), dict(candidate.offered)
    if hidden.role is not Role.LOAD:
        offered[name] = tuple(dict.fromkeys(other for leaves in offered.values() for other in leaves))
        offered = {reader: (*leaves, leaf) if leaves else () for reader, leaves in offered.items()}
    side = slot(name) if template.continuous else leaf + slot(name)
    grown = replace(
        candidate.with_template(hidden=(*template.hidden, name), right_sides=(*template.right_sides, side)),
        noise=candidate.noise.with_state(name, _RESTLESS * variance / step_of(candidate, data), _START * variance),
        offered=offered,
        roles={**candidate.roles, name: hidden},
        origins={other: origin for other, origin in candidate.origins.items() if other != name},
    )
    return grown, leaf


def _added(candidate: Candidate, *terms: Term) -> Candidate:
    return candidate.with_terms([*candidate.terms, *terms])


def _closed(candidate: Candidate, name: str) -> Candidate:
    return replace(candidate, offered={**candidate.offered, name: ()})


def with_time_constant(candidate: Candidate, rows: float, data: Data) -> tuple[Candidate, Expr]:
    step = step_of(candidate, data)
    shortest = SHORTEST_LAG if candidate.template.continuous else 1.0
    return candidate.with_constant(rows * step, shortest * step, max(len(data), shortest) * step)


def following(candidate: Candidate, name: str, source: Expr, time_constant: Expr) -> Candidate:
    """The state, whose slot is empty, becomes a lag: `rate(h) = (source - h)/tau`."""
    side = candidate.template[name].substitute({slot(name): slot(name) / time_constant})
    decay = Term(name, candidate.signal(variable(name)), -1.0, is_fixed=True)
    return _added(candidate.with_side(name, side), Term(name, source, 1.0, is_fixed=True), decay)


def time_constant_of(candidate: Candidate, name: str) -> Expr | None:
    change = candidate.template.change(name)
    return (
        change.args[1] if change.op == "div" and change.args[0] == slot(name) and change.args[1].is_variable else None
    )


def with_lag(
    candidate: Candidate, source: Expr, stem: str, rows: float, variance: float, data: Data
) -> tuple[Candidate, Expr]:
    candidate, leaf = with_state(candidate, Hidden(Role.LAG, stem), variance, data)
    candidate, time_constant = with_time_constant(candidate, rows, data)
    return following(candidate, leaf.name, source, time_constant), leaf


def with_resonance(
    candidate: Candidate, source: Expr, stem: str, frequency: float, variance: float, data: Data
) -> tuple[Candidate, Expr]:
    """A mass on a spring that follows the source. The frequency is in radians a row."""
    frequency /= step_of(candidate, data)
    candidate, place = with_state(candidate, Hidden(Role.LAG, stem), variance, data)
    candidate, speed = with_state(candidate, Hidden(Role.SLOPE, place.name), variance * frequency**2, data)
    return _added(
        _closed(candidate, place.name),
        Term(place.name, speed, 1.0, is_fixed=True),
        Term(speed.name, source, frequency**2, is_fixed=True),
        Term(speed.name, place, -(frequency**2)),
        Term(speed.name, speed, -2 * DAMPING * frequency),
    ), place


def with_integral(
    candidate: Candidate, source: Expr, stem: str, offset: float, course: np.ndarray, data: Data
) -> tuple[Candidate, Expr]:
    """As a battery's charge is that of its current. It is exact, so nothing disturbs it.

    Over one recording it has a mean of zero, which tells its start from the offsets of its readers.
    """
    candidate, leaf = with_state(candidate, Hidden(Role.INTEGRAL, stem), float(np.var(course)), data)
    name, is_unbroken = leaf.name, len(data.stretches[0]) == 1
    start = candidate.noise.start[name] * (_RESTLESS if is_unbroken else 1.0)
    noise = candidate.noise.with_state(name, 0.0, start, -float(np.mean(course)) if is_unbroken else 0.0)
    terms = Term(name, source, 1.0, is_fixed=True), Term(name, ONE, offset, is_kept=True)
    return _added(replace(_closed(candidate, name), noise=noise), *terms), leaf


def with_hysteresis(candidate: Candidate, speed: Expr, stem: str, reach: float, data: Data) -> tuple[Candidate, Expr]:
    """A state that follows the motion for about this distance after each reversal (Dahl; Bouc and Wen)."""
    candidate, leaf = with_state(candidate, Hidden(Role.HYSTERESIS, stem), reach**2, data)
    return _added(
        candidate,
        Term(leaf.name, speed, 1.0, is_fixed=True),
        Term(leaf.name, leaf * call("abs", speed), -1 / reach, is_kept=True),
        Term(leaf.name, speed * call("abs", leaf)),
    ), leaf


def with_load(candidate: Candidate, stem: str, rows: float, variance: float, data: Data) -> tuple[Candidate, Expr]:
    """A lag of white noise, which stands for a slow disturbance that was not logged."""
    candidate, leaf = with_state(candidate, Hidden(Role.LOAD, stem), variance, data)
    step = step_of(candidate, data)
    candidate, lasting = candidate.with_constant(rows * step, 2 * step, max(len(data) / 4, 2) * step)
    side = candidate.template[leaf.name].substitute({slot(leaf.name): -1.0 * leaf / lasting})
    noise = candidate.noise.with_state(leaf.name, 2 * variance / (rows * step), variance)
    return replace(candidate.with_side(leaf.name, side), noise=noise), leaf


def with_slope(candidate: Candidate, state: str, rows: float, variance: float, data: Data) -> Candidate:
    """The state's rate becomes a state, which follows what the rate was. `variance` is that of the rate."""
    old, pace = candidate.in_slot(state), 1 / (rows * step_of(candidate, data))
    candidate, speed = with_state(candidate, Hidden(Role.SLOPE, state), variance, data)
    moved = [term._replace(slot=speed.name, weight=pace * term.weight) for term in old]
    terms = [term for term in candidate.terms if term.slot != state]
    terms += [Term(state, speed, 1.0, is_fixed=True), *moved, Term(speed.name, speed, -pace)]
    noise = candidate.noise
    process = {**noise.process, state: _RESTLESS * noise.process[state], speed.name: pace**2 * noise.process[state]}
    return replace(candidate, terms=tuple(terms), noise=replace(noise, process=process))


def behind_sensor(candidate: Candidate, state: str, data: Data) -> tuple[Candidate, Expr]:
    """A hidden state takes over a measured one's equation and its readers. The measured one's slot is left empty."""
    noise, origin = candidate.noise, candidate.origins[state]
    candidate, leaf = with_state(candidate, Hidden(Role.SENSED, state), 1.0, data)
    moved, side, empty = {variable(state): leaf}, candidate.template[state], candidate.template[leaf.name]
    candidate = candidate.with_side(leaf.name, side.substitute({**moved, slot(state): slot(leaf.name)}))
    candidate = candidate.with_side(state, empty.substitute({leaf: variable(state), slot(leaf.name): slot(state)}))
    roles = {
        name: Hidden(Role.SLOPE, leaf.name) if hidden == (Role.SLOPE, state) else hidden
        for name, hidden in candidate.roles.items()
    }
    terms = (
        term._replace(slot=leaf.name if term.slot == state else term.slot, body=term.body.substitute(moved))
        for term in candidate.terms
    )
    variance = float(data.deviations[data.states.index(state)] ** 2)
    noise = noise.with_state(leaf.name, noise.process[state], _START * variance, origin)
    candidate = replace(
        candidate,
        terms=tuple(terms),
        roles=roles,
        noise=replace(noise, process={**noise.process, state: _RESTLESS * noise.process[state]}),
        origins={**candidate.origins, leaf.name: origin},
        trail=candidate.trail and candidate.trail.with_copy(variable(state), leaf),
    )
    return candidate, candidate.signal(leaf)


def as_output(candidate: Candidate, state: str) -> Candidate:
    """The measured signal, which no term reads, is the value of its slot and no longer a state."""
    template = candidate.with_side(state, slot(state)).template
    offered = {name: tuple(leaf for leaf in leaves if leaf.name != state) for name, leaves in candidate.offered.items()}
    return replace(candidate, template=replace(template, outputs=(*template.outputs, state)), offered=offered)


def with_names(candidate: Candidate, names: Mapping[str, str]) -> Candidate:
    """With other names for some hidden states. One that takes an output's name takes that output's place."""
    template, noise = candidate.template, candidate.noise
    moved = {make(old): make(new) for old, new in names.items() for make in (variable, slot)}
    replaced = set(names.values()) & set(template.outputs)
    pairs = zip(template.signals, template.right_sides, strict=True)
    sides = {names.get(name, name): side.substitute(moved) for name, side in pairs if name not in replaced}
    hidden = tuple(new for name in template.hidden if (new := names.get(name, name)) not in replaced)
    for old, new in names.items():
        before = candidate.noise
        noise = noise.with_state(new, before.process[old], before.start[old], before.usual[old])
    return replace(
        candidate,
        template=replace(
            template,
            hidden=hidden,
            outputs=tuple(name for name in template.outputs if name not in replaced),
            right_sides=tuple(sides[name] for name in template.states + hidden),
        ),
        noise=noise,
        terms=tuple(
            term._replace(slot=names.get(term.slot, term.slot), body=term.body.substitute(moved))
            for term in candidate.terms
            if term.slot not in replaced
        ),
        offered={
            names.get(name, name): tuple(moved.get(leaf, leaf) for leaf in leaves)
            for name, leaves in candidate.offered.items()
            if name not in replaced
        },
        roles={
            names.get(name, name): hidden_state._replace(stem=names.get(hidden_state.stem, hidden_state.stem))
            for name, hidden_state in candidate.roles.items()
            if names.get(name) not in replaced
        },
        trail=candidate.trail and candidate.trail.renamed(moved),
    )


def sloped(candidate: Candidate) -> frozenset[str]:
    """The states whose equation is there to say that another state is their rate."""
    fixed = (term for term in candidate.terms if term.is_fixed and term.body.name in candidate.template.dynamic)
    return frozenset(
        term.slot
        for term in fixed
        if candidate.roles.get(term.body.name, (Role.SLOPE, term.slot)) == (Role.SLOPE, term.slot)
        and term.slot in candidate.template.dynamic
        and candidate.is_bare(term.slot)
    )


def closed(candidate: Candidate) -> frozenset[str]:
    """The states whose equation defines another: as their rate, or as what their slow sensor reads."""
    sensors = (stem for role, stem in candidate.roles.values() if role is Role.SENSED)
    return sloped(candidate).union(name for name in sensors if time_constant_of(candidate, name))


def speeds_of(candidate: Candidate) -> dict[str, str]:
    """The states whose rate is another state, exactly or nearly, and that other one."""
    template = candidate.template
    near = (term for term in candidate.terms if abs(term.weight - 1) < 0.1 and template.continuous)
    found = {
        term.slot: term.body.name
        for term in near
        if term.body.name in template.dynamic and term.slot in template.dynamic and candidate.is_bare(term.slot)
    }
    return {name: speed for name, speed in found.items() if name != speed} | slopes_of(candidate.system)


def loosened(candidate: Candidate, data: Data, courses: Mapping[str, np.ndarray]) -> Noise:
    """With each sensor's noise as the log's roughness shows it, and with room for what each equation may lack."""
    step, process = step_of(candidate, data), dict(candidate.noise.process)
    for name, course in courses.items():
        if process[name] > 0:
            process[name] = _UNKNOWN * float(np.mean(np.diff(course)[data.follows[1:]] ** 2)) / step + 1e-200
    return replace(candidate.noise, process=process, sensor=Noise.of(data, candidate.template.continuous).sensor)
