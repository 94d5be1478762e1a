"""The partitioned population: constants and head functions, variables, transformed variables, tail, identities.

Every node takes its operands from earlier ones, so each is an expression and all share their parts. Head nodes
do not vary over the points, so they are kept as scalars. The graph's roots are the identity nodes.
"""

import math
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.expr.kernels import ADD, BLEND, DIV, MUL, SUB, forward, value_of
from symplant.search.chance import below, magnitude, uniform
from symplant.search.constants import PASSES_PER_NODE
from symplant.search.graph import append, transplant
from symplant.search.layout import MAX_DEPTH, MAX_LIBRARY_NODES, NONE
from symplant.search.vectors import moments

HEAD_NODES = 16
TRIED_SLOTS = 1 << 13
_BASIC_CONSTANTS = (1.0, 2.0, 0.5, math.pi)
_HEAD_FUNCTIONS = (ADD, SUB, MUL, DIV)
_MAX_TRANSFORMED = 8
_LIBRARY_NODES = MAX_LIBRARY_NODES // 2  # the other half is room for a generation's mutations

COUNTERS = np.dtype(
    [
        ("stale", "i8"),  # generations since the model last improved
        ("failed_kicks", "i8"),
        ("linear_start", "i8"),  # set while the run is still gathering a sparse linear model
        ("wants_new_tail", "i8"),
        ("kept", "i8"),  # the nodes before this one have their values and traits computed
        ("model_nodes", "i8"),
        ("head", "f8", (HEAD_NODES,)),
        ("path", "i8", (4 * MAX_DEPTH,)),
        ("tried", "u1", (TRIED_SLOTS,)),  # the moves tried since the last kick, by hash
    ]
)


class Population(NamedTuple):
    graph: Record
    values: Floats  # (nodes, points)
    counters: Record


@inner
def keep_new_nodes(ledger: Record, population: Population) -> None:
    """Make the computed nodes at the end of the tail available as operands."""
    graph = population.graph
    for i in range(population.counters.kept, graph.count):
        centre, variance = moments(population.values[i])
        graph.traits[i].centre, graph.traits[i].spread = centre, math.sqrt(variance)
        ledger.work += 2
    population.counters.kept = graph.count


@inner
def adopt(ledger: Record, population: Population, model: Record) -> None:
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
    forward(graph.nodes, max(counters.kept, first), graph.count, population.values)
    ledger.work += PASSES_PER_NODE * (graph.count - counters.kept)
    keep_new_nodes(ledger, population)


@inner
def is_crowded(ledger: Record, population: Population) -> bool:
    return bool(population.graph.count > ledger.one + 1 + population.counters.model_nodes + _LIBRARY_NODES)


@inner
def _draw_head(ledger: Record, head: Floats) -> None:
    for i in range(HEAD_NODES):
        if i < len(_BASIC_CONSTANTS):
            head[i] = _BASIC_CONSTANTS[i]
        else:
            function = _HEAD_FUNCTIONS[below(ledger, len(_HEAD_FUNCTIONS))]
            value = value_of(function, head[below(ledger, i)], head[below(ledger, i)], 0.0)
            head[i] = value if 0.05 < abs(value) < 20 else 1.0


@inner
def blend(ledger: Record, graph: Record, base: int, extra: int, low: float, high: float) -> int:
    """`base + c*extra`, where the extra part varies between `low` and `high` times as much as the base."""
    if base == NONE or extra == NONE or base == extra or not ledger.adds or not graph.traits[extra].spread > 0:
        return NONE
    ratio = (1.0 if graph.traits[base].is_angle else graph.traits[base].spread) / graph.traits[extra].spread
    sign = 1.0 if uniform(ledger) < 0.5 else -1.0
    return append(ledger, graph, BLEND, base, extra, sign * ratio * magnitude(ledger, low, high))


@inner
def transformed_variable(ledger: Record, graph: Record) -> int:
    """A weighted sum of a few variables. The function that takes it adds the scale and the offset."""
    node = below(ledger, ledger.one)
    while True:
        node = blend(ledger, graph, node, below(ledger, ledger.one), 0.2, 3.0)
        if node == NONE or uniform(ledger) < 0.75:
            return node


@inner
def leading_terms(ledger: Record, graph: Record) -> int:
    """The sum of the model's largest terms, as one more transformed variable.

    Saturation, stiction and sensors act on a total, such as the net force, rather than on its parts.
    """
    node, unit, ceiling = NONE, 1.0, math.inf
    for place in range(2 + (uniform(ledger) < 0.3) if ledger.adds else 1):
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
