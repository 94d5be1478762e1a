"""Nonlinear predictive control by sequential quadratic programming on plans that are always feasible.

The method is that of Tenny, Wright and Rawlings (Computational Optimization and Applications 28, 2004), with a
Gauss-Newton Hessian and a line search. Each plan is a simulation within the limits of the inputs, so the work can stop
at any time and still leave an input that is safe to apply.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.base.compiling import inner, kernel
from symplant.control.realtime.loop import FAILED_SOLVE, Loop, apply, deviate, limited
from symplant.control.realtime.qp import (
    ROOM,
    Limits,
    Riccati,
    eliminate_inputs,
    first_limit,
    side,
    solve_programme,
    stage_hessian,
    stop_limit,
)
from symplant.control.realtime.value import Terminal, value_cost, value_gradient
from symplant.realtime.algebra import Counters, Memory, are_finite, clip, copy, dot, fill, wrapped
from symplant.realtime.functions import Function, evaluate, evaluate_rows

MOST_HALVINGS = 6
_SETTLED = 1e-3  # of the cost: a further iteration would gain less than this
_IS_WARM, _IS_FAR = range(2)
FLAGS = 2


class Mpc(NamedTuple):
    """A plan has a row for each stage: its state, its inputs and the disturbances. One more row is the target."""

    successor: Function
    jacobian: Function
    riccati: Riccati
    limits: Limits
    terminal: Terminal
    gain: Floats  # of the linear-quadratic regulator at the operating point
    first_tail: Floats  # and its cost to go
    discount: float  # of the cost beyond the horizon; 0 leaves it out
    unit: float  # the cost of one tolerance
    iterations: int
    tail: Memory  # half the Hessian of that cost, at the target
    steady_inputs: Memory
    plan: Memory
    trial: Memory
    difference: Memory
    expected: Memory  # the most that the next plan should cost before it is improved
    flags: Counters


@kernel
def run_mpc(loop: Loop, mpc: Mpc) -> int:
    """Move the last plan one step on, improve it, and apply its first inputs."""
    if loop.filter.calls[0] == 0:
        mpc.flags[_IS_WARM] = 0
        return 0
    _prepare(loop, mpc)
    _simulate(loop, mpc, 0.0, False)
    _accept(mpc)
    _choose_terminal_cost(loop, mpc)
    scale = _cost(loop, mpc, 0.0) + mpc.unit
    cost = _cost(loop, mpc, scale)
    if _is_far(mpc) or not cost <= mpc.expected[0]:
        # After a surprise the old plan may lead to a poor local optimum, and from a flat spot, as at rest in a dead
        # zone, derivatives see no way out at all. The regulator's plan, or the value function's, is a second start.
        _simulate(loop, mpc, 0.0, True)
        if not math.isfinite(cost):
            scale = _cost(loop, mpc, 0.0) + mpc.unit
        other = _cost(loop, mpc, scale)
        if other < cost or not math.isfinite(cost):
            cost = other
            _accept(mpc)
    status = FAILED_SOLVE
    if math.isfinite(cost):
        status = _improve(loop, mpc, cost, scale)
        apply(loop, mpc.plan[0], len(mpc.tail))
    else:
        apply(loop, loop.steady, len(mpc.tail))
    mpc.flags[_IS_WARM] = status == 0
    return status


@inner
def _improve(loop: Loop, mpc: Mpc, first_cost: float, scale: float) -> int:
    r, cost = mpc.riccati, first_cost
    for _ in range(mpc.iterations):
        _linearise(loop, mpc)
        solve_programme(r, mpc.limits, scale)
        for k in range(len(r.step)):
            for i in range(r.step.shape[1]):
                mpc.trial[k, i] = mpc.plan[k, i] + r.step[k, i]
        promised = _cost(loop, mpc, scale)
        if not math.isfinite(promised):
            return FAILED_SOLVE
        share, found = 1.0, cost
        for _halving in range(MOST_HALVINGS):
            _simulate(loop, mpc, share, False)
            found = _cost(loop, mpc, scale)
            if found < cost or abs(cost - promised) < 1e-6 * scale:
                break
            share /= 2
        if not found < cost:
            break
        _accept(mpc)
        gained = cost - found
        cost = found
        if min(gained, abs(found - promised) if share == 1 else gained) < _SETTLED * (abs(cost) + mpc.unit):
            break
    if mpc.discount > 0:
        _update_tail(mpc)
    is_stuck = cost > len(r.step) * mpc.unit and first_cost - cost < 1e-6 * cost
    mpc.expected[0] = -math.inf if is_stuck else cost + abs(cost) + len(r.step) * mpc.unit
    return 0


@inner
def _prepare(loop: Loop, mpc: Mpc) -> None:
    """Shift the plan and its gains, or at a start hold the inputs; and find the steady inputs of each stage's goals."""
    r, t = mpc.riccati, loop.target
    size, width, horizon = len(mpc.tail), len(loop.inputs), len(mpc.steady_inputs)
    for k in range(horizon):
        source = min(k + 1, horizon - 1)
        copy(mpc.plan[source], mpc.plan[k])
        fill(0.0, r.step[k])
        for j in range(width):
            copy(r.gains[source, j], r.gains[k, j])
            if mpc.flags[_IS_WARM] == 0:
                fill(0.0, r.gains[k, j])
            unknown = loop.sources[size + j]
            steady = loop.steady[size + j]
            for goal in range(len(t.goals)):
                change = wrapped(loop.goals.aims[k, goal] - loop.goals.aims[horizon, goal], loop.periods[t.goals[goal]])
                if change != 0:
                    steady += t.scales[unknown] * t.system[unknown, len(t.system) + 1 + goal] * change
            mpc.steady_inputs[k, j] = clip(steady, loop.low[j], loop.high[j])
        if mpc.flags[_IS_WARM] == 0:
            fill(0.0, mpc.plan[k])
            for j in range(width):
                mpc.plan[k, size + j] = loop.inputs[j]
    if mpc.flags[_IS_WARM] == 0:
        mpc.expected[0] = -math.inf
        for i in range(size):
            copy(mpc.first_tail[i], mpc.tail[i])
    for i in range(size + width):
        mpc.trial[horizon + 1, i] = t.point[loop.sources[i]]
    for k in range(horizon + 2):
        for i in range(len(loop.filter.estimate) - size):
            mpc.trial[k, size + width + i] = loop.filter.estimate[size + i]


