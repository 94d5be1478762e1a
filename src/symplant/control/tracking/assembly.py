"""Building the data of the real-time code that all tracking controllers share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats, Ints
from symplant.control.realtime.actuators import Actuators
from symplant.control.realtime.loop import FLAGS, Goals, Loop, StateLimits
from symplant.control.realtime.readings import Screen
from symplant.control.realtime.schedule import Schedule
from symplant.control.realtime.target import Target
from symplant.control.tracking.dynamics import Dynamics, disturbance_of, rounded_friction
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.problem import STABLE, base_dynamics, largest_moves, sensor_noise
from symplant.control.tracking.settings import Tuning
from symplant.control.tracking.task import TrackingTask, dwell_steps
from symplant.control.tracking.tuning import cost_unit
from symplant.estimation.noise import Noise
from symplant.estimation.observer import new_filter
from symplant.expr import Expr, variable
from symplant.expr.calculus import SparseJacobian, jacobian
from symplant.expr.program import Program
from symplant.model.model import Model
from symplant.realtime.functions import Function
from symplant.realtime.kalman import Filter
from symplant.statespace.motion import Accuracy

UNBOUNDED = 1e30  # it stands for infinity, also in single precision
_START = 0.3  # of its scale: how well a state is known before the first reading, if the machine may be in motion
_START_OF_DISTURBANCE = 0.05
_UNSEEN_NOISE = 0.05  # of its scale: the noise of a sensor without a goal, until its readings have shown it
_PLAUSIBLE = 1e6  # times the largest scale
_AIMED, _ANCHORED = USUAL_STEP**2, 1e-3  # the weights of the target's unknowns that have an aim, and of the others
# Inputs that can stand in for each other return to their usual shares only slowly, since on a plant that is not
# linear such a trade moves the goals too.
_INERTIA = 0.9
_SPARE = 0.1  # the weight of an input that no PID loop has, which moves only when those cannot reach their goals
# How far inside its limits a state is kept, as a share of their width and in deviations of its estimate's noise.
_MARGIN, _NOISE_MARGIN = 0.003, 4.0
_RESERVE = 0.2  # of the inputs of a plant that is not stable: what plans leave for what they did not foresee
_BEYOND_RANGE = 2.0  # widths: a measured input that is further outside its range counts as missing
_ASIDE = 0.25  # of its scale: how far the estimate of a sensor without a goal may be off
_LEAST_PATIENCE = 50  # samples
_INTEGRATION, _ATTEMPTS = 1e-4, 24  # the error of one of the estimator's steps, and how many it may try in a sample


class Limit(NamedTuple):
    """One end of a state's limits."""

    name: str
    sign: int  # -1 for the low end
    end: float
    margin: float  # by which the controller stays inside
    width: float  # by which an excess is judged


