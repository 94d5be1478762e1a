"""The control laws that need no optimisation: feedback of the state, and PID.

Each acts on a stage, which may be the present one or one in a simulation.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner
from symplant.control.realtime.actuators import limited
from symplant.control.realtime.loop import Loop, deviate
from symplant.realtime.algebra import Memory, clip, dot, wrapped
from symplant.realtime.functions import Function, evaluate
from symplant.realtime.kalman import OUTLIER, Filter, noise_variance

# The columns of a PID's gains, all for one step; of those of a feedforward; and of what is remembered of each input.
PROPORTIONAL, INTEGRAL, DERIVATIVE, SMOOTHING, GOAL_WEIGHT, TRACKING = range(6)
STATIC, AT_ONCE, LAG = range(3)
_HAS_STARTED, _OUTPUT, _GOAL, _READING, _DERIVATIVE_PART, _FEEDFORWARD_PART, _RESIDUAL, FIRST_LAG = range(8)


class Pid(NamedTuple):
    goals: Ints  # for each input, the goal that it serves; or -1 if it follows its steady value
    gains: Floats
    directness: float  # 1 acts on the readings, as a PLC does, and 0 on their estimates
    feedforward: Floats  # (inputs, measured inputs, 3)
    feedforward_sources: Ints  # (inputs, measured inputs): where a stage has the measured input after its dead time


class Law(NamedTuple):
    """It is a PID if that has any inputs, else the gain if that has any rows, and else the formulas."""

    pid: Pid
    gain: Memory  # as for `regulate`
    formulas: Function  # from the state's deviation from the target to that of the inputs
    memory: Memory  # (inputs, columns)


@inner
def act(loop: Loop, law: Law, memory: Floats, stage: Floats, step: int) -> bool:
    """Write the inputs into a stage that is so many steps from now. False if one was not finite, and has stayed."""
    size = len(loop.deviation)
    deviate(loop, stage)
    if len(law.pid.goals) > 0:
        _run_pid(loop, law.pid, memory, stage, step)
    elif len(law.gain) > 0:
        return regulate(loop, law.gain, stage, step)
    else:
        _run_formulas(loop, law.formulas)
    is_finite = True
    for j in range(len(loop.inputs)):
        last = stage[loop.previous[j]]
        is_finite = is_finite and math.isfinite(loop.wanted[j])
        stage[size + j] = limited(
            loop.actuators, j, loop.wanted[j] if math.isfinite(loop.wanted[j]) else last, last, step
        )
    return is_finite


@inner
def regulate(loop: Loop, gain: Floats, stage: Floats, step: int) -> bool:
    """Feed back the deviation. A row of the gain may go on with factors for the deviations of the inputs before it."""
    size, is_finite = len(loop.deviation), True
    for j in range(len(loop.inputs)):
        last, wanted = stage[loop.previous[j]], loop.steady[size + j] - dot(gain[j], loop.deviation)
        for i in range(min(j, gain.shape[1] - size)):
            wanted -= gain[j, size + i] * (stage[size + i] - loop.steady[size + i])
        is_finite = is_finite and math.isfinite(wanted)
        stage[size + j] = limited(loop.actuators, j, wanted if math.isfinite(wanted) else last, last, step)
    return is_finite


@inner
def _run_formulas(loop: Loop, formulas: Function) -> None:
    # The law was designed for one of the two quaternions of the target's rotation.
    agreement = 0.0
    for i in range(len(loop.quaternion)):
        agreement += loop.steady[loop.quaternion[i]] * loop.operating_point[loop.quaternion[i]]
    for i in range(len(loop.quaternion)):
        loop.deviation[loop.quaternion[i]] *= -1.0 if agreement < 0 else 1.0
    evaluate(formulas, loop.deviation, loop.wanted)
    for j in range(len(loop.wanted)):
        loop.wanted[j] += loop.steady[len(loop.deviation) + j]


@inner
def _run_pid(loop: Loop, pid: Pid, memory: Floats, stage: Floats, step: int) -> None:
    """PID with a weight on the goal, a filtered derivative, and back-calculation against windup."""
    t, size = loop.target, len(loop.deviation)
    for i in range(len(t.measured)):
        stage[size + t.measured[i] - t.signals] = limited(loop.actuators, t.measured[i] - t.signals, 0.0, 0.0, step)
    for j in range(len(loop.inputs)):
        gains, last, applied = pid.gains[j], memory[j], stage[loop.previous[j]]
        if pid.goals[j] < 0:
            loop.wanted[j] = applied + gains[TRACKING] * (t.point[t.signals + j] - applied)
            continue
        signal = t.goals[pid.goals[j]]
        reading = stage[signal] + (pid.directness * _residual(loop.filter, signal, last) if step == 0 else 0.0)
        goal = reading + wrapped(loop.goals.reference[pid.goals[j]] - reading, loop.periods[signal])
        feedforward = _feed_forward(pid, j, last, stage)
        if last[_HAS_STARTED] == 0:
            last[_OUTPUT], last[_GOAL], last[_READING] = applied, reading, reading
            last[_DERIVATIVE_PART], last[_FEEDFORWARD_PART] = 0.0, feedforward
        change = reading - last[_READING]
        derivative = gains[SMOOTHING] * last[_DERIVATIVE_PART] - (1 - gains[SMOOTHING]) * gains[DERIVATIVE] * change
        last[_OUTPUT] += gains[TRACKING] * (applied - last[_OUTPUT]) + gains[INTEGRAL] * (goal - reading)
        last[_OUTPUT] += gains[PROPORTIONAL] * (gains[GOAL_WEIGHT] * (goal - last[_GOAL]) - change)
        last[_OUTPUT] += derivative - last[_DERIVATIVE_PART] + feedforward - last[_FEEDFORWARD_PART]
        last[_GOAL], last[_READING] = goal, reading
        last[_DERIVATIVE_PART], last[_FEEDFORWARD_PART] = derivative, feedforward
        last[_HAS_STARTED] = 1.0 if math.isfinite(last[_OUTPUT]) else 0.0
        loop.wanted[j] = last[_OUTPUT]


@inner
def _residual(f: Filter, signal: int, memory: Floats) -> float:
    """A reading less its estimate. A leap in that counts only from its second sample on, so a spike does not."""
    residual, last = f.readings[signal] - f.estimate[signal], memory[_RESIDUAL]
    if not math.isfinite(residual):
        return 0.0
    memory[_RESIDUAL] = residual
    allowed = 2 * abs(last) + OUTLIER * math.sqrt(noise_variance(f.sensors, signal))
    return clip(residual, -allowed, allowed)


@inner
def _feed_forward(pid: Pid, j: int, memory: Floats, stage: Floats) -> float:
    """The sum of a dead time and a lead and lag on each measured input."""
    total = 0.0
    for i in range(pid.feedforward_sources.shape[1]):
        gains, value = pid.feedforward[j, i], stage[pid.feedforward_sources[j, i]]
        lagged = memory[FIRST_LAG + i] if memory[_HAS_STARTED] > 0 else value
        total += gains[STATIC] * (lagged + gains[AT_ONCE] * (value - lagged))
        memory[FIRST_LAG + i] = value + gains[LAG] * (lagged - value)
    return total
