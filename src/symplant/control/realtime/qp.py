"""The quadratic programme of one step of MPC, by Mehrotra's interior point method on a Riccati recursion.

Rao, Wright and Rawlings (Journal of Optimization Theory and Applications 99, 1998) describe the method. The work of an
iteration grows in proportion to the horizon. A stage's vector has the state and then the inputs.
"""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined, inner
from symplant.realtime.algebra import (
    Counters,
    Memory,
    add_scaled,
    add_sparse,
    copy,
    dot,
    fill,
    multiply_sparse,
    subtract_outer,
    symmetric_part,
    transpose,
)

MOST_ITERATIONS = 20
_GAP = 1e-5  # of the cost: the duality gap at which it is solved
_FIRST_SLACK = 0.03  # of a limit's width
_FIRST_GAP = 0.1  # of what the cost would fall by without limits
_TO_BOUNDARY = 0.995
# The columns of what is known of each limit at each stage.
ROOM, _SLACK, MULTIPLIER, _SLACK_STEP, _MULTIPLIER_STEP, _STIFFNESS, _SHIFT = range(7)
LIMIT_COLUMNS = 7


class Limits(NamedTuple):
    """Each says `sign*(vector[first] - vector[second]) <= bound`, without the second entry where that is -1.

    The first `hard` of them hold for inputs, and the others for states. Breaking one costs the square of the excess,
    times the plan's cost over its `softness`.
    """

    hard: int
    signs: Floats
    firsts: Ints
    seconds: Ints
    bounds: Floats  # of the hard ones
    widths: Floats
    softness: Floats
    table: Memory  # (stages, limits, columns)


class Riccati(NamedTuple):
    rows: Ints  # of the entries of a stage's Jacobian
    columns: Ints
    weights: Floats  # of each entry of a stage's vector
    move_weights: Floats
    previous: Ints  # where the state has each input of the step before
    is_fixed: Counters  # (stages, inputs): those that take no step; without rows, none
    jacobians: Memory
    gradients: Memory  # half that of the cost
    terminal: Memory  # half the Hessian of the terminal cost
    cost_to_go: Memory
    product: Memory
    transposed: Memory
    hessian: Memory
    gains: Memory  # (stages, inputs, vector): each input's step is less this times the entries before it
    pivots: Memory
    offsets: Memory
    adjoint: Memory
    pull: Memory
    solution: Memory  # of the last solve
    step: Memory  # the result: the change of each stage's vector


@inner
def solve_programme(r: Riccati, limits: Limits, cost: float) -> None:
    """Start without the limits, which is enough whenever the answer keeps to them."""
    stages, table = len(r.step), limits.table
    for k in range(stages):
        for i in range(len(limits.signs)):
            table[k, i, _STIFFNESS], table[k, i, _SHIFT], table[k, i, MULTIPLIER] = 0.0, 0.0, 0.0
    _factorise(r, limits)
    _solve(r, limits)
    is_inside, fall, count = True, 0.0, 0
    for k in range(stages):
        copy(r.solution[k], r.step[k])
        fall -= dot(r.gradients[k], r.step[k])
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            is_inside = is_inside and side(limits, i, r.step[k]) <= table[k, i, ROOM]
            count += 1
    if is_inside:
        return
    first_gap = _FIRST_GAP * max(fall, 0.01 * cost) / count
    for k in range(stages):
        fill(0.0, r.step[k])
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            table[k, i, _SLACK] = max(table[k, i, ROOM], _FIRST_SLACK * limits.widths[i])
            table[k, i, MULTIPLIER] = first_gap / table[k, i, _SLACK]
    gap, infeasibility = first_gap * count, 1.0
    for _ in range(MOST_ITERATIONS):
        _prepare(limits, cost, -1.0)
        _factorise(r, limits)
        _solve(r, limits)
        share = _longest_share(r, limits)
        centring = _gap_after(limits, min(share, 1.0)) / gap
        _prepare(limits, cost, max(centring * centring * centring * gap, 0.1 * _GAP * cost) / count)
        _solve(r, limits)
        share = _longest_share(r, limits)
        share = min(_TO_BOUNDARY * share, 1.0)
        gap = _gap_after(limits, share)
        for k in range(stages):
            add_scaled(-share, r.step[k], r.step[k])
            add_scaled(share, r.solution[k], r.step[k])
            for i in range(first_limit(limits, k), stop_limit(limits, k)):
                table[k, i, _SLACK] += share * table[k, i, _SLACK_STEP]
                table[k, i, MULTIPLIER] += share * table[k, i, _MULTIPLIER_STEP]
        infeasibility *= 1 - share
        if not (gap > _GAP * cost or infeasibility > 1e-3):
            return


@inlined
def first_limit(limits: Limits, k: int) -> int:
    """The last stage has no inputs."""
    return limits.hard if k == len(limits.table) - 1 else 0


@inlined
def stop_limit(limits: Limits, k: int) -> int:
    """The state of the first stage cannot be changed."""
    return limits.hard if k == 0 else len(limits.signs)


@inlined
def side(limits: Limits, i: int, vector: Floats) -> float:
    other = vector[limits.seconds[i]] if limits.seconds[i] >= 0 else 0.0
    return limits.signs[i] * (vector[limits.firsts[i]] - other)


