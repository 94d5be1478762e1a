"""Pairing inputs with goals, and tuning a PID controller for each pair."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.control.tracking.frequency import Responses, Spectrum, time_constant
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.problem import Problem
from symplant.control.tracking.tuning import settling_steps

FILTER = 8.0  # the derivative time over that of its filter
_INTEGRAL_TIMES, _DERIVATIVE_TIMES = (0.05, 1.0, 4.0, 16.0), (0.0, 0.5, 2.0)  # times the crossover frequency
_MOST_DERIVATIVE = 0.6  # of the integral time; with more, the zeros cancel a resonance that may not be there
_LEAST_INTEGRAL_TIME = 1.0  # step; a PLC takes no shorter one
_STARTS = 2
_PAIRINGS = 2  # that are tuned, from the best by their relative gains
_DETUNINGS = (1.0, 1.5, 2.5, 4.0, 8.0, 16.0, 50.0, 200.0)
_APART = 1.0  # tolerances: a goal that the inputs move no further apart from the others needs no loop
_GOAL_WEIGHTS, _OVERSHOOT = (1.0, 0.75, 0.5, 0.25, 0.0), 0.04
_LONGEST_RESPONSE = 6000  # steps
_SLOWEST = 3.0  # times as long as the plant takes by itself: loops that settle more slowly are of no use
_MOST_CHECKS = 150  # of stability, among the starts
_WORTH_A_DERIVATIVE = 0.15  # of the integrated error's logarithm


class PidLoop(NamedTuple):
    """`gain*(goal_weight*goal - state + integral of the error/integral_time - derivative_time*rate of the state)`."""

    state: str
    gain: float
    integral_time: float  # in steps, as is the next
    derivative_time: float
    goal_weight: float = 1.0

    @property
    def smoothing(self) -> float:
        """The pole of the derivative's filter."""
        return self.derivative_time / (self.derivative_time + FILTER)

    def response(self, delay: Responses) -> Responses:
        derivative = self.derivative_time * (1 - self.smoothing) * (1 - delay) / (1 - self.smoothing * delay)
        return self.gain * (1 + 1 / (self.integral_time * (1 - delay)) + derivative)


Loops = dict[str, PidLoop]  # by input


def tuned_pid(spectrum: Spectrum) -> Loops:
    """Each loop is tuned alone, then all are detuned until they work together, and then all are tuned at once."""
    problem, pairings = spectrum.problem, _pairings(spectrum)
    found = [loops for pairs in pairings if (loops := _tuned_together(spectrum, pairs))]
    if not found:
        raise SymplantError(
            f"no PID gains were found that hold {_described(pairings[0])} and keep this model stable"
            f"{_obstacle(spectrum, pairings[0])}; use the method lqr or mpc"
        )
    best = min(found, key=lambda loops: _merit(spectrum, loops))
    settling = settling_steps(goal_errors(problem, best))
    unaided = (
        3 * time_constant(np.abs(problem.linear.poles)) + 3 * problem.response_steps + problem.dynamics.system.order
    )
    if settling > _SLOWEST * unaided:
        pairs = {name: loop.state for name, loop in best.items()}
        raise SymplantError(
            f"PID loops that hold {_described(pairs)} take {settling:.0f} steps or more to settle, and the plant only "
            f"{unaided:.0f}{_obstacle(spectrum, pairs)}; use the method lqr or mpc"
        )
    return _with_goal_weight(problem, best)


def pid_law(spectrum: Spectrum, loops: Mapping[str, PidLoop]) -> Responses:
    """From the readings to less the inputs, in the units of the spectrum."""
    problem = spectrum.problem
    law = np.zeros((len(spectrum.delay), len(problem.widths), len(problem.noise)), complex)
    for name, loop in loops.items():
        row, column = problem.model.inputs.index(name), problem.dynamics.unknowns.index(loop.state)
        law[:, row, column] = loop.response(spectrum.delay[:, 0, 0]) * problem.scales[column] / problem.widths[row]
    return law


def _served_goals(spectrum: Spectrum, loops: Mapping[str, PidLoop]) -> list[int]:
    return [list(spectrum.problem.task.goals).index(loop.state) for loop in loops.values()]


def goal_errors(problem: Problem, loops: Mapping[str, PidLoop]) -> Floats:
    """The error in tolerances at each step after a goal moves by one tolerance, in the worst of the loops."""
    errors = _step_errors(problem, loops)
    return np.append(np.abs(errors).max(axis=(1, 2)), 0.0)


def _described(pairs: Mapping[str, str]) -> str:
    return " and ".join(f"{state} by {name}" for name, state in pairs.items())


