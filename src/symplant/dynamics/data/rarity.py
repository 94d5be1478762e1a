"""Drawing rows so that the rare ones are among them."""

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.dynamics.data.recording import Recording

_PROBES = 200_000  # rows among which rare ones are sought
_BINS = 8


def rarities(recording: Recording) -> Floats:
    """For each row, one over the share of rows that are in its bin of the signal in which it is rarest.

    The steps of the states count as signals. It is 0 for a row that starts no step, or that was not looked at.
    """
    rows, found = recording.rows(1), np.zeros(len(recording.track))
    if len(rows) > _PROBES:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), _PROBES, replace=False))]
    if len(rows):
        signals = np.column_stack([recording.track.values[rows, :-1], recording.changes(rows)])
        low, high = signals.min(axis=0), signals.max(axis=0)
        bins = ((signals - low) / np.maximum(high - low, 1e-300) * (_BINS - 1e-3)).astype(np.int64)
        found[rows] = np.max([len(rows) / (np.bincount(column)[column] + 10.0) for column in bins.T], axis=0)
    return found


def favouring_rare(rarity: Floats, count: int, random: np.random.Generator) -> Ints:
    """The places of `count` of these, in order: half drawn evenly, and half by their rarity."""
    if len(rarity) <= count:
        return np.arange(len(rarity))
    chances = 1 + rarity / max(rarity.mean(), 1e-300)
    return np.sort(np.argpartition(random.exponential(size=len(rarity)) / chances, count)[:count])
