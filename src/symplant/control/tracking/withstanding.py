"""What no controller could do: steady states that cannot be held, and loads that cannot be met in time."""

from collections.abc import Mapping

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.packing import packed
from symplant.control.realtime.loop import TARGET_OUTCOME, sense
from symplant.control.realtime.target import FOUND
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.linear import Linear
from symplant.control.tracking.problem import largest_moves
from symplant.control.tracking.scenarios import Scenario

_PASSES = 4  # samples, each of which goes on with the search for the steady state
_AT_REST = 5e-3  # of the size of each equation
_SEEN = 3.0  # deviations of its noise: the change at which a sensor shows a load
_STEPS, _GROWTH = 60, 1e4  # that an answer to a load is planned for, unless the plant's response grows so much before


def nearest_rest(assembly: Assembly, goals: Floats, ranges: Floats, given: Mapping[str, float]) -> Floats | None:
    """The signals and the inputs at the steady state nearest to these goals, with the inputs in these ranges.

    It is None where the search ends at no steady state, as it may beyond the domain of the equations.
    """
    loop, count = assembly.new_loop(1), len(assembly.model.states)
    loop.goals.schedule.defaults[:], loop.actuators.low[:], loop.actuators.high[:] = goals, *ranges.T
    loop.actuators.forecasts.defaults[:] = [
        given.get(name, assembly.tuning.operating_point[name]) for name in assembly.task.measured
    ]
    loop = loop._replace(
        goals=loop.goals._replace(are_bands=False, is_governed=False, reach=np.full(len(goals), np.inf))
    )
    running = packed(loop)
    sense(running, assembly.operating_point[:count].copy())
    for _ in range(_PASSES):
        sense(running, np.full(count, np.nan))
    residuals = loop.target.results[: len(loop.target.system) - len(assembly.scales)]
    is_steady = loop.flags[TARGET_OUTCOME] == FOUND and np.abs(residuals).max(initial=0.0) < _AT_REST
    return loop.target.point[: len(assembly.scales)] if is_steady else None


def overpowers(assembly: Assembly, scenario: Scenario, before: Mapping[str, float]) -> bool:
    """Whether the scenario's load takes a goal out of reach, or a state past a limit whatever the inputs do.

    `before` has the states and the inputs when the load comes.
    """
    task = assembly.task
    ranges = np.array([entry.range for entry in task.inputs.values()])
    loads = np.array([scenario.load.get(name, 0.0) for name in task.inputs])
    left = np.clip(ranges + loads[:, None], ranges[:, :1], ranges[:, 1:])
    goals = np.array(list((task.aims | dict(scenario.goal)).values()))
    rest, usual = nearest_rest(assembly, goals, left, scenario.given), nearest_rest(assembly, goals, ranges, {})
    tolerances = np.array(list(task.tolerances.values()))
    if task.goals and rest is not None and usual is not None:
        lost = np.abs(rest[assembly.goals] - goals) - np.abs(usual[assembly.goals] - goals)
        if np.any(lost > tolerances):
            return True
    point = dict(assembly.tuning.operating_point) | dict(before)
    return bool(assembly.limits) and _least_excess(assembly, scenario, left, point) > 0


def _least_excess(assembly: Assembly, scenario: Scenario, ranges: Floats, before: Mapping[str, float]) -> float:
    """In margins, on the linear model, of a controller that knows all about the load as soon as a sensor shows it."""
    from scipy.optimize import linprog

    task, dynamics, names = assembly.task, assembly.dynamics, list(assembly.task.inputs)
    linear = Linear.at(dynamics, dynamics.stage_at_rest(assembly.operating_point[: len(assembly.scales)])[None])
    steps = dynamics.system.order + int(min(_STEPS, np.log(_GROWTH) / np.log(max(assembly.tuning.growth, 1.01))))
    pulses = [linear.B + linear.F]
    for _ in range(steps - 1):
        pulses.append(linear.A @ pulses[-1])
    inputs = np.array([before[name] for name in names])
    changes = np.array(
        [scenario.load.get(name, scenario.given.get(name, before[name]) - before[name]) for name in names]
    )
    unopposed = np.cumsum(pulses, axis=0) @ changes
    noise = np.sqrt([assembly.tuning.sensor[name] for name in assembly.model.states])
    is_seen = np.any(np.abs(unopposed[:, : len(noise)]) > _SEEN * noise, axis=1)
    # The model has the controller's delay, which a load has not. So that much of the wait goes by twice here.
    first = 0 if scenario.given else int(np.append(is_seen, True).argmax()) + 1 - task.delay
    is_free = (np.arange(steps)[:, None] >= first) & dynamics.is_set
    bounds = np.where(is_free[..., None], (ranges - (inputs + changes)[:, None]), 0.0).reshape(-1, 2)
    ages = np.arange(steps)[:, None] - np.arange(steps)
    rows, ends = [], []
    for limit in assembly.limits:
        place = dynamics.unknowns.index(limit.name)
        effects = (np.array(pulses)[ages, place] * (ages >= 0)[..., None]).reshape(steps, -1)
        rows.append(np.column_stack([limit.sign * effects / limit.margin, -np.ones(steps)]))
        ends.append(limit.sign * (limit.end - before[limit.name] - unopposed[:, place]) / limit.margin)
    moves = np.eye(len(bounds), len(bounds) + 1) - np.eye(len(bounds), len(bounds) + 1, -len(names))
    largest = np.tile(largest_moves(task, dynamics.seconds), steps)
    found = linprog(
        np.append(np.zeros(len(bounds)), 1.0),
        np.vstack([*rows, moves, -moves]),
        np.concatenate([*ends, largest, largest]),
        bounds=[*bounds, (-1.0, None)],
    )
    return float(found.fun) if found.success else 0.0
