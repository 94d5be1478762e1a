"""One step of a model from given states, and its derivatives."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError
from symplant.expr import number, variable
from symplant.expr.program import Program
from symplant.model.record import Record
from symplant.statespace.motion import stepper_of
from symplant.statespace.rest import hidden_at_rest

MAX_EXTENDED = 2_000


class Linearisation(NamedTuple):
    """Near (x0, u0), the next state or the rate is `value + A @ (x - x0) + B @ (u - u0)`."""

    A: Floats
    B: Floats
    value: Floats


def step_seconds(model: Record) -> float:
    """1 for a discrete model that has no clock."""
    if model.equations.continuous and model.dt is None:
        raise SymplantError("a step needs the time between samples; give this continuous model a dt, or take its rate")
    return model.dt or 1.0


def means_rate(model: Record, rate: bool | None) -> bool:
    """Left open, it is the rate only if the user declared the model continuous."""
    if rate and not model.equations.continuous:
        raise SymplantError("this model is discrete and has no rate; fit it with continuous=True")
    return model.is_declared_continuous and model.equations.continuous if rate is None else bool(rate)


@dataclass(frozen=True)
class Stepping:
    model: Record

    def step(self, state: ArrayLike, inputs: ArrayLike) -> Floats:
        state, inputs = np.asarray(state, np.float64), np.asarray(inputs, np.float64)
        if (state.shape, inputs.shape) == self._shapes_of_one_row:
            return _single_step(self.model, threading.get_ident())(state, inputs)
        size = len(self.model.equations.extended_state)
        if size > len(self.model.states) and state.shape[-1:] != (size,):
            names = ", ".join(map(str, self.model.equations.extended_state))
            raise SymplantError(
                "this model is not of order 1 in its measured states, so step takes all of its extended state: "
                f"{names}; use simulate or estimator, or fit with order=1"
            )
        return self._stepped(self.points(state, inputs).T).reshape(state.shape)

    def jacobians(self, state: ArrayLike, inputs: ArrayLike, rate: bool | None) -> tuple[Floats, Floats]:
        state, size = np.asarray(state, np.float64), len(self.model.equations.extended_state)
        points = self.points(state, np.asarray(inputs, np.float64))
        is_rate = means_rate(self.model, rate)
        slopes = np.moveaxis(self._rate.jacobian(points), -1, 0) if is_rate else self._step_jacobians(points.T)
        slopes = slopes[0] if state.ndim <= 1 and points.shape[1] == 1 else slopes
        return slopes[..., :size], slopes[..., size:]

    def linearize(self, state: ArrayLike, inputs: ArrayLike, rate: bool | None) -> Linearisation:
        point = self.points(np.asarray(state, np.float64), np.asarray(inputs, np.float64))
        if point.shape[1] != 1:
            raise SymplantError("linearize takes one state; jacobians takes many")
        size = len(self.model.equations.extended_state)
        value = self._rate(point)[:, 0] if means_rate(self.model, rate) else self._stepped(point.T.copy())[0]
        return Linearisation(*self.jacobians(point[:size, 0], point[size:, 0], rate), value)

    def points(self, state: Floats, inputs: Floats) -> Floats:
        """(extended state and inputs, rows). Beside measured states alone, the machine is at rest.

        A lone signal needs no axis of its own, and one row of inputs serves all.
        """
        model, extended = self.model, self.model.equations.extended_state
        if len(extended) > MAX_EXTENDED:
            raise SymplantError(
                f"{len(extended):,} states and past values are over the limit of {MAX_EXTENDED:,} for a Jacobian"
            )
        is_whole = state.shape[-1:] == (len(extended),)
        states = _rows("state", tuple(map(str, extended)) if is_whole else model.states, state)
        applied = _rows("inputs", model.inputs, inputs)
        if len(applied) not in (1, len(states)):
            raise SymplantError(f"there are {len(states)} rows of states and {len(applied)} rows of inputs")
        known = np.hstack([states, np.broadcast_to(applied, (len(states), len(model.inputs)))])
        if is_whole or len(extended) == len(model.states):
            return known.T
        system, usual = model.equations, model.filter_noise.usual
        hidden = hidden_at_rest(system, usual, states, known[:, len(model.states) :])
        names = system.states + system.inputs + system.hidden
        return np.hstack([known, hidden]).T[
            [*(names.index(leaf.name) for leaf in extended), *map(names.index, model.inputs)]
        ]

    def _stepped(self, rows: Floats) -> Floats:
        """The rows may be overwritten."""
        return stepper_of(self.model.numeric).step(self._with_next_inputs(rows), step_seconds(self.model))

    def _step_jacobians(self, rows: Floats) -> Floats:
        slopes = stepper_of(self.model.numeric).jacobians(self._with_next_inputs(rows), step_seconds(self.model))
        width = rows.shape[1]
        slopes[..., 2 * width - slopes.shape[2] : width] += slopes[..., width:]
        return slopes[..., :width]

    def _with_next_inputs(self, rows: Floats) -> Floats:
        """They are the present ones, which are held."""
        if self.model.equations.has_feedthrough:
            return np.ascontiguousarray(np.hstack([rows, rows[:, -len(self.model.inputs) :]]))
        return np.ascontiguousarray(rows)

    @cached_property
    def _shapes_of_one_row(self) -> tuple[tuple[int], tuple[int]]:
        return (len(self.model.equations.extended_state),), (len(self.model.inputs),)

    @cached_property
    def _rate(self) -> Program:
        system = self.model.numeric
        rates = system.rates() + [number(0)] * (len(system.extended_state) - len(system.signals))
        return Program.compile(rates, [*system.extended_state, *map(variable, system.inputs)])


@functools.lru_cache(maxsize=16)
def _single_step(model: Record, thread: int) -> Callable[[Floats, Floats], Floats]:
    """A loop that steps one row at a time would otherwise spend most of its time on looking up the stepper."""
    return stepper_of(model.numeric).single_step(step_seconds(model))


def _rows(role: str, names: tuple[str, ...], array: Floats) -> Floats:
    if array.shape[-1:] != (len(names),) and not (len(names) == 1 and array.ndim <= 1):
        raise SymplantError(f"{role} has the shape {array.shape}; each row needs {len(names)} values, for {names}")
    return array.reshape(-1, len(names)) if names else np.empty((1, 0))
