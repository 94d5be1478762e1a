"""Choosing the weights of the inputs, and how quickly the estimator follows a disturbance."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.control.tracking.frequency import FilterNoise, Responses, Spectrum, price_of
from symplant.control.tracking.linear import USUAL_STEP, regulator
from symplant.control.tracking.problem import Problem
from symplant.control.tracking.task import TrackingTask

# By Bryson's rule, an error of one tolerance costs as much as an input's whole range, or as a move of this share of it,
# or of this share of the largest move that its rate allows.
_MOVE, _OF_RATE = 0.1, 1 / 3
# The search is over quarters of a decade. Moves are never cheaper than by that rule.
_QUARTERS = 4
_STARTS = 3
_SETTLED = 0.05  # of a step in the goals
_LINGERING = 0.2  # what the loop's longest time constant counts for, so that no small error lasts long
_TARGET_NOISE = 0.02  # of its range: the standard deviation that sensor noise may give the steady value of an input
_PREDICTION_NOISE = 0.5  # of a tolerance: and that which it may give a prediction, where those keep limits
_DOUBLINGS = 12  # of the steps for which a prediction is looked at
_LONGEST_RESPONSE = 3000  # steps
_CAUTION, _DRIFT, _WHITE = range(0, 43, 6), range(-64, 9, 6), (-48, -26, -20, -12, -4, 4)


def tuned_regulator(spectrum: Spectrum) -> tuple[TrackingTask, FilterNoise, Responses]:
    """The task with the weights that it left open, the estimator's noise, and the response of the law."""
    problem = spectrum.problem
    gain = functools.cache(lambda caution: regulator_of(problem, with_weights(problem, 10 ** (caution / _QUARTERS)))[0])
    law = functools.cache(lambda caution: _regulator_law(problem, gain(caution)))
    estimator = functools.cache(lambda *steps: spectrum.estimator(_noise_at(steps)))

    @functools.cache
    def following(caution: int) -> Floats:
        """A slow law with a quick estimator meets a load as well as the reverse, but follows a goal slowly."""
        return goal_errors(problem, gain(caution))

    predictions = functools.cache(lambda caution: _predictions(problem, gain(caution)))
    covariance = functools.cache(
        lambda *steps: spectrum.covariance(estimator(*steps).by_readings * spectrum.sensor_noise)
    )

    def prediction_noise(caution: int, *steps: int) -> float:
        """A quick estimate of a load sways the far end of a prediction, and limits would then be guarded by chance."""
        if not any(state.limits for state in problem.task.states.values()):
            return 0.0
        variance = np.sum(predictions(caution) @ covariance(*steps) * predictions(caution), axis=1).max()
        return price_of([(abs(variance) ** 0.5 / _PREDICTION_NOISE) ** 0.25])

    @functools.cache
    def target_noise(*steps: int) -> float:
        """A slow law hides a wild estimate only while the loop is linear, and no limit or missing reading upsets it."""
        steady = _target_map(problem)[len(problem.scales) :, len(problem.goals) :]
        noisy = steady @ estimator(*steps).by_readings[:, len(problem.scales) :] * spectrum.sensor_noise
        return price_of([(spectrum.deviations(noisy).max() / _TARGET_NOISE) ** 0.25])

    def merit(steps: tuple[int, ...]) -> float:
        errors, own = following(steps[0]), estimator(*steps[1:])
        found = spectrum.merit(spectrum.through(law(steps[0]), own), None, USUAL_STEP * float(errors.sum()))
        found += _lingering(max(own.time_constant, settling_steps(errors) / 3))
        return found + target_noise(*steps[1:]) + prediction_noise(*steps)

    entries = [entry for entry in problem.task.inputs.values() if not entry.measured]
    is_open = any(entry.move_weight is None or (entry.weight is None and not entry.move_weight) for entry in entries)
    caution, *steps = _least(merit, [_CAUTION if is_open else (0,), _DRIFT, _WHITE])
    return with_weights(problem, 10 ** (caution / _QUARTERS)), _noise_at(steps), law(caution)


def with_weights(problem: Problem, caution: float) -> TrackingTask:
    """Bryson's rule for what the task leaves open, with moves so many times dearer."""
    inputs, unit = dict(problem.task.inputs), cost_unit(problem.task)
    for (name, own), largest in zip(problem.task.inputs.items(), problem.largest_moves.tolist(), strict=True):
        if own.measured:
            continue
        weight = unit / own.width**2 * (caution if own.move_weight == 0 else 1.0)
        move_weight = caution * unit / min(_MOVE * own.width, _OF_RATE * largest) ** 2
        inputs[name] = replace(
            own,
            weight=weight if own.weight is None else own.weight,
            move_weight=move_weight if own.move_weight is None else own.move_weight,
        )
    return replace(problem.task, inputs=inputs)


def cost_unit(task: TrackingTask) -> float:
    """What an error of one tolerance costs."""
    return float(np.mean([weight * task.tolerances[name] ** 2 for name, weight in task.weights.items() if weight]))


