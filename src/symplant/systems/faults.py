"""Spoiling a simulated log as real sensors do."""

import numpy as np

from symplant.base.arrays import Bools
from symplant.logs import Log, wrap


def with_spikes(log: Log, share: float, seed: int = 0) -> tuple[Log, Bools]:
    """In `share` of the rows one state is off by 1 to 4 of its standard deviations. Also marks those cells."""
    random, states = np.random.default_rng((seed, 1)), log.states.copy()
    rows = np.flatnonzero(random.random(len(log)) < share)
    columns = random.integers(states.shape[1], size=len(rows))
    errors = random.choice([-1, 1], len(rows)) * random.uniform(1, 4, len(rows)) * states.std(axis=0)[columns]
    for column, name in enumerate(log.roles.states):
        own = columns == column
        if period := log.periods.get(name):
            errors[own] = np.sign(errors[own]) * random.uniform(0.1, 0.5, np.count_nonzero(own)) * period
        states[rows[own], column] += errors[own]
        if period:
            states[:, column] = wrap(states[:, column], period)
    spoilt = np.zeros(states.shape, bool)
    spoilt[rows, columns] = True
    return log.with_values(states), spoilt
