"""What an estimate's errors say of it."""

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.observer import readings_of
from symplant.estimation.optimiser import Estimate
from symplant.estimation.playback import Playback
from symplant.estimation.terms import evaluated
from symplant.expr import variable
from symplant.realtime.kalman import OUTLIER

FAINT = 0.01  # of the errors' variance: a smaller flaw is not worth pursuing, however many rows show it
LAGS, WHITE = 10, 35.0  # white errors pass that in their Box-Pierce statistic once in 8,000 times
_MOST_OUTLIERS = 0.04  # of the errors of a model that explains its log


def are_white(innovations: Floats) -> bool:
    """They are in standard deviations, with 0 where there is no reading."""
    for errors in innovations.T:
        errors = errors[errors != 0]
        is_outlier, count = np.abs(errors) > 0.999 * OUTLIER, max(len(errors), 1)
        errors = errors * ~is_outlier
        echoes = sum((errors[lag:] @ errors[:-lag]) ** 2 for lag in range(1, LAGS + 1)) / count
        if not echoes < WHITE + FAINT * count or np.count_nonzero(is_outlier) > _MOST_OUTLIERS * count:
            return False
    return True


def disturbed_share(found: Estimate) -> float:
    """The largest share of a signal's errors that the filter puts down to the state, and not to the sensor."""
    sensors, weights = found.point.variances[-len(found.system.states) :], found.filter.weights
    return float(np.max(1 - sensors * np.nanmedian(np.where(weights > 0, weights, np.nan), axis=0) ** 2))


def has_converged(found: Estimate) -> bool:
    """Whether one more step would move the constants by less than their standard errors, or gain next to nothing."""
    hessian, gradient, _ = found.linearisation.normal_equations()
    values, innovations = found.point.values, found.filter.innovations
    step = found.steps.propose(values, hessian, gradient)
    gain = 0.0 if step is None else 2 * gradient @ step.tangent - step.tangent @ hessian @ step.tangent
    return bool(gain < max(2 * len(values) * lasting(innovations).max(), FAINT * np.count_nonzero(innovations)))


def lasting(errors: Floats) -> Floats:
    """For each signal, how many of its errors count as one that is independent (Bartlett, 1946)."""
    covariances = np.fft.irfft(np.abs(np.fft.rfft(errors, 2 * len(errors), axis=0)) ** 2, axis=0)[: len(errors)]
    correlations = covariances / np.maximum(covariances[0], 1e-300)
    is_early = np.minimum.accumulate(correlations, axis=0) > 0
    return np.maximum(2 * np.sum(correlations**2 * is_early, axis=0) - 1, 1.0)


def free_run(found: Estimate) -> Floats:
    """(rows, signals): a simulation of each recording from its estimated start. It is NaN once it has diverged."""
    system, data, source = found.system, found.data, found.filter
    firsts, lasts = data.stretches
    run, limits = np.empty((len(data), len(system.signals))), np.full(len(system.signals), 1e50)
    simulation = Playback(system, found.noise, data).simulate(source.priors[firsts], firsts, lasts - firsts, limits)
    run[data.follows] = np.nan if np.any(simulation.failures >= 0) else simulation.signals
    signals = [*readings_of(system.sampled), *map(variable, system.hidden)]
    run[firsts] = evaluated(source, signals, source.priors)[:, firsts].T
    return run
