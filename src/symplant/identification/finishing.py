"""The last estimate of a model, on all rows, with what its filter and its error bars need."""

from dataclasses import replace

import numpy as np

from symplant.base.arrays import Ints
from symplant.estimation.estimate import Effort
from symplant.estimation.filtering import Filter
from symplant.estimation.noise import Noise
from symplant.estimation.precision import Precision, precision_of
from symplant.expr import variable
from symplant.identification.candidate import Candidate
from symplant.identification.cleaning.surprises import plain_features, recurs
from symplant.identification.problem import Fit, Problem
from symplant.identification.result import Alternative
from symplant.statespace.numbers import named_for_terms, parametrised, written_in
from symplant.statespace.rest import rest_map
from symplant.statespace.schemes import MAX_SUBSTEPS
from symplant.statespace.system import System

_LONGEST_WARMUP = 30  # rows
_KNOWN = 1e-3  # of a hidden state's variance at a start: what may be left of it after the warm-up
_GROSS = 7.0  # standard deviations
_NOISE_ONLY = Effort(8, 1.0)


def on_rows(candidate: Candidate, stride: int) -> Candidate:
    """For the log itself, after a search on every so many of its rows."""
    leaves = [leaf for leaf in candidate.system.variables() if leaf.shift]
    return replace(candidate.renamed({leaf: variable(leaf.name, leaf.shift * stride) for leaf in leaves}), offered={})


def with_start_noise(problem: Problem, fit: Fit) -> tuple[Noise, int]:
    """The noise, with each hidden state's spread about its rest as the log shows it; and the rows of a warm-up."""
    system, noise, data = fit.estimate.system, fit.estimate.noise, problem.data
    if not system.hidden:
        return noise, 1
    source = Filter(system, problem.likelihood.visits, smooths=True)
    source.run(np.array(system.values), noise)
    states = source.smoothed_states()
    courses = np.array([states[variable(name)] for name in system.hidden])
    usual = {**noise.usual, **dict(zip(system.hidden, np.nan_to_num(np.mean(courses, axis=1)).tolist(), strict=True))}
    resting = rest_map(system, usual, reads_outputs=False) @ np.vstack([np.ones(len(data)), data.values[:, :-1].T])
    spreads = np.nan_to_num(np.nanmean((courses - resting) ** 2, axis=1) + _KNOWN * np.var(courses, axis=1), posinf=0.0)
    start = {name: own or noise.start[name] for name, own in zip(system.hidden, spreads.tolist(), strict=True)}
    firsts, lasts = data.stretches
    rows = firsts[np.argmax(lasts - firsts)] + np.arange(max(min(_LONGEST_WARMUP, np.max(lasts - firsts) // 4), 1))
    places = [system.dynamic.index(name) for name in system.hidden]
    variances = source.tape.covariances[rows][:, places, places]
    is_known = np.all(variances <= np.maximum(2 * variances[-1], _KNOWN * np.var(courses, axis=1)), axis=1)
    return replace(noise, usual=usual, start={**noise.start, **start}), int(np.argmax(is_known)) + 1


def with_own_noise(problem: Problem, fit: Fit) -> Fit:
    """On the likelihood, with the constants as they are, however those were estimated."""
    system = fit.estimate.system
    frozen = Candidate(system.numeric, fit.estimate.noise)
    tuned = (
        Problem(problem.data, problem.library, problem.loops).fit(frozen, problem.likelihood, _NOISE_ONLY)
        if fit.estimate.filter.visits is not problem.likelihood.visits
        else None
    )
    return tuned or fit


def alternative(problem: Problem, fit: Fit, is_named: bool = False, is_chosen: bool = False) -> Alternative:
    """Unless the user named its constants, their values are written in."""
    system, source = fit.estimate.system, fit.estimate.filter
    noise, warmup = with_start_noise(problem, with_own_noise(problem, fit) if is_chosen else fit)
    equations, places = (system, {}) if is_named else written_in(system)
    places = named_for_terms(equations, places)
    precision = _precision(
        system if is_named else parametrised(equations, places), source, fit.estimate.noise, problem.data.dt
    )
    return Alternative(
        equations, {}, noise, warmup, places, precision if is_chosen else replace(precision, correlations=None)
    )


def _precision(system: System, like: Filter, noise: Noise, dt: float) -> Precision:
    """Finer steps keep the integrator's error from seeming to settle how a hidden state is scaled."""
    if system.hidden and system.continuous and len(like.schedule.rows) * system.substeps(dt) < 20_000:
        system = replace(system, longest_step=dt / min(4 * system.substeps(dt), MAX_SUBSTEPS))
    source = Filter(system, like.visits)
    source.coasting, source.weights = like.coasting, like.weights
    source.run(np.array(system.values), noise)
    return precision_of(source)


def slips(problem: Problem, fit: Fit) -> Ints:
    """Rows at which the machine is suddenly elsewhere and stays there, as after a repeated row or an unmarked join.

    They are no larger than ordinary steps, so they show only beside a model that explains the rest of the log.
    """
    source, data = fit.estimate.filter, problem.data
    if not fit.is_white or not fit.is_outlier.any():
        return np.zeros(0, np.int64)
    errors, found = np.nan_to_num(source.errors, posinf=0.0), []
    periods = np.array([data.periods.get(name, 0.0) for name in data.names])
    for own, is_outlier, is_scored in zip(errors.T, fit.is_outlier.T, source.schedule.is_scored.T, strict=True):
        is_gross = is_outlier & (
            np.abs(own) > _GROSS * max(1.5 * np.median(np.abs(own[is_scored])), 1e-9 * np.abs(own).max())
        )
        rows = np.flatnonzero(is_gross[1:-1] & ~is_gross[:-2] & is_gross[2:] & (own[1:-1] * own[2:] > 0)) + 1
        found.append(
            rows[~recurs(plain_features(data.values[:, :-1].T, periods), own, is_scored & ~np.roll(is_gross, 1), rows)]
        )
    return np.unique(np.concatenate(found))
