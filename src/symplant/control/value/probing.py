"""Filling in what a task leaves open, by trying the model over the task's ranges."""

import math
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, warn
from symplant.control.sampled import with_safe_roots
from symplant.control.value.axes import TURN_SLACK, scattered
from symplant.control.value.process import Process
from symplant.control.value.task import MAX_SETTLING, StateTask, Task, TaskLike
from symplant.expr import variable
from symplant.expr.program import Program
from symplant.logs.roles import PERIOD_OF_UNIT
from symplant.model.model import Model

_PROBES = 512
_PROBE_STEPS = 60
_KEEP_ACTION = 0.9  # the chance that a probe holds its action for another step
_CHANGE_MARGIN = 1.1
_FORGOTTEN = 0.02  # of their effect on the measured states
_MOST = 0.995  # the quantile that stands for the largest value
_INTEGRATION = 1e-3  # of a range: the error of a step that is accepted for the sake of speed
_HIDDEN = 30.0  # times as much for a hidden state, which matters only through those that are measured
_EXTRAPOLATION = 0.5  # of the range in training


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise SymplantError(f"control needs a Model, not {type(model).__name__}; open a file with symplant.load")


def check_movable(process: Process) -> None:
    """Refuse a task in which no input reaches any state that the goals or the reward look at."""
    system, wanted = process.sampled.system, {leaf.name for leaf in process.task_reward.variables()}
    wanted = (wanted | {axis.name for axis in process.state_axes if axis.goal is not None}) - set(system.inputs)
    reached = set(system.inputs)
    for _ in system.signals:
        reached |= {name for name in system.signals if any(leaf.name in reached for leaf in system[name].variables())}
    if wanted and not wanted & reached:
        raise SymplantError(
            f"the inputs cannot move {' or '.join(sorted(wanted))}: in this model they have no effect on that. "
            "Fit the model to a log in which they drive it"
        )


