"""Compiled simulation, and the sensitivities of a simulation to its constants."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import kernel
from symplant.expr.kernels import value_of

_CHAOTIC = 1e60


class StepCode(NamedTuple):
    """A program whose first variables are taps: tap t reads `table[now + shifts[t], columns[t]]`."""

    nodes: Records
    first: int  # the nodes before this one are variables, parameters and constants
    outputs: Ints
    columns: Ints
    shifts: Ints


@kernel
def simulate_windows(
    code: StepCode, registers: Floats, limits: Floats, table: Floats, starts: Ints, stops: Ints, ends: Ints
) -> None:
    """In each window, compute the states of the rows from `starts` up to `stops` from the rows before them.

    `ends` gets the row at which a state passed its limit, or the stop.
    """
    nodes = code.nodes
    for window in range(len(starts)):
        row, is_sound = starts[window], True
        while is_sound and row < stops[window]:
            for tap in range(len(code.columns)):
                registers[tap] = table[row - 1 + code.shifts[tap], code.columns[tap]]
            for i in range(code.first, len(nodes)):
                node = nodes[i]
                registers[i] = value_of(node.op, registers[node.left], registers[node.right], node.value)
            for state in range(len(code.outputs)):
                table[row, state] = registers[code.outputs[state]]
                is_sound &= abs(table[row, state]) < limits[state]
            row += is_sound
        ends[window] = row


class StepSlopes(NamedTuple):
    """How each simulated step depends on what it is computed from. The last axis of each array is the step."""

    slopes: Floats  # (states, the program's variables, steps)
    links: Ints  # rows of (state, tap, the tap's state, steps back), for the taps that are simulated states
    first_parameter: int  # among the variables; one offset for each equation follows the parameters
    bodies: Floats  # (steps, new terms): their values
    equations: Ints  # the equation of each new term


@kernel
def propagate_sensitivities(step_slopes: StepSlopes, done: Ints, scales: Floats, recent: Floats, out: Floats) -> None:
    """Fill `out` (steps, states, parameters and new terms) with the scaled derivatives of the whole simulation.

    `done` counts the steps before each one in its window, and `recent` is a ring of the last unscaled results.
    Where a simulation is chaotic its derivatives overflow and mean nothing; they are written as 0.
    """
    slopes, links, first, bodies, equations = step_slopes
    parameters = out.shape[2] - len(equations)
    for step in range(len(done)):
        now = recent[step % len(recent)]
        for state in range(len(now)):
            own = now[state]
            for parameter in range(parameters):
                own[parameter] = slopes[state, first + parameter, step]
            for term in range(len(equations)):
                own[parameters + term] = slopes[state, first + parameters + equations[term], step] * bodies[step, term]
        for link in range(len(links)):
            back, slope = links[link, 3], slopes[links[link, 0], links[link, 1], step]
            if back <= done[step]:
                own, earlier = now[links[link, 0]], recent[(step - back) % len(recent), links[link, 2]]
                for column in range(len(own)):
                    own[column] += slope * earlier[column]
        for state in range(len(now)):
            own, scale, scaled = now[state], scales[step, state], out[step, state]
            for column in range(len(own)):
                value = scale * own[column]
                scaled[column] = value if abs(value) < _CHAOTIC else 0.0
