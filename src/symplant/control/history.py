"""A model as a map from one extended state to the next: its states, and the past values that it looks at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.dynamics.equations import STEP
from symplant.dynamics.model import Model
from symplant.expr import Expr, number, variable
from symplant.expr.program import Program


@dataclass(frozen=True)
class StateSpace:
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    variables: tuple[Expr, ...]  # the states, then past states and past inputs, each signal from new to old
    next_states: tuple[Expr, ...]  # of the variables and the inputs

    @classmethod
    def of(cls, model: Model) -> "StateSpace":
        equations = model.numeric
        if equations.continuous and model.dt is None:
            raise SymplantError("control needs the time between samples; give this continuous model a dt")
        if equations.has_feedthrough:
            # An input that acts within its own row is chosen on the row before, so each input is one step older.
            older = {u: variable(u.name, u.shift - 1) for u in equations.variables() if u.name in model.inputs}
            equations = equations.with_sides(side.substitute(older) for side in equations.right_sides)
        step = (model.dt or 1.0) * equations.stride
        sides = equations.next_state(equations.substeps(step))
        next_states = tuple(side.substitute({STEP: number(step)}) for side in sides)
        return cls(model.states, model.inputs, tuple(replace(model, equations=equations).extended_state), next_states)

    @property
    def past(self) -> tuple[Expr, ...]:
        return self.variables[len(self.states) :]

    def at_rest(self, states: Floats, inputs: Floats) -> Floats:
        """The extended states of a machine that has been at these states, under one row of inputs, all along."""
        signals = np.hstack([states, np.broadcast_to(inputs, (len(states), len(self.inputs)))])
        return signals[:, [(self.states + self.inputs).index(leaf.name) for leaf in self.variables]]

    def shifted(self, extended: Floats, inputs: Floats, next_states: Floats) -> Floats:
        """The extended states one step on, given the inputs applied and the states that followed."""
        return np.hstack([next_states, np.hstack([extended, inputs])[:, self._newer]])

    def step(self, extended: Floats, inputs: Floats) -> Floats:
        return self.shifted(extended, inputs, self._program(np.hstack([extended, inputs]).T).T)

    @cached_property
    def _leaves(self) -> Sequence[Expr]:
        return [*self.variables, *map(variable, self.inputs)]

    @cached_property
    def _newer(self) -> list[int]:
        return [self._leaves.index(variable(leaf.name, leaf.shift + 1)) for leaf in self.past]

    @cached_property
    def _program(self) -> Program:
        return Program.compile(self.next_states, self._leaves)
