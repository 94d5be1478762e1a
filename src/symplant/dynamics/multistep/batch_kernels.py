"""Compiled simulation of many windows at once, and its sensitivities to the constants.

Both run the vectorised interpreter: one across windows, and the other across steps that are already simulated.
"""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner, kernel
from symplant.dynamics.kernels import StepCode
from symplant.expr.kernels import backward, forward

_CHAOTIC = 1e60


@kernel
def simulate_abreast(code: StepCode, values: Floats, limits: Floats, table: Floats, starts: Ints, stops: Ints) -> bool:
    """Like `simulate_windows`, for as many windows at a time as `values` has columns. The longest come first.

    It gives up, and returns False, as soon as any state passes its limit.
    """
    for first in range(0, len(starts), values.shape[1]):
        lanes = min(values.shape[1], len(starts) - first)
        for step in range(stops[first] - starts[first]):
            while starts[first + lanes - 1] + step >= stops[first + lanes - 1]:
                lanes -= 1
            for lane in range(lanes):
                for tap in range(len(code.columns)):
                    values[tap, lane] = table[starts[first + lane] + step - 1 + code.shifts[tap], code.columns[tap]]
            forward(code.nodes, code.first, len(code.nodes), values)
            is_sound = True
            for state in range(len(code.outputs)):
                for lane in range(lanes):
                    table[starts[first + lane] + step, state] = values[code.outputs[state], lane]
                    is_sound &= abs(values[code.outputs[state], lane]) < limits[state]
            if not is_sound:
                return False
    return True


class Steps(NamedTuple):
    """A finished simulation."""

    table: Floats
    rows: Ints  # of the table, one for each step
    done: Ints  # how many steps came before each one in its window


class Slopes(NamedTuple):
    """The derivatives of one step by what it is computed from. The last axis of the scratch is a chunk of steps."""

    code: StepCode
    needs: Ints  # (states, nodes): whether a state's next value depends on the node
    pairs: Ints  # rows of (state, variable), by state: the derivatives to take
    values: Floats
    adjoints: Floats
    taken: Floats  # one row for each pair


class Sources(NamedTuple):
    """How the sensitivities arise, and are handed on. Each row names a pair of `Slopes` and its state first."""

    links: Ints  # then a simulated state and how many steps back it is read
    direct: Ints  # then a column of the result, and the node of `bodies` that multiplies the slope
    bodies: StepCode
    midway: Ints  # 1 for each tap of `bodies` that is read halfway through the step
    values: Floats


@kernel
def find_sensitivities(
    steps: Steps, slopes: Slopes, sources: Sources, scales: Floats, ring: Floats, out: Floats
) -> None:
    """Fill `out` (steps, states, columns) with the scaled derivatives of the whole simulation.

    `ring` holds the last unscaled results, and its length is a power of two. Where a simulation is chaotic its
    derivatives overflow and mean nothing; they are written as 0.
    """
    chunk = slopes.values.shape[1]
    for first in range(0, len(steps.rows), chunk):
        _evaluate(slopes.code, steps, first, sources.midway[:0], slopes.values)
        _evaluate(sources.bodies, steps, first, sources.midway, sources.values)
        _differentiate(slopes)
        for step in range(first, min(first + chunk, len(steps.rows))):
            _propagate(sources, slopes.taken, step - first, ring, step, steps.done[step])
            for state in range(out.shape[1]):
                own, scale, scaled = ring[step & (len(ring) - 1), state], scales[step, state], out[step, state]
                for column in range(len(own)):
                    value = scale * own[column]
                    scaled[column] = value if abs(value) < _CHAOTIC else 0.0


@inner
def _evaluate(code: StepCode, steps: Steps, first: int, midway: Ints, values: Floats) -> None:
    for tap in range(len(code.columns)):
        column, shift, is_midway = code.columns[tap], code.shifts[tap] - 1, tap < len(midway) and midway[tap]
        for lane in range(min(values.shape[1], len(steps.rows) - first)):
            row = steps.rows[first + lane] + shift
            value = steps.table[row, column]
            values[tap, lane] = (value + steps.table[row + 1, column]) / 2 if is_midway else value
    forward(code.nodes, code.first, len(code.nodes), values)


@inner
def _differentiate(slopes: Slopes) -> None:
    code, adjoints, lanes = slopes.code, slopes.adjoints, slopes.values.shape[1]
    for pair in range(len(slopes.pairs)):
        state = slopes.pairs[pair, 0]
        if pair == 0 or state != slopes.pairs[pair - 1, 0]:
            output = code.outputs[state]
            for node in range(output + 1):
                if slopes.needs[state, node]:
                    seed = 1.0 if node == output else 0.0
                    for lane in range(lanes):
                        adjoints[node, lane] = seed
            backward(code.nodes, code.first, output + 1, slopes.needs[state], slopes.values, adjoints)
        taken, found = slopes.taken[pair], adjoints[slopes.pairs[pair, 1]]
        for lane in range(lanes):
            taken[lane] = found[lane]


@inner
def _propagate(sources: Sources, taken: Floats, lane: int, ring: Floats, step: int, done: int) -> None:
    links, direct, last = sources.links, sources.direct, len(ring) - 1
    now = ring[step & last]
    for state in range(now.shape[0]):
        for column in range(now.shape[1]):
            now[state, column] = 0.0
    for row in range(len(direct)):
        now[direct[row, 1], direct[row, 2]] = taken[direct[row, 0], lane] * sources.values[direct[row, 3], lane]
    for row in range(len(links)):
        back, slope = links[row, 3], taken[links[row, 0], lane]
        if back <= done:
            own, earlier = now[links[row, 1]], ring[(step - back) & last, links[row, 2]]
            for column in range(len(own)):
                own[column] += slope * earlier[column]
