"""The numbers in a system's equations as parameters, known by their places and never by their values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from symplant.expr import Expr, number, variable
from symplant.expr.tree import DELAY, is_negative
from symplant.statespace.constant_names import labels_of
from symplant.statespace.system import Parameter, System

Places = Mapping[str, Sequence[int]]  # where each parameter stands, counting all numbers in the order of reading
_SUM = "  +  "  # joins the names of parameters whose sum is written as one number, which is then a parameter itself


def numbers_of(system: System) -> list[float]:
    """In the order of reading."""
    found: list[float] = []

    def note(leaf: Expr) -> Expr:
        found.extend([leaf.value] * leaf.is_constant)
        return leaf

    _rewritten(system, note)
    return found


def parametrised(system: System, places: Places) -> System:
    """With a parameter for the numbers at each list of places. Those of one parameter keep their ratios.

    The weight of a term that is subtracted is negative.
    """
    numbers = [own * label.sign for own, label in zip(numbers_of(system), labels_of(system), strict=True)]
    counter = count()
    owners = {place: name for name, own in places.items() for place in own}

    def replaced(leaf: Expr) -> Expr:
        if not leaf.is_constant or (name := owners.get(next(counter))) is None:
            return leaf
        first = numbers[places[name][0]]
        return variable(name) if leaf.value == first else leaf.value / (first or leaf.value) * variable(name)

    rewritten = _rewritten(system, replaced)
    lows = {node.args[1].name: 0.0 for node in rewritten.nodes(DELAY)}
    parameters = tuple(Parameter(name, numbers[at[0]], lows.get(name, -math.inf)) for name, at in places.items())
    return replace(rewritten, parameters=parameters)


def written_in(system: System) -> tuple[System, dict[str, list[int]]]:
    """The inverse of `parametrised`, with `a + -2*b` written as `a - 2*b`."""
    tagged = {variable(own.name): Expr("constant", value=own.value + 0.0, name=own.name) for own in system.parameters}
    signed = system.with_definitions(
        side.substitute(tagged).fold(_with_plain_sign) for side in system.definitions.values()
    )
    places, counter = {parameter.name: list[int]() for parameter in system.parameters}, count()

    def untagged(leaf: Expr) -> Expr:
        if leaf.is_constant:
            (places.setdefault(leaf.name, []) if _SUM in leaf.name else places.get(leaf.name, [])).append(next(counter))
        return number(leaf.value) if leaf.is_constant else leaf

    return replace(_rewritten(signed, untagged), parameters=()), {name: own for name, own in places.items() if own}


def tunable_places(system: System) -> dict[str, list[int]]:
    """Each number on its own, but for exponents and the signs of `-x`."""
    places, counter = {}, count()

    def visit(node: Expr, is_tunable: bool) -> None:
        if node.is_constant and (place := next(counter)) >= 0 and is_tunable:
            places[f" {place}"] = [place]
        for side, arg in enumerate(node.args):
            visit(arg, not ((node.op == "pow" and side == 1) or (node.op == "mul" and not side and arg == number(-1))))

    for side in system.definitions.values():
        visit(side, True)
    return places


def named_for_terms(system: System, places: Places) -> dict[str, list[int]]:
    """The same places under names such as `v: x**3`, for the equation and the term in which each first stands."""
    labels = [label.text for label in labels_of(system)]
    named: dict[str, list[int]] = {}
    for own in places.values():
        repeats = (labels[own[0]] + f" ({repeat})" * (repeat > 1) for repeat in count(1))
        named[next(name for name in repeats if name not in named)] = list(own)
    return named


def _rewritten(system: System, replaced: Callable[[Expr], Expr]) -> System:
    """Unlike `substitute`, this visits equal leaves one by one."""

    def visit(node: Expr) -> Expr:
        return Expr(node.op, tuple(map(visit, node.args))) if node.args else replaced(node)

    return system.with_definitions(map(visit, system.definitions.values()))


def _with_plain_sign(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "mul" and args[0].is_constant and not args[0].name and args[1].is_constant:
        return Expr("constant", value=args[0].value * args[1].value, name=args[1].name)
    if node.op in ("add", "sub") and all(arg.is_constant for arg in args) and (args[0].name or args[1].name):
        value = args[0].value + args[1].value * (1 if node.op == "add" else -1)
        return Expr("constant", value=value, name=_SUM.join(sorted(arg.name for arg in args)))
    if node.op in ("add", "sub") and is_negative(args[1]):
        return Expr("sub" if node.op == "add" else "add", (args[0], _negated(args[1])))
    return Expr(node.op, tuple(args)) if args else node


def _negated(term: Expr) -> Expr:
    """Its leading number keeps its tag."""
    if term.is_constant:
        return Expr("constant", value=-term.value, name=term.name)
    if term.op == "mul" and term.args[0] == number(-1):
        return term.args[1]
    return Expr(term.op, (_negated(term.args[0]), term.args[1]))