@inner
def _prepare(limits: Limits, cost: float, centre: float) -> None:
    """Each limit as a spring: its next multiplier is `stiffness*side + shift`. A negative centre is the predictor."""
    for k in range(len(limits.table)):
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            limit = limits.table[k, i]
            wanted = limit[_SLACK]
            if centre < 0:
                limit[_STIFFNESS] = limit[MULTIPLIER] / (limit[_SLACK] + limit[MULTIPLIER] * limits.softness[i] / cost)
            else:
                wanted += (centre - limit[_SLACK_STEP] * limit[_MULTIPLIER_STEP]) / limit[MULTIPLIER]
            limit[_SHIFT] = limit[_STIFFNESS] * (wanted - limit[ROOM])
            limit[_SLACK_STEP] = wanted


@inner
def _longest_share(r: Riccati, limits: Limits) -> float:
    """Find the steps of the slacks and the multipliers, and how much of them keeps all positive, up to two."""
    longest = 2.0
    for k in range(len(limits.table)):
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            limit = limits.table[k, i]
            multiplier = limit[_STIFFNESS] * side(limits, i, r.solution[k]) + limit[_SHIFT]
            limit[_MULTIPLIER_STEP] = multiplier - limit[MULTIPLIER]
            limit[_SLACK_STEP] -= limit[_SLACK] * (1 + multiplier / limit[MULTIPLIER])
            if limit[_SLACK] + longest * limit[_SLACK_STEP] < 0:
                longest = -limit[_SLACK] / limit[_SLACK_STEP]
            if limit[MULTIPLIER] + longest * limit[_MULTIPLIER_STEP] < 0:
                longest = -limit[MULTIPLIER] / limit[_MULTIPLIER_STEP]
    return longest


@inner
def _gap_after(limits: Limits, share: float) -> float:
    gap = 0.0
    for k in range(len(limits.table)):
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            limit = limits.table[k, i]
            gap += (limit[_SLACK] + share * limit[_SLACK_STEP]) * (limit[MULTIPLIER] + share * limit[_MULTIPLIER_STEP])
    return gap


@inner
def _factorise(r: Riccati, limits: Limits) -> None:
    last = len(r.step) - 1
    symmetric_part(r.terminal, r.cost_to_go)
    for i in range(limits.hard, len(limits.signs)):
        r.cost_to_go[limits.firsts[i], limits.firsts[i]] += limits.table[last, i, _STIFFNESS]
    for k in range(last - 1, -1, -1):
        stage_hessian(r, k)
        for i in range(stop_limit(limits, k)):
            _add_spring(r.hessian, limits.firsts[i], limits.seconds[i], limits.table[k, i, _STIFFNESS])
        eliminate_inputs(r, k)


@inner
def stage_hessian(r: Riccati, k: int) -> None:
    """Of the stage's cost and the cost to go after it."""
    multiply_sparse(r.rows, r.columns, r.jacobians[k], r.cost_to_go, r.product)
    transpose(r.product, r.transposed)
    multiply_sparse(r.rows, r.columns, r.jacobians[k], r.transposed, r.hessian)
    for i in range(len(r.weights)):
        r.hessian[i, i] += r.weights[i]
    for j in range(len(r.previous)):
        _add_spring(r.hessian, len(r.terminal) + j, r.previous[j], r.move_weights[j])


@inlined
def _add_spring(hessian: Floats, first: int, second: int, stiffness: float) -> None:
    hessian[first, first] += stiffness
    if second >= 0:
        hessian[second, second] += stiffness
        hessian[first, second] -= stiffness
        hessian[second, first] -= stiffness


@inner
def eliminate_inputs(r: Riccati, k: int) -> None:
    """One by one from the last, which leaves the cost to go before the stage."""
    size = len(r.terminal)
    for j in range(len(r.previous) - 1, -1, -1):
        # Rounding must not take a pivot below what the input's weights give it.
        pivot = max(r.hessian[size + j, size + j], r.weights[size + j] + r.move_weights[j])
        inverse = 0.0 if len(r.is_fixed) > 0 and r.is_fixed[k, j] > 0 else 1 / pivot
        r.pivots[k, j] = inverse
        for i in range(size + j):
            r.gains[k, j, i] = inverse * r.hessian[size + j, i]
        subtract_outer(pivot, r.gains[k, j], r.hessian)
    symmetric_part(r.hessian, r.cost_to_go)


@inner
def _solve(r: Riccati, limits: Limits) -> None:
    """The pull of the cost and the limits goes backwards through the stages, and the steps then go forwards."""
    size, last = len(r.terminal), len(r.step) - 1
    for k in range(last, -1, -1):
        copy(r.gradients[k], r.pull)
        for i in range(first_limit(limits, k), stop_limit(limits, k)):
            force = limits.signs[i] * limits.table[k, i, _SHIFT]
            r.pull[limits.firsts[i]] += force
            if limits.seconds[i] >= 0:
                r.pull[limits.seconds[i]] -= force
        if k < last:
            add_sparse(r.rows, r.columns, r.jacobians[k], r.adjoint, r.pull)
            for j in range(len(r.previous) - 1, -1, -1):
                r.offsets[k, j] = r.pull[size + j] * r.pivots[k, j]
                add_scaled(-r.pull[size + j], r.gains[k, j], r.pull)
        copy(r.pull, r.adjoint)
    fill(0.0, r.solution[0])
    for k in range(last):
        for j in range(len(r.previous)):
            r.solution[k, size + j] = -r.offsets[k, j] - dot(r.gains[k, j], r.solution[k])
        fill(0.0, r.solution[k + 1])
        add_sparse(r.columns, r.rows, r.jacobians[k], r.solution[k], r.solution[k + 1])
