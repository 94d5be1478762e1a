"""One step of differential equations in SymPy, where it is too long to be written out."""

from typing import Any

from symplant.export.mapping import StepMap
from symplant.expr import Expr
from symplant.model.stepping import step_seconds

# SymPy walks an expression as a tree, and that of Runge-Kutta grows about a hundredfold with each substep.
_MOST_NODES = 20_000


def can_be_written_out(step: StepMap) -> bool:
    return (
        not step.system.continuous
        or Expr("", tuple(step.fixed_step.next_extended(step_seconds(step.model)))).size <= _MOST_NODES
    )


# Exported files hold the text of this function, so it uses nothing else of this package.
def step_functions(sp: Any, symbols: list[Any], stepped: Any, count: int) -> Any:
    """Functions next_0, next_1, ... of the symbols. SymPy evaluates and differentiates them at numbers.

    `stepped` takes a table with a row for each point, and returns `count` columns.
    """
    import numpy as np

    def column(place: int) -> Any:
        def at(*values: Any) -> Any:
            table = np.stack(np.broadcast_arrays(*values), axis=-1).astype(float)
            return stepped(table.reshape(-1, len(symbols)))[:, place].reshape(table.shape[:-1])[()]

        return at

    def function(name: str, numeric: Any) -> Any:
        def at_numbers(cls: Any, *values: Any) -> Any:
            return sp.Float(numeric(*map(float, values))) if all(value.is_number for value in values) else None

        def derivative(self: Any, place: int = 1) -> Any:
            def central_difference(*values: Any) -> Any:
                h = 1e-6 * (1e-2 + abs(values[place - 1]))
                ends = [numeric(*values[: place - 1], values[place - 1] + own, *values[place:]) for own in (h, -h)]
                return (ends[0] - ends[1]) / (2 * h)

            return function(f"{name}_d{place - 1}", central_difference)(*self.args)

        members = {"eval": classmethod(at_numbers), "fdiff": derivative, "_imp_": staticmethod(numeric)}
        return type(name, (sp.Function,), members)

    return sp.Matrix([function(f"next_{place}", column(place))(*symbols) for place in range(count)])