@dataclass(frozen=True, eq=False)
class Assembly:
    """Each `new_` method gives data with memory of its own."""

    model: Model
    task: TrackingTask
    tuning: Tuning

    @cached_property
    def dynamics(self) -> Dynamics:
        base = base_dynamics(self.model, self.task)
        system = rounded_friction(base.system, base.seconds, self.tuning.operating_point)
        return replace(
            base, system=replace(system, scheme=self.tuning.scheme), disturbed=tuple(self.tuning.disturbances)
        )

    @cached_property
    def scales(self) -> Floats:
        """Of the signals and then the inputs."""
        signals = [self.tuning.scales[name] for name in self.dynamics.system.signals]
        return np.array([*signals, *(own.width / 2 for own in self.task.inputs.values())])

    @cached_property
    def operating_point(self) -> Floats:
        point = [self.tuning.operating_point[name] for name in self.dynamics.unknowns]
        return np.append(point, np.zeros(len(self.dynamics.disturbed)))

    @cached_property
    def goals(self) -> Ints:
        return whole(list(map(self.dynamics.unknowns.index, self.task.aims)))

    @cached_property
    def limits(self) -> list[Limit]:
        found = []
        for name, state in self.task.states.items():
            if state.limits is not None:
                (low, high), at = state.limits, self.tuning.operating_point[name]
                width = min(high - low, 10 * max(self.tuning.scales[name], min(abs(at - low), abs(high - at))))
                margin = min(_MARGIN * width + _NOISE_MARGIN * self.tuning.estimate_noise[name], width / 4)
                ends = zip((-1, 1), state.limits, strict=True)
                found += [Limit(name, sign, end, margin, width) for sign, end in ends if abs(end) < UNBOUNDED]
        return found

    @cached_property
    def dwells(self) -> dict[str, int]:
        """By input with levels, the fewest steps on one."""
        switched = {name: entry for name, entry in self.task.inputs.items() if entry.levels}
        return {name: dwell_steps(entry, self.dynamics.seconds) for name, entry in switched.items()}

    def new_loop(self, rows: int) -> Loop:
        """`rows` of goals, forecasts and limits are looked ahead to."""
        dynamics, task = self.dynamics, self.task
        signals, width, unit = dynamics.system.signals, len(task.inputs), cost_unit(task)
        goal_weights, rest_weights = np.full((2, len(dynamics.unknowns)), _ANCHORED)
        rest_weights[: len(self.model.states)] = _AIMED
        rest_weights[len(self.model.states) : len(signals)] /= 100  # so that the inputs decide among several rests
        screen = self._new_screen()
        rest_weights[np.flatnonzero(screen.first_noise)] = _AIMED / 100
        for name in self.tuning.held:
            goal_weights[signals.index(name)] = _AIMED
        for name in task.inputs.keys() - self.tuning.loops.keys() if self.tuning.loops else ():
            goal_weights[dynamics.unknowns.index(name)] = _SPARE
        goal_weights[self.goals] += np.array(list(task.weights.values())) * self.scales[self.goals] ** 2 / unit
        names = [*dynamics.unknowns, *(leaf.name for leaf in dynamics.disturbances)]
        goals = new_schedule(list(task.aims.values()), (-UNBOUNDED, UNBOUNDED), rows)
        reach = np.array([min(self.tuning.reach.get(name, UNBOUNDED), UNBOUNDED) for name in task.aims])
        return Loop(
            self._new_filter(),
            screen,
            self._new_target(),
            Goals(
                goals,
                not task.goals,
                self.tuning.look_ahead > 0,
                reach,
                np.zeros(len(self.goals)),
                np.zeros(len(self.goals)),
            ),
            self._new_limits(rows),
            self._new_actuators(rows),
            self.operating_point,
            goal_weights.copy(),
            rest_weights.copy(),
            np.full(width, 0.0 if self.tuning.loops else _INERTIA),
            whole(dynamics.sources),
            whole(dynamics.previous),
            np.array([self.model.periods.get(name, 0.0) * (name in signals) for name in dynamics.unknowns]),
            whole(list(map(signals.index, dynamics.system.quaternion))),
            whole([names.index(leaf.name) for leaf in dynamics.augmented.state_vector]),
            whole(list(map(signals.index, dynamics.system.outputs))),
            task.delay,
            steady=np.zeros(len(dynamics.state) + width),
            deviation=np.zeros(len(dynamics.state)),
            stage=np.zeros(len(dynamics.stage)),
            inputs=np.zeros(width),
            wanted=np.zeros(width),
            flags=np.zeros(FLAGS, np.int64),
        )

    def _new_limits(self, rows: int) -> StateLimits:
        limits = self.limits
        return StateLimits(
            whole([self.dynamics.unknowns.index(limit.name) for limit in limits]),
            np.array([limit.sign for limit in limits], float),
            np.array([limit.margin for limit in limits], float),
            new_schedule([limit.end for limit in limits], (-UNBOUNDED, UNBOUNDED), rows),
            np.zeros((rows, len(limits))),
        )

    def _new_actuators(self, rows: int) -> Actuators:
        task, names = self.task, list(self.task.inputs)
        low, high = np.array([entry.range for entry in task.inputs.values()], float).T.copy()
        measured, levels = (
            [task.inputs[name] for name in task.measured],
            [task.inputs[name].levels for name in self.dwells],
        )
        bounds = [np.add(entry.range, _BEYOND_RANGE * entry.width * np.array([-1, 1])) for entry in measured]
        most = max(map(len, levels), default=2)
        return Actuators(
            low,
            high,
            largest_moves(task, self.dynamics.seconds),
            _RESERVE if self.tuning.look_ahead and self.tuning.growth > STABLE else 0.0,
            new_schedule([entry.middle for entry in measured], np.reshape(bounds, (-1, 2)), rows),
            whole([task.measured.index(name) if name in task.measured else -1 for name in names]),
            whole(list(map(names.index, self.dwells))),
            np.array([np.pad(row, (0, most - len(row)), "edge") for row in levels], float).reshape(-1, most),
            whole(list(self.dwells.values())),
            waits=np.zeros(len(levels), np.int64),
            steady=np.zeros(len(names)),
            uses_reserve=np.zeros(1, np.int64),
        )

    def _new_screen(self) -> Screen:
        sensors, anything = self.model.states, (-UNBOUNDED, UNBOUNDED, UNBOUNDED)
        table = np.clip([self.tuning.readings.get(name, anything) for name in sensors], -UNBOUNDED, UNBOUNDED)
        is_unstated, scales = np.isnan(sensor_noise(self.model, self.task)), self.scales[: len(sensors)]
        is_aside = np.array([name not in self.task.aims for name in sensors])
        return Screen(
            table[:, :2].copy(),
            table[:, 2].copy(),
            scales * np.where(is_aside, _ASIDE, 1 / USUAL_STEP),
            whole(np.flatnonzero(is_unstated)),
            max(_LEAST_PATIENCE, (self.task.steps or 0) // 4),
            first_noise=np.where(is_unstated & is_aside, (_UNSEEN_NOISE * scales) ** 2, 0.0),
            unrest=np.array([self._start_variances[leaf.name] for leaf in self.dynamics.augmented.state_vector])
            * (1 - self.tuning.start_doubt**2),
            accepted=np.zeros(len(sensors)),
            doubted=np.zeros(len(sensors)),
            evidence=np.zeros(len(sensors), np.int64),
            innovations=np.zeros((is_unstated.sum(), 2)),
            disagreements=np.zeros(len(sensors), np.int64),
            counts=np.zeros(2, np.int64),
        )

    @cached_property
    def _start_variances(self) -> dict[str, float]:
        """Of each signal and each disturbance, for a machine that may be in motion."""
        sizes = {
            disturbance_of(name).name: _START_OF_DISTURBANCE * size
            for name, (size, _) in self.tuning.disturbances.items()
        }
        return {
            name: size**2
            for name, size in ({name: _START * scale for name, scale in self.tuning.scales.items()} | sizes).items()
        }

    def _new_filter(self) -> Filter:
        dynamics, tuning, wide = self.dynamics, self.tuning, self._start_variances
        start = {
            name: variance * (1 if name in self.model.states else tuning.start_doubt**2)
            for name, variance in wide.items()
        }
        process, usual = dict(tuning.process), dict(tuning.operating_point)
        for name, (_, variance) in tuning.disturbances.items():
            process[disturbance_of(name).name], usual[disturbance_of(name).name] = variance, 0.0
        noise, wanted = Noise(process, tuning.sensor, start, usual), dynamics.state + dynamics.disturbances
        periods = {name: period for name, period in self.model.periods.items() if name in self.model.states}
        floors = _INTEGRATION * np.sqrt([wide[leaf.name] for leaf in dynamics.augmented.state_vector])
        accuracy = Accuracy(_INTEGRATION, floors, _ATTEMPTS + 2 * len(tuning.scheme.shares))
        made = new_filter(replace(dynamics.augmented, starts=()), noise, dynamics.seconds, periods, wanted, accuracy)
        sizes = [
            *(self.scales + np.abs(self.operating_point[: len(self.scales)])),
            *(own for own, _ in tuning.disturbances.values()),
        ]
        # The loop was tuned as a linear one, so the filter keeps its gains when the readings are far off.
        sensors = made.sensors._replace(follows_knocks=False, added_variances=np.zeros(len(self.model.states)))
        return made._replace(
            sensors=sensors,
            blind_steps=made.blind_steps * (not dynamics.system.continuous),
            largest=_PLAUSIBLE * float(max(sizes)),
        )

    @cached_property
    def _rest_equations(self) -> tuple[list[Expr], list[Expr], SparseJacobian]:
        """Each is divided by what the unknowns can do to it."""
        unknowns = list(map(variable, self.dynamics.unknowns))
        point, sides = (
            unknowns + self.dynamics.disturbances,
            list(self.dynamics.rest_equations(self.tuning.held).values()),
        )
        with np.errstate(all="ignore"):
            slopes = Program.compile(sides, point).jacobian(self.operating_point[:, None])[:, : len(unknowns), 0]
            units = np.nan_to_num(np.abs(slopes), posinf=0.0) @ self.scales
        names = self.dynamics.rest_equations(self.tuning.held)
        floors = [1e-4 * self.tuning.scales.get(name, 1.0) for name in names]
        sides = [side / float(unit or floor) for side, unit, floor in zip(sides, units, floors, strict=True)]
        return point, sides, jacobian(sides, unknowns)

    def _new_target(self) -> Target:
        (point, sides, slopes), unknowns = self._rest_equations, len(self.scales)
        size = unknowns + len(sides)
        return Target(
            Function.of(point, sides + slopes.entries),
            slopes.rows,
            slopes.columns,
            self.scales,
            len(self.dynamics.system.signals),
            self.goals,
            whole(list(map(self.dynamics.unknowns.index, self.task.measured))),
            point=np.zeros(len(point)),
            aims=np.zeros(unknowns),
            weights=np.zeros(unknowns),
            low=np.zeros(unknowns),
            high=np.zeros(unknowns),
            is_held=np.zeros(unknowns),
            step=np.zeros(unknowns),
            results=np.zeros(len(sides) + len(slopes.entries)),
            by_goals=np.zeros((unknowns, len(self.goals))),
            system=np.zeros((size, size + 1 + len(self.goals) + len(self.task.measured))),
        )

    @cached_property
    def slopes(self) -> SparseJacobian:
        """Of the next state, by the state and the inputs."""
        return jacobian(self.dynamics.successors, self.dynamics.state + self.dynamics.inputs)

    @cached_property
    def deviations(self) -> list[Expr]:
        """The names by which a law knows the state's deviations from the target."""
        return [variable(f"{leaf.name}[k{leaf.shift}]" if leaf.shift else leaf.name) for leaf in self.dynamics.state]


def new_schedule(defaults: ArrayLike, bounds: ArrayLike, rows: int) -> Schedule:
    values = np.array(defaults, float)
    ends = np.clip(np.broadcast_to(bounds, (len(values), 2)), -UNBOUNDED, UNBOUNDED)
    shape = rows, len(values)
    return Schedule(
        values, np.array(ends, float, order="C"), np.zeros(shape), np.zeros(len(values), np.int64), np.zeros(shape)
    )


def whole(values: Any) -> Ints:
    return np.array(values, np.int64)
