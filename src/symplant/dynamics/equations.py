"""The equations of a system, and the map from one sample to the next that they define."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from symplant.base.errors import SymplantError
from symplant.expr import Expr, call, number, quoted, to_text, variable

# No column can have this name, since names are stripped of spaces.
STEP = variable(" dt")
MAX_SUBSTEPS = 32
SUBSTEP_SLACK = 0.05  # of a step, so that jitter in the times does not add a substep


def without_limits(side: Expr) -> tuple[Expr, tuple[tuple[str, float], ...]]:
    """`min(max(a, 0), 10)` as `a` and its limits, innermost first: (("max", 0), ("min", 10))."""
    if side.op in ("min", "max") and side.args[1].is_constant:
        free, limits = without_limits(side.args[0])
        return free, (*limits, (side.op, side.args[1].value))
    return side, ()


def with_limits(free: Expr, limits: Iterable[tuple[str, float]]) -> Expr:
    for op, level in limits:
        free = call(op, free, level)
    return free


@dataclass(frozen=True)
class Equations:
    """For each state, its next sample or, if `continuous`, its derivative.

    Shifts count steps of the model, and one step is `stride` rows of a log. With a stride, an input stands for
    its mean over the rows of a step. An input with the shift +1 is that of the row being predicted.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    right_sides: tuple[Expr, ...]
    continuous: bool = False
    stride: int = 1
    longest_step: float | None = None  # of Runge-Kutta, in seconds; None takes each sample in one step

    def __post_init__(self) -> None:
        for leaf in self.variables():
            latest = 0 if leaf.name in self.states else 1
            if leaf.shift and (self.continuous or leaf.name not in self.states + self.inputs):
                raise SymplantError(f"{leaf}: only states and inputs of a discrete model can be shifted in time")
            if leaf.shift > latest:
                raise SymplantError(f"{leaf} lies in the future; the latest is {variable(leaf.name, latest)}")

    def variables(self) -> list[Expr]:
        return list(dict.fromkeys(leaf for side in self.right_sides for leaf in side.variables()))

    @property
    def order(self) -> int:
        """How many samples, the current one included, the equations look at."""
        return 1 - min((leaf.shift for leaf in self.variables() if leaf.shift < 0), default=0)

    @property
    def has_feedthrough(self) -> bool:
        return any(leaf.shift > 0 for leaf in self.variables())

    @property
    def history_rows(self) -> int:
        return (self.order - 1) * self.stride + 1

    @cached_property
    def size(self) -> int:
        return sum(side.size for side in self.right_sides)

    @property
    def term_count(self) -> int:
        """Summands in all, not counting the `x` of `next(x) = x + ...`."""
        return sum(
            term != variable(state) or self.continuous
            for state, side in zip(self.states, self.right_sides, strict=True)
            for term in without_limits(side)[0].terms()
        )

    def with_sides(self, right_sides: Iterable[Expr]) -> "Equations":
        return replace(self, right_sides=tuple(right_sides))

    def with_constants(self, constants: Mapping[str, float]) -> "Equations":
        values = {variable(name): number(value) for name, value in constants.items()}
        return self.with_sides(side.substitute(values) for side in self.right_sides)

    def substeps(self, dt: float) -> int:
        if not self.continuous or self.longest_step is None:
            return 1
        return min(MAX_SUBSTEPS, max(1, math.ceil(dt / self.longest_step - SUBSTEP_SLACK)))

    def next_state(self, substeps: int = 1) -> list[Expr]:
        """Each state one step on. For a continuous model that is classical Runge-Kutta over the time `STEP`."""
        if not self.continuous:
            return list(self.right_sides)
        leaves = [variable(name) for name in self.states]
        step = STEP if substeps == 1 else STEP / substeps
        half, sixth = 0.5 * step, step / 6

        def rates(start: list[Expr], time: Expr | None = None, slopes: Iterable[Expr] = ()) -> list[Expr]:
            at = start if time is None else [x + time * slope for x, slope in zip(start, slopes, strict=True)]
            return [side.substitute(dict(zip(leaves, at, strict=True))) for side in self.right_sides]

        state = leaves
        for _ in range(substeps):
            first = rates(state)
            second = rates(state, half, first)
            third = rates(state, half, second)
            fourth = rates(state, step, third)
            stages = zip(state, first, second, third, fourth, strict=True)
            state = [x + sixth * (a + 2.0 * (b + c) + d) for x, a, b, c, d in stages]
        return state

    def lines(self, digits: int | None = 4) -> list[str]:
        indexed = self.states + self.inputs if self.order > 1 or self.has_feedthrough else ()
        form = "rate({})" if self.continuous else "{}[k+1]" if indexed else "next({})"
        return [
            f"{form.format(quoted(state))} = {to_text(side, digits, indexed)}"
            for state, side in zip(self.states, self.right_sides, strict=True)
        ]
