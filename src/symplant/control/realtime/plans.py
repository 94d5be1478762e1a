"""The plans of predictive control: simulating them, their cost, and the quadratic programme about one of them."""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inlined, inner
from symplant.control.realtime.actuators import is_measured, limited, usable_share
from symplant.control.realtime.laws import regulate
from symplant.control.realtime.loop import Loop, deviate
from symplant.control.realtime.qp import (
    ROOM,
    Limits,
    Riccati,
    eliminate_inputs,
    first_limit,
    side,
    stage_hessian,
    stop_limit,
)
from symplant.control.realtime.schedule import Schedule, advance
from symplant.control.realtime.value import Terminal, value_cost, value_gradient
from symplant.realtime.algebra import Counters, Memory, are_finite, clip, copy, dot, fill, wrapped
from symplant.realtime.functions import Function, evaluate, evaluate_rows

IS_WARM, _IS_FAR = range(2)
FLAGS = 2


class Plans(NamedTuple):
    """A plan has a row for each stage. One more row is the target."""

    successor: Function
    jacobian: Function
    riccati: Riccati
    limits: Limits
    terminal: Terminal
    prices: Schedule
    gain: Floats  # of the linear-quadratic regulator at the operating point
    first_tail: Floats  # and its cost to go
    discount: float  # of the cost beyond the horizon; 0 leaves it out
    unit: float  # the cost of one tolerance
    full_price: float  # the prices are scaled so that all inputs' ranges cost this in a mean step; 0 leaves them
    tail: Memory  # half the Hessian of that cost, at the target
    steady_inputs: Memory
    plan: Memory
    trial: Memory
    difference: Memory
    flags: Counters


@inner
def shift(loop: Loop, plans: Plans) -> None:
    """Move the plan and its gains one step on, or at a start hold the inputs."""
    r, actuators = plans.riccati, loop.actuators
    size, width, horizon = len(plans.tail), len(loop.inputs), len(plans.steady_inputs)
    for k in range(horizon):
        source = min(k + 1, horizon - 1)
        copy(plans.plan[source], plans.plan[k])
        fill(0.0, r.step[k])
        for j in range(width):
            copy(r.gains[source, j], r.gains[k, j])
        if plans.flags[IS_WARM] == 0:
            fill(0.0, plans.plan[k])
            for j in range(width):
                fill(0.0, r.gains[k, j])
                plans.plan[k, size + j] = loop.inputs[j]
    for i in range(size if plans.flags[IS_WARM] == 0 else 0):
        copy(plans.first_tail[i], plans.tail[i])
    for k in range(horizon + 2):
        for i in range(size + width, len(loop.stage)):
            plans.trial[k, i] = loop.stage[i]
    for k in range(len(r.is_fixed)):
        for j in range(width):
            r.is_fixed[k, j] = is_measured(actuators, j)
    for place in range(len(actuators.switched)):
        for k in range(min(actuators.waits[place], horizon)):
            r.is_fixed[k, actuators.switched[place]] = 1
            plans.plan[k, size + actuators.switched[place]] = loop.inputs[actuators.switched[place]]


@inner
def take_prices(loop: Loop, plans: Plans) -> float:
    """Return what the whole ranges of the inputs cost over the horizon."""
    rows, actuators, total = plans.prices.rows, loop.actuators, 0.0
    advance(plans.prices)
    for k in range(len(rows)):
        for j in range(len(loop.inputs)):
            total += abs(rows[k, j]) * (actuators.high[j] - actuators.low[j])
    if plans.full_price == 0 or total == 0:
        return total
    for k in range(len(rows)):
        for j in range(len(loop.inputs)):
            rows[k, j] *= plans.full_price * len(rows) / total
    return plans.full_price * len(rows)


@inner
def take_target(loop: Loop, plans: Plans) -> None:
    """Keep each stage's goals from going further than the reference, and find the steady inputs of that stage."""
    t, goals, forecasts = loop.target, loop.goals.schedule.rows, loop.actuators.forecasts.rows
    size, horizon, slopes = len(plans.tail), len(plans.steady_inputs), len(t.system) + 1
    for goal in range(len(t.goals)):
        reference, period = loop.goals.reference[goal], loop.periods[t.goals[goal]]
        withheld = wrapped(goals[horizon, goal] - reference, period)
        for k in range(horizon + 1 if withheld != 0 else 0):
            if withheld * wrapped(goals[k, goal] - reference, period) > 0:
                goals[k, goal] = reference
    for k in range(horizon):
        for j in range(len(loop.inputs)):
            unknown, change = t.signals + j, 0.0
            for goal in range(len(t.goals)):
                way = wrapped(goals[k, goal] - goals[horizon, goal], loop.periods[t.goals[goal]])
                if way != 0:
                    change += t.system[unknown, slopes + goal] * way
            for i in range(len(t.measured)):
                if forecasts[k, i] != forecasts[horizon, i]:
                    change += t.system[unknown, slopes + len(t.goals) + i] * (forecasts[k, i] - forecasts[horizon, i])
            steady = loop.steady[size + j] + t.scales[unknown] * change
            plans.steady_inputs[k, j] = clip(steady, loop.actuators.low[j], loop.actuators.high[j])
    for i in range(len(loop.steady)):
        plans.plan[horizon + 1, i] = t.point[loop.sources[i]]
        plans.trial[horizon + 1, i] = t.point[loop.sources[i]]


