"""Shapes that fit the samples and misbehave between or beside them: poles, fast waves and idle switches."""

import math

from symplant.base.arrays import Floats, Record
from symplant.base.compiling import inner
from symplant.expr.kernels import ABS, MAX, MIN, SCALE, SHIFT, SIGN, SQRT, SQUARE, VARIABLE
from symplant.expr.operators import Argument
from symplant.search.graph import is_linear
from symplant.search.layout import Workspace
from symplant.search.vectors import count_sides, dot, extent

_PERIODIC, _POSITIVE, _NON_NEGATIVE = int(Argument.PERIODIC), int(Argument.POSITIVE), int(Argument.NON_NEGATIVE)
_POLE_MARGIN = 0.05  # the distance kept from a pole, as a share of the argument's range
_ZERO_MARGIN = 0.002  # the same for a bare variable, whose zero is where physics puts poles
_SAMPLES_PER_RADIAN = 5.0  # a faster wave can pass through any noise


@inner
def hazard_charge(space: Workspace, graph: Record) -> float:
    """Nats to add to the score of a computed graph; infinite if it is refused."""
    ledger = space.ledger
    terms, charge = 0, 0.0
    for term in range(graph.terms):
        root = graph.roots[term]
        terms += root != ledger.one
        if graph.traits[root].is_angle or (root > ledger.one and is_linear(graph.nodes[root].op)):
            return math.inf
        # Points of slack bounds are in no column, so the fit has not seen them.
        if ledger.has_bounds and not dot(space.values[root], space.values[root]) < math.inf:
            return math.inf
    for i in range(ledger.one + 1, graph.count):
        charge += node_hazard(ledger, graph, space.values, i, False)
    return charge if terms <= ledger.max_terms else math.inf


@inner
def node_hazard(ledger: Record, graph: Record, values: Floats, index: int, is_new: bool) -> float:
    """The charge for one node. A new one is also refused if it is a switch that the samples never throw."""
    node = graph.nodes[index]
    argument, operand = ledger.arguments[node.op], graph.nodes[node.right]
    is_guard = node.op == ABS and index + 1 < graph.count and graph.nodes[index + 1].op == SQRT
    if is_new and not is_guard and (node.op == SIGN or node.op == ABS or node.op == MIN or node.op == MAX):
        ledger.work += 2
        is_unary = node.op == SIGN or node.op == ABS
        threshold = values[ledger.one if is_unary else node.right]
        lower, higher = count_sides(values[node.left], threshold, 0.0 if is_unary else 1.0)
        is_thrown = max(lower, higher) < len(threshold) if node.op == SIGN else min(lower, higher) > 0
        return 0.0 if is_thrown else math.inf
    if argument < _PERIODIC:
        return 0.0
    if argument == _NON_NEGATIVE and (operand.op == ABS or operand.op == SQUARE):
        return 0.0
    low, high = extent(values[node.right])
    ledger.work += 3
    if argument == _PERIODIC:
        allowed = math.tau + ledger.samples / _SAMPLES_PER_RADIAN + _natural_range(ledger, graph, values, node.right)
        return math.inf if high - low > allowed else 0.0
    clearance = low if argument == _POSITIVE or argument == _NON_NEGATIVE else max(low, -high)
    margin = _POLE_MARGIN
    if operand.op == VARIABLE and not (argument == _NON_NEGATIVE and ledger.allows[ABS]):
        margin = 0.0 if argument == _NON_NEGATIVE else _ZERO_MARGIN
    elif operand.op == SHIFT and operand.value > 0 and graph.nodes[operand.left].op == SQUARE:
        margin = _POLE_MARGIN * _POLE_MARGIN  # it has no zero, but it may still be a spike
    return 0.0 if clearance >= margin * (high - low) else float(ledger.pole_charge)


@inner
def _natural_range(ledger: Record, graph: Record, values: Floats, phase: int) -> float:
    """How much of a phase's range comes from variables taken as they are, with no frequency to tune."""
    if graph.traits[phase].is_angle:
        return math.inf
    while is_linear(graph.nodes[phase].op) and graph.nodes[phase].op > SCALE:
        phase = graph.nodes[phase].left
    low, high = extent(values[phase])
    return high - low if phase < ledger.one else 0.0
