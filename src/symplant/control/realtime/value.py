"""A value function as the cost of where a plan ends."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner
from symplant.realtime.algebra import Counters, Memory, clip, copy, wrapped
from symplant.realtime.functions import Function, evaluate

_LOW, _HIGH, _PERIOD, _OVERSHOOT = range(4)


class Terminal(NamedTuple):
    """Without any `steps` there is no value function."""

    coordinates: Function  # from the state to the point at which the value is taken
    formula: Function  # from that point to the value, unless there is a table
    bounds: Floats  # (axes, 4)
    actions: Floats  # a few, one a row, for a first plan
    knots: Floats  # (axes, most knots)
    sizes: Ints
    table: Floats  # flat, with the last axis running fastest
    steps: Floats  # of the central differences that give the gradient, for each entry of the state
    local: float  # where the quadratic terminal cost is below this, it is the better one
    tolerances: Floats  # of the goals. The value function holds only for the task's own.
    state: Memory
    point: Memory
    cells: Counters


@inner
def value_cost(t: Terminal, state: Floats) -> float:
    """Less the value. Beyond a range it is that of the nearest end, and the cost of the way back."""
    total = 0.0
    evaluate(t.coordinates, state, t.point)
    for axis in range(len(t.bounds)):
        low, high = t.bounds[axis, _LOW], t.bounds[axis, _HIGH]
        middle = 0.5 * (low + high)
        free = middle + wrapped(t.point[axis] - middle, t.bounds[axis, _PERIOD])
        t.point[axis] = clip(free, low, high)
        total += t.bounds[axis, _OVERSHOOT] * abs(free - t.point[axis])
    if len(t.table) == 0:
        evaluate(t.formula, t.point, t.point)
        return total - t.point[0]
    corners = 1
    for axis in range(len(t.sizes)):
        cell = 0
        for knot in range(1, t.sizes[axis] - 1):
            cell += t.point[axis] >= t.knots[axis, knot]
        t.cells[axis] = cell
        t.point[axis] = (t.point[axis] - t.knots[axis, cell]) / (t.knots[axis, cell + 1] - t.knots[axis, cell])
        corners *= 2
    for corner in range(corners):
        weight, place, bits = 1.0, 0, corner
        for axis in range(len(t.sizes)):
            half = int(bits / 2)
            weight *= t.point[axis] if bits > 2 * half else 1 - t.point[axis]
            place = place * t.sizes[axis] + t.cells[axis] + bits - 2 * half
            bits = half
        total -= weight * t.table[place]
    return total


@inner
def value_gradient(t: Terminal, state: Floats, out: Floats) -> None:
    """Half the gradient of the cost. Differences see past the kinks of a grid."""
    copy(state, t.state)
    for i in range(len(t.steps)):
        t.state[i] = state[i] + t.steps[i]
        above = value_cost(t, t.state)
        t.state[i] = state[i] - t.steps[i]
        below = value_cost(t, t.state)
        t.state[i] = state[i]
        out[i] = (above - below) / (4 * t.steps[i])
