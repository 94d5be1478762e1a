"""The compiled interpreter of flat programs: values forwards, and derivatives backwards."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inlined, inner, kernel
from symplant.expr.elementary import cosine, exponential, sine
from symplant.expr.operators import CODES, OPERATORS

# Operands are earlier nodes. A node with one operand has it on both sides.
NODE = np.dtype([("op", "i8"), ("left", "i8"), ("right", "i8"), ("value", "f8")])

VARIABLE, CONSTANT, SCALE, SHIFT, BLEND = (CODES[name] for name in ("variable", "constant", "scale", "shift", "blend"))
ADD, SUB, MUL, DIV, MIN, MAX, POW = (CODES[name] for name in ("add", "sub", "mul", "div", "min", "max", "pow"))
SQUARE, CUBE, ABS, SIGN, SQRT = (CODES[name] for name in ("square", "cube", "abs", "sign", "sqrt"))
SIN, COS, TAN, ATAN, RADIANS = (CODES[name] for name in ("sin", "cos", "tan", "atan", "radians"))
EXP, LOG, TANH, SIGMOID, SOFTABS = (CODES[name] for name in ("exp", "log", "tanh", "sigmoid", "softabs"))

_BINARY_BITS = sum(1 << CODES[name] for name, operator in OPERATORS.items() if operator.arity == 2) | 1 << BLEND


@inlined
def arity(op: int) -> int:
    return 0 if op <= CONSTANT else 1 + (_BINARY_BITS >> op & 1)


@inlined
def value_of(op: int, a: float, b: float, c: float) -> float:
    """A node's value from its operands a and b and its own constant c. NaN always spreads."""
    if op == ADD:
        return a + b
    if op == SUB:
        return a - b
    if op == MUL:
        return a * b
    if op == SCALE:
        return c * a
    if op == SHIFT:
        return a + c
    if op == BLEND:
        return a + c * b
    if op == DIV:
        return a / b
    if op == MIN:
        return a if a < b else b if a >= b else math.nan
    if op == MAX:
        return a if a > b else b if a <= b else math.nan
    if op == POW:
        return math.pow(a, b)
    if op == SQUARE:
        return a * a
    if op == CUBE:
        return a * a * a
    if op == ABS:
        return abs(a)
    if op == SIGN:
        return 1.0 if a > 0 else -1.0 if a < 0 else a
    if op == SQRT:
        return math.sqrt(a)
    if op == SOFTABS:
        return math.sqrt(1 + a * a)
    if op == SIN:
        return sine(a)
    if op == COS:
        return cosine(a)
    if op == TAN:
        return math.tan(a)
    if op == ATAN:
        return math.atan(a)
    if op == EXP:
        return exponential(a, 0.0)
    if op == LOG:
        return math.log(a)
    if op == TANH:
        grown = exponential(40.0 if a > 20 else 2 * a, 1.0)
        return grown / (grown + 2)
    if op == SIGMOID:
        return 1 / (1 + exponential(-a, 0.0))
    if op == RADIANS:
        return a * (math.pi / 180)
    return c


@inlined
def _slopes_of(op: int, a: float, b: float, c: float, value: float) -> tuple[float, float]:
    """The derivatives of a node's value by a and by b. Where one does not exist it is taken as 0."""
    if op == ADD:
        return 1.0, 1.0
    if op == SUB:
        return 1.0, -1.0
    if op == MUL:
        return b, a
    if op == SCALE:
        return c, 0.0
    if op == SHIFT:
        return 1.0, 0.0
    if op == BLEND:
        return 1.0, c
    if op == DIV:
        return 1 / b, -value / b
    if op == MIN or op == MAX:
        share = 0.5 if a == b else 1.0 if value == a else 0.0
        return share, 1 - share
    if op == POW:
        return b * math.pow(a, b - 1), value * math.log(a) if a > 0 else 0.0
    if op == SQUARE:
        return 2 * a, 0.0
    if op == CUBE:
        return 3 * a * a, 0.0
    if op == ABS:
        return 1.0 if a > 0 else -1.0 if a < 0 else 0.0, 0.0
    if op == SQRT:
        return 0.5 / value if value > 0 else 0.0, 0.0
    if op == SOFTABS:
        return a / value, 0.0
    if op == SIN:
        return cosine(a), 0.0
    if op == COS:
        return -sine(a), 0.0
    if op == TAN:
        return 1 + value * value, 0.0
    if op == ATAN:
        return 1 / (1 + a * a), 0.0
    if op == EXP:
        return value, 0.0
    if op == LOG:
        return 1 / a, 0.0
    if op == TANH:
        return 1 - value * value, 0.0
    if op == SIGMOID:
        return value * (1 - value), 0.0
    if op == RADIANS:
        return math.pi / 180, 0.0
    return 0.0, 0.0


def _per_operator(loop: Callable[..., None]) -> Any:
    """`loop(op, arguments)`, compiled once for each op.

    LLVM will not lift a branch of so many ways out of a loop, and cannot vectorise the loop around it.
    This writes the switch first and inlines the loop in each case, where op is then a constant.
    """

    @intrinsic  # type: ignore[untyped-decorator]
    def dispatch(typing_context: Any, op: Any, arguments: Any) -> Any:
        callee = types.Dispatcher(loop)
        callee_signature = callee.get_call_type(typing_context, (types.int64, arguments), {})

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            call = context.get_function(callee, callee_signature)
            done = builder.append_basic_block()
            switch = builder.switch(values[0], done)
            for code in CODES.values():
                constant = context.get_constant(types.int64, code)
                switch.add_case(constant, case := builder.append_basic_block())
                builder.position_at_end(case)
                call(builder, (constant, values[1]))
                builder.branch(done)
            builder.position_at_end(done)
            return context.get_dummy_value()

        return types.none(types.int64, arguments), generate

    return dispatch


@_per_operator
@inlined
def _fill_values(op: int, arguments: tuple[float, Floats, Floats, Floats]) -> None:
    c, a, b, out = arguments
    for i in range(len(out)):
        out[i] = value_of(op, a[i], b[i], c)


@_per_operator
@inlined
def _add_adjoints(op: int, arguments: tuple[float, bool, Floats, Floats, Floats, Floats, Floats]) -> None:
    c, to_left, a, b, value, adjoint, out = arguments
    for i in range(len(out)):
        by_left, by_right = _slopes_of(op, a[i], b[i], c, value[i])
        out[i] += adjoint[i] * (by_left if to_left else by_right)


@inner
def forward(nodes: Records, first: int, last: int, values: Floats) -> None:
    """Compute `values[i]`, one row over all points, for the nodes first <= i < last."""
    for i in range(first, last):
        node = nodes[i]
        _fill_values(node.op, (node.value, values[node.left], values[node.right], values[i]))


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
                    _add_adjoints(node.op, (node.value, side == 0, a, b, values[i], adjoints[i], adjoints[operand]))


@kernel
def run_forward(nodes: Records, first: int, values: Floats) -> None:
    forward(nodes, first, len(nodes), values)


@kernel
def run_backward(nodes: Records, first: int, wanted: Ints, values: Floats, adjoints: Floats) -> None:
    backward(nodes, first, len(nodes), wanted, values, adjoints)
