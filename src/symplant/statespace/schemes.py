"""Steps of differential equations as expressions, for whatever has to differentiate a step or plan on one."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symplant.expr import Expr, call, number, total, variable
from symplant.expr.calculus import gradient, jacobian
from symplant.realtime.methods import METHODS, Method

# No column can have this name, since names are stripped of spaces.
STEP = variable(" dt")
MAX_SUBSTEPS = 32
MAX_HALVINGS = 24
_ZERO = number(0)


class Scheme(NamedTuple):
    """So many equal steps of a method in a sample. The first is halved so many times towards the sample's start,
    where the inputs jump and quick modes answer."""

    method: str = "runge-kutta"
    substeps: int = 1
    halvings: int = 0

    @property
    def shares(self) -> list[float]:
        """Of each step in the sample."""
        first = [0.5**self.halvings, *(0.5**count for count in range(self.halvings, 0, -1))]
        return [share / self.substeps for share in (*first, *[1.0] * (self.substeps - 1))]


class Step(NamedTuple):
    """After the time `STEP`."""

    states: list[Expr]
    errors: list[Expr]  # the method's estimates


def one_step(states: Sequence[Expr], rates: Sequence[Expr], method: Method | str) -> Step:
    method = METHODS[method] if isinstance(method, str) else method
    rates = with_sticking(tuple(states), tuple(rates))
    together, increments = Expr("", tuple(rates)), list[list[Expr]]()
    factors = _Factors(states, rates, method.gamma) if method.gamma else None

    def combined(weights: Iterable[float], place: int) -> list[Expr]:
        pairs = zip(weights, increments, strict=False)
        return [stage[place] if weight == 1 else weight * stage[place] for weight, stage in pairs if weight]

    def point(weights: Sequence[float]) -> list[Expr]:
        return [x + total(parts) if (parts := combined(weights, i)) else x for i, x in enumerate(states)]

    for stage, weights in enumerate(method.points):
        slopes = together.substitute(dict(zip(states, point(weights), strict=True))).args
        if factors is None:
            increments.append([STEP * slope for slope in slopes])
        else:
            fed = [total([STEP * slope, *combined(method.feedback[stage], i)]) for i, slope in enumerate(slopes)]
            increments.append(factors.solved(fed))
    return Step(point(method.weights), [total(combined(method.errors, i)) for i in range(len(states))])


class _Factors:
    """The sparse LU factors of `1/gamma - STEP*J`. Its diagonal grows with a mode's speed, so it needs no pivoting."""

    def __init__(self, states: Sequence[Expr], rates: Sequence[Expr], gamma: float):
        size, slopes = len(states), jacobian(rates, states)
        rows: list[dict[int, Expr]] = [{i: number(1 / gamma)} for i in range(size)]
        for i, j, slope in zip(slopes.rows.tolist(), slopes.columns.tolist(), slopes.entries, strict=True):
            rows[i][j] = _less(rows[i].get(j), STEP * slope)
        for pivot, above in enumerate(rows):
            above[pivot] = number(1) / above[pivot]
            for row in (row for row in rows[pivot + 1 :] if pivot in row):
                row[pivot] = row[pivot] * above[pivot]
                row |= {j: _less(row.get(j), row[pivot] * entry) for j, entry in above.items() if j > pivot}
        self._rows = rows

    def solved(self, right: Sequence[Expr]) -> list[Expr]:
        found = list(right)
        for i, row in enumerate(self._rows):
            found[i] = functools.reduce(_less, (entry * found[j] for j, entry in row.items() if j < i), found[i])
        for i, row in reversed(list(enumerate(self._rows))):
            rest = functools.reduce(_less, (entry * found[j] for j, entry in row.items() if j > i), found[i])
            found[i] = row[i] * rest
        return found


def _less(first: Expr | None, second: Expr) -> Expr:
    return -1.0 * second if first is None else first - second


@functools.lru_cache(maxsize=256)
def with_sticking(states: tuple[Expr, ...], rates: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The rates with each jump that can hold its own argument at zero, as dry friction holds a speed.

    There the solution slides (Filippov), and plain steps would chatter however short they are. Within half a `STEP`
    of zero, `sign` takes the value between -1 and 1 that brings its argument to rest (Utkin's equivalent control).
    """
    together, replacements = Expr("", rates), {}
    for jump in (node for node in together.nodes() if node.op == "sign"):
        slopes = gradient(gap := jump.args[0])
        drift = total(slopes[state] * rate for state, rate in zip(states, rates, strict=True) if state in slopes)
        if jump not in drift.nodes():
            continue
        above, below = (drift.substitute({jump: number(side)}) for side in (1, -1))
        grip = 0.5 * (below - above)
        load = call("min", call("max", 0.5 * (below + above), -1.0 * grip), grip)
        pull, holds = 2.0 * gap / STEP + load, call("max", call("sign", grip), _ZERO)
        holding = pull / call("max", call("abs", pull), call("abs", grip) + (number(1) - holds))
        replacements[jump] = jump + holds * (holding - jump)
    return together.substitute(replacements).args


@functools.lru_cache(maxsize=256)
def jump_sizes(states: tuple[Expr, ...], rates: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """How far the jumps of `sign` in its rate move each state in a `STEP`, against the state's own damping."""
    sizes = []
    for state, rate in zip(states, rates, strict=True):
        jumps = [node for node in rate.nodes() if node.op == "sign"]
        heights = (call("abs", rate.substitute({jump: number(1)}) - rate.substitute({jump: _ZERO})) for jump in jumps)
        damping = call("abs", gradient(rate).get(state, _ZERO))
        sizes.append(STEP * total(heights) / (STEP * damping + 1.0) if jumps else _ZERO)
    return tuple(sizes)
