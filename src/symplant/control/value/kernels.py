"""Compiled look-ahead over all actions, and sweeps over a grid of values."""

import math
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inlined, inner, kernel
from symplant.expr.kernels import forward

LOW, HIGH, PERIOD = range(3)  # the columns of `bounds`; a period of 0 does not wrap
ACTION, REWARD, WORTH, SUCCESSOR = range(4)  # the columns of a choice; the successor takes one for each axis


class LookaheadCode(NamedTuple):
    """Two programs with room for their values, in which each column is one action at one state.

    The step maps coordinates and inputs to the next coordinates and, last, the reward. The value maps
    coordinates to its row `value_row`, by its nodes or, if there is a table, by interpolation.
    """

    step_nodes: Records
    step_first: int  # rows before this one hold variables and constants; the caller fills all but the coordinates
    step_outputs: Ints
    step_rows: Floats
    value_nodes: Records
    value_first: int
    value_row: int
    value_rows: Floats
    bounds: Floats
    knots: Floats  # (axes, most knots)
    sizes: Ints
    table: Floats  # flat, with the last axis running fastest
    corners: Ints  # for each column, the place in the table of its cell's lowest corner
    actions: int
    discount: float


@inlined
def _wrapped(x: float, low: float, high: float, period: float) -> float:
    return float(x - period * np.floor((x - 0.5 * (low + high)) / period + 0.5))


@inlined
def _cell_of(knots: Floats, size: int, x: float, cell: int) -> int:
    """Walk from a nearby cell, which beats bisection because one point lies close to the last."""
    while cell < size - 2 and x >= knots[cell + 1]:
        cell += 1
    while cell > 0 and x < knots[cell]:
        cell -= 1
    return cell


@inlined
def _corner_offset(sizes: Ints, corner: int) -> int:
    """Bit i of `corner` says whether it lies at the upper end of axis i."""
    offset = 0
    for axis in range(len(sizes)):
        offset = offset * sizes[axis] + (corner >> axis & 1)
    return offset


@inner
def _interpolate(code: LookaheadCode, columns: int) -> None:
    """The rows are the coordinates, their shares of a cell, and the corners, which are blended into the first."""
    rows, axes, corners, table = code.value_rows, len(code.sizes), code.corners, code.table
    for i in range(columns):
        corners[i] = 0
    for axis in range(axes):
        knots, size, at, share = code.knots[axis], code.sizes[axis], rows[axis], rows[axes + axis]
        cell = (size - 1) // 2
        for i in range(columns):
            cell = _cell_of(knots, size, at[i], cell)
            share[i] = (at[i] - knots[cell]) / (knots[cell + 1] - knots[cell])
            corners[i] = corners[i] * size + cell
    for corner in range(1 << axes):
        offset, out = _corner_offset(code.sizes, corner), rows[2 * axes + corner]
        for i in range(columns):
            out[i] = table[np.uint64(corners[i] + offset)]
    for axis in range(axes - 1, -1, -1):
        share = rows[axes + axis]
        for corner in range(1 << axis):
            lower, upper = rows[2 * axes + corner], rows[2 * axes + corner + (1 << axis)]
            for i in range(len(lower)):
                lower[i] += share[i] * (upper[i] - lower[i])


@inner
def _confine_successors(code: LookaheadCode) -> None:
    """Wrap and clip them into the value's rows. Where one is not finite, the reward becomes NaN."""
    rewards = code.step_rows[-1]
    earned = code.step_rows[code.step_outputs[-1]]
    for i in range(len(rewards)):
        rewards[i] = earned[i]
    for axis in range(len(code.bounds)):
        low, high, period = code.bounds[axis, LOW], code.bounds[axis, HIGH], code.bounds[axis, PERIOD]
        free, confined = code.step_rows[code.step_outputs[axis]], code.value_rows[axis]
        for i in range(len(free)):
            x = _wrapped(free[i], low, high, period) if period > 0 else free[i]
            confined[i] = high if x > high else x if x > low else low
            rewards[i] += 0.0 * x


