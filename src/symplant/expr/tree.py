"""Expressions as immutable trees, for everything but fast evaluation."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from weakref import WeakValueDictionary

from symplant.expr.printing import to_text

Value = TypeVar("Value")
DELAY = "delay"  # of a signal by some seconds. It is no operator, since its value needs the signal's past.
_Row = tuple[str, list[int], float, str, int]
_living: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()
_registering = threading.Lock()


class Expr:
    """A constant, a variable, or a row of the operator table applied to `args`.

    A variable's `shift` counts samples from now: `x[k-1]` has the name x and the shift -1.
    Equal expressions are one object, so comparing and hashing them costs nothing. Subtrees are therefore shared:
    walk with `nodes` or `fold`, which visit each once.
    """

    __slots__ = ("__weakref__", "_below", "args", "name", "op", "shift", "value")
    op: str
    args: tuple[Expr, ...]
    value: float
    name: str
    shift: int
    _below: tuple[Expr, ...] | None

    def __new__(cls, op: str, args: tuple[Expr, ...] = (), value: float = 0.0, name: str = "", shift: int = 0) -> Expr:
        fields = op, args, value, name, shift
        if (known := _living.get(fields)) is not None:
            return known
        new = object.__new__(cls)
        new.op, new.args, new.value, new.name, new.shift = fields
        new._below = None if args else ()
        with _registering:
            return _living.setdefault(fields, new)

    def __reduce__(self) -> tuple[Callable[[list[_Row]], Expr], tuple[list[_Row]]]:
        # Rows keep a long sum from overflowing the stack.
        places = {node: place for place, node in enumerate(self.nodes())}
        rows = [(node.op, [places[arg] for arg in node.args], node.value, node.name, node.shift) for node in places]
        return _from_rows, (rows,)

    def __repr__(self) -> str:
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
            found: dict[Expr, None] = {}
            pending = [(self, iter(self.args))]
            while pending:
                for arg in pending[-1][1]:
                    if arg not in found:
                        if arg._below is None:
                            pending.append((arg, iter(arg.args)))
                            break
                        found |= dict.fromkeys(arg._below)
                        found[arg] = None
                else:
                    found[pending.pop()[0]] = None
            self._below = tuple(found)[:-1]
        return (*self._below, self)

    def fold(self, combine: Callable[[Expr, list[Value]], Value]) -> Value:
        """Compute a result for each node from the results of its operands; return the root's."""
        results: dict[Expr, Value] = {}
        for node in self.nodes():
            results[node] = combine(node, [results[arg] for arg in node.args])
        return results[self]

    def variables(self) -> list[Expr]:
        return [node for node in self.nodes() if node.op == "variable"]

    def substitute(self, replacements: Mapping[Expr, Expr]) -> Expr:
        def rebuild(node: Expr, args: list[Expr]) -> Expr:
            if node in replacements:
                return replacements[node]
            return node if tuple(args) == node.args else Expr(node.op, tuple(args))

        return self.fold(rebuild) if replacements else self

    def terms(self) -> list[Expr]:
        """The summands of the outermost sum, each with its sign. Zero has none."""
        found, rest = [], self
        while rest.op in ("add", "sub"):
            found.append(rest.args[1] if rest.op == "add" else -rest.args[1])
            rest = rest.args[0]
        return [term for term in (rest, *reversed(found)) if not (term.is_constant and term.value == 0)]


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


def split_weight(term: Expr) -> tuple[float, Expr]:
    """`3*a*b` as 3 and `a*b`."""
    if term.is_constant:
        return term.value, number(1)
    if term.op not in ("mul", "div"):
        return 1.0, term
    weight, rest = split_weight(term.args[0])
    return weight, term.args[1] if rest == number(1) and term.op == "mul" else Expr(term.op, (rest, term.args[1]))
