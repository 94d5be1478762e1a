"""The complexity penalty: what it takes to write a structure down, in units of -2 log likelihood.

A term is spelt with a code in which all possible terms together have a probability of at most one. However many are
tried, chance alone is then unlikely to get any of them in.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import Expr
from symplant.expr.tree import DELAY
from symplant.identification.candidate import Candidate, Role, Term, is_bracket, is_constant_name, is_tunable, names_in
from symplant.identification.curves import SHAPES
from symplant.identification.states import sloped

_GLANCES = 400  # at a signal, to count how often it crosses its range; more would count its noise
ARITHMETIC_NATS = math.log(4)  # one of a product, a square, a cube and a sum
FUNCTION_NATS = math.log(12)  # one of the dozen or so other functions
_STATE_NATS = math.log(6)  # one of the roles
_DEGREES = {"mul": 1, "square": 2, "cube": 3}
_DOUBT = 3.0  # times its price: what a term pays for reading a signal that only drifts
_MISSING_STATE = 1e9


@functools.lru_cache(maxsize=65_536)
def spelling(body: Expr, angles: frozenset[str]) -> tuple[float, frozenset[str], int, int]:
    """The nats for a term's functions, the signals that it reads, how often it reads one, and the numbers in it."""
    if body.is_variable:
        if is_constant_name(body.name):
            return 0.0, frozenset(), 0, 1
        return math.log(1 + abs(body.shift)), frozenset([body.name]), 1, 0
    if is_bracket(body):
        return spelling(body.args[0], angles)
    if body.op in SHAPES or body.op == DELAY:
        nats, signals, reads, _ = spelling(body.args[0], angles)
        return nats + FUNCTION_NATS, signals, reads, len(body.args) - (1 if body.op == DELAY else 3)
    if body.op == "mul" and body.args[1].op == "abs" and body.args[1].args[0] is body.args[0]:
        return spelling(body.args[1], angles)  # a signed square is one function
    if body.op == "min" and body.args[0].op == "max" and not spelling(body.args[1], angles)[2]:
        return spelling(body.args[0], angles)  # and so is a saturation
    if body.is_constant:
        return 0.0, frozenset(), 0, is_tunable(body)
    return _spelling_of_call(body, angles)


def _spelling_of_call(body: Expr, angles: frozenset[str]) -> tuple[float, frozenset[str], int, int]:
    nats, signals, reads, numbers = zip(
        *(spelling(arg, angles) for arg in body.args[: 1 if body.op == "pow" else 2]), strict=True
    )
    is_free = body.op == "radians" or (
        len(reads) == 2 and 0 in reads and (body.op in ("add", "sub", "mul") or not any(numbers))
    )
    is_arithmetic = body.op in ("add", "sub", "mul", "square", "cube")
    of_call = 0.0 if is_free else ARITHMETIC_NATS if is_arithmetic else FUNCTION_NATS
    if body.op == "pow" and body.args[1].is_constant and body.args[1].value.is_integer():
        of_call = ARITHMETIC_NATS * abs(body.args[1].value)
    if body.op in ("sin", "cos"):
        # A wave is how an angle enters at all. For any other signal it also claims that the unit is the radian.
        of_call = 0.0 if signals[0] <= angles else of_call + ARITHMETIC_NATS
    return of_call + sum(nats), frozenset().union(*signals), sum(reads), sum(numbers)


@functools.lru_cache(maxsize=65_536)
def _nats(body: Expr, angles: frozenset[str], choices: int) -> float:
    nats, signals, reads, _ = spelling(body, angles)
    naming = len(signals) * math.log(choices + 1) + (reads - len(signals)) * math.log(len(signals) + 1)
    return nats + max(naming, math.log(choices + 1))


@functools.lru_cache(maxsize=65_536)
def _spawned(body: Expr) -> int:
    """How many further nonlinear terms a product of centred signals becomes, once it is multiplied out."""

    def powers(node: Expr) -> Counter[Expr]:
        if node.op not in _DEGREES:
            return Counter([node])
        return sum(list(map(powers, node.args)) * _DEGREES[node.op], Counter[Expr]())

    found = powers(body)
    return max(math.prod(power + 1 for power in found.values()) - len(found) - 2, 0)


def term_price(body: Expr, angles: frozenset[str], choices: int, samples: float) -> float:
    """For an equation that may read so many signals. Each number costs its digits, as in Schwarz's criterion."""
    numbers = spelling(body, angles)[3]
    return (1 + numbers) * math.log(samples) + 2 * (_nats(body, angles, choices) + numbers)


