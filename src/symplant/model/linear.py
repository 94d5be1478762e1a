"""The plain linear model that stands beside a model which brings none of its own."""

import operator

import numpy as np

from symplant.estimation.data import Data
from symplant.expr import number, total, variable
from symplant.statespace.system import System

_MAX_ROWS = 50_000
_MAX_TAPS = 200


def linear_model(like: System, data: Data) -> System:
    """Least squares on one-step error, with every measured signal at each of the shifts that `like` uses."""
    count = len(like.states)
    shifts = [0] if like.continuous else sorted({0, *(leaf.shift for leaf in like.sampled.variables())}, reverse=True)
    taps = [variable(name, shift) for shift in shifts for name in (data.names if shift <= 0 else data.inputs)][
        :_MAX_TAPS
    ]
    starts = data.tile(like.history_rows, 1, 1 + len(data) // _MAX_ROWS)[0]
    rows = np.minimum(starts[:, None] + np.array([tap.shift for tap in taps]), len(data) - 1)
    regressors = np.column_stack(
        [data.values[rows, [data.names.index(tap.name) for tap in taps]], np.ones(len(starts))]
    )
    changes = data.measured[starts + 1] - data.measured[starts]
    if like.continuous:
        regressors[:, :count] += changes / 2
        changes /= data.steps[starts, None]
    known = ~np.isnan(regressors).any(axis=1) & ~np.isnan(changes).any(axis=1)
    sizes = np.maximum(np.abs(regressors[known]).max(axis=0, initial=0), 1e-300)
    weights = np.linalg.lstsq(regressors[known] / sizes, changes[known], rcond=1e-10)[0] / sizes[:, None]
    sides = [
        total([*[variable(state)] * (not like.continuous), *map(operator.mul, slopes, taps), number(offset)])
        for state, (*slopes, offset) in zip(like.states, weights.T.tolist(), strict=True)
    ]
    return System(like.states, like.inputs, tuple(sides), like.continuous, like.dt)
