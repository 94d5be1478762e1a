"""Tree genetic programming on a pool: random trees, subtree crossover and subtree mutation."""

from symplant.base.arrays import Record
from symplant.base.compiling import inner
from symplant.expr.kernels import arity
from symplant.search.chance import below, uniform
from symplant.search.graph import transplant
from symplant.search.layout import MAX_MODEL_NODES, MAX_TERMS, NONE
from symplant.search.pool import Fields, Pool, compute_new_nodes
from symplant.search.population import empty_pool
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

_AFFINE_LEAVES = _TEXTBOOK_TERMS = 0.12
_TAKES_ANOTHER_FUNCTION = 0.3

TREE_FIELDS: Fields = [("father_trees", "i8"), ("father_roots", "i8", (MAX_TERMS + 2,))]


@inner
def load_parents(ledger: Record, pool: Pool, mother: Record, father: Record) -> None:
    """Compute both in the pool, whose terms are then the mother's."""
    graph, counters = pool.graph, pool.counters
    empty_pool(ledger, pool)
    if mother.count + father.count <= 2 * ledger.one + MAX_MODEL_NODES:
        transplant(ledger, father, graph)
    counters.father_trees = graph.terms
    for tree in range(graph.terms):
        counters.father_roots[tree] = graph.roots[tree]
    transplant(ledger, mother, graph)
    compute_new_nodes(ledger, pool)


@inner
def _leaf(ledger: Record, graph: Record) -> int:
    return transformed_variable(ledger, graph) if uniform(ledger) < _AFFINE_LEAVES else below(ledger, ledger.one)


@inner
def grown(ledger: Record, pool: Pool, node: int) -> int:
    """A random tree with this node at its bottom."""
    while True:
        op, partner = any_function(ledger), NONE
        if arity(op) == 2:
            partner = _leaf(ledger, pool.graph)
            if uniform(ledger) < _TAKES_ANOTHER_FUNCTION:
                partner = applied(ledger, pool, any_function(ledger), partner, below(ledger, ledger.one), 0.0)
        node = applied(ledger, pool, op, node, partner, 0.0)
        if node == NONE or uniform(ledger) > _TAKES_ANOTHER_FUNCTION:
            return node


@inner
def random_tree(ledger: Record, pool: Pool) -> int:
    if uniform(ledger) < _TEXTBOOK_TERMS:
        return textbook_term(ledger, pool.graph)
    leaf = _leaf(ledger, pool.graph)
    return leaf if uniform(ledger) < 0.2 else grown(ledger, pool, leaf)


@inner
def crossed(ledger: Record, pool: Pool, root: int) -> int:
    """The tree with one subtree swapped for one of the father's, or joined to it by a function of two."""
    counters = pool.counters
    if counters.father_trees == 0:
        return NONE
    gift = choose_link(ledger, pool, counters.father_roots[below(ledger, counters.father_trees)])
    place, op = choose_link(ledger, pool, root), any_function(ledger)
    return relinked(ledger, pool, applied(ledger, pool, op, place, gift, 0.0) if arity(op) == 2 else gift)


@inner
def mutated(ledger: Record, pool: Pool, root: int) -> int:
    """The tree with one subtree replaced by a random tree, put inside one, or cut down to an operand."""
    place, chance = choose_link(ledger, pool, root), uniform(ledger)
    if chance < 0.3:
        return relinked(ledger, pool, random_tree(ledger, pool))
    if chance > 0.7 and place > ledger.one:
        place = pool.graph.nodes[place].left if uniform(ledger) < 0.5 else pool.graph.nodes[place].right
    return relinked(ledger, pool, place if chance > 0.88 else grown(ledger, pool, place))


@inner
def widened(ledger: Record, pool: Pool, root: int) -> int:
    """The tree with a trace of one more input in one of its nodes, whose weight tuning then finds."""
    place = choose_link(ledger, pool, root)
    extra = below(ledger, ledger.one) if uniform(ledger) < 0.6 else random_tree(ledger, pool)
    return relinked(ledger, pool, blend(ledger, pool.graph, place, extra, NUDGE, NUDGE))
