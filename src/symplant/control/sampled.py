"""A model as a controller sees it: a map from one extended state to the next, under the inputs that it chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.estimation.observer import Observer
from symplant.expr import Expr, variable
from symplant.model.model import Model
from symplant.statespace.motion import cheapest_scheme, stepper_of
from symplant.statespace.rest import hidden_at_rest
from symplant.statespace.schemes import Scheme
from symplant.statespace.system import System

_RUNS, _HOLD = 32, 3  # random runs, and the steps for which they hold each input


@dataclass(frozen=True, eq=False)
class Sampled:
    """An input that acts within its own row is chosen during the step before it."""

    model: Model

    def __post_init__(self) -> None:
        if self.model.equations.continuous and self.model.dt is None:
            raise SymplantError("control needs the time between samples; give this continuous model a dt")

    @property
    def system(self) -> System:
        return self.model.numeric.causal

    @property
    def seconds(self) -> float:
        """Of one step; 1 for a discrete model that has no clock."""
        return self.model.dt or 1.0

    @property
    def variables(self) -> list[Expr]:
        """The measured and the hidden states, then past states and past inputs, each signal from new to old."""
        return self.system.extended_state

    @property
    def past(self) -> list[Expr]:
        return self.variables[len(self.system.signals) :]

    @cached_property
    def successors(self) -> list[Expr]:
        """The variables one step on by the model's scheme, in terms of themselves and the inputs."""
        return self.system.next_extended(self.seconds)

    @cached_property
    def leaves(self) -> list[Expr]:
        return [*self.variables, *map(variable, self.model.inputs)]

    def at_rest(self, states: Floats, inputs: Floats) -> Floats:
        """The extended states of a machine that has been at these measured states, under these inputs, all along."""
        model = self.model
        applied = np.broadcast_to(inputs, (len(states), len(model.inputs)))
        hidden = hidden_at_rest(self.system, model.filter_noise.usual, states, applied)
        names = model.states + model.inputs + model.hidden
        return np.hstack([states, applied, hidden])[:, [names.index(leaf.name) for leaf in self.variables]]

    def step(self, extended: Floats, inputs: Floats) -> Floats:
        rows = np.ascontiguousarray(np.hstack([extended, inputs]), np.float64)
        return stepper_of(self.system).step(rows, self.seconds)

    def random_runs(self, start: Floats, ranges: Floats, steps: int) -> tuple[Floats, Floats]:
        """The variables (steps + 1, runs, variables) from one start, and the inputs, which change now and then."""
        low, high = ranges.T
        levels = np.random.default_rng(0).uniform(low, high, (steps // _HOLD + 1, _RUNS, len(ranges)))
        states, inputs = [np.tile(start[: len(self.variables)], (_RUNS, 1))], np.repeat(levels, _HOLD, axis=0)[:steps]
        for applied in inputs:
            states.append(self.step(states[-1], applied))
        return np.array(states), inputs

    def scheme(self, extended: Floats, inputs: Floats, allowed: Floats) -> Scheme:
        """The cheapest that keeps the error of each variable within its allowance at these points.

        A controller pays for each step of it at every sample. Only a written model has a least number of those.
        """
        system = self.system if self.model.noise is None else replace(self.system, scheme=Scheme())
        places = [system.signals.index(name) for name in system.dynamic]
        return cheapest_scheme(system, self.seconds, np.hstack([extended, inputs]), allowed[places])[0]


class StateFollower:
    """The extended states of some runs, from their measured states. Each machine has rested under `inputs` before.

    Hidden states come from the model's Kalman filter. Without any, the measurements are taken as they are.
    """

    def __init__(self, sampled: Sampled, inputs: Floats):
        self._sampled, self.last_inputs = sampled, inputs
        self._last: Floats | None = None
        self._observers: Sequence[Observer] = ()
        self._newer = [sampled.leaves.index(variable(leaf.name, leaf.shift + 1)) for leaf in sampled.past]

    def __call__(self, measured: Floats) -> Floats:
        """Set `last_inputs` to what was applied, one row for each run, before the next call."""
        sampled, model = self._sampled, self._sampled.model
        if model.hidden:
            arguments = sampled.system, model.filter_noise, sampled.seconds, model.periods
            self._observers = self._observers or [Observer(*arguments) for _ in measured]
            inputs = np.broadcast_to(self.last_inputs, (len(measured), len(model.inputs)))
            return np.array([observe(*own) for observe, *own in zip(self._observers, measured, inputs, strict=True)])
        if self._last is None:
            self._last = sampled.at_rest(measured, self.last_inputs)
        else:
            self._last = np.hstack([measured, np.hstack([self._last, self.last_inputs])[:, self._newer]])
        return self._last


def with_safe_roots(model: Model) -> Model:
    """Roots then give 0 and not NaN below zero, where an estimate or a plan may take an empty tank."""
    safe = model.equations.literal.with_safe_roots
    return (
        model if safe.right_sides == model.equations.literal.right_sides else replace(model, equations=safe, places={})
    )
