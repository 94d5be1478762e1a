"""Bodies on springs as a start, with the lags of their sensors and actuators set apart.

In the slopes of a slow sensor's reading, a spring's stretch is a sum of many states and its force enters many
equations. Behind that sensor, each body has its own position and speed, and a bent spring is one term.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symplant.estimation.data import Data
from symplant.expr import Expr, variable
from symplant.identification import states
from symplant.identification.candidate import Candidate
from symplant.identification.edits.insertions import read_instead
from symplant.identification.starts.linear import in_slopes
from symplant.identification.starts.subspace import ILL_CONDITIONED, LinearModel

_MOST_LAGS, _UNSEEN_BODIES = 3, 2
_FOR_A_STATE = 0.05  # in the logarithm of the squared error
_SWINGING = 0.8  # the damping ratio below which a pair of poles is taken for a body
_QUICKEST = 1.0  # rows
_FAINT = 0.03  # of an output's deviation: a smaller mode is the noise's


class _Lag(NamedTuple):
    port: int  # among the outputs and then the inputs
    rows: float


def bodies(first: Candidate, models: Sequence[LinearModel], taps: Sequence[Expr], data: Data) -> Iterator[Candidate]:
    """For each number of bodies, from the best linear model that has as many swings and some lags."""
    count, best, fewest = len(data.states), dict[int, LinearModel](), np.inf
    for model in models:
        swings = int(np.count_nonzero(_swings(np.linalg.eigvals(model.A)))) // 2
        if count <= swings <= count + _UNSEEN_BODIES and len(model.A) - 2 * swings <= _MOST_LAGS:
            best[swings] = min(best.get(swings, model), model, key=_loss)
    for _, model in sorted(best.items()):
        if _loss(model) < fewest:
            fewest = _loss(model)
            for core, lags in _peeled(model, data):
                if (candidate := in_slopes(first, core, taps, data)) is not None:
                    yield _with_lags(candidate, lags, taps, data)


def _loss(model: LinearModel) -> float:
    return model.simulated + _FOR_A_STATE * len(model.A)


def _swings(poles: np.ndarray) -> np.ndarray:
    rates = np.log(poles.astype(complex) + 1e-300)
    is_swing: np.ndarray = (poles.imag != 0) & (-rates.real < _SWINGING * np.abs(rates))
    return is_swing


def _peeled(model: LinearModel, data: Data) -> Iterator[tuple[LinearModel, list[_Lag]]]:
    """Its swings alone, and where its other poles belong.

    A sensor's lag shows in one output, and an actuator's answers one input. Dividing that output or input by the lag
    cancels the pole. Where there is one output or one input, its lag cannot be told from the others', so both come.
    """
    poles, shapes = np.linalg.eig(model.A)
    if (is_swing := _swings(poles)).all() or np.linalg.cond(shapes) > ILL_CONDITIONED:
        return
    readings, drives = model.C @ shapes, np.linalg.solve(shapes, model.B)
    seen = np.abs(readings / data.deviations[:, None]) ** 2
    driven = np.abs(drives * np.nanstd(data.applied, axis=0)).T ** 2
    shares = np.vstack([part / (part.sum(axis=0) + 1e-300) for part in (seen, driven)])
    modes = np.linalg.solve(shapes, model.states.T)
    sizes = np.sqrt(seen.max(axis=0)) * modes.std(axis=1)
    count, found = len(seen), list[list[_Lag]]()
    for preference in (1.1, 1 / 1.1):
        claims, lags = shares * np.where(np.arange(len(shares)) < count, preference, 1.0)[:, None], []
        for mode in sorted(np.flatnonzero(~is_swing & (sizes > _FAINT)), key=lambda mode: -sizes[mode]):
            rows = -1 / np.log(np.clip(abs(poles[mode]), 1e-9, 1 - 1 / len(data)))
            if claims[port := int(np.argmax(claims[:, mode])), mode] > 0 and poles[mode].real > 0 and rows > _QUICKEST:
                lags.append(_Lag(port, float(rows)))
                claims[port] = 0.0
        if lags and lags not in found:
            found.append(lags)
    kept = np.flatnonzero(is_swing & (poles.imag > 0))
    for lags in found:
        factors = np.ones((len(shares), len(kept)), complex)
        for port, rows in lags:
            factors[port] += rows * np.log(poles[kept])
        outer, inner, swing = (
            readings[:, kept] * factors[:count],
            drives[kept] * factors[count:].T,
            np.diag(poles[kept]),
        )
        core = model._replace(
            A=np.block([[swing.real, -swing.imag], [swing.imag, swing.real]]),
            B=np.vstack([inner.real, inner.imag]),
            C=2 * np.hstack([outer.real, -outer.imag]),
            states=np.vstack([modes[kept].real, modes[kept].imag]).T,
        )
        yield core, lags


def _with_lags(candidate: Candidate, lags: Sequence[_Lag], taps: Sequence[Expr], data: Data) -> Candidate:
    count = len(data.states)
    for port, rows in lags:
        if port < count:
            candidate, signal = states.behind_sensor(candidate, data.states[port], data)
            candidate, time_constant = states.with_time_constant(candidate, rows, data)
            candidate = states.following(candidate, data.states[port], signal, time_constant)
        else:
            tap, readers = taps[port - count], candidate.slots
            variance = float(np.var(data.filled_column(variable(tap.name))))
            candidate, lag = states.with_lag(candidate, candidate.signal(tap), tap.name, rows, variance, data)
            candidate = read_instead(candidate, readers, {candidate.signal(tap): lag})
    return candidate
