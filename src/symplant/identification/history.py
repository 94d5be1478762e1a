"""Which past samples an equation may need: dead times, and the lags of a difference equation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import Expr, variable
from symplant.identification.candidate import Candidate
from symplant.identification.feedback import Loop, residuals

_LONGEST_DELAY, _LONGEST_ORDER = 60, 10
_SAMPLED_ROWS = 3_000
_CLEAR = 0.03  # of the squared error that is left: what a dead time or a further lag has to remove
_FEW_ROWS = 4


def dead_times(data: Data, controls: Sequence[str]) -> dict[str, int]:
    """For each input, the lag at which it adds most to a linear model of some state's next step, if that is clear."""
    firsts, lasts = data.driven.stretches
    longest = int(
        min(_LONGEST_DELAY, np.sum((lasts - firsts) ** 2) / max(np.sum(lasts - firsts), 1) // 5, len(data) // 15)
    )
    measured = filled(data)
    rows = np.flatnonzero((np.arange(len(data)) - data.row_extents[0] >= max(longest, 1)) & np.roll(data.follows, -1))
    rows = rows[np.isfinite(measured[rows] + measured[rows - 1] + measured[rows + 1]).all(axis=1)]
    rows, found = rows[:: 1 + len(rows) // _SAMPLED_ROWS], dict.fromkeys(controls, 0)
    if longest < 1 or len(rows) < 5 * (len(data.names) + len(data.states)):
        return found
    applied = np.nan_to_num(data.applied)
    known = [np.ones(len(rows)), measured[rows], measured[rows] - measured[rows - 1]]
    for name in controls:
        place = data.inputs.index(name)
        others = [
            applied[rows - found.get(other, 0), index] for index, other in enumerate(data.inputs) if other != name
        ]
        lags = applied[rows[:, None] - np.arange(longest + 1), place]
        # An input also competes by its magnitude, for a plant that rectifies.
        left = residuals(np.hstack([measured[rows + 1], lags, np.abs(lags)]), known + others)
        left /= np.maximum(
            np.linalg.norm(left, axis=0),
            1e-9 * np.linalg.norm(np.hstack([measured[rows + 1], lags, lags]), axis=0) + 1e-300,
        )
        shares = (
            ((left[:, : len(data.states)].T @ left[:, len(data.states) :]) ** 2).reshape(-1, longest + 1).max(axis=0)
        )
        if 1 - shares.max() < (1 - max(2 * _CLEAR, 12 / len(rows))) * (1 - shares[0]):
            found[name] = int(np.argmax(shares))
    return found


def delayed(candidate: Candidate, delays: Mapping[str, int]) -> Candidate:
    """With these dead times. An input's older samples stay as far behind its newest one as they were."""
    leaves = {leaf for own in candidate.offered.values() for leaf in own} | set(candidate.system.variables())
    newest = delays_of(candidate)
    moved = {
        leaf: variable(leaf.name, leaf.shift + newest[leaf.name] - delays[leaf.name])
        for leaf in leaves
        if leaf.name in delays
    }
    return candidate.renamed(moved)


def with_dead_time(candidate: Candidate, name: str, rows: float, dt: float) -> Candidate:
    """The dead time of this input becomes a constant, which may be any number of seconds."""
    grown, constant = candidate.with_constant(rows * dt, 0.0, (2 * rows + _FEW_ROWS) * dt)
    return replace(grown, dead_times={**candidate.dead_times, name: constant})


def in_whole_samples(candidate: Candidate, name: str, dt: float) -> Candidate:
    rows = round(candidate.numeric(candidate.dead_times[name]).value / dt)
    others = {other: constant for other, constant in candidate.dead_times.items() if other != name}
    return delayed(replace(candidate, dead_times=others), {name: rows})


def delays_of(candidate: Candidate) -> dict[str, int]:
    leaves = [*(leaf for own in candidate.offered.values() for leaf in own), *candidate.system.variables()]
    return {
        name: -max((leaf.shift for leaf in leaves if leaf.name == name), default=0)
        for name in candidate.template.inputs
    }


def with_history(candidate: Candidate, orders: Mapping[str, int], spans: Mapping[str, range]) -> Candidate:
    """Each equation may read so many samples of the states, and the inputs at these lags."""

    def leaves(order: int, present: tuple[Expr, ...]) -> tuple[Expr, ...]:
        kept = [leaf for leaf in present if leaf.name not in spans]
        states = [leaf.name for leaf in kept if leaf.name in candidate.template.states]
        past = (variable(name, -lag) for name in states for lag in range(1, order))
        applied = (variable(name, -lag) for name, lags in spans.items() for lag in lags[: order + longer])
        return tuple(dict.fromkeys((*kept, *past, *applied)))

    longer = max(map(len, spans.values()), default=0) - max(orders.values())
    offered = {name: leaves(orders.get(name, 1), own) for name, own in candidate.offered.items()}
    return replace(candidate, offered=offered)


def linear_order(data: Data, delays: Mapping[str, int]) -> int:
    """The order beyond which a linear model of one step no longer gains clearly."""
    longest = int(min(_LONGEST_ORDER, len(data) // (15 * len(data.names))))
    rows = data.rows_with(longest + max(delays.values(), default=0) + 1)
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    if longest < 2 or len(rows) < 4 * longest * len(data.names):
        return 2
    regressors, levels = [np.ones(len(rows)), data.applied[rows + 1]], []
    for lag in range(longest):
        regressors += [
            data.measured[rows - lag],
            *(
                own[rows - lag - max(delays.get(name, 0), 0)]
                for name, own in zip(data.inputs, data.applied.T, strict=True)
            ),
        ]
        squares = np.sum(residuals(data.measured[rows + 1], [np.nan_to_num(own) for own in regressors]) ** 2, axis=0)
        levels.append(np.mean(np.log(squares + 1e-12 * len(rows) * np.nanvar(data.measured, axis=0) + 1e-300)))
    return max(2, 1 + int(np.argmin(levels + max(_CLEAR, 6 * len(data.names) / len(rows)) * np.arange(longest))))


def input_spans(
    order: int, delays: Mapping[str, int], loops: Mapping[str, Loop], given: Mapping[str, int]
) -> dict[str, range]:
    """A dead time that was only guessed may be a little shorter, and an input may act within its own row."""
    firsts = {
        name: given.get(name, max(delay - 2, 0) if delay > 2 else -loops[name].acts_at_once)
        for name, delay in delays.items()
    }
    return {name: range(first, max(given.get(name, delays[name]), first) + order) for name, first in firsts.items()}


def filled(data: Data) -> Floats:
    """The measured states, with the empty cells of a slow sensor interpolated. That serves a first guess."""
    columns = []
    for column in data.measured.T:
        known = np.flatnonzero(np.isfinite(column))
        columns.append(np.interp(np.arange(len(column)), known, column[known]))
    return np.column_stack(columns)
