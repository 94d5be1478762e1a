"""Tuning inner constants by Levenberg-Marquardt, with the weights solved exactly at every step.

This is Golub and Pereyra's variable projection, in Kaufman's form: the model's derivatives by its constants
join the basis after the terms, and the corner of the triangle that they add is the projected Jacobian.
"""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import BLEND, SCALE, backward, forward
from symplant.search.graph import has_constant
from symplant.search.layout import Workspace
from symplant.search.least_squares import add_column, fit_weights
from symplant.search.scoring import description_length, leverage_charge, score
from symplant.search.vectors import fill, set_product

_SETTLED = 0.03  # nats; a step that promises less is not taken
_OPTIMISM = 2.0  # times the promised gain that further steps might bring
_MAX_REFUSALS = 4
PASSES_PER_NODE = 4


@inner
def tune(space: Workspace, graph: Record, steps: int, to_beat: float) -> None:
    """Fit a compact graph in up to `steps` steps, giving up once a score of `to_beat` is out of reach.

    Unless it gives up, the basis ends up spanning the terms and then the tangents of the constants.
    """
    ledger = space.ledger
    terms, first = graph.terms, ledger.one + 1
    error, damping, refusals, moved, columns = math.inf, 1e-4, 0, False, 0
    while True:
        forward(graph.nodes, first, graph.count, space.values)
        ledger.work += PASSES_PER_NODE * (graph.count - first)
        if moved:
            # A step may make a term dependent, which drops it; the step is then undone, and the term is back.
            graph.terms = terms
            for term in range(terms):
                graph.roots[term] = ledger.kept_roots[term]
        fit_weights(space, graph)
        if moved and not (graph.error < error and graph.terms == terms):
            refusals += 1
            damping = damping * 30 if refusals < _MAX_REFUSALS else math.inf
            if refusals <= _MAX_REFUSALS:
                _move_constants(ledger, graph, terms, columns, damping)
                steps *= refusals < _MAX_REFUSALS
                error = error if refusals < _MAX_REFUSALS else math.inf
                continue
        terms, error, damping, refusals = graph.terms, graph.error, damping / 5, 0
        score(ledger, graph)
        promised = _add_tangents(space, graph)
        columns = ledger.columns
        hoped = description_length(ledger, error - _OPTIMISM * promised, graph.size, graph.constants)
        if steps <= 0 or graph.score - hoped < _OPTIMISM * _SETTLED or not hoped < to_beat:
            graph.score += leverage_charge(space, graph)
            return
        for term in range(terms):
            ledger.kept_roots[term] = graph.roots[term]
        for column in range(terms, columns):
            ledger.origin[column] = graph.nodes[ledger.owners[column]].value
        _move_constants(ledger, graph, terms, columns, damping)
        steps, moved = steps - 1, True


@inner
def _add_tangents(space: Workspace, graph: Record) -> float:
    """Add the derivative by each inner constant to the basis; return the squared error that they could remove."""
    ledger, adjoints = space.ledger, space.adjoints
    first, depends = ledger.one + 1, ledger.marks
    for i in range(graph.count):
        node = graph.nodes[i]
        depends[i] = i >= first and (has_constant(node.op) or depends[node.left] > 0 or depends[node.right] > 0)
        if depends[i]:
            fill(adjoints[i], 0.0)
            ledger.work += PASSES_PER_NODE + 1
    for term in range(graph.terms):
        if depends[graph.roots[term]]:
            fill(adjoints[graph.roots[term]], graph.weights[term])
    backward(graph.nodes, first, graph.count, depends, space.values, adjoints)
    promised = 0.0
    for i in range(first, graph.count):
        node = graph.nodes[i]
        if has_constant(node.op):
            if node.op == SCALE or node.op == BLEND:
                set_product(adjoints[i], adjoints[i], space.values[node.right], adjoints.shape[1])
            if add_column(space, adjoints[i]):
                ledger.owners[ledger.columns - 1] = i
                promised += ledger.projections[ledger.columns - 1] * ledger.projections[ledger.columns - 1]
    return promised


@inner
def _move_constants(ledger: Record, graph: Record, first: int, last: int, damping: float) -> None:
    """Set the constants to their origin plus the damped step, by Cholesky's method on the normal equations."""
    triangle, factor, step = ledger.triangle, ledger.matrix, ledger.step
    for i in range(first, last):
        slope = 0.0
        for k in range(first, i + 1):
            slope += triangle[i, k] * ledger.projections[k]
        for j in range(first, i + 1):
            entry = 0.0
            for k in range(first, j + 1):
                entry += triangle[i, k] * triangle[j, k]
            entry *= 1 + damping if i == j else 1.0
            for k in range(first, j):
                entry -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = entry / factor[j, j]
                slope -= factor[i, j] * step[j]
            else:
                factor[i, i] = math.sqrt(entry)
                step[i] = slope / factor[i, i]
    for i in range(last - 1, first - 1, -1):
        for later in range(i + 1, last):
            step[i] -= factor[later, i] * step[later]
        step[i] /= factor[i, i]
        graph.nodes[ledger.owners[i]].value = ledger.origin[i] + (step[i] if abs(step[i]) < math.inf else 0.0)
