"""The quadratic programme: the nearest point that meets linear conditions. DAQP solves it."""

from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats

_RANK = 1e-11  # of a row's size: an equality that says less than this repeats the others
_NO_LIMIT = 1e30
_ACCEPTABLE_LOSS = 1e-3  # of the fit's own sum of squares, for the sake of a margin


class Linear(NamedTuple):
    """`matrix @ x` against `target`. Entries are around 1 or less, so that rounding can be told from substance."""

    matrix: Floats
    target: Floats


def nearest(centre: Floats, metric: Floats, equal: Linear, at_least: Linear, margins: Floats) -> Floats | None:
    """Minimise `(x - centre) @ metric @ (x - centre)`; None if no x meets the bounds.

    Sampled equalities repeat each other many times over, so they are solved first, by least squares.
    The bounds are exceeded by `margins` if that costs next to nothing, which makes them hold between samples too.
    """
    base, free = np.zeros(len(centre)), np.eye(len(centre))
    if len(equal.target) and len(centre):
        padding = np.zeros((max(0, len(centre) - len(equal.target)), len(centre)))
        left, strengths, right = np.linalg.svd(np.vstack([equal.matrix, padding]), full_matrices=False)
        rank = np.count_nonzero(strengths > _RANK * np.sqrt(len(equal.target)) * max(1.0, strengths[0] * 1e-3))
        base = (equal.target @ left[: len(equal.target), :rank] / strengths[:rank]) @ right[:rank]
        free = right[rank:].T
    if free.shape[1] == 0:
        return base
    reduced = free.T @ metric @ free
    units = np.sqrt(np.diag(reduced))
    strengths, directions = np.linalg.eigh(reduced / np.outer(units, units))
    whitening = free / units @ directions / np.sqrt(np.maximum(strengths, 1e-14))
    base = base + whitening @ (whitening.T @ (metric @ (centre - base)))
    matrix, needed = at_least.matrix @ whitening, at_least.target - at_least.matrix @ base
    # Rows that the equalities have settled are left with rounding alone.
    matters = np.abs(at_least.matrix @ free).max(axis=1, initial=0.0) > 1e-14
    plain = _shortest(matrix[matters], needed[matters])
    if plain is None:
        return None
    roomy = _shortest(matrix[matters], (needed + margins)[matters])
    is_cheap = roomy is not None and roomy @ roomy <= 1.01 * (plain @ plain) + _ACCEPTABLE_LOSS
    return base + whitening @ (roomy if roomy is not None and is_cheap else plain)


def _shortest(matrix: Floats, needed: Floats) -> Floats | None:
    """The shortest x with `matrix @ x >= needed`."""
    import daqp

    count = matrix.shape[1]
    if not np.any(needed > 0):
        return np.zeros(count)
    lengths = np.linalg.norm(matrix, axis=1)
    distances = needed / lengths
    unit = distances.max()
    lower = np.maximum(distances / unit, -_NO_LIMIT)
    rows = np.ascontiguousarray(matrix / lengths[:, None])
    found, _, status, _ = daqp.solve(
        np.eye(count), np.zeros(count), rows, np.full(len(lower), _NO_LIMIT), lower, primal_tol=1e-10
    )
    return unit * np.asarray(found) if status > 0 else None
