"""From a model and a tracking task to a controller."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from symplant.base.documents import Document
from symplant.base.errors import SymplantError, warn
from symplant.control.sampled import Sampled
from symplant.control.tracking import pid
from symplant.control.tracking.assembly import Assembly
from symplant.control.tracking.controller import TrackingController
from symplant.control.tracking.dynamics import rounded_friction
from symplant.control.tracking.feedforward import tuned_feedforward
from symplant.control.tracking.frequency import FilterNoise, Responses, Spectrum, time_constant
from symplant.control.tracking.parts import check_plan
from symplant.control.tracking.problem import STABLE, Problem, analysed
from symplant.control.tracking.protection import look_ahead, possible_readings, reach
from symplant.control.tracking.settings import Tuning
from symplant.control.tracking.task import MAX_HORIZON, StateGoal, TrackingTask, dwell_steps
from symplant.control.tracking.tuning import (
    goal_errors,
    regulator_of,
    settling_steps,
    tuned_regulator,
    with_weights,
)
from symplant.expr import Expr, call, to_text, total, variable
from symplant.model.model import Model
from symplant.statespace.schemes import Scheme

_HORIZONS = (20, 60)  # beyond the dead time; the terminal cost stands for the rest
_BAND_HORIZONS = (100, 200)  # no goal stands for the future there, and a price pays off only within the horizon
_DWELLS = 6  # that a horizon holds at least
_PRICES_FIRST = 100.0  # times the weights of the inputs: what their prices count for in a task without goals
_LONGEST_HALF_RUN, _RESPONSES = 20_000, 4  # a slow plant's runs take so many times its response, up to so many steps
_TAIL = 30  # the terminal cost looks so many horizons ahead
_HALF_RUNS = (100, 1500)  # steps of a closed-loop run before the load, and after it
_INTEGRATION = 2e-4  # of a scale: the error of a step that is accepted for the sake of speed
_EXTRAPOLATION = 0.5  # of the range in training


def design_tracker(model: Model, task: TrackingTask, method: str) -> TrackingController:
    """Every default comes from the linear loop at the operating point."""
    if method == "mpc":
        # The step alone is a lower bound, by which much is refused before any work is done.
        system = model.numeric
        stages = 4 * (1 if model.noise else system.scheme.substeps) if system.continuous else 1
        check_plan(
            task.horizon or _HORIZONS[0], stages * sum(bool(node.args) for node in Expr("", system.right_sides).nodes())
        )
    with np.errstate(all="ignore"):
        problem = analysed(model, task)
        _check_goals(problem, method)
        assembly = _pid_design(problem) if method == "pid" else _regulator_design(problem, method)
        if method != "mpc":  # whose goals may be a path that leads far away within the horizon
            assembly = replace(
                assembly, tuning=replace(assembly.tuning, reach=reach(problem, assembly.tuning.look_ahead))
            )
    return TrackingController(assembly, method)


def value_task(controller: TrackingController, given: Mapping[str, Any]) -> Document:
    """The task whose value function is the cost to go of this controller. `given` may have a value task's own keys."""
    task, point = controller.task, controller.operating_point
    states, costs = {}, []
    for name in controller.model.equations.signals:
        entry, own = given["states"].get(name, {}), task.states.get(name, StateGoal())
        states[name] = {key: entry[key] for key in ("range", "points", "angle", "overshoot", "change") if key in entry}
        if name in controller.model.states and "range" not in entry:
            raise SymplantError(f'with terminal = "value", states.{name} needs a range for the value function to cover')
        if own.goal is not None and name in controller.model.states:
            states[name] |= {"goal": own.goal, "tolerance": own.tolerance}
            distance = call("abs", variable(name) - own.goal)
            period = controller.model.periods.get(name)
            costs.append(
                (own.weight or 0.0)
                * call("square", call("min", distance, call("sub", period, distance)) if period else distance)
            )
    costs += [(own.weight or 0.0) * call("square", variable(name) - point[name]) for name, own in task.inputs.items()]
    inputs = {
        name: {key: own[key] for key in ("range", "levels") if key in own} for name, own in given["inputs"].items()
    }
    shared = {key: given[key] for key in ("discount",) if key in given}
    return shared | {
        "reward": to_text(-total(costs)),
        "states": {name: own for name, own in states.items() if own},
        "inputs": inputs,
    }


