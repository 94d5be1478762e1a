"""Putting the plan of an input on its levels, with their least dwell.

The plan in which the input may take any value comes first. It says what each state is worth at each stage: its
costates. The sequences of levels are then searched by dynamic programming on the model itself. Sequences that have
lately put in about the same amount, and that stand on the same side of the plan, lead to about the same state. Of those
only the cheapest goes on, with its state valued by the costates.
"""

import math
from typing import NamedTuple

from symplant.base.compiling import inner
from symplant.control.realtime.actuators import level_below, nearest_level
from symplant.control.realtime.loop import Loop
from symplant.control.realtime.plans import Plans, goal_error, price_of, state_cost
from symplant.control.realtime.qp import MULTIPLIER
from symplant.realtime.algebra import Counters, Memory, add_sparse, clip, copy, fill
from symplant.realtime.functions import evaluate

_BINS = 16  # of the amount that was put in
SURVIVORS, CHOICES = 4 * _BINS, 3  # a sequence may stay, or go to the level on either side of the plan
_COST, _RANK, _AMOUNT, _LEVEL, _WAIT, _PARENT = range(6)
FACTS = 6


class Trellis(NamedTuple):
    fading: float  # of the amount, in each step
    costates: Memory  # (stages, stage): half the slope of the cost after each stage
    pull: Memory
    states: Memory  # (survivors, stage)
    facts: Memory  # (survivors, facts)
    next_states: Memory  # (survivors*choices, stage)
    next_facts: Memory
    winners: Counters  # for each class of sequences, the best one; or -1
    levels: Memory  # (stages, survivors): the last level of each
    parents: Counters  # and the survivor of the stage before that it came from


@inner
def round_input(loop: Loop, plans: Plans, trellis: Trellis, place: int, scale: float) -> None:
    """Fix the first stages of this one of the switched inputs on its levels, in the plan."""
    actuators, stages, size = loop.actuators, len(trellis.levels), len(plans.tail)
    j = actuators.switched[place]
    _find_costates(loop, plans, trellis)
    copy(plans.plan[0], trellis.states[0])
    fill(0.0, trellis.facts[0])
    trellis.facts[0, _LEVEL], trellis.facts[0, _WAIT] = loop.inputs[j], actuators.waits[place]
    count = 1
    for k in range(stages):
        tried = 0
        for survivor in range(count):
            tried = _extend(loop, plans, trellis, place, k, survivor, tried, scale)
        count = _select(loop, plans, trellis, place, k, tried)
    best = 0
    for survivor in range(count):
        if trellis.facts[survivor, _RANK] < trellis.facts[best, _RANK]:
            best = survivor
    for k in range(stages - 1, -1, -1):
        plans.plan[k, size + j] = trellis.levels[k, best]
        plans.riccati.is_fixed[k, j] = 1
        best = trellis.parents[k, best]


@inner
def _find_costates(loop: Loop, plans: Plans, trellis: Trellis) -> None:
    """Of the goals, the limits and the terminal cost, by the adjoint equation along the plan."""
    r, limits, goals, horizon = plans.riccati, plans.limits, loop.target.goals, len(plans.steady_inputs)
    fill(0.0, trellis.costates[horizon])
    for k in range(horizon, 0, -1):
        copy(trellis.costates[k], trellis.pull)
        if k == horizon:
            copy(r.gradients[k], trellis.pull)
        for j in range(len(goals) if k < horizon else 0):
            trellis.pull[goals[j]] += r.weights[goals[j]] * goal_error(loop, plans.plan[k], k, j)
        for i in range(limits.hard, len(limits.signs)):
            trellis.pull[limits.firsts[i]] += limits.signs[i] * limits.table[k, i, MULTIPLIER]
        fill(0.0, trellis.costates[k - 1])
        add_sparse(r.rows, r.columns, r.jacobians[k - 1], trellis.pull, trellis.costates[k - 1])


@inner
def _extend(
    loop: Loop, plans: Plans, trellis: Trellis, place: int, k: int, survivor: int, first: int, scale: float
) -> int:
    """Add a survivor's choices to those from `first` on, and return how many there are then."""
    actuators, size, tried = loop.actuators, len(plans.tail), first
    j, levels, last = actuators.switched[place], actuators.levels[place], trellis.facts[survivor]
    planned = plans.plan[k, size + j]
    staying, below = nearest_level(levels, last[_LEVEL]), level_below(levels, planned)
    for choice in range(1 if last[_WAIT] > 0 else CHOICES):
        level = staying if choice == 0 else levels[below + choice - 1]
        if choice > 0 and level == staying:
            continue
        state, facts = trellis.next_states[tried], trellis.next_facts[tried]
        copy(plans.plan[k], state)
        for i in range(size):
            state[i] = trellis.states[survivor, i]
        state[size + j] = level
        evaluate(plans.successor, state, state)
        facts[_COST] = last[_COST] + price_of(loop, plans, k, j, level) + state_cost(loop, plans, state, k + 1, scale)
        rank = facts[_COST]
        for i in range(size):
            rank += 2 * trellis.costates[k + 1, i] * (state[i] - plans.plan[k + 1, i])
        facts[_RANK] = rank if math.isfinite(rank) else math.inf
        facts[_AMOUNT] = trellis.fading * last[_AMOUNT] + (level - planned) / (levels[below + 1] - levels[below])
        facts[_WAIT] = max(last[_WAIT] - 1, 0.0) if level == last[_LEVEL] else actuators.dwells[place] - 1.0
        facts[_LEVEL], facts[_PARENT] = level, survivor
        tried += 1
    return tried


@inner
def _select(loop: Loop, plans: Plans, trellis: Trellis, place: int, k: int, tried: int) -> int:
    """Keep the best of each class, and return their number. The bins span a dwell to either side of the very best."""
    actuators, facts, best = loop.actuators, trellis.next_facts, 0
    levels = actuators.levels[place]
    lower = levels[level_below(levels, plans.plan[k, len(plans.tail) + actuators.switched[place]])]
    for candidate in range(tried):
        if facts[candidate, _RANK] < facts[best, _RANK]:
            best = candidate
    for group in range(SURVIVORS):
        trellis.winners[group] = -1
    for candidate in range(tried):
        lead = (facts[candidate, _AMOUNT] - facts[best, _AMOUNT]) / (actuators.dwells[place] + 1)
        key = 4 * int(clip((lead + 1) * _BINS / 2 + 0.5, 0.0, _BINS - 1.0))
        key += (2 if facts[candidate, _LEVEL] > lower else 0) + (1 if facts[candidate, _WAIT] > 0 else 0)
        if trellis.winners[key] < 0 or facts[candidate, _RANK] < facts[trellis.winners[key], _RANK]:
            trellis.winners[key] = candidate
    count = 0
    for group in range(SURVIVORS):
        winner = trellis.winners[group]
        if winner >= 0:
            copy(trellis.next_states[winner], trellis.states[count])
            copy(facts[winner], trellis.facts[count])
            trellis.levels[k, count], trellis.parents[k, count] = facts[winner, _LEVEL], int(facts[winner, _PARENT])
            count += 1
    return count
