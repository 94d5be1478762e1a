"""Counting and printing a value formula, whose terms share many parts."""

import itertools
from collections import Counter

from symplant.expr import Expr, to_text, variable

_DIGITS = 4


def count_parameters(formula: Expr) -> int:
    """The numbers in `formula_lines`, where a shared part stands once. Exponents and signs are not counted."""
    places = [arg for node in formula.nodes() for arg in node.args[: 1 if node.op == "pow" else 2]] or [formula]
    return sum(place.is_constant and place.value != -1 for place in places)


def formula_lines(title: str, formula: Expr, taken: set[str]) -> list[str]:
    """One term a line. Shared parts that hold a number get names, which avoid those `taken`."""
    uses = Counter(arg for node in formula.nodes() for arg in node.args)
    fresh = (name for number in itertools.count(1) if (name := f"z{number}") not in taken)
    names: dict[Expr, Expr] = {}
    definitions = []
    for node in formula.nodes():
        if uses[node] > 1 and node.args and count_parameters(written := node.substitute(names)):
            names[node] = variable(next(fresh))
            definitions.append(f"{names[node]} = {to_text(written, _DIGITS)}")
    first, *rest = [to_text(term, _DIGITS) for term in formula.substitute(names).terms()] or ["0"]
    terms = [f"    - {term[1:]}" if term.startswith("-") else f"    + {term}" for term in rest]
    return [f"{title} = {first}", *terms, *["where"] * bool(definitions), *(f"    {line}" for line in definitions)]
