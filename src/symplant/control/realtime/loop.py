"""What every tracking controller does in a sample: estimate, find a steady state to aim at, and keep to the limits."""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner, kernel
from symplant.control.realtime.target import Target, beyond_limits, find_target
from symplant.realtime.algebra import Counters, Memory, clip, copy, fill, wrapped
from symplant.realtime.kalman import LOST_STATE, Filter, correct, predict, take_in

FAILED_SOLVE = 4  # beside what the filter reports
_NEARLY_OFF = 0.02  # of an input's range


class Goals(NamedTuple):
    defaults: Floats  # the task's
    limits: Floats  # (goals, 2)
    reach: Floats  # a goal that is further from its state than this is brought nearer
    given: Memory  # (rows, goals): from now on, one row a step
    is_given: Counters
    aims: Memory  # those rows as the law takes them
    last: Memory  # the aims of the last target


class Loop(NamedTuple):
    """The filter's estimate has the state of the plan, and then the disturbances. The signals come first in both."""

    filter: Filter
    target: Target
    goals: Goals
    operating_point: Floats  # the target at the task's own goals
    goal_weights: Floats  # of the target's unknowns, when it aims at the goals
    rest_weights: Floats  # and when it looks for the rest that explains the first readings
    sources: Ints  # for each entry of the state and then each input, the unknown of the target that it rests at
    periods: Floats  # of each of the target's unknowns
    quaternion: Ints  # among the signals
    filtered: Ints  # for each entry of the filter's state, its place in the target's point
    low: Floats
    high: Floats
    largest_moves: Floats
    steady: Memory  # the state and the inputs that a law aims at
    deviation: Memory
    inputs: Memory  # the last ones; a law overwrites them
    knows_inputs: Counters  # whether the caller has said what was applied before the start


@kernel
def set_goal(goals: Goals, column: int, values: Floats, count: int) -> None:
    """From now on, one value a step. The last one stays, and one that is not finite is that before it."""
    last = goals.given[0, column] if goals.is_given[column] > 0 else goals.defaults[column]
    for row in range(len(goals.given)):
        if row < count and math.isfinite(values[row]):
            last = values[row]
        goals.given[row, column] = last
    goals.is_given[column] = 1


@kernel
def sense(loop: Loop, measured: Floats) -> int:
    """Update the estimate and the target. Until there has been a reading, the inputs are the mildest that there are."""
    f = loop.filter
    status = take_in(f, measured, loop.inputs)
    is_start = f.calls[0] == 0
    if not is_start:
        is_sound = predict(f, f.seconds, f.calls[0] <= f.blind_steps)
        if not is_sound:
            is_start = True
            status += LOST_STATE
    _align_quaternion(loop, is_start)
    if is_start:
        has_reading = _start(loop)
        if not has_reading:
            f.calls[0] = 0
            for j in range(len(loop.inputs)):
                loop.inputs[j] = clip(loop.inputs[j], loop.low[j], loop.high[j])
            return status
    correct(f, is_start)
    _take_goals(loop)
    is_found = _aim(loop)
    return status if is_found else status + FAILED_SOLVE


@inner
def _align_quaternion(loop: Loop, is_start: bool) -> None:
    """A sensor may report either of the two that mean the same rotation."""
    f, agreement = loop.filter, 0.0
    for i in range(len(loop.quaternion)):
        signal = loop.quaternion[i]
        agreement += f.readings[signal] * (loop.operating_point[signal] if is_start else f.estimate[signal])
    for i in range(len(loop.quaternion)):
        f.readings[loop.quaternion[i]] *= -1.0 if agreement < 0 else 1.0


@inner
def _start(loop: Loop) -> bool:
    """Take the machine to have been at rest, and find the hidden states and the inputs at which it would be."""
    f, t = loop.filter, loop.target
    count, width, first = len(f.readings), len(loop.inputs), len(t.scales) - len(loop.inputs)
    copy(loop.operating_point, t.point)
    copy(loop.operating_point, t.aims)
    copy(loop.rest_weights, t.weights)
    has_reading = False
    for i in range(count):
        if math.isfinite(f.readings[i]):
            has_reading = True
            t.aims[i] = f.readings[i]
            t.point[i] = f.readings[i]
    if not has_reading:
        return False
    for j in range(width):
        t.aims[first + j] = clip(0.0, loop.low[j], loop.high[j])
        t.low[j] = loop.inputs[j] if loop.knows_inputs[0] > 0 else loop.low[j]
        t.high[j] = loop.inputs[j] if loop.knows_inputs[0] > 0 else loop.high[j]
    is_found = find_target(t)
    if not is_found:
        copy(loop.operating_point, t.point)
    for i in range(count):
        if math.isfinite(f.readings[i]):
            t.point[i] = f.readings[i]
    for i in range(len(loop.filtered)):
        f.point[i] = t.point[loop.filtered[i]]
    for j in range(width):
        loop.inputs[j] = clip(t.point[first + j], t.low[j], t.high[j])
        # A machine that seems to rest under nearly nothing has most likely been switched off.
        mildest = clip(0.0, t.low[j], t.high[j])
        if abs(loop.inputs[j] - mildest) < _NEARLY_OFF * (t.high[j] - t.low[j]):
            loop.inputs[j] = mildest
        f.point[len(loop.filtered) + j] = loop.inputs[j]
    for i in range(len(loop.filtered) + width, len(f.point) - count):
        f.point[i] = f.point[i - width]
    copy(loop.operating_point, t.point)
    fill(math.inf, loop.goals.last)
    return True


