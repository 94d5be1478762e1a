"""Compiled simulation, and the sensitivities of a simulation to its constants."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import kernel
from symplant.expr.kernels import value_of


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


@kernel
def propagate_sensitivities(links: Ints, slopes: Floats, rows: Ints, starts: Ints, sensitivities: Floats) -> None:
    """Turn each step's own derivative by the parameters into the derivative of the whole simulation.

    `sensitivities` is (steps, states, parameters), for the simulated `rows` in order; `starts` has the first
    simulated row of each step's window. A link (state, source, shift) has `slopes[link, step]`, the derivative
    of that state by the source state at that shift.
    """
    for step in range(len(rows)):
        for link in range(len(links)):
            back = 1 - links[link, 2]
            slope = slopes[link, step]
            if rows[step] - back >= starts[step] and slope != 0:
                own, earlier = sensitivities[step, links[link, 0]], sensitivities[step - back, links[link, 1]]
                for parameter in range(len(own)):
                    own[parameter] += slope * earlier[parameter]
