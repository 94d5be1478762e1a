"""Whether simulations stay bounded."""

import numpy as np

from symplant.dynamics.equations import Equations
from symplant.dynamics.prediction import Prediction, predict
from symplant.dynamics.track import Track, tile

_ESCAPED_SPANS = 5.0
_FREE_RUN_ROWS = 100_000
_STRESS, _STRESS_ROWS = 1.25, 30_000


def stays_bounded(equations: Equations, track: Track) -> bool:
    """Whether a free run over each stretch stays within a few times the range of the measurements."""
    prediction = _free_run(equations, track)
    measured = track.states[prediction.rows]
    if len(measured) == 0:
        return True
    spans = np.fmax.reduce(measured) - np.fmin.reduce(measured) + 1e-6 * np.fmax.reduce(np.abs(measured))
    return not prediction.divergences and not np.any(np.abs(prediction.states - measured) > _ESCAPED_SPANS * spans)


def bears_other_inputs(equations: Equations, track: Track) -> bool:
    """Whether it also stays finite when the inputs are a little larger, and come in other combinations."""
    values = track.values[:_STRESS_ROWS].copy()
    inputs = values[:, track.state_count : -1]
    for column, signal in enumerate(inputs.T):
        known = ~np.isnan(signal)
        moved = np.roll(signal[known], (column + 1) * np.count_nonzero(known) // (len(inputs.T) + 2))
        signal[known] = moved.mean() + _STRESS * (moved - moved.mean()) if len(moved) else 0.0
    return not _free_run(equations, Track(values, track.follows[:_STRESS_ROWS], track.state_count)).divergences


def _free_run(equations: Equations, track: Track) -> Prediction:
    anchors, lengths = tile(track, equations.history_rows, _FREE_RUN_ROWS)
    usable = np.flatnonzero(np.cumsum(lengths) - lengths < _FREE_RUN_ROWS)
    history = anchors[usable, None] - equations.stride * np.arange(equations.order)
    usable = usable[~np.isnan(track.states[history]).any(axis=(1, 2))]
    return predict(equations, track, anchors[usable], lengths[usable])
