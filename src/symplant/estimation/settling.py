"""The last estimate of a model's constants, on the likelihood, with its starts and with any slow loads."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import Bounds, Constraints
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.likelihood import Likelihood
from symplant.estimation.loads import Loads, disturbed_states, loaded_onset, with_loads
from symplant.estimation.onsets import Onset
from symplant.estimation.optimiser import FINE, Effort, Estimate, Tuning, estimate, maximised
from symplant.estimation.residuals import FAINT, disturbed_share
from symplant.estimation.steps import Damped
from symplant.statespace.system import System

_STEPS_WITH_LOADS = 10
_TOLERANCE = 0.03  # of the cost, which is a sixth of a standard error
_LOAD_SHARES = (1 / 4, 1 / 16, 1 / 64)  # of a recording: the time constants that are tried
_FOR_LOADS, _LEEWAY = 4.0, 2.0  # of the cost: what they have to gain, and what quicker ones have to gain beyond that
_REFINEMENT, _MOST_REFINEMENTS = 100.0, 2  # of the integrator's tolerance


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


class Settled(NamedTuple):
    constants: Estimate
    tracking: Estimate  # of the plain system with the same constants, and the noise of the largest likelihood
    loads: Loads  # that the system of the constants has


def settled(
    system: System,
    data: Data,
    onset: Onset,
    constraints: Constraints,
    steps: int,
    jobs: int | None,
    may_have_loads: bool,
) -> Settled | None:
    """None if the system cannot be run, or cannot meet the constraints."""
    effort = Effort(steps, _TOLERANCE, Tuning.ALL, FINE, finds_root=True, jobs=jobs)
    found = estimate(system, data, onset, effort, Damped(constraints))
    if not found.cost < math.inf:
        return None
    if system.continuous and steps:
        found = _well_integrated(found, effort)
    if steps and may_have_loads and disturbed_share(found) > FAINT:
        return _beside_loads(found, constraints, effort) or Settled(found, found, {})
    return Settled(found, found, {})


def _well_integrated(found: Estimate, effort: Effort) -> Estimate:
    """Estimated again with shorter steps, while those move the predictions by more than a standard error.

    The integrator bounds the error of each step. In a mode that is hardly damped, or in a log without noise, so little
    still adds up to more than the log leaves open.
    """
    for _ in range(_MOST_REFINEMENTS):
        source, coarse = found.filter, found.likelihood
        finer = Filter(found.system, found.data, source.scales, effort.jobs, source.is_stiff, may_hurry=False)
        likelihood = Likelihood(finer, coarse.starts, coarse.tolerances / _REFINEMENT)
        cost, point = likelihood.evaluate(found.point)
        variance = min(float(np.mean(source.innovations**2)), 1.0)
        if not cost < math.inf or np.sum((finer.innovations - source.innovations) ** 2) < variance:
            break
        if not (again := maximised(likelihood, point, found.noise, effort, found.steps)).cost < math.inf:
            break
        found = again
    return found


def with_tuned_noise(system: System, data: Data, onset: Onset, steps: int, jobs: int | None) -> Estimate:
    """The constants stay as they are."""
    values = np.array(system.values)
    return estimate(system, data, onset, Effort(steps, 1.0, jobs=jobs), Damped(Bounds(values, values)))


def _beside_loads(plain: Estimate, constraints: Constraints, effort: Effort) -> Settled | None:
    """None if the log shows no slow load."""
    data, states, recordings = plain.data, disturbed_states(plain), len(plain.data.stretches[0])
    best, bar = None, plain.cost - _FOR_LOADS - 2 * recordings * len(states)  # each has a start in every recording
    rough = Effort(_STEPS_WITH_LOADS, 1.0, jobs=effort.jobs, may_be_far=False)
    for share in _LOAD_SHARES:
        loads = dict.fromkeys(states, max(share * len(data) / recordings, 1.0))
        found = estimate(
            with_loads(plain.system, loads, data.dt), data, loaded_onset(plain, loads), rough, Damped(constraints)
        )
        if not found.cost < bar:
            break
        best, bar = Settled(found, plain, loads), found.cost - _LEEWAY
    if best is None:
        return None
    found = estimate(
        best.constants.system, data, best.constants.onset, effort._replace(tuning=Tuning.NONE), Damped(constraints)
    )
    tracking = with_tuned_noise(
        plain.system.with_values(found.system.values), data, plain.onset, effort.steps, effort.jobs
    )
    return Settled(found, tracking, best.loads) if max(found.cost, tracking.cost) < math.inf else None
