"""A sparse linear model among many features, by the exact LASSO path (Efron, Hastie, Johnstone and Tibshirani, 2004).

The Gram matrix is kept swept on the active features, so it always holds their least-squares weights and error.
The path only proposes sets of features; each set is judged by the description length of that unshrunk fit.
"""

import math

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.search.graph import is_linear
from symplant.search.hazards import node_hazard
from symplant.search.layout import MAX_COLUMNS, MAX_NODES, NONE, RESIDUAL, SCALE_NOW, Workspace
from symplant.search.least_squares import add_column, to_rows
from symplant.search.pool import Fields, Pool
from symplant.search.scoring import description_length
from symplant.search.vectors import add_multiple, dot, project, set_multiple, set_product, subtract_projection

TARGET = 0  # its column; the features follow
_DEPENDENT = 1e-9  # a feature with less of its squared length left outside the active ones stays out
_PRECISION = 1e-13  # of the Gram matrix, relative to the target
_PENALTY_PER_NODE = 0.01  # of two features that are nearly the same, the smaller enters
_LENIENCE = 0.5  # the share of its size that a feature outside the model pays, since tuning will improve it
_STEPS_PAST_BEST = 8

LASSO_FIELDS: Fields = [
    ("columns", "i8"),
    ("held", "i8"),  # the columns before this one are the model's own terms
    ("features", "i8", (MAX_COLUMNS,)),  # each column's node
    ("is_barred", "i8", (MAX_NODES,)),  # it is a column already, or has a hazard in it
    ("is_active", "i8", (MAX_COLUMNS,)),
    ("is_chosen", "i8", (MAX_COLUMNS,)),
    ("penalties", "f8", (MAX_COLUMNS,)),
    ("pulls", "f8", (MAX_COLUMNS,)),  # the penalty with the sign of the weight; 0 if it is not active
    ("importance", "f8", (MAX_COLUMNS,)),  # the strongest penalty at which it was active
]


@inner
def start_features(space: Workspace, pool: Pool, terms: int) -> None:
    """Begin a list of features with the pool's first terms. The intercept is projected out of them all."""
    ledger, graph, counters = space.ledger, pool.graph, pool.counters
    residual = space.vectors[RESIDUAL]
    set_product(residual, space.rows.target, space.vectors[SCALE_NOW], len(residual))
    ledger.columns, counters.columns = 0, TARGET + 1
    add_column(space, pool.values[ledger.one])
    for i in range(graph.count):
        node = graph.nodes[i]
        counters.is_barred[i] = i > ledger.one and (
            counters.is_barred[node.left] > 0
            or counters.is_barred[node.right] > 0
            or node_hazard(ledger, graph, pool.values, i, True) > 0
        )
    for term in range(terms):
        counters.is_barred[graph.roots[term]] = False
        add_feature(space, pool, graph.roots[term])
    counters.held = counters.columns


@inner
def add_feature(space: Workspace, pool: Pool, node: int) -> None:
    """List a computed node, unless it cannot be a term or the list is full."""
    ledger, graph, counters = space.ledger, pool.graph, pool.counters
    if node == NONE or counters.columns == MAX_COLUMNS or counters.is_barred[node]:
        return
    if is_linear(graph.nodes[node].op) or graph.traits[node].is_angle:
        return
    counters.is_barred[node] = True
    column = space.basis[counters.columns]
    to_rows(space.rows, space.vectors[SCALE_NOW], pool.values[node], column)
    whole = dot(column, column)
    project(space.basis, ledger.columns, column, ledger.overlaps)
    subtract_projection(space.basis, ledger.columns, column, ledger.overlaps)
    left = dot(column, column)
    ledger.work += 8
    if 1e-280 < whole < 1e280 and left > _PRECISION * whole:
        set_multiple(column, 1 / math.sqrt(left), column)
        counters.features[counters.columns] = node
        counters.columns += 1


