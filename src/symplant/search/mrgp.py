"""Multiple regression genetic programming (Arnaldo, Krawiec and O'Reilly, 2014).

An individual is one tree, with a sum at its top. A child is its mother with a few branches grafted on, by
subtree crossover and mutation. Its own output is never used: every subexpression, and every input, is a regressor
in a LASSO fit. What that fit uses is tuned and passed on. Error and size are separate objectives, under the
survival rule of NSGA-II (Deb et al., 2002), a child at a time.
"""

import math

from symplant.base.arrays import Record, Records
from symplant.base.compiling import inner, kernel
from symplant.search.chance import below, uniform
from symplant.search.graph import extract
from symplant.search.lasso import LASSO_FIELDS, TARGET, add_feature, add_variables, select_features, start_features
from symplant.search.layout import NONE, Workspace
from symplant.search.pool import Pool, compute_new_nodes
from symplant.search.population import Population, PopulationRun, find_twin, is_time_to_resume, resume, shape_of
from symplant.search.pruning import settle
from symplant.search.trees import TREE_FIELDS, crossed, load_parents, mutated, random_tree

_GRAFTS = 12
_CROSSOVERS, _MUTATIONS = 0.3, 0.4  # of the grafts; the rest are random trees
_TOURNAMENT = 4
_FREE_BRANCHES = 0.7  # the share of fits in which the mother's branches have no penalty
_CUT_BRANCHES = 0.4  # the share of children that lose a branch


@kernel
def evolve(space: Workspace, pool: Pool, population: Population, until_work: int) -> None:
    ledger, counters, members, child = space.ledger, pool.counters, population.members, population.child
    while counters.members == 0 or ledger.work < until_work:
        if is_time_to_resume(counters, population):
            resume(space, counters, population)
        else:
            mother = members[_tournament(ledger, members, counters.members)]
            load_parents(ledger, pool, mother, members[below(ledger, counters.members)])
            _graft(ledger, pool)
            regress(space, pool)
            if shape_of(ledger, pool.graph) == shape_of(ledger, mother) and mother.terms > 0:
                continue
            if not extract(ledger, pool.graph, child):
                continue
            settle(space, child, population.spare, mother.score)
        admit(ledger, counters, population)


@inner
def _tournament(ledger: Record, members: Records, count: int) -> int:
    """The least dominated wins. Along the front, description length says which trade is better."""
    winner, fewest = 0, count
    for _ in range(_TOURNAMENT):
        rival = below(ledger, count)
        betters = _count_betters(members, count, rival)
        if betters < fewest or (betters == fewest and members[rival].score < members[winner].score):
            winner, fewest = rival, betters
    return winner


@inner
def _graft(ledger: Record, pool: Pool) -> None:
    """Add branches to the pool's tree. They are its newest nodes. It may lose the one that they are made from."""
    graph = pool.graph
    cut = below(ledger, graph.terms) if graph.terms > 0 and uniform(ledger) < _CUT_BRANCHES else NONE
    pool.counters.first_graft = graph.count
    for _ in range(_GRAFTS):
        chance, count = uniform(ledger) if graph.terms > 0 else 1.0, graph.count
        branch = graph.roots[cut if cut != NONE else below(ledger, graph.terms)]
        if chance < _CROSSOVERS:
            branch = crossed(ledger, pool, branch)
        else:
            branch = mutated(ledger, pool, branch) if chance < _CROSSOVERS + _MUTATIONS else random_tree(ledger, pool)
        graph.count = count if branch == NONE else graph.count
        ledger.work += 2
    compute_new_nodes(ledger, pool)
    pool.counters.cut_root = NONE
    if cut != NONE:
        graph.terms -= 1
        pool.counters.cut_root, graph.roots[cut] = graph.roots[cut], graph.roots[graph.terms]


@inner
def regress(space: Workspace, pool: Pool) -> None:
    """Make the pool's terms the subexpressions of its tree that a sparse fit uses."""
    ledger, graph, counters = space.ledger, pool.graph, pool.counters
    start_features(space, pool, graph.terms)
    add_variables(space, pool, below(ledger, ledger.one))
    in_tree = ledger.marks
    for i in range(graph.count):
        in_tree[i] = i >= counters.first_graft
    for branch in range(graph.terms):
        in_tree[graph.roots[branch]] = True
    for i in range(graph.count - 1, ledger.one, -1):
        if in_tree[i]:
            in_tree[graph.nodes[i].left] = in_tree[graph.nodes[i].right] = True
            add_feature(space, pool, i if i != counters.cut_root else NONE)
    select_features(space, pool, counters.held if uniform(ledger) < _FREE_BRANCHES else TARGET + 1)


@inner
def admit(ledger: Record, counters: Record, population: Population) -> None:
    """Add the child. If that fills the last place, the most dominated member goes; of several, the most crowded."""
    members, child = population.members, population.child
    place = find_twin(ledger, population, counters.members)
    if not (child.score < (members[place].score if place < counters.members else math.inf) or counters.members == 0):
        return
    extract(ledger, child, members[place])
    counters.members = count = max(counters.members, place + 1)
    if count < len(members):
        return
    fittest = 0
    for place in range(count):
        fittest = place if members[place].score < members[fittest].score else fittest
    loser, most_betters, least_room = 0, -1, math.inf
    for place in range(count):
        betters, room = _count_betters(members, count, place), _room(members, count, place)
        if place != fittest and (betters > most_betters or (betters == most_betters and room < least_room)):
            loser, most_betters, least_room = place, betters, room
    counters.members -= 1
    if loser != count - 1:
        extract(ledger, members[count - 1], members[loser])


@inner
def _count_betters(members: Records, count: int, place: int) -> int:
    """How many members dominate this one."""
    own, betters = members[place], 0
    for other in members[:count]:
        is_no_worse = other.error <= own.error and other.size <= own.size
        betters += is_no_worse and (other.error < own.error or other.size < own.size)
    return betters


@inner
def _room(members: Records, count: int, place: int) -> float:
    """The crowding distance: the ratios between its two neighbours in each objective. Infinite at an end."""
    own = members[place]
    smaller = closer = 0.0
    larger = further = math.inf
    for index in range(count):
        other = members[index]
        if index != place:
            smaller = max(smaller, other.size) if other.size <= own.size else smaller
            larger = min(larger, other.size) if other.size >= own.size else larger
            closer = max(closer, other.error) if other.error <= own.error else closer
            further = min(further, other.error) if other.error >= own.error else further
    return larger / smaller * further / closer if smaller > 0 and closer > 0 else math.inf


class MrgpRun(PopulationRun):
    name, places, evolve = "mrgp", 25, evolve
    fields = (*LASSO_FIELDS, *TREE_FIELDS, ("first_graft", "i8"), ("cut_root", "i8"))
