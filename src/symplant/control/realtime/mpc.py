"""Nonlinear predictive control by sequential quadratic programming on plans that are always feasible.

The method is that of Tenny, Wright and Rawlings (Computational Optimization and Applications 28, 2004), with a
Gauss-Newton Hessian and a line search. Each plan is a simulation within the limits of the inputs, so the work can stop
at any time and still leave an input that is safe to apply.

A plan has to end where the regulator can take over and bring the plant to rest within its limits. The governor moves
the goals only as far as that holds for the last plan, and a new plan replaces that one only if it holds for it too.
"""

import math
from typing import NamedTuple

from symplant.base.compiling import inner, kernel
from symplant.control.realtime.governor import (
    FAILING,
    UNSAFE,
    Governor,
    begin_run,
    finish_run,
    follow_law,
    govern,
    is_doomed,
    leap,
    note_present,
    note_stage,
    risk_so_far,
)
from symplant.control.realtime.laws import act
from symplant.control.realtime.loop import FAILED_SOLVE, IS_FRESH, TARGET_OUTCOME, Loop, apply
from symplant.control.realtime.plans import (
    IS_WARM,
    Plans,
    choose_terminal_cost,
    copy_plan,
    is_far,
    linearise,
    shift,
    simulate,
    simulate_regulator,
    take_prices,
    take_target,
    trial_cost,
    update_tail,
)
from symplant.control.realtime.qp import solve_programme
from symplant.control.realtime.rounding import Trellis, round_input
from symplant.control.realtime.target import FAILED
from symplant.realtime.algebra import Memory, are_finite, copy, fill
from symplant.realtime.functions import evaluate

MOST_HALVINGS = 6
_SETTLED = 1e-3  # of the cost: a further iteration would gain less than this
_RIPPLE = 100.0  # what an input with levels may add to the cost of a step, in costs of one tolerance


class Mpc(NamedTuple):
    plans: Plans
    governor: Governor  # its law is the regulator at the target
    trellis: Trellis
    iterations: int
    checked: Memory  # the last plan, one step on; it has no rows unless there is a governor
    expected: Memory  # the most that the next plan should cost before it is improved


@kernel
def run_mpc(loop: Loop, mpc: Mpc) -> int:
    """Move the last plan one step on, improve it, and apply its first inputs."""
    plans, g = mpc.plans, mpc.governor
    full_price = take_prices(loop, plans)
    if loop.filter.calls[0] == 0:
        return 0
    if loop.flags[IS_FRESH] > 0 or plans.flags[IS_WARM] == 0:
        _start_cold(mpc)
    is_unsafe = note_present(loop, g)
    last_risk = _continue_plan(loop, mpc)
    is_solved = _optimise(loop, mpc, full_price)
    if not is_solved:
        _start_cold(mpc)
        status = follow_law(loop, g)
        return FAILED_SOLVE + (UNSAFE if status >= UNSAFE else 0)
    risk = _risk_of_plan(loop, mpc)
    # Where both plans fail, the cost has weighed the limits against each other, and only a far worse one is dropped.
    if g.steps > 0 and risk >= FAILING and risk - FAILING > 2 * (last_risk - FAILING):
        copy_plan(mpc.checked, plans.plan)
        risk = last_risk
    if risk >= FAILING:
        loop.actuators.uses_reserve[0] = 1
        risk = _risk_of_plan(loop, mpc)
        loop.actuators.uses_reserve[0] = 0
    apply(loop, plans.plan[0])
    if plans.discount > 0 and not loop.goals.are_bands:
        update_tail(plans)
        for j in range(len(loop.inputs)):
            copy(plans.riccati.gains[len(plans.plan) - 1, j], g.law.gain[j])
    plans.flags[IS_WARM] = 1
    is_unsafe = is_unsafe or (is_doomed(g, risk) and last_risk < math.inf)
    return (FAILED_SOLVE if loop.flags[TARGET_OUTCOME] == FAILED else 0) + (UNSAFE if is_unsafe else 0)


@inner
def _start_cold(mpc: Mpc) -> None:
    """Go back to the regulator that the design checked."""
    mpc.plans.flags[IS_WARM], mpc.expected[0] = 0, -math.inf
    for j in range(len(mpc.plans.gain)):
        fill(0.0, mpc.governor.law.gain[j])
        copy(mpc.plans.gain[j], mpc.governor.law.gain[j])


