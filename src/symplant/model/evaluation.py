"""How well a model predicts a log, beside two models that anyone could have made."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.errors import SymplantError, check_count
from symplant.estimation.data import Data
from symplant.identification.result import Alternative
from symplant.logs import Log, wrap
from symplant.model import simulation
from symplant.model.errors import Errors, Evaluation
from symplant.model.linear import linear_model
from symplant.model.prediction import Prediction, Predictor, starting_values
from symplant.model.record import Record

KINDS = ("one_step", "n_step", "free_run")
_MAX_ONE_STEP_CELLS = 20_000_000  # beyond this, one-step errors come from evenly spaced rows
_CORRELATION_LAGS = 10


@dataclass(frozen=True, eq=False)
class Trial:
    """A model on a log, restarted from the measurements at every step, after every `horizon` rows, and never."""

    model: Record
    log: Log
    data: Data
    horizon: int
    warmup: int
    tracks: bool  # whether windows start from the running filter's estimate, and not from a warm-up each
    recordings: Data  # `data` is broken at missing cells, and this is not
    kinds: tuple[str, ...] = KINDS  # that are predicted

    @classmethod
    def of(cls, model: Record, log: Log, horizon: int | None, warmup: int | None, data: Data | None = None) -> "Trial":
        """`data` is that of the log, if it has been cleaned."""
        log = log if data else simulation.on_model_clock(model, log)
        data = data or Data.of(log, model.periods, model.dt)
        horizon = model.horizon if horizon is None else horizon
        check_count("horizon", horizon, 1, 10**9)
        # A slow sensor leaves few complete rows, and a simulation then runs through the others.
        is_sparse = 2 * np.count_nonzero(data.complete.follows) < np.count_nonzero(data.driven.follows)
        joined = data.driven if is_sparse and model.equations.history_rows == 1 else data.complete
        return cls(model, log, joined, horizon, simulation.checked_warmup(model, warmup, joined), warmup is None, data)

    @cached_property
    def windows(self) -> dict[str, tuple[Ints, Ints]]:
        """The starts and the lengths, for each kind."""
        data, system = self.data, self.model.equations
        hop = 1 + len(data) * (system.history_rows + 1) * data.values.shape[1] // _MAX_ONE_STEP_CELLS
        spans = zip(KINDS, (1, self.horizon, len(data)), (hop, None, None), strict=True)
        windows = {kind: self.usable(*data.tile(self.warmup, length, every)) for kind, length, every in spans}
        if len(windows["n_step"][0]) == 0:
            raise SymplantError(
                f"the log has no {self.warmup + 1} rows in a row with every state measured; nothing to evaluate"
            )
        return windows

    def usable(self, starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
        """Each window, from its first row that has a reading and by which every state has had one."""
        data = self.data
        rows = np.flatnonzero(np.isfinite(data.measured).any(axis=1) & np.isfinite(starting_values(data)).all(axis=1))
        moved = rows[np.minimum(np.searchsorted(rows, starts), len(rows) - 1)] if len(rows) else starts - 1
        lengths = np.where(moved >= starts, lengths - (moved - starts), 0)
        return moved[lengths > 0], lengths[lengths > 0]

    @cached_property
    def predictor(self) -> Predictor:
        return simulation.predictor_of(self.model)

    @cached_property
    def predictions(self) -> dict[str, Prediction]:
        return {kind: self.predict(self.predictor, kind) for kind in self.kinds}

    def predict(self, predictor: Predictor, kind: str) -> Prediction:
        return predictor.predict(self.data, *self.windows[kind], self.warmup_of(predictor, kind), self.recordings)

    def warmup_of(self, predictor: Predictor, kind: str) -> int | None:
        """None for all the rows before. One step starts from the measurements, unless there are hidden states."""
        if kind != "one_step":
            return None if self.tracks else self.warmup
        if predictor.system.hidden:
            return None
        return predictor.system.history_rows if self.tracks else self.warmup

    def errors(self) -> dict[str, dict[str, Errors]]:
        baseline = self.model.baseline or Alternative(linear_model(self.model.equations, self.data))
        linear, errors = Predictor(baseline.equations, baseline.noise), {}
        for kind, own in self.predictions.items():
            unchanged = starting_values(self.data)[own.rows - own.ahead]
            predicted = {"model": own.states, "linear": self.predict(linear, kind).states, "no_change": unchanged}
            errors[kind] = {
                name: self._rmse(residuals(self.data, own.rows, states)) for name, states in predicted.items()
            }
        return errors

    def evaluation(self, with_band: bool = True) -> Evaluation:
        model, free_run, n_step = self.model, self.predictions["free_run"], self.predictions["n_step"]
        notes = [] if model.baseline else ["the linear model was fitted to this same log"]
        notes += simulation.divergence_notes(model, self.log, free_run)
        simulated = np.full_like(self.data.measured, np.nan)
        simulated[free_run.rows] = free_run.states
        notes += simulation.departures(model, self.log, simulated)
        coverage = {}
        if model.uncertainty is not None and with_band:
            others = [
                self.predict(Predictor(member, model.noise), "n_step").states for member in model.uncertainty.members
            ]
            width = model.uncertainty.half_width(n_step.states, others, n_step.ahead)
            misses = np.abs(residuals(self.data, n_step.rows, n_step.states))
            shares = np.sum(misses <= width, axis=0) / np.maximum(np.sum(~np.isnan(misses), axis=0), 1)
            coverage = dict(zip(model.states, shares.tolist(), strict=True))
        return Evaluation(len(n_step.rows), self.horizon, self.errors(), *self._correlations(), coverage, notes)

    def _rmse(self, difference: Floats) -> Errors:
        with np.errstate(over="ignore"):
            squares = np.nansum(np.square(difference), axis=0) / np.maximum(np.sum(~np.isnan(difference), axis=0), 1)
        return dict(zip(self.model.states, np.sqrt(squares).tolist(), strict=True))

    def _correlations(self) -> tuple[Errors, Errors]:
        data, one_step = self.data, self.predictions["one_step"]
        rows = one_step.rows
        errors = np.full_like(data.measured, np.nan)
        errors[rows] = residuals(self.data, rows, one_step.states)
        rows = rows[:: 1 + len(rows) // 50_000]
        firsts = data.extent(rows)[0]
        strongest = np.zeros((len(data.states), 2))
        for lag in range(1, _CORRELATION_LAGS + 1):
            later = rows[rows - lag >= firsts]
            now, inputs = _standardised(errors[later]), _standardised(data.applied[later - lag])
            with_own = np.abs(np.sum(now * _standardised(errors[later - lag]), axis=0))
            with_inputs = np.abs(now.T @ inputs).max(axis=1, initial=0)
            strongest = np.maximum(strongest, np.column_stack([with_own, with_inputs]))
        own_past, driven = (dict(zip(data.states, column, strict=True)) for column in strongest.T.tolist())
        return own_past, driven


def residuals(data: Data, rows: Ints, states: Floats) -> Floats:
    """Predicted minus measured, with angles compared on the circle. It is NaN where nothing was measured."""
    measured = data.measured[rows]
    difference: Floats = states - measured
    for column, name in enumerate(data.states):
        if name in data.periods:
            difference[:, column] = wrap(difference[:, column], data.periods[name])
    return np.where(np.isnan(states) & ~np.isnan(measured), np.inf, difference)


def _standardised(columns: Floats) -> Floats:
    """Centred and of unit length, with 0 for what is missing."""
    known = np.abs(columns) < 1e100
    centred = np.where(known, columns - np.where(known, columns, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0)
    return np.divide(centred, np.maximum(np.linalg.norm(centred, axis=0), 1e-300))
