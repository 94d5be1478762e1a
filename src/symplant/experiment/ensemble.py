"""Many inputs played on many variants of a system at once.

They all take the same steps, so these are the fixed ones of the system's scheme and not those of the integrator.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.expr import Expr, variable
from symplant.expr.kernels import run_forward
from symplant.expr.program import Program
from symplant.statespace.system import System


class Past(NamedTuple):
    """Where an experiment stands after so many rows."""

    rows: int
    signals: Floats  # (latest rows, signals, inputs tried, variants)
    inputs: Floats  # (latest rows, inputs, inputs tried)


class Ensemble:
    """The variants differ in the `values` of the parameters, (variants, parameters), and in their `disturbances`.

    Those are (rows, dynamic states, variants), and repeat. A step takes all variants and inputs through each node of
    the program together, which is some thirty times as quick as simulating them one by one.
    """

    def __init__(self, system: System, dt: float, values: Floats, disturbances: Floats | None = None):
        self.system, self.values, self._disturbances = system, values, disturbances
        sides = Expr("", tuple(system.next_extended(dt)[: len(system.signals)]))
        groups = [[leaf for leaf in sides.variables() if leaf.name in own] for own in (system.signals, system.inputs)]
        self._program = Program.compile(
            sides.args, [*groups[0], *groups[1], *(variable(own.name) for own in system.parameters)]
        )
        self._taps = [
            np.array([[leaf.shift for leaf in leaves], [names.index(leaf.name) for leaf in leaves]], np.int64)
            for leaves, names in zip(groups, (system.signals, system.inputs), strict=True)
        ]
        self._variants: Ints | slice = slice(None)
        self._dynamic = [system.signals.index(name) for name in system.dynamic]
        self._roots = [system.signals.index(name) for name in system.variables_under_roots]

    def with_values(self, values: Floats) -> "Ensemble":
        """With one variant, which has these."""
        other = copy.copy(self)
        other.values = values[None]
        return other

    def among(self, variants: Ints) -> "Ensemble":
        other = copy.copy(self)
        other.values, other._variants = self.values[variants], variants
        return other

    def beginning(self, start: Mapping[str, float]) -> Past:
        """After the first row, which has these values, as have all before it."""
        signals, inputs = (np.array([start[name] for name in own]) for own in (self.system.signals, self.system.inputs))
        depth, input_depth = (1 - shifts.min(initial=0) for shifts, _ in self._taps)
        variants = np.tile(signals[:, None, None], (depth, 1, 1, len(self.values)))
        return Past(1, variants, np.tile(inputs[:, None], (input_depth, 1, 1)))

    def run(self, past: Past, inputs: Floats) -> tuple[Floats, Past]:
        """From inputs (rows, inputs, inputs tried) to signals (rows, signals, inputs tried, variants)."""
        program, (rows, _, tried), width = self._program, inputs.shape, len(self.system.signals)
        depth, input_depth, variants = len(past.signals), len(past.inputs), len(self.values)
        table = np.empty((depth + rows, width, tried, variants))
        table[:depth] = past.signals
        inputs = np.concatenate([np.broadcast_to(past.inputs, (input_depth, *inputs.shape[1:])), inputs])
        (shifts, columns), (input_shifts, input_columns) = self._taps
        applied = inputs[np.arange(rows)[:, None] + input_depth - 1 + input_shifts, input_columns, :, None]
        sources = (np.arange(rows)[:, None] + depth - 1 + shifts) * width + columns
        registers = np.empty((len(program.nodes), tried, variants))
        read, driving = registers[: len(shifts)], registers[len(shifts) : len(shifts) + len(input_shifts)]
        registers[len(read) + len(driving) : program.inputs] = self.values.T[:, None]
        flat, lines = registers.reshape(len(registers), -1), table.reshape(-1, tried, variants)
        pushes = self._pushes(past.rows, rows)
        for row, signals in enumerate(table[depth:]):
            lines.take(sources[row], 0, read, "clip")
            driving[:] = applied[row]
            run_forward(program.nodes, program.inputs, flat)
            registers.take(program.outputs, 0, signals, "clip")
            if pushes is not None:
                signals += pushes[row]
                for place in self._roots:
                    np.maximum(signals[place], 0.0, out=signals[place])
        return table[depth:], Past(past.rows + rows, table[rows:], inputs[rows:])

    def _pushes(self, first: int, rows: int) -> Floats | None:
        if self._disturbances is None:
            return None
        pushes = np.zeros((rows, len(self.system.signals), 1, len(self.values)))
        pushes[:, self._dynamic, 0] = self._disturbances.take(first + np.arange(rows), 0, mode="wrap")[
            ..., self._variants
        ]
        return pushes
