"""Equations of the form `M(q)*rate(v) = forces`: solving them for the rates, and knowing a pair again once solved."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import mul
from typing import NamedTuple

from symplant.expr import Expr, call, number, simplify
from symplant.statespace.system import System

MOST_COUPLED = 3  # speeds; the solved equations of more would be too long to read or to store
Matrix = Sequence[Sequence[Expr]]


class Mechanism(NamedTuple):
    speeds: tuple[str, ...]
    mass: Matrix
    forces: Sequence[Expr]


def accelerations(mass: Matrix, forces: Sequence[Expr]) -> list[Expr]:
    """By Cramer's rule."""
    below, places = _determinant(mass), range(len(forces))
    if len(forces) == 1:
        return [forces[0] / below]
    return [_alternating([forces[j] * _determinant(_minor(mass, j, i)) for j in places], i) / below for i in places]


def mechanisms(system: System) -> Iterator[Mechanism]:
    """The pairs of equations that `accelerations` has written, whatever their numbers are now."""
    sides = system.definitions
    quotients = [name for name in system.dynamic if system.continuous and sides[name].op == "div"]
    for first, second in combinations(quotients, 2):
        (above, below), (other, same) = sides[first].args, sides[second].args
        rows = [_products(own) for own in (above, other)]
        if below == same and len(rows[0]) == 2 and rows[0].keys() == rows[1].keys():
            (d, b), (a, c) = (row.values() for row in rows)
            mass = [[a, simplify(-b)], [simplify(-c), d]]
            if list(rows[0]) != list(rows[1]) and simplify(a * d - b * c - below) == number(0):
                yield Mechanism((first, second), mass, list(rows[0]))


def _products(expr: Expr) -> dict[Expr, Expr]:
    """For a sum of products that each begin with a sum: the rest of each, by that beginning."""
    found = {}
    for term in expr.terms():
        factors = _factors(term)
        is_negated = factors[0] == number(-1)
        if len(factors) < 2 + is_negated or factors[is_negated].op not in ("add", "sub"):
            return {}
        rest = reduce(mul, factors[1 + is_negated :])
        found[factors[is_negated]] = -rest if is_negated else rest
    return found


def _factors(expr: Expr) -> list[Expr]:
    return [own for arg in expr.args for own in _factors(arg)] if expr.op == "mul" else [expr]


def _determinant(matrix: Matrix) -> Expr:
    if len(matrix) == 1:
        return matrix[0][0]
    return _alternating([entry * _determinant(_minor(matrix, 0, j)) for j, entry in enumerate(matrix[0])], 0)


def _minor(matrix: Matrix, row: int, column: int) -> Matrix:
    return [[entry for j, entry in enumerate(own) if j != column] for i, own in enumerate(matrix) if i != row]


def _alternating(parts: Sequence[Expr], first: int) -> Expr:
    """The sum in which the part `first` is added, its neighbours are subtracted, and so on."""
    result = parts[first]
    for place in (place for place in range(len(parts)) if place != first):
        result = call("sub" if (place - first) % 2 else "add", result, parts[place])
    return result
