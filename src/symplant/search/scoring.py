"""What a model costs: its description length, and the shapes that are refused outright."""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import ABS, SCALE, SQUARE, VARIABLE
from symplant.expr.operators import Argument
from symplant.search.graph import extract, has_constant, is_linear
from symplant.search.layout import COLUMN, FRONT_SLOTS, RESIDUAL, Workspace
from symplant.search.vectors import dot, extent, fill

_PERIODIC, _POSITIVE, _NON_NEGATIVE = int(Argument.PERIODIC), int(Argument.POSITIVE), int(Argument.NON_NEGATIVE)
_POLE_MARGIN = 0.05  # the distance kept from a pole, as a share of the argument's range
_ZERO_MARGIN = 0.002  # the same for a bare variable, whose zero is where physics puts poles
_SAMPLES_PER_RADIAN = 5.0  # a faster wave can pass through any noise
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
    """
    ledger, leverage, residual = space.ledger, space.vectors[COLUMN], space.vectors[RESIDUAL]
    fill(leverage, 0.0)
    for column in range(ledger.columns):
        direction = space.basis[column]
        for row in range(len(leverage)):
            leverage[row] += direction[row] * direction[row]
    ledger.work += ledger.columns + 6
    fitted = left_out = ledger.exact_error
    for row in range(space.rows.first_bound):
        inflated = residual[row] / max(1 - leverage[row], _LEAST_SLACK)
        fitted, left_out = fitted + residual[row] * residual[row], left_out + inflated * inflated
    usual = 1 - ledger.columns / (ledger.samples + 1)
    return float(0.5 * ledger.samples * math.log(max(left_out / fitted * usual * usual, 1.0)))


@inner
def is_tame(space: Workspace, graph: Record) -> bool:
    """Whether the computed graph is finite, keeps clear of poles, and has no wave faster than the samples."""
    ledger = space.ledger
    terms = 0
    for term in range(graph.terms):
        root = graph.roots[term]
        terms += root != ledger.one
        if root > ledger.one and (is_linear(graph.nodes[root].op) or graph.traits[root].is_angle):
            return False
        # Points of slack bounds are in no column, so the fit has not seen them.
        if ledger.has_bounds and not dot(space.values[root], space.values[root]) < math.inf:
            return False
    for i in range(ledger.one + 1, graph.count):
        node = graph.nodes[i]
        argument, operand = ledger.arguments[node.op], graph.nodes[node.right].op
        if argument < _PERIODIC or (argument == _NON_NEGATIVE and (operand == ABS or operand == SQUARE)):
            continue
        low, high = extent(space.values[node.right])
        ledger.work += 3
        if argument == _PERIODIC:
            if high - low > math.tau + ledger.samples / _SAMPLES_PER_RADIAN + _natural_range(space, graph, node.right):
                return False
            continue
        clearance = low if argument == _POSITIVE or argument == _NON_NEGATIVE else max(low, -high)
        is_bare = operand == VARIABLE and argument != _NON_NEGATIVE
        if not clearance > (_ZERO_MARGIN if is_bare else _POLE_MARGIN) * (high - low):
            return False
    return bool(terms <= ledger.max_terms)


@inner
def _natural_range(space: Workspace, graph: Record, phase: int) -> float:
    """How much of a phase's range comes from variables taken as they are, with no frequency to tune."""
    if graph.traits[phase].is_angle:
        return math.inf
    while is_linear(graph.nodes[phase].op) and graph.nodes[phase].op > SCALE:
        phase = graph.nodes[phase].left
    low, high = extent(space.values[phase])
    return high - low if phase < space.ledger.one else 0.0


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
