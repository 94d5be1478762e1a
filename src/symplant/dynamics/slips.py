"""Slips: single steps that a good model misses by far, though they are no larger than ordinary ones.

An unmarked join or a repeated row looks like any other step until the equations are known, and a few of them are
enough to bend those equations.
"""

import numpy as np

from symplant.base.arrays import Ints
from symplant.dynamics.equations import Equations
from symplant.dynamics.knowledge import change_of
from symplant.dynamics.regressors import Recording
from symplant.dynamics.surprises import plain_features, recurs

SLIPS = "slips"
_USUAL, _GROSS = 0.9, 5.0  # a quantile of the misses, and the multiple of it that is no noise
_HARMFUL = 0.5  # the share of a state's squared error that its slips need to be worth a second fit
_NOTICEABLE = 0.05  # of the state's usual step
_EDGE = 0.004  # of the rows, at each end of a signal's range
_LEAST_ROWS = 60


def slips(equations: Equations, recording: Recording) -> Ints:
    """The rows that do not follow from the row before them."""
    order, track = equations.order, recording.complete
    rows = recording.rows(order)
    if equations.stride > 1 or len(rows) < _LEAST_ROWS:
        return rows[:0]
    changes = recording.changes(rows).T
    misses = np.zeros((track.state_count, len(track)))
    sides = [change_of(equations, name) for name in equations.states]
    misses[:, rows + 1] = changes - recording.evaluate(sides, rows)
    is_scored, is_slip = np.zeros((2, len(track)), bool)
    is_scored[rows + 1] = True
    periods = np.array([recording.periods.get(name, 0.0) for name in recording.names])
    for miss, change, side in zip(np.nan_to_num(misses, posinf=0.0, neginf=0.0), changes, sides, strict=True):
        limit = max(_GROSS * np.quantile(np.abs(miss[is_scored]), _USUAL), _NOTICEABLE * change.std())
        gross = np.flatnonzero(np.abs(miss) > limit)
        # A slip shows for as long as it is in the history. What lasts longer is something that the machine does.
        spells = [spell for spell in np.split(gross, 1 + np.flatnonzero(np.diff(gross) > order)) if len(spell)]
        brief = [spell for spell in spells if spell[-1] - spell[0] < order]
        if sum(miss[spell] @ miss[spell] for spell in brief) > _HARMFUL * (miss @ miss):
            firsts = np.array([spell[0] for spell in brief])
            # At the edge of the data a miss is more likely the model's fault.
            taps = [tap for tap in side.variables() if tap.name not in recording.periods]
            low, high = np.quantile(recording.read(taps, rows), [_EDGE, 1 - _EDGE], axis=1, keepdims=True)
            circumstances = recording.read(taps, firsts - 1)
            firsts = firsts[np.all((low <= circumstances) & (circumstances <= high), axis=0)]
            features = plain_features(np.ascontiguousarray(track.values[:, :-1].T), periods)
            is_slip[firsts[~recurs(features, miss, is_scored, firsts)]] = True
    return np.flatnonzero(is_slip)
