"""Finding a steady state at the goals, from nothing but the equations."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.control.tracking.dynamics import Dynamics
from symplant.control.tracking.linear import probe
from symplant.control.tracking.task import TrackingTask
from symplant.estimation.gauss_newton import Bounds
from symplant.expr import Expr, variable
from symplant.expr.program import Program
from symplant.model.steady_state import AT_REST, RestConditions

_RANDOM_GUESSES, _SETTLED_GUESSES, _SETTLING_STEPS = 6, 2, 500
_RUNAWAY = 1e5  # times the size of its guess


class OperatingPoint(NamedTuple):
    values: Floats  # of the signals and then the inputs
    held: tuple[str, ...]  # the free states that keep moving there, such as a position under a goal for its speed
    is_steady: bool


def operating_point(dynamics: Dynamics, task: TrackingTask, usual: Mapping[str, float]) -> OperatingPoint:
    """A free state need not rest if nothing that has a goal depends on it, or if it cannot rest with the others."""
    equations = dynamics.rest_equations()
    needed = {*task.aims, *dynamics.system.quaternion}
    for _ in equations:
        needed |= {leaf.name for name in needed & equations.keys() for leaf in equations[name].variables()}
    free = [name for name in dynamics.system.dynamic if name not in task.aims]
    integrals = [name for name in _integrals(dynamics) if name in free]
    held = tuple(name for name in free if name not in needed)
    first = _search(dynamics, task, usual, held)
    if first.is_steady:
        return first
    for name in (name for name in integrals if name not in held + dynamics.system.quaternion):
        # A speed whose integral has a goal has to rest, or that integral could not.
        is_speed = any(side.variables() == [variable(name)] for side in equations.values())
        if not is_speed and (other := _search(dynamics, task, usual, (*held, name))).is_steady:
            return other
    return first


def _integrals(dynamics: Dynamics) -> list[str]:
    """The states whose change does not depend on themselves."""
    return [name for name in dynamics.system.dynamic if variable(name) not in dynamics.system.change(name).variables()]


def _search(
    dynamics: Dynamics, task: TrackingTask, usual: Mapping[str, float], held: tuple[str, ...]
) -> OperatingPoint:
    names, sides = dynamics.unknowns, list(dynamics.rest_equations(held).values())
    program = Program.compile(sides, list(map(variable, names)))
    used = {leaf.name for leaf in Expr("", tuple(sides)).variables()}
    is_free = np.array([name in used and name not in (*task.aims, *held, *task.measured) for name in names])
    low, high = np.array([task.inputs[name].range if name in task.inputs else (-np.inf, np.inf) for name in names]).T
    is_integral = np.array([name in _integrals(dynamics) for name in names])
    found = []
    for guess in _guesses(dynamics, task, usual):
        slopes = program.jacobian(guess[:, None])[..., 0]
        if not np.isfinite(program(guess[:, None])).all() or not np.isfinite(slopes).all():
            continue
        sizes = np.where(np.isfinite(high), high - low, np.abs(guess) + 1.0)
        spans = np.select([np.isfinite(high), ~is_free], [high - low, np.abs(guess)], 0.0)
        point, distance = RestConditions(program, spans, guess).solved(~is_free, Bounds(low, high))
        # An equation that is met only as an integral runs off to infinity is not met.
        is_near = np.all(np.abs(point - guess)[is_integral] < _RUNAWAY * sizes[is_integral])
        if is_near and distance < AT_REST:
            return OperatingPoint(point, held, True)
        found.append(point if is_near else guess)
    if not found:
        raise SymplantError("the model is not finite at the goals, under any of the inputs that were tried")
    return OperatingPoint(found[0], held, False)


def _guesses(dynamics: Dynamics, task: TrackingTask, usual: Mapping[str, float]) -> Iterator[Floats]:
    """The states as they usually were with the inputs in the middle of their ranges, and then others."""
    names, random = dynamics.unknowns, np.random.default_rng(0)
    known = {**dict(zip(dynamics.system.quaternion, (1.0, 0.0, 0.0, 0.0), strict=False)), **task.aims}
    size = max(map(abs, task.aims.values())) or 1.0
    for trial in range(2 + _RANDOM_GUESSES):
        guess = {name: usual.get(name, 0.0) + size * (trial if trial < 2 else random.normal()) for name in names}
        for name, limits in task.inputs.items():
            guess[name] = limits.range[0] + limits.width * (0.5 if trial == 0 or limits.measured else random.random())
        yield np.array([known.get(name, guess[name]) for name in names])
        if trial == 0:
            # Far from every rest the slopes may lead nowhere, as in an empty tank. A stable plant finds one by itself.
            for signals in _settled(dynamics, task, np.array([guess[name] for name in names])):
                yield np.array([known.get(name, value) for name, value in zip(names, signals, strict=True)])


def _settled(dynamics: Dynamics, task: TrackingTask, start: Floats) -> Floats:
    """Where the plant gets to under some steady inputs, and those inputs. The ones nearest to the goals come first."""
    ranges, count = np.array(task.design_ranges), len(dynamics.system.signals)
    inputs = ranges[:, 0] + np.outer(np.linspace(0.1, 0.9, _RANDOM_GUESSES), np.ptp(ranges, axis=1))
    ends = probe(dynamics, dynamics.stage_at_rest(start), np.tile(inputs, (_SETTLING_STEPS, 1, 1)))[-1, :, :count]
    errors = ends[:, list(map(dynamics.unknowns.index, task.aims))] - list(task.aims.values())
    return np.hstack([ends, inputs])[np.argsort(np.linalg.norm(errors, axis=1))[:_SETTLED_GUESSES]]
