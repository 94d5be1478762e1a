"""The coordinates of a value function, and where a grid puts its points along each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.control.value.task import StateTask
from symplant.expr import Expr, call, variable
from symplant.logs import wrap

TURN_SLACK = 0.002  # a range this close to a full turn is one, so 3.14 may stand for pi
_JUST_OUTSIDE = 1 + 1e-6
_MAX_GRADING = 12.0  # the widest cells of a graded axis are about this many times the narrowest, or more if they must


@dataclass(frozen=True)
class Axis:
    """An angle is wrapped into the turn centred on its range. After that, every coordinate is clipped to its range."""

    name: str
    low: float
    high: float
    period: float = 0.0  # 0 unless it is an angle
    goal: float | None = None
    tolerance: float = math.inf
    points: int | tuple[float, ...] | None = None
    overshoot: float = 0.0

    @classmethod
    def of(cls, name: str, state: StateTask, period: float) -> "Axis":
        (low, high), goal, points = state.range, state.goal, state.points
        if period and high - low > (1 + TURN_SLACK) * period:
            raise SymplantError(
                f"states.{name} is an angle, and its range is wider than a turn of {period:.6g}; "
                "narrow the range, or write angle = false to count turns"
            )
        if period and high - low > (1 - TURN_SLACK) * period:
            low = 0.0 if low == 0 else (low + high - period) / 2
            high = low + period
        if goal is not None and period and not low <= goal <= high:
            goal = (low + high) / 2 + float(wrap(goal - (low + high) / 2, period))
        if goal is not None and not low <= goal <= high:
            raise SymplantError(f"states.{name}.goal is {goal:g}, outside the range from {low:g} to {high:g}")
        if isinstance(points, tuple):
            slack = TURN_SLACK * (high - low)
            if abs(points[0] - low) > slack or abs(points[-1] - high) > slack:
                raise SymplantError(f"states.{name}.points must run from {low:g} to {high:g}, the ends of the range")
            points = (low, *(point for point in points[1:-1] if low < point < high), high)
        return cls(name, low, high, period, goal, state.tolerance or math.inf, points, state.overshoot or 0.0)

    @property
    def leaf(self) -> Expr:
        return variable(self.name)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def focus(self) -> float:
        return self.middle if self.goal is None else self.goal

    @property
    def is_circle(self) -> bool:
        return math.isclose(self.width, self.period)

    def wrapped(self, values: Floats) -> Floats:
        return self.middle - wrap(self.middle - values, self.period) if self.period else values

    def confined(self, values: Floats) -> Floats:
        return np.clip(self.wrapped(values), self.low, self.high)

    def error(self, values: Floats) -> Floats:
        """The signed distance from the focus, the short way round."""
        return wrap(values - self.focus, self.period) if self.period else values - self.focus

    def distance_expression(self) -> Expr:
        """The size of `error`, for a wrapped coordinate."""
        distance = call("abs", self.leaf - self.focus)
        return call("min", distance, call("sub", self.period, distance)) if self.period else distance

    def knots(self, count: int, graded: bool) -> Floats:
        """The listed points, or else `count` of them: evenly spaced, or closer together near the goal."""
        if isinstance(self.points, tuple):
            return np.array(self.points)
        if not graded or self.goal is None or count < 7:
            return np.linspace(self.low, self.high, count)
        if not self.is_circle:
            return self.goal + self._offsets(self.goal - self.low, self.high - self.goal, count)
        around = self.wrapped(self.goal + self._offsets(self.width / 2, self.width / 2, count)[:-1])
        gap = 1e-9 * self.width
        return np.array([self.low, *np.sort(around[(around > self.low + gap) & (around < self.high - gap)]), self.high])

    def _offsets(self, below: float, above: float, count: int) -> Floats:
        even = (below + above) / (count - 1)
        shares = np.sqrt([below, above])
        lower = round((count - 1) * shares[0] / shares.sum())
        lower = min(max(lower, int(below > 0)), count - 1 - int(above > 0))
        sides = self._side(below, lower, even), self._side(above, count - 1 - lower, even)
        return np.concatenate([-sides[0][::-1], [0.0], sides[1]])

    def _side(self, reach: float, cells: int, even: float) -> Floats:
        """Distances from the goal: one within its tolerance, one just outside, then cells that widen steadily.

        Interpolation makes the whole cell around the goal's last point look nearly as good as the goal, and
        a policy comes to rest in it. So that cell has to lie within the tolerance.
        """
        if cells < 3 or self.tolerance >= 2 * reach / cells:
            return np.linspace(0.0, reach, cells + 1)[1:]
        edge, rest = self.tolerance * _JUST_OUTSIDE, cells - 2
        first = min(max(self.tolerance / 2, even / _MAX_GRADING), (reach - edge) / rest)
        steps = np.arange(1.0, rest + 1)
        offsets = (
            edge + first * steps + (reach - edge - first * rest) * (steps * (steps - 1)) / max(rest * (rest - 1), 1)
        )
        return np.array([self.tolerance / 2, edge, *offsets[:-1], reach])


def mesh(lines: Sequence[Floats]) -> Floats:
    """Every combination, one a row, with the last line running fastest."""
    sizes = list(map(len, lines))
    table = np.empty((math.prod(sizes), len(lines)))
    for column, line in enumerate(lines):  # np.meshgrid stops at 32 lines
        table.reshape(math.prod(sizes[:column]), len(line), -1, len(lines))[..., column] = line[:, None]
    return table


def scattered(axes: Sequence[Axis], count: int, random: np.random.Generator) -> Floats:
    """A Latin hypercube over the ranges, one point a row."""
    shares = [(random.permutation(count) + random.random(count)) / count for _ in axes]
    return np.column_stack([axis.low + axis.width * share for axis, share in zip(axes, shares, strict=True)])
