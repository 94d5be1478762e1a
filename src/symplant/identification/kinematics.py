"""Which measured states are the rates of others."""

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import Effort
from symplant.estimation.smoothing import smoothed_states
from symplant.identification.candidate import Candidate
from symplant.identification.problem import Problem
from symplant.identification.states import with_slope
from symplant.statespace.system import System

# Rows over which a position's change is compared with the integral of a speed: the fewest at which noise averages out.
_SPANS = (8, 32, 128)
UNEXPLAINED = 0.05  # of that change's variance
_SLOPE_ROWS = 4.0
_NOISE_ONLY = Effort(6, 2.0)


def smoothed(problem: Problem, name: str) -> Floats:
    """A state's course without its noise and its gaps, from a model of nothing but a wandering slope."""
    data = problem.data.with_roles((name,), ())
    start = Candidate.empty(System((name,), (), (), True), Noise.of(data, True))
    alone = Problem(data, problem.library, {}, deadline=problem.deadline)
    sloped = with_slope(start, name, _SLOPE_ROWS, start.noise.process[name] / data.dt, data)
    if (fit := alone.fit(sloped, alone.likelihood, _NOISE_ONLY)) is None:
        return np.nan_to_num(data.measured[:, 0])
    return smoothed_states(fit.estimate)[:, 0]


def kinematic_pairs(data: Data, courses: Floats) -> dict[str, str]:
    """The states whose rate is another state, and that other one."""
    areas = (courses + np.roll(courses, -1, axis=0)) / 2 * data.steps[:, None]
    integrals, pairs = np.cumsum(areas, axis=0) - areas, {}
    sensor = Noise.of(data.with_measured(courses), True).sensor
    for name, course in zip(data.states, courses.T, strict=True):
        for span in _SPANS:
            rows = np.flatnonzero(np.arange(len(data)) + span <= data.row_extents[1])
            moved = course[rows + span] - course[rows]
            allowed = UNEXPLAINED * np.sum((moved - np.sum(moved) / max(len(moved), 1)) ** 2)
            left = np.sum((integrals[rows + span] - integrals[rows] - moved[:, None]) ** 2, axis=0)
            if left.min() < allowed:
                pairs[name] = data.states[int(np.argmin(left))]
            if name in pairs or 4 * sensor[name] * len(rows) < allowed:
                break
    return {name: speed for name, speed in pairs.items() if speed not in pairs}
