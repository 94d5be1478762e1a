"""Slow, obvious twins of the compiled code, and random expressions to compare them on."""

import numpy as np
from hypothesis import strategies as st

from symplant.expr import OPERATORS, call, number, variable


def evaluate(expr, values):
    if expr.is_constant:
        return np.float64(expr.value)
    if expr.is_variable:
        return np.asarray(values[expr.name], float)
    with np.errstate(all="ignore"):
        return OPERATORS[expr.op].reference(*(evaluate(arg, values) for arg in expr.args))


def expressions(names=("a", "b"), operators=tuple(OPERATORS), max_leaves=8):
    leaves = st.sampled_from([*map(variable, names), *map(number, (-2.5, -1, 0.3, 1, 2))])

    def extend(operands):
        return st.sampled_from(operators).flatmap(
            lambda op: st.tuples(*[operands] * OPERATORS[op].arity).map(lambda args: call(op, *args))
        )

    return st.recursive(leaves, extend, max_leaves=max_leaves)
