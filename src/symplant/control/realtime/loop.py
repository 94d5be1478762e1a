"""What every tracking controller does in a sample: estimate, find a steady state to aim at, and keep to the limits."""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner, kernel
from symplant.control.realtime.actuators import Actuators, is_measured, limited, switch
from symplant.control.realtime.readings import (
    IMPLAUSIBLE_READING,
    Screen,
    note_start,
    review_innovations,
    screen_readings,
)
from symplant.control.realtime.schedule import Schedule, advance, lacks_a_value
from symplant.control.realtime.target import FAILED, UNFINISHED, Target, beyond_limits, find_target, is_held_by_inputs
from symplant.realtime.algebra import Counters, Memory, clip, copy, fill, wrapped
from symplant.realtime.kalman import LOST_STATE, MISSING_READING, Filter, correct, predict, take_in

FAILED_SOLVE = 4  # beside what the filter and the screen report
_NEARLY_OFF = 0.02  # of an input's range
_UNEXPLAINED = 0.2  # of its scale: a first reading that is further from a rest does not come from that
_AS_NONE = 1e6  # margins beyond the task's limit: one that is further out is taken to be there
_FIRST_SEARCHES = 6
IS_FRESH, TARGET_OUTCOME, KNOWS_INPUTS = range(3)
FLAGS = 3


class Goals(NamedTuple):
    schedule: Schedule  # the law finds its rows within the limits, and a quaternion's on the side of the estimate
    are_bands: bool  # then there are none, and the target is wherever the states are within their limits
    is_governed: bool  # whether a governor moves the reference, or it is always the last row of goals
    reach: Floats  # a goal that is further from its state than this is brought nearer
    reference: Memory  # what the target aims at
    last: Memory  # the reference of the last target


class StateLimits(NamedTuple):
    """Each says `sign*signal <= sign*end`."""

    signals: Ints
    signs: Floats
    margins: Floats  # by which a controller stays inside
    ends: Schedule
    bounds: Memory  # (rows, limits): `sign*end - margin`


class Loop(NamedTuple):
    """The filter's estimate has the state of the plan, and then the disturbances. The signals come first in both.

    A stage is that state, the inputs, and the disturbances.
    """

    filter: Filter
    screen: Screen
    target: Target
    goals: Goals
    limits: StateLimits
    actuators: Actuators
    operating_point: Floats  # the target at the task's own goals
    goal_weights: Floats  # of the target's unknowns, when it aims at the goals
    rest_weights: Floats  # and when it looks for the rest that explains the first readings
    inertias: Floats  # of each input: how far its aim lies from the operating point towards its last value
    sources: Ints  # for each entry of the state and then each input, the unknown of the target that it rests at
    previous: Ints  # where the state has each input of the step before
    periods: Floats  # of each of the target's unknowns
    quaternion: Ints  # among the signals
    filtered: Ints  # for each entry of the filter's state, its place in the target's point
    outputs: Ints  # the readings that are no entries of that state
    delay: int  # samples until the machine gets an input
    steady: Memory  # the state and the inputs that a law aims at
    deviation: Memory
    stage: Memory  # the present one, into which a law writes its inputs
    inputs: Memory  # the last ones
    wanted: Memory
    flags: Counters  # whether the estimate has just started; how the target's search ended; whether `inputs` is known


@kernel
def set_applied(loop: Loop, applied: Floats) -> None:
    """What the machine got since the last sample. Inputs that are still on their way move by as much as it differs."""
    f, width = loop.filter, len(loop.inputs)
    for j in range(width):
        if not math.isfinite(applied[j]):
            continue
        if loop.delay == 0 or f.calls[0] == 0 or is_measured(loop.actuators, j):
            loop.inputs[j] = applied[j]
            continue
        newest = len(f.start) + j
        difference = applied[j] - f.point[newest + (loop.delay - 1) * width]
        loop.inputs[j] += difference
        for age in range(loop.delay):
            f.point[newest + age * width] += difference
    loop.flags[KNOWS_INPUTS] = 1


