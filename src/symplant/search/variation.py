"""The steps from which every method makes new expressions. Each returns NONE where it breaks a rule."""

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import (
    ABS,
    ADD,
    BLEND,
    CONSTANT,
    COS,
    DIV,
    MAX,
    MIN,
    MUL,
    SCALE,
    SHIFT,
    SIN,
    SQUARE,
    SUB,
    arity,
)
from symplant.expr.operators import Argument
from symplant.search.chance import below, magnitude, uniform
from symplant.search.graph import append
from symplant.search.layout import NONE
from symplant.search.pool import Pool

NUDGE = 0.01  # small enough that the change to the term is its derivative
_WIDEST_PHASE = 60.0  # the deviation of a variable that may be taken as radians
_SCALED, _PERIODIC, _NON_NEGATIVE = int(Argument.SCALED), int(Argument.PERIODIC), int(Argument.NON_NEGATIVE)


@inner
def any_function(ledger: Record) -> int:
    return int(ledger.function_codes[below(ledger, ledger.functions)])


@inner
def blend(ledger: Record, graph: Record, base: int, extra: int, low: float, high: float) -> int:
    """`base + c*extra`, where the extra part varies between `low` and `high` times as much as the base."""
    if base == NONE or extra == NONE or base == extra or not graph.traits[extra].spread > 0:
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
def textbook_term(ledger: Record, graph: Record) -> int:
    """A product or quotient of a few variables, their squares, sines and cosines, such as rotations bring.

    It is made in one step, since no part of such a term need resemble the whole.
    """
    term = NONE
    for place in range(2 if uniform(ledger) < 0.5 else 3):
        factor, chance = below(ledger, ledger.one), uniform(ledger)
        if graph.traits[factor].is_angle or (chance < 0.55 and graph.traits[factor].spread < _WIDEST_PHASE):
            factor = append(ledger, graph, SIN if uniform(ledger) < 0.5 else COS, factor, factor, 0.0)
        if chance > 0.88:
            factor = append(ledger, graph, SQUARE, factor, factor, 0.0)
        term = append(ledger, graph, DIV if uniform(ledger) < 0.25 else MUL, term, factor, 0.0) if place else factor
    return term


@inner
def _typical_value(ledger: Record, pool: Pool, node: int) -> float:
    if node < pool.counters.kept:
        return float(pool.values[node, below(ledger, pool.values.shape[1])])
    traits = pool.graph.traits[node]
    return float(traits.centre + traits.spread * (3 * uniform(ledger) - 1.5))


@inner
def applied(ledger: Record, pool: Pool, op: int, node: int, partner: int, handy_scale: float) -> int:
    """A function of a node, with the node scaled and shifted to where that function bends.

    A function of two takes the partner. A `handy_scale` other than 0 is used where the node's size allows.
    """
    graph = pool.graph
    if node == NONE or (arity(op) == 2 and partner == NONE):
        return NONE
    argument, traits = ledger.arguments[op], graph.traits[node]
    if arity(op) == 2:
        if (op == MIN or op == MAX) and uniform(ledger) < 0.8:
            partner = append(ledger, graph, CONSTANT, node, node, _typical_value(ledger, pool, node))
        elif (op == ADD or op == SUB) and not graph.traits[partner].is_angle and uniform(ledger) < 0.7:
            return blend(ledger, graph, node, partner, 0.1, 2.0)
        elif uniform(ledger) < (0.3 if op == DIV else 0.5):
            node, partner = partner, node
        if op == DIV:
            node = ledger.one if uniform(ledger) < 0.1 else node
            partner = _denominator(ledger, pool, partner)
        if op == MUL and uniform(ledger) < 0.1:
            partner = append(ledger, graph, SHIFT, partner, partner, -_typical_value(ledger, pool, partner))
        return append(ledger, graph, op, node, partner, 0.0)
    needs_scale = argument == _SCALED or argument == _PERIODIC
    widest = _WIDEST_PHASE if argument == _PERIODIC else 8.0
    fits_as_it_is = traits.is_angle or not needs_scale or 0.05 < traits.spread < widest
    if uniform(ledger) < 0.35:
        node = append(ledger, graph, SHIFT, node, node, -_typical_value(ledger, pool, node))
    if needs_scale and not traits.is_angle and not (fits_as_it_is and uniform(ledger) < 0.45):
        scale = magnitude(ledger, 0.3, 4.0 if argument == _PERIODIC or uniform(ledger) < 0.7 else 50.0) / traits.spread
        scale = handy_scale if fits_as_it_is and handy_scale else scale
        node = append(ledger, graph, SCALE, node, node, scale if uniform(ledger) < 0.5 else -scale)
    if argument == _NON_NEGATIVE and ledger.allows[ABS] and uniform(ledger) < 0.5:
        node = append(ledger, graph, ABS, node, node, 0.0)
    return append(ledger, graph, op, node, node, 0.0)


@inner
def _denominator(ledger: Record, pool: Pool, node: int) -> int:
    """The node itself, or `node + c` or `node**2 + c`, which give the rates that level off or peak."""
    chance = uniform(ledger)
    if chance < 0.35:
        return node
    reach = pool.graph.traits[node].spread * magnitude(ledger, 0.2, 6.0)
    if chance < 0.6:
        node, reach = append(ledger, pool.graph, SQUARE, node, node, 0.0), reach * reach / 4
    return append(ledger, pool.graph, SHIFT, node, node, reach if chance < 0.9 else -reach)


@inner
def choose_link(ledger: Record, pool: Pool, root: int) -> int:
    """Any node of a tree, each about as likely. `relinked` then puts another in its place."""
    graph, path = pool.graph, pool.counters.path
    node, steps = root, 0
    while arity(graph.nodes[node].op) and uniform(ledger) * graph.traits[node].size >= 1 and steps < len(path):
        parent = graph.nodes[node]
        left_size, right_size = graph.traits[parent.left].size, graph.traits[parent.right].size
        goes_right = arity(parent.op) == 2 and uniform(ledger) * (left_size + right_size) < right_size
        path[steps] = 2 * node + goes_right
        node, steps = parent.right if goes_right else parent.left, steps + 1
    pool.counters.path_length = steps
    return node


@inner
def relinked(ledger: Record, pool: Pool, node: int) -> int:
    """A copy of the tree of the last `choose_link`, with this node in the chosen place."""
    graph, path = pool.graph, pool.counters.path
    for step in range(pool.counters.path_length - 1, -1, -1):
        parent = graph.nodes[path[step] // 2]
        left, right = (parent.left, node) if path[step] % 2 else (node, parent.right)
        node = append(ledger, graph, parent.op, left, right, parent.value)
    return node
