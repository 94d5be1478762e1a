"""Expressions as instructions on registers, each placed where it has to be worked out least often."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Ints, Records
from symplant.expr import Expr
from symplant.expr.operators import CODES

# Operands are registers, and so is the result.
INSTRUCTION = np.dtype([("op", "i4"), ("result", "i4"), ("left", "i4"), ("right", "i4"), ("addend", "i4")])
ADD_PRODUCT, SUBTRACT_PRODUCT = -1, -2  # the two operations that the table of operators lacks
FIXED, HELD, MOVING = range(3)  # what a value depends on: the parameters alone, what is held over a step, or the state

Instructions = list[tuple[int, ...]]


class Section(NamedTuple):
    """Some results and their derivatives, with the instructions beyond the fixed ones that they need."""

    held: Instructions
    moving: Instructions
    for_slopes: Instructions
    results: Ints
    slopes: Ints


def records_of(table: Ints) -> Records:
    return np.ascontiguousarray(table, np.int32).view(INSTRUCTION).reshape(-1)


class Assembler:
    """The registers begin with the leaves, in this order."""

    def __init__(self, state: Sequence[Expr], held: Sequence[Expr], parameters: Sequence[Expr]):
        self.levels = [MOVING] * len(state) + [HELD] * len(held) + [FIXED] * len(parameters)
        self.numbers = [0.0] * len(self.levels)
        self.fixed: Instructions = []
        self._shared = {leaf: register for register, leaf in enumerate((*state, *held, *parameters))}
        self._registers = dict(self._shared)
        self._lists: list[Instructions] = [self.fixed]

    def section(self, results: Sequence[Expr], slopes: Sequence[Expr]) -> Section:
        """Sections share only what is fixed, since they are run at different states."""
        self._registers, self._lists = dict(self._shared), [self.fixed, [], []]
        found = self._place_all(results)
        moving, self._lists[MOVING] = self._lists[MOVING], []
        return Section(self._lists[HELD], moving, self._lists[MOVING], found, self._place_all(slopes))

    def _place_all(self, roots: Sequence[Expr]) -> Ints:
        # A product waits until it is needed alone, since a sum takes it in at no cost.
        for node in Expr("", tuple(roots)).nodes()[:-1]:
            if node.op != "mul":
                self._place(node)
        return np.array([self._place(root) for root in roots], np.int64)

    def _place(self, node: Expr) -> int:
        if (found := self._registers.get(node)) is not None:
            return found
        level, levels = FIXED, self.levels
        if node.args:
            op, operands = CODES[node.op], (node.args[0], node.args[-1], node.args[0])
            if node.op in ("add", "sub") and node.args[1].op == "mul":
                op, operands = (
                    ADD_PRODUCT if node.op == "add" else SUBTRACT_PRODUCT,
                    (node.args[1].args[0], node.args[1].args[1], node.args[0]),
                )
            left, right, addend = map(self._place, operands)
            level = max(levels[left], levels[right], levels[addend])
            self._lists[level].append((op, len(levels), left, right, addend))
        elif not node.is_constant:
            raise KeyError(f"{node} is not among the system's variables")
        register = self._registers[node] = len(levels)
        levels.append(level)
        self.numbers.append(node.value)
        if level == FIXED:
            self._shared[node] = register
        return register
