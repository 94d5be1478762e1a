"""Equations compiled for simulation."""

from collections.abc import Sequence

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.equations import STEP, Equations
from symplant.dynamics.kernels import StepCode, simulate_windows
from symplant.expr import Expr, variable
from symplant.expr.program import Program

_NO_LIMIT = 1e150


def step_code(program: Program, taps: Sequence[Expr], equations: Equations) -> StepCode:
    """For a program whose first variables are these taps of the signals."""
    names = [*equations.states, *equations.inputs, STEP.name]
    columns, shifts = [names.index(tap.name) for tap in taps], [tap.shift for tap in taps]
    return StepCode(
        program.nodes, program.first_operation, program.outputs, np.array(columns, np.int64), np.array(shifts, np.int64)
    )


class Stepper:
    """One step of the equations, on tables whose columns are the states, the inputs and the time to the next row.

    The program's variables are the `taps`, then the `parameters`.
    """

    def __init__(self, equations: Equations, substeps: int = 1, parameters: Sequence[Expr] = ()):
        names = [*equations.states, *equations.inputs, STEP.name]
        outputs = equations.next_state(substeps)
        used = [*map(variable, equations.states), *equations.variables(), *[STEP] * equations.continuous]
        self.taps = [leaf for leaf in dict.fromkeys(used) if leaf.name in names]
        self.program = Program.compile(outputs, [*self.taps, *parameters])
        self.code = step_code(self.program, self.taps, equations)
        self._registers = self.program.nodes["value"].copy()
        self._no_limits = np.full(len(outputs), _NO_LIMIT)

    def run(
        self, table: Floats, starts: Ints, stops: Ints, limits: Floats | None = None, parameters: Floats | None = None
    ) -> Ints:
        """Overwrite the states in each window of the table; return the row at which each diverged, or its stop."""
        registers, ends = self._registers.copy(), stops.copy()
        if parameters is not None:
            registers[len(self.taps) : self.program.inputs] = parameters
        simulate_windows(
            self.code, registers, self._no_limits if limits is None else limits, table, starts, stops, ends
        )
        return ends
