"""Mutations. Each redirects one link and copies the nodes that depend on it, so the original stays usable."""

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import CONSTANT, MUL, SCALE, SHIFT, arity
from symplant.search.chance import below, uniform
from symplant.search.graph import append, is_linear
from symplant.search.layout import NONE
from symplant.search.pool import Pool
from symplant.search.sngp.population import HEAD_NODES, leading_terms
from symplant.search.variation import (
    NUDGE,
    any_function,
    applied,
    blend,
    choose_link,
    relinked,
    textbook_term,
    transformed_variable,
)

_MODEL_SHARE = 0.3  # of the operands
_TEXTBOOK_TERMS = 0.12  # of the new terms
_FRESH_PARTNERS = 0.15  # the share of second operands that are a new function of a variable


@inner
def _operand(ledger: Record, population: Pool) -> int:
    """A variable, a part of the model, or any node of the population."""
    graph, chance = population.graph, uniform(ledger)
    node = below(ledger, ledger.one)
    if chance < _MODEL_SHARE and graph.terms > 0:
        node = graph.roots[below(ledger, graph.terms)]
        while node > ledger.one and uniform(ledger) < 0.4:
            node = graph.nodes[node].left if uniform(ledger) < 0.5 else graph.nodes[node].right
    elif chance < _MODEL_SHARE + population.counters.tail_share:
        node = below(ledger, population.counters.kept)
    return below(ledger, ledger.one) if node == ledger.one or graph.nodes[node].op == CONSTANT else node


@inner
def _applied(ledger: Record, population: Pool, node: int) -> int:
    """A new tail node over this one."""
    counters, op, partner = population.counters, any_function(ledger), NONE
    scale = 0.0
    if arity(op) == 1 and uniform(ledger) < counters.head_share:
        scale = counters.head[below(ledger, HEAD_NODES)]
    if arity(op) == 2:
        partner = _operand(ledger, population)
        if uniform(ledger) < _FRESH_PARTNERS:
            partner = applied(ledger, population, any_function(ledger), below(ledger, ledger.one), partner, scale)
    return applied(ledger, population, op, node, partner, scale)


@inner
def new_term(ledger: Record, population: Pool) -> int:
    """Any node of the population, or a few new tail nodes over one."""
    graph, chance = population.graph, uniform(ledger)
    if uniform(ledger) < _TEXTBOOK_TERMS:
        return textbook_term(ledger, graph)
    if chance > 0.92:
        node = leading_terms(ledger, graph)
        if uniform(ledger) < 0.6:
            node = blend(ledger, graph, below(ledger, ledger.one), node, 0.2, 3.0)
    else:
        node = transformed_variable(ledger, graph) if chance > 0.82 else _operand(ledger, population)
    if chance < 0.12:
        return node
    node = _applied(ledger, population, node)
    if node != NONE and uniform(ledger) < 0.25:
        node = append(ledger, graph, MUL, _operand(ledger, population), node, 0.0)
    return node


@inner
def mutant(ledger: Record, population: Pool, root: int, is_nudge: bool) -> int:
    """A term with one link redirected. A nudge keeps the link's old value nearly as it is, and frees a constant."""
    node = choose_link(ledger, population, root)
    node = _nudged(ledger, population, node) if is_nudge else _replaced(ledger, population, node)
    return relinked(ledger, population, node)


@inner
def _replaced(ledger: Record, population: Pool, node: int) -> int:
    graph, chance = population.graph, uniform(ledger)
    old = graph.nodes[node]
    if chance < 0.4:
        return _applied(ledger, population, node)
    if chance < 0.6 or arity(old.op) == 0:
        return new_term(ledger, population) if uniform(ledger) < 0.5 else _operand(ledger, population)
    part = old.left if uniform(ledger) < 0.5 else old.right
    if chance < 0.72:
        return int(part)
    op = any_function(ledger)
    if arity(op) == arity(old.op) and not is_linear(old.op) and uniform(ledger) < 0.7:
        return append(ledger, graph, op, old.left, old.right, 0.0)
    return _applied(ledger, population, part)


@inner
def _nudged(ledger: Record, population: Pool, node: int) -> int:
    graph, chance = population.graph, uniform(ledger)
    if chance < 0.1:
        return append(ledger, graph, SHIFT, node, node, NUDGE * graph.traits[node].spread)
    if chance < 0.18:
        return append(ledger, graph, SCALE, node, node, 1 + NUDGE)
    if chance < 0.28:
        extra = leading_terms(ledger, graph)
    else:
        extra = _operand(ledger, population) if chance < 0.75 else new_term(ledger, population)
    return blend(ledger, graph, node, extra, NUDGE, NUDGE)
