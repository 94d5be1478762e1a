"""Moving a state one sample on, with a controlled error and a bounded amount of work.

Each sample begins with one explicit step over its whole length, so the result depends on nothing but the arguments.
Steps are shortened until their estimated error is within the tolerance. Equations that need very short ones are taken
to be stiff, and get a linearly implicit method for the rest of the sample.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined
from symplant.realtime.algebra import Memory, add_product, add_scaled, copy, eliminate, fill, multiply, set_identity
from symplant.realtime.functions import Function, evaluate
from symplant.realtime.methods import DORMAND_PRINCE, RODAS

EXPLICIT_STAGES, IMPLICIT_STAGES, GAMMA = len(DORMAND_PRINCE.points), len(RODAS.points), RODAS.gamma
_STIFF = 0.02  # of a sample: a shorter step is an implicit one
_VANISHING = 1e-15  # of a sample: a solution that needs a shorter step ends here
_MOVEMENTS = 100.0  # a state that lies further from zero than so many of its movements is judged by those
_OF_PEAK = 0.1  # a state counts as no smaller, or a quick oscillation would be followed long after it has died away
_JUMPS = 10.0  # a state counts as no smaller than what a jump of its rate makes of it in so many samples
_MOST_SQUARINGS = 60


class Tableaus(NamedTuple):
    """The rows of the explicit method, and then those of the implicit one. A method's weights follow its points."""

    points: Floats
    feedback: Floats
    errors: Floats  # a row for each method


class Slopes(NamedTuple):
    """A sparse Jacobian by the state."""

    function: Function  # from the arguments of a motion to the entries
    rows: Ints
    columns: Ints
    entries: Memory


class Motion(NamedTuple):
    """The `arguments` are the state, the inputs, the values held over a piece of the sample, and the step's length.

    A sample has more than one piece where a dead time makes an input change within it.
    """

    equations: Function  # from the arguments to the rates, or to the next state
    slopes: Slopes  # of those
    tangents: Slopes  # for the transition, in which a jump counts as flat even where it holds a state
    is_continuous: bool
    shares: Floats  # of each piece in the sample
    held: Floats  # (pieces, values)
    tolerance: float  # of a state's size, for the error of one step
    floors: Floats  # an error that is small enough for each state, whatever its size
    jumps: Function  # from the arguments to how far the jumps of `sign` move each state in a piece; or to nothing
    attempts: int  # the most steps in a piece, with those that are rejected
    tableaus: Tableaus
    arguments: Memory
    state: Memory
    rates: Memory
    peaks: Memory  # the largest size of each state so far in the piece
    jump_sizes: Memory  # the results of `jumps`
    increments: Memory  # (stages, states)
    system: Memory  # of an implicit step: its matrix beside the identity, and then the identity beside its inverse
    transition: Memory  # the derivative of the new state by the old one; empty if that is not wanted
    exponential: Memory  # of a step: its length times the Jacobian, and then the exponential of that
    series: Memory
    scratch: Memory


@inlined
def move(m: Motion, point: Floats, seconds: float) -> bool:
    """Advance the state at the head of the point, under the inputs after it. False if the result is not accurate."""
    for i in range(len(m.arguments) - 1 - m.held.shape[1]):
        m.arguments[i] = point[i]
    if not m.is_continuous:
        _hold(m, 0)
        if len(m.transition) > 0:
            _linearise(m.tangents, m.arguments, 1.0, m.transition)
        evaluate(m.equations, m.arguments, point)
        return True
    copy(point, m.state)
    if len(m.transition) > 0:
        set_identity(m.transition)
    is_accurate = True
    for piece in range(len(m.shares)):
        _hold(m, piece)
        if m.shares[piece] * seconds != 0:
            has_arrived = _integrate(m, m.shares[piece] * seconds)
            is_accurate = is_accurate and has_arrived
    copy(m.state, point)
    return is_accurate


@inlined
def _hold(m: Motion, piece: int) -> None:
    first = len(m.arguments) - 1 - m.held.shape[1]
    for i in range(m.held.shape[1]):
        m.arguments[first + i] = m.held[piece, i]


@inlined
def _integrate(m: Motion, seconds: float) -> bool:
    """The last attempt takes all the time that is left, whatever its error."""
    if len(m.jump_sizes) > 0:
        copy(m.state, m.arguments)
        m.arguments[len(m.arguments) - 1] = seconds
        evaluate(m.jumps, m.arguments, m.jump_sizes)
    fill(0.0, m.peaks)
    left, share, is_stiff = 1.0, 1.0, False
    for attempt in range(m.attempts):
        is_last = attempt == m.attempts - 1 or share < _VANISHING
        is_stiff = is_stiff or is_last or share < _STIFF
        share = left if is_last or share > left else share
        _take_stages(m, share * seconds, is_stiff)
        excess = _finish_step(m, share, is_stiff)
        if excess <= 1 or is_last:
            _accept(m, share * seconds, share == 1 and len(m.shares) == 1)
            left -= share
            if left <= 0:
                return excess <= 1
        share *= _growth(excess)
    return False


@inlined
def _growth(excess: float) -> float:
    """A power of two that should bring the error to about half of what is allowed, if that grows with the fourth
    power of the step. With any number in its place, rounding would give each export other steps."""
    growth, expected = 4.0, 256 * excess
    for _ in range(5):
        if expected > 0.7 and (growth != 1 or excess > 1):
            growth /= 2
            expected /= 16
    return growth


