"""Derivatives of expressions, by one reverse sweep. They share their parts with the values."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Ints
from symplant.expr.operators import OPERATORS
from symplant.expr.parsing import parse
from symplant.expr.simplification import simplify
from symplant.expr.tree import DELAY, Expr, call, number, variable

_ZERO, _ONE, _MINUS_ONE = number(0), number(1), number(-1)
_OPERANDS = variable("a"), variable("b")


class SparseJacobian(NamedTuple):
    """The derivatives that can be other than zero, row after row."""

    rows: Ints
    columns: Ints
    entries: list[Expr]


def derivative(expr: Expr, by: Expr | str) -> Expr:
    """The simplified derivative by one variable. The jumps of `sign` count as flat."""
    return simplify(gradient(expr, is_guarded=False).get(variable(by) if isinstance(by, str) else by, _ZERO))


def jacobian(results: Sequence[Expr], by: Sequence[Expr]) -> SparseJacobian:
    """For numerical use: where a function's domain ends, its slope is taken as 0."""
    columns = {leaf: column for column, leaf in enumerate(by)}
    found = {
        (row, columns[leaf]): slope
        for row, result in enumerate(results)
        for leaf, slope in gradient(result).items()
        if leaf in columns
    }
    places = sorted(found)
    rows, used_columns = np.array(places, np.int64).reshape(-1, 2).T.copy()
    return SparseJacobian(rows, used_columns, [found[place] for place in places])


@functools.lru_cache(maxsize=1024)
def gradient(expr: Expr, is_guarded: bool = True) -> Mapping[Expr, Expr]:
    """The derivative by each variable on which the expression depends smoothly."""
    adjoints = {expr: _ONE}
    for node in reversed(expr.nodes()):
        if not node.args or node not in adjoints:
            continue
        adjoint = adjoints.pop(node)
        for side, operand in enumerate(node.args):
            if not operand.is_constant and (slope := _slope(node, side, is_guarded)) is not _ZERO:
                term = _product(slope, adjoint)
                adjoints[operand] = _sum(adjoints[operand], term) if operand in adjoints else term
    return {leaf: slope for leaf, slope in adjoints.items() if leaf.is_variable}


def _slope(node: Expr, side: int, is_guarded: bool) -> Expr:
    """The derivative of a node by one of its operands. A dead time is that of a steady signal."""
    if node.op == DELAY:
        return _ZERO if side else _ONE
    formula, operands = _formula(node.op, side), dict(zip(_OPERANDS, node.args, strict=False))
    if not formula.args:
        return operands.get(formula, formula)
    is_smooth_power = node.op == "pow" and node.args[1].is_constant and node.args[1].value >= 1
    if not (is_guarded and OPERATORS[node.op].is_partial) or is_smooth_power:
        return formula.substitute(operands)
    is_inside = call("sign", call("abs", node.args[0]))
    return is_inside * formula.substitute(operands | {_OPERANDS[0]: node.args[0] + (_ONE - is_inside)})


@functools.cache
def _formula(op: str, side: int) -> Expr:
    return parse(OPERATORS[op].slopes[side])


def _product(a: Expr, b: Expr) -> Expr:
    if a is _ONE or b is _ONE:
        return b if a is _ONE else a
    if a.is_constant and b.is_constant:
        return number(a.value * b.value)
    return b * a if b.is_constant else a * b


def _sum(a: Expr, b: Expr) -> Expr:
    if a.is_constant and b.is_constant:
        return number(a.value + b.value)
    return a - b.args[1] if b.op == "mul" and b.args[0] is _MINUS_ONE else a + b
