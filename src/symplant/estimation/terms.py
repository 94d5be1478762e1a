"""Expressions along the filter's last pass, and the forcing of terms that the equations do not have yet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import padded_table
from symplant.estimation.lanes.filter import Filter
from symplant.estimation.lanes.tape import Forcing
from symplant.expr import Expr, number, variable
from symplant.expr.program import program_of
from symplant.expr.tree import DELAY
from symplant.statespace.dead_times import as_shifts

_ONE = number(1)


class Column(NamedTuple):
    """A term at the weight zero. For each signal that it acts on, that weight has `gain*body` as its derivative."""

    body: Expr
    gains: tuple[tuple[str, Expr], ...]

    @classmethod
    def added_to(cls, signal: str, body: Expr) -> "Column":
        return cls(body, ((signal, _ONE),))


def points_of(source: Filter, leaves: Sequence[Expr], states: Floats) -> Floats:
    """(leaves, rows): the inputs, the parameters, and the entries of these states with their past."""
    system, data = source.system, source.data
    known = dict(zip(system.state_vector, states.T, strict=True))
    known |= {variable(each.name): value for each, value in zip(system.parameters, source.values, strict=True)}
    points = np.empty((len(leaves), len(data)))
    for row, leaf in zip(points, leaves, strict=True):
        if leaf in known:
            row[:] = known[leaf]
        elif leaf.name in system.dynamic:
            rows = np.arange(len(data)) + leaf.shift
            row[:] = known[variable(leaf.name)][np.maximum(rows, data.row_extents[0])]
            if data.are_windows:
                row[:] = np.where(rows < data.row_extents[0], data.filled_column(leaf), row)
        else:
            row[:] = data.filled_column(leaf)
    return points


def sampled(source: Filter, expressions: Sequence[Expr]) -> Expr:
    """All together, with each delayed input as its mean over a row."""
    together, system = Expr("", tuple(expressions)), source.system
    if not system.nodes(DELAY):
        return together
    return together.substitute(as_shifts(system.dead_times_at(source.values), source.data.dt, is_instant=False))


def evaluated(source: Filter, expressions: Sequence[Expr], states: Floats | None = None) -> Floats:
    """(expressions, rows): at the filter's estimates, or at these states."""
    together = sampled(source, expressions)
    leaves = tuple(together.variables())
    return program_of(together.args, leaves)(points_of(source, leaves, source.states if states is None else states))


def states_in_steps(source: Filter) -> Floats:
    """(rows, n): as the step from each row reads them, which a rate does halfway through it."""
    if not source.system.continuous:
        return source.states
    halfway = (source.states + np.roll(source.priors, -1, axis=0)) / 2
    return np.where(source.segmentation.goes_on[:, None], halfway, source.states)


def forcing_by(source: Filter, columns: Sequence[Column]) -> Forcing:
    """A rate takes a term in at the middle of each step, half before the step and half after it."""
    system, size, rows = source.system, len(source.scales), len(source.data)
    lines = {name: size + system.states.index(name) for name in system.outputs}
    lines |= {name: place for place, name in enumerate(system.dynamic)}
    entries = sorted(
        ((lines[name], place, gain) for place, column in enumerate(columns) for name, gain in column.gains),
        key=lambda entry: entry[:2],
    )
    after, moving = padded_table(rows, len(entries)), sum(line < size for line, _, _ in entries)
    for part, at in ((slice(moving), states_in_steps(source)), (slice(moving, None), source.priors)):
        terms = [
            columns[place].body if gain == _ONE else gain * columns[place].body for _, place, gain in entries[part]
        ]
        if distinct := {term: place for place, term in enumerate(dict.fromkeys(terms))}:
            values = evaluated(source, list(distinct), at)
            values[~(np.abs(values).max(axis=1) < 1e100)] = 0.0
            if part.start is None and system.continuous:
                values *= source.shares[:, 0]
            after[:, part] = values[[distinct[term] for term in terms]].T
    entry_lines, places = (np.array([entry[side] for entry in entries], np.int64) for side in (0, 1))
    before = after if system.continuous else None
    return source.forcing(entry_lines, places, np.arange(len(entries)), before, after, len(columns))


def responses_to(source: Filter, columns: Sequence[Column]) -> Floats:
    """(rows, readings, columns): the derivatives of the predictions by their weights, in standard deviations."""
    return source.responses(forcing_by(source, columns))[:, :, : len(columns)]
