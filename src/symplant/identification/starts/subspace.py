"""Linear state-space models of every order by subspace identification, and the dead times of their inputs.

The method is predictor-based (Chiuso, 2007), and so holds under feedback too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import solved
from symplant.identification.brief import LONGEST_DELAY
from symplant.identification.history import filled
from symplant.identification.recursions import run_linear

_LONGEST_PAST, _MOST_REGRESSORS, _ROWS_FOR_EACH = 60, 400, 6
_SAMPLED_ROWS = 6_000
_ORDERS = (*range(1, 9), 10, 12, 14, 17, 20, 24, 28, 32, 40, 48, 56)
ILL_CONDITIONED = 1e8
_PAST_OUTPUTS = 8  # rows, beside which the dead times are tested
_NEEDED = 0.2  # in the logarithm of the squared errors
_FEW_LAGS = 3
_CHANCE = 3.0  # of chi squared, for each weight: so much is no sign that an input acts at that lag


class LinearModel(NamedTuple):
    """`next(x) = A x + B u` and `y = C x + D u`, about the means of the signals and behind their dead times."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    states: Floats  # (rows, order), as they were estimated
    one_step: float  # the logarithm of the variance of its innovations, in the mean over the outputs
    simulated: float  # and that of its errors in windows of simulation
    products: Floats  # of its states in those windows and of what they have to explain, for each row


def _standardised(data: Data) -> tuple[Floats, Floats]:
    table = np.hstack([filled(data), data.applied])
    units = np.maximum(np.nanstd(table, axis=0), 1e-150)
    return np.nan_to_num((table - np.nanmean(table, axis=0)) / units), units


def _past(data: Data, table: Floats, lags: Ints) -> Floats:
    """(rows, lags*columns). Before a recording begins, its signals are taken to have been steady."""
    rows = np.maximum(np.arange(len(data))[:, None] - lags, data.row_extents[0][:, None])
    return table[rows].reshape(len(data), -1)


