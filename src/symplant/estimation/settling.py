"""The last estimate of a model's constants, on the likelihood or on its errors in simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import Bounds, Constraints
from symplant.estimation.likelihood import set_up
from symplant.estimation.loads import Loads, disturbed_states, loaded_onset, with_loads
from symplant.estimation.noise import Noise
from symplant.estimation.onsets import Onset, tracked_onset
from symplant.estimation.optimiser import FINE, Effort, Estimate, Tuning, estimate, maximised
from symplant.estimation.residuals import FAINT, disturbed_share, lasting
from symplant.estimation.steps import Damped, Steps
from symplant.statespace.system import System

_STEPS = 30
_TOLERANCE = 0.03  # of the cost, which is a sixth of a standard error
_LOAD_SHARES = (1 / 4, 1 / 16, 1 / 64)  # of a recording: the time constants that are tried
_FOR_LOADS, _LEEWAY = 4.0, 2.0  # of the cost: what they have to gain, and what quicker ones have to gain beyond that
_EXACT, _FINEST = (
    1e-3,
    1e-4,
)  # the mean square of the innovations of a log without noise; the integrator's accuracy then
_BY_CHANCE = 0.01  # how often a right model is taken for a wrong one


def observed(system: System, data: Data) -> Data:
    """The log with only the readings that can be predicted, and that tell of the noise.

    A missing input ends a recording. The first readings of each answer to inputs from before it, if there is a dead
    time. Where those are most of the readings, the machine is taken to have rested.
    """
    data = replace(data.driven, mask=None) if data.mask is not None or np.isnan(data.applied).any() else data
    is_known = data.shifted_rows(-system.waiting_rows) >= data.row_extents[0]
    waits = system.waiting_rows > 0 and is_known.mean() > 0.5
    is_kept, data = data.is_new & (is_known | (not waits)), data.begun_again(-system.waiting_rows * waits)
    return data if is_kept.all() else data.with_measured(np.where(is_kept[:, None], data.measured, np.nan))


class Final(NamedTuple):
    constants: Estimate
    tracking: Estimate  # of the plain system with the same constants, and the noise of the largest likelihood
    loads: Loads = MappingProxyType({})  # that the system of the constants has


@dataclass(frozen=True)
class Settling:
    data: Data  # as `observed` gives it
    constraints: Callable[[System, Noise], Constraints]
    jobs: int | None = 1
    steps: int = _STEPS

    def onset(self, system: System, noise: Noise) -> Onset:
        return tracked_onset(system, self.data, noise)

    def on_likelihood(self, system: System, onset: Onset) -> Estimate:
        return self._estimate(system, onset, Tuning.ALL)

    def in_simulation(self, tracking: Estimate, horizon: int, moves: bool = True) -> Estimate:
        """The constants that simulate best over about so many rows, which a wrong model's likelihood does not give.

        The disturbances of `tracking` are divided by the horizon, and each sensor is as poor as the errors that are
        then left. A drifting state is corrected by about one part in the horizon at each row, and one that settles
        sooner by itself is left to do so.
        """
        process = {name: variance / horizon for name, variance in tracking.noise.process.items()}
        sensor = {name: tracking.deviations[place] ** 2 * horizon for place, name in enumerate(self.data.states)}
        onset = tracking.onset.with_noise(process=process, sensor=sensor)
        held = self.held(tracking.system, onset, Tuning.SENSORS)
        return self._estimate(held.system, held.onset, Tuning.SENSORS) if moves and held.cost < math.inf else held

    def held(self, system: System, onset: Onset, tuning: Tuning) -> Estimate:
        """With the constants as they are."""
        values = np.array(system.values)
        effort = Effort(self.steps if tuning is not Tuning.NONE else 0, 1.0, tuning, FINE, jobs=self.jobs)
        return estimate(system, self.data, onset, effort, Damped(Bounds(values, values)))

    def with_slow_loads(self, tracking: Estimate) -> Final:
        """Where the log shows loads, the constants are those that are found beside them."""
        best, states, firsts = Final(tracking, tracking), disturbed_states(tracking), self.data.stretches[0]
        if disturbed_share(tracking) < FAINT or not self.steps:
            return best
        bar = tracking.cost - _FOR_LOADS - 2 * len(firsts) * len(states)  # each has a start in every recording
        for share in _LOAD_SHARES:
            loads = dict.fromkeys(states, max(share * len(self.data) / len(firsts), 1.0))
            system, onset = with_loads(tracking.system, loads, self.data.dt), loaded_onset(tracking, loads)
            steps = Damped(self.constraints(tracking.system, tracking.noise))
            if (
                not (found := estimate(system, self.data, onset, Effort(self.steps, 1.0, jobs=self.jobs), steps)).cost
                < bar
            ):
                break
            best, bar = Final(found, tracking, loads), found.cost - _LEEWAY
        if not best.loads:
            return best
        effort, steps = (
            Effort(self.steps, _TOLERANCE, Tuning.NONE, FINE, True, self.jobs),
            Damped(self.constraints(tracking.system, tracking.noise)),
        )
        found = estimate(best.constants.system, self.data, best.constants.onset, effort, steps)
        return self.tracked(found, tracking, best.loads) if found.cost < math.inf else Final(tracking, tracking)

    def tracked(self, found: Estimate, earlier: Estimate, loads: Loads = MappingProxyType({})) -> Final:
        """With the noise that suits its constants. `earlier` had other values, and no loads."""
        tracking = self.held(earlier.system.with_values(found.system.values), earlier.onset, Tuning.ALL)
        return Final(found, tracking, loads) if tracking.cost < math.inf else Final(earlier, earlier)

    def better_in_simulation(self, tracking: Estimate, horizon: int) -> Estimate | None:
        """If the equations are right, both criteria lead to the same constants but for chance (Hausman, 1978)."""
        before = self.in_simulation(tracking, horizon, moves=False)
        if not before.cost < math.inf or (count := sum(not each.is_fixed for each in before.system.parameters)) == 0:
            return None
        after = self._estimate(before.system, before.onset, Tuning.SENSORS)
        if not after.cost < math.inf:
            return None
        old, new = (np.sum(each.filter.errors**2, axis=0) + self.data.least_variances for each in (before, after))
        independent = before.filter.segmentation.counts / lasting(before.filter.innovations)
        return after if independent @ np.log(old / new) > chdtri(count, _BY_CHANCE) else None

    def _estimate(self, system: System, onset: Onset, tuning: Tuning) -> Estimate:
        steps: Steps = Damped(self.constraints(system, onset.noise))
        effort = Effort(self.steps, _TOLERANCE, tuning, FINE, True, self.jobs)
        found = estimate(system, self.data, onset, effort, steps)
        if not (system.continuous and found.cost < math.inf and np.mean(found.filter.innovations**2) < _EXACT):
            return found
        # The errors are far below the least noise, so they may be nothing but the integrator's.
        likelihood, point = set_up(found.system, self.data, found.onset, _FINEST, self.jobs)
        likelihood.filter.may_be_stiff = found.filter.is_stiff
        finer = maximised(likelihood, point, found.noise, effort._replace(tuning=Tuning.NONE), steps)
        return finer if finer.cost < math.inf else found