@kernel
def choose(code: LookaheadCode, states: Floats, choices: Floats) -> int:
    """For each state, take the first action with the highest `reward + discount * V(successor)`.

    Return at how many states no action gave a number. Those get the first action and the worth -inf.
    """
    axes, actions, lost = len(code.bounds), code.actions, 0
    batch = code.step_rows.shape[1] // actions
    rewards, values = code.step_rows[-1], code.value_rows[code.value_row]
    for first in range(0, len(states), batch):
        count = min(batch, len(states) - first)
        for axis in range(axes):
            low, high, period = code.bounds[axis, LOW], code.bounds[axis, HIGH], code.bounds[axis, PERIOD]
            for state in range(count):
                x = states[first + state, axis]
                x = _wrapped(x, low, high, period) if period > 0 else x
                columns = code.step_rows[axis, state * actions : (state + 1) * actions]
                for i in range(len(columns)):
                    columns[i] = x
        forward(code.step_nodes, code.step_first, len(code.step_nodes), code.step_rows)
        _confine_successors(code)
        if len(code.table):
            _interpolate(code, count * actions)
        else:
            forward(code.value_nodes, code.value_first, len(code.value_nodes), code.value_rows)
        for state in range(count):
            best, most = state * actions, -math.inf
            for column in range(state * actions, (state + 1) * actions):
                worth = rewards[np.uint64(column)] + code.discount * values[np.uint64(column)]
                if worth > most:
                    best, most = column, worth
            choice = choices[first + state]
            choice[ACTION], choice[REWARD], choice[WORTH] = best - state * actions, rewards[best], most
            for axis in range(axes):
                choice[SUCCESSOR + axis] = code.value_rows[axis, best]
            lost += most == -math.inf
    return lost


@kernel
def locate(knots: Floats, sizes: Ints, choices: Floats, corners: Ints) -> None:
    """Turn each successor into the lowest corner of its cell and, in its own place, its shares of that cell."""
    for axis in range(len(sizes)):
        along, cell = knots[axis], 0
        for node in range(len(choices)):
            x = choices[node, SUCCESSOR + axis]
            cell = _cell_of(along, sizes[axis], x, cell)
            choices[node, SUCCESSOR + axis] = (x - along[cell]) / (along[cell + 1] - along[cell])
            corners[node] = (corners[node] * sizes[axis] if axis else 0) + cell


@kernel
def sweep(
    sizes: Ints, choices: Floats, corners: Ints, order: Ints, discount: float, table: Floats, scratch: Floats
) -> float:
    """Set `table[node] = reward + discount * V(successor)` in place, for located choices; return the largest change.

    A successor in one of the node's own cells depends on the node. Solving for that at once spares the many
    sweeps that a slow motion through a large cell would take. `scratch` has two rows of one entry a corner.
    """
    weights, offsets, largest = scratch[0], scratch[1].view(np.int64), 0.0
    for corner in range(len(offsets)):
        offsets[corner] = _corner_offset(sizes, corner)
    for node in order:
        choice = choices[node]
        if choice[WORTH] == -math.inf:
            continue
        weights[0] = discount
        for axis in range(len(sizes)):
            share, known = choice[SUCCESSOR + axis], 1 << axis
            for corner in range(known):
                upper = weights[np.uint64(corner)] * share
                weights[np.uint64(known + corner)] = upper
                weights[np.uint64(corner)] -= upper
        others, own, lowest = choice[REWARD], 0.0, corners[node]
        for corner in range(len(offsets)):
            place = lowest + offsets[corner]
            own += weights[corner] if place == node else 0.0
            others += 0.0 if place == node else weights[corner] * table[np.uint64(place)]
        value = others / (1 - own)
        largest = max(largest, abs(value - table[node]))
        table[node] = value
    return largest
