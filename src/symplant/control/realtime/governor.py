"""A reference governor: a law is given a goal only as far as a simulation shows that it gets there safely.

The method is Bemporad's (IEEE Transactions on Automatic Control 43, 1998). At each sample the law is simulated from
the state towards a constant reference. The reference moves towards the goal as far as that run keeps the limits and
comes to rest. The last reference then stays safe for good, so on a right model there always is one.

A run has a risk. That is 0 if all is well, and below 1 if it only overshoots, is slow, or enters the margin inside a
limit. From 1 on it breaks a limit or loses the plant. A run has to succeed with some of the margins and of the inputs
in reserve, since noise would tip over one that just succeeds. The status reports only a failure without that reserve.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, kernel
from symplant.control.realtime.actuators import is_measured, limited
from symplant.control.realtime.laws import Law, act
from symplant.control.realtime.loop import FAILED_SOLVE, IS_FRESH, TARGET_OUTCOME, Loop, aim, apply, within_limits
from symplant.control.realtime.target import FAILED, FOUND, is_held_by_inputs
from symplant.realtime.algebra import Memory, are_finite, copy, fill, wrapped
from symplant.realtime.functions import Function, evaluate

UNSAFE = 16
FAILING = 1.0  # the least risk of a run that breaks a limit or loses the plant
_TRIES = 4  # of references between the last one and the goal, in a sample
# Of a limit's margin: from where a run has a risk, from where it fails, and from where it does with no reserve left.
_INTO_MARGIN, _NEAR_LIMIT, _THROUGH_MARGIN = 0.4, 0.8, 1.25
_INHERITED = 1e-3  # what an excess counts for while it is no larger than the present one
_CALM = 0.02  # of the scales: so near the target a run is over
_OVERSHOOT, _CREEP = 0.1, 0.02  # of a step: how far a run may pass the goal, and move in its last quarter
_FAR = 20.0  # tolerances
_ROUNDING = 1e-5
_BLEMISH, _HARM, _BEST, _LEAD, _SEARCHES, _IS_UNPROVEN = range(6)
NOTES = 6


class Governor(NamedTuple):
    """Without `steps` it lets every goal through."""

    law: Law
    successor: Function  # from a stage to the next state
    steps: int  # the most that a run takes
    can_be_lost: bool  # whether the plant is not stable by itself
    precisions: Floats  # of each entry of the state, one over its scale; 0 for one that need not rest
    tolerances: Floats  # of the goals
    reserves: Floats  # of each input: the room that has to be left at rest, to hold an unstable plant
    inherited: Memory  # for each limit, the margins by which the present state is beyond it
    stage: Memory
    memory: Memory  # the law's, in a run
    resting: Memory  # the states with goals as the last quarter of a run begins
    origin: Memory  # the reference that the search set out from
    best: Memory  # the best one so far
    best_target: Memory
    # The two parts of a run's risk; the least risk so far; the last advance; the goal that last retreated; and whether
    # the run failed only by not ending.
    notes: Memory


@kernel
def run_law(loop: Loop, g: Governor) -> int:
    """One sample of a law that needs no optimisation."""
    if loop.filter.calls[0] == 0:
        return 0
    for j in range(len(g.law.memory) if loop.flags[IS_FRESH] > 0 else 0):
        fill(0.0, g.law.memory[j])
    return follow_law(loop, g)


@inner
def follow_law(loop: Loop, g: Governor) -> int:
    is_unsafe = note_present(loop, g)
    if g.steps > 0:
        risk = govern(loop, g, loop.stage, 0)
        if risk >= FAILING and not is_unsafe:
            loop.actuators.uses_reserve[0] = 1
            begin_run(g)
            risk = finish_run(loop, g, loop.stage, 0, FAILING)
            is_unsafe = is_doomed(g, risk)
            loop.actuators.uses_reserve[0] = 0
    is_finite = act(loop, g.law, g.law.memory, loop.stage, 0)
    apply(loop, loop.stage)
    has_failed = not is_finite or loop.flags[TARGET_OUTCOME] == FAILED
    return (FAILED_SOLVE if has_failed else 0) + (UNSAFE if is_unsafe else 0)


@inner
def note_present(loop: Loop, g: Governor) -> bool:
    """Whether a state is beyond a limit. No run is to blame for that."""
    is_beyond = False
    for i in range(len(g.inherited)):
        g.inherited[i] = _excess(loop, i, loop.stage, 0)
        is_beyond = is_beyond or g.inherited[i] > _THROUGH_MARGIN
    return is_beyond


@inner
def govern(loop: Loop, g: Governor, start: Floats, step: int) -> float:
    """Choose the reference for a law that takes over at this stage, so many steps from now. Return its risk."""
    goals, reference = loop.goals.schedule.rows[len(loop.goals.schedule.rows) - 1], loop.goals.reference
    copy(reference, g.best)
    copy(loop.target.point, g.best_target)
    g.notes[_BEST] = _risk_of_target(loop, g, start, step, math.inf)
    distance = _distance(loop, g, reference, goals)
    if g.notes[_BEST] < FAILING and distance == 0 and (loop.flags[IS_FRESH] == 0 or g.notes[_BEST] == 0):
        return g.notes[_BEST]
    if loop.flags[IS_FRESH] > 0 or g.notes[_BEST] >= FAILING:
        _take_position(loop, start)
        _try(loop, g, start, step, False)
    if g.notes[_BEST] >= FAILING:
        _retreat(loop, g, start, step)
    _advance(loop, g, start, step)
    copy(g.best, reference)
    _aim_from_best(loop, g)
    return g.notes[_BEST]


@inner
def leap(loop: Loop, g: Governor) -> bool:
    """Make the goal the reference if the plant can rest there, and not on the way, as at the top of a swing."""
    goals, reference = loop.goals.schedule.rows[len(loop.goals.schedule.rows) - 1], loop.goals.reference
    if _distance(loop, g, g.best, goals) == 0:
        return False
    gaps, can_rest = 0, False
    for stop in range(_TRIES + 1):
        for j in range(len(reference)):
            way = wrapped(goals[j] - g.best[j], loop.periods[loop.target.goals[j]])
            reference[j] = goals[j] - (1 - stop / _TRIES) * way
        _aim_from_best(loop, g)
        can_rest = not is_held_by_inputs(loop.target)
        gaps += not can_rest
    if gaps > 0 and can_rest:
        return True
    copy(g.best, reference)
    _aim_from_best(loop, g)
    return False


@inner
def _advance(loop: Loop, g: Governor, start: Floats, step: int) -> None:
    """Try the goal, and then search the line to it. The search begins with the advance of the last sample."""
    goals, reference = loop.goals.schedule.rows[len(loop.goals.schedule.rows) - 1], loop.goals.reference
    copy(g.best, g.origin)
    distance = _distance(loop, g, g.origin, goals)
    if distance == 0:
        return
    copy(goals, reference)
    is_kept = _try(loop, g, start, step, True)
    if is_kept:
        g.notes[_LEAD] = 0.0
        return
    safe, unsafe = 0.0, distance
    lead = min(g.notes[_LEAD], distance / 2) if g.notes[_LEAD] > 0 else distance / 2
    for _ in range(_TRIES):
        for j in range(len(reference)):
            way = wrapped(goals[j] - g.origin[j], loop.periods[loop.target.goals[j]])
            reference[j] = g.origin[j] + lead / distance * way
        is_kept = _try(loop, g, start, step, True)
        if is_kept:
            safe = lead
        else:
            unsafe = lead
        lead = min(4 * safe, (safe + unsafe) / 2) if safe > 0 else unsafe / 4
    g.notes[_LEAD] = safe if safe > 0 else max(lead, _CALM)


@inner
def _retreat(loop: Loop, g: Governor, start: Floats, step: int) -> None:
    """Look to both sides of the best reference, at growing distances. Each sample takes another one of the goals."""
    reference, row = loop.goals.reference, len(loop.goals.schedule.rows) - 1
    g.notes[_SEARCHES] = g.notes[_SEARCHES] + 1 if g.notes[_SEARCHES] + 1 < len(reference) else 0.0
    j = int(g.notes[_SEARCHES])
    signal, stride = loop.target.goals[j], _FAR / 16 * g.tolerances[j]
    for _ in range(_TRIES - 1):
        middle = g.best[j]
        for side in range(2):
            copy(g.best, reference)
            reference[j] = within_limits(loop.limits, signal, middle + stride if side == 0 else middle - stride, row)
            if g.notes[_BEST] >= FAILING and reference[j] != middle:
                _try(loop, g, start, step, False)
        stride *= 4


@inner
def _take_position(loop: Loop, stage: Floats) -> None:
    for j in range(len(loop.goals.reference)):
        signal = loop.target.goals[j]
        loop.goals.reference[j] = within_limits(loop.limits, signal, stage[signal], len(loop.goals.schedule.rows) - 1)


@inner
def _try(loop: Loop, g: Governor, start: Floats, step: int, is_advance: bool) -> bool:
    """Keep the reference if its risk is the least so far. An advance wins a tie, but may not risk the plant."""
    bound = g.notes[_BEST] * (1 + _ROUNDING if is_advance else 1 - _ROUNDING)
    if is_advance and g.can_be_lost:
        bound = min(bound, FAILING - _ROUNDING)
    _aim_from_best(loop, g)
    risk = _risk_of_target(loop, g, start, step, bound)
    if not risk <= bound:
        return False
    g.notes[_BEST] = risk
    copy(loop.goals.reference, g.best)
    copy(loop.target.point, g.best_target)
    return True


@inner
def _aim_from_best(loop: Loop, g: Governor) -> None:
    copy(g.best_target, loop.target.point)
    copy(g.best, loop.goals.last)
    aim(loop)


@inner
def _risk_of_target(loop: Loop, g: Governor, start: Floats, step: int, bound: float) -> float:
    """A target that has not been found yet may still move, so a run towards it proves little."""
    begin_run(g)
    if loop.flags[TARGET_OUTCOME] != FOUND:
        g.notes[_BLEMISH] += 1
    t = loop.target
    for j in range(len(g.reserves)):
        room = min(t.point[t.signals + j] - loop.actuators.low[j], loop.actuators.high[j] - t.point[t.signals + j])
        if room < g.reserves[j]:
            g.notes[_BLEMISH] += 1 - room / g.reserves[j] + _distance_to_target(loop, g, loop.steady)
    return finish_run(loop, g, start, step, bound)


@inner
def begin_run(g: Governor) -> None:
    g.notes[_BLEMISH], g.notes[_HARM], g.notes[_IS_UNPROVEN] = 0.0, 0.0, 0.0


@inner
def note_stage(loop: Loop, g: Governor, stage: Floats, step: int) -> None:
    """Add to the run's risk what this stage, so many steps from now, is beyond the limits."""
    harmful = _THROUGH_MARGIN if loop.actuators.uses_reserve[0] > 0 else _NEAR_LIMIT
    for i in range(len(g.inherited)):
        excess = _excess(loop, i, stage, step)
        if excess > _INTO_MARGIN:
            new = excess - max(g.inherited[i], _INTO_MARGIN)
            g.notes[_BLEMISH] += _INHERITED * (excess - _INTO_MARGIN) + max(new, 0.0)
            g.notes[_HARM] += max(excess - max(g.inherited[i] + _INTO_MARGIN, harmful), 0.0)


