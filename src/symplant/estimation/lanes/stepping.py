"""Moving the state of every lane over one row, with the exact derivatives of that step."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints, Records
from symplant.base.compiling import inlined, inner
from symplant.base.lanes import Lanes, in_any_lane, lanes, larger, magnitude, where
from symplant.estimation.lanes.assembly import ADD_PRODUCT, SUBTRACT_PRODUCT
from symplant.estimation.lanes.code import EXPLICIT, Code
from symplant.estimation.lanes.products import Sums
from symplant.expr.kernels import ADD, DIV, MUL, SUB, fill_values

_STABLE = 2.5  # the largest product of an explicit step and the speed of a mode
_ROOM_TO_GROW = 0.03  # of the tolerance: a step of twice the length has some 16 times the error
_SHORTEST_EXPLICIT, _SHORTEST_IMPLICIT = 2.0**-6, 2.0**-30  # of a row


class Pace(NamedTuple):
    """What the steps keep to, and how they have gone."""

    tolerances: Floats  # of each state's error in one step
    reserved: int  # attempts for each row, that are not spent on accuracy
    must_be_stable: bool  # whether a step that is unstable even at its shortest ends the pass
    share: Floats  # (1,): of a row, that the next step tries
    attempts: Ints  # (1,): how many more steps may be tried before the pass is given up
    reserve: Ints  # (1,): how many of those the remaining rows need in any case


@inner
def execute(instructions: Records, first: int, stop: int, registers: Floats) -> None:
    values = lanes(registers)
    for node in instructions[first:stop]:
        if node.op == ADD_PRODUCT:
            values[node.result] = values[node.addend] + values[node.left] * values[node.right]
        elif node.op == MUL:
            values[node.result] = values[node.left] * values[node.right]
        elif node.op == SUBTRACT_PRODUCT:
            values[node.result] = values[node.addend] - values[node.left] * values[node.right]
        elif node.op == ADD:
            values[node.result] = values[node.left] + values[node.right]
        elif node.op == SUB:
            values[node.result] = values[node.left] - values[node.right]
        elif node.op == DIV:
            values[node.result] = values[node.left] / values[node.right]
        else:
            fill_values(node.op, (0.0, registers[node.left], registers[node.right], registers[node.result]))


@inner
def _add_up(sums: Sums, registers: Floats) -> None:
    values = lanes(registers)
    for place in range(len(sums.results)):
        total = 0.0
        for pair in range(sums.starts[place], sums.starts[place + 1]):
            total += values[sums.lefts[pair]] * values[sums.rights[pair]]
        values[sums.results[place]] = total * values[sums.scales[place]]


@inlined
def advance(code: Code, registers: Floats, pace: Pace, span: Lanes, is_active: Lanes, is_first: bool) -> None:
    """Over one piece of a row, whose taps are in the registers. All lanes take the same shares of their spans.

    A step is halved until it is stable and within the tolerance in every active lane, or as short as it may be.
    Equations that jump all the time would use up the attempts, so once those are short, the steps are no
    shorter than the reserve can pay for, unless they are unstable.
    """
    left, shortest = 1.0, _SHORTEST_EXPLICIT if code.method == EXPLICIT else _SHORTEST_IMPLICIT
    if code.method != EXPLICIT:
        pace.share[0] = 1.0  # a mode that is quick enough dies out within one implicit step
    is_hurried = code.method == EXPLICIT and pace.attempts[0] < pace.reserve[0]
    if is_hurried and pace.share[0] * pace.reserved < 2:
        pace.share[0] = 2 / pace.reserved if pace.reserved > 2 else 1.0
    while left > 0:
        share = min(pace.share[0], left)
        lanes(registers)[len(code.later)] = share * span
        execute(code.instructions, code.moving, len(code.instructions), registers)
        stiffness = where(is_active, _stiffness(code, registers), 0.0)
        excess = larger(stiffness, where(is_active, _excess(code, registers, pace.tolerances), 0.0))
        pace.attempts[0] -= 1
        may_be_shorter = share > shortest and pace.attempts[0] > 0
        if may_be_shorter and in_any_lane((stiffness if is_hurried and share * pace.reserved <= 2 else excess) > 1):
            pace.share[0] = share / (8 if code.method != EXPLICIT and in_any_lane(excess > 100) else 2)
            continue
        if pace.must_be_stable and in_any_lane(stiffness > 1):
            pace.attempts[0] = 0
        _accept(code, registers, is_first and left == 1.0)
        left -= share
        if pace.attempts[0] <= 0 or not in_any_lane(excess > _ROOM_TO_GROW):
            pace.share[0] = min(2 * pace.share[0], 1.0)


@inlined
def _excess(code: Code, registers: Floats, tolerances: Floats) -> Lanes:
    """The largest error of a step against its tolerance."""
    values, excess = lanes(registers), 0.0
    for i in range(len(code.errors)):
        excess = larger(excess, magnitude(values[code.errors[i]]) * (1 / tolerances[i]) + 0 * excess)
    return where(excess == excess, excess, 1e300)


@inlined
def _stiffness(code: Code, registers: Floats) -> Lanes:
    """The fourth power of a step against the longest that is stable.

    A quick mode at rest shows no error, but the derivatives of a long explicit step would blow up.
    """
    values, speeds = lanes(registers), code.speeds
    step, fastest = values[len(code.later)], 0.0
    for i in range(len(code.errors)):
        speed = 0.0
        for pair in range(speeds.starts[i], speeds.starts[i + 1]):
            speed += magnitude(values[speeds.lefts[pair]] * values[speeds.rights[pair]])
        fastest = larger(speed, fastest)
    square = fastest * step * step * (1 / _STABLE**2)
    return where(square == square, square * square, 0.0)


@inlined
def _accept(code: Code, registers: Floats, is_first: bool) -> None:
    """Add the step's derivatives to those of the row so far, and take its state."""
    values, first, count = lanes(registers), code.derivatives, code.packed
    if not is_first:
        for place in range(first, first + count):
            values[place + count] = values[place]
    _add_up(code.of_step, registers)
    if not is_first:
        _add_up(code.of_row, registers)
        for place in range(first, first + count):
            values[place] = values[place + 2 * count]
    for i in range(len(code.later)):
        values[i] = values[code.later[i]]


@inlined
def multiply(code: Code, registers: Floats, matrix: Floats, result: Floats) -> None:
    """`result = F @ matrix`, two columns at a time. Nothing dies away to the numbers that processors are slow on."""
    factors, source, target, pattern = (
        lanes(registers[code.derivatives :]),
        lanes(matrix),
        lanes(result),
        code.transition,
    )
    for i in range(len(result)):
        for j in range(0, len(result), 2):
            other, first, second = min(j + 1, len(result) - 1), 1e-100, 1e-100
            for entry in range(pattern.starts[i], pattern.starts[i + 1]):
                first += factors[entry] * source[pattern.places[entry], j]
                second += factors[entry] * source[pattern.places[entry], other]
            target[i, j], target[i, other] = first, second