def weights_of(task: TrackingTask, signals: Sequence[str], size: int) -> tuple[Floats, Floats]:
    """Those of a stage's state and inputs, and those of the moves."""
    weights = np.zeros(size + len(task.inputs))
    weights[[signals.index(name) for name in task.aims]] = list(task.weights.values())
    weights[size:] = [entry.weight or 0.0 for entry in task.inputs.values()]
    return weights, np.array([entry.move_weight or 0.0 for entry in task.inputs.values()])


def regulator_of(problem: Problem, task: TrackingTask, discount: float = 1.0) -> tuple[Floats, Floats]:
    return regulator(problem.linear, *weights_of(task, problem.dynamics.unknowns, len(problem.scales)), discount)


def _regulator_law(problem: Problem, gain: Floats) -> Floats:
    """From the estimates of the state and the disturbances to less the inputs, in the units of a `Spectrum`."""
    scaled = gain * problem.scales / problem.widths[:, None]
    state, inputs = np.split(_target_map(problem)[:, len(problem.goals) :], [len(problem.scales)])
    return np.hstack([scaled, -scaled @ state - inputs])


def _predictions(problem: Problem, gain: Floats) -> Floats:
    """From the same estimates to the goals' errors in tolerances, 1, 2, 4 and more steps later in closed loop."""
    size = len(problem.scales)
    closed = (problem.linear.A - problem.linear.B @ gain) * problem.scales / problem.scales[:, None]
    deviation, rows = np.hstack([np.eye(size), -_target_map(problem)[:size, len(problem.goals) :]]), []
    for _ in range(_DOUBLINGS):
        rows.append(USUAL_STEP * closed[problem.goals][problem.is_movable] @ deviation)
        closed = closed @ closed
    return np.nan_to_num(np.vstack([*rows, np.zeros(deviation.shape[1])]))


def goal_errors(problem: Problem, gain: Floats) -> Floats:
    """The error in tolerances at each step after a goal moves by one tolerance, as the mean over the goals."""
    size, closed = len(problem.scales), problem.linear.A - problem.linear.B @ gain
    steady = _target_map(problem)[:size, : len(problem.goals)][:, problem.is_movable]
    states, errors = steady * problem.scales[:, None] / USUAL_STEP, [1.0]
    while len(errors) < _LONGEST_RESPONSE and max(errors[-size - 5 :]) > 1e-3 and states.size:
        states = closed @ states
        errors.append(float(np.linalg.norm(states[problem.goals] / problem.tolerances[:, None], axis=0).mean()))
    return np.nan_to_num(errors, nan=np.inf)


def settling_steps(errors: Floats) -> float:
    """Of `goal_errors`. It is about three time constants."""
    return float(np.flatnonzero(np.abs(errors - errors[-1]) > _SETTLED).max(initial=0) + 1)


@functools.lru_cache(maxsize=1)
def _target_map(problem: Problem) -> Floats:
    """From the goals and then the disturbances to the steady state and inputs."""
    linear, scales, size = problem.linear, problem.scales, len(problem.scales)
    sizes = np.array([problem.disturbance_sizes[name] for name in problem.dynamics.disturbed])
    rows = (
        np.hstack([(linear.A - np.eye(size)) * scales, linear.B * problem.widths, linear.E * sizes]) / scales[:, None]
    )
    rows = rows[[leaf.name not in problem.point.held or leaf.shift != 0 for leaf in problem.dynamics.state]]
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
    pinned = np.eye(size, rows.shape[1])[problem.goals + list(map(problem.dynamics.unknowns.index, problem.point.held))]
    system = np.vstack([1e3 * rows, pinned])
    unknowns, disturbances = np.split(system, [size + len(problem.widths)], axis=1)
    goals = np.eye(len(system), len(problem.goals), -len(rows))
    return np.linalg.lstsq(unknowns, np.hstack([goals, -disturbances]), rcond=1e-11)[0]


def _lingering(time_constant: float) -> float:
    return _LINGERING * float(np.log(1 + time_constant))


def _noise_at(steps: Sequence[int]) -> FilterNoise:
    return FilterNoise(*(10 ** (step / _QUARTERS) for step in steps))


def _least(merit: Callable[[tuple[int, ...]], float], lines: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """From the best points of a coarse grid, go to better neighbours at ever shorter distances."""

    @functools.cache
    def known(point: tuple[int, ...]) -> float:
        try:
            return merit(point)
        except np.linalg.LinAlgError:
            return np.inf

    def descended(best: tuple[int, ...]) -> tuple[int, ...]:
        for distance in (4, 2, 1):
            while True:
                near = [
                    [own for own in (at, at - distance, at + distance) if line[0] <= own <= line[-1]]
                    for at, line in zip(best, lines, strict=True)
                ]
                if not known(other := min(itertools.product(*near), key=known)) < known(best) - 1e-3:
                    break
                best = other
        return best

    starts = sorted((min(itertools.product([first], *lines[1:]), key=known) for first in lines[0]), key=known)
    # The limits make narrow valleys, which the grid mostly misses. So the first line's first point is always tried.
    first = min(starts)
    return min(map(descended, dict.fromkeys([*starts[:_STARTS], first])), key=known)
