"""The control laws that need no optimisation: feedback of the state, and PID."""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import kernel
from symplant.control.realtime.loop import Loop, apply, deviate
from symplant.realtime.algebra import Counters, Memory, are_finite, wrapped
from symplant.realtime.functions import Function, evaluate

# The columns of a PID's gains, all for one step, and of what it remembers.
PROPORTIONAL, INTEGRAL, DERIVATIVE, SMOOTHING, GOAL_WEIGHT, TRACKING = range(6)
_GOAL, _READING, _DERIVATIVE_PART = range(3)


class Feedback(NamedTuple):
    law: Function  # from the state's deviation from the target to that of the inputs
    wanted: Memory


@kernel
def feed_back(loop: Loop, feedback: Feedback) -> int:
    """Apply a function of the deviation from the target: a gain matrix, or any formula."""
    if loop.filter.calls[0] == 0:
        return 0
    deviate(loop, loop.filter.estimate)
    # The law was designed for one of the two quaternions of the target's rotation.
    agreement = 0.0
    for i in range(len(loop.quaternion)):
        agreement += loop.steady[loop.quaternion[i]] * loop.operating_point[loop.quaternion[i]]
    for i in range(len(loop.quaternion)):
        loop.deviation[loop.quaternion[i]] *= -1.0 if agreement < 0 else 1.0
    evaluate(feedback.law, loop.deviation, feedback.wanted)
    for j in range(len(feedback.wanted)):
        feedback.wanted[j] += loop.steady[len(loop.deviation) + j]
    return apply(loop, feedback.wanted, 0)


class Pid(NamedTuple):
    goals: Ints  # for each input, the goal that it serves; or -1 if it stays at the operating point
    gains: Floats
    wanted: Memory  # the inputs before their limits, which hold the integrals
    last: Memory
    has_started: Counters


@kernel
def run_pid(loop: Loop, pid: Pid) -> int:
    """PID on the estimates, with a weight on the goal, a filtered derivative and back-calculation against windup."""
    if loop.filter.calls[0] == 0:
        pid.has_started[0] = 0
        return 0
    first = len(loop.target.scales) - len(loop.inputs)
    for j in range(len(loop.inputs)):
        if pid.goals[j] < 0:
            pid.wanted[j] = loop.operating_point[first + j]
            continue
        gains, last, signal = pid.gains[j], pid.last[j], loop.target.goals[pid.goals[j]]
        reading = loop.filter.estimate[signal]
        goal = reading + wrapped(loop.goals.aims[0, pid.goals[j]] - reading, loop.periods[signal])
        if pid.has_started[0] == 0:
            pid.wanted[j] = loop.inputs[j]
            last[_GOAL], last[_READING], last[_DERIVATIVE_PART] = reading, reading, 0.0
        change = reading - last[_READING]
        derivative = gains[SMOOTHING] * last[_DERIVATIVE_PART] - (1 - gains[SMOOTHING]) * gains[DERIVATIVE] * change
        pid.wanted[j] += gains[TRACKING] * (loop.inputs[j] - pid.wanted[j]) + derivative - last[_DERIVATIVE_PART]
        pid.wanted[j] += gains[PROPORTIONAL] * (gains[GOAL_WEIGHT] * (goal - last[_GOAL]) - change)
        pid.wanted[j] += gains[INTEGRAL] * (goal - reading)
        last[_GOAL], last[_READING], last[_DERIVATIVE_PART] = goal, reading, derivative
    pid.has_started[0] = 1 if are_finite(pid.wanted) else 0
    return apply(loop, pid.wanted, 0)
