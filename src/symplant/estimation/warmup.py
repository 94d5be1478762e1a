"""How a model's filter starts on a new log: what it knows of the hidden states, and how many rows it needs."""

from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.noise import Noise
from symplant.estimation.onsets import felt_sizes
from symplant.estimation.optimiser import Estimate
from symplant.estimation.playback import Playback
from symplant.statespace.rest import rest_map

_LEAST_SPREAD = 1e-3  # of a hidden state's variance, for one that is always at its rest
_RANGE = 3.0  # standard deviations
_FELT_ROWS = 100
_WINDOWS, _LONGEST_WINDOW = 24, 100
_LONGEST_WARMUP = 1_000  # rows
_ENOUGH = 1.2  # times the squared errors of windows that start from the running filter


def with_start_noise(found: Estimate) -> Noise:
    """The noise, with each hidden state's spread about its rest as the log shows it.

    A state that has no rest, such as a bias, may be anywhere in the next run, however still it was in this one.
    """
    system, noise, data = found.system, found.noise, found.data
    if not system.hidden:
        return noise
    places, states = [system.dynamic.index(name) for name in system.hidden], np.nan_to_num(found.filter.states)
    hidden, scales = states[:, places].T, found.onset.scales
    usual = {**noise.usual, **dict(zip(system.hidden, hidden.mean(axis=1).tolist(), strict=True))}
    ranges = dict(zip(system.hidden, (_RANGE**2 * np.var(hidden, axis=1)).tolist(), strict=True))
    noise = replace(noise, usual=usual).with_settling(system, data, ranges)
    rest = rest_map(system, usual, reads_outputs=False)
    resting = noise.start_map(system)[places] @ np.vstack([np.ones(len(data)), data.values[:, :-1].T])
    spreads = np.nanmean((hidden - resting) ** 2, axis=1) + _LEAST_SPREAD * np.var(hidden, axis=1)
    nudges = 1e-3 * scales[places]
    nudged = usual | {name: usual[name] + nudge for name, nudge in zip(system.hidden, nudges.tolist(), strict=True)}
    known = np.array([1.0, *(usual[name] for name in data.names)])
    if np.any(has_no_rest := np.abs((rest_map(system, nudged, reads_outputs=False) - rest) @ known) > nudges / 10):
        rows = np.arange(min(len(data), _FELT_ROWS))
        felt = felt_sizes(system, data.take(rows), states[rows], scales)[places]
        spreads = np.maximum(spreads, has_no_rest * np.nan_to_num(felt, posinf=0.0) ** 2)
    spreads = np.nan_to_num(spreads, posinf=0.0)
    start = {name: spread or noise.start[name] for name, spread in zip(system.hidden, spreads.tolist(), strict=True)}
    return replace(noise, start={**noise.start, **start})


def warmup_rows(found: Estimate, noise: Noise, horizon: int) -> int:
    """The fewest after which a filter that began in the midst of the log starts simulations about as well as one
    that has run all along. It is measured, since the covariance of a wrong model's filter promises too much.

    A dead time is always waited for, since the inputs from before a log are not known.
    """
    system, data = found.system, found.data
    firsts, lasts = data.stretches
    longest = int(min(np.max(lasts - firsts) // 4, _LONGEST_WARMUP))
    length = max(min(horizon, _LONGEST_WINDOW, longest), 1)
    starts, lengths = data.tile(longest or 1, length, max(length // 4, 1))
    starts = starts[lengths == length]
    if not system.hidden or longest <= system.order or len(starts) == 0:
        return system.order
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, _WINDOWS).astype(int))]
    playback, lengths, limits = (
        Playback(system, noise, data),
        np.full(len(starts), length),
        np.full(len(system.signals), 1e50),
    )
    measured = data.measured[(starts[:, None] + np.arange(1, length + 1)).ravel()]

    def squares(states: Floats) -> Floats:
        simulation = playback.simulate(states, starts, lengths, limits)
        errors = simulation.signals[:, : len(data.states)] - measured
        return np.full(len(data.states), np.inf) if np.any(simulation.failures >= 0) else np.nanmean(errors**2, axis=0)

    bar, warmup = _ENOUGH * squares(found.filter.states[starts]) + data.least_variances, system.order
    while warmup < longest and np.any(squares(playback.estimates(starts, warmup)) > bar):
        warmup *= 2
    return min(warmup, longest)
