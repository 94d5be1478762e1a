"""How a fit simulates: its cross-validated errors over windows, and whether a free run stays bounded."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.noise import Noise
from symplant.estimation.playback import Playback
from symplant.estimation.precision import edges_of
from symplant.estimation.predictions import Windows
from symplant.identification.candidate import Candidate
from symplant.identification.criterion import Criterion, usual_horizon, within_reach
from symplant.identification.cross_validation import FOLDS, optimism_of
from symplant.identification.diagnosis.modes import amplifies, predictable_rows
from symplant.identification.problem import Fit, Problem
from symplant.statespace.system import System

# Times a signal's range: a free run that is further off has lost the log. The integral of a small error can do that,
# but only equations that blow up go further than the second.
_LOST, _BLOWN_UP = 10.0, 1e5
_STRESS, _ONSET = 1.3, 0.25  # times the inputs' swings; the share of a recording in which they grow to that
_HORIZON_UNDER_FEEDBACK = 16  # rows; the controller's answer to a disturbance would flatter a longer simulation
_LEAD = 20  # rows, from which a filter has its hidden states


class Errors(NamedTuple):
    """For each measured state, in simulation."""

    rmse: Floats  # cross-validated
    optimism: Floats  # its ratio to the error on the rows that were fitted


@dataclass(frozen=True, eq=False)
class Validation:
    problem: Problem
    has_lead: bool = True
    _criteria: dict[tuple[int, bool], Criterion] = field(default_factory=dict)

    def is_bounded(self, fit: Fit) -> bool:
        """Whether it does not blow up under larger inputs, or else is unstable along the log itself.

        A slow filter would hold on to an unstable model, whose errors would then be those of no simulation.
        """
        if fit.criterion.memory:
            return self.runs_freely(fit)
        return fit.estimate.system.is_linear or not self.blows_up(fit) or amplifies(fit.predictions.tracking)

    def blows_up(self, fit: Fit) -> bool:
        return not self._furthest(fit) < _BLOWN_UP

    def runs_freely(self, fit: Fit) -> bool:
        """Whether it keeps near the log, even when it is driven harder, as the next log may."""
        return self._furthest(fit) < _LOST

    def _furthest(self, fit: Fit) -> float:
        """In the signals' ranges, of a simulation through each recording from the filter's estimate after its lead."""
        if not fit.furthest:
            measured = self.problem.data.measured
            spans = np.nanmax(measured, axis=0) - np.nanmin(measured, axis=0) + np.sqrt(self.problem.floors)
            windows = self._windows(len(measured), overlaps=False)
            playback = Playback(fit.estimate.system.with_safe_roots, fit.estimate.noise, self._stressed)
            errors = _errors_of(playback, fit.predictions.tracking.states[windows.starts], windows)
            fit.furthest.append(float(np.nanmax(np.abs(errors) / spans, initial=0.0)))
        return fit.furthest[0]

    def simulated_errors(self, system: System, noise: Noise, horizon: int) -> Floats:
        """(rows of the windows, states). Each window is simulated as a user would do it, after a short warm-up.

        So a state that the readings hardly show counts against a model, as it will on the next log.
        """
        windows = self._windows(horizon)
        playback = Playback(system.with_safe_roots, noise, self.problem.likelihood.data)
        warmup = max(_LEAD, self.usual_horizon // 4, 2 * len(system.state_vector))
        return _errors_of(playback, playback.estimates(windows.starts, warmup), windows)

    def simulated_level(self, system: System, noise: Noise, horizon: int) -> float:
        """The logarithm of those errors' squares, in the mean over the states."""
        return float(np.mean(np.log(mean_squares(self.simulated_errors(system, noise, horizon)) + self.problem.floors)))

    def _windows(self, horizon: int, overlaps: bool = True) -> Windows:
        windows = self.criterion(horizon, overlaps).windows
        assert windows is not None
        return windows

    @cached_property
    def _stressed(self) -> Data:
        """With wider swings in each recording. They grow gradually, since a jump would jolt a stiff servo."""
        data = self.problem.likelihood.data
        values = data.values.copy()
        for column in (values[:, data.names.index(name)] for name in self.problem.controls if name not in data.periods):
            lowest = low if (low := np.nanmin(column)) >= 0 else -np.inf
            for first, last in zip(*data.stretches, strict=True):
                piece = column[first : last + 1]
                factors = np.interp(np.arange(len(piece)), [0, _ONSET * len(piece)], [1, _STRESS])
                piece[:] = np.maximum(np.nanmean(piece) + factors * (piece - np.nanmean(piece)), lowest)
        return replace(data, values=values)

    def horizon(self, fit: Fit) -> int:
        """The rows over which it can be asked to predict."""
        is_closed = self.problem.is_closed_loop
        longest = min(self.usual_horizon, _HORIZON_UNDER_FEEDBACK) if is_closed else self.usual_horizon
        is_doubted = fit.candidate.menus and is_closed and not fit.is_white
        return within_reach(longest, math.inf if is_doubted else predictable_rows(fit.predictions.tracking))

    def criterion(self, horizon: int, overlaps: bool = True) -> Criterion:
        if (horizon, overlaps) not in self._criteria:
            lead = min(_LEAD, 1 + self.usual_horizon // 3) if self.has_lead else 1
            self._criteria[horizon, overlaps] = Criterion.simulation(
                self.problem.likelihood.data, lead, horizon, overlaps
            )
        return self._criteria[horizon, overlaps]

    def errors(self, candidate: Candidate, horizon: int) -> Errors | None:
        """None if it diverges."""
        fit = self.problem.as_it_is(candidate, self.criterion(horizon))
        if fit is None:
            return None
        source = fit.predictions
        squares, is_scored = source.errors**2, source.is_scored
        if not np.all(squares[is_scored] < 1e100) or source.scored.lost_rows:
            return None
        counts = np.maximum(is_scored.sum(axis=0), 1)
        edges = np.append(0, np.cumsum(is_scored.sum(axis=1)))[edges_of(source, FOLDS)]
        optimism = optimism_of(source.jacobian()[is_scored], np.nonzero(is_scored)[1], edges, len(counts))
        return Errors(np.sqrt(np.nansum(squares, axis=0) / counts * optimism), np.sqrt(optimism))

    def level(self, errors: Errors | None) -> float:
        """The logarithm of their square, in the mean over the states."""
        return math.inf if errors is None else float(np.mean(np.log(errors.rmse**2 + self.problem.floors)))

    @cached_property
    def usual_horizon(self) -> int:
        return usual_horizon(self.problem.data)


def mean_squares(errors: Floats) -> Floats:
    """Of each column's readings."""
    return np.nansum(errors**2, axis=0) / np.maximum(np.count_nonzero(~np.isnan(errors), axis=0), 1)


def _errors_of(playback: Playback, states: Floats, windows: Windows) -> Floats:
    """They are NaN where there is no reading, and infinite if it diverges."""
    limits = np.full(len(playback.system.signals), 1e50)
    signals, failures = playback.simulate(states, windows.starts, windows.lengths, limits)
    errors: Floats = windows.data.measured[windows.ahead > 0] - signals[:, : len(playback.system.states)]
    return np.full(errors.shape, np.inf) if np.any(failures >= 0) else errors
