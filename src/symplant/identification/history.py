"""Which past samples an equation may need: dead times, and the lags of a difference equation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import Expr, variable
from symplant.identification.candidate import Candidate, Term
from symplant.identification.feedback import Loop, residuals
from symplant.identification.problem import Problem

_LONGEST_ORDER = 10
_SAMPLED_ROWS = 3_000
_CLEAR = 0.03  # of the squared error that is left: what a further lag has to remove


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


def regressed(candidate: Candidate, problem: Problem) -> Candidate:
    """With every linear term in each empty equation, by least squares on single steps."""
    data, terms = problem.data, list(candidate.terms)
    rows = data.rows_with(1 - min(leaf.shift for leaf in candidate.memory))
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    for place, name in enumerate(data.states):
        bodies = problem.library.allowed(problem.library.linear(candidate.offered.get(name, ())))
        if candidate.is_bare(name) and not candidate.in_slot(name) and len(rows) > 2 * len(bodies):
            columns = np.nan_to_num(data.evaluate(bodies, rows))
            units = np.maximum(np.abs(columns).max(axis=1), 1e-300)
            steps = data.measured[rows + 1, place] - data.measured[rows, place]
            weights = np.linalg.lstsq(columns.T / units, steps, rcond=1e-8)[0] / units
            terms += [Term(name, body, weight) for body, weight in zip(bodies, weights.tolist(), strict=True)]
    return candidate.with_terms(terms)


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
