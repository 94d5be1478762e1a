"""The partitioned population: constants and head functions, variables, transformed variables, tail, identities.

Every node takes its operands from earlier ones, so each is an expression and all share their parts. Head nodes
do not vary over the points, so they are kept as scalars. The graph's roots are the identity nodes.
"""

import math

import numpy as np

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.expr.kernels import BLEND
from symplant.search.chance import below, uniform
from symplant.search.contest import CONTEST_FIELDS
from symplant.search.graph import append, transplant
from symplant.search.layout import MAX_LIBRARY_NODES, NONE
from symplant.search.pool import POOL_FIELDS, Pool, compute_new_nodes
from symplant.search.variation import transformed_variable

HEAD_NODES = 16
_BASIC_CONSTANTS = (1.0, 2.0, 0.5, math.pi)
_MAX_TRANSFORMED = 8
_LIBRARY_NODES = MAX_LIBRARY_NODES // 2  # the other half is room for a generation's mutations

COUNTERS = np.dtype(
    [
        *POOL_FIELDS,
        *CONTEST_FIELDS,
        ("stale", "i8"),  # generations since the model last improved
        ("failed_kicks", "i8"),
        ("linear_start", "i8"),  # set while the run is still gathering a sparse linear model
        ("wants_new_tail", "i8"),
        ("model_nodes", "i8"),
        ("head", "f8", (HEAD_NODES,)),
        ("head_share", "f8"),  # of the scales, that come from the head
        ("tail_share", "f8"),  # of the operands, that are any node of the population
    ]
)


@inner
def adopt(ledger: Record, population: Pool, model: Record) -> None:
    """Point the identity nodes at a model. A tail that has grown too long is started afresh."""
    graph, counters = population.graph, population.counters
    first = ledger.one + 1
    counters.model_nodes = model.count - first
    if counters.kept < first or counters.wants_new_tail or graph.count > first + _LIBRARY_NODES:
        graph.count, counters.wants_new_tail = first, 0
        counters.kept = min(counters.kept, first)
        _draw_head(ledger, counters.head)
        transplant(ledger, model, graph)
        for _ in range(min(ledger.one - 1, _MAX_TRANSFORMED) if counters.kept else 0):
            transformed_variable(ledger, graph)
    else:
        transplant(ledger, model, graph)
    compute_new_nodes(ledger, population)


@inner
def is_crowded(ledger: Record, population: Pool) -> bool:
    return bool(population.graph.count > ledger.one + 1 + population.counters.model_nodes + _LIBRARY_NODES)


@inner
def _draw_head(ledger: Record, head: Floats) -> None:
    for i in range(HEAD_NODES):
        if i < len(_BASIC_CONSTANTS):
            head[i] = _BASIC_CONSTANTS[i]
        else:
            a, b, chance = head[below(ledger, i)], head[below(ledger, i)], uniform(ledger)
            value = a + b if chance < 0.25 else a - b if chance < 0.5 else a * b if chance < 0.75 else a / b
            head[i] = value if 0.05 < abs(value) < 20 else 1.0


@inner
def leading_terms(ledger: Record, graph: Record) -> int:
    """The sum of the model's largest terms, as one more transformed variable.

    Saturation, stiction and sensors act on a total, such as the net force, rather than on its parts.
    """
    node, unit, ceiling = NONE, 1.0, math.inf
    for place in range(2 + (uniform(ledger) < 0.3) if ledger.allows[BLEND] else 1):
        chosen, largest = NONE, 0.0
        for term in range(graph.terms):
            share = abs(graph.weights[term]) * graph.traits[graph.roots[term]].spread
            if largest < share < ceiling and uniform(ledger) < 0.85:
                chosen, largest = term, share
        if chosen == NONE:
            break
        root, weight, ceiling = graph.roots[chosen], graph.weights[chosen], largest
        node = append(ledger, graph, BLEND, node, root, weight / unit) if place else root
        unit = unit if place else weight
    return node