@inner
def simulate(loop: Loop, plans: Plans, share: float) -> None:
    """Make a trial of the plan plus a share of the step, with feedback that keeps it near."""
    r, size = plans.riccati, len(plans.tail)
    copy(loop.stage, plans.trial[0])
    for k in range(len(plans.steady_inputs)):
        stage = plans.trial[k]
        for i in range(size):
            plans.difference[i] = stage[i] - plans.plan[k, i] - share * r.step[k, i]
        for j in range(len(loop.inputs)):
            planned = plans.plan[k, size + j] + share * r.step[k, size + j]
            plans.difference[size + j] = 0.0
            wanted = planned if _is_fixed(r, k, j) else planned - dot(r.gains[k, j], plans.difference)
            stage[size + j] = limited(loop.actuators, j, wanted, stage[r.previous[j]], k)
            plans.difference[size + j] = stage[size + j] - planned
        evaluate(plans.successor, stage, plans.trial[k + 1])
    fill(0.0, plans.difference)


@inner
def simulate_regulator(loop: Loop, plans: Plans) -> None:
    """Make a trial of the design's regulator, or of the policy of the value function."""
    size = len(plans.tail)
    copy(loop.stage, plans.trial[0])
    for k in range(len(plans.steady_inputs)):
        stage = plans.trial[k]
        if is_far(plans):
            _choose_greedily(loop, plans, k)
            continue
        deviate(loop, stage)
        regulate(loop, plans.gain, stage, k)
        for place in range(len(loop.actuators.switched)):
            if _is_fixed(plans.riccati, k, loop.actuators.switched[place]):
                stage[size + loop.actuators.switched[place]] = plans.plan[k, size + loop.actuators.switched[place]]
        evaluate(plans.successor, stage, plans.trial[k + 1])


@inlined
def _is_fixed(r: Riccati, k: int, j: int) -> bool:
    return len(r.is_fixed) > 0 and r.is_fixed[k, j] > 0


@inner
def _choose_greedily(loop: Loop, plans: Plans, k: int) -> None:
    """Try each action on the model, and then take the one whose successor has the highest value."""
    actions, size = plans.terminal.actions, len(plans.tail)
    stage, following = plans.trial[k], plans.trial[k + 1]
    best, least = 0, math.inf
    for turn in range(len(actions) + 1):
        action = turn if turn < len(actions) else best
        for j in range(len(loop.inputs)):
            stage[size + j] = limited(loop.actuators, j, actions[action, j], stage[loop.previous[j]], k)
        evaluate(plans.successor, stage, following)
        cost = value_cost(plans.terminal, following)
        if cost < least:
            best, least = action, cost


@inner
def copy_plan(source: Floats, out: Floats) -> None:
    for k in range(len(out)):
        copy(source[k], out[k])


@inner
def choose_terminal_cost(loop: Loop, plans: Plans) -> None:
    """A value function leads the plan until it comes so near the target that the regulator could take over."""
    if len(plans.terminal.steps) == 0:
        return
    stays_far = True
    for k in range(len(plans.steady_inputs) + 1):
        stays_far = stays_far and _tail_cost(loop, plans, plans.trial[k]) > plans.terminal.local
    for j in range(len(loop.goals.schedule.defaults)):
        change = loop.goals.schedule.rows[len(loop.goals.schedule.rows) - 1, j] - loop.goals.schedule.defaults[j]
        stays_far = (
            stays_far and abs(wrapped(change, loop.periods[loop.target.goals[j]])) <= plans.terminal.tolerances[j]
        )
    plans.flags[_IS_FAR] = stays_far


@inner
def is_far(plans: Plans) -> bool:
    """Whether the plan ends in the value function. Its cost is then that function's own, in which moves are free."""
    return len(plans.terminal.steps) > 0 and plans.flags[_IS_FAR] > 0


@inner
def _tail_cost(loop: Loop, plans: Plans, state: Floats) -> float:
    deviate(loop, state)
    total = 0.0
    for i in range(len(plans.tail) if plans.discount > 0 else 0):
        total += loop.deviation[i] * dot(plans.tail[i], loop.deviation)
    return total


