"""Telling glitches from rare but true samples.

A step is surprising if a robust fit misses it by far. A true surprise comes back: in the steps around it, or in
other steps taken from a like state under like inputs. One that does neither is a glitch, and its shape in time
says of which kind.
"""

from dataclasses import replace

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.dynamics.regressors import Recording
from symplant.expr import Expr, call, variable

SPIKES, STUCK, JUMPS = "spikes", "stuck or dropped readings", "jumps"
_DEVIATIONS = 7.0  # of the usual miss
_OF_A_STEP = 0.6  # the least miss that counts, against a large ordinary step
_OF_A_JUMP = 1.5  # a step that never comes back may be a plain transient, so it has to be larger than this
_NEIGHBOURS = 12
_REFERENCE_ROWS = 20_000
_LEAST_ROWS = 12
_LONGEST_SPIKE = 6  # rows
_MAX_PRODUCTS = 60
_CHUNK = 200_000


def screen(recording: Recording) -> tuple[Recording, dict[str, Ints]]:
    """The recording with bad readings emptied and broken at jumps, and the rows set aside for each reason."""
    track = recording.track
    rows = recording.rows(1)
    if len(rows) < _LEAST_ROWS:
        return recording, {}
    stepping = replace(recording, continuous=False)
    misses, limits = _robust_misses(stepping, rows)
    bad = {reason: np.zeros(track.states.shape, bool) for reason in (SPIKES, STUCK, JUMPS)}
    for state, limit in enumerate(limits):
        column, miss = track.states[:, state], np.zeros(len(track))
        miss[rows + 1] = misses[:, state]  # by the row arrived at
        shocks = _shocks(stepping, rows, miss, limit)
        if shocks.any():
            bad[SPIKES][:, state], bad[STUCK][:, state], bad[JUMPS][:, state] = _classified(
                column, track.follows, shocks, miss
            )
    found = {reason: np.flatnonzero(cells.any(axis=1)) for reason, cells in bad.items() if cells.any()}
    if not found:
        return recording, {}
    values = track.values.copy()
    values[:, : track.state_count][bad[SPIKES] | bad[STUCK]] = np.nan
    return replace(recording, track=replace(track, values=values).broken_at(bad[JUMPS].any(axis=1))), found


def _plain_features(recording: Recording) -> list[Expr]:
    features = []
    for name in recording.names:
        angle = call("radians", variable(name)) if recording.periods.get(name) == 360 else variable(name)
        features += [call("cos", angle), call("sin", angle)] if name in recording.periods else [variable(name)]
    return features


