"""The filter, linearised along its last pass with its gains held fixed: responses forwards, and adjoints backwards.

Both go through the rows in turn, and their lanes are different forcings or different weightings of the errors.
"""

from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints, Records
from symplant.base.compiling import inlined, kernel
from symplant.base.lanes import KEPT, WIDTH, Lanes, first_lane, lane_array, lanes, load, loops_are_short, where
from symplant.estimation.lanes.code import Code
from symplant.estimation.lanes.products import Places

_TRACE = 1e-140  # keeps what dies away from the numbers that processors are slow on


def is_empty(squares: Floats) -> Bools:
    """For columns of responses with these sums of squares: whether one is not finite, or holds only the trace."""
    return ~((squares > _TRACE**1.2) & (squares < 1e250))


def gram_of(flat: Floats) -> Floats:
    """The products of a table's columns. One that is empty becomes one of zeros."""
    gram: Floats = flat.T @ flat
    if np.any(is_void := is_empty(gram.diagonal())):
        flat[:, is_void] = gram[:, is_void] = gram[is_void] = 0.0
    return gram


class Tape(NamedTuple):
    """A row for each row of the log, and the columns at which its parts begin."""

    table: Floats
    priors: int
    states: int
    gains: int
    errors: int
    weights: int
    readings: int  # their derivatives by the state
    transitions: int  # to the next row


class Forcing(NamedTuple):
    """What acts on each column. A line is an entry of the state or, after those, a reading.

    Columns come in groups, one to a lane. The forcings of one line and one group are a block, and stand side by side
    in the tables.
    """

    starts: Places  # (groups, lines + 1): where the blocks of each line begin
    offsets: Ints  # of each block's first lane in the tables
    masks: Floats  # (blocks, lanes): which of a block's columns it has
    before: Floats  # (rows, forcings): added to the state before the step from each row; or empty
    after: Floats  # added to it after that step; or to the prediction of a reading of that row


