"""What each language calls the operators, and how it writes a statement."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

from symplant.expr import OPERATORS, Expr, parse, variable
from symplant.expr.operators import Argument


@dataclass(frozen=True)
class Language:
    key: str  # in the aliases of the operator table
    library: str = ""  # before the name of a function
    power: str = "**"  # empty if there is no such sign
    own_functions: Collection[str] = ()  # those that the templates define, for want of one that acts as the model's
    has_complex_results: bool = False
    declaration: str = "{} = {}"
    assignment: str = "{} = {}"
    element: str = "{}[{}]"
    first_index: int = 0
    continuation: str = ""  # at the end of a broken line
    wrapped: str = "({})"  # a right side of several lines

    def function(self, op: str) -> str:
        return OPERATORS[op].aliases.get(self.key, op)

    def at(self, array: str, place: int) -> str:
        return self.element.format(array, place + self.first_index)

    def may_turn_complex(self, op: str) -> bool:
        is_partial = op == "pow" or OPERATORS[op].argument in (Argument.POSITIVE, Argument.NON_NEGATIVE)
        return self.has_complex_results and is_partial


# C's and MATLAB's own minimum and maximum drop a NaN, which would hide that a model has left its domain.
PYTHON = Language("python", "np.", element="{}[..., {}]")
C = Language(
    "c",
    power="",
    own_functions=("square", "cube", "sign", "min", "max"),
    declaration="const double {} = {};",
    assignment="{} = {};",
    wrapped="{}",
)
MATLAB = Language(
    "matlab",
    power="^",
    own_functions=("min", "max"),
    has_complex_results=True,
    declaration="{} = {};",
    assignment="{} = {};",
    element="{}({})",
    first_index=1,
    continuation=" ...",
    wrapped="{}",
)
CASADI = Language("casadi", "ca.")
SYMPY = Language("sympy", "sp.")


def spelt_out(expr: Expr) -> Expr:
    """With each function that has a definition replaced by it."""

    def replace(node: Expr, args: list[Expr]) -> Expr:
        if not args:
            return node
        if not OPERATORS[node.op].definition:
            return Expr(node.op, tuple(args))
        return _definition(node.op).substitute(dict(zip((variable("a"), variable("b")), args, strict=False)))

    return expr.fold(replace)


@functools.cache
def _definition(op: str) -> Expr:
    return spelt_out(parse(OPERATORS[op].definition))
