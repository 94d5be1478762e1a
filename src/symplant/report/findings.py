"""What a report shows, as numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.data import Data
from symplant.estimation.playback import Playback, Track
from symplant.logs import Log
from symplant.model import simulation
from symplant.model.errors import Evaluation
from symplant.model.evaluation import KINDS, Trial, residuals
from symplant.model.model import Model
from symplant.model.prediction import Prediction, starting_values

LAGS = 25
_MAX_RESIDUAL_CELLS = 4_000_000
_BLOCK = 1_000  # steps in a row, where a long log gives only some of its residuals
_MAX_CLOSE_UPS = 300  # to choose among
_CLOSE_UP_HORIZONS, _CLOSE_UP_ROWS = 6, (100, 600)


@dataclass(frozen=True)
class Findings:
    """Tables have a row for each row of the log, with angles unwrapped and NaN where there is no value."""

    model: Model
    trial: Trial
    evaluation: Evaluation

    @classmethod
    def of(cls, model: Model, log: Log, horizon: int | None, warmup: int | None) -> "Findings":
        trial = Trial.of(model, log, horizon, warmup)
        # The page shows no band, and that would take a simulation of each rival model.
        return cls(model, trial, trial.evaluation(with_band=False))

    @property
    def log(self) -> Log:
        return self.trial.log

    @property
    def data(self) -> Data:
        return self.trial.data

    @property
    def warmup(self) -> int:
        return self.trial.warmup

    @cached_property
    def elapsed(self) -> Floats:
        """Seconds, or rows if there is no clock, with the recordings laid end to end."""
        return self.data.times

    @cached_property
    def free_run(self) -> Floats:
        return self._table(self.trial.predictions["free_run"])

    @cached_property
    def restarts(self) -> tuple[Ints, Ints]:
        """The measured row from which each short simulation starts, and its length."""
        return self.trial.windows["n_step"]

    @cached_property
    def restarted(self) -> Floats:
        return self._table(self.trial.predictions["n_step"])

    @cached_property
    def hidden(self) -> Floats:
        """The hidden states, as the filter estimates them from the rows up to each one."""
        model = self.model
        places = [model.equations.dynamic.index(name) for name in model.hidden]
        table = self._track.states[:, places] if places else np.empty((len(self.data), 0))
        return np.where(np.abs(table) < 1e100, table, np.nan)

    @cached_property
    def is_slow(self) -> Bools:
        """For each state, whether its sensor leaves most rows empty, or every other one."""
        is_read = np.isfinite(self.data.measured)
        return 2 * np.count_nonzero(is_read[1:] & is_read[:-1], axis=0) < np.count_nonzero(is_read[1:], axis=0)

    def attitude_errors(self, table: Floats) -> Floats:
        """For each row of a table of states: the degrees by which its quaternion is turned from the measured one."""
        parts = [self.model.states.index(name) for name in self.model.roles.quaternion]
        with np.errstate(all="ignore"):
            one, other = (
                own / np.linalg.norm(own, axis=1, keepdims=True)
                for own in (table[:, parts], self.data.measured[:, parts])
            )
            chord = np.minimum(*(np.linalg.norm(one + sign * other, axis=1) for sign in (-1, 1)))
            return np.degrees(4 * np.arcsin(chord / 2))

    @cached_property
    def attitude_rmse(self) -> dict[str, float]:
        """For each kind of simulation, if there is a quaternion. It is infinite if one diverged."""
        errors = {}
        for kind in KINDS if self.model.roles.quaternion else ():
            angles = self.attitude_errors(self._table(self.trial.predictions[kind]))
            is_finite = all(
                self.evaluation.errors[kind]["model"][name] < np.inf for name in self.model.roles.quaternion
            )
            known = angles[np.isfinite(angles)]
            errors[kind] = float(np.sqrt(np.mean(known**2))) if is_finite and len(known) else np.inf
        return errors

    @cached_property
    def close_up(self) -> slice:
        """The stretch with the median error, among the half in which the states move most."""
        length = int(np.clip(_CLOSE_UP_HORIZONS * self.evaluation.horizon, *_CLOSE_UP_ROWS))
        firsts, lengths = self.data.tile(self.warmup, length)
        firsts, length = firsts[lengths == lengths.max()], int(lengths.max())
        firsts = firsts[:: 1 + len(firsts) // _MAX_CLOSE_UPS]
        rows = firsts[:, None] + np.arange(1, length + 1)
        measured = starting_values(self.data)[rows]
        movement = np.nan_to_num(np.fmax.reduce(measured, axis=1) - np.fmin.reduce(measured, axis=1))
        scale = np.maximum(movement.max(axis=0), 1e-300)
        lively = np.argsort(-(movement / scale).sum(axis=1), kind="stable")[: (len(firsts) + 1) // 2]
        misses = np.abs(self.restarted[rows[lively]] - measured[lively])
        errors = (np.where(np.isnan(self.data.measured[rows[lively]]), 0.0, misses).mean(axis=1) / scale).sum(axis=1)
        first = int(firsts[lively[np.argsort(errors, kind="stable")[len(errors) // 2]]])
        return slice(first, first + length + 1)

    @property
    def has_innovations(self) -> bool:
        """Whether the residuals are those of the model's Kalman filter, which are white if the model is right."""
        return self.model.noise is not None

    @cached_property
    def residuals(self) -> tuple[Ints, Floats]:
        """Rows, and measured minus predicted there. A model that knows no noise predicts from the last measurement."""
        if self.has_innovations:
            rows = np.flatnonzero(np.arange(len(self.data)) - self.data.row_extents[0] >= self.warmup)
            return rows, self._track.innovations[rows]
        anchors = self.data.tile(self.warmup, 1)[0]
        cells = len(anchors) * self.model.order * self.data.values.shape[1]
        anchors = anchors[np.arange(len(anchors)) // _BLOCK % (1 + cells // _MAX_RESIDUAL_CELLS) == 0]
        windows = self.trial.usable(anchors, np.ones(len(anchors), np.int64))
        predictor = simulation.predictor_of(self.model)
        warmup = self.trial.warmup_of(predictor, "one_step")
        prediction = predictor.predict(self.data, *windows, warmup, self.trial.recordings)
        return prediction.rows, -residuals(self.data, prediction.rows, prediction.states)

    def autocorrelation(self, state: int) -> Floats:
        """Of the residuals, from 1 to `LAGS` readings apart within a stretch."""
        rows, residuals = self.residuals
        known = np.isfinite(residuals[:, state])
        rows, values = rows[known], residuals[known, state]
        if len(values) == 0 or np.ptp(values) == 0:
            return np.zeros(LAGS)
        values = (values - values.mean()) / np.ptp(values)
        firsts, sums = self.data.extent(rows)[0], []
        for lag in range(1, LAGS + 1):
            sums.append((values[lag:] * (firsts[lag:] == firsts[:-lag])) @ values[:-lag])
        return np.array(sums) / (values @ values)

    @cached_property
    def is_training_log(self) -> bool:
        """A model keeps no copy of its log. The extremes of every signal, to the last digit, are its fingerprint."""
        model, values = self.model, self.data.values
        marked = [row for rows in (*model.selected.values(), *model.set_aside.values()) for row in rows]
        if not model.ranges or not all(0 <= row < len(values) for row in marked):
            return False
        kept = np.ones(len(values), bool)
        kept[[row for rows in model.set_aside.values() for row in rows]] = False
        for column, name in zip(values.T, model.roles.variables, strict=False):
            low, high = model.ranges[name]
            if low not in column or high not in column or np.any(kept & ((column < low) | (column > high))):
                return False
        return True

    @cached_property
    def _track(self) -> Track:
        return Playback(self.model.equations, self.model.filter_noise, self.trial.recordings).track()

    def _table(self, prediction: Prediction) -> Floats:
        table = np.full_like(self.data.measured, np.nan)
        table[prediction.rows] = prediction.states
        return table