@inlined
def _take_stages(m: Motion, step: float, is_stiff: bool) -> None:
    size, first = len(m.state), EXPLICIT_STAGES + 1 if is_stiff else 0
    m.arguments[len(m.arguments) - 1] = step
    if is_stiff:
        _invert(m, step)
    for stage in range(IMPLICIT_STAGES if is_stiff else EXPLICIT_STAGES):
        _set_point(m, first + stage, stage)
        evaluate(m.equations, m.arguments, m.rates)
        if is_stiff:
            for j in range(stage):
                add_scaled(m.tableaus.feedback[stage, j] / step, m.increments[j], m.rates)
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += m.system[i, size + j] * m.rates[j]
                m.increments[stage, i] = total
        else:
            for i in range(size):
                m.increments[stage, i] = step * m.rates[i]


@inlined
def _set_point(m: Motion, row: int, stages: int) -> None:
    """The state among the arguments becomes that of this row of the tableaus."""
    for i in range(len(m.state)):
        total = 0.0
        for j in range(stages):
            total += m.tableaus.points[row, j] * m.increments[j, i]
        m.arguments[i] = m.state[i] + total


@inlined
def _invert(m: Motion, step: float) -> None:
    size = len(m.state)
    copy(m.state, m.arguments)
    _linearise(m.slopes, m.arguments, -1.0, m.system)
    for i in range(size):
        m.system[i, i] += 1 / (GAMMA * step)
        m.system[i, size + i] = 1.0
    eliminate(m.system)


@inlined
def _finish_step(m: Motion, share: float, is_stiff: bool) -> float:
    """Put the new state among the arguments. Return its largest error, against what is allowed."""
    method, stages = 1 if is_stiff else 0, IMPLICIT_STAGES if is_stiff else EXPLICIT_STAGES
    _set_point(m, method * (EXPLICIT_STAGES + 1) + stages, stages)
    excess = 0.0
    for i in range(len(m.state)):
        error, size = 0.0, max(max(abs(m.state[i]), abs(m.arguments[i])), _OF_PEAK * m.peaks[i])
        for j in range(stages):
            error += m.tableaus.errors[method, j] * m.increments[j, i]
        movement = abs(m.arguments[i] - m.state[i]) / share
        scale = min(size, _MOVEMENTS * movement + m.tolerance * size)
        if len(m.jump_sizes) > 0:
            # A speed that friction stops has no size to be judged by, and its steps would shrink without end.
            scale = max(scale, _JUMPS * m.jump_sizes[i])
        ratio = abs(error) / (m.tolerance * scale + m.floors[i])
        if not ratio <= excess:
            excess = ratio if math.isfinite(ratio) else math.inf
    return excess


@inlined
def _accept(m: Motion, step: float, is_whole_sample: bool) -> None:
    """The transition of a step is the exponential of the Jacobian halfway along it."""
    for i in range(len(m.state)):
        reached = m.arguments[i]
        m.peaks[i] = max(m.peaks[i], abs(m.state[i]))
        m.arguments[i] = 0.5 * (m.state[i] + reached)
        m.state[i] = reached
    if len(m.transition) > 0:
        _linearise(m.tangents, m.arguments, step, m.exponential)
        _exponentiate(m)
        if is_whole_sample:
            _copy_matrix(m.exponential, m.transition)
        else:
            multiply(m.exponential, m.transition, m.scratch)
            _copy_matrix(m.scratch, m.transition)


@inlined
def _linearise(slopes: Slopes, arguments: Floats, factor: float, out: Floats) -> None:
    """Write a multiple of the Jacobian at the arguments."""
    evaluate(slopes.function, arguments, slopes.entries)
    for i in range(len(out)):
        fill(0.0, out[i])
    for entry in range(len(slopes.rows)):
        out[slopes.rows[entry], slopes.columns[entry]] = factor * slopes.entries[entry]


@inlined
def _exponentiate(m: Motion) -> None:
    """By the series to the fourth order of a small fraction of the Jacobian, which is then squared again and again.

    Products of mirrored entries measure the size of the eigenvalues, whatever the units of the states.
    """
    size, largest, fraction, squarings = len(m.state), 0.0, 1.0, 0
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += abs(m.exponential[i, j] * m.exponential[j, i])
        largest = max(largest, total)
    for _ in range(_MOST_SQUARINGS):
        if not largest * fraction * fraction > 1:
            break
        fraction /= 2
        squarings += 1
    # I + A + A@A@(I/2 + A/6 + A@A/24) takes two products, where Horner's rule takes three.
    multiply(m.exponential, m.exponential, m.scratch)
    for i in range(size):
        for j in range(size):
            m.exponential[i, j] *= fraction
            m.scratch[i, j] *= fraction * fraction
            m.series[i, j] = m.exponential[i, j] * (1 / 6) + m.scratch[i, j] * (1 / 24)
        m.series[i, i] += 0.5
        m.exponential[i, i] += 1.0
    add_product(m.scratch, m.series, m.exponential)
    for _ in range(squarings):
        multiply(m.exponential, m.exponential, m.scratch)
        _copy_matrix(m.scratch, m.exponential)


@inlined
def _copy_matrix(source: Floats, out: Floats) -> None:
    for i in range(len(out)):
        copy(source[i], out[i])
