"""A few pieces of a long recording that show all that it does, however rarely."""

from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.data.preparation import Prepared
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.track import Track
from symplant.logs import clock, wrap
from symplant.selection.choice import FEW_CROSSINGS, crossings_of

_BINS = 8
_PIECE, _PIECES = 2_048, 32
_LONG = 2 * _PIECE * _PIECES  # rows
_ORDINARY_SHARE = 0.25  # of the pieces: those that are preferred, whatever they hold
_CHUNK_ROWS = 65_536


def excerpt_rows(recording: Recording, seed: int) -> Ints:
    """The rows that the terms are chosen on. They are all of a log that is not long."""
    track = recording.track
    if len(track) <= _LONG:
        return np.arange(len(track))
    pieces = len(track) // _PIECE
    usable = np.count_nonzero(recording.complete.follows[: pieces * _PIECE].reshape(pieces, -1), axis=1)
    preference = np.argsort(np.argsort(np.random.default_rng(seed).random(pieces) + (usable < 0.2 * usable.max())))
    # The rows after the last whole piece may be the only ones of their kind.
    return np.append(telling_rows(recording, _PIECE, _PIECES, preference), np.arange(pieces * _PIECE, len(track)))


def excerpt(prepared: Prepared, rows: Ints) -> Prepared:
    recording, track = prepared.recording, prepared.recording.track
    if len(rows) == len(track):
        return prepared
    follows = track.follows[rows] & (np.diff(rows, prepend=-2) == 1)
    short = replace(recording, track=Track(track.values[rows], follows, track.state_count))
    return replace(prepared, log=prepared.log.of_rows(rows, clock.bounds_of(follows[1:])), recording=short)


def telling_rows(recording: Recording, length: int, count: int, preference: Ints) -> Ints:
    """The rows of `count` pieces of `length` rows, in order. `preference` ranks all pieces, from 0.

    Each piece belongs to the rarest bin that it visits, of any signal or of any state's steps. The bins take turns
    to give the piece that they prefer. A position that only drifts has no bins, since every place is new.
    """
    track, pieces = recording.track, len(preference)
    is_step = track.follows[: pieces * length].copy()
    is_step[::length] = False
    visits = []
    for column, name in zip(track.values[: pieces * length].T, recording.names, strict=False):
        period = recording.periods.get(name)
        if name in recording.states:
            steps = np.diff(column, prepend=np.nan)
            steps[~is_step] = np.nan
            visits.append(_visits(wrap(steps, period) if period else steps, length))
        glances = column[:: 1 + len(column) // 1_000]
        if period or name in recording.inputs or crossings_of(glances[np.isfinite(glances)][None])[0] >= FEW_CROSSINGS:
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
