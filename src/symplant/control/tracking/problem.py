"""A model and a tracking task together, with all that the three methods need to know of the plant."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.errors import SymplantError, check_count
from symplant.control.entries import LARGEST_END
from symplant.control.sampled import Sampled, with_safe_roots
from symplant.control.tracking.dynamics import Dynamics, delayed, rounded_friction, rounded_inputs
from symplant.control.tracking.linear import (
    USUAL_STEP,
    Linear,
    linearised,
    random_spread,
    with_needed_disturbances,
)
from symplant.control.tracking.operating_point import OperatingPoint, operating_point
from symplant.control.tracking.task import StateGoal, TrackingTask
from symplant.model.model import Model
from symplant.statespace.rest import slopes_of
from symplant.statespace.system import System

MAX_STATE = 200
STABLE, UNSTABLE = 1 - 1e-7, 1 + 1e-5  # sizes of a pole; between them it is an integrator's
_SMALL, _FEW_STEPS = 0.01, 6  # of the inputs' ranges and of the states' moves; and how long those are followed
_TOLERANCE = 0.02  # of how far a state is known to move
_KINEMATIC = 0.1  # an equation such as `rate(x) = v` is wrong only by the bias of a sensor
_STRONG = 0.9  # of what the strongest input does to a goal
_GLANCE = 50  # steps, after which a response stands for that where nothing else does
# Of a state's scale. No sensor is trusted further than the first, and an unknown one counts as the second.
_LEAST_NOISE, _UNKNOWN_NOISE = 5e-4, 2.5e-3


@dataclass(frozen=True, eq=False)
class Problem:
    """The task has its tolerances and the weights of its states filled in."""

    model: Model
    task: TrackingTask
    point: OperatingPoint
    linear: Linear  # with a disturbance for each sensor
    whole: Linear  # with one for each signal and each input
    scales: Floats  # of each entry of the state: how far it moves when the goals make a usual step
    response_steps: float  # that such a step takes under half the inputs' ranges
    is_movable: Bools  # for each goal, whether the linear model moves it

    @property
    def dynamics(self) -> Dynamics:
        return self.linear.dynamics

    @cached_property
    def goals(self) -> list[int]:
        return list(map(self.dynamics.unknowns.index, self.task.aims))

    @cached_property
    def tolerances(self) -> Floats:
        return np.array(list(self.task.tolerances.values()))

    @cached_property
    def widths(self) -> Floats:
        return np.array([own.width for own in self.task.inputs.values()])

    @cached_property
    def largest_moves(self) -> Floats:
        return largest_moves(self.task, self.dynamics.seconds)

    @property
    def sweep_steps(self) -> float:
        """That the slowest input takes over its range."""
        return float(np.max(self.widths / self.largest_moves))

    @cached_property
    def growth(self) -> float:
        """The size of the plant's largest pole."""
        return float(np.abs(self.linear.poles).max(initial=0.0))

    @property
    def largest_pole(self) -> float:
        """That counts as stable. A state that need not rest may drift, as a battery runs down."""
        return 1 + (1e-4 / self.response_steps if self.point.held else 1e-7)

    @cached_property
    def noise(self) -> Floats:
        """The standard deviation of each sensor, as the design takes it."""
        floor = self.scales[: len(self.model.states)] * _LEAST_NOISE
        known = sensor_noise(self.model, self.task)
        return np.where(np.isnan(known), floor * _UNKNOWN_NOISE / _LEAST_NOISE, np.maximum(known, floor))

    @cached_property
    def disturbance_sizes(self) -> dict[str, float]:
        """For each input half its range, and for each signal the size of the terms in its equation in a usual step."""
        terms = np.abs(self.whole.A - np.eye(len(self.scales))) @ self.scales + np.abs(self.whole.B) @ self.widths / 2
        system, sizes = self.dynamics.system, {name: own.width / 2 for name, own in self.task.inputs.items()}
        for place, name in enumerate(system.signals):
            least = self.scales[place] / max(self.response_steps, 1.0)
            effect = self.dynamics.seconds if system.continuous else 1.0
            sizes[name] = float(self.scales[place] if name in system.outputs else max(terms[place], least) / effect)
            sizes[name] *= _KINEMATIC if name in slopes_of(system) else 1.0
        return sizes


