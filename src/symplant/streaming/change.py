"""Noticing that the system itself has changed.

Large errors alone do not show that: the machine may be doing something new, or a sensor may have grown noisy. It
has changed if the model now fails where it used to succeed, over varied motion, and in a way that can be learnt.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.data import Data
from symplant.identification.cleaning.surprises import plain_features
from symplant.model.evaluation import residuals
from symplant.model.model import Model
from symplant.model.prediction import Predictor

_HORIZONS = (1, 6)  # steps; over the longer one a drift stands out from sensor noise
_NEGLIGIBLE = 0.01  # of the motion: no error this small is a surprise
_SURPRISE = 4.0  # times the squared error in like circumstances, on average
_MOST_EVIDENCE = 16.0  # that one row can give
_ENOUGH_EVIDENCE = 120.0
_LEAST_ROWS = 24
_NEIGHBOURS = 10
_FAMILIAR = 0.5  # root mean square distance to a known row, in standard deviations
_VARIED = 0.4  # of the usual deviation of the inputs
_LEARNABLE = 0.4  # the share of the new error that a linear correction removes
_SIGNIFICANT = 5.0  # standard deviations
_MAX_ROWS = 3_000
UNSETTLED_ROWS = 2 * _LEAST_ROWS  # the latest rows may hold a change that cannot be seen yet


class Errors(NamedTuple):
    """A model's errors from each row that it can start from."""

    rows: Ints
    places: Floats  # (rows, features): the signals that matter to the model
    inputs: Floats
    misses: Floats  # (rows, horizons and states); 0 where a horizon does not fit
    motion: Floats  # the same for a model in which nothing changes

    @classmethod
    def of(cls, model: Model, data: Data, lead: int | None = None) -> "Errors":
        """Hidden states come from the filter, which has seen all rows up to each start."""
        track, predictor = data.complete, Predictor(model.equations, model.noise)
        rows = data.rows_with(lead or lead_of(model))
        room, parts = track.extent(rows)[1] - rows, []
        for horizon in _HORIZONS:
            lengths = np.minimum(room, horizon)
            ends = predictor.predict(track, rows, lengths, None if model.hidden else 1).states[np.cumsum(lengths) - 1]
            parts.append([residuals(track, rows + lengths, states) for states in (ends, track.measured[rows])])
        missed, motion = (
            np.clip(np.nan_to_num(np.hstack(part), nan=1e70), -1e70, 1e70) for part in zip(*parts, strict=True)
        )
        matters = model.range_bound_signals | {*model.inputs, *model.periods} or set(model.states)
        columns = [column for column, name in enumerate(data.names) if name in matters]
        periods = np.array([model.periods.get(data.names[column], 0.0) for column in columns])
        places = plain_features(track.values[rows][:, columns].T, periods).T
        return cls(rows, places, track.applied[rows], missed, motion)

    def take(self, which: Bools | slice) -> "Errors":
        return Errors._make(array[which] for array in self)

    def thinned(self) -> "Errors":
        return self.take(slice(None, None, 1 + len(self.rows) // _MAX_ROWS))

    @property
    def level(self) -> float:
        """The mean over the states of the logarithm of the RMSE at the longest horizon."""
        count = self.misses.shape[1] // len(_HORIZONS)
        squares = np.mean(self.misses[:, -count:] ** 2 + 1e-12 * self.motion[:, -count:] ** 2, axis=0)
        return float(np.mean(np.log(squares + 1e-300)) / 2)


def lead_of(model: Model) -> int:
    """The rows that a model needs before it can predict."""
    return max(model.equations.order if model.equations.continuous else model.equations.history_rows, model.warmup)


class Finding(NamedTuple):
    is_surprised: bool = False
    change: int | None = None  # the first row of the changed system


@dataclass(frozen=True)
class Reference:
    """The errors of a model on the rows that it was learnt from."""

    known: Errors

    def examine(self, new: Errors) -> Finding:
        from scipy.spatial import KDTree

        known = self.known
        if len(new.rows) < _LEAST_ROWS or len(known.rows) < _LEAST_ROWS:
            return Finding()
        squares = known.misses**2
        floor = _NEGLIGIBLE**2 * np.mean(np.vstack([known.motion, new.motion]) ** 2, axis=0) + 1e-300
        usual = np.mean(squares, axis=0) + floor
        if _onset(new.misses**2 / usual) is None:
            return Finding()
        units = np.maximum(np.vstack([known.places, new.places]).std(axis=0), 1e-300)
        distances, nearest = KDTree(known.places / units).query(new.places / units, _NEIGHBOURS)
        low, high = known.places.min(axis=0) - 1e-9 * units, known.places.max(axis=0) + 1e-9 * units
        is_familiar = np.all((low <= new.places) & (new.places <= high), axis=1)
        is_familiar &= distances[:, 0] < _FAMILIAR * np.sqrt(len(units))
        expected = np.maximum(squares[nearest].mean(axis=1), usual)[is_familiar]
        if (onset := _onset(new.misses[is_familiar] ** 2 / expected)) is None:
            return Finding(True)
        first, channel = onset
        since = new.take(is_familiar).take(slice(first, None))
        horizon, state = divmod(channel, len(usual) // len(_HORIZONS))
        if len(since.rows) < _LEAST_ROWS or not self._is_varied(since) or not _is_learnable(since, state, usual[state]):
            return Finding(True)
        return Finding(True, int(since.rows[0]) + _HORIZONS[horizon] - 1)

    def _is_varied(self, new: Errors) -> bool:
        now, before = (errors.inputs if errors.inputs.size else errors.places for errors in (new, self.known))
        return bool(np.any(now.std(axis=0) >= _VARIED * before.std(axis=0) + 1e-9 * np.abs(before).max(axis=0)))


def _onset(ratios: Floats) -> tuple[int, int] | None:
    """The row from which errors have been too large up to now, and the column that shows it: Page's CUSUM test."""
    evidence = np.cumsum(np.minimum(ratios, _MOST_EVIDENCE)[::-1] - _SURPRISE, axis=0)
    if not evidence.size or evidence.max() < _ENOUGH_EVIDENCE:
        return None
    back, channel = np.unravel_index(np.argmax(evidence), evidence.shape)
    return len(ratios) - 1 - int(back), int(channel)


def _is_learnable(errors: Errors, state: int, usual: float) -> bool:
    """Whether what the one-step misses have grown by follows the signals, or their products with the inputs."""
    columns = np.column_stack([np.ones(len(errors.rows)), errors.places])
    products = (errors.inputs[:, :, None] * errors.places[:, None]).reshape(len(columns), -1)
    columns = np.hstack([columns, products]) if 4 * products.shape[1] < len(columns) else columns
    columns /= np.maximum(np.abs(columns).max(axis=0), 1e-300)
    missed = errors.misses[:, state]
    weights, _, rank, _ = np.linalg.lstsq(columns, missed, rcond=None)
    left = np.sum((missed - columns @ weights) ** 2) / max(len(missed) - int(rank), 1e-9)
    square = np.mean(missed**2)
    by_chance = _SIGNIFICANT * left * np.sqrt(2 * rank) / len(missed)
    return bool(square - left > max(_LEARNABLE * (square - usual), 0.2 * usual, by_chance))
