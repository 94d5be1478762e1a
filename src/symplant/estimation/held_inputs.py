"""The inputs that a system reads along a log, with their dead times, on any clock."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.estimation.data import Data
from symplant.expr import Expr
from symplant.expr.tree import DELAY
from symplant.statespace.dead_times import SAME_INSTANT
from symplant.statespace.system import System

_MOST_CHANGES = 4  # of one delayed input within a row; any earlier ones in so long a row count by their mean
_SAME_TIME = 1e-6  # of a row: what adding up the steps of a clock can lose


class Held(NamedTuple):
    """A row is cut into pieces, over each of which every tap has one value."""

    spans: Floats  # (rows, pieces), in seconds
    values: Floats  # (rows, pieces, taps)
    # (rows, pieces, dead times): the derivative by each one of its tap or, if the rows are cut, of the span's logarithm
    slopes: Floats


@functools.lru_cache(maxsize=1024)
def taps_of(sides: tuple[Expr, ...], inputs: tuple[str, ...]) -> tuple[Expr, ...]:
    """The inputs that these expressions read, at their shifts; and then their calls of `delay`."""
    together = Expr("", sides)
    delays = [node for node in together.nodes() if node.op == DELAY]
    plain = together.substitute(dict.fromkeys(delays, Expr("constant"))).variables()
    return (*(leaf for leaf in plain if leaf.name in inputs), *delays)


def at_instants(system: System, data: Data, taps: Sequence[Expr]) -> Floats:
    """(rows, taps): the values at the instant of each row."""
    if data.origin is not None:
        return at_instants(system, data.origin[0], taps)[data.origin[1]]
    table = np.empty((len(data), len(taps)))
    for column, tap in zip(table.T, taps, strict=True):
        if tap.op == DELAY:
            rows = _rows_at(data, data.times - system.dead_times[tap] + _SAME_TIME * data.dt)
            column[:] = data.filled_column(tap.args[0])[rows]
        else:
            column[:] = data.filled_column(tap)
    return table


def over_rows(system: System, data: Data, taps: Sequence[Expr], is_cut: bool) -> Held:
    """Unless the rows are cut where a delayed input changes, that input counts by its mean over each row."""
    if data.origin is not None:
        return Held(*(part[data.origin[1]] for part in over_rows(system, data.origin[0], taps, is_cut)))
    delays = [tap for tap in taps if tap.op == DELAY]
    if not delays:
        return Held(data.steps[:, None].copy(), at_instants(system, data, taps)[:, None], np.empty((len(data), 1, 0)))
    starts = [data.times - system.dead_times[tap] for tap in delays]
    changes = [_changes(data, start) for start in starts] if is_cut else []
    cuts = np.hstack([np.zeros((len(data), 1)), *changes, data.steps[:, None]])
    order = np.argsort(cuts, axis=1, kind="stable") if changes else np.broadcast_to([0, 1], cuts.shape)
    edges = np.take_along_axis(cuts, order, axis=1)
    # A piece of no length still shows what a longer dead time would do.
    spans = np.maximum(np.diff(edges, axis=1), SAME_INSTANT**2 * data.dt)
    values, slopes = np.empty((*spans.shape, len(taps))), np.empty((*spans.shape, len(delays)))
    values[..., : len(taps) - len(delays)] = at_instants(system, data, taps[: len(taps) - len(delays)])[:, None]
    owners = np.repeat(np.arange(-1, len(changes) + 1), [1, *(cut.shape[1] for cut in changes), 1])[order]
    margin = _SAME_TIME * data.dt
    for place, (tap, start) in enumerate(zip(delays, starts, strict=True)):
        column, times = data.filled_column(tap.args[0]), start[:, None] + edges
        before, after = (_rows_at(data, times + shift) for shift in (-margin, margin))
        areas = np.append(0.0, np.cumsum(column * data.steps))[after] + column[after] * (times - data.times[after])
        is_steady = after[:, :-1] >= before[:, 1:]
        values[..., place - len(delays)] = np.where(is_steady, column[before[:, 1:]], np.diff(areas, axis=1) / spans)
        moved = np.diff((owners == place).astype(float), axis=1) if is_cut else -np.diff(column[before], axis=1)
        slopes[..., place] = moved / spans
    return Held(spans, values, slopes)


def _changes(data: Data, starts: Floats) -> Floats:
    """(rows, changes): the seconds into each row at which an input changes that is read from these times on."""
    margin = _SAME_TIME * data.dt
    first, last = (_rows_at(data, times - margin) for times in (starts, starts + data.steps))
    rows = last[:, None] - np.arange(np.clip(np.max(last - first), 1, _MOST_CHANGES))[::-1]
    seconds = data.times[np.maximum(rows, 0)] - starts[:, None]
    return np.where((rows > first[:, None]) & (seconds > margin), seconds, 0.0)


def _rows_at(data: Data, times: Floats) -> Ints:
    """The row that is current at each time. Before its stretch begins, that is the first row of the stretch."""
    firsts = data.row_extents[0].reshape(-1, *[1] * (times.ndim - 1))
    return np.maximum(np.searchsorted(data.times, times, side="right") - 1, firsts)