def largest_moves(task: TrackingTask, seconds: float) -> Floats:
    """Of each input in a step. Without a rate it is so large that it never binds."""
    return np.array(
        [min(own.rate * seconds, 4 * own.width) if own.rate else 4 * own.width for own in task.inputs.values()]
    )


def sensor_noise(model: Model, task: TrackingTask) -> Floats:
    """As the task gives it, or else as the log showed it; NaN where neither does."""
    logged = {name: variance**0.5 for name, variance in model.noise.sensor.items()} if model.noise else {}
    given = {name: state.noise for name, state in task.states.items() if state.noise is not None}
    return np.array([(logged | given).get(name, np.nan) for name in model.states], float)


def base_dynamics(model: Model, task: TrackingTask) -> Dynamics:
    sampled = Sampled(with_safe_roots(model))
    system = delayed(sampled.system, task.inputs.keys() - task.measured, task.delay)
    if (count := len(system.extended_state)) > MAX_STATE:
        check_count("the number of states and past values of a tracking controller", count, 1, MAX_STATE)
    return Dynamics(rounded_inputs(system, task.inputs), sampled.seconds, measured=tuple(task.measured))


def _with_scheme_near(model: Model, task: TrackingTask, dynamics: Dynamics, point: OperatingPoint) -> System:
    """With one that is accurate for the linear loop, whose modes may be far quicker than the sampling."""
    system = dynamics.system
    if not system.continuous:
        return system
    sampled = Sampled(
        replace(
            model,
            equations=rounded_friction(
                system, dynamics.seconds, dict(zip(dynamics.unknowns, point.values, strict=True))
            ),
            places={},
        )
    )
    steady = point.values[len(system.signals) :, None]
    ranges = steady + _SMALL * (np.array(task.design_ranges) - steady)
    states, inputs = sampled.random_runs(dynamics.stage_at_rest(point.values), ranges, system.order + _FEW_STEPS)
    moves = np.nanstd(np.diff(states, axis=0), axis=(0, 1))
    allowed = np.maximum(_SMALL * moves, 1e-9 * np.abs(states[0, 0]) + 1e-100)
    return replace(system, scheme=sampled.scheme(np.vstack(list(states[:-1])), np.vstack(list(inputs)), allowed))


def analysed(model: Model, task: TrackingTask) -> Problem:
    """It refuses a task with a goal that the inputs cannot move."""
    dynamics = base_dynamics(model, task)
    point = operating_point(dynamics, task, model.noise.usual if model.noise else {})
    dynamics = replace(dynamics, system=_with_scheme_near(model, task, dynamics, point), disturbed=dynamics.unknowns)
    stage, ranges = dynamics.stage_at_rest(point.values), np.array(task.design_ranges)
    goals, widths = list(map(dynamics.unknowns.index, task.aims)), np.ptp(ranges, axis=1)
    task = _with_tolerances(model, task, Linear.at(dynamics, stage[None]), widths)
    tolerances = np.array(list(task.tolerances.values()))
    whole = linearised(dynamics, stage, ranges, goals, tolerances)
    steps, sizes = whole.step_response(widths)
    is_movable = sizes[-1, goals] > tolerances / 2
    spread = np.zeros(len(whole.A)) if is_movable.all() else random_spread(dynamics, stage, ranges)
    for name, goal, tolerance in zip(task.aims, goals, tolerances, strict=True):
        if (reach := max(2 * sizes[-1, goal], spread[goal])) <= tolerance:
            how = (
                f"move it by {reach:.2g} at most, against a tolerance of {tolerance:g}"
                if reach
                else "have no effect on it"
            )
            raise SymplantError(
                f"the inputs cannot move {name} to a goal: in this model their whole ranges {how}. "
                "Fit the model to a log in which they drive it, or leave that goal out"
            )
    wanted = np.minimum(USUAL_STEP * tolerances, 0.9 * sizes[-1, goals]) * is_movable
    # One goal that is slow to move must not let those of an unstable plant run away first.
    is_done = np.all(sizes[:, goals] >= wanted, axis=1) | np.any(sizes[:, goals] > 50 * USUAL_STEP * tolerances, axis=1)
    row = max(int(np.argmax(is_done)), 1)
    widths = np.array([entry.width for entry in task.inputs.values()])
    driven = replace(whole, B=whole.F).step_response(widths).sizes[row] if task.measured else 0.0
    scales = _scales(dynamics, point, np.maximum(sizes[row], driven), widths)
    scales[goals] = USUAL_STEP * tolerances
    scales = scales[
        [
            dynamics.state.index(leaf) if leaf.name in task.inputs else dynamics.unknowns.index(leaf.name)
            for leaf in dynamics.state
        ]
    ]
    return Problem(
        model,
        task,
        point,
        with_needed_disturbances(whole, scales, point.held, _strong_inputs(whole, widths, goals)),
        whole,
        scales,
        float(steps[row]),
        is_movable,
    )


