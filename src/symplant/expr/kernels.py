"""The compiled interpreter of flat programs: values forwards, and derivatives backwards."""

import numpy as np

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inlined, inner, kernel
from symplant.expr import switches
from symplant.expr.operators import CODES, OPERATORS

# Operands are earlier nodes. A node with one operand has it on both sides.
NODE = np.dtype([("op", "i8"), ("left", "i8"), ("right", "i8"), ("value", "f8")])

# The operators that the search treats in ways of their own. A new one needs no entry.
VARIABLE, CONSTANT, SCALE, SHIFT, BLEND = (CODES[name] for name in ("variable", "constant", "scale", "shift", "blend"))
ADD, SUB, MUL, DIV, MIN, MAX = (CODES[name] for name in ("add", "sub", "mul", "div", "min", "max"))
SQUARE, CUBE, ABS, SIGN, SQRT = (CODES[name] for name in ("square", "cube", "abs", "sign", "sqrt"))
SIN, COS = CODES["sin"], CODES["cos"]

_BINARY_BITS = sum(1 << CODES[name] for name, operator in OPERATORS.items() if operator.arity == 2) | 1 << BLEND


@inlined
def arity(op: int) -> int:
    return 0 if op <= CONSTANT else 1 + (_BINARY_BITS >> op & 1)


@inlined
def value_of(op: int, a: float, b: float, c: float) -> float:
    """A node's value from its operands a and b and its own constant c. NaN always spreads."""
    result: float = switches.value(op, a, b, c)
    return result


@switches.for_each(switches.OPS)
@inlined
def fill_values(op: int, arguments: tuple[float, Floats, Floats, Floats]) -> None:
    c, a, b, out = arguments
    for i in range(len(out)):
        out[i] = value_of(op, a[i], b[i], c)


@switches.for_each(switches.EDGES)
@inlined
def _add_adjoints(edge: int, arguments: tuple[float, Floats, Floats, Floats, Floats, Floats]) -> None:
    c, a, b, value, adjoint, out = arguments
    for i in range(len(out)):
        out[i] += adjoint[i] * switches.slope(edge, a[i], b[i], c, value[i])


@inner
def forward(nodes: Records, first: int, last: int, values: Floats) -> None:
    """Compute `values[i]`, one row over all points, for the nodes first <= i < last."""
    for i in range(first, last):
        node = nodes[i]
        fill_values(node.op, (node.value, values[node.left], values[node.right], values[i]))


@inner
def backward(nodes: Records, first: int, last: int, wanted: Ints, values: Floats, adjoints: Floats) -> None:
    """Pass the derivatives of some output by each node, `adjoints[i]`, down to the wanted operands."""
    for i in range(last - 1, first - 1, -1):
        node = nodes[i]
        if wanted[i] and node.op != CONSTANT:
            for side in range(arity(node.op)):
                operand = node.right if side else node.left
                if wanted[operand]:
                    a, b = values[node.left], values[node.right]
                    _add_adjoints(2 * node.op + side, (node.value, a, b, values[i], adjoints[i], adjoints[operand]))


@kernel
def run_forward(nodes: Records, first: int, values: Floats) -> None:
    forward(nodes, first, len(nodes), values)


@kernel
def run_backward(nodes: Records, first: int, wanted: Ints, values: Floats, adjoints: Floats) -> None:
    backward(nodes, first, len(nodes), wanted, values, adjoints)
