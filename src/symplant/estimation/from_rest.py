"""The likelihood with each recording started as in a model's real-time filter: from rest, with a wide spread.

No start is estimated, so a further hidden state gains nothing from its own. That suits the comparison of structures.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.data import Data
from symplant.estimation.lanes.filter import Filter, Guess
from symplant.estimation.lanes.layout import segmentation_of
from symplant.estimation.likelihood import Likelihood, Point, Starts, tolerances_of
from symplant.estimation.noise import Noise
from symplant.estimation.onsets import Onset, cold_onset, least_error, scales_of
from symplant.estimation.optimiser import Effort, Estimate, maximised
from symplant.estimation.smoothing import smoothed_states
from symplant.expr import Expr, derivative
from symplant.statespace.system import System

# Of the integrator, against the errors of the predictions. A search cannot afford the steps that written equations get.
_FOR_A_SEARCH, _FOR_WRITTEN = 0.1, 0.03
_START_SPREAD = 3.0  # the usual one, against a state's scale


class Trail(NamedTuple):
    """What an estimate leaves to those of similar systems on the same data, which then need fewer passes."""

    firsts: Ints  # the rows at which its segments begin
    places: dict[Expr, int]  # of the entries of its state
    guess: Guess  # where a recording begins, the state after its first readings
    scales: Floats
    error: float  # of its predictions, against the signals' deviations

    @classmethod
    def of(cls, found: Estimate) -> "Trail":
        source, places = found.filter, {leaf: place for place, leaf in enumerate(found.system.state_vector)}
        scales = scales_of(source.priors[:: 1 + len(found.data) // 500], source.scales)
        states, beginnings = found.point.guess.states.copy(), source.segmentation.beginnings
        states[beginnings] = source.states[source.segmentation.firsts[beginnings]]
        return cls(
            source.segmentation.firsts,
            places,
            found.point.guess._replace(states=states),
            scales,
            float(np.min(found.deviations / found.data.deviations)),
        )

    def with_copy(self, leaf: Expr, copy: Expr) -> "Trail":
        """A new state goes as an old one did."""
        return self._replace(places={**self.places, copy: self.places[leaf]}) if leaf in self.places else self

    def renamed(self, leaves: Mapping[Expr, Expr]) -> "Trail":
        return self._replace(places={leaves.get(leaf, leaf): place for leaf, place in self.places.items()})

    def transformed(self, maps: Mapping[Expr, tuple[float, float]]) -> "Trail":
        """With a gain and an offset on some states."""
        gains, offsets = np.ones(len(self.scales)), np.zeros(len(self.scales))
        for leaf, place in self.places.items():
            gains[place], offsets[place] = maps.get(leaf, (gains[place], offsets[place]))
        guess = Guess(self.guess.states * gains + offsets, self.guess.covariances * np.outer(gains, gains))
        return self._replace(guess=guess, scales=self.scales * np.abs(gains))


def from_rest(
    system: System,
    data: Data,
    noise: Noise,
    unscored: Bools | None = None,
    trail: Trail | None = None,
    is_written: bool = True,
    may_hurry: bool = True,
) -> tuple[Likelihood, Point]:
    state, segmentation, stated = system.state_vector, segmentation_of(data), dict(system.starts)
    signals = [_first_known(column, segmentation.firsts) for column in data.values[:, :-1].T]
    resting = np.column_stack([np.ones(len(segmentation.firsts)), *signals]) @ noise.start_map(system).T
    spreads = np.array([noise.start[leaf.name] for leaf in state])
    wide = np.diag(spreads * [leaf.name not in stated for leaf in state])
    deviations = dict(zip(data.states, data.deviations.tolist(), strict=True))
    scales = np.array(
        [
            deviations.get(leaf.name, spread**0.5 / _START_SPREAD or 1.0)
            for leaf, spread in zip(state, spreads, strict=True)
        ]
    )
    states, covariances = resting.copy(), np.tile(np.minimum(wide, np.diag(scales**2)), (len(resting), 1, 1))
    error = float(np.min(np.sqrt(noise.variances(system)[len(system.dynamic) :]) / data.deviations))
    if trail is not None and np.array_equal(trail.firsts, segmentation.firsts):
        new = np.array([place for place, leaf in enumerate(state) if leaf in trail.places], np.int64)
        old = np.array([trail.places[leaf] for leaf in state if leaf in trail.places], np.int64)
        states[:, new], scales[new], error = trail.guess.states[:, old], trail.scales[old], trail.error
        covariances[:, new[:, None], new] = trail.guess.covariances[:, old[:, None], old]
        # A bent sensor that is linearised at the rest misreads the start, and the error would pass for dynamics.
        sensed = _read_through_curves(system)
        is_sensed = np.array([leaf in sensed and leaf.name not in stated for leaf in state], bool)
        resting[:, is_sensed] = np.where(np.isfinite(states), states, resting)[:, is_sensed]
    lows = np.array([0.0 if leaf.name in system.variables_under_roots else -np.inf for leaf in state])
    states[segmentation.beginnings], covariances[segmentation.beginnings] = resting[segmentation.beginnings], wide
    states = np.maximum(states, lows)
    starts = Starts(states[segmentation.beginnings], scales, np.ones(len(state), bool), lows)
    source = Filter(system, data, scales, may_be_stiff=is_written, may_hurry=may_hurry)
    likelihood = Likelihood(
        source,
        starts,
        (_FOR_WRITTEN if is_written else _FOR_A_SEARCH) * tolerances_of(source, noise, max(error, least_error(data))),
        unscored,
    )
    return likelihood, Point(np.array(system.values), noise.variances(system), Guess(states, covariances))


def _read_through_curves(system: System) -> set[Expr]:
    """The hidden states in whose output equation the slope by them is not constant."""
    sides = [system[name] for name in system.outputs]
    pairs = ((side, leaf) for side in sides for leaf in side.variables() if leaf.name in system.hidden)
    return {leaf for side, leaf in pairs if leaf in derivative(side, leaf).variables()}


def filtered(system: System, data: Data, noise: Noise) -> Filter:
    """After its pass."""
    likelihood, point = from_rest(system, data, noise)
    likelihood.joined(*likelihood.evaluate(point))
    return likelihood.filter


def smoothed_onset(system: System, data: Data, noise: Noise, trail: Trail | None = None) -> Onset:
    """For a system that is already near its estimate. Each recording starts where all of its rows put it."""
    found = maximised(*from_rest(system, data, noise, trail=trail), noise, Effort(0, 1.0))
    if not found.cost < math.inf:
        return cold_onset(system, data, reads_outputs=False)._replace(noise=noise)
    states, firsts = found.onset.states, data.stretches[0]
    smoothed, low, high = smoothed_states(found)[firsts], states.min(axis=0), states.max(axis=0)
    # A smoother that was linearised far from the start can put it anywhere.
    is_near = np.all(np.abs(smoothed - (low + high) / 2) <= 1.5 * (high - low) + found.onset.scales, axis=1)
    states[firsts] = np.where(is_near[:, None], smoothed, found.filter.states[firsts])
    return found.onset._replace(states=states, scales=scales_of(states, found.onset.scales))


def _first_known(column: Floats, rows: Ints) -> Floats:
    """The value at each row, or else the next one that there is."""
    if np.isfinite(column[rows]).all() or len(known := np.flatnonzero(np.isfinite(column))) == 0:
        return np.nan_to_num(column[rows])
    return column[known[np.minimum(known.searchsorted(rows), len(known) - 1)]]