@kernel
def sense(loop: Loop, measured: Floats) -> int:
    """Update the estimate and the target. Until there has been a reading, the inputs are the mildest that there are."""
    f, actuators = loop.filter, loop.actuators
    _advance_schedules(loop)
    status = take_in(f, measured, loop.inputs)
    if lacks_a_value(actuators.forecasts):
        status = MISSING_READING
    is_lost = False
    if f.calls[0] > 0:
        is_lost = not predict(f, f.seconds, f.calls[0] <= f.blind_steps)
    _align_quaternion(loop, f.calls[0] == 0 or is_lost)
    finding = screen_readings(loop.screen, f, f.calls[0] == 0 or is_lost)
    is_lost = is_lost or (finding != 0 and finding != IMPLAUSIBLE_READING)
    status += (IMPLAUSIBLE_READING if finding >= IMPLAUSIBLE_READING else 0) + (LOST_STATE if is_lost else 0)
    is_start = f.calls[0] == 0 or is_lost
    loop.flags[IS_FRESH] = is_start
    if is_start:
        has_reading = _start(loop)
        if not has_reading:
            f.calls[0] = 0
            for j in range(len(loop.inputs)):
                loop.wanted[j] = limited(actuators, j, 0.0, loop.inputs[j], 0)
            switch(actuators, loop.inputs, loop.wanted)
            copy(loop.wanted, loop.inputs)
            return status
    correct(f, is_start)
    status += review_innovations(loop.screen, f)
    size, width = len(loop.deviation), len(loop.inputs)
    for i in range(len(f.estimate)):
        loop.stage[i if i < size else i + width] = f.estimate[i]
    _take_goals(loop)
    if is_start or not loop.goals.is_governed:
        copy(loop.goals.schedule.rows[len(loop.goals.schedule.rows) - 1], loop.goals.reference)
    aim(loop)
    return status


@inner
def _advance_schedules(loop: Loop) -> None:
    limits = loop.limits
    advance(loop.goals.schedule)
    advance(loop.actuators.forecasts)
    advance(limits.ends)
    for row in range(len(limits.bounds)):
        for i in range(len(limits.signs)):
            furthest = limits.signs[i] * limits.ends.defaults[i] + _AS_NONE * limits.margins[i]
            limits.bounds[row, i] = min(limits.signs[i] * limits.ends.rows[row, i], furthest) - limits.margins[i]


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
def _bound_inputs(loop: Loop, step: int) -> None:
    """Give the target the ranges of the inputs, and the measured ones as they are so many steps from now."""
    t, actuators = loop.target, loop.actuators
    fill(-math.inf, t.low)
    fill(math.inf, t.high)
    for j in range(len(loop.inputs)):
        t.low[t.signals + j], t.high[t.signals + j] = actuators.low[j], actuators.high[j]
        if is_measured(actuators, j):
            t.low[t.signals + j] = limited(actuators, j, 0.0, 0.0, step)
            t.high[t.signals + j] = t.low[t.signals + j]


@inner
def _start(loop: Loop) -> bool:
    """Take the machine to have been at rest, and find the hidden states and the inputs at which it would be."""
    f, t = loop.filter, loop.target
    count, width = len(f.readings), len(loop.inputs)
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
    _bound_inputs(loop, 0)
    for j in range(width):
        place = t.signals + j
        if loop.flags[KNOWS_INPUTS] > 0 and not is_measured(loop.actuators, j):
            t.low[place], t.high[place] = loop.inputs[j], loop.inputs[j]
        # Where many inputs would explain the readings, the middle of the ranges is never far from the true ones.
        t.aims[place] = (t.low[place] + t.high[place]) / 2
    _find_rest(loop)
    for j in range(width):
        low, high = t.low[t.signals + j], t.high[t.signals + j]
        mildest = clip(0.0, low, high)
        loop.inputs[j] = clip(t.point[t.signals + j], low, high)
        # A machine that seems to rest under nearly nothing has most likely been switched off.
        if abs(loop.inputs[j] - mildest) < _NEARLY_OFF * (high - low):
            loop.inputs[j] = mildest
        f.point[len(loop.filtered) + j] = loop.inputs[j]
    misses = 0
    for i in range(len(loop.outputs)):
        misses += abs(t.aims[loop.outputs[i]] - t.point[loop.outputs[i]]) > _UNEXPLAINED * t.scales[loop.outputs[i]]
    if misses > 0:
        # Those inputs cannot hold the machine where it is, so its states are taken from a rest under others.
        fill(-math.inf, t.low)
        fill(math.inf, t.high)
        _find_rest(loop)
    for i in range(count):
        if math.isfinite(f.readings[i]):
            t.point[i] = f.readings[i]
    for i in range(len(loop.filtered)):
        f.point[i] = t.point[loop.filtered[i]]
    for i in range(len(loop.filtered) + width, len(f.point) - count):
        f.point[i] = f.point[i - width]
    reset_target(loop)
    note_start(loop.screen, f)
    return True


@inner
def _find_rest(loop: Loop) -> None:
    """No earlier sample has prepared this search, so it may take the work of several."""
    for _ in range(_FIRST_SEARCHES):
        outcome = find_target(loop.target)
        if outcome == FAILED:
            copy(loop.operating_point, loop.target.point)
        if outcome != UNFINISHED:
            return


