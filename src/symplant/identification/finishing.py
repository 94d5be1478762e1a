"""The last estimate of a model, on all rows, with what its filter and its error bars need."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.workers import alongside
from symplant.estimation.data import Data
from symplant.estimation.from_rest import smoothed_onset
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.loads import with_loads
from symplant.estimation.optimiser import FINE, Effort, Estimate, estimate
from symplant.estimation.precision import Precision, precision_of
from symplant.estimation.residuals import are_white, has_converged
from symplant.estimation.settling import observed, settled, with_tuned_noise
from symplant.estimation.warmup import warmup_rows, with_start_noise
from symplant.expr import Expr, variable
from symplant.identification.candidate import Candidate
from symplant.identification.cleaning.excerpts import excerpt
from symplant.identification.cleaning.surprises import plain_features, recurs
from symplant.identification.criterion import Criterion
from symplant.identification.problem import ROUGH, Fit, Problem, with_large_errors
from symplant.identification.result import Alternative
from symplant.realtime.kalman import OUTLIER
from symplant.statespace.numbers import named_for_terms, parametrised, written_in
from symplant.statespace.system import System

SLIPS = "slips"
_STEPS, _IN_SIMULATION, _MANY_ROWS = 30, Effort(10, 0.1), 20_000
_GROSS = 7.0  # standard deviations
_FINAL_CELLS = 4_000_000  # rows times the square of the states, up to which the constants see all rows


def on_all_rows(searched: Problem, data: Data, system: System, seed: int) -> Problem:
    if data is searched.data:
        return searched
    rows = max(_FINAL_CELLS // (len(system.extended_state) + 2) ** 2, len(searched.data))
    return replace(searched, data=excerpt(data, seed, rows))


def on_rows(candidate: Candidate, stride: int) -> Candidate:
    """For the log itself, after a search on every so many of its rows."""
    template = candidate.template

    def spread_out(name: str, side: Expr) -> Expr:
        """The samples on either side of the instant that an equation speaks of stay its neighbours."""
        earliest = -1 if name in template.outputs else 0
        leaves = (leaf for leaf in side.variables() if leaf.shift < earliest)
        return side.substitute({leaf: variable(leaf.name, leaf.shift * stride) for leaf in leaves})

    sides = tuple(map(spread_out, template.signals, template.right_sides))
    return replace(candidate.with_template(right_sides=sides), offered={})


class Final(NamedTuple):
    tracking: Estimate  # with the model's constants, and the noise for its filter
    precision: Callable[[System], Precision | None]  # of the same equations, whatever their parameters are
    has_converged: bool = True
    is_white: bool = False  # of the errors that the constants were estimated on


def on_likelihood(
    problem: Problem,
    candidate: Candidate,
    jobs: int | None,
    may_have_loads: bool = True,
    earlier: Estimate | None = None,
) -> Final | None:
    """None if it cannot be run, or cannot meet the priors. An `earlier` estimate on the same rows gives the starts."""
    system, data, priors = candidate.system, observed(candidate.system, problem.data), problem.priors
    constraints = (
        priors.constraints(candidate, problem.units, False, data.measured.size)
        if priors.statements
        else bounds_of(system)
    )
    if earlier is not None and np.array_equal(earlier.data.follows, data.follows):
        onset = earlier.onset
    else:
        onset = smoothed_onset(system, data, candidate.noise, candidate.trail)
    if (outcome := settled(system, data, onset, constraints, _steps(problem), jobs, may_have_loads)) is None:
        return None
    found, tracking, loads = outcome

    def precision(same: System) -> Precision | None:
        if same is tracking.system:
            return precision_of(found)
        again = estimate(with_loads(same, loads, data.dt), data, found.onset, Effort(0, 1.0, accuracy=FINE))
        return precision_of(again) if again.cost < math.inf else None

    return Final(tracking, precision, has_converged(found), are_white(found.filter.innovations))


def as_fitted(problem: Problem, fit: Fit, criterion: Criterion) -> Final:
    """With the constants and the noise as they are."""

    def precision(same: System) -> Precision | None:
        again = problem.as_it_is(replace(fit.candidate, template=same), criterion)
        return precision_of(again.estimate, again.predictions) if again else None

    return Final(fit.estimate, precision)


def in_simulation(
    problem: Problem, candidate: Candidate, criterion: Criterion, jobs: int | None, keeps_constants: bool = False
) -> Final | None:
    """On the errors of windows or of a slow filter. The candidate's noise is that of its ordinary filter."""
    effort = _IN_SIMULATION if len(problem.data) < _MANY_ROWS else ROUGH
    start = with_large_errors(candidate, problem.data) if criterion.memory else candidate
    if keeps_constants:
        fit = problem.with_noise_alone(start, criterion, ROUGH)
    else:
        fit = problem.fit(start, criterion, effort if _steps(problem) else Effort(1, np.inf))
    if fit is None:
        return None
    system, final = fit.estimate.system, as_fitted(problem, fit, criterion)
    onset = fit.estimate.onset._replace(noise=candidate.noise, covariances=None)
    tracking = with_tuned_noise(system, observed(system, problem.data), onset, _steps(problem), jobs)
    return final._replace(tracking=tracking) if tracking.cost < math.inf else final


def _steps(problem: Problem) -> int:
    return 0 if problem.deadline.is_past() else _STEPS


def alternative(final: Final, horizon: int, is_named: bool = False, jobs: int | None = 1) -> Alternative:
    """Unless the user named its constants, their values are written in."""
    system, noise = final.tracking.system, with_start_noise(final.tracking)
    equations, places = (system, {}) if is_named else written_in(system)
    places = named_for_terms(equations, places)
    precision, warmup = alongside(
        lambda: final.precision(system if is_named else parametrised(equations, places)),
        lambda: warmup_rows(final.tracking, noise, horizon),
        jobs,
    )
    return Alternative(equations, {}, noise, warmup, places, precision)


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
