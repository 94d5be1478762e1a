"""The complexity penalty: what it takes to write a term down, in units of -2 log likelihood.

A term is spelt with a code in which all possible terms together have a probability of at most one. However many are
tried, chance alone is then unlikely to get any of them in.
"""

import functools
import math

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import Expr
from symplant.identification.candidate import CURVE, Candidate, Term, is_bracket, is_tunable

_GLANCES = 400  # at a signal, to count how often it crosses its range; more would count its noise
_ARITHMETIC_NATS = math.log(4)  # one of a product, a square, a cube and a sum
_FUNCTION_NATS = math.log(12)  # one of the dozen or so other functions


@functools.lru_cache(maxsize=65_536)
def spelling(body: Expr, angles: frozenset[str]) -> tuple[float, frozenset[str], int, int]:
    """The nats for a term's functions, the signals that it reads, how often it reads one, and the numbers in it."""
    if body.is_variable and body.name.startswith(" "):
        return 0.0, frozenset(), 0, 1
    if body.is_variable or is_bracket(body):
        leaf = body.args[0] if body.args else body
        return math.log(1 + abs(leaf.shift)), frozenset([leaf.name]), 1, 0
    if body.op == "mul" and body.args[1].op == "abs" and body.args[1].args[0] is body.args[0]:
        return spelling(body.args[1], angles)  # a signed square is one function
    if body.op == "min" and body.args[0].op == "max" and not spelling(body.args[1], angles)[2]:
        return spelling(body.args[0], angles)  # and so is a saturation
    if body.is_constant:
        return 0.0, frozenset(), 0, is_tunable(body)
    nats, signals, reads, numbers = zip(
        *(spelling(arg, angles) for arg in body.args[: 1 if body.op == "pow" else 2]), strict=True
    )
    is_free = body.op == "radians" or (
        len(reads) == 2 and 0 in reads and (body.op in ("add", "sub", "mul") or not any(numbers))
    )
    own = 0.0 if is_free else _ARITHMETIC_NATS if body.op in ("add", "sub", "mul", "square", "cube") else _FUNCTION_NATS
    if body.op == "pow" and body.args[1].is_constant and body.args[1].value.is_integer():
        own = _ARITHMETIC_NATS * abs(body.args[1].value)
    if body.op in ("sin", "cos"):
        # A wave is how an angle enters at all. For any other signal it also claims that the unit is the radian.
        own = 0.0 if signals[0] <= angles else own + _ARITHMETIC_NATS
    return own + sum(nats), frozenset().union(*signals), sum(reads), sum(numbers)


def term_price(body: Expr, angles: frozenset[str], choices: int, samples: float) -> float:
    """For an equation that may read so many signals. Each number costs its digits, as in Schwarz's criterion."""
    nats, signals, reads, numbers = spelling(body, angles)
    naming = len(signals) * math.log(choices + 1) + (reads - len(signals)) * math.log(len(signals) + 1)
    return (1 + numbers) * math.log(samples) + 2 * (nats + max(naming, math.log(choices + 1)) + numbers)


def menu_price(choices: int, samples: float) -> float:
    """Of a term from a short list."""
    return math.log(samples) + 2 * math.log(choices + 1)


def independent_looks(course: Floats) -> float:
    """How many independent values a signal takes: two for each crossing of its range, and any number if it is fast."""
    glances = course[:: 1 + len(course) // _GLANCES]
    glances = glances[np.isfinite(glances)]
    if len(glances) < 2 or (span := np.ptp(glances)) == 0:
        return math.inf
    crossings = float(np.abs(np.diff(glances)).sum() / span)
    # Independent glances cross a fifth of the range each, and more crossings than that go uncounted.
    unseen = 1 - 5 * crossings / len(glances)
    return 2 * crossings / unseen if unseen > 0 else math.inf


def doubts(term: Term, candidate: Candidate, angles: frozenset[str]) -> frozenset[str] | None:
    """The signals whose slowness casts doubt on a term.

    None for what nearly every machine has: a state's own decay, a plain input or hidden state, and a sensor's curve.
    A state's other losses are common enough not to suffer from its slowness.
    """
    template, (names, has_wave) = candidate.template, _read_by(term.body)
    is_linear = term.body.is_variable or is_bracket(term.body)
    own = {
        name
        for name in names
        if name == term.slot or (name in template.dynamic and template.change(name).name == term.slot)
    }
    if has_wave or (len(names) > 1 and names != own):
        return names - angles
    if not names:
        return None if is_linear or not term.body.variables() else names
    name, is_own = min(names), names == own
    is_curve = term.slot == CURVE or (term.slot in template.outputs and name in template.hidden)
    # Growth beside a curve of the same state is part of a series. Alone it is no odder than curves that mimic it.
    is_alone = not any(
        other.body != term.body and name in _read_by(other.body)[0] for other in candidate.in_slot(term.slot)
    )
    if is_own and (not is_linear or (is_alone and term.weight > 0)):
        return frozenset()
    is_decay = is_own and term.weight <= 0
    return None if is_decay or is_curve or (is_linear and name not in template.states) else names - angles


@functools.lru_cache(maxsize=65_536)
def _read_by(body: Expr) -> tuple[frozenset[str], bool]:
    """The signals whose level it reads, and whether it has a sine or a cosine."""
    if is_bracket(body) and body.args[1].is_variable:
        return frozenset(), False  # a change in time is a speed
    if not body.args:
        return frozenset([body.name] * (body.is_variable and not body.name.startswith(" "))), False
    names, waves = zip(*map(_read_by, body.args), strict=True)
    return frozenset().union(*names), any(waves) or body.op in ("sin", "cos")
