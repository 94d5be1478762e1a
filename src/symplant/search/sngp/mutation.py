"""Mutations. Each redirects one link and copies the nodes that depend on it, so the original stays usable."""

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import ABS, ADD, CONSTANT, DIV, MAX, MIN, MUL, SCALE, SHIFT, SUB, arity
from symplant.expr.operators import Argument
from symplant.search.chance import below, magnitude, uniform
from symplant.search.graph import append, is_linear
from symplant.search.layout import NONE
from symplant.search.sngp.population import HEAD_NODES, Population, blend, leading_terms, transformed_variable

_SCALED, _PERIODIC = int(Argument.SCALED), int(Argument.PERIODIC)
_NON_NEGATIVE = int(Argument.NON_NEGATIVE)
_NUDGE = 0.01  # small enough that the change to the term is its derivative


@inner
def _operand(ledger: Record, population: Population) -> int:
    """A variable, a part of the model, or any node of the population."""
    graph, chance = population.graph, uniform(ledger)
    node = below(ledger, ledger.one)
    if chance < 0.3 and graph.terms > 0:
        node = graph.roots[below(ledger, graph.terms)]
        while node > ledger.one and uniform(ledger) < 0.4:
            node = graph.nodes[node].left if uniform(ledger) < 0.5 else graph.nodes[node].right
    elif chance < 0.5:
        node = below(ledger, population.counters.kept)
    return below(ledger, ledger.one) if node == ledger.one or graph.nodes[node].op == CONSTANT else node


@inner
def _typical_value(ledger: Record, population: Population, node: int) -> float:
    if node < population.counters.kept:
        return float(population.values[node, below(ledger, population.values.shape[1])])
    traits = population.graph.traits[node]
    return float(traits.centre + traits.spread * (3 * uniform(ledger) - 1.5))


@inner
def _applied(ledger: Record, population: Population, node: int) -> int:
    """A random function of a node, with the node scaled and shifted to where that function bends."""
    graph = population.graph
    op = ledger.function_codes[below(ledger, ledger.functions)]
    if node == NONE:
        return NONE
    argument, traits = ledger.arguments[op], graph.traits[node]
    if arity(op) == 2:
        other = _operand(ledger, population)
        if (op == MIN or op == MAX) and uniform(ledger) < 0.8:
            other = append(ledger, graph, CONSTANT, node, node, _typical_value(ledger, population, node))
        elif (op == ADD or op == SUB) and not graph.traits[other].is_angle and uniform(ledger) < 0.7:
            return blend(ledger, graph, node, other, 0.1, 2.0)
        elif uniform(ledger) < 0.5:
            node, other = other, node
        if op == DIV and uniform(ledger) < 0.5:
            reach = graph.traits[other].spread * magnitude(ledger, 0.3, 6.0)
            other = append(ledger, graph, SHIFT, other, other, reach if uniform(ledger) < 0.7 else -reach)
        if op == MUL and uniform(ledger) < 0.1:
            other = append(ledger, graph, SHIFT, other, other, -_typical_value(ledger, population, other))
        return append(ledger, graph, op, node, other, 0.0)
    needs_scale = argument == _SCALED or argument == _PERIODIC
    fits_as_it_is = traits.is_angle or not needs_scale or 0.05 < traits.spread < (60 if argument == _PERIODIC else 8)
    if uniform(ledger) < 0.35:
        node = append(ledger, graph, SHIFT, node, node, -_typical_value(ledger, population, node))
    if needs_scale and not traits.is_angle and not (fits_as_it_is and uniform(ledger) < 0.45):
        scale = magnitude(ledger, 0.3, 4.0 if argument == _PERIODIC or uniform(ledger) < 0.7 else 50.0) / traits.spread
        if fits_as_it_is and uniform(ledger) < 0.2:
            scale = population.counters.head[below(ledger, HEAD_NODES)]
        node = append(ledger, graph, SCALE, node, node, scale if uniform(ledger) < 0.5 else -scale)
    if argument == _NON_NEGATIVE and uniform(ledger) < 0.5:
        node = append(ledger, graph, ABS, node, node, 0.0)
    return append(ledger, graph, op, node, node, 0.0)


@inner
def new_term(ledger: Record, population: Population) -> int:
    """Any node of the population, or a few new tail nodes over one."""
    graph, chance = population.graph, uniform(ledger)
    if chance > 0.95:
        node = leading_terms(ledger, graph)
        if uniform(ledger) < 0.6:
            node = blend(ledger, graph, below(ledger, ledger.one), node, 0.2, 3.0)
    else:
        node = transformed_variable(ledger, graph) if chance > 0.85 else _operand(ledger, population)
    if chance < 0.12:
        return node
    node = _applied(ledger, population, node)
    if node != NONE and uniform(ledger) < 0.25 and ledger.multiplies:
        node = append(ledger, graph, MUL, _operand(ledger, population), node, 0.0)
    return node


@inner
def mutant(ledger: Record, population: Population, root: int, is_nudge: bool) -> int:
    """A term with one link redirected. A nudge keeps the link's old value nearly as it is, and frees a constant."""
    graph, path = population.graph, population.counters.path
    node, steps = root, 0
    while arity(graph.nodes[node].op) and uniform(ledger) * graph.traits[node].size >= 1 and steps < len(path):
        parent = graph.nodes[node]
        sizes = graph.traits[parent.left].size, graph.traits[parent.right].size
        goes_right = arity(parent.op) == 2 and uniform(ledger) * (sizes[0] + sizes[1]) < sizes[1]
        path[steps] = 2 * node + goes_right
        node, steps = parent.right if goes_right else parent.left, steps + 1
    node = _nudged(ledger, population, node) if is_nudge else _replaced(ledger, population, node)
    for step in range(steps - 1, -1, -1):
        parent = graph.nodes[path[step] // 2]
        left, right = (parent.left, node) if path[step] % 2 else (node, parent.right)
        node = append(ledger, graph, parent.op, left, right, parent.value)
    return node


@inner
def _replaced(ledger: Record, population: Population, node: int) -> int:
    graph, chance = population.graph, uniform(ledger)
    old = graph.nodes[node]
    if chance < 0.4:
        return _applied(ledger, population, node)
    if chance < 0.6 or arity(old.op) == 0:
        return new_term(ledger, population) if uniform(ledger) < 0.5 else _operand(ledger, population)
    part = old.left if uniform(ledger) < 0.5 else old.right
    if chance < 0.72:
        return int(part)
    op = ledger.function_codes[below(ledger, ledger.functions)]
    if arity(op) == arity(old.op) and not is_linear(old.op) and uniform(ledger) < 0.7:
        return append(ledger, graph, op, old.left, old.right, 0.0)
    return _applied(ledger, population, part)


@inner
def _nudged(ledger: Record, population: Population, node: int) -> int:
    graph, chance = population.graph, uniform(ledger)
    if chance < 0.1:
        return append(ledger, graph, SHIFT, node, node, _NUDGE * graph.traits[node].spread)
    if chance < 0.18:
        return append(ledger, graph, SCALE, node, node, 1 + _NUDGE)
    if chance < 0.28:
        extra = leading_terms(ledger, graph)
    else:
        extra = _operand(ledger, population) if chance < 0.75 else new_term(ledger, population)
    return blend(ledger, graph, node, extra, _NUDGE, _NUDGE)