@inner
def _continue_plan(loop: Loop, mpc: Mpc) -> float:
    """Make the last plan one for this sample, with a reference that is safe from its end. Return its risk.

    That is infinite for a leap, which no run vouches for. A plan dares one only where there is no limit to break.
    """
    plans, g, horizon = mpc.plans, mpc.governor, len(mpc.plans.steady_inputs)
    shift(loop, plans)
    simulate(loop, plans, 0.0)
    risk = 0.0
    if g.steps > 0:
        is_warm = plans.flags[IS_WARM] > 0 and are_finite(plans.trial[horizon])
        if is_warm:
            act(loop, g.law, g.law.memory, plans.trial[horizon - 1], horizon - 1)
            evaluate(plans.successor, plans.trial[horizon - 1], plans.trial[horizon])
            risk = govern(loop, g, plans.trial[horizon], horizon)
            # No reference may save the end of the last plan, where the regulator can still save the present state.
            is_warm = risk < FAILING or not g.can_be_lost
        if not is_warm:
            risk = govern(loop, g, loop.stage, 0)
        if len(loop.limits.signs) == 0 and leap(loop, g):
            risk = math.inf
        elif not is_warm:
            simulate_regulator(loop, plans)
    take_target(loop, plans)
    copy_plan(plans.trial, plans.plan)
    if g.steps == 0:
        return 0.0
    copy_plan(plans.plan, mpc.checked)
    _note_plan(loop, mpc)
    within = risk_so_far(g)
    return within + risk - FAILING if min(within, risk) >= FAILING else max(within, risk)


@inner
def _note_plan(loop: Loop, mpc: Mpc) -> None:
    begin_run(mpc.governor)
    # Beyond the stages that are on their levels, a plan is not one that could be applied.
    stages = len(mpc.trellis.levels) if len(mpc.trellis.levels) > 0 else len(mpc.plans.steady_inputs)
    for k in range(1, stages + 1):
        note_stage(loop, mpc.governor, mpc.plans.plan[k], k)


@inner
def _risk_of_plan(loop: Loop, mpc: Mpc) -> float:
    horizon, g = len(mpc.plans.steady_inputs), mpc.governor
    _note_plan(loop, mpc)
    return finish_run(loop, g, mpc.plans.plan[horizon], horizon, math.inf) if g.steps > 0 else risk_so_far(g)


@inner
def _optimise(loop: Loop, mpc: Mpc, full_price: float) -> bool:
    """From the plan, which is also the trial. False if no finite answer was found."""
    plans, actuators, horizon = mpc.plans, loop.actuators, len(mpc.plans.steady_inputs)
    choose_terminal_cost(loop, plans)
    scale = trial_cost(loop, plans, 0.0) + plans.unit + full_price
    cost = trial_cost(loop, plans, scale)
    if is_far(plans) or not cost <= mpc.expected[0]:
        # After a surprise the old plan may lead to a poor local optimum, and from a flat spot, as at rest in a dead
        # zone, derivatives see no way out at all. The regulator's plan, or the value function's, is a second start.
        simulate_regulator(loop, plans)
        if not math.isfinite(cost):
            scale = trial_cost(loop, plans, 0.0) + plans.unit + full_price
        other = trial_cost(loop, plans, scale)
        if other < cost or not math.isfinite(cost):
            cost = other
            copy_plan(plans.trial, plans.plan)
    found = _improve(loop, mpc, cost, scale)
    if not math.isfinite(found):
        return False
    is_stuck = found > horizon * plans.unit and cost - found < 1e-6 * found
    mpc.expected[0] = -math.inf if is_stuck else found + abs(found) + horizon * plans.unit
    free = len(loop.inputs) - len(loop.target.measured)
    for place in range(len(actuators.switched)):
        round_input(loop, plans, mpc.trellis, place, scale + _RIPPLE * horizon * plans.unit)
        for k in range(horizon):
            fill(0.0, plans.riccati.step[k])
        simulate(loop, plans, 0.0)
        copy_plan(plans.trial, plans.plan)
        if place + 1 < free:
            found = _improve(loop, mpc, trial_cost(loop, plans, scale), scale)
    return math.isfinite(found)


@inner
def _improve(loop: Loop, mpc: Mpc, first_cost: float, scale: float) -> float:
    """Return the cost of the improved plan, which is not finite if that failed."""
    plans, r, cost = mpc.plans, mpc.plans.riccati, first_cost
    for _ in range(mpc.iterations if math.isfinite(first_cost) else 0):
        linearise(loop, plans)
        solve_programme(r, plans.limits, scale)
        for k in range(len(r.step)):
            for i in range(r.step.shape[1]):
                plans.trial[k, i] = plans.plan[k, i] + r.step[k, i]
        promised = trial_cost(loop, plans, scale)
        if not math.isfinite(promised):
            return math.inf
        share, found = 1.0, cost
        for _halving in range(MOST_HALVINGS):
            simulate(loop, plans, share)
            found = trial_cost(loop, plans, scale)
            if found < cost or abs(cost - promised) < 1e-6 * scale:
                break
            share /= 2
        if not found < cost:
            break
        copy_plan(plans.trial, plans.plan)
        gained = cost - found
        cost = found
        if min(gained, abs(found - promised) if share == 1 else gained) < _SETTLED * (abs(cost) + plans.unit):
            break
    return cost