@inner
def reset_target(loop: Loop) -> None:
    copy(loop.operating_point, loop.target.point)
    fill(math.inf, loop.goals.last)


@inner
def within_limits(limits: StateLimits, signal: int, value: float, row: int) -> float:
    inside = value
    for i in range(len(limits.signs)):
        if limits.signals[i] == signal and limits.signs[i] * inside > limits.bounds[row, i]:
            inside = limits.signs[i] * limits.bounds[row, i]
    return inside


@inner
def _take_goals(loop: Loop) -> None:
    """Bring each row of goals within its limits and its reach, and a quaternion's to the side of the estimate."""
    t, rows, estimate = loop.target, loop.goals.schedule.rows, loop.filter.estimate
    for row in range(len(rows)):
        agreement = 0.0
        for j in range(len(t.goals)):
            signal = t.goals[j]
            goal = estimate[signal] if loop.goals.are_bands else rows[row, j]
            rows[row, j] = within_limits(loop.limits, signal, goal, row)
            distance, reach = wrapped(rows[row, j] - estimate[signal], loop.periods[signal]), loop.goals.reach[j]
            if abs(distance) > reach:
                rows[row, j] = estimate[signal] + clip(distance, -reach, reach)
            for i in range(len(loop.quaternion)):
                agreement += goal * estimate[signal] if loop.quaternion[i] == signal else 0.0
        for j in range(len(t.goals)):
            for i in range(len(loop.quaternion)):
                rows[row, j] *= -1.0 if agreement < 0 and loop.quaternion[i] == t.goals[j] else 1.0


@inner
def aim(loop: Loop) -> None:
    """Find the target for the reference, at the end of the schedules. What that leaves open stays near where it is."""
    t, goals, limits, estimate = loop.target, loop.goals, loop.limits, loop.filter.estimate
    unknowns, size, row = len(t.scales), len(loop.deviation), len(goals.schedule.rows) - 1
    copy(loop.operating_point, t.aims)
    copy(loop.goal_weights, t.weights)
    _bound_inputs(loop, row)
    for i in range(len(limits.signs)):
        if limits.signs[i] > 0:
            t.high[limits.signals[i]] = limits.bounds[row, i]
        else:
            t.low[limits.signals[i]] = -limits.bounds[row, i]
    for i in range(t.signals):
        t.aims[i] = t.point[i] + wrapped(estimate[i] - t.point[i], loop.periods[i])
    for j in range(len(loop.inputs)):
        t.aims[t.signals + j] += loop.inertias[j] * (loop.inputs[j] - t.aims[t.signals + j])
    for j in range(len(t.goals)):
        t.aims[t.goals[j]] = goals.reference[j]
        if abs(goals.reference[j] - goals.last[j]) > t.scales[t.goals[j]]:
            # The tangents at the last target may say little of one that is far from it.
            t.point[t.goals[j]] = goals.reference[j]
        goals.last[j] = goals.reference[j]
    for i in range(len(t.point) - unknowns):
        t.point[unknowns + i] = estimate[size + i]
    loop.flags[TARGET_OUTCOME] = find_target(t)
    if loop.flags[TARGET_OUTCOME] == FAILED:
        reset_target(loop)
    # A law must not hurry towards a steady state that the limits force on it. A heater that is stronger than its
    # model looks like a load while it is on, and the only steady state under that load is far too hot.
    is_forced = loop.flags[TARGET_OUTCOME] != FAILED and is_held_by_inputs(t)
    for i in range(len(loop.steady)):
        loop.steady[i] = t.point[loop.sources[i]] + (beyond_limits(t, loop.sources[i]) if is_forced else 0.0)
    for j in range(len(loop.inputs)):
        loop.actuators.steady[j] = t.point[t.signals + j]


@inner
def deviate(loop: Loop, state: Floats) -> None:
    """The state less the target. An angle and its past go to the turn nearest that of the target."""
    for i in range(len(loop.deviation)):
        source = loop.sources[i]
        loop.deviation[i] = state[i] - loop.steady[i]
        if source < loop.target.signals and loop.periods[source] > 0:
            whole = state[source] - loop.steady[source]
            loop.deviation[i] += wrapped(whole, loop.periods[source]) - whole


@inner
def apply(loop: Loop, stage: Floats) -> None:
    """Make those of the stage the inputs."""
    for j in range(len(loop.inputs)):
        loop.wanted[j] = stage[len(loop.deviation) + j]
    switch(loop.actuators, loop.inputs, loop.wanted)
    copy(loop.wanted, loop.inputs)
    loop.flags[KNOWS_INPUTS] = 1
