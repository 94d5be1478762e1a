"""The last estimate of a model, on all rows, with what its filter and its error bars need."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import Constraints, bounds_of
from symplant.estimation.loads import with_loads
from symplant.estimation.noise import Noise
from symplant.estimation.optimiser import FINE, Effort, Estimate, Tuning, estimate
from symplant.estimation.precision import precision_of
from symplant.estimation.residuals import are_white
from symplant.estimation.settling import Final, Settling, observed
from symplant.estimation.warmup import warmup_rows, with_start_noise
from symplant.expr import variable
from symplant.identification.candidate import Candidate
from symplant.identification.cleaning.excerpts import excerpt
from symplant.identification.cleaning.surprises import plain_features, recurs
from symplant.identification.problem import Problem
from symplant.identification.result import Alternative
from symplant.priors.checking import PriorStatus
from symplant.priors.constrained_fit import REPAIRS, no_model
from symplant.realtime.kalman import OUTLIER
from symplant.statespace.numbers import named_for_terms, parametrised, written_in
from symplant.statespace.system import System

SLIPS = "slips"
_GROSS = 7.0  # standard deviations
_FINAL_CELLS = 4_000_000  # rows times the square of the states, up to which the constants see all rows


def on_all_rows(searched: Problem, data: Data, system: System, seed: int) -> Problem:
    if data is searched.data:
        return searched
    rows = max(_FINAL_CELLS // (len(system.extended_state) + 2) ** 2, len(searched.data))
    return replace(searched, data=excerpt(data, seed, rows))


def on_rows(candidate: Candidate, stride: int) -> Candidate:
    """For the log itself, after a search on every so many of its rows."""
    leaves = [leaf for leaf in candidate.system.variables() if leaf.shift]
    return replace(candidate.renamed({leaf: variable(leaf.name, leaf.shift * stride) for leaf in leaves}), offered={})


def settling_of(problem: Problem, system: System, jobs: int | None) -> Settling:
    """For estimates that keep to the problem's priors."""
    data, priors = observed(system, problem.data), problem.priors

    def constraints(system: System, noise: Noise) -> Constraints:
        if not priors.statements:
            return bounds_of(system)
        return priors.constraints(Candidate(system, noise), problem.units, False, data.measured.size)

    return Settling(data, constraints, jobs, 0) if problem.deadline.is_past() else Settling(data, constraints, jobs)


def settled(settling: Settling, system: System, noise: Noise, horizon: int | None, moves: bool = True) -> Final | None:
    """On the likelihood, or in simulation over a `horizon`. None if the system cannot be run, or meet the priors."""
    onset = settling.onset(system, noise)
    if horizon is None:
        found = settling.on_likelihood(system, onset) if moves else settling.held(system, onset, Tuning.NONE)
        if not found.cost < math.inf:
            return None
        return settling.with_slow_loads(found) if moves else Final(found, found)
    tracking = settling.held(system, onset, Tuning.ALL if moves else Tuning.NONE)
    if not (tracking.cost < math.inf and (found := settling.in_simulation(tracking, horizon, moves)).cost < math.inf):
        return None
    return settling.tracked(found, tracking) if moves else Final(found, tracking)


def alternative(final: Final, horizon: int, is_named: bool = False, mask: Bools | None = None) -> Alternative:
    """Unless the user named its constants, their values are written in. `mask` has the readings that they rest on."""
    found, noise = final.constants, with_start_noise(final.tracking)
    equations, places = (final.tracking.system, {}) if is_named else written_in(final.tracking.system)
    if not is_named:
        places = named_for_terms(equations, places)
        system = with_loads(parametrised(equations, places), final.loads, found.data.dt)
        found = estimate(system, found.data, found.onset, Effort(0, 1.0, accuracy=FINE))
    warmup = warmup_rows(equations, noise, found.data, horizon)
    return Alternative(
        equations, {}, noise, warmup, places, precision_of(found, mask) if found.cost < math.inf else None
    )


def finished(
    problem: Problem,
    estimated: Callable[[], Final | None],
    horizon: int,
    is_named: bool = False,
    mask: Bools | None = None,
) -> tuple[Final, Alternative, tuple[PriorStatus, ...]] | None:
    """Estimate again while a thorough check of the priors finds points that the estimate had not kept to."""
    for _ in range(REPAIRS + 1):
        if (final := estimated()) is None:
            return None
        chosen = alternative(final, horizon, is_named, mask)
        assert chosen.noise is not None
        outcome = problem.priors.check(chosen.equations.numeric, chosen.noise.usual)
        if not outcome.broken:
            return final, chosen, outcome.statuses
        problem.priors.counterexamples.append(outcome.counterexamples)
    raise no_model([], outcome.broken)


def hidden_ranges(found: Estimate) -> dict[str, tuple[float, float]]:
    return {
        name: (float(values.min()), float(values.max()))
        for name, values in zip(found.system.dynamic, found.filter.states.T, strict=False)
        if name in found.system.hidden and np.all(np.abs(values) < 1e100)
    }


def slips(data: Data, errors: Floats, innovations: Floats) -> Ints:
    """Rows at which the machine is suddenly elsewhere and stays there, as after a repeated row or an unmarked join.

    They are no larger than ordinary steps, so they show only beside a model that explains the rest of the log.
    """
    are_outliers = np.abs(innovations) > 0.999 * OUTLIER
    if not are_outliers.any() or not are_white(innovations):
        return np.zeros(0, np.int64)
    errors, found = np.nan_to_num(errors, posinf=0.0), []
    periods = np.array([data.periods.get(name, 0.0) for name in data.names])
    for column, is_outlier, is_scored in zip(errors.T, are_outliers.T, innovations.T != 0, strict=True):
        is_gross = is_outlier & (
            np.abs(column) > _GROSS * max(1.5 * np.median(np.abs(column[is_scored])), 1e-9 * np.abs(column).max())
        )
        rows = np.flatnonzero(is_gross[1:-1] & ~is_gross[:-2] & is_gross[2:] & (column[1:-1] * column[2:] > 0)) + 1
        found.append(
            rows[
                ~recurs(plain_features(data.values[:, :-1].T, periods), column, is_scored & ~np.roll(is_gross, 1), rows)
            ]
        )
    return np.unique(np.concatenate(found))