@inner
def trial_cost(loop: Loop, plans: Plans, scale: float) -> float:
    """The penalties on states beyond their limits are in proportion to the scale."""
    r, size, horizon = plans.riccati, len(plans.tail), len(plans.steady_inputs)
    end = plans.trial[horizon]
    total = value_cost(plans.terminal, end) if is_far(plans) else _tail_cost(loop, plans, end)
    for k in range(horizon):
        stage = plans.trial[k]
        for j in range(len(loop.inputs)):
            away, move = stage[size + j] - plans.steady_inputs[k, j], stage[size + j] - stage[r.previous[j]]
            total += r.weights[size + j] * away * away + (0.0 if is_far(plans) else r.move_weights[j] * move * move)
            total += price_of(loop, plans, k, j, stage[size + j])
        total += state_cost(loop, plans, plans.trial[k + 1], k + 1, scale)
    return total if are_finite(end) else math.inf


@inlined
def price_of(loop: Loop, plans: Plans, k: int, j: int, value: float) -> float:
    """Above that of the cheaper end of the input's range, so that no cost is negative."""
    price = plans.prices.rows[k, j]
    return price * (value - (loop.actuators.low[j] if price > 0 else loop.actuators.high[j]))


@inlined
def state_cost(loop: Loop, plans: Plans, state: Floats, k: int, scale: float) -> float:
    """Of the errors from the goals and of what is beyond the limits, at this stage."""
    limits, goals, total = plans.limits, loop.target.goals, 0.0
    for j in range(0 if k == len(plans.steady_inputs) and is_far(plans) else len(goals)):
        error = goal_error(loop, state, k, j)
        total += plans.riccati.weights[goals[j]] * error * error
    for i in range(limits.hard, len(limits.signs)):
        excess = side(limits, i, state) - loop.limits.bounds[k, i - limits.hard]
        if excess > 0:
            total += scale * excess * excess / limits.softness[i]
    return total


@inlined
def goal_error(loop: Loop, state: Floats, k: int, j: int) -> float:
    signal = loop.target.goals[j]
    return wrapped(state[signal] - loop.goals.schedule.rows[k, j], loop.periods[signal])


@inner
def linearise(loop: Loop, plans: Plans) -> None:
    """Set up the quadratic programme about the plan."""
    r, limits, goals = plans.riccati, plans.limits, loop.target.goals
    size, horizon = len(plans.tail), len(plans.steady_inputs)
    evaluate_rows(plans.jacobian, plans.plan, r.jacobians)
    for k in range(horizon + 1):
        stage, gradient = plans.plan[k], r.gradients[k]
        fill(0.0, gradient)
        if k < horizon:
            for j in range(len(loop.inputs)):
                move = 0.0 if is_far(plans) else r.move_weights[j] * (stage[size + j] - stage[r.previous[j]])
                gradient[size + j] = r.weights[size + j] * (stage[size + j] - plans.steady_inputs[k, j]) + move
                gradient[size + j] += 0.5 * plans.prices.rows[k, j]
                gradient[r.previous[j]] = -move
        elif is_far(plans):
            value_gradient(plans.terminal, stage, gradient)
            for i in range(size):
                fill(0.0, r.terminal[i])
        else:
            deviate(loop, stage)
            for i in range(size):
                copy(plans.tail[i], r.terminal[i])
                gradient[i] = dot(plans.tail[i], loop.deviation)
        for j in range(0 if k == horizon and is_far(plans) else len(goals)):
            gradient[goals[j]] += r.weights[goals[j]] * goal_error(loop, stage, k, j)
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            limits.table[k, i, ROOM] = -side(limits, i, stage)
        for i in range(first_limit(limits, k), limits.hard):
            at_rest = limits.signs[i] * loop.actuators.steady[limits.firsts[i] - size] if limits.seconds[i] < 0 else 0.0
            limits.table[k, i, ROOM] += at_rest + usable_share(loop.actuators, k) * (limits.bounds[i] - at_rest)
        for i in range(len(loop.limits.signs) if k > 0 else 0):
            limits.table[k, limits.hard + i, ROOM] += loop.limits.bounds[k, i]
    for i in range(size):
        r.terminal[i, i] += r.weights[i]


@inner
def update_tail(plans: Plans) -> None:
    """One step of the Riccati equation at the target, so that the terminal cost follows goals that move."""
    r, size, row = plans.riccati, len(plans.tail), len(plans.plan) - 1
    for i in range(size):
        copy(plans.tail[i], r.cost_to_go[i])
        r.cost_to_go[i, i] += r.weights[i]
    stage_hessian(r, row)
    eliminate_inputs(r, row)
    for i in range(size):
        r.cost_to_go[i, i] -= r.weights[i]
        for j in range(size):
            plans.tail[i, j] = plans.discount * r.cost_to_go[i, j]
