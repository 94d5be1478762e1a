"""A step of the noise's variances towards the largest likelihood."""

from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.compiling import kernel
from symplant.estimation.lanes.filter import Filter
from symplant.realtime.kalman import OUTLIER

_LARGEST_FACTOR = 30.0  # by which a variance changes in one step
_UNFELT = 0.02  # of the cost: what a disturbance that is not there is left to add, so that it can still grow
_FELT = 1.0
_SWEEPS = 50


class NoiseStep(NamedTuple):
    variances: Floats
    gain: float  # that it promises


def noise_step(source: Filter, innovations: Floats, variances: Floats, floors: Floats) -> NoiseStep:
    """Fisher's scoring, with the average information of Gilmour, Thompson and Cullis (1995). A variance of 0 stays.

    The cost's derivative by a variance is the expected sum of squares of that noise's adjoint, less the one that is
    found. The expectation comes from random errors in the other lanes of the same backward pass.
    """
    dynamic, size = len(source.system.dynamic), len(source.scales)
    is_tuned = variances > 0
    lines = np.concatenate([np.arange(dynamic), np.arange(size, size + len(floors))])[is_tuned]
    adjoints, present = source.adjoints(innovations), variances[is_tuned]
    squares = adjoints.squares[lines] * present[:, None]
    found, expected = squares[:, 0] + 1e-40, squares[:, 1:].mean(axis=1) + 1e-40
    responses = source.responses(
        source.forcing(lines, lines, lines, adjoints.before, adjoints.after, size + len(floors))
    )
    flat = responses.reshape(-1, responses.shape[2])
    # In units of the present variances, and as it would be if the errors had the expected size.
    units = present * np.sqrt(expected / found)
    information = (flat.T @ flat)[lines][:, lines] * np.outer(units, units)
    if not np.isfinite(information).all():
        return NoiseStep(variances, 0.0)
    least = np.concatenate([np.zeros(dynamic), floors])[is_tuned] / present
    low = np.maximum(np.clip(_UNFELT / expected, 1 / _LARGEST_FACTOR, 1.0), least)
    high = np.maximum(np.clip(_FELT / expected, _LARGEST_FACTOR, _LARGEST_FACTOR**4), low)
    factors = np.clip(1.0, low, high)
    _descend(information, found - expected, low, high, factors)
    stepped = variances.copy()
    stepped[is_tuned] *= factors
    return NoiseStep(stepped, max(float((factors - 1) @ (found - expected - information @ (factors - 1) / 2)), 0.0))


def sensor_step(source: Filter, variances: Floats) -> Floats:
    """Each sensor gets the mean square of its errors, in which outliers count as no larger than their bound."""
    squares, counts = source.errors**2, np.maximum(source.segmentation.counts, 1)
    sensors = squares.sum(axis=0) / counts
    for _ in range(2):
        sensors = np.minimum(squares, OUTLIER**2 * sensors).sum(axis=0) / counts
    return np.append(variances[: -len(sensors)], np.maximum(sensors, source.data.least_variances))


def common_step(innovations: Floats, variances: Floats, floors: Floats) -> Floats:
    """One factor on all variances, which leaves the gains as they are, gives the errors their expected size."""
    stepped = variances * max(float(np.sum(innovations**2)) / max(int(np.count_nonzero(innovations)), 1), 1e-6)
    stepped[-len(floors) :] = np.maximum(stepped[-len(floors) :], floors)
    return stepped


def proportional_step(innovations: Floats, variances: Floats, floors: Floats) -> Floats:
    """Each sensor's errors get their expected size, and the disturbances the mean of those factors."""
    squares = np.sum(innovations**2, axis=0) / np.maximum(np.count_nonzero(innovations, axis=0), 1)
    sensors = variances[-len(floors) :]
    factors = np.maximum(np.maximum(squares, 1e-6) * sensors, floors) / sensors
    return np.append(variances[: -len(floors)] * np.exp(np.mean(np.log(factors))), factors * sensors)


@kernel
def _descend(information: Floats, pull: Floats, low: Floats, high: Floats, factors: Floats) -> None:
    """Minimise the quadratic model about factors of 1 within their bounds, one at a time.

    Every sweep lowers it, and a few sweeps hardly move along the many directions that the log leaves open.
    """
    for _ in range(_SWEEPS):
        for i in range(len(factors)):
            slope = pull[i]
            for j in range(len(factors)):
                slope -= information[i, j] * (factors[j] - 1)
            if information[i, i] > 1e-60:
                factors[i] = min(max(factors[i] + slope / information[i, i], low[i]), high[i])
