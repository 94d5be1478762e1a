"""What a Kalman filter has to know of a system beside its equations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data, trimmed_mean
from symplant.statespace.system import System


@dataclass(frozen=True)
class Noise:
    """Variances by name, and the point about which a start is worked out."""

    process: Mapping[str, float]  # of each dynamic state's disturbance, for each second or each step
    sensor: Mapping[str, float]
    start: Mapping[str, float]  # of each dynamic state about its rest, before any measurement
    usual: Mapping[str, float]  # a typical value of each signal and input

    @classmethod
    def of(cls, data: Data, continuous: bool) -> "Noise":
        """For measured states of which nothing is known. All their movement then counts as disturbance, so a first
        estimate is nearly plain regression and has no local minima."""
        process, sensor, start, floors = {}, {}, {}, data.least_variances
        for name, column, floor in zip(data.states, data.measured.T, floors, strict=True):
            rows = np.flatnonzero(np.isfinite(column))
            joined = np.diff(data.extent(rows)[0]) == 0
            steps = np.where(joined, np.diff(column[rows]), np.nan)
            elapsed = np.diff(np.cumsum(data.steps)[rows] if continuous else rows)
            # White noise has 70 times its variance in its fourth differences, in which a smooth course has little.
            sensor[name] = max(trimmed_mean(np.diff(steps, 3) ** 2) / 70, floor)
            moved = max(trimmed_mean(steps**2) - 2 * sensor[name], trimmed_mean(steps**2) / 10, floor)
            process[name] = moved / (float(np.median(elapsed)) if len(elapsed) else 1.0)
            start[name] = max(float(np.nanvar(column)), floor) * 100
        return cls(
            process, sensor, start, dict(zip(data.names, np.nanmean(data.values, axis=0).tolist(), strict=False))
        )

    @classmethod
    def unknown(cls, system: System, dt: float) -> "Noise":
        """For equations that were never fitted. They count as nearly exact, and no reading counts as an outlier."""
        process = dict.fromkeys(system.dynamic, 1e8 / (dt if system.continuous else 1.0))
        usual = dict.fromkeys(system.signals + system.inputs, 1.0)
        return cls(process, dict.fromkeys(system.states, 1e12), dict.fromkeys(system.signals, 1e20), usual)

    def with_state(self, name: str, process: float, start: float, usual: float = 0.0) -> "Noise":
        return replace(
            self,
            process={**self.process, name: process},
            start={**self.start, name: start},
            usual={**self.usual, name: usual},
        )

    def variances(self, system: System) -> Floats:
        """Those of the disturbances, and then of the sensors."""
        return np.array(
            [*(self.process[name] for name in system.dynamic), *(self.sensor[name] for name in system.states)]
        )

    def with_variances(self, system: System, variances: Floats) -> "Noise":
        process = dict(zip(system.dynamic, variances.tolist(), strict=False))
        return replace(
            self, process=process, sensor=dict(zip(system.states, variances[len(process) :].tolist(), strict=True))
        )
