"""A policy as a formula for each input."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.documents import Document
from symplant.control.formulas import count_parameters, formula_lines, stored_formula
from symplant.control.value.feedback import StateFeedback
from symplant.control.value.process import Process
from symplant.expr import Expr, call, to_text
from symplant.expr.program import Program


@dataclass(frozen=True, eq=False, repr=False)
class FormulaPolicy(StateFeedback):
    """From `symplant.distill`. It is called, evaluated, saved and exported like the `Policy` that it came from.

    A call wraps and clips the state to the task's ranges, computes the `formulas`, and clips those too.

    >>> voltage = distill(policy)([0.0, 0.0])  # doctest: +SKIP
    """

    process: Process
    formulas: tuple[Expr, ...]  # in the leaves of `process.axes`
    method: str = field(default="formula", init=False)

    @property
    def parameters(self) -> int:
        """The numbers in the formulas."""
        return sum(map(count_parameters, self.formulas))

    @property
    def clipped(self) -> list[Expr]:
        ends = zip(self.process.actions.min(axis=0).tolist(), self.process.actions.max(axis=0).tolist(), strict=True)
        return [call("min", call("max", own, low), high) for own, (low, high) in zip(self.formulas, ends, strict=True)]

    def answers(self, states: Floats) -> Floats:
        inputs = self._program(self.process.confined(self.process.to_coordinates(states)).T).T
        return np.where(
            np.isfinite(inputs + states.sum(axis=1, keepdims=True)).all(axis=1, keepdims=True), inputs, np.nan
        )

    def parts(self) -> Document:
        names, texts = [axis.name for axis in self.process.axes], list(map(to_text, self.formulas))
        for text in texts:
            stored_formula(text, names, "value.inputs")
        value = {"axes": names, "inputs": dict(zip(self.inputs, texts, strict=True))}
        return {"task": self.process.task.to_dict(), "value": value}

    def __str__(self) -> str:
        pairs, taken = zip(self.inputs, self.formulas, strict=True), {*self.states, *self.inputs}
        lines = [line for name, formula in pairs for line in formula_lines(name, formula, taken)]
        return "\n".join([*lines, f"with {self.parameters} parameters, and clipped to the inputs' ranges"])

    @cached_property
    def _program(self) -> Program:
        return Program.compile(self.clipped, [axis.leaf for axis in self.process.axes])