def _robust_misses(recording: Recording, rows: Ints) -> tuple[Floats, Floats]:
    """Each step's miss under a trimmed quadratic fit, and for each state the miss beyond which it is a surprise."""
    features = _plain_features(recording)
    pairs = [a * b for place, a in enumerate(features) for b in features[:place]]
    features += pairs if len(pairs) <= min(_MAX_PRODUCTS, len(rows) // 20) else []
    probes = rows[:: 1 + len(rows) // _REFERENCE_ROWS]
    columns = np.vstack([np.ones(len(probes)), recording.evaluate(features, probes)])
    sizes = np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    fits = [_trimmed_fit(columns / sizes, change) for change in recording.changes(probes).T]
    weights, limits = np.array([weights for weights, _ in fits]) / sizes.T, np.array([limit for _, limit in fits])
    parts = np.array_split(rows, 1 + len(rows) // _CHUNK)
    predicted = [(weights[:, 1:] @ recording.evaluate(features, part)).T + weights[:, 0] for part in parts]
    return recording.changes(rows) - np.vstack(predicted), limits


def _trimmed_fit(columns: Floats, change: Floats) -> tuple[Floats, float]:
    """Start from the smaller half of the steps, which holds no glitch, and let in those that the fit explains."""
    miss, weights, deviation = change - np.median(change), np.zeros(len(columns)), 0.0
    kept = np.abs(miss) <= np.median(np.abs(miss))
    for round_ in range(8):
        gram = columns[:, kept] @ columns[:, kept].T
        weights = np.linalg.lstsq(gram, columns[:, kept] @ change[kept], rcond=1e-13)[0]
        miss = np.abs(change - weights @ columns)
        deviation = float(np.quantile(miss[change != 0], 0.4) / 0.524) if change.any() else 0.0
        kept = miss <= max(np.quantile(miss, 0.5), 3 * deviation * (round_ > 2))
    large_step = np.quantile(np.abs(change[miss <= _DEVIATIONS * deviation]), 0.98)
    return weights, max(_DEVIATIONS * deviation, _OF_A_STEP * float(large_step), 1e-9 * float(np.abs(change).max()))


def _shocks(recording: Recording, rows: Ints, miss: Floats, limit: float) -> Bools:
    """The rows arrived at by a surprise that is neither kept up in time nor met again in like circumstances."""
    padded = np.pad(miss, 2)
    suspects = np.flatnonzero(np.abs(miss) > limit)
    around = np.sign(miss[suspects]) * padded[suspects + np.arange(5)[:, None]]
    # One like-signed neighbour is not enough, unless it has another: two spikes side by side give that by chance.
    is_like = around > 0.25 * around[2]
    is_kept_up = (is_like[0] & is_like[1]) | (is_like[1] & is_like[3]) | (is_like[3] & is_like[4])
    suspects = suspects[~is_kept_up]
    shocks = np.zeros(len(miss), bool)
    if len(suspects) == 0:
        return shocks
    from scipy.spatial import KDTree

    is_sparse = len(suspects) < len(rows) / 100
    reference = np.union1d(rows[:: 1 + len(rows) // _REFERENCE_ROWS], suspects[: _REFERENCE_ROWS * is_sparse] - 1)
    features = _plain_features(recording)
    places = recording.evaluate(features, reference).T
    units = np.maximum(places.std(axis=0), 1e-300)
    asked = recording.evaluate(features, suspects - 1).T / units
    nearest = KDTree(places / units).query(asked, min(_NEIGHBOURS + 1, len(reference)), eps=1.0)[1][:, 1:]
    theirs = np.sign(miss[suspects])[:, None] * miss[reference[nearest] + 1]
    is_met_again = np.median(theirs[:, :5], axis=1) > 0.4 * np.abs(miss[suspects])
    is_unsettled_there = np.abs(miss[suspects]) < _DEVIATIONS * 1.5 * np.quantile(np.abs(theirs), 0.3, axis=1)
    shocks[suspects[~(is_met_again | is_unsettled_there)]] = True
    return shocks


def _classified(column: Floats, follows: Bools, shocks: Bools, miss: Floats) -> tuple[Bools, Bools, Bools]:
    """Spikes come back within a few rows. Stuck readings repeat one value up to a shock. The rest are jumps."""
    spikes, stuck, jumps = np.zeros((3, len(column)), bool)
    repeats = follows & (column == np.roll(column, 1))
    changed = np.flatnonzero(~repeats)
    done = 0
    ordinary = np.abs(np.diff(column))[(follows & ~shocks)[1:]]
    least_jump = _OF_A_JUMP * np.quantile(ordinary, 0.98) if len(ordinary) else 0.0
    for row in np.flatnonzero(shocks).tolist():
        if row <= done:
            continue
        held_from, held_until = (
            changed[np.searchsorted(changed, row) - 1],
            np.append(changed[changed > row][:1], len(column))[0],
        )
        back = _return_row(column, follows, miss, row)
        if row - held_from > 2:
            stuck[held_from + 1 : row] = True
            jumps[row] = abs(miss[row]) > 0 and back is None and held_until - row > 2
        elif back is not None:
            spikes[row:back], done = True, back
        elif held_until - row > 2 and held_until < len(column) and abs(miss[held_until]) > 0.3 * abs(miss[row]):
            stuck[row:held_until], done = True, held_until
        elif not follows[row - 1]:
            spikes[row - 1] = True
        elif (
            before := _return_row(column[::-1], np.roll(follows, -1)[::-1], -np.roll(miss, -1)[::-1], len(column) - row)
        ) is not None:
            spikes[len(column) - before : row] = True
        else:
            jumps[row] = abs(column[row] - column[row - 1]) > least_jump or abs(miss[row]) > 2 * least_jump
    return spikes, stuck, jumps


def _return_row(column: Floats, follows: Bools, miss: Floats, row: int) -> int | None:
    """The first row after a shock at which the reading is back on its course."""
    offset = largest = abs(column[row] - column[row - 1])
    for later in range(row + 1, min(row + _LONGEST_SPIKE + 1, len(column))):
        if not follows[later]:
            return None
        offset = abs(column[later] - column[row - 1])
        largest = max(largest, offset)
        if offset < 0.4 * largest and abs(miss[later]) > 0.3 * abs(miss[row]):
            return later
    return None
