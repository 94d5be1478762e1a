"""A model's expressions as functions that the real-time code calls."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inner
from symplant.expr import Expr
from symplant.expr.fusing import fused_program
from symplant.expr.kernels import forward, value_of


class Instructions(NamedTuple):
    nodes: Records
    first: int  # the nodes before this one are the arguments and the constants
    outputs: Ints
    registers: Floats  # (nodes, the most points at a time)


class Function(Instructions):
    """From a vector of `arguments` to one of `results`. Kernels run its instructions, and exports write it out."""

    arguments: tuple[Expr, ...]
    results: tuple[Expr, ...]

    @classmethod
    def of(cls, arguments: Sequence[Expr], results: Sequence[Expr], points: int = 1) -> "Function":
        program = _program(tuple(results), tuple(arguments))
        registers = np.repeat(program.nodes["value"][:, None], points, axis=1)
        function = cls(program.nodes, program.first_operation, program.outputs, registers)
        function.arguments, function.results = tuple(arguments), tuple(results)
        return function


_program = functools.lru_cache(maxsize=32)(fused_program)


@inner
def evaluate(function: Function, arguments: Floats, results: Floats) -> None:
    """The vectors may be longer than the function needs, and may be the same one."""
    nodes, registers = function.nodes, function.registers
    for i in range(min(len(arguments), function.first)):
        if nodes[i].op == 0:
            registers[i, 0] = arguments[i]
    for i in range(function.first, len(nodes)):
        node = nodes[i]
        left, right = registers[np.uint64(node.left), 0], registers[np.uint64(node.right), 0]
        registers[np.uint64(i), 0] = value_of(node.op, left, right, node.value)
    for i in range(len(function.outputs)):
        results[i] = registers[function.outputs[i], 0]


@inner
def evaluate_rows(function: Function, arguments: Floats, results: Floats) -> None:
    """`evaluate` for each row. Each instruction runs over all rows at once, which spreads the cost of decoding it."""
    for i in range(min(arguments.shape[1], function.first)):
        for row in range(len(arguments) if function.nodes[i].op == 0 else 0):
            function.registers[i, row] = arguments[row, i]
    forward(function.nodes, function.first, len(function.nodes), function.registers)
    for i in range(len(function.outputs)):
        for row in range(len(results)):
            results[row, i] = function.registers[function.outputs[i], row]
