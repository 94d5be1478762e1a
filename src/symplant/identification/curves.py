"""The static curves that the search puts on a signal, in two forms.

While it is searched for, a curve reads its signal in units of that signal's spread about its mean, and is near the
identity. So it can take the signal's place without disturbing any weight, and no unit or zero matters to it. The other
form is the one that an engineer would write.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symplant.expr import Expr, call, number

_ROUNDING = 1e-9
_LARGE_EXPONENT = 5.0  # beyond it at the signal's mean, an exponential is measured from a round number there
ORIGIN = "origin"  # the tag of a number that is never tuned


class Scale(NamedTuple):
    centre: float
    spread: float

    def at(self, standard: float) -> float:
        """A place in the signal's own units. One that is zero but for rounding is zero."""
        place = self.centre + self.spread * standard
        return place if abs(place) > _ROUNDING * self.spread else 0.0


class Shape(NamedTuple):
    standard: Callable[..., Expr]  # of the standardised signal and the constants
    written: Callable[..., Expr]  # of the signal, its scale and the constants' values; equal but for a gain and offset
    grid: Sequence[tuple[float, ...]]  # the values that are screened
    bounds: Sequence[tuple[float, float]]
    functions: tuple[str, ...]
    zero: Callable[..., float] | None = None  # the standardised place that the written form measures from
    is_scaled: bool = False  # whether the first constant is a steepness that no weight can stand in for


def from_origin(signal: Expr, origin: float) -> Expr:
    """Like `p - 100000`."""
    return Expr("sub" if origin >= 0 else "add", (signal, Expr("constant", value=abs(origin), name=ORIGIN)))


def round_number_amid(centre: float, span: float) -> float:
    return round(centre, -math.floor(math.log10(span)))


def _less(x: Expr, place: float) -> Expr:
    return x - place if place > 0 else x + -place if place < 0 else x


def _times(steepness: float, x: Expr) -> Expr:
    return x if abs(steepness - 1) < _ROUNDING else steepness * x


def _root(x: Expr, scale: Scale, bend: float) -> Expr:
    zero = scale.at(-1 / bend)
    return call("sqrt", call("max", _less(x, zero) if bend > 0 else number(zero) - x if zero else -x, 0))


def _quotient(x: Expr, scale: Scale, bend: float) -> Expr:
    pole = scale.at(-1 / bend)
    return (x if pole * scale.centre < 0 else number(1)) / _less(x, pole)


def _exponential(x: Expr, scale: Scale, bend: float) -> Expr:
    if abs(bend * scale.centre) > _LARGE_EXPONENT * scale.spread:
        x = from_origin(x, round_number_amid(scale.centre, scale.spread))
    return call("exp", _times(bend / scale.spread, x))


def _within(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return call("min", call("max", x, low), high)


def _signed_square(x: Expr) -> Expr:
    return x * call("abs", x)


def _both_ways(*values: float) -> list[tuple[float, ...]]:
    return [(sign * value,) for value in values for sign in (1, -1)]


_PLACES, _ANYWHERE = [(0.0,), *_both_ways(0.2, 0.4, 0.65)], (-1.5, 1.5)
SHAPES = {
    " root": Shape(
        lambda z, k: 2.0 * (call("sqrt", call("max", k * z + 1, 0)) - 1) / k,
        _root,
        _both_ways(0.3, 0.6, 0.9, 1.3),
        [(-3.0, 3.0)],
        ("sqrt",),
        lambda k: -1 / k,
    ),
    " quotient": Shape(
        lambda z, k: z / (k * z + 1), _quotient, _both_ways(0.25, 0.5, 0.8), [(-3.0, 3.0)], ("div",), lambda k: -1 / k
    ),
    " exponential": Shape(
        lambda z, k: (call("exp", k * z) - 1) / k,
        _exponential,
        _both_ways(0.35, 0.9, 2.0),
        [(-10.0, 10.0)],
        ("exp",),
        is_scaled=True,
    ),
    " soft limit": Shape(
        lambda z, k, a: call("tanh", k * (z - a)) / call("tanh", k) + a,
        lambda x, scale, k, a: call("tanh", _times(k / scale.spread, _less(x, scale.at(a)))),
        [(k, a) for k in (1.0, 2.0, 5.0) for a in (-0.5, 0.0, 0.5)] + [(15.0, 0.0)],
        [(0.1, 20.0), _ANYWHERE],
        ("tanh",),
        lambda _, a: a,
        is_scaled=True,
    ),
    " ceiling": Shape(
        lambda z, a: call("min", z, a), lambda x, scale, a: call("min", x, scale.at(a)), _PLACES, [_ANYWHERE], ("min",)
    ),
    " floor": Shape(
        lambda z, a: call("max", z, a), lambda x, scale, a: call("max", x, scale.at(a)), _PLACES, [_ANYWHERE], ("max",)
    ),
    " limits": Shape(
        _within,
        lambda x, scale, a, b: _within(x, scale.at(a), scale.at(b)),
        [(-level, level) for level in (0.15, 0.35, 0.55, 0.75)],
        [_ANYWHERE] * 2,
        ("min", "max"),
    ),
    " dead zone": Shape(
        lambda z, a, b: z - _within(z, a, b),
        lambda x, scale, a, b: x - _within(x, scale.at(a), scale.at(b)),
        [(-level, level) for level in (0.06, 0.15, 0.3, 0.5)],
        [_ANYWHERE] * 2,
        ("min", "max"),
    ),
    " magnitude": Shape(
        lambda z, a: call("abs", z - a),
        lambda x, scale, a: call("abs", _less(x, scale.at(a))),
        _PLACES[:5],
        [_ANYWHERE],
        ("abs",),
        lambda a: a,
    ),
    " signed square": Shape(
        lambda z, a: _signed_square(z - a),
        lambda x, scale, a: _signed_square(_less(x, scale.at(a))),
        _PLACES[:3],
        [_ANYWHERE],
        ("abs",),
        lambda a: a,
    ),
}


def curve(shape: str, signal: Expr, scale: Scale, constants: Sequence[Expr]) -> Expr:
    """One node, which `spelt_out` turns into operators."""
    return call(shape, signal, *scale, *constants)


def scale_of(node: Expr) -> Scale:
    return Scale(node.args[1].value, node.args[2].value)


@functools.lru_cache(maxsize=1024)
def spelt_out(body: Expr) -> Expr:
    if body.op not in SHAPES:
        return body
    centre, spread = scale_of(body)
    return spread * SHAPES[body.op].standard(1 / spread * (body.args[0] - centre), *body.args[3:]) + centre
