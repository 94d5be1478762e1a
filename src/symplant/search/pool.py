"""A graph whose nodes have their values at hand, on which a method builds new terms."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.expr.kernels import forward
from symplant.search.constants import PASSES_PER_NODE
from symplant.search.layout import MAX_DEPTH
from symplant.search.vectors import moments

Fields = Sequence[tuple[Any, ...]]  # of a record

POOL_FIELDS: Fields = [
    ("kept", "i8"),  # the nodes before this one have their values and traits computed
    ("path", "i8", (4 * MAX_DEPTH,)),  # from a root down to a link: twice each node, plus 1 where it goes right
    ("path_length", "i8"),
]


class Pool(NamedTuple):
    graph: Record
    values: Floats  # (nodes, points)
    counters: Record  # POOL_FIELDS, and the method's own


@inner
def compute_new_nodes(ledger: Record, pool: Pool) -> None:
    forward(pool.graph.nodes, max(pool.counters.kept, ledger.one + 1), pool.graph.count, pool.values)
    ledger.work += PASSES_PER_NODE * (pool.graph.count - pool.counters.kept)
    keep_new_nodes(ledger, pool)


@inner
def keep_new_nodes(ledger: Record, pool: Pool) -> None:
    """Make the computed nodes at the end of the graph available as operands."""
    graph = pool.graph
    for i in range(pool.counters.kept, graph.count):
        centre, variance = moments(pool.values[i])
        graph.traits[i].centre, graph.traits[i].spread = centre, math.sqrt(variance)
        ledger.work += 2
    pool.counters.kept = graph.count
