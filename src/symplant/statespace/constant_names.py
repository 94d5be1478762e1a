"""A short name for each number in a learnt equation, which says what the number is."""

from collections.abc import Iterator
from typing import NamedTuple

from symplant.expr import Expr, number, to_text, variable
from symplant.expr.tree import DELAY
from symplant.statespace.system import System, without_limits

_LONGEST_TERM, _LONGEST_SKETCH = 60, 24  # characters
_LIMITS = {"min": "upper", "max": "lower"}
_ARITHMETIC = ("add", "sub", "mul", "div")


class Label(NamedTuple):
    text: str
    sign: int  # -1 for the weight of a term that is subtracted


def labels_of(system: System) -> Iterator[Label]:
    """One for each number, in the order of reading. The weight of a plain term is named by that term."""
    for name, side in system.definitions.items():
        free, limits = without_limits(side)
        for sign, term in _summands(free):
            for text, is_weight in _names_in_term(term, term is free and name in system.dynamic):
                yield Label(f"{name}: {text}", sign if is_weight else 1)
        for kind, limit in limits:
            yield from (Label(f"{name}: {_LIMITS[kind]} stop", 1) for _ in _names(limit, None))


def _summands(expr: Expr) -> list[tuple[int, Expr]]:
    """Each with the sign before it."""
    found = []
    while expr.op in ("add", "sub"):
        found.append((1 if expr.op == "add" else -1, expr.args[1]))
        expr = expr.args[0]
    return [(1, expr), *reversed(found)]


def _names_in_term(term: Expr, is_whole_rate: bool) -> Iterator[tuple[str, bool]]:
    """Each with whether it is the term's weight."""
    names = list(_names(term, None))
    text = to_text(term.substitute({node: variable("c") for node in term.nodes() if node.is_constant}))
    if is_whole_rate and term.op == "div" and term.args[1].is_constant:
        names[-1] = "time constant"
    if is_weighted := _begins_with_weight(term):
        body = text.removeprefix("c*") if len(names) == 1 else _limited(term) + _sketch(term)
        names[0] = body[:_LONGEST_TERM]
    return ((name, term.is_constant or (is_weighted and not place)) for place, name in enumerate(names))


def _limited(term: Expr) -> str:
    """A word for the limits that its sketch leaves out. The floor under a root is a part of that root."""
    body = term.args[1]
    return "excess " if _is_dead_zone(body) else "limited " if body.op in _LIMITS else ""


def _begins_with_weight(term: Expr) -> bool:
    if term.op not in ("mul", "div"):
        return False
    return (term.op == "mul" and term.args[0].is_constant) or _begins_with_weight(term.args[0])


def _names(node: Expr, function: Expr | None) -> Iterator[str]:
    """For the numbers in an expression. `function` is the nearest call around it that is more than arithmetic."""
    if node.is_constant:
        yield "offset"
    if node.op not in _ARITHMETIC or _is_dead_zone(node):
        function = function if function and _is_dead_zone(function) and node.op in _LIMITS else node
    for side, arg in enumerate(node.args):
        if arg.is_constant:
            yield _role(node, side, function)
        else:
            yield from _names(arg, function)


def _role(parent: Expr, side: int, function: Expr | None) -> str:
    """Of the number that is this argument of its parent."""
    other = _sketch(parent.args[(side + 1) % len(parent.args)])
    if parent.op in _LIMITS:
        is_gap = function is not None and _is_dead_zone(function)
        return f"{_LIMITS[parent.op]} {'edge of the gap in' if is_gap else 'limit of'} {other}"
    if parent.op in ("add", "sub"):
        return f"offset of {other}"
    if parent.op == "mul":
        is_inside = function is not None and len(function.args) == 1
        return f"scale of {other} in {function.op}" if function and is_inside else f"gain of {other}"
    roles = {DELAY: ("signal", "dead time"), "pow": ("base", "exponent"), "div": ("numerator", "divisor")}
    return f"{roles[parent.op][side]} of {other}" if parent.op in roles else f"argument of {parent.op}"


def _is_dead_zone(node: Expr) -> bool:
    """As in `x - min(max(x, a), b)`."""
    if node.op != "sub" or node.args[1].op != "min" or node.args[1].args[0].op != "max":
        return False
    return node.args[1].args[0].args[0] == node.args[0]


def _sketch(expr: Expr) -> str:
    """Its text without the numbers and the limits; or just its signals, if that is still long."""

    def bare(node: Expr, args: list[Expr]) -> Expr:
        if _is_dead_zone(node):
            return args[0]
        varying = [arg for arg in args if not arg.is_constant]
        if node.op == "div" and args[0].is_constant:
            return number(1) / args[1]
        if len(args) == 2 and len(varying) == 1:
            return varying[0]
        return Expr(node.op, tuple(args)) if args else node

    if len(text := to_text(expr.fold(bare))) <= _LONGEST_SKETCH:
        return text
    first, *others = dict.fromkeys(leaf.name for leaf in expr.variables()) or ["numbers"]
    return f"the term in {first}" if others else first
