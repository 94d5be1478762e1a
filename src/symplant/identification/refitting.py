"""The constants of equations that the user wrote: their first estimate, and the errors that they are best fitted on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symplant.estimation.data import Data
from symplant.estimation.guessing import guessed
from symplant.estimation.optimiser import Effort, Estimate
from symplant.estimation.predictions import Predictions
from symplant.estimation.residuals import lasting
from symplant.estimation.settling import observed
from symplant.expr import Expr, derivative
from symplant.identification.cleaning.excerpts import excerpt
from symplant.identification.problem import ROUGH, Fit
from symplant.identification.validation import Validation
from symplant.statespace.system import System

_GUESSED_ROWS = 3_000
_SLIGHT = 0.1  # of an input's gain: a change that shows no bias towards a controller


def first_estimate(system: System, data: Data, seed: int, jobs: int | None) -> Estimate | None:
    """On as many rows as it takes to tell the local minima apart."""
    return guessed(system, observed(system, excerpt(data, seed, _GUESSED_ROWS)), seed, jobs)


def better_in_simulation(validation: Validation, fit: Fit, is_white: bool) -> Fit | None:
    """The constants move on to the errors of windows only if that gains more than chance would.

    Under feedback a simulation can be biased towards the controller. That would show in the gains of the inputs,
    so there those may only move a little. `is_white` says that the errors are white beside a slow load.
    """
    problem, is_white = validation.problem, is_white or fit.is_white
    if fit.is_adequate or (problem.is_closed_loop and is_white):
        return None
    criterion = validation.criterion(replace(validation, problem=replace(problem, loops={})).horizon(fit))
    if (first := problem.fit(fit.candidate, criterion, Effort(1, criterion.horizon))) is None:
        return None
    criterion = criterion.weighted_like(first.predictions)
    final, before = problem.fit(first.candidate, criterion, ROUGH), problem.as_it_is(fit.candidate, criterion)
    if (
        final is None
        or before is None
        or (problem.is_closed_loop and not have_like_gains(fit, final, problem.controls))
    ):
        return None
    gain = _gain_in_simulation(before.predictions, final.predictions, is_white)
    return final if gain > (3 if is_white else 0.5) * len(fit.estimate.system.values) else None


def _gain_in_simulation(before: Predictions, after: Predictions, is_white: bool) -> float:
    """Of -2 log likelihood, on as many errors as are independent.

    Where the errors of one step are white, those of the windows may be a slow load's, which outlast a window.
    """
    assert before.windows is not None and after.variances is not None and after.weights is not None
    gain = float(np.nansum((before.errors**2 - after.errors**2) / after.variances * after.weights))
    if not is_white:
        return gain
    errors = np.nan_to_num(before.errors[np.unique(before.windows.rows, return_index=True)[1]], posinf=0.0)
    ratios = np.nansum(before.errors**2, axis=0) / np.maximum(np.nansum(after.errors**2, axis=0), 1e-300)
    return min(gain, float(np.count_nonzero(errors, axis=0) / lasting(errors) @ np.log(np.maximum(ratios, 1e-300))))


def have_like_gains(fit: Fit, other: Fit, inputs: Sequence[str]) -> bool:
    before, after = _input_gains(fit, inputs), _input_gains(other, inputs)
    return all(
        abs(after.get(key, 0.0) - before.get(key, 0.0)) <= _SLIGHT * abs(before.get(key, 0.0)) for key in before | after
    )


def _input_gains(fit: Fit, inputs: Sequence[str]) -> dict[tuple[str, Expr], float]:
    """The derivative of each equation by each input, in the mean along the log."""
    system = fit.estimate.system.sampled
    pairs = [(name, leaf) for name in system.signals for leaf in system[name].variables() if leaf.name in inputs]
    slopes = fit.predictions.evaluate([derivative(system[name], leaf) for name, leaf in pairs])
    return dict(zip(pairs, slopes.mean(axis=1).tolist(), strict=True))
