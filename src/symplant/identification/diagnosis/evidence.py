"""What the diagnosis works from: the finished model's filter, on enough of the log to stand for all of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.from_rest import from_rest
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort, Estimate, maximised
from symplant.estimation.settling import observed
from symplant.identification.cleaning.excerpts import excerpt
from symplant.statespace.system import System

_ROWS = 6_000
_CALM = 1e-12  # of the disturbances


@dataclass(frozen=True, eq=False)
class Evidence:
    system: System  # with its numbers written in
    noise: Noise
    whole: Data

    @cached_property
    def data(self) -> Data:
        return excerpt(self.whole, 0, _ROWS)

    @cached_property
    def filter(self) -> Filter:
        return self._estimate.filter

    @cached_property
    def _estimate(self) -> Estimate:
        return maximised(
            *from_rest(self.system, observed(self.system, self.data), self.noise), self.noise, Effort(0, 1.0)
        )

    @property
    def scale(self) -> float:
        """How many times more the whole log says than the rows that are filtered."""
        return len(self.whole) / len(self.data)

    @cached_property
    def courses(self) -> dict[str, Floats]:
        """Of the dynamic states as the filter sees them, and of the inputs."""
        states = zip(self.system.dynamic, self.filter.states.T, strict=False)
        return {
            name: _filled(values)
            for name, values in (*states, *zip(self.data.inputs, self.data.applied.T, strict=True))
        }

    def effect(self, name: str, instead: Floats | float) -> float:
        """How much worse, in -2 log likelihood, the model would predict from another course of an input."""
        worse = self._run(self._with_input(name, instead), self.noise, self._estimate.cost + len(self.data))
        return self.scale * float(np.sum(worse.innovations**2) - np.sum(self.filter.innovations**2))

    def effect_in_simulation(self, name: str, instead: Floats | float) -> float:
        """The same as the factor by which the squared errors of a simulation grow, in the signal where it is largest.

        A filter with next to no disturbances simulates a stable plant, and only just holds on to an unstable one.
        """
        spreads = dict(zip(self.data.states, np.nan_to_num(np.nanvar(self.data.measured, axis=0)), strict=True))
        sensor = {signal: self.noise.sensor[signal] + spread for signal, spread in spreads.items()}  # so no outliers
        process = {name: _CALM * variance for name, variance in self.noise.process.items()}
        calm = replace(self.noise, process=process, sensor=sensor)
        present, worse = (
            np.sum(self._run(data, calm).innovations ** 2, axis=0)
            for data in (self.data, self._with_input(name, instead))
        )
        return float(np.max(worse / np.maximum(present, 1e-300)))

    def duration(self, rows: float) -> str:
        """With its unit. Data without a clock has steps of 1."""
        unit = "row" + "s" * bool(rows != 1) if self.whole.dt == 1 and not self.system.continuous else "s"
        return f"{float(f'{rows * self.whole.dt:.3g}'):g} {unit}"

    def _with_input(self, name: str, course: Floats | float) -> Data:
        values = self.data.values.copy()
        values[:, self.data.names.index(name)] = course
        return replace(self.data, values=values)

    def _run(self, data: Data, noise: Noise, bar: float = math.inf) -> Filter:
        """Beyond the bar for its cost, the pass is left rough."""
        likelihood, point = from_rest(self.system, observed(self.system, data), noise, None, None, self.filter.is_stiff)
        likelihood.evaluate(point, bar)
        return likelihood.filter


def _filled(course: Floats) -> Floats:
    is_known = np.abs(course) < 1e100
    return np.where(is_known, course, course[is_known].mean() if is_known.any() else 0.0)
