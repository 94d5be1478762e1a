"""How well a log determines a system's constants, allowing for errors that are correlated in time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress, pairwise

import numpy as np
from scipy.special import stdtrit

from symplant.base.arrays import Bools, Floats, Ints
from symplant.estimation.gauss_newton import bounds_of
from symplant.estimation.lanes.tape import is_empty
from symplant.estimation.likelihood import Linearisation
from symplant.estimation.optimiser import FINE, Effort, Estimate, estimate
from symplant.estimation.predictions import Predictions
from symplant.estimation.residuals import free_run
from symplant.statespace.system import System

_BLOCKS = 24  # of time, between which errors count as independent
_ROUNDING, _NEARLY_OPEN = 1e-12, 1e-6  # eigenvalues of the information, whose diagonal is 1
_LOOSE = 0.1  # a standard error, against the constant
_INVOLVED = 0.02  # of an undetermined direction
_SWAMPED = 10.0  # how many times its other error a constant gets from the undetermined directions
_UNLIKE = 10.0  # the ratio between the deviations of a free run and of its log
_EXACT = 1e-3  # of the signals' deviations: the errors that the integrator is set for on a free run
_NORMAL_95TH_PERCENTILE = 1.645


@dataclass(frozen=True)
class Precision:
    errors: Mapping[str, float]  # the standard error of each constant; infinite if the log leaves it open
    correlations: Floats | None = field(default=None, compare=False)  # in that order
    undetermined: tuple[tuple[str, ...], ...] = ()  # groups of constants that can move together without any effect

    def draws(self, system: System, count: int, random: np.random.Generator) -> Floats:
        """(count, constants): values that the log and the bounds allow. Those that it leaves open stay as they are."""
        errors = np.nan_to_num(list(self.errors.values()), posinf=0.0)
        strengths, directions = np.linalg.eigh(np.eye(len(errors)) if self.correlations is None else self.correlations)
        normal = random.standard_normal((count, len(errors))) * np.sqrt(np.maximum(strengths, 0.0)) @ directions.T
        return np.clip(np.array(system.values) + errors * normal, *bounds_of(system))


def block_edges(counts: Ints, blocks: int) -> Ints:
    """The rows between blocks of time that have about as many readings. `counts` are those of each row."""
    totals = np.cumsum(counts)
    return np.unique([0, *(totals.searchsorted(np.linspace(0, totals[-1], blocks + 1)[1:-1]) + 1), len(counts)])


def edges_of(predictions: Predictions, blocks: int) -> Ints:
    """The same for its rows, where no window of simulation is cut."""
    counts = predictions.is_scored.sum(axis=1)
    if predictions.windows is None:
        return block_edges(counts, blocks)
    firsts = np.flatnonzero(predictions.windows.ahead == 0)
    return np.append(firsts, len(counts))[block_edges(np.add.reduceat(counts, firsts), blocks)]


def block_grams(table: Floats, edges: Ints) -> Floats:
    """For each block of a table (rows, readings, columns), the products of its columns."""
    parts = (table[first:stop].reshape(-1, table.shape[2]) for first, stop in pairwise(edges))
    grams = np.array([part.T @ part for part in parts])
    is_void = is_empty(np.einsum("bii->i", grams))
    grams[:, is_void], grams[:, :, is_void] = 0.0, 0.0
    return grams


def precision_of(found: Estimate, predictions: Predictions | None = None) -> Precision:
    """By the sandwich estimate over blocks of time (White, 1980). The errors are those of `predictions`, if given.

    A constant that only one stretch of the log bears on has no scatter between blocks. So no error is put below what
    independent errors would give, and each block's gradient counts as if the constants had been fitted without it.
    """
    parameters = found.system.parameters
    is_free = np.array([not each.is_fixed for each in parameters], bool)
    names = [each.name for each in parameters if not each.is_fixed]
    if not names:
        return Precision(dict.fromkeys((each.name for each in parameters), 0.0))
    values = found.point.values[is_free]
    if predictions is None:
        table, counts = found.linearisation.jacobian, np.count_nonzero(found.filter.weights, axis=1)
        edges, freedom = block_edges(counts, _BLOCKS), float(counts.sum()) - found.linearisation.fitted_starts
    else:
        table, edges, freedom = (
            predictions.jacobian(),
            edges_of(predictions, _BLOCKS),
            float(predictions.is_scored.sum()),
        )
    blocks = block_grams(table, edges)
    grams = blocks[:, :-1, :-1][:, is_free][:, :, is_free]
    squares = (blocks.sum(axis=0) if predictions else found.linearisation.gram).diagonal()[:-1][is_free]
    whitening, links = _split(grams.sum(axis=0), squares, values)
    if found.system.hidden and (exact := _without_noise(found)) is not None:
        information = block_grams(exact.jacobian, np.array([0, len(found.data)]))[0, :-1, :-1][np.ix_(is_free, is_free)]
        felt = exact.gram.diagonal()[:-1][is_free]
        is_felt = felt > _ROUNDING * squares  # a free run may miss a stop that the log reaches
        links |= _split(information, felt, values)[1] & np.outer(is_felt, is_felt)
    scores = blocks[:, :-1, -1][:, is_free] @ whitening
    shares, axes = np.linalg.eigh(whitening.T @ grams @ whitening)
    scores = np.einsum(
        "bij,bj->bi", axes, np.einsum("bji,bj->bi", axes, scores) / np.sqrt(np.clip(1 - shares, 0.05, 1))
    )
    variance = float(blocks[:, -1, -1].sum()) / max(freedom - len(names), 1)
    widening = (stdtrit(max(len(blocks) - 1, 1), 0.95) / _NORMAL_95TH_PERCENTILE) ** 2
    plain, robust = variance * whitening @ whitening.T, widening * (whitening @ scores.T) @ (scores @ whitening.T)
    variances = np.maximum(np.diag(plain), np.diag(robust))
    covariance = plain + robust
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    errors, correlations = np.zeros(len(parameters)), np.eye(len(parameters))
    errors[is_free] = np.where(np.diag(links), np.inf, np.sqrt(variances))
    correlations[np.ix_(is_free, is_free)] = np.clip(covariance / np.outer(deviations, deviations), -1, 1)
    chains = np.linalg.matrix_power(links.astype(float), 8) > 0
    groups = dict.fromkeys(tuple(compress(names, row)) for row in chains[np.diag(links)])
    return Precision(
        dict(zip((each.name for each in parameters), errors.tolist(), strict=True)), correlations, tuple(groups)
    )


def _split(information: Floats, squares: Floats, values: Floats) -> tuple[Floats, Bools]:
    """The directions that are determined, each a standard error long; and which constants share the other ones.

    `squares` is the diagonal of the information before the starts were fitted again, which may leave nothing of it.
    """
    lengths = np.sqrt(squares)
    units = np.where(lengths > 0, lengths, np.inf)
    strengths, directions = np.linalg.eigh(information / np.outer(units, units))
    # The integrator leaves a trace of information along a direction that the equations leave open.
    sizes = np.abs(values) * np.where(lengths > 0, lengths, 1.0)
    is_loose = np.any(np.abs(directions) > _LOOSE * sizes[:, None] * np.sqrt(np.abs(strengths)), axis=0)
    is_open = (strengths < _ROUNDING) | ((strengths < _NEARLY_OPEN) & is_loose)
    whitening, moves = directions[:, ~is_open] / np.sqrt(strengths[~is_open]), directions[:, is_open]
    # Far along an open direction a constant may hardly move any more, but it was elsewhere on the way there.
    swamping = np.sum(moves**2 / np.maximum(strengths[is_open], _ROUNDING), axis=1)
    shares = np.linalg.norm(moves, axis=1)
    is_involved = (shares > _INVOLVED) | (swamping > _SWAMPED**2 * np.sum(whitening**2, axis=1))
    moves = moves / np.where(is_involved, shares, np.inf)[:, None]
    return whitening / units[:, None], np.abs(moves @ moves.T) > _INVOLVED


def _without_noise(found: Estimate) -> Linearisation | None:
    """On the system's own free run, or None if that is not like the log.

    The sensitivities hold the filter's gains fixed. Its corrections then seem to settle the scale of a hidden state,
    which no log can do. A free run needs no corrections.
    """
    system, data, run = found.system, found.data, free_run(found)
    measured = np.where(np.isnan(data.measured), np.nan, run[:, : len(data.states)])
    simulated, logged = np.nanstd(measured, axis=0), np.nanstd(data.measured, axis=0)
    if not np.all((logged < _UNLIKE * simulated) & (simulated < _UNLIKE * logged)):
        return None
    states = found.onset.states.copy()
    for place, leaf in enumerate(system.state_vector):
        rows = np.arange(len(data)) + leaf.shift
        is_within = rows >= data.row_extents[0]
        states[is_within, place] = run[rows[is_within], system.signals.index(leaf.name)]
    onset = found.onset._replace(states=states, error=min(found.onset.error, _EXACT))
    exact = estimate(system, data.with_measured(measured), onset, Effort(0, 1.0, accuracy=FINE))
    return exact.linearisation if exact.cost < np.inf else None
