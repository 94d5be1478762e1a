"""Multi-step error on a course, and its derivatives by the constants of the equations."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.equations import Equations, with_limits, without_limits
from symplant.dynamics.multistep.batch_kernels import Slopes, Sources, Steps, find_sensitivities, simulate_abreast
from symplant.dynamics.multistep.course import Course
from symplant.dynamics.stepper import Stepper, step_code
from symplant.expr import Expr, number, variable
from symplant.expr.program import Program

_LANES = 16  # windows that are simulated abreast
_WORTH_LANES = 4  # fewer windows than this are simulated faster one by one
_CHUNK = 72  # steps that are differentiated together; no power of two, whose rows would share their cache lines


class Simulator:
    """Equations with parameters, on a course."""

    def __init__(self, course: Course, equations: Equations, parameters: Sequence[Expr]):
        self.course, self._equations, self._count = course, equations, len(parameters)
        # An offset in each equation, held at zero, gives the effect that any new term would have on a step.
        offsets = [variable(f" offset {state}") for state in equations.states]
        parts = zip(map(without_limits, equations.right_sides), offsets, strict=True)
        sides = [with_limits(free + offset, limits) for (free, limits), offset in parts]
        substeps = equations.substeps(course.longest_step)
        self._stepper = Stepper(equations.with_sides(sides), substeps, [*parameters, *offsets])
        self._table = course.windows.table.copy()
        self._values = np.concatenate([np.full(self._count, np.nan), np.zeros(len(offsets))])
        self._misses: Floats | None = None
        starts, stops = course.windows.starts, course.windows.stops
        order = np.argsort(starts - stops, kind="stable")
        lengths = (stops - starts)[order]
        alone = np.count_nonzero(lengths > 2 * lengths[_WORTH_LANES]) if len(order) > _WORTH_LANES else len(order)
        self._alone, self._abreast = ((starts[which], stops[which]) for which in (order[:alone], order[alone:]))

    def misses(self, values: Floats) -> Floats | None:
        """Simulated minus measured, (steps, states); None if a window diverged. The array is not to be changed."""
        if self._misses is None or not np.array_equal(values, self._values[: self._count]):
            self._values[: self._count] = values
            self._misses = self._simulated()
        return self._misses

    def sensitivities(self, scales: Floats, extra: Sequence[tuple[int, Expr]] = ()) -> Floats:
        """The last simulation's derivatives by the parameters, then by the weights of new terms (equation, body).

        Each row is one state at one step, times its entry of `scales`.
        """
        sources, program = self._sources(extra) if extra else self._own_sources, self._stepper.program
        values = self._registers(_CHUNK)
        taken = np.empty((len(self._pairs), _CHUNK))
        slopes = Slopes(self._stepper.code, program.needs, self._pairs, values, np.empty_like(values), taken)
        result = np.empty((*scales.shape, self._count + len(extra)))
        ring = np.empty((1 << self._equations.order.bit_length(), *result.shape[1:]))
        find_sensitivities(
            Steps(self._table, self.course.rows, self.course.done), slopes, sources, scales, ring, result
        )
        return result.reshape(scales.size, -1)

    def _simulated(self) -> Floats | None:
        course, (starts, stops) = self.course, self._alone
        if len(starts) and (self._stepper.run(self._table, starts, stops, course.limits, self._values) < stops).any():
            return None
        if not simulate_abreast(
            self._stepper.code, self._registers(_LANES), course.limits, self._table, *self._abreast
        ):
            return None
        simulated = self._table[:, : len(self._equations.states)].take(course.rows, axis=0)
        return (simulated - course.measured) * course.is_measured

    def _registers(self, width: int) -> Floats:
        program = self._stepper.program
        values = program.nodes["value"].copy()
        values[len(self._stepper.taps) : program.inputs] = self._values
        return values[:, None].repeat(width, axis=1)

    @cached_property
    def _pairs(self) -> Ints:
        """(state, variable) for each simulated state, parameter and offset that a state's next value depends on."""
        program = self._stepper.program
        varies = np.ones(program.inputs, bool)
        varies[: len(self._stepper.taps)] = self._stepper.code.columns < len(program.outputs)
        return np.argwhere(program.needs[:, : program.inputs] * varies).copy()

    @cached_property
    def _own_sources(self) -> Sources:
        return self._sources(())

    def _sources(self, extra: Sequence[tuple[int, Expr]]) -> Sources:
        """A parameter acts by its own slope, and a new term by its value times the slope of its equation's offset."""
        code, equations, first = self._stepper.code, self._equations, len(self._stepper.taps)
        bodies = [number(1), *(body for _, body in extra)]
        taps = Expr("", tuple(bodies)).variables()
        program = Program.compile(bodies, taps)
        states, variables = self._pairs.T
        read = np.flatnonzero(variables < first)
        links = np.column_stack([read, states[read], code.columns[variables[read]], 1 - code.shifts[variables[read]]])
        acting = first + np.array([*range(self._count), *(self._count + state for state, _ in extra)], np.int64)
        pairs, columns = np.nonzero(variables[:, None] == acting)
        direct = np.column_stack([pairs, states[pairs], columns, program.outputs[(columns + 1 - self._count).clip(0)]])
        midway = np.array([equations.continuous and tap.name in equations.states for tap in taps], np.int64)
        values = program.nodes["value"][:, None].repeat(_CHUNK, axis=1)
        return Sources(links, direct, step_code(program, taps, equations), midway, values)
