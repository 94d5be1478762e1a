"""The one least-squares routine: an orthonormal basis that grows a column at a time.

Naively, each candidate term would need `lstsq` on all the terms. Projecting it on the basis gives the same
error in O(rows x terms).
"""

import math

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.search.layout import COLUMN, MAX_COLUMNS, RESIDUAL, SCALE_NOW, Rows, Workspace
from symplant.search.vectors import (
    add_multiple,
    dot,
    fill,
    project,
    set_multiple,
    set_product,
    subtract_projection,
)

_DEPENDENT = 1e-15  # a column with less of its squared length left outside the basis is in it
_SECOND_PASS = 1e-4  # with less left than this, one pass of Gram-Schmidt has lost digits
_TRUSTED = 1e-11  # a candidate's remainder is found by subtraction, so it needs a wider margin
_MAX_ACTIVE_SET_ROUNDS = 8


@inner
def to_rows(rows: Rows, scale: Floats, at_points: Floats, out: Floats) -> None:
    set_product(out, at_points, scale, rows.plain)
    for row in range(rows.plain, len(out)):
        out[row] = 0.0
        if scale[row] != 0:
            start, stop = rows.starts[row - rows.plain], rows.starts[row - rows.plain + 1]
            out[row] = scale[row] * dot(rows.factors[start:stop], at_points[rows.places[start] :])


@inner
def add_column(space: Workspace, at_points: Floats) -> bool:
    """Extend the basis and take its part out of the residual, unless the column is dependent or not finite."""
    ledger, count = space.ledger, space.ledger.columns
    if count >= MAX_COLUMNS:
        return False
    column, factors, overlaps = space.basis[count], ledger.triangle[count], ledger.overlaps
    to_rows(space.rows, space.vectors[SCALE_NOW], at_points, column)
    whole = left = dot(column, column)
    if not 1e-280 < whole < 1e280:
        return False
    fill(factors, 0.0)
    for _ in range(2):
        project(space.basis, count, column, overlaps)
        subtract_projection(space.basis, count, column, overlaps)
        for j in range(count):
            factors[j] += overlaps[j]
        left = dot(column, column)
        ledger.work += count + 6
        if left > _SECOND_PASS * whole:
            break
    if left <= _DEPENDENT * whole:
        return False
    factors[count] = math.sqrt(left)
    set_multiple(column, 1 / factors[count], column)
    ledger.projections[count] = dot(column, space.vectors[RESIDUAL])
    add_multiple(space.vectors[RESIDUAL], -ledger.projections[count], column)
    ledger.columns = count + 1
    return True


@inner
def gain_of(space: Workspace, at_points: Floats) -> float:
    """How much of the squared residual this column would remove if it were added."""
    ledger, column = space.ledger, space.vectors[COLUMN]
    to_rows(space.rows, space.vectors[SCALE_NOW], at_points, column)
    whole = dot(column, column)
    left = whole - project(space.basis, ledger.columns, column, ledger.overlaps)
    ledger.work += ledger.columns // 2 + 4
    if not (left > _TRUSTED * whole and 1e-280 < whole < 1e280):
        return 0.0
    along = dot(column, space.vectors[RESIDUAL])
    return along / left * along


@inner
def fit_weights(space: Workspace, graph: Record) -> None:
    """Set the weights and error of a graph whose values are computed, dropping terms that add nothing.

    Afterwards the basis spans its terms. Bounds are met by refitting on those that the last fit broke.
    """
    ledger, rows, scale = space.ledger, space.rows, space.vectors[SCALE_NOW]
    residual = space.vectors[RESIDUAL]
    for _ in range(_MAX_ACTIVE_SET_ROUNDS):
        set_product(residual, rows.target, scale, len(residual))
        ledger.columns = 0
        for term in range(graph.terms):
            root = graph.roots[term]
            if add_column(space, space.values[root]):
                graph.roots[ledger.columns - 1] = root
        graph.terms = ledger.columns
        for term in range(graph.terms - 1, -1, -1):
            rest = ledger.projections[term]
            for later in range(term + 1, graph.terms):
                rest -= ledger.triangle[later, term] * graph.weights[later]
            graph.weights[term] = rest / ledger.triangle[term, term]
        if not ledger.has_bounds:
            graph.error = dot(residual, residual)
            return
        if not _activate_broken_bounds(space, graph):
            return


@inner
def _activate_broken_bounds(space: Workspace, graph: Record) -> bool:
    """Set the graph's true error and the rows that count; return whether those have changed."""
    rows, scale = space.rows, space.vectors[SCALE_NOW]
    model, reached = space.adjoints[0], space.vectors[COLUMN]
    fill(model, 0.0)
    for term in range(graph.terms):
        add_multiple(model, graph.weights[term], space.values[graph.roots[term]])
    to_rows(rows, rows.scale, model, reached)
    space.ledger.work += graph.terms + 8
    graph.error, changed = 0.0, False
    for row in range(len(reached)):
        miss = rows.target[row] * rows.scale[row] - reached[row]
        if row >= rows.first_bound:
            miss = 0.0 if miss < 0 else miss
            wanted = rows.scale[row] if miss > 0 else 0.0
            changed |= wanted != scale[row]
            scale[row] = wanted
        graph.error += miss * miss
    return changed
