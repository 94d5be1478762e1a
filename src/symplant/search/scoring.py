"""What a model costs: its description length. The front keeps the cheapest model of each size."""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.search.graph import extract, has_constant
from symplant.search.layout import COLUMN, FRONT_SLOTS, RESIDUAL, Workspace
from symplant.search.vectors import fill

NATS_PER_NODE = 0.8
_LEAST_SLACK = 1e-4  # below a leverage of 1
_NOTABLE = 0.5  # nats
_EXACT_SIZES = 48  # larger models share slots of the front, in steps of a few percent


@inner
def description_length(ledger: Record, error: float, size: int, constants: int) -> float:
    """Nats to state the model, and the data given the model, up to a constant.

    Counting only the degrees of freedom that are left charges each constant for the digits that it needs.
    """
    freedom = ledger.samples - constants
    if freedom < 1 or not error < math.inf:
        return math.inf
    unexplained = max(error, ledger.exact_error) / freedom / (ledger.total_error / ledger.samples)
    charge = ledger.price * (NATS_PER_NODE * size + constants)
    return float(0.5 * freedom * math.log(unexplained) + charge)


@inner
def score(ledger: Record, graph: Record) -> None:
    """Set the size, constants and score of a compact graph from its error."""
    graph.size, graph.constants = max(graph.terms - 1, 0), graph.terms
    for term in range(graph.terms):
        root = graph.roots[term]
        graph.size += 1 if root == ledger.one else graph.traits[root].size + 2
    for i in range(ledger.one + 1, graph.count):
        graph.constants += has_constant(graph.nodes[i].op)
    graph.score = description_length(ledger, graph.error, graph.size, graph.constants)


@inner
def leverage_charge(space: Workspace, graph: Record) -> float:
    """Nats by which leaving each row out predicts worse than the number of constants accounts for.

    A term that bends to meet one or two rows has them at a leverage near 1, and is wild just beside them.
    At a leverage of 1 the residual is 0 and tells nothing, so the term has to halve the RMSE to be believed.
    """
    ledger, leverage, residual = space.ledger, space.vectors[COLUMN], space.vectors[RESIDUAL]
    fill(leverage, 0.0)
    for column in range(ledger.columns):
        direction = space.basis[column]
        for row in range(len(leverage)):
            leverage[row] += direction[row] * direction[row]
    ledger.work += ledger.columns + 6
    fitted = left_out = ledger.exact_error
    lone_rows = 0
    for row in range(space.rows.first_bound):
        inflated = residual[row] / max(1 - leverage[row], _LEAST_SLACK)
        fitted, left_out = fitted + residual[row] * residual[row], left_out + inflated * inflated
        lone_rows += 1 - leverage[row] < _LEAST_SLACK
    usual = 1 - ledger.columns / (ledger.samples + 1)
    return float(0.5 * ledger.samples * math.log(max(left_out / fitted * usual * usual, 1.0) + 3 * lone_rows))


@inner
def offer_to_front(space: Workspace, graph: Record) -> None:
    slot = graph.size
    if slot > _EXACT_SIZES:
        slot = min(_EXACT_SIZES + int(18 * math.log(slot / _EXACT_SIZES)), FRONT_SLOTS - 1)
    ledger, holder = space.ledger, space.front[slot]
    if graph.score < ledger.best_score:
        if graph.score < ledger.best_score - _NOTABLE:
            ledger.improved_at = ledger.work
        ledger.best_score, ledger.best_error = graph.score, graph.error
    if holder.count == 0 or graph.score < holder.score:
        if holder.count == 0:
            for i in range(ledger.one + 1):
                holder.nodes[i], holder.traits[i] = graph.nodes[i], graph.traits[i]
        extract(ledger, graph, holder)
