"""What an experiment has to keep to, as the user gave it and checked."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.errors import SymplantError, check_count, check_positive, is_finite_number, shown, suggest
from symplant.logs.roles import checked_step
from symplant.model.model import Model

LEAST_ROWS, MAX_ROWS, MAX_DESIGNED_ROWS = 16, 1_000_000, 50_000
MAX_INPUTS = 100
_LARGEST = 1e60

Range = tuple[float, float]
Ranges = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Request:
    ranges: dict[str, Range]  # of every input, in the model's order
    rates: Floats  # the largest change of each input from one row to the next
    limits: dict[str, Range]  # of some states; an end may be infinite
    rows: int
    dt: float | None

    @classmethod
    def of(
        cls, model: Model | None, inputs: Ranges, limits: Ranges, rates: Ranges, rows: int, dt: float | None
    ) -> "Request":
        check_count("rows", rows, LEAST_ROWS, MAX_ROWS if model is None else MAX_DESIGNED_ROWS)
        dt = None if dt is None else checked_step(dt)
        if model is None:
            if limits:
                raise SymplantError("limits on states need a model that predicts them; without one, narrow the inputs")
            ranges = _ranges("inputs", inputs, None)
            if not 1 <= len(ranges) <= MAX_INPUTS:
                raise SymplantError(f"without a model, give the ranges of 1 to {MAX_INPUTS} inputs, such as u=-1:1")
        else:
            ranges, dt = _input_ranges(model, inputs), _step(model, dt)
        if all(low == high for low, high in ranges.values()):
            raise SymplantError("no input may move; give at least one a range, such as u=-1:1")
        fastest = _named("rates", rates, ranges)
        for name, rate in fastest.items():
            check_positive(f"the rate of {name}", rate)
        steps = np.array([fastest.get(name, math.inf) * (dt or 1.0) for name in ranges], float)
        return cls(
            ranges, steps, _ranges("limits", limits, model.equations.signals if model else None, True), int(rows), dt
        )

    @property
    def step(self) -> float:
        """1 without a clock."""
        return self.dt or 1.0

    @property
    def low(self) -> Floats:
        return np.array([low for low, _ in self.ranges.values()])

    @property
    def high(self) -> Floats:
        return np.array([high for _, high in self.ranges.values()])

    def followed(self, wanted: Floats, before: Floats) -> Floats:
        """Inputs (rows, inputs, signals) that follow the wanted ones as fast as they may, after the row `before`."""
        inputs = np.clip(wanted, self.low[:, None], self.high[:, None])
        if np.any(self.rates < self.high - self.low):
            last, rates = before, self.rates[:, None]
            for row in inputs:
                last = np.minimum(np.maximum(row, last - rates, out=row), last + rates, out=row)
        return inputs


def _step(model: Model, dt: float | None) -> float | None:
    if dt is not None and model.dt is not None and not math.isclose(dt, model.dt):
        raise SymplantError(f"the model has {model.dt:g} s between rows, so leave out dt")
    if model.equations.continuous and not (model.dt or dt):
        raise SymplantError("a continuous model needs the time between rows; give dt")
    return model.dt or dt


def _input_ranges(model: Model, inputs: Ranges) -> dict[str, Range]:
    """An input without a range keeps to what the machine has already been given."""
    if not model.inputs:
        raise SymplantError("this model has no inputs, so there is nothing to design; record it from other starts")
    given = _ranges("inputs", inputs, model.inputs)
    for name in model.inputs:
        if name not in given and name not in model.ranges:
            raise SymplantError(f"give {name} a range, such as {name}=-1:1, or one value to hold it at")
    return {name: given.get(name) or model.ranges[name] for name in model.inputs}


def _named(what: str, table: Ranges, known: Iterable[str] | None) -> dict[str, Any]:
    if not isinstance(table, Mapping | None):
        raise SymplantError(f"{what} are given by name, as in {{'u': ...}}, not as {shown(table)}")
    for name in table or ():
        if not isinstance(name, str) or not name.strip():
            raise SymplantError(f"{what}: {shown(name)} is not a name")
        if known is not None and name not in known:
            raise SymplantError(f"{what}: there is no {shown(name)} that could have one; {suggest(name, known)}")
    return dict(table or {})


def _ranges(what: str, table: Ranges, known: Iterable[str] | None, may_be_open: bool = False) -> dict[str, Range]:
    ranges = {}
    for name, given in _named(what, table, known).items():
        ends: Any = [given] * 2 if isinstance(given, numbers.Real) and not may_be_open else given
        ends = list(ends) if isinstance(ends, list | tuple | np.ndarray) and np.iterable(ends) else []
        if len(ends) == 2 and may_be_open:
            ends = [far if end is None else end for end, far in zip(ends, (-math.inf, math.inf), strict=True)]
        is_number = (
            abs(end) <= _LARGEST
            if is_finite_number(end)
            else may_be_open and isinstance(end, float) and math.isinf(end)
            for end in ends
        )
        if len(ends) != 2 or not all(is_number) or ends[0] > ends[1] or (may_be_open and ends[0] == ends[1]):
            raise SymplantError(
                f"{what}: {name} needs a low end and then a higher one, of a size up to {_LARGEST:g}, "
                f"not {shown(given)}"
            )
        ranges[name] = float(ends[0]), float(ends[1])
    return ranges
