"""Building and copying graphs, under the rules on functions, depth and angles."""

from symplant.base.arrays import Record
from symplant.base.compiling import inlined, inner
from symplant.expr.kernels import ADD, BLEND, CONSTANT, CUBE, DIV, MUL, SCALE, SHIFT, SQUARE, SUB, arity
from symplant.expr.operators import Argument
from symplant.search.layout import MAX_LIBRARY_NODES, MAX_MODEL_NODES, NONE

BYPASS = -1  # an op that stands for its left operand, and vanishes when the graph is copied
_MAX_POWER = 6  # a tower of cubes is a short way to write a wall at the edge of the data
_PERIODIC = int(Argument.PERIODIC)


@inlined
def has_constant(op: int) -> bool:
    return CONSTANT <= op <= BLEND


@inlined
def is_linear(op: int) -> bool:
    return CONSTANT <= op <= BLEND or op == ADD or op == SUB


@inner
def append(ledger: Record, graph: Record, op: int, left: int, right: int, value: float) -> int:
    """Add a node and return its index; NONE if it breaks a rule or has NONE for an operand."""
    index = graph.count
    if left == NONE or right == NONE or index > ledger.one + MAX_MODEL_NODES + MAX_LIBRARY_NODES:
        return NONE
    operands = arity(op)
    left = left if operands else ledger.one
    right = right if operands == 2 else left
    a, b = graph.traits[left], graph.traits[right]
    is_angle = a.is_angle | b.is_angle
    if ledger.arguments[op] == _PERIODIC:
        is_angle = 0
    elif is_angle and not (op == ADD or op == SUB or op == SHIFT or (op == BLEND and not b.is_angle)):
        return NONE
    # Scaling and shifting belong to the operand, as in a transformed variable, so they add no level.
    depth = max(a.depth, b.depth) + (op > SHIFT)
    takes_one = operands and (right == ledger.one or (left == ledger.one and op != DIV))
    power = a.power * (2 if op == SQUARE else 3) if op == SQUARE or op == CUBE else 1
    if depth > ledger.max_depth or takes_one or power > _MAX_POWER or not ledger.allows[op]:
        return NONE
    node, traits = graph.nodes[index], graph.traits[index]
    node.op, node.left, node.right, node.value = op, left, right, value
    traits.depth, traits.is_angle, traits.power = depth, is_angle, power
    traits.size = 1 if operands == 0 else 1 + a.size + (operands - 1) * b.size + has_constant(op) + (op == BLEND)
    traits.constants = a.constants + (left != right) * b.constants + has_constant(op)
    key = (a.key + (1 if op == ADD or op == MUL else 31) * b.key + op + 1) * 0x2545F4914F6CDD1D
    traits.key = key ^ (key >> 29)
    # Estimates for linear nodes let a new function be fitted over them before they have been computed.
    factor = value if op == BLEND else 1.0 if op == ADD else -1.0 if op == SUB else 0.0
    gain = value if op == SCALE else 1.0
    traits.centre = gain * a.centre + factor * b.centre + (value if op == SHIFT else 0.0)
    traits.spread = abs(gain) * a.spread + 0.5 * abs(factor) * b.spread
    graph.count = index + 1
    return int(index)


@inner
def transplant(ledger: Record, source: Record, target: Record) -> bool:
    """Give `target` the terms of `source`, sharing the nodes it already has. Roots that are NONE are left out."""
    one, places = ledger.one, ledger.marks
    for i in range(source.count):
        places[i] = i if i <= one else NONE
    for term in range(source.terms):
        if source.roots[term] > one:
            places[source.roots[term]] = 0
    for i in range(source.count - 1, one, -1):
        node = source.nodes[i]
        if places[i] != NONE:
            places[node.left] = max(places[node.left], 0)
            if node.op != BYPASS:
                places[node.right] = max(places[node.right], 0)
    for i in range(one + 1, source.count):
        node = source.nodes[i]
        if places[i] == NONE:
            continue
        left, right = places[node.left], places[node.right]
        place = left if node.op == BYPASS else NONE
        for j in range(one + 1, target.count):
            twin = target.nodes[j]
            if twin.op == node.op and twin.left == left and twin.right == right and twin.value == node.value:
                place = j
        places[i] = append(ledger, target, node.op, left, right, node.value) if place == NONE else place
        if places[i] == NONE:
            return False
    target.terms = 0
    for term in range(source.terms):
        if source.roots[term] != NONE:
            target.roots[target.terms] = places[source.roots[term]]
            target.weights[target.terms] = source.weights[term]
            target.terms += 1
    target.size, target.constants = source.size, source.constants
    target.error, target.score = source.error, source.score
    return True


@inner
def extract(ledger: Record, source: Record, target: Record) -> bool:
    """Make `target` the model of `source` and nothing else."""
    target.count = ledger.one + 1
    return transplant(ledger, source, target) and target.count <= ledger.one + MAX_MODEL_NODES
