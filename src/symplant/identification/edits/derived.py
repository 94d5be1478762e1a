"""The signals that can be made of a source: curves, lags, resonances, an integral, hysteresis and dead times."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.expr import Expr, call, number, variable
from symplant.expr.program import Program
from symplant.expr.tree import DELAY
from symplant.identification import states
from symplant.identification.candidate import Candidate, Term
from symplant.identification.curves import SHAPES, Scale, curve
from symplant.identification.edits.survey import Survey
from symplant.identification.penalty import ARITHMETIC_NATS, FUNCTION_NATS, Prices
from symplant.identification.recursions import Singles, follow, trail_motion

_BINS, _REACH = 1_024, 2.0  # of the table of curves, and how many spreads it reaches from the mean
_QUICKEST, _LAG_RATIO = 0.7, 2.2  # rows; between the lags that are screened
_FREQUENCIES = np.geomspace(0.03, 1.2, 11)  # radians a row
_STROKE_SHARES = (0.03, 0.1, 0.4)  # of the usual distance between reversals: the reaches of hysteresis
_KEPT_SHARES = (0.0, 0.4, 0.75)  # of a dead time, when a lag takes the rest
_REFINED = (0.6, 1.6)  # of a screened change: what its estimate may make of it
_BETWEEN = (0.03, 0.97)  # of the way to the next sample


class Use(IntFlag):
    TERM = auto()  # of any equation
    BESIDE = auto()  # weighted, and added to the source for its readers
    INSTEAD = auto()  # of the source, for its readers


ANY_USE, _AS_IT_IS = Use.TERM | Use.BESIDE | Use.INSTEAD, Use.TERM | Use.INSTEAD
Maker = Callable[[Candidate, Expr, float], tuple[Candidate, Expr]]  # from the source, and the change's predicted weight


class Derived(NamedTuple):
    kind: str
    make: Maker
    price: float
    uses: Use = ANY_USE
    states: int = 0  # that it adds
    weights: tuple[float, float] = _REFINED  # in the source's place
    pace: float = 0.0  # a lag's time constant, in rows


class Group(NamedTuple):
    members: list[Derived]
    values: Singles  # (members, rows): in the source's spreads if they can take its place, and else of about that size


@dataclass(frozen=True, eq=False)
class Source:
    survey: Survey
    prices: Prices
    course: Floats
    stem: str

    @cached_property
    def scale(self) -> Scale:
        glances = np.sort(self.course[:: 1 + len(self.course) // 1_000])
        centre, edge = float(glances.mean()), len(glances) // 200
        return Scale(centre, float(max(centre - glances[edge], glances[-1 - edge] - centre)))

    @cached_property
    def in_spreads(self) -> Floats:
        return self.course / self.scale.spread

    def curves(self) -> Group:
        """Those with a pole or without a corner among the signal's values come out as the signal itself."""
        standard = self.in_spreads - self.scale.centre / self.scale.spread
        bins = ((standard + _REACH) * (_BINS / _REACH / 2)).astype(np.int64).clip(0, _BINS - 1)
        table = _bends()
        table = np.where(np.isfinite(table[:, [bins.min(), bins.max()]]).all(axis=1, keepdims=True), table, 0)
        prices = {name: self._curve_price(name) for name in SHAPES}
        members = [
            Derived(name, partial(with_curve, name, self.scale, constants), prices[name])
            for name, constants in SCREENED_CURVES
        ]
        values = table.take(bins, axis=1, mode="clip")
        values += self.in_spreads.astype(np.float32)
        return Group(members, values)

    def _curve_price(self, name: str) -> float:
        shape, prices = SHAPES[name], self.prices
        price = prices.signal + 2 * FUNCTION_NATS + len(shape.bounds) * prices.constant
        return price if self.survey.library.has(*shape.functions) else math.inf

    def powers(self) -> Group:
        """As terms of their own they are in the library."""
        price = 2 * ARITHMETIC_NATS + self.prices.signal
        members = [Derived("power", partial(_power, power), price, Use.BESIDE) for power in ("square", "cube")]
        return Group(members, np.array([self.in_spreads**2, self.in_spreads**2 * self.in_spreads], np.float32))

    def filters(self) -> Group:
        data, prices = self.survey.data, self.prices
        lags = lags_for(len(data))
        frequencies = _FREQUENCIES if self.survey.candidate.template.continuous else np.empty(0)
        values = followed(self.in_spreads, data.follows, lags, frequencies)
        variances = (values[:, :: 1 + len(data) // 500].var(axis=1).astype(float) * self.scale.spread**2).tolist()
        members = [
            Derived(
                "lag", partial(self._with_filter, states.with_lag, rows, variance), prices.constant, states=1, pace=rows
            )
            for rows, variance in zip(lags.tolist(), variances, strict=False)
        ]
        price = 2 * (prices.number + prices.signal)
        members += [
            Derived(
                "resonance", partial(self._with_filter, states.with_resonance, frequency, variance), price, states=2
            )
            for frequency, variance in zip(frequencies.tolist(), variances[len(lags) :], strict=True)
        ]
        return Group(members, values)

    def _with_filter(
        self,
        add: Callable[..., tuple[Candidate, Expr]],
        pace: float,
        variance: float,
        candidate: Candidate,
        source: Expr,
        _: float,
    ) -> tuple[Candidate, Expr]:
        return add(candidate, source, self.stem, pace, variance, self.survey.data)

    def memories(self, zero: float) -> Iterator[Group]:
        """Its integral and, if it may be a speed, hysteresis. At `zero` the logged signal is zero."""
        data, step = self.survey.data, states.step_of(self.survey.candidate, self.survey.data)
        for offset in dict.fromkeys([0.0, -zero]):
            sums = np.cumsum(moves := self.in_spreads + offset / self.scale.spread) - moves / 2
            sums -= sums[data.row_extents[0]]
            make = partial(self._with_integral, offset, sums * self.scale.spread * step)
            member = Derived("integral", make, self.prices.number, Use.TERM, 1)
            yield Group([member], (sums / len(data))[None].astype(np.float32))
        moves = self.in_spreads - zero / self.scale.spread
        if (reversals := np.count_nonzero(np.diff(moves > 0))) > 1 and self.survey.library.has("abs"):
            reaches = np.abs(moves).sum() / reversals * np.array(_STROKE_SHARES)
            trail_motion(moves, data.follows, reaches, values := np.empty((len(reaches), len(data)), np.float32))
            price = 2 * self.prices.number + self.prices.signal
            members = [
                Derived(
                    "hysteresis", partial(self._with_hysteresis, reach * self.scale.spread * step), price, Use.TERM, 1
                )
                for reach in reaches.tolist()
            ]
            yield Group(members, values)

    def _with_integral(
        self, offset: float, course: Floats, candidate: Candidate, source: Expr, _: float
    ) -> tuple[Candidate, Expr]:
        return states.with_integral(candidate, source, self.stem, offset, course, self.survey.data)

    def _with_hysteresis(self, reach: float, candidate: Candidate, source: Expr, _: float) -> tuple[Candidate, Expr]:
        speed = source.args[0] if source.args else source  # from its own zero, and not from its mean
        return states.with_hysteresis(candidate, speed, self.stem, reach, self.survey.data)

    def dead_times(self, tap: Expr, delays: range, may_split: bool) -> Group:
        """The input at other shifts, and then between its present shift and the next one on either side."""
        data, leaf, prices = self.survey.data, tap.args[0] if tap.op == DELAY else tap, self.prices
        makers: list[Derived] = []
        present = {0, *(-other.shift for other in self.survey.taps if other.name == leaf.name)}
        for delay in delays:
            is_new = delay not in present and self.survey.candidate.template.continuous
            price = 2 * math.log((1 + abs(delay)) / (1 + abs(tap.shift))) + (prices.constant if is_new else 0.0)
            makers.append(Derived("dead time", partial(_shifted, leaf.name, delay), price, _AS_IT_IS, 0, (1.0, 1.0)))
        ways = [way for way in (-1, 1) if may_split and tap is leaf and way - tap.shift in range(delays.stop)]
        price = prices.constant + 2 * FUNCTION_NATS
        makers += [
            Derived("fraction", partial(_split, tap, way, data.dt), price, Use.INSTEAD, 0, _BETWEEN) for way in ways
        ]
        whole = data.origin[0] if data.origin else data
        rows = np.arange(len(data)) - np.array([*delays, *(way - tap.shift for way in ways)])[:, None]
        column = data.filled_column(variable(leaf.name))
        origin = float(np.mean(self.survey.values([tap])[0] - self.course))
        return Group(makers, ((column - origin) / self.scale.spread).astype(np.float32)[rows.clip(*whole.row_extents)])

    def lags_for_dead_time(self, tap: Expr) -> Group:
        """A lag in the place of a part of the dead time, which imitates one."""
        data, candidate = self.survey.data, self.survey.candidate
        leaf = tap.args[0] if tap.op == DELAY else tap
        late = round(candidate.numeric(tap.args[1]).value / data.dt) if tap.op == DELAY else -tap.shift
        members, values = [], []
        for delay in sorted({int(late * share) for share in _KEPT_SHARES if late > 0}):
            source, rows = candidate.signal(variable(leaf.name, -delay)), float(late - delay)
            course = followed(self.survey.values([source])[0] / self.scale.spread, data.follows, np.array([rows]))[0]
            make = partial(self._with_earlier_lag, source, rows, float(course.var()) * self.scale.spread**2)
            members.append(Derived("lag", make, self.prices.constant, Use.INSTEAD, 1, pace=rows))
            values.append(course)
        return Group(members, np.array(values, np.float32).reshape(len(members), len(data)))

    def _with_earlier_lag(
        self, source: Expr, rows: float, variance: float, candidate: Candidate, _: Expr, __: float
    ) -> tuple[Candidate, Expr]:
        return states.with_lag(candidate, source, self.stem, rows, variance, self.survey.data)


SCREENED_CURVES = [(name, constants) for name, shape in SHAPES.items() for constants in shape.grid]


@functools.cache
def _bends() -> Singles:
    """(curves, bins): each less the identity. It is NaN beyond a pole."""
    places, z = (np.arange(_BINS) + 0.5) * (2 * _REACH / _BINS) - _REACH, variable("z")
    curves = [SHAPES[name].standard(z, *map(number, constants)) for name, constants in SCREENED_CURVES]
    table = Program.compile(curves, [z])(places[None]) - places
    for bends, (name, constants) in zip(table, SCREENED_CURVES, strict=True):
        if "div" in SHAPES[name].functions:
            bends[constants[0] * places < -0.9] = np.nan
    return table.astype(np.float32)


def lags_for(rows: int) -> Floats:
    """The time constants that are screened in a log of so many rows."""
    return _QUICKEST * _LAG_RATIO ** np.arange(max(math.log(rows / 4 / _QUICKEST, _LAG_RATIO), 1.0))


def followed(course: Floats, follows: np.ndarray, lags: Floats, frequencies: Floats = _FREQUENCIES[:0]) -> Singles:
    """(lags and resonances, rows): each with a static gain of 1."""
    swings = frequencies * complex(-states.DAMPING, math.sqrt(1 - states.DAMPING**2))
    poles = np.concatenate([-1 / lags, swings])
    factors = np.concatenate([np.ones(len(lags)), 2 * swings.conj() / (swings.conj() - swings)])
    values = np.empty((len(poles), len(course)), np.float32)
    follow(
        np.ascontiguousarray(course),
        follows,
        np.column_stack([np.exp(poles), np.expm1(poles) / poles, factors]),
        0 * poles,
        values,
    )
    return values


def curve_on(
    candidate: Candidate, name: str, scale: Scale, values: tuple[float, ...], source: Expr
) -> tuple[Candidate, Expr]:
    constants = []
    for value, bounds in zip(values, SHAPES[name].bounds, strict=True):
        candidate, constant = candidate.with_constant(value, *bounds)
        constants.append(constant)
    return candidate, curve(name, source, scale, constants)


def with_curve(
    name: str, scale: Scale, values: tuple[float, ...], candidate: Candidate, source: Expr, _: float
) -> tuple[Candidate, Expr]:
    """In a part of its own, so that other terms can come to share it."""
    candidate, body = curve_on(candidate, name, scale, values, source)
    return candidate.with_part([Term("", body, 1.0, is_fixed=True)])


def _power(power: str, candidate: Candidate, source: Expr, _: float) -> tuple[Candidate, Expr]:
    return candidate, call(power, source)


def _shifted(name: str, delay: int, candidate: Candidate, _: Expr, __: float) -> tuple[Candidate, Expr]:
    return candidate, variable(name, -delay)


def _split(tap: Expr, way: int, dt: float, candidate: Candidate, _: Expr, share: float) -> tuple[Candidate, Expr]:
    rows = way * share - tap.shift
    candidate, seconds = candidate.with_constant(rows * dt, 0.0, 2 * (rows + 2) * dt)
    return candidate, call(DELAY, variable(tap.name), seconds)