def forcing_of(
    lines: Ints, columns: Ints, places: Ints, shape: tuple[int, int], before: Floats, after: Floats
) -> Forcing:
    """From the line and the column of each forcing, and its place in the tables. `shape` counts lines and columns."""
    groups, lane = np.divmod(columns, WIDTH)
    reach = after.shape[1] + WIDTH
    blocks, block = np.unique((groups * shape[0] + lines) * reach + places - lane + WIDTH, return_inverse=True)
    masks = lane_array(len(blocks))
    masks[block, lane] = KEPT
    firsts = np.arange(-(-shape[1] // WIDTH))[:, None] * shape[0] + np.arange(shape[0] + 1)
    return Forcing(blocks.searchsorted(firsts * reach).astype(np.uint32), blocks % reach - WIDTH, masks, before, after)


class Responses(NamedTuple):
    """The last two axes of all but the memory are the groups and the lanes."""

    predictions: Floats  # (rows, readings): their changes, in standard deviations
    states: Floats  # (rows, n): the change after each row's readings; or empty
    jumps: Floats  # (segments, n): added to the change before each segment, and then set to its value there
    memory: Floats  # (groups, 2, n, lanes)


@kernel
def respond(code: Code, tape: Tape, bounds: Records, forcing: Forcing, group: int, out: Responses) -> None:
    """The change D of the state becomes `D - K (C D)` at a reading, and `F D + forcing` at a step."""
    loops_are_short()
    change, moved, jumps = lanes(out.memory[group, 0]), lanes(out.memory[group, 1]), lanes(out.jumps)
    size, starts, pattern = len(code.later), forcing.starts[group], code.transition
    for segment in range(len(bounds)):
        is_first = segment == 0 or not bounds[segment - 1].is_continued
        for i in range(size):
            jumps[segment, i, group] += 0.0 if is_first else change[i]
            change[i] = jumps[segment, i, group]
        for row in range(bounds[segment].first, bounds[segment].last + 1):
            values = tape.table[row]
            for signal in range(len(code.readings)):
                predicted, weight = 0.0, values[tape.weights :][signal]
                if weight != 0:
                    predicted = _forced(forcing, starts, size + signal, forcing.after, row)
                    for entry in range(code.by_reading.starts[signal], code.by_reading.starts[signal + 1]):
                        predicted += values[tape.readings :][entry] * change[code.by_reading.places[entry]]
                    for i, gain in enumerate(values[tape.gains + signal * size :][:size]):
                        change[i] -= gain * predicted
                lanes(out.predictions)[row, signal, group] = weight * predicted
            if len(out.states):
                for i in range(size):
                    lanes(out.states)[row, i, group] = change[i]
            if len(forcing.before):
                for i in range(size):
                    change[i] += _forced(forcing, starts, i, forcing.before, row)
            transition = values[tape.transitions :]
            for i in range(size):
                total = _forced(forcing, starts, i, forcing.after, row)
                for entry in range(pattern.starts[i], pattern.starts[i + 1]):
                    total += transition[entry] * change[pattern.places[entry]]
                moved[i] = total
            change, moved = moved, change


@inlined
def _forced(forcing: Forcing, starts: Places, line: int, table: Floats, row: int) -> Lanes:
    total = _TRACE
    for block in range(starts[line], starts[line + 1]):
        total += load(table, row, forcing.offsets[block], lanes(forcing.masks)[block])
    return total


class Adjoints(NamedTuple):
    """By line: the derivative of the weighted sum of the predictions by a forcing there."""

    before: Floats  # (rows, lines) in the first lane, for a forcing before the step from each row
    after: Floats  # and for one after that step, or on a reading
    squares: Floats  # (lines, lanes): their sums over the rows, for a disturbance that is white
    means: Floats  # (rows, lines, lanes): for a forcing that lasts through the step; or empty
    memory: Floats  # (2, n, lanes)
    starts: Floats  # (rows, n) in the first lane, for a change of the state before the first row of a recording


@kernel
def pull_back(
    code: Code, tape: Tape, goes_on: Bools, shares: Floats, errors: Floats, probes: Floats, out: Adjoints
) -> None:
    """The transpose of `respond`, for weights (rows, readings, lanes) on the predictions.

    The first lane has the `errors` and the others the `probes`. `shares` (rows, 2) says for how long a disturbance
    acts before each step and after it. With the filter's own errors this is the disturbance smoother of Koopman (1993).
    """
    loops_are_short()
    adjoint, later, squares, means = lanes(out.memory[0]), lanes(out.memory[1]), lanes(out.squares), lanes(out.means)
    size, pattern = len(code.later), code.transposed
    for row in range(len(goes_on) - 1, -1, -1):
        adjoint, later, values = later, adjoint, tape.table[row]
        if not goes_on[row]:
            for i in range(size):
                later[i] = 0.0
        transition = values[tape.transitions :]
        for i in range(size):
            total = _TRACE
            for entry in range(pattern.starts[i], pattern.starts[i + 1] if goes_on[row] else pattern.starts[i]):
                total += transition[code.mirrors[entry]] * later[pattern.places[entry]]
            adjoint[i] = total
            early, late = shares[row, 0] * total, shares[row, 1] * later[i]
            out.before[row, i], out.after[row, i] = first_lane(early), first_lane(late)
            squares[i] += early * total + late * later[i]
            if len(out.means):
                means[row, i] = early + late
        for signal in range(len(code.readings) - 1, -1, -1):
            surprise, weight = 0.0, values[tape.weights + signal]
            if weight != 0:
                probe = lanes(probes)[row, signal]
                surprise = weight * where(probe == 0, errors[row, signal], probe)
                for i, gain in enumerate(values[tape.gains + signal * size :][:size]):
                    surprise -= gain * adjoint[i]
                for entry in range(code.by_reading.starts[signal], code.by_reading.starts[signal + 1]):
                    adjoint[code.by_reading.places[entry]] += values[tape.readings :][entry] * surprise
            out.after[row, size + signal] = first_lane(surprise)
            squares[size + signal] += surprise * surprise
            if len(out.means):
                means[row, size + signal] = surprise
        if row == 0 or not goes_on[row - 1]:
            for i in range(size):
                out.starts[row, i] = first_lane(adjoint[i])


@kernel
def add_products(table: Floats, edges: Ints, first: int, out: Floats) -> None:
    """For the rows between each two edges of a table (rows, groups, lanes), the products of some columns with all.

    `out` is (parts, columns from `first` on, groups, lanes).
    """
    values, sums = lanes(table), lanes(out)
    for part in range(len(edges) - 1):
        for start in range(edges[part], edges[part + 1], 64):  # so many rows stay in the cache
            for place in range(out.shape[1]):
                group_of_factor, lane = divmod(first + place, WIDTH)
                for group in range(out.shape[2]):
                    total = sums[part, place, group]
                    for row in range(start, min(start + 64, edges[part + 1])):
                        total += table[row, group_of_factor, lane] * values[row, group]
                    sums[part, place, group] = total