def _check_goals(problem: Problem, method: str) -> None:
    model, task = problem.model, problem.task
    for name, is_movable in zip(task.aims, problem.is_movable, strict=True):
        if not is_movable and method != "mpc" and name not in problem.dynamics.system.quaternion:
            raise SymplantError(
                f"near the goals no input moves {name} to first order, so no linear law can hold it; use the method mpc"
            )
    if model.dt is None and any(own.rate for own in task.inputs.values()):
        warn("this model has no dt, so a rate is taken as the largest change in a step; fit it with --time or --dt")
    if task.goals and not problem.point.is_steady:
        warn(
            "the model has no steady state at the goals with the inputs in their ranges; "
            "the controller aims at the nearest one"
        )
    for name, goal in task.goals.items():
        low, high = model.ranges.get(name, (-math.inf, math.inf))
        if name in model.range_bound_signals and max(low - goal, goal - high) > _EXTRAPOLATION * (high - low):
            warn(
                f"the goal of {name} is {goal:g}, and the model was learnt from {low:.3g} to {high:.3g}; "
                "it may be wrong out there"
            )


def _regulator_design(problem: Problem, method: str) -> Assembly:
    task, noise, law = tuned_regulator(Spectrum(problem))
    gain = regulator_of(problem, task)[0]
    closed = problem.linear.A - problem.linear.B @ gain
    if method == "lqr" and np.abs(np.linalg.eigvals(closed)).max() > problem.largest_pole:
        raise SymplantError(
            "this model has an unstable mode that the inputs cannot hold, or that no goal shows; give that state a goal"
        )
    settling = settling_steps(goal_errors(problem, gain))
    tuning, slowest = _tuning(problem, noise, law)
    horizon = task.horizon or _horizon(problem, settling)
    discount = 1 - 1 / (_TAIL * max(horizon, settling)) if task.terminal != "none" else 0.0
    tail = regulator_of(problem, task, discount)[1] if discount else np.zeros_like(closed)
    task = replace(task, horizon=horizon, steps=task.steps or _run_steps(problem, slowest + settling / 3))
    tuning = replace(tuning, gain=gain, tail=tail, discount=discount, full_price=_full_price(problem.task, task))
    is_governed = method != "mpc" or _plans_need_a_governor(problem)
    return Assembly(
        problem.model, task, replace(tuning, look_ahead=look_ahead(problem, settling) if is_governed else 0)
    )


def _horizon(problem: Problem, settling: float) -> int:
    task = problem.task
    # The regulator knows no limits, so how soon it settles says nothing of a step that is slowed down by one.
    is_slowed = any(state.limits and state.goal is None for state in task.states.values())
    needed = math.inf if is_slowed else max(settling, 2 * problem.response_steps, problem.sweep_steps)
    steps = float(np.clip(needed, *_HORIZONS))
    if not task.goals:
        steps = float(np.clip(2 * time_constant(np.abs(problem.linear.poles)), *_BAND_HORIZONS))
    dwell = max(dwell_steps(entry, problem.dynamics.seconds) for entry in task.inputs.values())
    if _DWELLS * dwell > MAX_HORIZON:
        raise SymplantError(
            f"a dwell of {dwell} steps needs a horizon of {_DWELLS * dwell}, over the limit of {MAX_HORIZON:,}; "
            "sample more slowly, or give a horizon"
        )
    return min(problem.dynamics.system.order - 1 + max(round(steps), _DWELLS * dwell), MAX_HORIZON)


def _plans_need_a_governor(problem: Problem) -> bool:
    """Where there is something to lose, and a regulator with continuous inputs could take over after a plan."""
    task = problem.task
    has_limits = any(state.limits for state in task.states.values())
    can_take_over = task.goals and task.terminal == "lqr" and not any(entry.levels for entry in task.inputs.values())
    return bool(can_take_over and (has_limits or (problem.growth > STABLE and problem.is_movable.all())))


def _full_price(given: TrackingTask, filled: TrackingTask) -> float:
    """Without goals or given weights nothing sets the unit of a price, and the weights only keep the plans smooth."""
    if given.goals or any(entry.weight is not None or entry.move_weight is not None for entry in given.inputs.values()):
        return 0.0
    weights = (
        ((entry.weight or 0.0) + (entry.move_weight or 0.0)) * entry.width**2 for entry in filled.inputs.values()
    )
    return _PRICES_FIRST * sum(weights)


