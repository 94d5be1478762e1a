"""Shorter programs, for expressions that are run millions of times."""

from collections.abc import Sequence

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import OPERATORS, Expr, number
from symplant.expr.operators import CODES
from symplant.expr.program import Program


def fused_program(outputs: Sequence[Expr], variables: Sequence[Expr]) -> Program:
    """Like `Program.compile`, with constants folded and carried by the nodes that use them."""
    with np.errstate(all="ignore"):
        return Program.compile([output.fold(_fused) for output in outputs], variables)


def weighted_sum(weights: Floats, terms: Program, features: Program) -> Program:
    """`weights @ terms(features(points))` as one program."""
    later = terms.nodes[terms.inputs :].copy()
    zero = len(features.nodes) + len(later)
    places = np.concatenate([features.outputs, np.arange(len(features.nodes), zero)])
    later["left"], later["right"] = places[later["left"]], places[later["right"]]
    sums = np.zeros(1 + len(weights), later.dtype)
    sums["op"][0], sums["op"][1:], sums["value"][1:] = CODES["constant"], CODES["blend"], weights
    sums["left"][1:], sums["right"][1:] = zero + np.arange(len(weights)), places[terms.outputs]
    return Program(np.concatenate([features.nodes, later, sums]), features.inputs, np.array([zero + len(weights)]))


def _fused(node: Expr, args: list[Expr]) -> Expr:
    if not args:
        return node
    if all(arg.is_constant for arg in args):
        return number(OPERATORS[node.op].reference(*(arg.value for arg in args)))
    left, right = args[0], args[-1]
    if node.op in ("add", "mul") and (left.is_constant or (left.op == "scale" and not right.is_constant)):
        left, right = right, left
    if node.op in ("mul", "div") and right.is_constant and abs(right.value) > 1e-300:
        return Expr("scale", (left,), right.value if node.op == "mul" else 1 / right.value)
    if node.op in ("add", "sub"):
        sign = 1.0 if node.op == "add" else -1.0
        if right.is_constant:
            return Expr("shift", (left,), sign * right.value)
        if right.op == "scale":
            return Expr("blend", (left, right.args[0]), sign * right.value)
    return Expr(node.op, tuple(args))
