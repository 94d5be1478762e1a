"""What a Kalman filter has to know of a system beside its equations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data, trimmed_mean
from symplant.statespace.rest import start_map
from symplant.statespace.system import System

_GLANCES = 200


@dataclass(frozen=True)
class Noise:
    """Variances by name, and the point about which a start is worked out."""

    process: Mapping[str, float]  # of each dynamic state's disturbance, for each second or each step
    sensor: Mapping[str, float]
    start: Mapping[str, float]  # of each dynamic state about its rest, before any measurement
    usual: Mapping[str, float]  # a typical value of each signal and input
    # A hidden state that is too slow to reach its rest starts this share of the way there from its usual value.
    settling: Mapping[str, float] = field(default_factory=dict)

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

    def start_map(self, system: System) -> Floats:
        """The matrix from 1, the readings and the inputs to the state vector at the start of a recording."""
        starts = start_map(system, self.usual)
        for row, leaf in zip(starts, system.state_vector, strict=True):
            if (share := self.settling.get(leaf.name)) is not None:
                row *= share
                row[0] += (1 - share) * self.usual[leaf.name]
        return starts

    def with_settling(self, system: System, data: Data, spreads: Mapping[str, float]) -> "Noise":
        """`spreads` are the squared distances from their usual values within which the hidden states keep.

        A lag's regression on its rest has the slope var(lag)/var(rest). So one whose rest goes far beyond its range,
        as that of a battery's charge does, starts near its usual value whatever the first input is.
        """
        starts, stated, settling = start_map(system, self.usual), dict(system.starts), {}
        glances = data.values[:: 1 + len(data) // _GLANCES, :-1]
        glances = np.where(np.isfinite(glances), glances, [self.usual[name] for name in data.names])
        for row, leaf in zip(starts, system.state_vector, strict=True):
            if leaf.name in system.hidden and leaf.name not in stated:
                reach = float(np.mean((row[0] + glances @ row[1:] - self.usual[leaf.name]) ** 2))
                if reach > spreads[leaf.name]:
                    settling[leaf.name] = spreads[leaf.name] / reach
        return replace(self, settling=settling)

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