def _pid_design(problem: Problem) -> Assembly:
    spectrum = Spectrum(problem)
    loops = pid.tuned_pid(spectrum)
    # The loops act on the readings. The estimator is for the governor's predictions, as it is with a regulator.
    tuning, slowest = _tuning(problem, tuned_regulator(spectrum)[1], loops)
    settling = settling_steps(pid.goal_errors(problem, loops))
    steps = _run_steps(problem, max(slowest, settling / 3))
    task = replace(with_weights(problem, 1.0), steps=problem.task.steps or steps)
    tuning = replace(
        tuning,
        loops=loops,
        feedforward=tuned_feedforward(spectrum, loops),
        margins={name: tuning.margins[name] for name in loops},
        delay_margins={name: tuning.delay_margins[name] for name in loops},
        look_ahead=look_ahead(problem, settling),
    )
    return Assembly(problem.model, task, tuning)


def _tuning(problem: Problem, noise: FilterNoise, law: Responses | pid.Loops) -> tuple[Tuning, float]:
    """What every method has, and the estimator's longest time constant in steps."""
    dynamics, spectrum, model = problem.dynamics, Spectrum(problem, density=4), problem.model
    estimator = spectrum.estimator(noise)
    if estimator.poles.max() > problem.largest_pole:
        raise SymplantError("this model has an unstable mode that no sensor shows, so no controller can hold it")
    controller = pid.pid_law(spectrum, law) if isinstance(law, dict) else spectrum.through(law, estimator)
    margins = dict(compress(zip(model.inputs, spectrum.margins(controller), strict=True), dynamics.is_set))
    delay_margins = dict(compress(zip(model.inputs, spectrum.delay_margins(controller), strict=True), dynamics.is_set))
    noisy = estimator.by_readings[:, : len(problem.scales)] * spectrum.sensor_noise
    scatter = np.nan_to_num(spectrum.deviations(noisy)) * problem.scales
    # The filter's variances are for a second of a differential equation, and the design's for a step.
    seconds, sizes = dynamics.seconds if dynamics.system.continuous else 1.0, problem.disturbance_sizes
    point = dict(zip(dynamics.unknowns, problem.point.values.tolist(), strict=True))
    tuning = Tuning(
        point,
        dict(zip(dynamics.system.signals, problem.scales.tolist(), strict=False)),
        problem.point.held,
        dict(zip(dynamics.system.signals, scatter.tolist(), strict=False)),
        _scheme(problem, point),
        dict(zip(model.states, (problem.noise**2).tolist(), strict=True)),
        {name: variance * seconds for name, variance in spectrum.process_variances(noise).items()},
        {name: (sizes[name], noise.drift * sizes[name] ** 2 / seconds) for name in dynamics.disturbed},
        margins,
        delay_margins,
        possible_readings(problem),
        problem.growth,
    )
    return tuning, estimator.time_constant


def _scheme(problem: Problem, point: dict[str, float]) -> Scheme:
    """The cheapest that is accurate along simulations near the operating point."""
    dynamics, model = problem.dynamics, problem.model
    if not dynamics.system.continuous:
        return Scheme()
    smooth = rounded_friction(dynamics.system, dynamics.seconds, point)
    sampled = Sampled(replace(model, equations=replace(smooth, scheme=model.equations.scheme), places={}))
    ranges, size = np.array([limits.range for limits in problem.task.inputs.values()]), len(sampled.variables)
    steps = round(min(max(problem.response_steps, 5), 30))
    states, inputs = sampled.random_runs(dynamics.stage_at_rest(problem.point.values), ranges, steps)
    allowed = np.maximum(_INTEGRATION * problem.scales[:size], 1e-3 * np.nanstd(np.diff(states, axis=0), axis=(0, 1)))
    # A hidden state matters only through those that are measured, where its error shows a step later.
    allowed[len(model.states) :] *= 30
    return sampled.scheme(np.vstack(list(states[:-1])), np.vstack(list(inputs)), allowed)


def _run_steps(problem: Problem, slowest: float) -> int:
    if not problem.task.goals:  # nothing has to settle then
        return 2 * (_HALF_RUNS[0] + problem.dynamics.system.order)
    half = 8 * slowest + 6 * problem.response_steps + 2 * (problem.sweep_steps + problem.dynamics.system.order)
    slow = min(_RESPONSES * problem.response_steps, _LONGEST_HALF_RUN)
    return 20 * math.ceil(max(np.clip(half, *_HALF_RUNS), slow) / 10)
