"""Building the data of the real-time code for a tracking controller."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError
from symplant.control.entries import LARGEST_END
from symplant.control.grid import Grid
from symplant.control.realtime import laws, mpc, qp
from symplant.control.realtime.loop import Goals, Loop
from symplant.control.realtime.target import Target
from symplant.control.realtime.value import Terminal
from symplant.control.tracking.dynamics import Dynamics, disturbance_of, rounded_friction
from symplant.control.tracking.linear import USUAL_STEP
from symplant.control.tracking.problem import base_dynamics, largest_moves
from symplant.control.tracking.settings import Tuning
from symplant.control.tracking.task import TrackingTask
from symplant.control.tracking.tuning import cost_unit, weights_of
from symplant.estimation.noise import Noise
from symplant.estimation.observer import new_filter
from symplant.expr import Expr, total, variable
from symplant.expr.calculus import SparseJacobian, jacobian
from symplant.expr.program import Program
from symplant.model.model import Model
from symplant.realtime.functions import Function
from symplant.realtime.kalman import Filter
from symplant.statespace.motion import Accuracy

MAX_PLAN = 50_000_000  # numbers that MPC works on
_START = 0.3  # of its scale: how well a state is known before the first reading
_START_OF_DISTURBANCE = 0.05
_PLAUSIBLE = 1e6  # times the largest scale
_AIMED, _ANCHORED = USUAL_STEP**2, 1e-3  # the weights of the target's unknowns that have an aim, and of the others
_MARGIN, _NOISE_MARGIN = (
    0.003,
    4.0,
)  # within its limits that a state is kept: of their width, and of its estimate's noise
_HARD, _SOFT = 1e-6, 1e-3  # of a limit's width: about what it gives way by when it doubles the cost
_NO_REACH = 1e30
_INTEGRATION, _ATTEMPTS = 1e-4, 24  # the error of one of the estimator's steps, and how many it may try in a sample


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
        return Dynamics(replace(system, scheme=self.tuning.scheme), base.seconds, tuple(self.tuning.disturbances))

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
        return _whole(list(map(self.dynamics.unknowns.index, self.task.goals)))

    @cached_property
    def state_limits(self) -> dict[str, tuple[float, float, float]]:
        """The low and the high end that the controller keeps to, and the width by which an excess is judged."""
        found = {}
        for name, state in self.task.states.items():
            if state.limits is not None:
                (low, high), at = state.limits, self.tuning.operating_point[name]
                near = min(abs(at - low), abs(high - at))
                width = min(high - low, 10 * max(self.tuning.scales[name], near if near < LARGEST_END / 2 else 0.0))
                margin = min(_MARGIN * width + _NOISE_MARGIN * self.tuning.estimate_noise[name], width / 4)
                found[name] = low + margin, high - margin, width
        return found

    def new_loop(self, rows: int) -> Loop:
        """`rows` of goals are looked ahead to."""
        dynamics, task = self.dynamics, self.task
        signals, width, unit = dynamics.system.signals, len(task.inputs), cost_unit(task)
        goal_weights, rest_weights = np.full((2, len(dynamics.unknowns)), _ANCHORED)
        rest_weights[: len(self.model.states)] = _AIMED
        for name in self.tuning.held:
            goal_weights[signals.index(name)] = _AIMED
        for name, place in zip(task.goals, self.goals, strict=True):
            goal_weights[place] += (task.states[name].weight or 0.0) * self.scales[place] ** 2 / unit
        names = [*dynamics.unknowns, *(leaf.name for leaf in dynamics.disturbances)]
        low, high = np.array([own.range for own in task.inputs.values()]).T.copy()
        return Loop(
            self._new_filter(),
            self._new_target(),
            self._new_goals(rows),
            self.operating_point,
            goal_weights.copy(),
            rest_weights.copy(),
            _whole(dynamics.sources),
            np.array([self.model.periods.get(name, 0.0) * (name in signals) for name in dynamics.unknowns]),
            _whole(list(map(signals.index, dynamics.system.quaternion))),
            _whole([names.index(leaf.name) for leaf in dynamics.augmented.state_vector]),
            low,
            high,
            largest_moves(task, dynamics.seconds),
            np.zeros(len(dynamics.state) + width),
            np.zeros(len(dynamics.state)),
            np.zeros(width),
            np.zeros(1, np.int64),
        )

    def _new_goals(self, rows: int) -> Goals:
        goals, count = self.task.goals, len(self.task.goals)
        limits = [self.state_limits.get(name, (-LARGEST_END, LARGEST_END))[:2] for name in goals]
        return Goals(
            np.array(list(goals.values())),
            np.clip(limits, -_NO_REACH, _NO_REACH),
            np.array([self.tuning.reach.get(name, _NO_REACH) for name in goals]),
            np.zeros((rows, count)),
            np.zeros(count, np.int64),
            np.zeros((rows, count)),
            np.zeros(count),
        )

    def _new_filter(self) -> Filter:
        dynamics, tuning = self.dynamics, self.tuning
        start = {name: (_START * scale) ** 2 for name, scale in tuning.scales.items()}
        process, usual = dict(tuning.process), dict(tuning.operating_point)
        for name, (size, variance) in tuning.disturbances.items():
            own = disturbance_of(name).name
            start[own], process[own], usual[own] = (_START_OF_DISTURBANCE * size) ** 2, variance, 0.0
        noise, wanted = Noise(process, tuning.sensor, start, usual), dynamics.state + dynamics.disturbances
        periods = {name: period for name, period in self.model.periods.items() if name in self.model.states}
        floors = _INTEGRATION * np.sqrt([start[leaf.name] for leaf in dynamics.augmented.state_vector])
        accuracy = Accuracy(_INTEGRATION, floors, _ATTEMPTS + 2 * len(tuning.scheme.shares))
        made = new_filter(replace(dynamics.augmented, starts=()), noise, dynamics.seconds, periods, wanted, accuracy)
        sizes = [
            *(self.scales + np.abs(self.operating_point[: len(self.scales)])),
            *(own for own, _ in tuning.disturbances.values()),
        ]
        # The loop was tuned as a linear one, so the filter keeps its gains when the readings are far off.
        sensors = made.sensors._replace(follows_knocks=False)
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
        (point, sides, slopes), unknowns, width = self._rest_equations, len(self.scales), len(self.task.inputs)
        size = unknowns + len(sides)
        return Target(
            Function.of(point, sides + slopes.entries),
            slopes.rows,
            slopes.columns,
            self.scales,
            self.goals,
            point=np.zeros(len(point)),
            aims=np.zeros(unknowns),
            weights=np.zeros(unknowns),
            low=np.zeros(width),
            high=np.zeros(width),
            is_held=np.zeros(width),
            step=np.zeros(unknowns),
            results=np.zeros(len(sides) + len(slopes.entries)),
            by_goals=np.zeros((unknowns, len(self.goals))),
            system=np.zeros((size, size + 1 + len(self.goals))),
        )

    @cached_property
    def deviations(self) -> list[Expr]:
        """The names by which a law knows the state's deviations from the target."""
        return [variable(f"{leaf.name}[k{leaf.shift}]" if leaf.shift else leaf.name) for leaf in self.dynamics.state]

    def new_feedback(self) -> laws.Feedback:
        formulas = self.tuning.formulas or [
            total(-gain * leaf for gain, leaf in zip(row, self.deviations, strict=True) if gain)
            for row in self.tuning.gain.tolist()
        ]
        return laws.Feedback(Function.of(self.deviations, formulas), np.zeros(len(formulas)))

    def new_pid(self) -> laws.Pid:
        width = len(self.task.inputs)
        goals, gains = np.full(width, -1), np.zeros((width, 6))
        for name, loop in self.tuning.loops.items():
            row = self.model.inputs.index(name)
            goals[row] = list(self.task.goals).index(loop.state)
            gains[row, [laws.PROPORTIONAL, laws.INTEGRAL]] = loop.gain, loop.gain / loop.integral_time
            gains[row, [laws.DERIVATIVE, laws.SMOOTHING]] = loop.gain * loop.derivative_time, loop.smoothing
            gains[row, [laws.GOAL_WEIGHT, laws.TRACKING]] = loop.goal_weight, min(1.0, 2 / loop.integral_time)
        return laws.Pid(_whole(goals), gains, np.zeros(width), np.zeros((width, 3)), np.zeros(1, np.int64))

    @cached_property
    def _slopes(self) -> SparseJacobian:
        return jacobian(self.dynamics.successors, self.dynamics.state + self.dynamics.inputs)

    def new_mpc(self) -> mpc.Mpc:
        dynamics, slopes, horizon = self.dynamics, self._slopes, self.task.horizon or 1
        size, width, rows = len(dynamics.state), len(dynamics.inputs), horizon + 2
        vector = size + width
        check_plan(horizon, len(Expr("", tuple(slopes.entries)).nodes()) + vector * width)
        riccati = qp.Riccati(
            slopes.rows,
            slopes.columns,
            *weights_of(self.task, dynamics.unknowns, size),
            _whole(dynamics.previous),
            jacobians=np.zeros((rows, len(slopes.entries))),
            gradients=np.zeros((horizon + 1, vector)),
            terminal=np.zeros((size, size)),
            cost_to_go=np.zeros((size, size)),
            product=np.zeros((vector, size)),
            transposed=np.zeros((size, vector)),
            hessian=np.zeros((vector, vector)),
            gains=np.zeros((rows, width, vector)),
            pivots=np.zeros((rows, width)),
            offsets=np.zeros((rows, width)),
            adjoint=np.zeros(size),
            pull=np.zeros(vector),
            solution=np.zeros((horizon + 1, vector)),
            step=np.zeros((horizon + 1, vector)),
        )
        return mpc.Mpc(
            Function.of(dynamics.stage, dynamics.successors),
            Function.of(dynamics.stage, slopes.entries, rows),
            riccati,
            self._new_limits(horizon + 1),
            self._new_terminal(),
            np.array(self.tuning.gain, order="C"),
            np.array(self.tuning.tail, order="C"),
            float(self.tuning.discount),
            cost_unit(self.task),
            self.task.iterations,
            tail=np.zeros((size, size)),
            steady_inputs=np.zeros((horizon, width)),
            plan=np.zeros((rows, len(dynamics.stage))),
            trial=np.zeros((rows, len(dynamics.stage))),
            difference=np.zeros(vector),
            expected=np.zeros(1),
            flags=np.zeros(mpc.FLAGS, np.int64),
        )

    def _new_limits(self, stages: int) -> qp.Limits:
        dynamics, rows = self.dynamics, []
        moves = largest_moves(self.task, dynamics.seconds)
        for j, own in enumerate(self.task.inputs.values()):
            place = len(dynamics.state) + j
            rows += [
                (sign, place, -1, sign * end, own.width, _HARD) for sign, end in zip((-1, 1), own.range, strict=True)
            ]
            if moves[j] < own.width:
                rows += [
                    (sign, place, dynamics.previous[j], moves[j], 2 * moves[j], _HARD * own.width / moves[j])
                    for sign in (-1, 1)
                ]
        hard = len(rows)
        for name, (low, high, width) in self.state_limits.items():
            place = dynamics.unknowns.index(name)
            rows += [
                (sign, place, -1, sign * end, width, _SOFT)
                for sign, end in ((-1, low), (1, high))
                if abs(end) < LARGEST_END / 2
            ]
        signs, firsts, seconds, bounds, widths, softness = (
            np.array(column, float) for column in zip(*rows, strict=True)
        )
        table = np.zeros((stages, len(rows), qp.LIMIT_COLUMNS))
        return qp.Limits(hard, signs, _whole(firsts), _whole(seconds), bounds, widths, softness * widths**2, table)

    def _new_terminal(self) -> Terminal:
        policy, state = self.tuning.value, self.dynamics.state
        axes = policy.process.axes if policy else ()
        value = policy.value_function if policy else None
        grid = value if isinstance(value, Grid) else Grid((np.zeros(0),), np.zeros(0))
        # An entry without an axis of its own is one of the fast ones.
        widths = (
            [axis.width for axis in axes]
            + [4 * own for own in self.scales[self.dynamics.sources[len(axes) : len(policy.states)]]]
            if policy
            else []
        )
        return Terminal(
            Function.of(state, policy.process.coordinates if policy else ()),
            Function.of([axis.leaf for axis in axes], [value] if isinstance(value, Expr) else ()),
            np.array([(axis.low, axis.high, axis.period, axis.overshoot) for axis in axes], float).reshape(-1, 4),
            policy.process.coarsened().actions.copy() if policy else np.zeros((0, 0)),
            grid.padded_knots,
            grid.sizes,
            np.array(grid.values.reshape(-1)),
            0.005 * np.array(widths, float),
            self._local_cost() if policy else 0.0,
            np.array([self.task.states[name].tolerance for name in self.task.goals], float),
            np.zeros(len(state)),
            np.zeros(len(axes)),
            np.zeros(len(axes), np.int64),
        )

    def _local_cost(self) -> float:
        """The largest level of the cost to go within which the regulator keeps its inputs within their ranges."""
        gain, steady = self.tuning.gain, self.operating_point[len(self.dynamics.system.signals) : len(self.scales)]
        room = np.abs(np.array([own.range for own in self.task.inputs.values()]) - steady[:, None]).min(axis=1)
        spread = np.einsum("ij,jk,ik->i", gain, np.linalg.pinv(self.tuning.tail, hermitian=True), gain)
        return float(np.min(room**2 / np.maximum(spread, 1e-300)))


def check_plan(horizon: int, numbers: int) -> None:
    """With so many numbers for each step."""
    if horizon * numbers > MAX_PLAN:
        raise SymplantError(
            f"a plan of {horizon} steps on this model works on {horizon * numbers:,} numbers or more, over the limit "
            f"of {MAX_PLAN:,}; give a shorter horizon, or use the method lqr"
        )


def _whole(values: Any) -> Ints:
    return np.array(values, np.int64)
