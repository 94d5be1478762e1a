"""Choosing among candidates for one place in a model, by projection on the other terms. No constant is tuned."""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import forward
from symplant.search.constants import PASSES_PER_NODE, tune
from symplant.search.graph import extract, is_linear
from symplant.search.hazards import node_hazard
from symplant.search.layout import NONE, RESIDUAL, Workspace
from symplant.search.least_squares import gain_of
from symplant.search.pool import Fields, Pool, keep_new_nodes
from symplant.search.scoring import description_length
from symplant.search.vectors import dot

_TRIED_SLOTS = 1 << 13
_WORTH_A_TRIAL = 5  # nats that tuning may find beyond what projection promises
_PASSES_PER_ENTRY = 2

CONTEST_FIELDS: Fields = [
    *((name, "i8") for name in ("holder", "is_nudge", "winner", "winning_slot")),
    ("rest_error", "f8"),  # of the model without the newcomer
    ("rest_size", "i8"),
    ("rest_constants", "i8"),
    ("context", "i8"),  # a hash of that model and the kind of move
    ("to_beat", "f8"),
    ("tried", "u1", (_TRIED_SLOTS,)),  # earlier winners in their contexts, by hash
]


@inner
def open_contest(space: Workspace, pool: Pool, rest: Record, move: int, holder: int, is_nudge: bool) -> None:
    """Fit the pool's terms in `rest`. Entries stand in for `holder`, or add to the model if that is NONE.

    In a contest of nudges the holder stays among the terms, so that an entry acts as its derivative.
    """
    ledger, counters = space.ledger, pool.counters
    extract(ledger, pool.graph, rest)
    tune(space, rest, 0, math.inf)
    counters.holder, counters.is_nudge, counters.winner, counters.context = holder, is_nudge, NONE, move
    for term in range(rest.terms):
        counters.context += rest.traits[rest.roots[term]].key
    counters.rest_error = dot(space.vectors[RESIDUAL], space.vectors[RESIDUAL])
    counters.rest_size = rest.size - (pool.graph.traits[holder].size + 3 if is_nudge else 0)
    counters.rest_constants = rest.constants
    counters.to_beat = pool.graph.score + _WORTH_A_TRIAL * ledger.price


@inner
def enter(space: Workspace, pool: Pool, node: int) -> None:
    """Score a candidate. The pool keeps its new nodes if it is the best so far, and otherwise drops them."""
    ledger, graph, counters = space.ledger, pool.graph, pool.counters
    ledger.work += _PASSES_PER_ENTRY
    while node > ledger.one and is_linear(graph.nodes[node].op):
        node = NONE if counters.is_nudge else graph.nodes[node].right
    slot = (counters.context + graph.traits[max(node, 0)].key) % _TRIED_SLOTS
    if node != NONE and node != counters.holder and not graph.traits[node].is_angle and not counters.tried[slot]:
        forward(graph.nodes, counters.kept, graph.count, pool.values)
        ledger.work += PASSES_PER_NODE * (graph.count - counters.kept)
        gain, traits = gain_of(space, pool.values[node]), graph.traits[node]
        size = counters.rest_size + 3 + (traits.size if node != ledger.one else -1)
        constants = counters.rest_constants + 1 + (0 if counters.is_nudge else traits.constants)
        expected = description_length(ledger, max(counters.rest_error - gain, 0.0), size, constants)
        for i in range(counters.kept, graph.count):
            if expected < counters.to_beat:
                expected += node_hazard(ledger, graph, pool.values, i, True)
        if gain > 0 and expected < counters.to_beat:
            counters.winner, counters.winning_slot, counters.to_beat = node, slot, expected
            keep_new_nodes(ledger, pool)
    graph.count = counters.kept


@inner
def close_contest(counters: Record) -> int:
    """The winner, or NONE. It may not enter the same contest again, since it may not hold what it promised."""
    counters.tried[counters.winning_slot] |= counters.winner != NONE
    return int(counters.winner)


@inner
def forget_entries(counters: Record) -> None:
    for slot in range(_TRIED_SLOTS):
        counters.tried[slot] = 0
