"""A system as lines of text, which `reading` takes back."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from symplant.expr import Expr, call, latex, number, quoted, simplify, to_text, total, variable
from symplant.expr.tree import split_weight
from symplant.statespace.mechanics import mechanisms
from symplant.statespace.system import System

HIDDEN_MARK = "(hidden)"
_SHORTEST_PART = 7  # nodes; a shorter one is as easy to read as its name


class Equations(NamedTuple):
    sides: dict[str, tuple[Expr, Expr]]  # left and right, by the name that they define
    indexed: tuple[str, ...]  # the names that show `[k]`


def equations(system: System) -> Equations:
    """Those of motion, those of the outputs, the user's parts, and the other parts that several of them share."""
    has_shifts = any(leaf.shift for leaf in system.variables())
    indexed = system.signals + system.inputs if has_shifts and not system.continuous else ()
    names = dict.fromkeys((*system.dynamic, *system.outputs, *system.definitions))
    lefts, rights = {name: variable(name) for name in names}, dict(system.definitions)
    for name in system.dynamic:
        lefts[name] = variable(name, 1) if indexed else call("rate" if system.continuous else "next", variable(name))
    for speeds, mass, forces in mechanisms(system):
        for name, row, force in zip(speeds, mass, forces, strict=True):
            lefts[name] = total(map(_times, row, (call("rate", variable(speed)) for speed in speeds)))
            rights[name] = simplify(force)
    for name, part in _shared_parts(system, rights) if not indexed else ():
        lefts[name], rights[name] = variable(name), part
    return Equations({name: (left, rights[name]) for name, left in lefts.items()}, indexed)


def lines(system: System, digits: int | None = 4) -> list[str]:
    sides, indexed = equations(system)
    marks = dict.fromkeys(system.hidden, f"   {HIDDEN_MARK}")
    return [
        f"{to_text(left, digits, indexed)} = {to_text(right, digits, indexed)}{marks.get(name, '')}"
        for name, (left, right) in sides.items()
    ]


def typeset(system: System, notation: latex.Notation, digits: int, with_constants: bool = True) -> list[latex.Line]:
    """The same equations as mathematics, and then the named constants and the known starts."""
    sides, indexed = equations(system)
    values = [(variable(parameter.name), number(parameter.value)) for parameter in system.parameters if with_constants]
    typeset = [latex.equation(left, right, notation, digits, indexed) for left, right in (*sides.values(), *values)]
    for name, value in system.starts:
        line = latex.equation(variable(name), number(value), notation, digits, ())
        typeset.append(line._replace(left=line.left + notation.brackets % (notation.digits % 0)))
    return typeset


def _times(entry: Expr, rate: Expr) -> Expr:
    return rate if entry == number(1) else entry * rate


def _shared_parts(system: System, sides: dict[str, Expr]) -> Iterator[tuple[str, Expr]]:
    """Each long part that stands in several equations, with a new name. That name takes its place in `sides`."""
    taken = {*system.definitions, *system.inputs, *(own.name for own in system.parameters)}
    names = (name for place in count(1) if (name := f"r{place}") not in taken)
    while len(sides) > 1:
        uses = Counter(part for side in sides.values() for part in {_unweighted(node) for node in side.nodes()})
        shared = [
            part for part, times in uses.items() if times > 1 and part.size >= _SHORTEST_PART - 2 * _has_number(part)
        ]
        if not shared:
            return
        part, leaf = max(shared, key=lambda own: (own.size, repr(own))), variable(next(names))
        users = (node for side in sides.values() for node in side.nodes() if _unweighted(node) == part)
        renamed = {node: _times(number(split_weight(node)[0]), leaf) for node in users}
        sides |= {name: side.substitute(renamed) for name, side in sides.items()}
        yield leaf.name, part


def _unweighted(node: Expr) -> Expr:
    return split_weight(node)[1]


def _has_number(part: Expr) -> bool:
    """One that was estimated, and so has to be the same wherever the part stands."""
    return any(node.is_constant and not node.value.is_integer() for node in part.nodes())


def text(system: System, digits: int | None) -> str:
    """Without `digits`, numbers have their full precision."""
    values = [(quoted(parameter.name), parameter.value) for parameter in system.parameters]
    values += [(f"{quoted(name)}(0)", value) for name, value in system.starts]
    if system.scheme.substeps > 1 and system.continuous:
        values.append(("substeps", system.scheme.substeps))
    form = "" if digits is None else f".{max(digits, 6)}g"
    where = ", ".join(f"{name} = {value:{form}}" for name, value in values)
    return "\n".join([*lines(system, digits), f"where {where}"] if where else lines(system, digits))