@inner
def risk_so_far(g: Governor) -> float:
    if g.notes[_HARM] > 0:
        return FAILING + g.notes[_HARM]
    return g.notes[_BLEMISH] / (1 + g.notes[_BLEMISH]) * (FAILING - 4 * _ROUNDING)


@inner
def finish_run(loop: Loop, g: Governor, start: Floats, step: int, bound: float) -> float:
    """Simulate the law from this stage on, and return the risk. It stops as soon as that is above the bound."""
    t, stage = loop.target, g.stage
    copy(start, stage)
    for j in range(len(g.memory)):
        copy(g.law.memory[j], g.memory[j])
    calm, overshoot = _calm_distance(loop, g), _allowed_overshoot(loop, g)
    first, peak, movement = _distance_to_target(loop, g, stage), 0.0, 0.0
    for k in range(g.steps):
        act(loop, g.law, g.memory, stage, step + k)
        furthest = 0.0
        for i in range(len(loop.deviation)):
            furthest = max(furthest, abs(loop.deviation[i]) * g.precisions[i])
        if not are_finite(loop.deviation):
            return FAILING + g.notes[_HARM] + _FAR * (g.steps - k)
        if furthest < calm or risk_so_far(g) > bound:
            return risk_so_far(g)
        evaluate(g.successor, stage, stage)
        note_stage(loop, g, stage, step + k + 1)
        if g.can_be_lost and len(g.reserves) == 0:
            peak = max(peak, _distance_to_target(loop, g, stage))
        for j in range(len(t.goals)):
            g.notes[_BLEMISH] += max(_beyond_goal(loop, g, j, stage) - overshoot, 0.0)
            if 4 * k <= 3 * g.steps:
                g.resting[j] = stage[t.goals[j]]
            movement = max(movement, abs(stage[t.goals[j]] - g.resting[j]) / g.tolerances[j])
    last = _distance_to_target(loop, g, stage)
    is_stuck = last > 2 and _is_saturated(loop, stage)
    unrest = max(movement - 1 - _CREEP * first, 0.0) + (last if is_stuck else 0.0)
    g.notes[_BLEMISH] += unrest
    if g.can_be_lost and unrest > 0:
        # An integrator that is on its way back is only slow. An unstable plant that has gone so far may have fallen.
        is_lost = last > max(first, _FAR) and last >= peak
        g.notes[_HARM] += min(math.sqrt(last), _FAR) if is_lost else 0.0
        _note_unfinished(loop, g, unrest, step + g.steps)
    return risk_so_far(g)


