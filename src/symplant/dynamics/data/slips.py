"""Slips: single steps that a good model misses by far, though they are no larger than ordinary ones.

An unmarked join or a repeated row looks like any other step until the equations are known, and a few of them are
enough to bend those equations.
"""

import numpy as np

from symplant.base.arrays import Ints
from symplant.dynamics.data.recording import Recording
from symplant.dynamics.data.surprises import plain_features, recurs
from symplant.dynamics.equations import Equations
from symplant.dynamics.knowledge import change_of
from symplant.expr import Expr

SLIPS = "slips"
_USUAL, _GROSS = 0.9, 5.0  # a quantile of the misses, and the multiple of it that is no noise
_HARMFUL, _OVERWHELMING = 0.5, 0.9  # shares of a state's squared error
_NOTICEABLE = 0.05  # of the state's usual step
_EDGE = 0.004  # of the rows, at each end of a signal's range
_LEAST_ROWS = 60


def slips(equations: Equations, recording: Recording) -> tuple[Ints, bool]:
    """The rows that do not follow from the row before them, and whether they have hidden all finer structure."""
    rows = recording.rows(equations.order)
    if equations.stride > 1 or len(rows) < _LEAST_ROWS:
        return rows[:0], False
    sides = [change_of(equations, name) for name in equations.states]
    found = [_slips_of(state, side, recording, rows, equations.order) for state, side in enumerate(sides)]
    return np.unique(np.concatenate([own for own, _ in found])), any(share > _OVERWHELMING for _, share in found)


def _slips_of(state: int, change: Expr, recording: Recording, rows: Ints, order: int) -> tuple[Ints, float]:
    """Those of one state, with their share of its squared error."""
    track, measured = recording.track, recording.changes(rows)[:, state]
    misses, is_scored = np.zeros(len(track)), np.zeros(len(track), bool)
    is_scored[rows + 1] = True
    misses[rows + 1] = np.nan_to_num(measured - recording.evaluate([change], rows)[0], posinf=0.0, neginf=0.0)
    limit = max(_GROSS * np.quantile(np.abs(misses[is_scored]), _USUAL), _NOTICEABLE * measured.std())
    gross = np.flatnonzero(np.abs(misses) > limit)
    # A slip shows for as long as it is in the history. What lasts longer is something that the machine does.
    spells = [spell for spell in np.split(gross, 1 + np.flatnonzero(np.diff(gross) > order)) if len(spell)]
    brief = [spell for spell in spells if spell[-1] - spell[0] < order]
    share = sum(misses[spell] @ misses[spell] for spell in brief) / (misses @ misses + 1e-300)
    if not share > _HARMFUL:
        return rows[:0], 0.0
    firsts = np.array([spell[0] for spell in brief])
    # At the edge of the data a miss is more likely the model's fault.
    taps = [tap for tap in change.variables() if tap.name not in recording.periods]
    low, high = np.quantile(recording.read(taps, rows), [_EDGE, 1 - _EDGE], axis=1, keepdims=True)
    circumstances = recording.read(taps, firsts - 1)
    firsts = firsts[np.all((low <= circumstances) & (circumstances <= high), axis=0)]
    periods = np.array([recording.periods.get(name, 0.0) for name in recording.names])
    firsts = firsts[~recurs(plain_features(track.values[:, :-1].T, periods), misses, is_scored, firsts)]
    return firsts, float(share) * (len(firsts) > 0)
