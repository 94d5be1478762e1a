"""How a subject changes under the equations of a system."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

from symplant.expr import Expr, call, derivative, number, total, variable
from symplant.priors.subjects import Subject, output_of
from symplant.statespace.rest import rest_map
from symplant.statespace.system import System

Usual = Mapping[str, float]  # a typical value of each signal
# Beside a subject's level, this share counts as movement. With the tolerance of a check it comes to the rounding of
# a difference between two levels.
LEVEL_SHARE = 1e-3


def change_of(subject: Subject, system: System, dt: float | None) -> Expr:
    """Its rate, or its increment in one step of `dt`, as a function of the system's signals and their past."""
    changes = _state_changes(subject, system, dt)
    if subject.form == "rate" or subject.is_linear:
        return subject.expr.substitute({output_of(state): own for state, own in changes.items()})
    later = {output_of(state): variable(state) + own for state, own in changes.items()}
    return subject.expr.substitute(later) - subject.unchanged


def size_of(subject: Subject, system: System, dt: float | None) -> Expr:
    """The size of the numbers that make up that change. They may cancel, and their rounding does not."""
    changes, gradient = _state_changes(subject, system, dt), subject.gradient
    parts = (call("abs", gradient[state] * own) for state, own in changes.items())
    return total([*parts, LEVEL_SHARE * call("abs", subject.unchanged)])


def hidden_at_rest(system: System, usual: Usual, but: Collection[str]) -> dict[Expr, Expr]:
    """The hidden states of a machine at rest, but for some, as functions of the measured states and the inputs."""
    known = [number(1), *map(variable, system.states + system.inputs)]
    level = max(map(abs, usual.values()), default=1.0)
    resting = {}
    for name, row in zip(system.hidden, rest_map(replace(system, starts=()), usual).tolist(), strict=True):
        # Without the rounding of the solution, algebra can see that a lag equals its input.
        weights = [
            float(f"{own:.12g}") * (abs(own) >= 1e-12 * (1.0 if place else level)) for place, own in enumerate(row)
        ]
        pairs = zip(weights, known, strict=True)
        resting[variable(name)] = total(leaf if own == 1 else own * leaf for own, leaf in pairs if own)
        # That is a tangent. A lag rests exactly at its source, which may have a dead zone.
        if (gap := system.numeric.change(name)).op == "div" and gap.args[0].args[1:] == (variable(name),):
            source, read = gap.args[0].args[0], gap.args[0].args[0].variables()
            if gap.args[0].op == "sub" and all(leaf in resting or leaf.name not in system.hidden for leaf in read):
                resting[variable(name)] = source.substitute({leaf: variable(leaf.name) for leaf in read} | resting)
    return {leaf: own for leaf, own in resting.items() if leaf.name not in but}


def _state_changes(subject: Subject, system: System, dt: float | None) -> dict[str, Expr]:
    if subject.form == "rate":
        return {state: _rate(state, system) for state in subject.states}
    written = [] if system.continuous else [name for name in system.dynamic if name not in system.quaternion]
    if set(subject.states) <= set(written):
        return {state: system.change(state) for state in subject.states}
    later = _next_signals(replace(system.sampled, parameters=()), dt or 1.0)
    return {state: later[system.signals.index(state)] - variable(state) for state in subject.states}


@functools.lru_cache(maxsize=16)
def _next_signals(system: System, dt: float) -> tuple[Expr, ...]:
    """Writing out a step of many substeps is slow, and every subject and every estimate of the equations needs it."""
    return tuple(system.next_extended(dt))


def _rate(state: str, system: System) -> Expr:
    """An output moves with the states that it reads, since inputs are held between samples."""
    side = system[state]
    if state in system.dynamic:
        return side
    return total(derivative(side, leaf) * system[leaf.name] for leaf in side.variables() if leaf.name in system.dynamic)
