"""Multi-gene genetic programming (Hinchliffe et al., 1996), with the affine leaves of Žegklitz and Pošík (2017).

An individual is a few trees, its genes, which least squares combines. Two parents are chosen by tournament. The
child mixes their whole genes, or is its mother with one gene changed or added: by subtree crossover, by subtree
mutation, or by one more input in an affine leaf. It is the best of a small brood of such changes. Backpropagation
then tunes its leaves, and it takes the place of the worst member, so the best are never lost.
"""

import math

from symplant.base.arrays import Record, Records
from symplant.base.compiling import inner, kernel
from symplant.search.chance import below, uniform
from symplant.search.contest import CONTEST_FIELDS, close_contest, enter, forget_entries, open_contest
from symplant.search.graph import extract
from symplant.search.layout import NONE, Workspace
from symplant.search.pool import Pool
from symplant.search.population import Population, PopulationRun, find_twin, is_time_to_resume, resume
from symplant.search.pruning import settle
from symplant.search.trees import TREE_FIELDS, crossed, load_parents, mutated, random_tree, widened

GENE_CROSSOVER, SUBTREE_CROSSOVER, SUBTREE_MUTATION, NEW_GENE, WIDER_LEAF = range(5)
_SHARES = (0.12, 0.25, 0.25, 0.2, 0.18)
_TOURNAMENT = 3
_COPIED_GENES = 0.3  # the share of changed genes that join the original rather than replace it
_KEPT_GENES, _TAKEN_GENES = 0.8, 0.5  # the chance of each of the mother's genes, and of the father's
_BROOD_PER_COLUMN = 3
_MEMORY = 400  # matings, for which a change that has been tried is not tried again


@kernel
def evolve(space: Workspace, pool: Pool, population: Population, until_work: int) -> None:
    ledger, counters, members = space.ledger, pool.counters, population.members
    while counters.members == 0 or ledger.work < until_work:
        if is_time_to_resume(counters, population):
            resume(space, counters, population)
        else:
            mother = members[_tournament(ledger, members, counters.members)]
            father = members[below(ledger, counters.members)]
            if not _breed(space, pool, mother, father, population.child):
                continue
            settle(space, population.child, population.spare, mother.score)
        _admit(ledger, counters, population)


@inner
def _tournament(ledger: Record, members: Records, count: int) -> int:
    winner = below(ledger, count)
    for _ in range(_TOURNAMENT - 1):
        rival = below(ledger, count)
        winner = rival if members[rival].score < members[winner].score else winner
    return winner


@inner
def _breed(space: Workspace, pool: Pool, mother: Record, father: Record, child: Record) -> bool:
    ledger, graph = space.ledger, pool.graph
    if pool.counters.steps % _MEMORY == 0:
        forget_entries(pool.counters)
    operator, chance = 0, uniform(ledger)
    while operator < WIDER_LEAF and chance > _SHARES[operator]:
        operator, chance = operator + 1, chance - _SHARES[operator]
    load_parents(ledger, pool, mother, father if operator <= SUBTREE_CROSSOVER else mother)
    if operator == GENE_CROSSOVER and graph.terms > 0:
        mix_genes(ledger, pool)
    elif not _change_gene(space, pool, operator if graph.terms > 0 else NEW_GENE, child):
        return False
    return extract(ledger, graph, child)


@inner
def mix_genes(ledger: Record, pool: Pool) -> None:
    """Keep most of the mother's genes, and add some of the father's that have a shape which she lacks."""
    graph, counters = pool.graph, pool.counters
    genes, graph.terms = graph.terms, 0
    for gene in range(genes + counters.father_trees):
        root = graph.roots[gene] if gene < genes else counters.father_roots[gene - genes]
        is_taken = uniform(ledger) < (_KEPT_GENES if gene < genes else _TAKEN_GENES)
        for other in range(graph.terms if gene >= genes else 0):
            is_taken &= graph.traits[graph.roots[other]].key != graph.traits[root].key
        if is_taken and graph.terms <= ledger.max_terms:
            graph.roots[graph.terms] = root
            graph.terms += 1


@inner
def _change_gene(space: Workspace, pool: Pool, operator: int, rest: Record) -> bool:
    """Give the pool's model the best of a brood of changes to one gene."""
    ledger, graph = space.ledger, pool.graph
    gene = below(ledger, graph.terms)
    root, is_nudge = graph.roots[gene], operator == WIDER_LEAF
    is_extra = operator == NEW_GENE or (not is_nudge and uniform(ledger) < _COPIED_GENES)
    if is_extra and graph.terms <= ledger.max_terms:
        gene, graph.terms = graph.terms, graph.terms + 1
    graph.roots[gene] = root if is_nudge else NONE
    open_contest(space, pool, rest, operator, root if operator != NEW_GENE else NONE, is_nudge)
    for draw in range(_BROOD_PER_COLUMN * (8 + ledger.columns)):
        if operator == NEW_GENE:
            enter(space, pool, random_tree(ledger, pool) if draw else ledger.one)
        elif operator == SUBTREE_CROSSOVER:
            enter(space, pool, crossed(ledger, pool, root))
        else:
            enter(space, pool, widened(ledger, pool, root) if is_nudge else mutated(ledger, pool, root))
    graph.roots[gene] = close_contest(pool.counters)
    return bool(graph.roots[gene] != NONE)


@inner
def _admit(ledger: Record, counters: Record, population: Population) -> None:
    """The child competes with its twin if it has one, which keeps copies out, and else with the worst member."""
    members, child = population.members, population.child
    place = find_twin(ledger, population, counters.members)
    if place == len(members):
        place = 0
        for other in range(len(members)):
            place = other if members[other].score > members[place].score else place
    if child.score < (members[place].score if place < counters.members else math.inf) or counters.members == 0:
        extract(ledger, child, members[place])
        counters.members = max(counters.members, place + 1)


class MggpRun(PopulationRun):
    name, places, fields, evolve = "mggp", 24, (*CONTEST_FIELDS, *TREE_FIELDS), evolve