def _strong_inputs(linear: Linear, widths: Floats, goals: list[int]) -> list[str]:
    """Those at which disturbances are put first: all, or of more inputs than sensors the strongest for each goal.

    A load that is put down to a weak input takes a large move of that one, which leaves the loop little margin.
    """
    system = linear.dynamics.system
    if linear.dynamics.is_set.sum() <= len(system.states):
        return list(itertools.compress(system.inputs, linear.dynamics.is_set))
    effects = np.array([linear.step_response(alone).sizes[-1, goals] for alone in np.diag(widths)])
    return list(itertools.compress(system.inputs, np.any(effects >= _STRONG * effects.max(axis=0), axis=1)))


def _scales(dynamics: Dynamics, point: OperatingPoint, moved: Floats, widths: Floats) -> Floats:
    """What the linear model does not move is judged by its own size."""
    sizes = np.abs(dynamics.stage_at_rest(point.values)[: len(moved)])
    scales = np.where(moved > 1e-6 * np.maximum(sizes, 1e-3 * moved.max()), moved, np.maximum(sizes, 1.0))
    if quaternion := list(map(dynamics.unknowns.index, dynamics.system.quaternion)):
        scales[quaternion] = min(moved[quaternion].max() or 1.0, 1.0)
    for place, leaf in enumerate(dynamics.state):
        if leaf.name in dynamics.system.inputs:
            scales[place] = widths[dynamics.system.inputs.index(leaf.name)] / 2
    return scales


def _with_tolerances(model: Model, task: TrackingTask, tangent: Linear, widths: Floats) -> TrackingTask:
    steps, sizes = tangent.step_response(widths)
    growth = np.log(max(np.abs(tangent.poles).max(initial=0.0), 1 + 1e-9))
    glance = sizes[max(np.searchsorted(steps, min(_GLANCE + len(tangent.A), 2 / growth)), 1)]
    states = dict(task.states)
    for name, goal in task.aims.items():
        own: StateGoal = states[name]
        spans = (ends[1] - ends[0] for ends in (own.range, own.limits, model.ranges.get(name)) if ends)
        span = next((span for span in spans if 0 < span < LARGEST_END / 2), None)
        moved = float(glance[tangent.dynamics.unknowns.index(name)])
        tolerance = own.tolerance or _TOLERANCE * (span or min(moved, abs(goal) or moved) or abs(goal) or 1.0)
        is_open = own.weight is None and own.goal is not None
        states[name] = replace(own, tolerance=tolerance, weight=tolerance**-2 if is_open else own.weight)
    task = replace(task, states=states)
    if not any(task.weights.values()):
        raise SymplantError("every goal has the weight 0; give at least one a weight above 0")
    return task
