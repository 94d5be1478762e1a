"""The steady state that comes closest to the goals, under the disturbances that have been estimated.

A controller and its exports find it at each sample, from the one before and with bounded work, so `model.steady_state`
cannot serve. That gives the first one, and the tests hold the two against each other.
"""

from typing import NamedTuple

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inner
from symplant.realtime.algebra import Memory, add_scaled, are_finite, clip, eliminate, fill
from symplant.realtime.functions import Function, evaluate

_MOST_STEPS = 8
_CLOSE = 1e-3  # of a scale: Newton's method squares what is left after a step this short
_AT_LIMIT = 1e7  # the weight that holds an input at a limit
_SLACK = 1e-6  # of the equations, some of which may repeat others


class Target(NamedTuple):
    """The unknowns are the signals and the inputs. `point` has them, and then the disturbances."""

    equations: Function  # from the point to what is zero at rest, and then to the entries of its Jacobian
    rows: Ints
    columns: Ints
    scales: Floats  # of the unknowns
    goals: Ints  # those that have one
    point: Memory
    aims: Memory
    weights: Memory  # of the squared distance from each aim, in scales
    low: Memory  # of the inputs
    high: Memory
    is_held: Memory  # for each input: -1 at its low limit, 1 at its high limit, or 0
    step: Memory
    results: Memory
    by_goals: Memory  # (unknowns, goals): how the target would move with each goal, if the inputs had no limits
    system: Memory  # once solved, its last columns have the step and then its derivative by each goal


@inner
def find_target(t: Target) -> bool:
    """Newton's method for the least weighted distance from the aims at which all equations hold. False if it failed."""
    unknowns, first = len(t.scales), len(t.scales) - len(t.low)
    fill(0.0, t.step)
    is_found = False
    for _ in range(_MOST_STEPS):
        evaluate(t.equations, t.point, t.results)
        is_found = are_finite(t.results)
        if not is_found:
            # The last step left the domain of the equations, so half of it is taken back.
            add_scaled(-0.5, t.step, t.step)
            add_scaled(-1.0, t.step, t.point)
            continue
        _solve_within_limits(t)
        longest = 0.0
        for i in range(unknowns):
            t.step[i] = t.scales[i] * t.system[i, len(t.system)]
            if i >= first:
                t.step[i] = clip(t.point[i] + t.step[i], t.low[i - first], t.high[i - first]) - t.point[i]
            longest = max(longest, abs(t.step[i]) / t.scales[i])
        add_scaled(1.0, t.step, t.point)
        if longest < _CLOSE:
            break
    return is_found and are_finite(t.point)


@inner
def beyond_limits(t: Target, unknown: int) -> float:
    """How much further an unknown would lie if the limits of the inputs did not keep the target from the goals."""
    is_held, total = False, 0.0
    for j in range(len(t.is_held)):
        is_held = is_held or t.is_held[j] != 0
    for goal in range(len(t.goals) if is_held else 0):
        total += t.by_goals[unknown, goal] * (t.aims[t.goals[goal]] - t.point[t.goals[goal]])
    return total


@inner
def _solve_within_limits(t: Target) -> None:
    """An input that would pass a limit is held there, and the others make up for it."""
    first = len(t.scales) - len(t.low)
    fill(0.0, t.is_held)
    for held in range(len(t.low) + 1):
        _assemble(t)
        eliminate(t.system)
        for i in range(len(t.scales) if held == 0 else 0):
            for goal in range(len(t.goals)):
                t.by_goals[i, goal] = t.scales[i] * t.system[i, len(t.system) + 1 + goal]
        worst, furthest, side = -1, 0.0, 0.0
        for j in range(len(t.low)):
            wanted = t.point[first + j] + t.scales[first + j] * t.system[first + j, len(t.system)]
            beyond = (wanted - clip(wanted, t.low[j], t.high[j])) / t.scales[first + j]
            if t.is_held[j] == 0 and abs(beyond) > furthest:
                worst = j
                furthest = abs(beyond)
                side = 1.0 if beyond > 0 else -1.0
        if worst < 0:
            return
        t.is_held[worst] = side


@inner
def _assemble(t: Target) -> None:
    """The conditions of Karush, Kuhn and Tucker for the step, in scales."""
    unknowns, size, first = len(t.scales), len(t.system), len(t.scales) - len(t.low)
    for i in range(size):
        fill(0.0, t.system[i])
    for i in range(unknowns):
        weight, aim = t.weights[i], t.aims[i]
        if i >= first and t.is_held[i - first] != 0:
            weight = _AT_LIMIT
            aim = t.high[i - first] if t.is_held[i - first] > 0 else t.low[i - first]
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