@inner
def _take_goals(loop: Loop) -> None:
    """Bring each row of goals within its limits and its reach, and a quaternion's to the side of the estimate."""
    t, goals, estimate = loop.target, loop.goals, loop.filter.estimate
    for row in range(len(goals.given)):
        agreement = 0.0
        for j in range(len(t.goals)):
            signal = t.goals[j]
            goal = goals.given[row, j] if goals.is_given[j] > 0 else goals.defaults[j]
            goals.aims[row, j] = clip(goal, goals.limits[j, 0], goals.limits[j, 1])
            distance = wrapped(goals.aims[row, j] - estimate[signal], loop.periods[signal])
            if abs(distance) > goals.reach[j]:
                goals.aims[row, j] = estimate[signal] + clip(distance, -goals.reach[j], goals.reach[j])
            for i in range(len(loop.quaternion)):
                agreement += goal * estimate[signal] if loop.quaternion[i] == signal else 0.0
        for j in range(len(t.goals)):
            for i in range(len(loop.quaternion)):
                goals.aims[row, j] *= -1.0 if agreement < 0 and loop.quaternion[i] == t.goals[j] else 1.0
            goals.given[row, j] = goals.given[min(row + 1, len(goals.given) - 1), j]


@inner
def _aim(loop: Loop) -> bool:
    """Find the target for the last row of goals. What those leave open stays near where it is."""
    t, estimate = loop.target, loop.filter.estimate
    unknowns, first, size = len(t.scales), len(t.scales) - len(loop.inputs), len(loop.deviation)
    copy(loop.operating_point, t.aims)
    copy(loop.goal_weights, t.weights)
    copy(loop.low, t.low)
    copy(loop.high, t.high)
    for i in range(first):
        t.aims[i] = t.point[i] + wrapped(estimate[i] - t.point[i], loop.periods[i])
    for j in range(len(t.goals)):
        t.aims[t.goals[j]] = loop.goals.aims[len(loop.goals.aims) - 1, j]
        if t.aims[t.goals[j]] != loop.goals.last[j]:  # the last target may be far from one for a new goal
            t.point[t.goals[j]] = t.aims[t.goals[j]]
        loop.goals.last[j] = t.aims[t.goals[j]]
    for i in range(len(t.point) - unknowns):
        t.point[unknowns + i] = estimate[size + i]
    is_found = find_target(t)
    if not is_found:
        copy(loop.operating_point, t.point)
    # A law must not hurry towards a steady state that the limits force on it. A heater that is stronger than its
    # model looks like a load while it is on, and the only steady state under that load is far too hot.
    for i in range(len(loop.steady)):
        loop.steady[i] = t.point[loop.sources[i]] + (beyond_limits(t, loop.sources[i]) if is_found else 0.0)
    return is_found


@inner
def deviate(loop: Loop, state: Floats) -> None:
    """The state less the target. An angle and its past go to the turn nearest that of the target."""
    signals = len(loop.target.scales) - len(loop.inputs)
    for i in range(len(loop.deviation)):
        source = loop.sources[i]
        loop.deviation[i] = state[i] - loop.steady[i]
        if source < signals and loop.periods[source] > 0:
            whole = state[source] - loop.steady[source]
            loop.deviation[i] += wrapped(whole, loop.periods[source]) - whole


@inner
def limited(loop: Loop, j: int, wanted: float, last: float) -> float:
    """Within the input's largest move from its last value, and above all within its range."""
    moved = clip(wanted, last - loop.largest_moves[j], last + loop.largest_moves[j])
    return clip(moved, loop.low[j], loop.high[j])


@inner
def apply(loop: Loop, wanted: Floats, first: int) -> int:
    """Make `wanted[first:]` the inputs, as far as the limits allow. One that is not finite stays as it was."""
    status = 0
    for j in range(len(loop.inputs)):
        value = wanted[first + j]
        if not math.isfinite(value):
            status = FAILED_SOLVE
            value = loop.inputs[j]
        loop.inputs[j] = limited(loop, j, value, loop.inputs[j])
    loop.knows_inputs[0] = 1
    return status