def _rows_after(data: Data, lead: int) -> Ints:
    """With a next row; and with so many before them, if that leaves most."""
    rows = data.rows_with(1)
    later = rows[rows - data.row_extents[0][rows] >= lead]
    rows = later if 2 * len(later) > len(rows) else rows
    return rows[:: 1 + len(rows) // _SAMPLED_ROWS]


def dead_times(data: Data) -> dict[str, int]:
    """For each input, the lags at which its weights in a long ARX model are no more than chance."""
    count, width = len(data.states), len(data.inputs)
    longest = min(LONGEST_DELAY, len(data) // (_ROWS_FOR_EACH * max(width, 1)), _MOST_REGRESSORS // max(width, 1))
    order = min(_PAST_OUTPUTS, _MOST_REGRESSORS // 2 // count, len(data) // (3 * _ROWS_FOR_EACH * count))
    rows, table = _rows_after(data, order), _standardised(data)[0]
    if not width or longest < 2 or order < 1 or len(rows) < 2 * (longest * width + order * count):
        return dict.fromkeys(data.inputs, 0)
    columns = [_past(data, table[:, count:], np.arange(longest)), _past(data, table[:, :count], np.arange(order))]
    regressors, targets = np.hstack([*columns, np.ones((len(data), 1))])[rows], table[rows + 1, :count]
    root = np.linalg.inv(np.linalg.cholesky(regressors.T @ regressors + 1e-9 * len(rows) * np.eye(regressors.shape[1])))
    inverse = root.T @ root  # which rounding leaves positive
    weights = inverse @ (regressors.T @ targets)
    variances = np.sum((targets - regressors @ weights) ** 2, axis=0) / (len(rows) - len(weights)) + 1e-10
    found = {}
    for place, name in enumerate(data.inputs):
        lags = np.arange(place, longest * width, width)
        among = inverse[np.ix_(lags, lags)]
        whitened = np.linalg.solve(np.linalg.cholesky(among + 1e-9 * np.diag(among.diagonal())), weights[lags])
        excess = np.cumsum(np.sum(whitened**2 / variances - _CHANCE, axis=1))
        silent = int(np.argmin(np.append(0.0, excess))) % longest
        # Any lag of a smooth input can stand in for another, so the dead time also has to be the best for a few alone.
        losses = [_loss(weights[lags], among, variances, delay) for delay in range(silent + 1)]
        found[name] = int(np.argmin(losses + 2 * _CHANCE * np.log1p(np.arange(silent + 1))))
    return found


def _loss(weights: Floats, covariance: Floats, variances: Floats, delay: int) -> float:
    """Chi squared, if only a few weights from this lag on were free."""
    others = np.delete(np.arange(len(weights)), np.arange(delay, min(delay + _FEW_LAGS, len(weights))))
    return float(np.sum(weights[others] * solved(covariance[np.ix_(others, others)], weights[others]) / variances))


def linear_models(data: Data, delays: Mapping[str, int], is_direct: list[bool], horizon: int) -> list[LinearModel]:
    """By rising order. Its states are the singular vectors of what the past says about the future."""
    count, width = len(data.states), len(data.names)
    table, units = _standardised(data)
    for place, name in enumerate(data.inputs, count):
        table[:, place] = _past(data, table[:, place : place + 1], np.array([max(delays[name], 0)]))[:, 0]
    past = min(_LONGEST_PAST, len(data) // (_ROWS_FOR_EACH * width), _MOST_REGRESSORS // width)
    if past < 2 or len(rows := _rows_after(data, past)) < 2 * past * width:
        return []
    outputs, inputs = table[:, :count], table[:, count:]
    direct = inputs[:, is_direct]
    before = _past(data, table, np.arange(1, past + 1))
    regressors = np.hstack([direct, before, outputs])[rows]
    gram = regressors.T @ regressors
    past = _telling_lags(gram, direct.shape[1], width, count, len(rows))
    used = direct.shape[1] + past * width
    markov = solved(gram[:used, :used], gram[:used, -count:], 1e-10).T[:, direct.shape[1] :]
    future = np.vstack([np.pad(markov[:, ahead * width :], ((0, 0), (0, ahead * width))) for ahead in range(past)])
    among = gram[direct.shape[1] : used, direct.shape[1] : used]
    strengths, directions = np.linalg.eigh(future @ among @ future.T)
    most = min(int(np.count_nonzero(strengths > 1e-12 * strengths[-1])), len(rows) // (2 * _ROWS_FOR_EACH * width))
    states = before[:, : past * width] @ (directions[:, ::-1][:, : _ORDERS[-1]].T @ future).T
    restarts = (np.arange(len(data)) - data.row_extents[0] - past) % horizon == 0
    restarts |= np.arange(len(data)) - data.row_extents[0] < past
    models = []
    for order in (order for order in sorted({*_ORDERS, count}) if order <= min(max(most, 1), states.shape[1])):
        found = _model(states[:, :order], inputs, outputs, is_direct, rows, restarts)
        outer, inner = units[:count, None], units[count:]
        scales = np.append(np.ones(order), outer)
        models.append(
            found._replace(
                B=found.B / inner,
                C=outer * found.C,
                D=outer * found.D / inner,
                products=found.products * np.outer(scales, scales),
            )
        )
        if (
            len(models) > 8
            and found.one_step > models[-4].one_step - 0.01
            and found.simulated > models[-4].simulated - 0.01
        ):
            break
    return models


def _telling_lags(gram: Floats, first: int, width: int, count: int, rows: int) -> int:
    """Half as many again as Akaike's criterion takes, since the states rest on the predictor's tail."""
    factor = np.linalg.cholesky(gram + 1e-9 * rows * np.eye(len(gram)))
    explained = np.cumsum(factor[-count:, :-count] ** 2, axis=1)[:, first + width - 1 :: width]
    levels = np.log(np.maximum(gram.diagonal()[-count:, None] - explained, 1e-12 * rows)).mean(axis=0)
    best = 1 + int(np.argmin(rows * levels + 2 * width * np.arange(len(levels))))
    return min(max(3 * best // 2, 6), len(levels))


def _model(
    states: Floats, inputs: Floats, outputs: Floats, is_direct: list[bool], rows: Ints, restarts: np.ndarray
) -> LinearModel:
    order, direct = states.shape[1], np.zeros((outputs.shape[1], inputs.shape[1]))
    reading = _regression(np.hstack([states, inputs[:, is_direct]])[rows], outputs[rows])
    direct[:, is_direct] = reading[:, order:]
    of_states = outputs - inputs @ direct.T
    innovations = of_states - states @ reading[:, :order].T
    motion = _regression(np.hstack([states, inputs, innovations])[rows], states[rows + 1])
    transition, drive = motion[:, :order].copy(), motion[:, order : order + inputs.shape[1]]

    def simulated(transition: Floats) -> tuple[float, Floats]:
        run_linear(transition, np.ascontiguousarray(inputs @ drive.T), restarts, run := states.copy())
        columns = np.hstack([run, of_states])[rows]
        return _level((of_states - run @ reading[:, :order].T)[rows]), columns.T @ columns / len(rows)

    (level, products), (poles, shapes) = simulated(transition), np.linalg.eig(transition)
    if np.abs(poles).max() > 1:
        # Chance puts a slow or a faint pole outside the unit circle, whereas a truly unstable one is needed there.
        mirrored = (shapes * (poles / np.maximum(np.abs(poles), 1) ** 2) @ np.linalg.pinv(shapes)).real.copy()
        if (other := simulated(mirrored))[0] < level + _NEEDED:
            transition, (level, products) = mirrored, other
    one_step = _level(innovations[rows])
    return LinearModel(transition, drive, reading[:, :order], direct, states, one_step, level, products)


def without_faint_modes(model: LinearModel, margin: float, most_states: int) -> LinearModel:
    """With as few modes as keep its simulations within the margin.

    The order rises until the noise is modelled too, and that also sharpens the machine's poles. A simulation has no use
    for the modes of the noise, so those go, the faintest first.
    """
    poles, shapes = np.linalg.eig(model.A)
    basis = np.where(poles.imag < 0, shapes.imag, shapes.real)
    if not np.isfinite(model.products).all() or np.linalg.cond(basis) > ILL_CONDITIONED:
        return model
    order, inverse = len(poles), np.linalg.inv(basis)
    among, pulls = inverse @ model.products[:order, :order] @ inverse.T, inverse @ model.products[:order, order:]
    modes = [[place, place + 1] if pole.imag else [place] for place, pole in enumerate(poles) if pole.imag >= 0]

    def fitted(modes: list[list[int]]) -> tuple[float, list[int], Floats]:
        places = [place for mode in modes for place in mode]
        reading = solved(among[np.ix_(places, places)], pulls[places], 1e-10)
        left = model.products.diagonal()[order:] - np.sum(reading * pulls[places], axis=0)
        return (
            float(np.mean(np.log(np.maximum(left / model.products.diagonal()[order:], 0.0) + 1e-8))),
            places,
            reading.T,
        )

    best = fitted(modes)
    bar = best[0] + margin
    while len(modes) > 1:
        fewer = min(
            ([other for other in modes if other is not mode] for mode in modes), key=lambda kept: fitted(kept)[0]
        )
        if (found := fitted(fewer))[0] > bar and len(best[1]) <= most_states:
            break
        modes, best = fewer, found
    _, places, reading = best
    change = inverse[places]
    return model._replace(
        A=change @ model.A @ basis[:, places], B=change @ model.B, C=reading, states=model.states @ change.T
    )


def _level(errors: Floats) -> float:
    return float(np.mean(np.log(np.nan_to_num(np.mean(errors**2, axis=0), nan=np.inf) + 1e-8)))


def _regression(regressors: Floats, targets: Floats) -> Floats:
    return solved(regressors.T @ regressors, regressors.T @ targets, 1e-10).T
