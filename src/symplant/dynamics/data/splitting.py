"""Dividing a track: rows that choose nothing, a horizon, and the windows that candidates are compared on."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from symplant.base.arrays import Bools, Ints
from symplant.dynamics.data.rarity import favouring_rare, rarities
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.multistep.course import Layout
from symplant.dynamics.track import Track, tile

_WINDOWS_IN_A_LOG = 16
_LONGEST_HORIZON = 200  # steps of the longest stride
_LEAST_HORIZON = 4
_ENOUGH_STEPS = 30
_TIME_SCALES = 3
_FOLDS = 8
_MAX_OVERLAP = 2
_LEAST_WINDOWS = 12
_RESERVED_SHARE = 0.12
_RESERVED_BLOCKS = 2
_LEAST_ROWS_TO_RESERVE = 80


def usual_horizon(track: Track, stride: int) -> int:
    """Rows: long enough for errors to build up, and short enough for a log to hold many such windows."""
    firsts, lasts = track.stretches
    lengths = lasts - firsts
    longest = min(lengths.sum() // _WINDOWS_IN_A_LOG, _LONGEST_HORIZON * stride, np.sum(lengths**2) // lengths.sum())
    return int(max(1, min(max(longest, _LEAST_HORIZON * stride), lengths.max()) // stride) * stride)


def fitting_horizon(recording: Recording, stride: int) -> int:
    """The usual horizon, but no more than a few times what the typical state takes to move through its range.

    Longer windows tell nothing new about such a state, and are fewer.
    """
    usual, horizon = usual_horizon(recording.track, stride), _ENOUGH_STEPS * stride
    while horizon < usual and median(recording.slowness(horizon // _TIME_SCALES).values() or [1.0]) >= 1:
        horizon += stride * math.ceil(horizon / stride / 4)
    return min(usual, horizon)


def reserved_rows(track: Track, seed: int) -> Bools:
    """A few blocks, spread over the usable rows, that are kept for the estimate of the error."""
    usable = np.flatnonzero(track.follows | np.roll(track.follows, -1))
    reserved = np.zeros(len(track), bool)
    if len(usable) >= _LEAST_ROWS_TO_RESERVE:
        blocks = _RESERVED_BLOCKS if len(usable) < 5_000 else 4 * _RESERVED_BLOCKS
        place = np.arange(len(usable)) * blocks / len(usable) % 1
        start = np.random.default_rng(seed).uniform(0.3, 1 - _RESERVED_SHARE)
        reserved[usable[(place >= start) & (place < start + _RESERVED_SHARE)]] = True
    return reserved


def lay_out(recording: Recording, lead: int, horizons: Sequence[int], rows: int | None, seed: int) -> Layout:
    """Windows of each length, of about `rows` rows in all: overlapping on a short log, and on a long one a
    sample that favours the windows with rare rows. Each starts after `lead` measured rows."""
    share = None if rows is None else rows // len(horizons)
    anchors, lengths = np.hstack([_windows(recording, lead, horizon, share, seed) for horizon in horizons])
    order = np.argsort(anchors, kind="stable")
    anchors, lengths = anchors[order], lengths[order]
    return Layout(anchors, lengths, (np.cumsum(lengths) - lengths) * _FOLDS // max(lengths.sum(), 1))


def _windows(recording: Recording, lead: int, horizon: int, rows: int | None, seed: int) -> Ints:
    track = recording.track
    overlap = 1 if rows is None else int(np.clip(rows // max(int(track.follows.sum()), 1), 1, _MAX_OVERLAP))
    anchors, lengths = tile(track, lead, horizon, max(1, horizon // overlap))
    starts = recording.rows(lead)
    if len(starts) == 0:
        return np.zeros((2, 0), np.int64)
    moved = starts[np.minimum(np.searchsorted(starts, anchors), len(starts) - 1)]
    lengths = np.where(moved >= anchors, lengths - (moved - anchors), 0)
    anchors, lengths = moved[lengths > 0], lengths[lengths > 0]
    if rows is None or lengths.sum() <= rows or len(anchors) <= _LEAST_WINDOWS:
        return np.array([anchors, lengths])
    rarest = np.maximum.reduceat(rarities(recording), anchors)
    kept = favouring_rare(rarest, max(_LEAST_WINDOWS, int(rows / lengths.mean())), np.random.default_rng(seed))
    return np.array([anchors[kept], lengths[kept]])


def covering_layout(recording: Recording, lead: int, horizon: int) -> Layout:
    """Windows side by side over all rows."""
    return lay_out(recording, lead, [horizon], None, 0)
