"""The best estimate of the state at each row from all rows, after the filter's last pass."""

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import padded_table
from symplant.estimation.optimiser import Estimate


def pushes_of(found: Estimate) -> dict[str, Floats]:
    """For each equation and row, half the cost's fall with a push on it: during the row's step, or on its reading."""
    source, system = found.filter, found.system
    adjoints, size, count = source.adjoints(source.innovations), len(source.scales), len(system.dynamic)
    of_states = (adjoints.before[:, :count] + adjoints.after[:, :count]) / source.shares.sum(axis=1, keepdims=True)
    pushes = dict(zip(system.dynamic, of_states.T, strict=True))
    return pushes | {name: adjoints.after[:, size + system.states.index(name)] for name in system.outputs}


def smoothed_states(found: Estimate) -> Floats:
    """(rows, n). The smoothed noises are their variances times the adjoints (Koopman, 1993), and the filter's error
    is its response to those. So no covariance has to be kept, and an unstable plant does no harm."""
    source, variances, dynamic = found.filter, found.point.variances, len(found.system.dynamic)
    adjoints, size = source.adjoints(source.innovations), len(source.scales)
    factors = np.concatenate([variances[:dynamic], np.zeros(size - dynamic), variances[dynamic:]])
    before, after = (padded_table(len(source.data), len(factors)) for _ in range(2))
    before[:, :size], after[:] = adjoints.before[:, :size] * factors[:size], adjoints.after * factors
    spreads = found.point.guess.covariances[source.segmentation.beginnings]
    starts = spreads @ adjoints.starts[source.data.stretches[0], :, None]
    lines = np.arange(len(factors))
    return (
        source.states
        + source.state_responses(source.forcing(lines, 0 * lines, lines, before, after, 1), starts)[:, :, 0]
    )
