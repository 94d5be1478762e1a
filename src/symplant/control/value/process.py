"""A model and a task together: the decision process that every method solves."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, suggest
from symplant.control.sampled import Sampled
from symplant.control.value.axes import Axis, mesh
from symplant.control.value.task import Task
from symplant.expr import Expr, call, number, parse, variable
from symplant.expr.fusing import fused_program
from symplant.expr.program import Program
from symplant.model.model import Model

MAX_AXES = 40
_GENTLE = 0.2  # of an input's reach


@dataclass(frozen=True, eq=False)
class Process:
    """From coordinates on `axes` and one of the `actions`, to a reward and the next coordinates.

    The coordinates are the measured and the hidden states, and then any history. A past state is held as its
    difference from the next newer one, since the two lie too close together for a grid over both.

    If the task has a `settling`, all but the measured states count as fast, and get no axes. That is the method of
    singular perturbations: a step takes the fast ones to have settled under its action, and a state's coordinates are
    the measured ones plus what the fast ones will still add to them as they die away.
    """

    model: Model
    task: Task

    def __post_init__(self) -> None:
        if not self.model.inputs:
            raise SymplantError("this model has no inputs, so there is nothing to control")
        for section, names, given in (
            ("states", self.model.equations.signals, self.task.states),
            ("inputs", self.model.inputs, self.task.inputs),
        ):
            for name in given:
                if name not in names:
                    raise SymplantError(f"{section}.{name} of the task is not in the model; {suggest(name, names)}")
            if missing := [name for name in names if name not in given and name not in self.model.hidden]:
                raise SymplantError(f"the task's [{section}] lacks {missing[0]!r}; add it with its range")
        for name in self.model.hidden:
            if name in self.task.states and self.task.states[name].goal is not None:
                raise SymplantError(f"states.{name} is hidden, so it can have a range but no goal")
        if self.task.settling and self.model.equations.outputs:
            raise SymplantError("settling needs an equation of motion for each measured state; leave it out")
        if len(self.sampled.variables) > MAX_AXES:
            raise SymplantError(
                f"the model has {len(self.sampled.variables)} states and past values, over the limit of {MAX_AXES} "
                "for control; fit it with a lower order or fewer states"
            )

    @cached_property
    def sampled(self) -> Sampled:
        return Sampled(self.model)

    @cached_property
    def state_axes(self) -> tuple[Axis, ...]:
        axes = []
        for name in self.model.states:
            state = self.task.states[name]
            period = self.model.periods.get(name, 0.0) if state.angle is not False else 0.0
            if state.angle and not period:
                period = 360.0 if state.range[1] - state.range[0] > 2 * math.tau else math.tau
            axes.append(Axis.of(name, state, period))
        return tuple(axes)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        if self.task.settling:
            return self.state_axes
        return (*self.state_axes, *self._hidden_axes, *map(self._past_axis, self.sampled.past))

    @cached_property
    def actions(self) -> Floats:
        """One row of inputs each, from the mildest to the strongest, since ties go to the first."""
        table = mesh([np.array(self.task.inputs[name]) for name in self.model.inputs])
        effort = np.sum((table / np.maximum(np.abs(table).max(axis=0), 1e-300)) ** 2, axis=1)
        return table[np.argsort(effort, kind="stable")]

    @cached_property
    def coordinates(self) -> tuple[Expr, ...]:
        """Each coordinate in terms of the extended state, `sampled.variables`."""
        if not self.task.settling:
            return self._differences
        count, mildest = len(self.state_axes), list(map(number, self.actions[0]))
        coasting, resting = list(self._differences), self._settled(self._differences[:count], mildest)
        for _ in range(self.task.settling):
            coasting, resting = self.stepped(coasting, mildest), self.stepped(resting, mildest)
        return tuple(
            now + (later - anyway)
            for now, later, anyway in zip(self._differences[:count], coasting, resting, strict=False)
        )

    @cached_property
    def successors(self) -> tuple[Expr, ...]:
        """The next coordinates, neither wrapped nor clipped, in terms of the axes' leaves and the inputs."""
        now, inputs = [axis.leaf for axis in self.axes], list(map(variable, self.model.inputs))
        return tuple(self.stepped(self._settled(now, inputs) if self.task.settling else now, inputs)[: len(now)])

    def stepped(self, now: Sequence[Expr], inputs: Sequence[Expr]) -> list[Expr]:
        """The extended state one step on. Both have each past state as its difference from the next newer one."""
        held = dict(zip(self.sampled.leaves, [*now, *inputs], strict=True))
        known = dict(held)
        for leaf in self.sampled.past:
            if leaf.name in self.model.states:
                known[leaf] = known[variable(leaf.name, leaf.shift + 1)] - held[leaf]
        signals = self.model.equations.signals
        sides = Expr("", tuple(self.sampled.successors[: len(signals)])).substitute(known).args
        states, carried = dict(zip(signals, sides, strict=True)), []
        for leaf in self.sampled.past:
            newer = variable(leaf.name, leaf.shift + 1)
            carried.append(states[leaf.name] - held[newer] if not newer.shift and leaf.name in states else held[newer])
        return [*sides, *carried]

    def _settled(self, measured: Sequence[Expr], inputs: Sequence[Expr]) -> list[Expr]:
        """With the fast states where they go under these inputs, if the measured ones are kept where they are."""
        resting = self.sampled.at_rest(np.array([[axis.focus for axis in self.state_axes]]), self.actions[0])
        fast = list(map(number, (resting @ self.differencing)[0, len(measured) :]))
        for _ in range(self.task.settling or 0):
            fast = self.stepped([*measured, *fast], inputs)[len(measured) :]
        return [*measured, *fast]

    @cached_property
    def _differences(self) -> tuple[Expr, ...]:
        return tuple(
            variable(leaf.name, leaf.shift + 1) - leaf if leaf.shift and leaf.name in self.model.states else leaf
            for leaf in self.sampled.variables
        )

    @cached_property
    def task_reward(self) -> Expr:
        """The reward as the task states it, of the wrapped states and the inputs."""
        if self.task.reward is None:
            aimed = [axis for axis in self.state_axes if axis.goal is not None]
            misses = [call("sign", axis.distance_expression() - axis.tolerance) for axis in aimed]
            return -functools.reduce(
                lambda worst, miss: call("max", worst, miss), misses[1:], call("max", misses[0], 0)
            )
        try:
            reward = parse(self.task.reward, self.model.roles.variables)
        except SymplantError as error:
            raise SymplantError(f"in the reward: {error}") from None
        if shifted := [leaf for leaf in reward.variables() if leaf.shift]:
            raise SymplantError(f"in the reward: {shifted[0]} is not allowed; use the current states and inputs")
        return reward

    @cached_property
    def reward(self) -> Expr:
        """What the policy maximises: the task's reward, less the cost of ending the step beyond a range."""
        reward = self.task_reward
        for axis, successor in zip(self.axes, self.successors, strict=True):
            if axis.overshoot and not axis.is_circle:
                beyond = call("abs", successor - axis.middle) - axis.width / 2
                reward = reward - axis.overshoot * call("max", beyond, 0)
        return reward

    @cached_property
    def step_program(self) -> Program:
        return fused_program([*self.successors, self.reward], self._leaves(self.axes))

    def task_rewards(self, states: Floats, inputs: Floats) -> Floats:
        wrapped = [axis.wrapped(column) for axis, column in zip(self.state_axes, states.T, strict=True)]
        rewards: Floats = Program.compile([self.task_reward], self._leaves(self.state_axes))(
            np.vstack([*wrapped, inputs.T])
        )[0]
        return rewards

    def confined(self, points: Floats) -> Floats:
        """Coordinates, along the last axis, wrapped and clipped to their ranges."""
        return np.stack([axis.confined(points[..., place]) for place, axis in enumerate(self.axes)], axis=-1)

    def to_coordinates(self, extended: Floats) -> Floats:
        if self.task.settling:
            return self._coordinate_program(np.atleast_2d(extended).T).T.reshape(*extended.shape[:-1], len(self.axes))
        return extended @ self.differencing if self.sampled.past else extended

    def coarsened(self) -> "Process":
        """With each input only at its ends, at its mildest level, and at a gentle one on either side of that."""
        inputs = {}
        for name, mildest in zip(self.model.inputs, self.actions[0], strict=True):
            levels = np.array(self.task.inputs[name])
            wanted = mildest + np.outer([0, _GENTLE, 1], levels[[0, -1]] - mildest).reshape(-1, 1)
            inputs[name] = tuple(np.unique(levels[np.abs(levels - wanted).argmin(axis=1)]).tolist())
        return Process(self.model, replace(self.task, inputs=inputs))

    def with_states(self, key: str, values: dict[str, object]) -> "Process":
        """The same process with one key of some states filled in."""
        states = {name: replace(self.task.states[name], **{key: value}) for name, value in values.items()}  # type: ignore[arg-type]
        return Process(self.model, replace(self.task, states={**self.task.states, **states})) if states else self

    @cached_property
    def differencing(self) -> Floats:
        """The matrix that turns each past state into its difference from the next newer one."""
        return Program.compile(self._differences, self.sampled.variables)(np.eye(len(self._differences))).T

    @cached_property
    def _coordinate_program(self) -> Program:
        return fused_program(self.coordinates, self.sampled.variables)

    def _leaves(self, axes: tuple[Axis, ...]) -> list[Expr]:
        return [*(axis.leaf for axis in axes), *map(variable, self.model.inputs)]

    @cached_property
    def _hidden_axes(self) -> list[Axis]:
        """A hidden state's goal is its rest while the measured ones are at theirs. A grid is finest there."""
        count, axes = len(self.state_axes), []
        goals = [
            [
                axis.focus + side * axis.tolerance if side and axis.goal is not None else axis.focus
                for axis in self.state_axes
            ]
            for side in (0, 1)
        ]
        resting = self.sampled.at_rest(np.array(goals), self.actions[0])[:, count:].tolist()
        for name, rest, beside in zip(self.model.hidden, *resting, strict=False):
            if (state := self.task.states.get(name)) is None:
                raise SymplantError(f"the task's [states] lacks the hidden state {name!r}; add it with its range")
            low, high = state.range
            tolerance = abs(beside - rest) if abs(beside - rest) > 1e-6 * (high - low) else (high - low) / 20
            is_inside = abs(rest - (low + high) / 2) < 0.4 * (high - low)
            aimed = replace(state, goal=rest, tolerance=tolerance) if is_inside else state
            axes.append(Axis.of(name, aimed, 0.0))
        return axes

    def _past_axis(self, leaf: Expr) -> Axis:
        if leaf.name in self.model.inputs:
            levels = self.task.inputs[leaf.name]
            return Axis(f"{leaf.name}[k{leaf.shift}]", levels[0], levels[-1] if len(levels) > 1 else levels[0] + 1)
        own, change = self.state_axes[self.model.states.index(leaf.name)], self.task.states[leaf.name].change
        if change is None:
            raise SymplantError(f"states.{leaf.name} needs the key change, since the model looks at its past")
        name = f"change of {leaf.name}" + (f"[k{leaf.shift + 1}]" if leaf.shift < -1 else "")
        reach = min(change, own.period / 2) if own.period else change
        return Axis(name, -reach, reach, own.period, None if own.goal is None else 0.0, min(own.tolerance, reach / 10))
