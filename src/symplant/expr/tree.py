"""Expressions as immutable trees, for everything but fast evaluation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

Value = TypeVar("Value")
_Row = tuple[str, list[int], float, str, int]


class Expr:
    """A constant, a variable, or a row of the operator table applied to `args`.

    A variable's `shift` counts samples from now: `x[k-1]` has the name x and the shift -1.
    Equal subtrees may be one object, so walk with `nodes` or `fold`, which visit each once.
    """

    __slots__ = ("_below", "_hash", "args", "name", "op", "shift", "value")

    def __init__(self, op: str, args: tuple[Expr, ...] = (), value: float = 0.0, name: str = "", shift: int = 0):
        self.op, self.args, self.value, self.name, self.shift = op, args, value, name, shift
        self._below: tuple[Expr, ...] | None = None
        self._hash = hash((op, args, value, name, shift))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        # Recursion would overflow on a long sum, and compare a shared part once for each path to it.
        pending, seen = [(self, other)], set()
        for left, right in pending:
            if left.op != right.op or left.value != right.value or left.name != right.name:
                return False
            if left.shift != right.shift or len(left.args) != len(right.args):
                return False
            for first, second in zip(left.args, right.args, strict=True):
                if first is not second and (pair := (id(first), id(second))) not in seen:
                    seen.add(pair)
                    pending.append((first, second))
        return True

    def __reduce__(self) -> tuple[Callable[[list[_Row]], Expr], tuple[list[_Row]]]:
        # Hashes of strings differ between processes, so a copy has to compute its own. Rows keep it from recursing.
        places = {node: place for place, node in enumerate(self.nodes())}
        rows = [(node.op, [places[arg] for arg in node.args], node.value, node.name, node.shift) for node in places]
        return _from_rows, (rows,)

    def __repr__(self) -> str:
        from symplant.expr.printing import to_text

        return to_text(self)

    def __add__(self, other: Expr | float) -> Expr:
        return call("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return call("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return call("div", self, other)

    def __neg__(self) -> Expr:
        """The sign goes to the first factor."""
        products, first = [], self
        while first.op in ("mul", "div"):
            products.append(first)
            first = first.args[0]
        result = number(-first.value) if first.is_constant else -1.0 * first
        for product in reversed(products):
            is_unit = product.op == "mul" and result == number(1)
            result = product.args[1] if is_unit else call(product.op, result, product.args[1])
        return result

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_variable(self) -> bool:
        return self.op == "variable"

    @property
    def size(self) -> int:
        """The number of nodes when written out: each operator, variable and constant counts one."""
        return self.fold(lambda _, sizes: 1 + sum(sizes))

    def nodes(self) -> tuple[Expr, ...]:
        """Each distinct subexpression once, operands first."""
        if self._below is None:
            self._below = tuple(self._walk())[:-1]
        return (*self._below, self)

    def _walk(self) -> Iterator[Expr]:
        seen: set[Expr] = set()
        pending = [(self, False)]
        while pending:
            node, expanded = pending.pop()
            if expanded:
                yield node
            elif node not in seen:
                seen.add(node)
                pending.append((node, True))
                pending.extend((arg, False) for arg in reversed(node.args))

    def fold(self, combine: Callable[[Expr, list[Value]], Value]) -> Value:
        """Compute a result for each node from the results of its operands; return the root's."""
        results: dict[Expr, Value] = {}
        for node in self.nodes():
            results[node] = combine(node, [results[arg] for arg in node.args])
        return results[self]

    def variables(self) -> list[Expr]:
        return [node for node in self.nodes() if node.is_variable]

    def substitute(self, replacements: Mapping[Expr, Expr]) -> Expr:
        def rebuild(node: Expr, args: list[Expr]) -> Expr:
            if node in replacements:
                return replacements[node]
            return node if all(map(operator.is_, args, node.args)) else Expr(node.op, tuple(args))

        return self.fold(rebuild) if replacements else self

    def terms(self) -> list[Expr]:
        """The summands of the outermost sum, each with its sign. Zero has none."""
        found, rest = [], self
        while rest.op in ("add", "sub"):
            found.append(rest.args[1] if rest.op == "add" else -rest.args[1])
            rest = rest.args[0]
        return [term for term in (rest, *reversed(found)) if term != number(0)]


def _from_rows(rows: list[_Row]) -> Expr:
    built: list[Expr] = []
    for op, places, value, name, shift in rows:
        built.append(Expr(op, tuple(built[place] for place in places), value, name, shift))
    return built[-1]


def number(value: float) -> Expr:
    return Expr("constant", value=float(value) + 0.0)


def variable(name: str, shift: int = 0) -> Expr:
    return Expr("variable", name=name, shift=shift)


def call(op: str, *args: Expr | float) -> Expr:
    return Expr(op, tuple(arg if isinstance(arg, Expr) else number(arg) for arg in args))


def is_negative(expr: Expr) -> bool:
    """Whether it is written with a leading minus."""
    while expr.op in ("mul", "div"):
        expr = expr.args[0]
    return expr.is_constant and expr.value < 0


def total(terms: Iterable[Expr]) -> Expr:
    """The sum, in which negative terms are subtracted."""
    rest = iter(terms)
    result = next(rest, number(0))
    for term in rest:
        result = result - (-term) if is_negative(term) else result + term
    return result
