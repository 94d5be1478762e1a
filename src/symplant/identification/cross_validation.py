"""Blocked cross-validation of a filter's errors, on their linearisation."""

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.gauss_newton import solved
from symplant.estimation.likelihood import Linearisation
from symplant.estimation.precision import block_edges
from symplant.estimation.residuals import FAINT

FOLDS = 8
_LEFT_IN = 0.05  # the weight that a fold keeps, so that what only it shows is not wholly forgotten


def held_out_cost(found: Linearisation, is_scored: Bools) -> float:
    """What -2 log likelihood would be higher by on rows that were not fitted."""
    table = np.concatenate([found.table[:, :, : len(found.point.values)], found.innovations[:, :, None]], axis=2)
    counts = is_scored.sum(axis=1)
    edges = np.append(0, np.cumsum(counts))[block_edges(counts, FOLDS)]
    optimism = optimism_of(table[is_scored], np.nonzero(is_scored)[1], edges, is_scored.shape[1])
    return float(is_scored.sum(axis=0) @ np.log(optimism))


def optimism_of(rows: Floats, signals: Ints, edges: Ints, count: int) -> Floats:
    """For each of so many signals, the squared error on rows that were not fitted over that on those that were.

    Each row has the derivatives of one error and then the error, and `edges` lie between the folds. The constants are
    fitted again without each fold, to first order, and are then tried on that fold.
    """
    rows, counts = np.nan_to_num(rows, posinf=0.0, neginf=0.0), np.maximum(np.bincount(signals, minlength=count), 1)
    parts = np.split(rows, edges[1:-1])
    grams = np.array([part.T @ part for part in parts])
    without = np.vstack([grams.sum(axis=0)[None], grams.sum(axis=0) - (1 - _LEFT_IN) * grams])
    best, *steps = solved(without[:, :-1, :-1] * (1 + 1e-6 * np.eye(len(grams[0]) - 1)), without[:, :-1, -1])
    held_out = np.concatenate([part[:, -1] - part[:, :-1] @ step for part, step in zip(parts, steps, strict=True)])
    added = np.bincount(signals, held_out**2 - (rows[:, -1] - rows[:, :-1] @ best) ** 2, len(counts))
    return 1 + np.maximum(np.nan_to_num(added), 0) / np.maximum(
        np.bincount(signals, rows[:, -1] ** 2, len(counts)), FAINT * counts
    )
