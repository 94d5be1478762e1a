"""Expressions along the filter's last pass, and what further terms would do to its predictions."""

from collections.abc import Sequence

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.lanes import padded_table
from symplant.estimation.lanes.filter import Filter
from symplant.expr import Expr, variable
from symplant.expr.program import program_of


def evaluated(source: Filter, expressions: Sequence[Expr], states: Floats | None = None) -> Floats:
    """(expressions, rows): at the filter's estimates, or at these states."""
    system, data, leaves = source.system, source.data, tuple(Expr("", tuple(expressions)).variables())
    known = dict(zip(system.state_vector, (source.states if states is None else states).T, strict=True))
    known |= {variable(each.name): value for each, value in zip(system.parameters, source.values, strict=True)}
    points = np.empty((len(leaves), len(data)))
    for row, leaf in zip(points, leaves, strict=True):
        row[:] = known[leaf] if leaf in known else data.filled_column(leaf)
    return program_of(tuple(expressions), leaves)(points)


def responses_to(source: Filter, terms: Sequence[tuple[str, Expr]]) -> Floats:
    """(rows, readings, terms): the derivatives of the predictions, in standard deviations, by the weight of each term
    if it were added to the equation of its signal. A rate takes it in by the trapezoidal rule."""
    system, size, count = source.system, len(source.scales), len(terms)
    names, bodies = [name for name, _ in terms], [body for _, body in terms]
    lines = np.array(
        [size + system.states.index(name) if name in system.outputs else system.dynamic.index(name) for name in names]
    )
    before, after = padded_table(len(source.data), count), padded_table(len(source.data), count)
    now = evaluated(source, bodies).T
    later = evaluated(source, bodies, np.roll(source.priors, -1, axis=0)).T if system.continuous else now
    before[:, :count], after[:, :count] = now * source.shares[:, :1], later * source.shares[:, 1:]
    if len(read := np.flatnonzero(lines >= size)):
        after[:, read] = evaluated(source, [bodies[place] for place in read], source.priors).T
    for table in (before, after):
        table[:, ~(np.abs(table).max(axis=0) < 1e100)] = 0.0
    places = np.arange(count)
    return source.responses(source.forcing(lines, places, places, before, after))[:, :, :count]