@inner
def add_variables(space: Workspace, pool: Pool, first: int) -> None:
    """List the variables, from this one on and round to it, in up to half of the columns."""
    for step in range(min(space.ledger.one, MAX_COLUMNS // 2)):
        add_feature(space, pool, (first + step) % space.ledger.one)


@inner
def select_features(space: Workspace, pool: Pool, free: int) -> None:
    """Make the pool's terms the intercept and the best set of features. Columns before `free` have no penalty."""
    ledger, graph, counters, gram = space.ledger, pool.graph, pool.counters, space.ledger.matrix
    count = counters.columns
    set_multiple(space.basis[TARGET], 1.0, space.vectors[RESIDUAL])
    for i in range(count):
        project(space.basis, i + 1, space.basis[i], ledger.overlaps)
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = ledger.overlaps[j]
        counters.is_active[i], counters.pulls[i], counters.importance[i] = False, 0.0, 0.0
        ledger.work += i // 2 + 1
    for j in range(TARGET + 1, free):
        if gram[j, j] > _DEPENDENT:
            _toggle(space, counters, j)
            counters.importance[j] = math.inf
    for j in range(TARGET + 1, count):
        surcharge = 1 + _PENALTY_PER_NODE * graph.traits[counters.features[j]].size
        counters.penalties[j] = 0.0 if j < free else math.sqrt(max(gram[j, j], 0.0)) * surcharge
    _follow_path(space, pool)
    for wanted in (False, True):
        for j in range(TARGET + 1, count):
            if counters.is_chosen[j] == wanted and counters.is_active[j] != wanted:
                _toggle(space, counters, j)
    _drop_idle_features(space, pool)
    graph.terms, graph.roots[0] = 1, ledger.one
    for j in range(TARGET + 1, count):
        if counters.is_active[j]:
            graph.roots[graph.terms] = counters.features[j]
            graph.terms += 1


@inner
def _follow_path(space: Workspace, pool: Pool) -> None:
    """Lower the penalty from one change of the active set to the next, and mark the best set as chosen."""
    counters, gram, slopes = pool.counters, space.ledger.matrix, space.ledger.step
    count, level, last, best, patience = counters.columns, math.inf, NONE, math.inf, 0
    for step in range(4 * count):
        length = _length_without(space.ledger, pool, NONE)
        if length < best or step == 0:
            best, patience = length, _STEPS_PAST_BEST
            for j in range(count):
                counters.is_chosen[j] = counters.is_active[j]
        # An active weight, and an inactive feature's overlap with the residual, is gram[TARGET] + level*slopes.
        for j in range(count):
            slopes[j] = 0.0
        for j in range(TARGET + 1, count):
            if counters.pulls[j]:
                add_multiple(slopes[:count], counters.pulls[j], gram[j])
        event, next_level, pull = NONE, 0.0, 0.0
        for j in range(TARGET + 1, count):
            if counters.penalties[j] > 0 and (counters.is_active[j] or gram[j, j] > _DEPENDENT):
                for sign in (1.0, -1.0):
                    edge = 0.0 if counters.is_active[j] else sign * counters.penalties[j]
                    crossing = gram[TARGET, j] / (edge - slopes[j])
                    if next_level < crossing < level * (1 - 1e-6 if j == last else 1):
                        event, next_level, pull = j, crossing, edge
        if event == NONE or patience == 0:
            return
        _toggle(space, counters, event)
        counters.pulls[event], counters.importance[event] = pull, max(counters.importance[event], next_level)
        level, last, patience = next_level, event, patience - 1


@inner
def _drop_idle_features(space: Workspace, pool: Pool) -> None:
    """Later features of a path often make earlier ones needless. This also meets the limit on terms."""
    ledger, counters = space.ledger, pool.counters
    while True:
        weakest, best, terms = NONE, math.inf, 0
        for j in range(TARGET + 1, counters.columns):
            if counters.is_active[j]:
                length, terms = _length_without(ledger, pool, j), terms + 1
                if weakest == NONE or length < best:
                    weakest, best = j, length
        if weakest == NONE or (terms <= ledger.max_terms and best > _length_without(ledger, pool, NONE)):
            return
        _toggle(space, counters, weakest)


@inner
def _length_without(ledger: Record, pool: Pool, absent: int) -> float:
    counters, gram = pool.counters, ledger.matrix
    size, constants, error = 1.0, 1, gram[TARGET, TARGET]
    for j in range(TARGET + 1, counters.columns):
        if j == absent:
            error -= gram[TARGET, j] * gram[TARGET, j] / gram[j, j]
        elif counters.is_active[j]:
            traits = pool.graph.traits[counters.features[j]]
            size += (traits.size + 3) * (1.0 if j < counters.held else _LENIENCE)
            constants += 1 + (traits.constants if j < counters.held else 0)
    return description_length(ledger, max(error, _PRECISION * ledger.total_error), int(size), constants)


@inner
def _toggle(space: Workspace, counters: Record, pivot: int) -> None:
    """Bring a feature into the fit, or take it out."""
    count = counters.columns
    _sweep(space.ledger.matrix, count, pivot, -1.0 if counters.is_active[pivot] else 1.0)
    counters.is_active[pivot] = not counters.is_active[pivot]
    space.ledger.work += 2 + count * (count + 60) // (len(space.rows.target) + 110) * 2


@inner
def _sweep(gram: Floats, count: int, pivot: int, direction: float) -> None:
    """Dempster's symmetric sweep, or with a direction of -1 its inverse."""
    row, inverse = gram[pivot], 1 / gram[pivot, pivot]
    for i in range(count):
        if i != pivot:
            add_multiple(gram[i][:count], -row[i] * inverse, row)
    for i in range(count):
        row[i] = gram[i, pivot] = direction * row[i] * inverse
    row[pivot] = -inverse
