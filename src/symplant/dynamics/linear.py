"""The plain linear model that every learnt one has to beat."""

from dataclasses import replace

import numpy as np

from symplant.dynamics.equations import Equations
from symplant.dynamics.track import Track, tile
from symplant.expr import number, total, variable

_MAX_ROWS = 50_000
_MAX_TAPS = 200


def linear_model(like: Equations, track: Track) -> Equations:
    """Least squares on one-step error, with every signal at each of the shifts that `like` uses."""
    names = like.states + like.inputs
    shifts = sorted({0, *(leaf.shift for leaf in like.variables())}, reverse=True)
    taps = [
        (column, shift) for shift in shifts for column in range(len(names)) if shift <= 0 or column >= len(like.states)
    ]
    taps = taps[:_MAX_TAPS]
    anchors, lengths = tile(track, like.history_rows, like.stride, 1 + len(track) // _MAX_ROWS)
    anchors = anchors[lengths == like.stride]
    lasts = track.extent(anchors)[1]
    tables = {shift: track.read(anchors + like.stride * shift, lasts, like.stride) for shift in {1, *shifts}}
    regressors = np.column_stack([*(tables[shift][:, column] for column, shift in taps), np.ones(len(anchors))])
    changes = (tables[1] - tables[0])[:, : len(like.states)]
    if like.continuous:
        regressors[:, : len(like.states)] += changes / 2
        changes /= tables[0][:, -1:]
    known = ~np.isnan(regressors).any(axis=1)
    sizes = np.maximum(np.abs(regressors[known]).max(axis=0, initial=0), 1e-300)
    weights = np.linalg.lstsq(regressors[known] / sizes, changes[known], rcond=1e-10)[0] / sizes[:, None]
    sides = []
    for state, (*slopes, offset) in zip(like.states, weights.T.tolist(), strict=True):
        terms = [slope * variable(names[column], shift) for slope, (column, shift) in zip(slopes, taps, strict=True)]
        sides.append(total([*[variable(state)] * (not like.continuous), *terms, number(offset)]))
    return replace(like, right_sides=tuple(sides))