def _obstacle(spectrum: Spectrum, pairs: Mapping[str, str]) -> str:
    """The likely reason why these loops do not work, as the end of a sentence."""
    problem = spectrum.problem
    gains = _steady_gains(spectrum, list(pairs.values()))[:, list(map(problem.model.inputs.index, pairs))]
    relative = np.diag(gains * np.linalg.pinv(gains).T).real
    worst = relative[np.abs(relative - 1).argmax()]
    if not 0.5 < worst < 2:
        return f", since each loop undoes the work of the others (their relative gain is {worst:.2g})"
    if problem.growth > problem.largest_pole:
        return ", since its unstable mode needs feedback of more than those states, or less dead time"
    if any(abs(np.angle(pole)) > 3 * (1 - abs(pole)) for pole in problem.linear.poles):
        return ", since it has a resonance that they cannot damp"
    if np.count_nonzero(np.abs(problem.linear.poles - 1) < 1e-6) > len(pairs):
        return ", since it has several integrators in a row"
    return ", since those states answer late, or at first in the wrong direction"


def _steady_gains(spectrum: Spectrum, states: list[str]) -> Responses:
    """At a low frequency, in tolerances for each input's range."""
    return USUAL_STEP * spectrum.plant[0, list(map(spectrum.problem.dynamics.unknowns.index, states))]


def _pairings(spectrum: Spectrum) -> list[dict[str, str]]:
    """The states by input: first by Bristol's relative gain array, and then the best without one of those pairs."""
    from scipy.linalg import qr
    from scipy.optimize import linear_sum_assignment

    problem = spectrum.problem
    names = [name for name, weight in problem.task.weights.items() if name in problem.model.states and weight]
    if not names:
        raise SymplantError("pid needs a goal for a measured state; use the method lqr or mpc")
    triangle, order = qr(_steady_gains(spectrum, names).T, mode="r", pivoting=True)
    names = [names[place] for place in sorted(order[: max(np.count_nonzero(np.abs(np.diag(triangle)) > _APART), 1)])]
    gains = _steady_gains(spectrum, names)
    relative = (gains * np.linalg.pinv(gains).T).real
    # A loop whose relative gain is negative turns unstable when another one is opened or at its limit.
    costs = np.abs(np.log(np.abs(relative) + 1e-12)) + 10 * (relative < 0)
    assignments = [linear_sum_assignment(costs)]
    for row, column in zip(*assignments[0], strict=True):
        barred = costs.copy()
        barred[row, column] = 1e3
        assignments.append(linear_sum_assignment(barred))
    usable = [pair for pair in assignments[1:] if relative[pair].min() > 0.1]
    ranked = assignments[:1] + sorted(usable, key=lambda pair: costs[pair].sum())
    distinct = dict.fromkeys(tuple(columns.tolist()) for _, columns in ranked)
    pairings = [
        {problem.model.inputs[column]: name for column, name in zip(columns, names, strict=True)}
        for columns in distinct
    ]
    return pairings[:_PAIRINGS]


def _merit(spectrum: Spectrum, loops: Loops) -> float:
    """It counts steps in the goals too. A loop without any gain would do well enough on loads alone."""
    problem = spectrum.problem
    law = pid_law(spectrum, loops)
    places = [problem.dynamics.unknowns.index(loop.state) for loop in loops.values()]
    left = np.linalg.inv(np.eye(len(places)) + spectrum.plant[:, places] @ law[..., places])
    following = USUAL_STEP * spectrum.integrated_error(left) if len(loops) > 1 else 0.0
    price = _WORTH_A_DERIVATIVE * np.mean([loop.derivative_time > 0 for loop in loops.values()])
    return spectrum.merit(law, _served_goals(spectrum, loops), following) + float(price)


def _tuned_together(spectrum: Spectrum, pairs: Mapping[str, str]) -> Loops | None:
    def merit(loops: Loops) -> float:
        return _merit(spectrum, loops)

    # A loop that cannot hold an unstable plant alone is tuned with those closed that came before it.
    choices: dict[str, list[PidLoop]] = {}
    for name in [*pairs, *pairs]:
        if not choices.get(name):
            closed = {other: loops[0] for other, loops in choices.items() if loops}
            choices[name] = _first_loops(spectrum, {}, name, pairs[name]) or _first_loops(
                spectrum, closed, name, pairs[name]
            )
    if not all(choices.values()):
        return None
    if len(pairs) == 1:
        return min((_refined(spectrum, {name: loop}) for name in pairs for loop in choices[name]), key=merit)
    refined = []
    for is_plain in (True, False):
        alone = {
            name: next((loop for loop in loops if (loop.derivative_time == 0) == is_plain), loops[0])
            for name, loops in choices.items()
        }
        detuned = [
            {
                name: loop._replace(gain=loop.gain / factor, integral_time=loop.integral_time * factor**power)
                for name, loop in alone.items()
            }
            for factor, power in itertools.product(_DETUNINGS, (0, 0.5))
        ]
        if start := next((loops for loops in sorted(detuned, key=merit) if _is_stable(spectrum.problem, loops)), None):
            refined.append(_refined(spectrum, start))
    return _refined(spectrum, min(refined, key=merit)) if refined else None


