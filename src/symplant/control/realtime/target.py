"""The steady state that comes closest to the goals, under the disturbances that have been estimated.

A controller and its exports find it at each sample, from the one before and with bounded work, so `model.steady_state`
cannot serve. That gives the first one, and the tests hold the two against each other.
"""

import math
from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner
from symplant.realtime.algebra import Memory, add_scaled, are_finite, clip, eliminate, fill
from symplant.realtime.functions import Function, evaluate

FAILED, UNFINISHED, FOUND = range(3)
_MOST_STEPS = 12
_CLOSE = 1e-3  # of a scale: Newton's method squares what is left after a step this short
_NOTICEABLE = 1e-4  # of a scale: an unknown that passes a limit by less is not held there
_SLIGHT = 0.005  # of a scale: a goal that is missed by less has been reached with the other inputs
_CURVATURE = 0.05  # of an equation's size: what a step may leave of it, if that is more than there was before
_AT_LIMIT = 1e7  # the weight that holds an unknown at a limit
_SLACK = 1e-6  # of the equations, some of which may repeat others


class Target(NamedTuple):
    """The unknowns are the signals and the inputs. `point` has them, and then the disturbances."""

    equations: Function  # from the point to what is zero at rest, and then to the entries of its Jacobian
    rows: Ints
    columns: Ints
    scales: Floats  # of the unknowns
    signals: int  # their number
    goals: Ints  # the unknowns that have one
    measured: Ints  # those that are measured inputs
    point: Memory
    aims: Memory
    weights: Memory  # of the squared distance from each aim, in scales
    low: Memory  # where this is as high as the next, the unknown is given
    high: Memory
    is_held: Memory  # for each unknown: -1 at its low limit, 1 at its high limit, or 0
    step: Memory
    results: Memory
    by_goals: Memory  # (unknowns, goals): how the target would move with each goal, if nothing had limits
    system: Memory  # once solved, its last columns have the step, and its slope by each goal and each measured input


@inner
def find_target(t: Target) -> int:
    """Newton's method for the least weighted distance from the aims at which all equations hold."""
    unknowns, outcome, allowed = len(t.scales), FAILED, math.inf
    fill(0.0, t.step)
    for _ in range(_MOST_STEPS):
        evaluate(t.equations, t.point, t.results)
        residual = 0.0
        for i in range(len(t.system) - unknowns):
            residual = max(residual, abs(t.results[i]))
        if residual > allowed or not are_finite(t.results):
            # The last step went further than the tangents hold, or left the domain, so half of it is taken back.
            add_scaled(-0.5, t.step, t.step)
            add_scaled(-1.0, t.step, t.point)
            continue
        outcome, allowed = UNFINISHED, max(residual, _CURVATURE)
        _solve_within_limits(t)
        longest = 0.0
        for i in range(unknowns):
            t.step[i] = clip(t.point[i] + t.scales[i] * t.system[i, len(t.system)], t.low[i], t.high[i]) - t.point[i]
            longest = max(longest, abs(t.step[i]) / t.scales[i])
        add_scaled(1.0, t.step, t.point)
        if longest < _CLOSE:
            return FOUND if are_finite(t.point) else FAILED
    return outcome if are_finite(t.point) else FAILED


@inner
def is_held_by_inputs(t: Target) -> bool:
    """Whether the limits of the inputs keep the target from the goals, and those of the states do not."""
    inputs, signals = 0, 0
    for i in range(len(t.is_held)):
        inputs += i >= t.signals and t.is_held[i] != 0
        signals += i < t.signals and t.is_held[i] != 0
    return inputs > 0 and signals == 0


@inner
def beyond_limits(t: Target, unknown: int) -> float:
    """How much further an unknown would lie if no limit kept the target from the goals."""
    total = 0.0
    for goal in range(len(t.goals)):
        miss, slight = t.aims[t.goals[goal]] - t.point[t.goals[goal]], _SLIGHT * t.scales[t.goals[goal]]
        total += t.by_goals[unknown, goal] * (miss - clip(miss, -slight, slight))
    return total


@inner
def _solve_within_limits(t: Target) -> None:
    """An unknown that would pass a limit is held there, and the others make up for it."""
    fill(0.0, t.is_held)
    for held in range(len(t.scales) - t.signals + 2):
        _assemble(t)
        eliminate(t.system)
        for i in range(len(t.scales) if held == 0 else 0):
            for goal in range(len(t.goals)):
                t.by_goals[i, goal] = t.scales[i] * t.system[i, len(t.system) + 1 + goal]
        worst, furthest, side = -1, _NOTICEABLE, 0.0
        for i in range(len(t.scales)):
            wanted = t.point[i] + t.scales[i] * t.system[i, len(t.system)]
            beyond = (wanted - clip(wanted, t.low[i], t.high[i])) / t.scales[i]
            if t.is_held[i] == 0 and t.low[i] < t.high[i] and abs(beyond) > furthest:
                worst = i
                furthest = abs(beyond)
                side = 1.0 if beyond > 0 else -1.0
        if worst < 0:
            return
        t.is_held[worst] = side


@inner
def _assemble(t: Target) -> None:
    """The conditions of Karush, Kuhn and Tucker for the step, in scales."""
    unknowns, size = len(t.scales), len(t.system)
    for i in range(size):
        fill(0.0, t.system[i])
    for i in range(unknowns):
        weight, aim = t.weights[i], t.aims[i]
        if t.is_held[i] != 0 or t.low[i] >= t.high[i]:
            weight = _AT_LIMIT
            aim = t.high[i] if t.is_held[i] > 0 else t.low[i]
        t.system[i, i] = weight
        t.system[i, size] = weight * (aim - t.point[i]) / t.scales[i]
    for i in range(unknowns, size):
        t.system[i, i] = -_SLACK
        t.system[i, size] = -t.results[i - unknowns]
    for entry in range(len(t.rows)):
        slope = t.results[size - unknowns + entry] * t.scales[t.columns[entry]]
        t.system[unknowns + t.rows[entry], t.columns[entry]] = slope
        t.system[t.columns[entry], unknowns + t.rows[entry]] = slope
    for j in range(len(t.goals)):
        t.system[t.goals[j], size + 1 + j] = t.weights[t.goals[j]] / t.scales[t.goals[j]]
    for j in range(len(t.measured)):
        t.system[t.measured[j], size + 1 + len(t.goals) + j] = _AT_LIMIT / t.scales[t.measured[j]]
