"""Less of a long log to search on: fewer rows of an oversampled one, and pieces that show all that it does."""

from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data, ragged_range
from symplant.logs import wrap
from symplant.selection.choice import FEW_CROSSINGS, crossings_of

SEARCH_ROWS = 12_000  # more rows add little to the choice of terms
_DECIMATED_ROWS = 3_000  # what an oversampled log is thinned to
_PIECES = 12
_BINS = 8
_BENDING = 0.01  # the error of straight lines between samples that decimation may add, against a state's deviation
_INPUT_KEPT = 0.9  # the share of an input's variance that averaging over a step has to keep
_ORDINARY_SHARE = 0.25  # of the pieces: those that are preferred, whatever they hold
_CHUNK_ROWS = 65_536


def decimation(data: Data) -> int:
    """The most rows that one step can take while the states are still nearly straight between samples."""
    stride, noise = 1, None
    while len(rows := data.rows_with(1, 2 * stride)) >= 2 * stride * _DECIMATED_ROWS:
        rows = rows[:: 1 + len(rows) // _DECIMATED_ROWS]
        middle = data.measured[rows + stride]
        bending = np.mean(((data.measured[rows] + data.measured[rows + 2 * stride]) / 2 - middle) ** 2, axis=0)
        noise = bending if noise is None else noise
        means = np.mean([data.applied[rows + ahead] for ahead in range(0, 2 * stride, 1 + stride // 16)], axis=0)
        is_bent = np.any((bending - noise > _BENDING**2 * middle.var(axis=0)) | (noise > 0.1 * middle.var(axis=0)))
        if is_bent or np.any(means.var(axis=0) < _INPUT_KEPT * data.applied[rows].var(axis=0)):
            break
        stride *= 2
    return stride


def decimated(data: Data, stride: int) -> Data:
    """Every so many rows, with each input its mean over the step."""
    if stride == 1:
        return data
    firsts, lasts = data.stretches
    stretch, place = ragged_range((lasts - firsts) // stride + 1)
    rows = firsts[stretch] + stride * place
    values, count = data.values[rows], len(data.states)
    sums = np.add.reduceat(
        data.values[:, count:] * np.column_stack([*[data.steps] * len(data.inputs), np.ones(len(data))]), rows
    )
    values[:, count:-1], values[:, -1] = (
        sums[:, :-1] / sums[:, -1:],
        np.where(np.roll(place > 0, -1), sums[:, -1], stride * data.dt),
    )
    return replace(data, values=values, follows=place > 0, dt=stride * data.dt)


def excerpt(data: Data, seed: int, rows: int = SEARCH_ROWS) -> Data:
    """All of a log that is not long."""
    if len(data) <= rows:
        return data
    length = rows // _PIECES
    pieces = len(data) // length
    usable = np.count_nonzero(data.follows[: pieces * length].reshape(pieces, -1), axis=1)
    preference = np.argsort(np.argsort(np.random.default_rng(seed).random(pieces) + (usable < 0.2 * usable.max())))
    # The rows after the last whole piece may be the only ones of their kind.
    return data.take(np.append(telling_rows(data, length, _PIECES, preference), np.arange(pieces * length, len(data))))


def evenly_spaced(data: Data, rows: int, pieces: int) -> Data:
    """About so many rows, in pieces that stand for the whole log whatever they hold."""
    if len(data) <= 1.5 * rows:
        return data
    firsts = np.linspace(0, len(data) - rows // pieces, pieces).astype(np.int64)
    return data.take((firsts[:, None] + np.arange(rows // pieces)).ravel())


def favouring_rare(signals: Floats, count: int, random: np.random.Generator) -> Ints:
    """The places of `count` columns, in order: half drawn evenly, and half by how rare their rarest value is."""
    if signals.shape[1] <= count:
        return np.arange(signals.shape[1])
    low, high = signals.min(axis=1, keepdims=True), signals.max(axis=1, keepdims=True)
    bins = ((signals - low) / np.maximum(high - low, 1e-300) * (_BINS - 1e-3)).astype(np.int64)
    rarity = np.max([1 / (np.bincount(own)[own] + 10.0) for own in bins], axis=0)
    return np.sort(np.argpartition(random.exponential(size=len(rarity)) / (1 + rarity / rarity.mean()), count)[:count])


def telling_rows(data: Data, length: int, count: int, preference: Ints) -> Ints:
    """The rows of `count` pieces of `length` rows, in order. `preference` ranks all pieces, from 0.

    Each piece belongs to the rarest bin that it visits, of any signal or of any state's steps. The bins take turns
    to give the piece that they prefer. A position that only drifts has no bins, since every place is new.
    """
    pieces = len(preference)
    is_step = data.follows[: pieces * length].copy()
    is_step[::length] = False
    visits = []
    for column, name in zip(data.values[: pieces * length].T, data.names, strict=False):
        period = data.periods.get(name)
        if name in data.states:
            steps = np.diff(column, prepend=np.nan)
            steps[~is_step] = np.nan
            visits.append(_visits(wrap(steps, period) if period else steps, length))
        glances = column[:: 1 + len(column) // 1_000]
        if period or name in data.inputs or crossings_of(glances[np.isfinite(glances)][None])[0] >= FEW_CROSSINGS:
            visits.append(_visits(wrap(column, period) if period else column, length))
    visited = np.hstack(visits)
    kind = np.argmax(visited / np.maximum(visited.sum(axis=0), 1), axis=1)
    order = np.lexsort([preference, kind])
    turn = np.empty(pieces, np.int64)
    turn[order] = np.arange(pieces) - np.searchsorted(kind[order], kind[order])
    turn[preference < _ORDINARY_SHARE * count] = -1
    return (length * np.sort(np.lexsort([preference, turn])[:count])[:, None] + np.arange(length)).ravel()


def _visits(signal: Floats, length: int) -> np.ndarray:
    """(pieces, bins): whether a piece has a value in that part of the signal's range."""
    low, high = np.fmin.reduce(signal), np.fmax.reduce(signal)
    scale = (_BINS - 1e-3) / (high - low) if low < high else np.nan
    marks = []
    for chunk in np.array_split(signal.reshape(-1, length), 1 + len(signal) // _CHUNK_ROWS):
        bins = np.fmin((chunk - low) * scale, _BINS).astype(np.uint16)
        marks.append(np.bitwise_or.reduce(1 << bins, axis=1))
    return (np.concatenate(marks)[:, None] >> np.arange(_BINS)) & 1 > 0
