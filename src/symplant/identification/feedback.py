"""Whether a log's inputs answer to its measurements, as under a controller."""

from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data

_OWN_LAGS, _OTHER_LAGS = 12, 3
_SAMPLED_ROWS = 4_000
_STEP = 8.0  # times the median move of an input; normal moves stay below that
_NOTABLE = 0.05  # of the variance that was left: a smaller share is no answer


class Loop(NamedTuple):
    """What a linear model of a log says of one input."""

    is_fed_back: bool  # it follows from earlier measurements, and pulls against its own effect
    is_excited: bool  # it also moves in ways that the measurements do not explain
    acts_at_once: bool  # it tells about the measurements of its own row, and is not fed back


def loops(data: Data) -> dict[str, Loop]:
    lags = min(_OWN_LAGS, len(data) // 40)
    rows = data.rows_with(lags + 1, 1)
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    if lags < _OTHER_LAGS or len(rows) < 10 * lags:
        return dict.fromkeys(data.inputs, Loop(False, True, False))
    return {name: _loop(data, rows, lags, place) for place, name in enumerate(data.inputs)}


def _loop(data: Data, rows: Ints, lags: int, place: int) -> Loop:
    """A few steps of a setpoint can outweigh all else that an input does, so the rows between them are asked too."""
    whole, moves = _tested(data, rows, lags, place), np.abs(data.applied[rows, place] - data.applied[rows - 1, place])
    calm = rows[moves <= _STEP * np.median(moves)]
    if whole.is_fed_back or not len(rows) > len(calm) >= 10 * lags or not _tested(data, calm, lags, place).is_fed_back:
        return whole
    return Loop(True, whole.is_excited, False)


def _tested(data: Data, rows: Ints, lags: int, place: int) -> Loop:
    own, measured = data.applied[:, place], data.measured
    others = min(_OTHER_LAGS, max(1, len(rows) // (10 * len(data.names))))
    inputs = [np.ones(len(rows)), *(own[rows - lag] for lag in range(others + 1, lags + 1))]
    inputs += [data.applied[rows - lag] for lag in range(1, others + 1)]
    states = [measured[rows - lag] for lag in range(1, others + 1)]
    news = residuals(own[rows, None], inputs)[:, 0]
    # What is new in the input, in the measurements of its row, and in those of the next, given all that came before.
    now = residuals(np.column_stack([own[rows], measured[rows]]), inputs + states)
    unexplained, surprises = now[:, 0], now[:, 1:]
    later = residuals(np.column_stack([own[rows], measured[rows + 1]]), [*inputs, *states, measured[rows]])
    whole = 1e-12 * float(np.sum((own[rows] - own[rows].mean()) ** 2))
    if news @ news <= whole:
        return Loop(False, True, False)
    foreseen = 1 - (unexplained @ unexplained) / (news @ news) - 3 * len(states) * measured.shape[1] / len(rows)
    at_once, effect = _correlations(unexplained, surprises), _correlations(later[:, 0], later[:, 1:])
    strongest = int(np.argmax(np.abs(at_once)))
    is_excited = later[:, 0] @ later[:, 0] > max(1e-3 * float(news @ news), whole)
    is_linked = at_once[strongest] ** 2 > _NOTABLE + 10 / len(rows)
    is_opposed = at_once[strongest] * effect[strongest] < 0 or not is_excited
    # An input that acts within its row, or shares a cause with the measurements, is linked to them without opposing.
    is_fed_back = bool(is_opposed and foreseen > _NOTABLE / 10 if is_linked else foreseen > 2 * _NOTABLE)
    return Loop(is_fed_back, bool(is_excited or not is_fed_back), bool(is_linked and not is_fed_back))


def residuals(targets: Floats, regressors: list[Floats]) -> Floats:
    """What least squares leaves of each column."""
    matrix = np.column_stack(regressors)
    matrix /= np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    return targets - matrix @ np.linalg.lstsq(matrix, targets, rcond=1e-10)[0]


def _correlations(column: Floats, others: Floats) -> Floats:
    return column @ others / np.maximum(np.linalg.norm(column) * np.linalg.norm(others, axis=0), 1e-300)
