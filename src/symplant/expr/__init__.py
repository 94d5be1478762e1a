"""Expressions: build, parse, print, simplify and differentiate them. `expr.program` evaluates them."""

from symplant.expr.calculus import derivative
from symplant.expr.operators import OPERATORS, Operator
from symplant.expr.parsing import Parser, parse
from symplant.expr.printing import quoted, to_text
from symplant.expr.simplification import simplify
from symplant.expr.tree import Expr, call, number, total, variable

__all__ = [
    "OPERATORS",
    "Expr",
    "Operator",
    "Parser",
    "call",
    "derivative",
    "number",
    "parse",
    "quoted",
    "simplify",
    "to_text",
    "total",
    "variable",
]