def prepare(model: Model, task: TaskLike) -> Process:
    """The process, with every state's `angle`, `change` and `overshoot` settled, and a range for each hidden state."""
    check_model(model)
    # A written model may mean the edge of its domain as a limit. A learnt one has it by accident.
    process = Process(with_safe_roots(model) if model.noise else model, Task.of(task))
    with np.errstate(all="ignore"):
        process = process.with_states("angle", dict.fromkeys(_undeclared_angles(process), True))
        span, (visited, inputs, following) = reward_span(process), _random_steps(process)
    largest = np.quantile(np.abs(following - visited), _MOST, axis=0)
    changes = {
        axis.name: float(change) or axis.width for axis, change in zip(process.state_axes, largest, strict=False)
    }
    process = _with_hidden_ranges(process, following)
    some = slice(None, None, 1 + len(visited) // _PROBES)
    widths = [axis.width for axis in process.state_axes] + list(
        np.ptp(following, axis=0)[len(model.states) :] * _HIDDEN
    )
    scheme = process.sampled.scheme(visited[some], inputs[some], _INTEGRATION * np.maximum(widths, 1e-100))
    process = Process(replace(process.model, equations=replace(process.model.equations, scheme=scheme)), process.task)
    states, remembered = process.task.states, {leaf.name for leaf in process.sampled.past}
    unset = [name for name in model.states if name in remembered and states[name].change is None]
    process = process.with_states("change", {name: _CHANGE_MARGIN * changes[name] for name in unset})
    # Clipping alone lets a plan lean on a wall that the machine does not have. So overshoot costs what the way
    # back would: a step of the worst reward for each step's worth of distance.
    open_ended = [
        axis.name for axis in process.state_axes if not axis.is_circle and states[axis.name].overshoot is None
    ]
    return process.with_states("overshoot", {name: span / changes[name] for name in open_ended})


def reward_span(process: Process) -> float:
    """How far apart the best and the worst reward lie."""
    if process.task.reward is None:
        return 1.0
    states, inputs = _probes(process)
    states[0] = [axis.focus for axis in process.state_axes]
    rewards = process.task_rewards(states, inputs)
    if not np.isfinite(rewards).all():
        row = np.flatnonzero(~np.isfinite(rewards))[0]
        point = zip(process.model.roles.variables, [*states[row], *inputs[row]], strict=True)
        raise SymplantError("the reward is not finite at " + ", ".join(f"{name} = {at:.4g}" for name, at in point))
    if not process.task_reward.variables():
        raise SymplantError("the reward is a constant, so every action is as good as any other")
    return float(np.ptp(rewards)) or 1.0


def warn_of_extrapolation(process: Process) -> None:
    model, task = process.model, process.task
    asked = {name: state.range for name, state in task.states.items()}
    asked |= {name: (levels[0], levels[-1]) for name, levels in task.inputs.items()}
    for name in (own for own in model.roles.variables if own in model.ranges):
        (low, high), (seen_low, seen_high) = asked[name], model.ranges[name]
        margin = _EXTRAPOLATION * (seen_high - seen_low)
        if (low < seen_low - margin or high > seen_high + margin) and name in model.range_bound_signals:
            warn(
                f"the task takes {name} from {low:g} to {high:g}, and the model was learnt from {seen_low:.3g} to "
                f"{seen_high:.3g}; the policy may be wrong out there"
            )


def _probes(process: Process) -> tuple[Floats, Floats]:
    random = np.random.default_rng(0)
    return scattered(process.state_axes, _PROBES, random), random.choice(process.actions, _PROBES)


def _undeclared_angles(process: Process) -> list[str]:
    """The states whose range is a turn, and whose dynamics repeat after it although they vary within it."""
    sampled, found = process.sampled, []
    states, inputs = _probes(process)
    extended = sampled.at_rest(states, process.actions[0])
    motion = sampled.step(extended, inputs) - extended
    for axis in process.state_axes:
        turns = [turn for turn in PERIOD_OF_UNIT.values() if math.isclose(axis.width, turn, rel_tol=TURN_SLACK)]
        if axis.period or not turns or process.task.states[axis.name].angle is not None:
            continue
        turn = turns[0] * np.array([leaf.name == axis.name for leaf in sampled.variables])
        repeats = [
            np.allclose(sampled.step(moved, inputs) - moved, motion, atol=1e-9 * axis.width)
            for moved in (extended + turn, extended + 0.3 * turn)
        ]
        if repeats == [True, False]:
            found.append(axis.name)
        else:
            warn(
                f"the range of {axis.name} is one turn, but the model does not call it an angle, so it will not wrap; "
                f"write angle = true or angle = false in states.{axis.name}"
            )
    return found


def _with_hidden_ranges(process: Process, visited: Floats) -> Process:
    """Where the task gives none, a range holds what the hidden state does on random runs and at rest."""
    states, hidden = dict(process.task.states), process.model.hidden
    values = np.vstack([visited, process.sampled.at_rest(*_probes(process))])[:, len(process.model.states) :]
    for name, column in zip(hidden, values.T, strict=False):
        low, high = np.nanquantile(column, [1 - _MOST, _MOST]).tolist()
        slack = 0.0 if high - low > 1e-6 * abs(high) else max(abs(high), 1.0)
        states.setdefault(name, StateTask((low - slack, high + slack)))
    return Process(process.model, replace(process.task, states=states)) if hidden else process


def _random_steps(process: Process) -> tuple[Floats, Floats, Floats]:
    """Extended states, inputs and what followed, on runs under random inputs while they stay within the ranges."""
    sampled, axes, random = process.sampled, process.state_axes, np.random.default_rng(1)
    states, inputs = _probes(process)
    extended = starts = sampled.at_rest(states, process.actions[0])
    steps = []
    for _ in range(_PROBE_STEPS if len(sampled.variables) > len(axes) else 1):
        following = sampled.step(extended, inputs)
        is_sound = np.isfinite(following - extended).all(axis=1)
        steps.append((extended[is_sound], inputs[is_sound], following[is_sound]))
        inside = [
            axis.is_circle | (abs(at - axis.middle) <= axis.width / 2)
            for axis, at in zip(axes, following.T, strict=False)
        ]
        extended = np.where(np.all(inside, axis=0)[:, None], following, starts)
        inputs = np.where(random.random((_PROBES, 1)) < _KEEP_ACTION, inputs, random.choice(process.actions, _PROBES))
    visited, applied, reached = map(np.vstack, zip(*steps, strict=True))
    if not len(visited):
        raise SymplantError("the model gives no finite next state within the task's ranges")
    return visited, applied, reached


def settling_steps(process: Process) -> int:
    """After how many steps all but the measured states have forgotten their values; 0 if that takes too long."""
    sampled, count, random = process.sampled, len(process.state_axes), np.random.default_rng(2)
    if len(sampled.variables) == count or process.model.equations.outputs:
        return 0
    with np.errstate(all="ignore"):
        visited, inputs, _ = _random_steps(process)
        leaves = [variable(f" {place}") for place in range(len(sampled.leaves))]
        step = Program.compile(process.stepped(leaves[: visited.shape[1]], leaves[visited.shape[1] :]), leaves)
        rows = random.integers(len(visited), size=(2, _PROBES))
        # Two runs share their measured states and their inputs, and start from different values of the others.
        pair = [np.hstack([visited[own] @ process.differencing, inputs[rows[0]]]).T for own in rows]
        pair[1][:count] = pair[0][:count]
        gaps = []
        for steps in range(MAX_SETTLING + 1):
            later = [step(own) for own in pair]
            gaps.append(np.nanmean(np.abs(later[0] - later[1])[:count], axis=1))
            if steps and np.all(gaps[-1] <= _FORGOTTEN * np.max(gaps, axis=0)) and steps >= sampled.system.order - 1:
                return steps
            for own, following in zip(pair, later, strict=True):
                own[count : len(following)] = following[count:]
    return 0
