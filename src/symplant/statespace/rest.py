"""Where the hidden states of a system are when it rests, for given measurements and inputs.

One Newton step serves all of it: as a matrix, with which a filter starts, and repeated by `realtime.rest`.
"""

import functools
from collections.abc import Mapping

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import Expr, number, total, variable
from symplant.expr.program import Program, program_of
from symplant.realtime.functions import Function
from symplant.realtime.rest import Rest, settle_rows
from symplant.statespace.system import System, without_limits

_RANK = 1e-9  # of the strongest: a weaker direction, like that of an integral, has no rest to go to


def slopes_of(system: System) -> dict[str, str]:
    """The states whose whole rate or increment is another state, and that other one."""
    changes = {name: without_limits(system.change(name))[0] for name in system.dynamic}
    return {
        name: rate.name
        for name, rate in changes.items()
        if rate.name in changes and rate.name != name and not rate.shift
    }


def rest_map(system: System, usual: Mapping[str, float], reads_outputs: bool = True) -> Floats:
    """The matrix from 1, the measured states and the inputs to the hidden states. It is exact if those are linear.

    Otherwise it is the tangent at the `usual` values of all signals. What is left open, as an integral may be, stays
    at its usual value. A filter does not ask for the outputs to be read, since it weighs those itself.
    """
    known, count = system.states + system.inputs, len(system.hidden)
    if not count:
        return np.empty((0, 1 + len(known)))
    hidden, at = (np.array([usual[name] for name in names]) for names in (system.hidden, known))
    misses, slopes = (part[: None if reads_outputs else count] for part in _linearised(system, hidden, at))
    result = _newton_step(slopes[:, :count], np.column_stack([misses - slopes[:, count:] @ at, slopes[:, count:]]))
    result[:, 0] += hidden
    return result


def start_map(system: System, usual: Mapping[str, float]) -> Floats:
    """The matrix from 1, the readings and the inputs to the state vector at the start of a recording."""
    return _start_map(system, tuple(usual.items())).copy()


@functools.lru_cache(maxsize=32)
def _start_map(system: System, values: tuple[tuple[str, float], ...]) -> Floats:
    known, stated, usual = system.states + system.inputs, dict(system.starts), dict(values)
    starts, resting = np.zeros((len(system.state_vector), 1 + len(known))), rest_map(system, usual, reads_outputs=False)
    for row, leaf in zip(starts, system.state_vector, strict=True):
        if leaf.name in stated:
            row[0] = stated[leaf.name]
        elif leaf.name in system.hidden:
            row[:] = resting[system.hidden.index(leaf.name)]
        else:
            row[1 + known.index(leaf.name)] = 1.0
    return starts


def hidden_at_rest(system: System, usual: Mapping[str, float], states: Floats, inputs: Floats) -> Floats:
    """For each row of measured states and inputs."""
    hidden = np.empty((len(states), len(system.hidden)))
    if system.hidden:
        states, inputs = (np.array(part, np.float64, order="C") for part in (states, inputs))
        settle_rows(new_rest(system, usual), states, inputs, hidden)
    return hidden


def new_rest(system: System, usual: Mapping[str, float]) -> Rest:
    """Each hidden state steps towards its rest by Newton's method, with the Jacobian at the `usual` values."""
    system, known = system.numeric, system.states + system.inputs
    point, start = list(map(variable, system.hidden + known)), np.array([usual[name] for name in system.hidden], float)
    conditions = _conditions(system).expressions(point)
    _, slopes = _linearised(system, start, np.array([usual[name] for name in known]))
    gains = _newton_step(slopes[:, : len(start)], np.eye(len(conditions))).tolist()
    steps = [total(gain * miss for gain, miss in zip(row, conditions, strict=True) if gain) for row in gains]
    return Rest(Function.of(point, steps), start, np.zeros(len(point)), *(np.zeros(len(start)) for _ in range(3)))


def _conditions(system: System) -> Program:
    """What is zero at rest: a hidden speed itself, or the change of any other hidden state; then each output's miss.

    A state whose start is stated has that value, and the others rest beside it.
    """
    system, stated = system.steady, {variable(name): number(value) for name, value in system.starts}
    speeds = set(slopes_of(system).values())
    zeros = [variable(name) if name in speeds else system.change(name) for name in system.hidden]
    zeros += [system[name] - variable(name) for name in system.outputs]
    zeros = list(Expr("", tuple(zeros)).substitute(stated).args)
    for leaf, value in stated.items():
        zeros[system.hidden.index(leaf.name)] = leaf - value
    names = (*system.hidden, *system.states, *system.inputs, *(parameter.name for parameter in system.parameters))
    return program_of(tuple(zeros), tuple(map(variable, names)))


def _linearised(system: System, hidden: Floats, known: Floats) -> tuple[Floats, Floats]:
    program, point = _conditions(system), np.concatenate([hidden, known, system.values])[:, None]
    parts = program(point)[:, 0], program.jacobian(point)[:, : len(hidden) + len(known), 0]
    misses, slopes = (np.nan_to_num(part, posinf=0.0, neginf=0.0) for part in parts)
    return misses, slopes


def _newton_step(slopes: Floats, misses: Floats) -> Floats:
    """The measurements come first, and rest settles what they leave open."""
    count = slopes.shape[1]
    sizes = np.abs(slopes[:count]).max(axis=1, keepdims=True)
    resting, rest_misses = (part[:count] / np.where(sizes > 0, sizes, 1.0) for part in (slopes, misses))
    inverse = _pseudo_inverse(slopes[count:])
    step, free = -inverse @ misses[count:], np.eye(count) - inverse @ slopes[count:]
    left = np.where(np.abs(resting @ free) > _RANK * np.abs(resting) @ np.ones((count, count)), resting @ free, 0.0)
    return step - free @ _pseudo_inverse(left) @ (rest_misses + resting @ step)


def _pseudo_inverse(matrix: Floats) -> Floats:
    """With rows and columns of like size, so that units do not decide the rank."""
    rows = np.maximum(np.abs(matrix).max(axis=1, keepdims=True, initial=0.0), 1e-150)
    columns = np.maximum(np.abs(matrix / rows).max(axis=0, keepdims=True, initial=0.0), 1e-150)
    inverse = np.linalg.pinv(matrix / rows / columns, rcond=_RANK)
    return inverse * (np.abs(matrix).T.any(axis=1, keepdims=True) & matrix.any(axis=1)) / columns.T / rows.T