@inner
def _simulate(loop: Loop, mpc: Mpc, share: float, is_regulated: bool) -> None:
    """Make a trial of the regulator; or of the plan plus a share of the step, with feedback that keeps it near."""
    r, size, width = mpc.riccati, len(mpc.tail), len(loop.inputs)
    for i in range(size):
        mpc.trial[0, i] = loop.filter.estimate[i]
    for k in range(len(mpc.steady_inputs)):
        stage = mpc.trial[k]
        if is_regulated and _is_far(mpc):
            _choose_greedily(loop, mpc, stage, mpc.trial[k + 1])
            continue
        if is_regulated:
            deviate(loop, stage)
        for i in range(size):
            mpc.difference[i] = stage[i] - mpc.plan[k, i] - share * r.step[k, i]
        for j in range(width):
            planned = mpc.plan[k, size + j] + share * r.step[k, size + j]
            mpc.difference[size + j] = 0.0
            wanted = planned - dot(r.gains[k, j], mpc.difference)
            if is_regulated:
                wanted = loop.steady[size + j] - dot(mpc.gain[j], loop.deviation)
            stage[size + j] = limited(loop, j, wanted, stage[r.previous[j]])
            mpc.difference[size + j] = stage[size + j] - planned
        evaluate(mpc.successor, stage, mpc.trial[k + 1])
    fill(0.0, mpc.difference)


@inner
def _choose_greedily(loop: Loop, mpc: Mpc, stage: Floats, following: Floats) -> None:
    """Try each action on the model, and then take the one whose successor has the highest value."""
    actions, size = mpc.terminal.actions, len(mpc.tail)
    best, least = 0, math.inf
    for turn in range(len(actions) + 1):
        action = turn if turn < len(actions) else best
        for j in range(len(loop.inputs)):
            stage[size + j] = limited(loop, j, actions[action, j], stage[mpc.riccati.previous[j]])
        evaluate(mpc.successor, stage, following)
        cost = value_cost(mpc.terminal, following)
        if cost < least:
            best, least = action, cost


@inner
def _accept(mpc: Mpc) -> None:
    for k in range(len(mpc.plan)):
        copy(mpc.trial[k], mpc.plan[k])


@inner
def _choose_terminal_cost(loop: Loop, mpc: Mpc) -> None:
    """A value function leads the plan until it comes so near the target that the regulator could take over."""
    if len(mpc.terminal.steps) == 0:
        return
    is_far = True
    for k in range(len(mpc.steady_inputs) + 1):
        is_far = is_far and _tail_cost(loop, mpc, mpc.trial[k]) > mpc.terminal.local
    for j in range(len(loop.goals.defaults)):
        change = loop.goals.aims[len(loop.goals.aims) - 1, j] - loop.goals.defaults[j]
        is_far = is_far and abs(wrapped(change, loop.periods[loop.target.goals[j]])) <= mpc.terminal.tolerances[j]
    mpc.flags[_IS_FAR] = is_far