def _first_loops(spectrum: Spectrum, closed: Loops, name: str, state: str) -> list[PidLoop]:
    """The best stable ones, without and with a derivative, of those that cross over at some frequencies."""
    problem, starts = spectrum.problem, []
    row, column = problem.dynamics.unknowns.index(state), problem.model.inputs.index(name)
    for place in range(10, len(spectrum.frequencies), 7):
        frequency = spectrum.frequencies[place]
        response = spectrum.plant[place, row, column] * problem.scales[row] / problem.widths[column]
        for integral, derivative, sign in itertools.product(_INTEGRAL_TIMES, _DERIVATIVE_TIMES, (1, -1)):
            shape = PidLoop(state, 1.0, max(integral / frequency, _LEAST_INTEGRAL_TIME), derivative / frequency)
            loop = sign * response * shape.response(spectrum.delay[place, 0, 0])
            if loop.imag < 0 and derivative <= _MOST_DERIVATIVE * integral:
                starts.append(shape._replace(gain=sign / abs(loop)))
    ranked, stable = sorted(starts, key=lambda loop: _merit(spectrum, closed | {name: loop})), list[PidLoop]()
    for has_derivative in (False, True):
        kind = [loop for loop in ranked if (loop.derivative_time > 0) == has_derivative][:_MOST_CHECKS]
        stable += itertools.islice((loop for loop in kind if _is_stable(problem, closed | {name: loop})), _STARTS)
    return sorted(stable, key=ranked.index)


def _refined(spectrum: Spectrum, start: Loops) -> Loops:
    """By the simplex method on the logarithms of all gains and times, from stable loops."""
    from scipy.optimize import minimize

    first = np.array([loop[1:4] for loop in start.values()])
    is_free, best = first != 0, [(_merit(spectrum, start), start)]

    def guarded(logs: Floats) -> float:
        """The merit is blind to instability, which is slow to rule out. So only a new best is checked."""
        values, loops = first.copy(), {}
        values[is_free] *= np.exp(np.clip(logs, -8, 8))
        for (name, loop), (gain, integral, derivative) in zip(start.items(), values.tolist(), strict=True):
            integral = max(integral, _LEAST_INTEGRAL_TIME)
            loops[name] = PidLoop(loop.state, gain, integral, min(derivative, _MOST_DERIVATIVE * integral))
        if (found := _merit(spectrum, loops)) < best[-1][0]:
            if not _is_stable(spectrum.problem, loops):
                return 1e6
            best.append((found, loops))
        return found

    size = int(is_free.sum())
    options = {"initial_simplex": 0.3 * np.eye(size + 1, size, -1), "xatol": 0.02, "fatol": 0.003, "maxfev": 50 * size}
    minimize(guarded, np.zeros(size), method="Nelder-Mead", options=options)
    return best[-1][1]


def _with_goal_weight(problem: Problem, loops: Loops) -> Loops:
    """The largest with which a step in a goal overshoots little."""
    for weight in _GOAL_WEIGHTS:
        loops = {name: loop._replace(goal_weight=weight) for name, loop in loops.items()}
        if np.einsum("kii->ki", _step_errors(problem, loops)).max() <= _OVERSHOOT:
            break
    return loops


def _is_stable(problem: Problem, loops: Mapping[str, PidLoop]) -> bool:
    return bool(np.abs(np.linalg.eigvals(_closed_loop(problem, loops)[0])).max() < problem.largest_pole)


def _step_errors(problem: Problem, loops: Mapping[str, PidLoop]) -> Floats:
    """(steps, loops, loops): each state less its goal, in tolerances, after each goal has moved up by one."""
    closed, by_goals = _closed_loop(problem, loops)
    places = [problem.dynamics.unknowns.index(loop.state) for loop in loops.values()]
    tolerances = np.array([problem.task.tolerances[loop.state] for loop in loops.values()])
    states, errors, calm = np.zeros_like(by_goals), list[Floats](), 0
    while len(errors) < _LONGEST_RESPONSE and calm < max(len(closed), len(errors) / 4):
        errors.append(states[places] / tolerances[:, None] - np.eye(len(places)))
        states = closed @ states + by_goals * tolerances
        calm = calm + 1 if np.abs(errors[-1]).max() < 0.01 else 0
    return np.array(errors)


def _closed_loop(problem: Problem, loops: Mapping[str, PidLoop]) -> tuple[Floats, Floats]:
    """Its transition, and how the goals enter. Each loop adds the sum of its errors and its filtered reading."""
    size = len(problem.scales)
    closed, by_goals = np.pad(problem.linear.A, (0, 2 * len(loops))), np.zeros((size + 2 * len(loops), len(loops)))
    for place, (name, loop) in enumerate(loops.items()):
        reading, total, smooth = problem.dynamics.unknowns.index(loop.state), size + 2 * place, size + 2 * place + 1
        push = -loop.gain * problem.linear.B[:, problem.model.inputs.index(name)]
        derivative = loop.derivative_time * (1 - loop.smoothing)
        closed[:size, reading] += push * (1 + 1 / loop.integral_time + derivative)
        closed[:size, total], closed[:size, smooth] = push / loop.integral_time, -push * derivative
        closed[total, [reading, total]] = 1.0
        closed[smooth, [reading, smooth]] = 1 - loop.smoothing, loop.smoothing
        by_goals[:size, place], by_goals[total, place] = -push * (loop.goal_weight + 1 / loop.integral_time), -1.0
    return closed, by_goals
