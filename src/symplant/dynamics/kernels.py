"""Compiled simulation, one step after another."""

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
