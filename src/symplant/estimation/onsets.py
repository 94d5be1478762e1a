"""What an estimate begins from: a noise, and a guess of the state along the log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.lanes.filter import Filter, Guess
from symplant.estimation.lanes.layout import segmentation_of
from symplant.estimation.noise import Noise
from symplant.estimation.playback import Playback
from symplant.statespace.system import System

_HUGE = 1e50
USUAL_ERROR = 0.03  # of the signals' deviations
_STILL = 1e-6  # of a state's size: one that moves less has no scale of its own


class Onset(NamedTuple):
    noise: Noise
    states: Floats  # (rows, n): the state vector before the readings of each row
    scales: Floats  # how far each of its entries usually is from its mean
    error: float  # about how large the errors of the predictions will be, against the signals' deviations
    covariances: Floats | None = None  # before each segment, from an earlier estimate

    def with_noise(self, **variances: Mapping[str, float]) -> "Onset":
        return self._replace(noise=replace(self.noise, **variances), covariances=None)


def scales_of(states: Floats, otherwise: Floats) -> Floats:
    deviations = states.std(axis=0)
    return np.where((deviations > _STILL * otherwise) & (deviations < _HUGE), deviations, otherwise)


def cold_onset(system: System, data: Data, reads_outputs: bool) -> Onset:
    """When nothing is known but guesses of the constants. All movement then counts as disturbance.

    The hidden states move as the equations have it, under a filter that keeps those loosely to the readings. An output
    equation with a wrong offset would pull them far from where they belong, but an unstable system needs its readings.
    """
    noise, state = Noise.of(data, system.continuous), system.state_vector
    states, scales = np.empty((len(data), len(state))), np.ones(len(state))
    if system.hidden:
        loose, is_read = (
            Noise.unknown(system, data.dt),
            [reads_outputs or name in system.dynamic for name in data.states],
        )
        read = data.with_measured(np.where(is_read, data.measured, np.nan))
        states = Playback(system, replace(loose, usual={**loose.usual, **noise.usual}), read).track().states
        states = np.nan_to_num(states).clip(-_HUGE, _HUGE)
    for place, leaf in enumerate(state):
        if leaf.name in data.states:
            states[:, place], scales[place] = data.filled_column(leaf), data.deviations[data.states.index(leaf.name)]
    places = np.array([system.dynamic.index(name) for name in system.hidden], np.int64)
    middles = np.median(states[:, places], axis=0)
    spreads = np.quantile(np.abs(states[:, places] - middles), 0.8, axis=0)
    is_still = spreads <= _STILL * np.abs(middles) + 1 / _HUGE
    scales[places] = np.where(is_still, np.abs(middles) + 1.0, spreads)
    if is_still.any():
        felt = felt_sizes(system, data, states, scales)[places]
        scales[places] = np.where(is_still & np.isfinite(felt), felt, scales[places])
    moves = squared_moves(system, data, states, scales)
    for name, place, middle in zip(system.hidden, places, middles.tolist(), strict=True):
        noise = noise.with_state(name, moves[name], 10 * scales[place] ** 2, middle)
    return Onset(noise, states, scales, USUAL_ERROR)


def squared_moves(system: System, data: Data, states: Floats, scales: Floats) -> dict[str, float]:
    """The variance of a disturbance that would move each dynamic state as much as it moves, or else by its scale in
    the whole log."""
    squares = np.mean(np.diff(states, axis=0)[data.follows[1:]] ** 2, axis=0)
    squares = np.clip(squares, (scales / len(data)) ** 2, scales**2) / (data.dt if system.continuous else 1.0)
    return dict(zip(system.dynamic, squares.tolist(), strict=False))


def felt_sizes(system: System, data: Data, states: Floats, scales: Floats) -> Floats:
    """For each entry of the state, the change of its start that moves some prediction by its signal's deviation.

    That is the only scale of a state which stays where it is, such as a bias. `states` are those of each row.
    """
    source, firsts = Filter(system, data, scales), segmentation_of(data).firsts
    guess = Guess(np.ascontiguousarray(states[firsts]), np.zeros((len(firsts), len(scales), len(scales))))
    widening = 1e6  # so that no error counts as an outlier
    variances = np.concatenate([np.zeros(len(system.dynamic)), (widening * data.deviations) ** 2])
    if not source.run(np.array(system.values), variances, guess, 1e-3 * scales).has_run:
        return np.full(len(scales), np.inf)
    responses = source.sensitivities()[0][:, :, len(system.parameters) :][:, :, : len(scales)]
    sizes: Floats = 1 / (widening * np.abs(responses).max(axis=(0, 1)))
    return np.where((sizes > 0) & (sizes < _HUGE), sizes, np.inf)


def least_error(data: Data) -> float:
    return float(np.min(np.sqrt(data.least_variances) / data.deviations))