def menu_price(choices: int, samples: float) -> float:
    """Of a term from a short list."""
    return math.log(samples) + 2 * math.log(choices + 1)


@dataclass(frozen=True)
class Prices:
    """On one log, whose errors count as so many independent samples."""

    samples: float
    angles: frozenset[str]
    choices: int  # of a signal
    drifting: frozenset[str]  # the states that take too few independent values to tell a term from a slow disturbance
    hidden_count: int | None  # that the user has asked for
    forms: Mapping[str, float]  # the prices of difference equations, and of past states in them

    @property
    def number(self) -> float:
        return math.log(self.samples)

    @property
    def constant(self) -> float:
        """One that is no weight."""
        return self.number + 2

    @property
    def signal(self) -> float:
        return 2 * math.log(self.choices + 1)

    def numbers_in(self, body: Expr) -> int:
        return sum(node.is_constant and is_tunable(node) for node in body.nodes() if body.op != "pow")

    def of_states(self, count: int) -> float:
        """Each has a role, a source, and a start that is estimated."""
        missing = 0 if self.hidden_count is None else abs(self.hidden_count - count)
        return count * (2 * _STATE_NATS + self.signal + self.number) + _MISSING_STATE * missing

    def doubt(self, candidate: Candidate, term: Term) -> float:
        """A state's own decay is not in doubt, since nearly every machine has one."""
        drifting = self.drifting.union(name for name, (role, _) in candidate.roles.items() if role is Role.INTEGRAL)
        if not drifting or term.body in (
            candidate.signal(leaf) for leaf in term.body.variables() if leaf.name == term.slot
        ):
            return 1.0
        return _DOUBT if any(name in drifting for name in _levels_in(term.body)) else 1.0

    def of_term(self, candidate: Candidate, term: Term) -> float:
        """Without its inner constants, which other terms may share."""
        if term.is_fixed:
            return 2 * spelling(term.body, self.angles)[0] + (self.signal if term.body.op in SHAPES else 0.0)
        if term.is_kept:
            return self.number
        if term.slot in candidate.menus:
            return menu_price(len(candidate.menus[term.slot]), self.samples)
        price = self.number + 2 * _nats(term.body, self.angles, self.choices)
        if candidate.is_centred:
            price += _spawned(term.body) * (self.number + self.signal)
        return self.doubt(candidate, term) * price

    def of(self, candidate: Candidate) -> float:
        template = candidate.template
        price = sum(self.of_term(candidate, term) for term in candidate.terms) + self.of_states(len(candidate.roles))
        # A state that is just another's rate leaves one equation fewer to be found.
        price -= self.constant * sum(len(candidate.in_slot(name)) == 1 for name in sloped(candidate))
        price += self.constant * sum(not constant.is_fixed for constant in candidate.constants)
        if template.continuous:
            # Each dead time is a constant too, although it counts in whole rows.
            taps = {leaf for term in candidate.terms for leaf in term.body.variables() if leaf.shift}
            price += self.constant * len(taps)
        return price + self.of_form(candidate)

    def of_form(self, candidate: Candidate) -> float:
        if candidate.template.continuous:
            return 0.0
        has_past = any(leaf.shift and leaf.name in candidate.template.states for leaf in candidate.memory)
        return self.forms["past states" if has_past else "differences"]


def independent_values(course: Floats) -> float:
    """How many a signal takes: two for each crossing of its range, and any number if it is fast."""
    glances = course[:: 1 + len(course) // _GLANCES]
    glances = glances[np.isfinite(glances)]
    if len(glances) < 2 or (span := np.ptp(glances)) == 0:
        return math.inf
    crossings = float(np.abs(np.diff(glances)).sum() / span)
    # Independent glances cross a fifth of the range each, and more crossings than that go uncounted.
    unseen = 1 - 5 * crossings / len(glances)
    return 2 * crossings / unseen if unseen > 0 else math.inf


@functools.lru_cache(maxsize=65_536)
def _levels_in(body: Expr) -> frozenset[str]:
    """The signals whose level it reads. A change in time is a speed."""
    if is_bracket(body) and body.args[1].is_variable:
        return frozenset()
    return frozenset().union(*map(_levels_in, body.args)) if body.args else frozenset(names_in(body))
