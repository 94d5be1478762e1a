"""Symbolic derivatives."""

import functools

from symplant.expr.operators import OPERATORS
from symplant.expr.parsing import parse
from symplant.expr.simplification import simplify
from symplant.expr.tree import Expr, number, total, variable

_ZERO, _ONE = number(0), number(1)


def derivative(expr: Expr, by: Expr | str) -> Expr:
    """The simplified derivative by one variable. The jumps of `sign` count as flat."""
    target = variable(by) if isinstance(by, str) else by

    def chain_rule(node: Expr, inner: list[Expr]) -> Expr:
        if not node.args:
            return _ONE if node == target else _ZERO
        operands = dict(zip((variable("a"), variable("b")), node.args, strict=False))
        pairs = zip(_slopes(node.op), inner, strict=True)
        return total(slope.substitute(operands) * change for slope, change in pairs if change != _ZERO)

    return simplify(expr.fold(chain_rule))


@functools.cache
def _slopes(op: str) -> list[Expr]:
    return [parse(slope) for slope in OPERATORS[op].slopes]
