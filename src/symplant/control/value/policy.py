"""`Policy`: a value function, and the model through which it picks inputs."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.documents import Document
from symplant.control.formulas import count_parameters, formula_lines, stored_formula
from symplant.control.value.feedback import StateFeedback
from symplant.control.value.grid import Grid
from symplant.control.value.kernels import ACTION, SUCCESSOR, WORTH
from symplant.control.value.lookahead import Lookahead
from symplant.control.value.process import Process
from symplant.expr import Expr, to_text
from symplant.expr.program import Program


class _Scratch(threading.local):
    """What calls need, made once in each thread. A copy starts empty."""

    call: tuple[Any, ...] | None = None
    lookahead: Lookahead | None = None

    def __reduce__(self) -> tuple[type["_Scratch"], tuple[()]]:
        return _Scratch, ()


@dataclass(frozen=True, eq=False, repr=False)
class Policy(StateFeedback):
    """A value function as a controller, from `symplant.design_controller` or `symplant.load`.

    Calling it does this, on the plain data of `process`:

    1. Turn the (extended) state `sampled.variables` into `coordinates`, and wrap the angles among the `axes`.
    2. For each row of `actions`, compute `reward` and `successors`, and wrap and clip those to the `axes`.
    3. Return the first action with the highest `reward + task.discount * value_function(successors)`.
       An action whose reward or successors are not finite is never the highest.

    >>> model = Model.from_equations("next(x) = x + u", inputs="u")
    >>> task = {"states": {"x": {"range": [-5, 5], "goal": 0}}, "inputs": {"u": {"range": [-1, 1]}}}
    >>> design_controller(model, task)([3.0]).tolist()
    [-1.0]
    """

    process: Process
    value_function: Expr | Grid  # an Expr is in the leaves of `process.axes`
    method: str
    _scratch: _Scratch = field(default_factory=_Scratch, init=False)

    @property
    def parameters(self) -> int:
        """The points of the grid, or the numbers in the formula."""
        value = self.value_function
        return value.values.size if isinstance(value, Grid) else count_parameters(value)

    def __call__(self, state: ArrayLike) -> Floats:
        """The inputs to apply: `(inputs,)` for one extended state, and one row each for many.

        >>> voltage = policy([0.0, 0.0])  # doctest: +SKIP
        """
        choose, code, row, choice, actions = self._scratch.call or self._prepare_call()
        state = np.asarray(state, np.float64)
        if state.shape == (len(self.process.sampled.variables),):
            row[0] = self.process.to_coordinates(state)
            if not choose(code, row, choice):
                return actions[int(choice[0, ACTION])].copy()
        return super().__call__(state)

    def answers(self, states: Floats) -> Floats:
        """The inputs for rows of states, with NaN where no action has a finite outcome."""
        scratch, process = self._scratch, self.process
        scratch.lookahead = scratch.lookahead or Lookahead(process, self.value_function)
        choices = scratch.lookahead.choices(process.to_coordinates(states))
        return np.where(choices[:, [WORTH]] > -np.inf, process.actions[choices[:, ACTION].astype(np.int64)], np.nan)

    def value(self, state: ArrayLike) -> Floats:
        """The value function: a number for one extended state, and one each for many.

        >>> policy.value([0.0, 0.0])  # doctest: +SKIP
        """
        rows, leading = self._rows(np.asarray(state, np.float64))
        axes, value = self.process.axes, self.value_function
        points = self.process.confined(self.process.to_coordinates(rows)).T
        if isinstance(value, Grid):
            return value(points.T).reshape(leading)[()]
        return Program.compile([value], [axis.leaf for axis in axes])(points).reshape(leading)[()]

    def maps(self, states: Floats) -> list[tuple[str, Floats]]:
        return [("value", self.value(states)), *super().maps(states)]

    def parts(self) -> Document:
        value, names = self.value_function, [axis.name for axis in self.process.axes]
        if isinstance(value, Grid):
            part: Document = {
                "points": [line.tolist() for line in value.knots],
                "values": value.values.ravel().tolist(),
            }
        else:
            part = {"formula": to_text(value)}
            stored_formula(part["formula"], names, "value.formula")
        return {"task": self.process.task.to_dict(), "value": {"axes": names, **part}}

    def __str__(self) -> str:
        value, names = self.value_function, ", ".join(axis.name for axis in self.process.axes)
        if isinstance(value, Grid):
            return f"V({names}) is {value}"
        lines = formula_lines(f"V({names})", value, {*self.states, *self.inputs})
        return "\n".join([*lines, f"with {self.parameters} parameters"])

    def _prepare_call(self) -> tuple[Any, ...]:
        count, process = len(self.process.axes), self.process
        lookahead = Lookahead(process, self.value_function, one_state=True)
        row, choice = np.zeros((1, count)), np.zeros((1, SUCCESSOR + count))
        self._scratch.call = lookahead.entry_point(row, choice), lookahead.code, row, choice, process.actions
        return self._scratch.call