@inner
def _note_unfinished(loop: Loop, g: Governor, unrest: float, step: int) -> None:
    """A run that ends in motion proves nothing of what follows. It fails if it is fast, or is heading for a limit."""
    harm, goals = g.notes[_HARM], loop.target.goals
    for j in range(len(goals)):
        g.stage[goals[j]] += 2 * (g.stage[goals[j]] - g.resting[j])
    note_stage(loop, g, g.stage, step)
    g.notes[_HARM] += max(unrest / _FAR - 1, 0.0)
    g.notes[_IS_UNPROVEN] = 1.0 if harm == 0 else 0.0


@inner
def is_doomed(g: Governor, risk: float) -> bool:
    """Whether the last run, which had this risk, was seen to break a limit or to lose the plant."""
    return risk >= FAILING and g.notes[_IS_UNPROVEN] == 0


@inner
def _excess(loop: Loop, i: int, stage: Floats, step: int) -> float:
    """In margins, of which the limit itself is at 1."""
    limits = loop.limits
    bound = limits.bounds[min(step, len(limits.bounds) - 1), i]
    return (limits.signs[i] * stage[limits.signals[i]] - bound) / limits.margins[i]


@inner
def _calm_distance(loop: Loop, g: Governor) -> float:
    """In scales. What is left of a run that has come this near the target cannot reach a limit."""
    calm, last = _CALM, len(loop.limits.bounds)
    for i in range(len(g.inherited)):
        room = (_INTO_MARGIN - _excess(loop, i, loop.steady, last)) * loop.limits.margins[i]
        calm = min(calm, room / loop.target.scales[loop.limits.signals[i]] / 3)
    return calm


