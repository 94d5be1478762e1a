"""Settling a new model: tune it, then take out each term and constant that does not pay for itself."""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import ADD, BLEND, CONSTANT, SCALE, SUB
from symplant.search.constants import tune
from symplant.search.graph import BYPASS, extract, has_constant
from symplant.search.hazards import hazard_charge
from symplant.search.layout import NONE, Workspace
from symplant.search.scoring import description_length, offer_to_front

_STEPS = 12
# Nats above the score to beat, at the usual price, that pruning may still win back.
_WORTH_TUNING, _WORTH_PRUNING = 6, 12
_MAX_FAILED_CUTS = 2


@inner
def settle(space: Workspace, graph: Record, spare: Record, to_beat: float) -> None:
    """Tune and prune a compact graph, and offer every stage to the front. `spare` is overwritten."""
    ledger = space.ledger
    tune(space, graph, _STEPS, to_beat + _WORTH_TUNING * ledger.price)
    graph.score += hazard_charge(space, graph)
    if not graph.score < math.inf:
        graph.score = math.inf
        return
    offer_to_front(space, graph)
    failures = 0
    while graph.score < to_beat + _WORTH_PRUNING * ledger.price:
        if failures == 0:
            _estimate_cuts(ledger, graph)
        cut, expected = NONE, graph.score
        for i in range(graph.terms + graph.count):
            if ledger.cut_scores[i] < expected:
                cut, expected = i, ledger.cut_scores[i]
        if cut == NONE or failures >= _MAX_FAILED_CUTS:
            return
        ledger.cut_scores[cut] = math.inf
        failures += 1
        if _copy_with_cut(ledger, graph, cut, spare):
            tune(space, spare, _STEPS, graph.score)
            spare.score += hazard_charge(space, spare)
            if spare.score < math.inf:
                offer_to_front(space, spare)
                if spare.score < graph.score:
                    extract(ledger, spare, graph)
                    failures = 0


@inner
def _estimate_cuts(ledger: Record, graph: Record) -> None:
    """The score expected without each term, then without each node's constant.

    Forcing a parameter to a value costs its squared distance over its variance, once the others have adapted.
    A constant that is not in the basis is redundant, and costs nothing.
    """
    terms, inverse = graph.terms, ledger.step
    for i in range(graph.count):
        node = graph.nodes[i]
        ledger.cut_scores[terms + i] = math.inf
        if i > ledger.one and has_constant(node.op) and node.op != CONSTANT:
            ledger.cut_scores[terms + i] = description_length(ledger, graph.error, graph.size - 2, graph.constants - 1)
    for column in range(ledger.columns):
        variance = 0.0
        for j in range(column, ledger.columns):
            rest = 1.0 if j == column else 0.0
            for k in range(column, j):
                rest -= ledger.triangle[j, k] * inverse[k]
            inverse[j] = rest / ledger.triangle[j, j]
            variance += inverse[j] * inverse[j]
        if column < terms:
            root = graph.roots[column]
            cut, distance = column, graph.weights[column]
            saved = 2 if root == ledger.one else graph.traits[root].size + 3
        else:
            node = graph.nodes[ledger.owners[column]]
            if node.op == CONSTANT:
                continue
            cut, distance, saved = terms + ledger.owners[column], abs(node.value), 2
            if node.op == SCALE or (node.op == BLEND and _is_near_one(node.value)):
                distance -= 1
            elif node.op == BLEND:
                saved = 3 + graph.traits[node.right].size
        error = graph.error + distance * distance / variance
        ledger.cut_scores[cut] = description_length(ledger, error, graph.size - saved, graph.constants - 1)


@inner
def _is_near_one(value: float) -> bool:
    return 0.8 < abs(value) < 1.25


@inner
def _copy_with_cut(ledger: Record, graph: Record, cut: int, spare: Record) -> bool:
    is_term = cut < graph.terms
    node, term = graph.nodes[0 if is_term else cut - graph.terms], cut if is_term else 0
    op, root = node.op, graph.roots[term]
    if is_term:
        graph.roots[term] = NONE
    elif op == BLEND and _is_near_one(node.value):
        node.op = ADD if node.value > 0 else SUB
    else:
        node.op = BYPASS
    copied = extract(ledger, graph, spare)
    node.op, graph.roots[term] = op, root
    return copied
