"""Building the data of the real-time code for each law."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symplant.base.errors import SymplantError
from symplant.control.realtime import governor, laws, mpc, plans, qp, rounding
from symplant.control.realtime.loop import Loop
from symplant.control.realtime.schedule import Schedule
from symplant.control.realtime.value import Terminal
from symplant.control.tracking.assembly import UNBOUNDED, Assembly, new_schedule, whole
from symplant.control.tracking.problem import STABLE, UNSTABLE, largest_moves
from symplant.control.tracking.tuning import cost_unit, weights_of
from symplant.control.value.grid import Grid
from symplant.expr import Expr, total, variable
from symplant.realtime.functions import Function

MAX_PLAN = 50_000_000  # numbers that MPC works on
_HARD, _SOFT = 1e-6, 1e-3  # of a limit's width: about what it gives way by when it doubles the cost
_RESERVE = 0.05  # of an input's range: what an unstable plant at rest has to leave of it
_SEARCHED_STEPS, _SEARCHED_DWELLS = 16, 4  # of a plan, beyond its dead time: so many of each are put on levels


class Parts(NamedTuple):
    """All that one run of a controller works on."""

    loop: Loop
    kernel: Callable[[Loop, Any], int]
    law: Any  # the kernel's second argument
    schedules: dict[str, tuple[Schedule, list[Any]]]  # by argument of a call, with the key of each column


def new_parts(assembly: Assembly, method: str) -> Parts:
    task = assembly.task
    loop = assembly.new_loop((task.horizon or 1) + 1 if method == "mpc" else 1)
    schedules: dict[str, tuple[Schedule, list[Any]]] = {
        "goal": (loop.goals.schedule, list(task.goals)),
        "given": (loop.actuators.forecasts, task.measured),
    }
    if method != "mpc":
        return Parts(loop, governor.run_law, _new_governor(assembly, method), schedules)
    planner = _new_mpc(assembly)
    schedules["price"] = planner.plans.prices, [None if name in task.measured else name for name in task.inputs]
    schedules["limits"] = loop.limits.ends, [(limit.name, limit.sign) for limit in assembly.limits]
    return Parts(loop, mpc.run_mpc, planner, schedules)


def check_plan(horizon: int, numbers: int) -> None:
    """With so many numbers for each step."""
    if horizon * numbers > MAX_PLAN:
        raise SymplantError(
            f"a plan of {horizon} steps on this model works on {horizon * numbers:,} numbers or more, over the limit "
            f"of {MAX_PLAN:,}; give a shorter horizon, or use the method lqr"
        )


def _new_governor(assembly: Assembly, method: str) -> governor.Governor:
    dynamics, tuning, law = assembly.dynamics, assembly.tuning, _new_law(assembly, method)
    signals, goals = len(dynamics.system.signals), len(assembly.goals)
    must_rest = np.array([leaf.name not in tuning.held for leaf in dynamics.state])
    ranges = np.array([entry.range for entry in assembly.task.inputs.values()])
    room = np.abs(ranges - assembly.operating_point[signals : len(assembly.scales), None]).min(axis=1)
    reserves = np.where(dynamics.is_set, np.minimum(_RESERVE * np.ptp(ranges, axis=1), room / 2), -UNBOUNDED)
    return governor.Governor(
        law,
        Function.of(dynamics.stage, dynamics.successors),
        tuning.look_ahead,
        tuning.growth > STABLE,
        must_rest / assembly.scales[dynamics.sources[: len(dynamics.state)]],
        np.array(list(assembly.task.tolerances.values())),
        reserves if tuning.growth > UNSTABLE else np.zeros(0),
        inherited=np.zeros(len(assembly.limits)),
        stage=np.zeros(len(dynamics.stage)),
        memory=np.zeros_like(law.memory),
        resting=np.zeros(goals),
        origin=np.zeros(goals),
        best=np.zeros(goals),
        best_target=np.zeros(len(assembly.operating_point)),
        notes=np.zeros(governor.NOTES),
    )


def _new_law(assembly: Assembly, method: str) -> laws.Law:
    tuning, pid, leaves = assembly.tuning, _new_pid(assembly), assembly.deviations
    width, formulas = len(assembly.task.inputs), list(tuning.formulas)
    if method == "lqr":
        formulas = [
            total(-gain * leaf for gain, leaf in zip(row, leaves, strict=True) if gain) for row in tuning.gain.tolist()
        ]
    return laws.Law(
        pid,
        np.zeros((width if method == "mpc" else 0, len(leaves) + width)),
        Function.of(leaves, formulas),
        np.zeros((len(pid.goals), laws.FIRST_LAG + len(assembly.task.measured))),
    )


def _new_pid(assembly: Assembly) -> laws.Pid:
    """Without loops it has no inputs."""
    task, tuning, stage = assembly.task, assembly.tuning, assembly.dynamics.stage
    width = len(task.inputs) if tuning.loops else 0
    goals, gains = np.full(width, -1), np.zeros((width, 6))
    feedforward, sources = np.zeros((width, len(task.measured), 3)), np.zeros((width, len(task.measured)), np.int64)
    gains[:, laws.TRACKING] = min((min(1.0, 1 / loop.integral_time) for loop in tuning.loops.values()), default=0.0)
    for name, loop in tuning.loops.items():
        row = assembly.model.inputs.index(name)
        goals[row] = list(task.goals).index(loop.state)
        gains[row, [laws.PROPORTIONAL, laws.INTEGRAL]] = loop.gain, loop.gain / loop.integral_time
        gains[row, [laws.DERIVATIVE, laws.SMOOTHING]] = loop.gain * loop.derivative_time, loop.smoothing
        gains[row, [laws.GOAL_WEIGHT, laws.TRACKING]] = loop.goal_weight, min(1.0, 2 / loop.integral_time)
        for source, path in tuning.feedforward.get(name, {}).items():
            if (leaf := variable(source, -path.dead_time)) not in stage:
                raise SymplantError(f"it is damaged: the model has no {leaf} for a feedforward")
            column = task.measured.index(source)
            sources[row, column] = stage.index(leaf)
            feedforward[row, column, [laws.STATIC, laws.AT_ONCE, laws.LAG]] = path.gain, path.lead / path.lag, path.pole
    return laws.Pid(whole(goals), gains, float(tuning.directness), feedforward, sources)


def _new_mpc(assembly: Assembly) -> mpc.Mpc:
    dynamics, task, tuning, slopes = assembly.dynamics, assembly.task, assembly.tuning, assembly.slopes
    size, width, horizon = len(dynamics.state), len(dynamics.inputs), task.horizon or 1
    check_plan(horizon, len(Expr("", tuple(slopes.entries)).nodes()) + (size + width) * width)
    shape, governing = (horizon + 2, len(dynamics.stage)), _new_governor(assembly, "mpc")
    planning = plans.Plans(
        governing.successor,
        Function.of(dynamics.stage, slopes.entries, horizon + 2),
        _new_riccati(assembly, horizon),
        _new_limits(assembly, horizon + 1),
        _new_terminal(assembly),
        new_schedule([entry.price or 0.0 for entry in task.inputs.values()], (-UNBOUNDED, UNBOUNDED), horizon + 1),
        np.array(tuning.gain, order="C"),
        np.array(tuning.tail, order="C"),
        float(tuning.discount),
        cost_unit(task),
        float(tuning.full_price),
        tail=np.zeros((size, size)),
        steady_inputs=np.zeros((horizon, width)),
        plan=np.zeros(shape),
        trial=np.zeros(shape),
        difference=np.zeros(size + width),
        flags=np.zeros(plans.FLAGS, np.int64),
    )
    checked = np.zeros(shape if tuning.look_ahead else (0, shape[1]))
    return mpc.Mpc(
        planning,
        governing,
        _new_trellis(assembly, horizon),
        task.iterations,
        checked,
        np.zeros(1),
    )


def _new_riccati(assembly: Assembly, horizon: int) -> qp.Riccati:
    dynamics, task, slopes = assembly.dynamics, assembly.task, assembly.slopes
    size, width, rows = len(dynamics.state), len(dynamics.inputs), horizon + 2
    vector, (weights, move_weights) = size + width, weights_of(task, dynamics.unknowns, size)
    if not task.goals:
        weights[assembly.goals] = 0.0
    return qp.Riccati(
        slopes.rows,
        slopes.columns,
        weights,
        move_weights,
        whole(dynamics.previous),
        is_fixed=np.zeros((rows if task.measured or assembly.dwells else 0, width), np.int64),
        jacobians=np.zeros((rows, len(slopes.entries))),
        gradients=np.zeros((horizon + 1, vector)),
        terminal=np.zeros((size, size)),
        cost_to_go=np.zeros((size, size)),
        product=np.zeros((vector, size)),
        transposed=np.zeros((size, vector)),
        hessian=np.zeros((vector, vector)),
        gains=np.zeros((rows, width, vector)),
        pivots=np.zeros((rows, width)),
        offsets=np.zeros((rows, width)),
        adjoint=np.zeros(size),
        pull=np.zeros(vector),
        solution=np.zeros((horizon + 1, vector)),
        step=np.zeros((horizon + 1, vector)),
    )


def _new_limits(assembly: Assembly, stages: int) -> qp.Limits:
    dynamics, rows = assembly.dynamics, []
    moves = largest_moves(assembly.task, dynamics.seconds)
    for j, entry in enumerate(assembly.task.inputs.values()):
        if entry.measured:
            continue
        place, move = len(dynamics.state) + j, moves[j]
        rows += [
            (sign, place, -1, sign * end, entry.width, _HARD) for sign, end in zip((-1, 1), entry.range, strict=True)
        ]
        if move < entry.width:
            rows += [
                (sign, place, dynamics.previous[j], move, 2 * move, _HARD * entry.width / move) for sign in (-1, 1)
            ]
    hard = len(rows)
    rows += [
        (limit.sign, dynamics.unknowns.index(limit.name), -1, 0.0, limit.width, _SOFT) for limit in assembly.limits
    ]
    signs, firsts, seconds, bounds, widths, softness = (np.array(column, float) for column in zip(*rows, strict=True))
    table = np.zeros((stages, len(rows), qp.LIMIT_COLUMNS))
    return qp.Limits(hard, signs, whole(firsts), whole(seconds), bounds[:hard], widths, softness * widths**2, table)


def _new_trellis(assembly: Assembly, horizon: int) -> rounding.Trellis:
    """Without inputs that have levels it is empty."""
    dynamics, dwells = assembly.dynamics, assembly.dwells.values()
    wanted = dynamics.system.order + _SEARCHED_STEPS + _SEARCHED_DWELLS * max(dwells, default=0)
    stages, survivors = (min(wanted, horizon), rounding.SURVIVORS) if dwells else (0, 0)
    tried, stage = survivors * rounding.CHOICES, len(dynamics.stage)
    return rounding.Trellis(
        min(assembly.tuning.growth, 1 - 1 / wanted),
        costates=np.zeros((horizon + 1 if dwells else 0, stage)),
        pull=np.zeros(stage),
        states=np.zeros((survivors, stage)),
        facts=np.zeros((survivors, rounding.FACTS)),
        next_states=np.zeros((tried, stage)),
        next_facts=np.zeros((tried, rounding.FACTS)),
        winners=np.zeros(survivors, np.int64),
        levels=np.zeros((stages, survivors)),
        parents=np.zeros((stages, survivors), np.int64),
    )


def _new_terminal(assembly: Assembly) -> Terminal:
    policy, state = assembly.tuning.value, assembly.dynamics.state
    axes = policy.process.axes if policy else ()
    value = policy.value_function if policy else None
    grid = value if isinstance(value, Grid) else Grid((np.zeros(0),), np.zeros(0))
    # An entry without an axis of its own is one of the fast ones.
    widths = (
        [axis.width for axis in axes]
        + [4 * scale for scale in assembly.scales[assembly.dynamics.sources[len(axes) : len(policy.states)]]]
        if policy
        else []
    )
    return Terminal(
        Function.of(state, policy.process.coordinates if policy else ()),
        Function.of([axis.leaf for axis in axes], [value] if isinstance(value, Expr) else ()),
        np.array([(axis.low, axis.high, axis.period, axis.overshoot) for axis in axes], float).reshape(-1, 4),
        policy.process.coarsened().actions.copy() if policy else np.zeros((0, 0)),
        grid.padded_knots,
        grid.sizes,
        np.array(grid.values.reshape(-1)),
        0.005 * np.array(widths, float),
        _local_cost(assembly) if policy else 0.0,
        np.array(list(assembly.task.tolerances.values())),
        np.zeros(len(state)),
        np.zeros(len(axes)),
        np.zeros(len(axes), np.int64),
    )


def _local_cost(assembly: Assembly) -> float:
    """The largest level of the cost to go within which the regulator keeps its inputs within their ranges."""
    gain, steady = (
        assembly.tuning.gain,
        assembly.operating_point[len(assembly.dynamics.system.signals) : len(assembly.scales)],
    )
    room = np.abs(np.array([entry.range for entry in assembly.task.inputs.values()]) - steady[:, None]).min(axis=1)
    spread = np.einsum("ij,jk,ik->i", gain, np.linalg.pinv(assembly.tuning.tail, hermitian=True), gain)
    return float(np.min(room**2 / np.maximum(spread, 1e-300)))