@inner
def _allowed_overshoot(loop: Loop, g: Governor) -> float:
    """In tolerances. A goal that is still moving at the end of its rows is not one to stop at."""
    rows, furthest = loop.goals.schedule.rows, 0.0
    for j in range(len(g.tolerances)):
        if rows[len(rows) - 1, j] != rows[max(len(rows) - 2, 0), j]:
            return math.inf
        furthest = max(furthest, abs(_from_goal(loop, g, j, loop.stage)))
    return 1 + _OVERSHOOT * furthest


@inner
def _from_goal(loop: Loop, g: Governor, j: int, stage: Floats) -> float:
    rows, signal = loop.goals.schedule.rows, loop.target.goals[j]
    present = wrapped(loop.stage[signal] - rows[len(rows) - 1, j], loop.periods[signal])
    return (present + stage[signal] - loop.stage[signal]) / g.tolerances[j]


@inner
def _beyond_goal(loop: Loop, g: Governor, j: int, stage: Floats) -> float:
    """In tolerances, as seen from the present state. A state that is at its goal has no side to come from."""
    present = _from_goal(loop, g, j, loop.stage)
    if abs(present) < 1:
        return 0.0
    return _from_goal(loop, g, j, stage) * (1.0 if present < 0 else -1.0)


@inner
def _distance(loop: Loop, g: Governor, origin: Floats, goals: Floats) -> float:
    """In tolerances, of the goal that is furthest."""
    furthest = 0.0
    for j in range(len(g.tolerances)):
        way = wrapped(goals[j] - origin[j], loop.periods[loop.target.goals[j]])
        furthest = max(furthest, abs(way) / g.tolerances[j])
    return furthest


@inner
def _distance_to_target(loop: Loop, g: Governor, stage: Floats) -> float:
    furthest, t = 0.0, loop.target
    for j in range(len(g.tolerances)):
        way = wrapped(stage[t.goals[j]] - t.point[t.goals[j]], loop.periods[t.goals[j]])
        furthest = max(furthest, abs(way) / g.tolerances[j])
    return furthest


@inner
def _is_saturated(loop: Loop, stage: Floats) -> bool:
    saturated, actuators = 0, loop.actuators
    for j in range(len(loop.inputs)):
        value = stage[len(loop.deviation) + j]
        low, high = limited(actuators, j, -math.inf, value, 1), limited(actuators, j, math.inf, value, 1)
        saturated += (value <= low or value >= high) and not is_measured(actuators, j)
    return saturated > 0
