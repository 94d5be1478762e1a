"""The design of what protects a loop at run time: how far its governor looks, and which readings can be true."""

from dataclasses import replace

import numpy as np

from symplant.control.entries import LARGEST_END
from symplant.control.tracking.linear import probe
from symplant.control.tracking.problem import STABLE, Problem

MAX_LOOK_AHEAD = 1000
_LEAST_LOOK_AHEAD = 100
_SETTLINGS, _RESPONSES = 3, 6  # of the linear loop, and of the plant under half its inputs: what a run has time for
_REACHES = 10.0  # times what half the inputs do to a state in a run
_PROBE_STEPS = 300
_ASTRAY = 30.0  # widths of its limits: how far outside them a plant that is not stable can be


def look_ahead(problem: Problem, settling: float) -> int:
    """The steps in which the loop comes to rest after a large step. A larger one is taken in parts."""
    needed = max(_SETTLINGS * settling, _RESPONSES * problem.response_steps) + 2 * problem.sweep_steps
    return round(np.clip(needed + problem.dynamics.system.order, _LEAST_LOOK_AHEAD, MAX_LOOK_AHEAD))


def reach(problem: Problem, steps: int) -> dict[str, float]:
    """By goal, well beyond where the inputs can take it in a run. The governor's search then starts at that scale."""
    response = problem.linear.step_response(problem.widths)
    furthest = np.maximum(response.sizes[np.searchsorted(response.steps, steps)], problem.scales)[problem.goals]
    return dict(zip(problem.task.aims, np.minimum(_REACHES * furthest, LARGEST_END).tolist(), strict=True))


def possible_readings(problem: Problem) -> dict[str, tuple[float, float, float]]:
    """By sensor: the least and the most that it can read, and how far it can jump from a prediction.

    The range is three times all that is known of it: where the inputs take it, its limits, its starts and its log.
    The jump is a usual step, and two samples at the highest speed that the inputs' whole ranges give it.
    """
    model, task, dynamics, linear = problem.model, problem.task, problem.dynamics, problem.linear
    steps, sizes = replace(linear, B=linear.B + linear.F).step_response(problem.widths)
    latest = np.inf if problem.growth < STABLE else 2 * problem.response_steps + dynamics.system.order
    speeds = 2 * (np.diff(sizes, axis=0) / np.diff(steps)[:, None])[steps[1:] <= latest].max(axis=0)
    ranges = np.array([entry.range for entry in task.inputs.values()])
    # Each input is at each of its ends, with the others at their low ends and at their high ones.
    corners = np.vstack([np.eye(len(ranges)), 1 - np.eye(len(ranges)), np.outer([0, 1], np.ones(len(ranges)))])
    inputs = np.tile(ranges[:, 0] + corners * problem.widths, (_PROBE_STEPS, 1, 1))
    stages, found = probe(dynamics, dynamics.stage_at_rest(problem.point.values), inputs), {}
    for place, name in enumerate(model.states):
        at, scale, state = problem.point.values[place], problem.scales[place], task.states.get(name)
        limits = [end for end in (state and state.limits) or () if abs(end) < LARGEST_END]
        known = [at - scale, at + scale, *limits, *model.ranges.get(name, ()), *((state and state.range) or ())]
        known += [start[name] for start in task.starts if name in start]
        reached = [*known, at - sizes[-1, place], at + sizes[-1, place], *stages[..., place].ravel()]
        low, high = np.clip([np.nanmin(reached), np.nanmax(reached)], -LARGEST_END, LARGEST_END)
        low, high = 2 * low - high, 2 * high - low
        if problem.growth > STABLE and len(limits) == 2:
            low, high = min(known) - _ASTRAY * np.ptp(known), max(known) + _ASTRAY * np.ptp(known)
        elif problem.growth > STABLE or name in model.periods:
            low, high = -LARGEST_END, LARGEST_END
        jump = min(scale + 2 * speeds[place], LARGEST_END)
        found[name] = float(low), float(high), float(jump)
    return found