@inner
def _is_far(mpc: Mpc) -> bool:
    """Whether the plan ends in the value function. Its cost is then that function's own, in which moves are free."""
    return len(mpc.terminal.steps) > 0 and mpc.flags[_IS_FAR] > 0


@inner
def _tail_cost(loop: Loop, mpc: Mpc, state: Floats) -> float:
    deviate(loop, state)
    total = 0.0
    for i in range(len(mpc.tail) if mpc.discount > 0 else 0):
        total += loop.deviation[i] * dot(mpc.tail[i], loop.deviation)
    return total


@inner
def _cost(loop: Loop, mpc: Mpc, scale: float) -> float:
    """Of the trial. The penalties on states beyond their limits are in proportion to the scale."""
    r, limits, goals = mpc.riccati, mpc.limits, loop.target.goals
    size, horizon = len(mpc.tail), len(mpc.steady_inputs)
    total = value_cost(mpc.terminal, mpc.trial[horizon]) if _is_far(mpc) else _tail_cost(loop, mpc, mpc.trial[horizon])
    for k in range(horizon):
        stage, following = mpc.trial[k], mpc.trial[k + 1]
        for j in range(len(loop.inputs)):
            away, move = stage[size + j] - mpc.steady_inputs[k, j], stage[size + j] - stage[r.previous[j]]
            total += r.weights[size + j] * away * away + (0.0 if _is_far(mpc) else r.move_weights[j] * move * move)
        for j in range(0 if k == horizon - 1 and _is_far(mpc) else len(goals)):
            error = wrapped(following[goals[j]] - loop.goals.aims[k + 1, j], loop.periods[goals[j]])
            total += r.weights[goals[j]] * error * error
        for i in range(limits.hard, len(limits.signs)):
            excess = side(limits, i, following) - limits.bounds[i]
            if excess > 0:
                total += scale * excess * excess / limits.softness[i]
    return total if are_finite(mpc.trial[horizon]) else math.inf


@inner
def _linearise(loop: Loop, mpc: Mpc) -> None:
    """Set up the quadratic programme about the plan."""
    r, limits, goals = mpc.riccati, mpc.limits, loop.target.goals
    size, horizon = len(mpc.tail), len(mpc.steady_inputs)
    evaluate_rows(mpc.jacobian, mpc.plan, r.jacobians)
    for k in range(horizon + 1):
        stage, gradient = mpc.plan[k], r.gradients[k]
        fill(0.0, gradient)
        if k < horizon:
            for j in range(len(loop.inputs)):
                move = 0.0 if _is_far(mpc) else r.move_weights[j] * (stage[size + j] - stage[r.previous[j]])
                gradient[size + j] = r.weights[size + j] * (stage[size + j] - mpc.steady_inputs[k, j]) + move
                gradient[r.previous[j]] = -move
        elif _is_far(mpc):
            value_gradient(mpc.terminal, stage, gradient)
            for i in range(size):
                fill(0.0, r.terminal[i])
        else:
            deviate(loop, stage)
            for i in range(size):
                copy(mpc.tail[i], r.terminal[i])
                gradient[i] = dot(mpc.tail[i], loop.deviation)
        for j in range(0 if k == horizon and _is_far(mpc) else len(goals)):
            gradient[goals[j]] += r.weights[goals[j]] * wrapped(
                stage[goals[j]] - loop.goals.aims[k, j], loop.periods[goals[j]]
            )
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            limits.table[k, i, ROOM] = limits.bounds[i] - side(limits, i, stage)
    for i in range(size):
        r.terminal[i, i] += r.weights[i]


@inner
def _update_tail(mpc: Mpc) -> None:
    """One step of the Riccati equation at the target, so that the terminal cost follows goals that move."""
    r, size, row = mpc.riccati, len(mpc.tail), len(mpc.plan) - 1
    for i in range(size):
        copy(mpc.tail[i], r.cost_to_go[i])
        r.cost_to_go[i, i] += r.weights[i]
    stage_hessian(r, row)
    eliminate_inputs(r, row)
    for i in range(size):
        r.cost_to_go[i, i] -= r.weights[i]
        for j in range(size):
            mpc.tail[i, j] = mpc.discount * r.cost_to_go[i, j]
