"""Evolutionary feature synthesis (Arnaldo, O'Reilly and Veeramachaneni, 2015).

The population is not models but the features of one model, in order of rank. Each round composes new features
from old ones and the inputs, chosen by tournaments of two. One LASSO path over them all gives the model, and
ranks the features by how strong a penalty they withstand. The inputs and the best ranked survive.
"""

import math

from symplant.base.arrays import Record
from symplant.base.compiling import inner, kernel
from symplant.expr.kernels import arity
from symplant.search.chance import below, uniform
from symplant.search.graph import extract, transplant
from symplant.search.lasso import LASSO_FIELDS, TARGET, add_feature, add_variables, select_features, start_features
from symplant.search.layout import MAX_MODEL_NODES, MAX_TERMS, NONE, Workspace
from symplant.search.pool import Pool, compute_new_nodes
from symplant.search.population import Population, PopulationRun, empty_pool, resume, shape_of
from symplant.search.pruning import settle
from symplant.search.variation import any_function, applied, choose_link, relinked, textbook_term, transformed_variable

MODEL, RESERVE = range(2)  # the features in the model, and the others from the best ranked down
RESERVE_FEATURES = 10
_NEW_FEATURES = 24
_INPUT_PARENTS, _AFFINE_PARENTS = 0.45, 0.07
_TEXTBOOK_TERMS = 0.06
_INNER_COMPOSITIONS = 0.35  # the share in which the new function goes inside its parent rather than around it
_FREE_MODEL = 0.7  # the share of rounds in which the model's features have no penalty
_PATIENCE_PER_TERM = 8  # rounds without gain, after which a few of the model's features die
_MOST_DEATHS = 3


@kernel
def evolve(space: Workspace, pool: Pool, population: Population, until_work: int) -> None:
    ledger, counters, child = space.ledger, pool.counters, population.child
    model, reserve = population.members[MODEL], population.members[RESERVE]
    if counters.members == 0:
        resume(space, counters, population)
        extract(ledger, child, model)
        if len(population.inherited) > RESERVE + 1 and not extract(ledger, population.inherited[RESERVE + 1], reserve):
            reserve.terms, reserve.count = 0, ledger.one + 1
        counters.members, reserve.score = RESERVE + 1, math.inf
    while ledger.work < until_work:
        counters.steps += 1
        if counters.steps > _PATIENCE_PER_TERM * (3 + model.terms):
            for _ in range(1 + below(ledger, _MOST_DEATHS) if model.terms else 0):
                model.roots[below(ledger, model.terms)] = NONE
            extract(ledger, model, child)
            extract(ledger, child, model)
            counters.steps, model.score, reserve.terms = 0, math.inf, 0
        _gather(space, pool, model, reserve)
        select_features(space, pool, counters.held if uniform(ledger) < _FREE_MODEL else TARGET + 1)
        is_news = model.score == math.inf or model.terms == 0 or shape_of(ledger, pool.graph) != shape_of(ledger, model)
        if is_news and extract(ledger, pool.graph, child):
            settle(space, child, population.spare, model.score)
            if child.score < model.score:
                counters.steps *= child.score > model.score - 0.5
                extract(ledger, child, model)
        keep_best_ranked(ledger, pool, model, reserve)


@inner
def _gather(space: Workspace, pool: Pool, model: Record, reserve: Record) -> None:
    """List this round's features: the model's, the inputs, the reserve and the newly composed."""
    ledger, graph, offspring = space.ledger, pool.graph, pool.counters.offspring
    empty_pool(ledger, pool)
    if model.count + reserve.count <= 2 * ledger.one + MAX_MODEL_NODES:
        transplant(ledger, reserve, graph)
    reserves = graph.terms
    for rank in range(reserves):
        offspring[rank] = graph.roots[rank]
    transplant(ledger, model, graph)
    terms = graph.terms
    for rank in range(min(reserves, MAX_TERMS - terms)):
        graph.roots[terms + rank], graph.terms = offspring[rank], graph.terms + 1
    compute_new_nodes(ledger, pool)
    for birth in range(_NEW_FEATURES):
        count = graph.count
        offspring[birth] = _composed(ledger, pool)
        graph.count = count if offspring[birth] == NONE else graph.count
        ledger.work += 2
    compute_new_nodes(ledger, pool)
    start_features(space, pool, terms)
    add_variables(space, pool, below(ledger, ledger.one))
    for rank in range(terms, graph.terms):
        add_feature(space, pool, graph.roots[rank])
    for birth in range(_NEW_FEATURES):
        add_feature(space, pool, offspring[birth])


@inner
def _parent(ledger: Record, graph: Record) -> int:
    chance = uniform(ledger)
    if chance < _AFFINE_PARENTS:
        return transformed_variable(ledger, graph)
    if chance < _AFFINE_PARENTS + _INPUT_PARENTS or graph.terms == 0:
        return below(ledger, ledger.one)
    return int(graph.roots[min(below(ledger, graph.terms), below(ledger, graph.terms))])


@inner
def _composed(ledger: Record, pool: Pool) -> int:
    if uniform(ledger) < _TEXTBOOK_TERMS:
        return textbook_term(ledger, pool.graph)
    op, parent = any_function(ledger), _parent(ledger, pool.graph)
    partner = _parent(ledger, pool.graph) if arity(op) == 2 else NONE
    if parent != NONE and uniform(ledger) < _INNER_COMPOSITIONS:
        return relinked(ledger, pool, applied(ledger, pool, op, choose_link(ledger, pool, parent), partner, 0.0))
    # An angle can be a partner only through its sine or cosine.
    if partner != NONE and (pool.graph.traits[partner].is_angle or uniform(ledger) < 0.15):
        partner = applied(ledger, pool, any_function(ledger), partner, below(ledger, ledger.one), 0.0)
    return applied(ledger, pool, op, parent, partner, 0.0)


@inner
def keep_best_ranked(ledger: Record, pool: Pool, model: Record, reserve: Record) -> None:
    """Fill the reserve with the most important features of the last path that the model does not have."""
    graph, counters = pool.graph, pool.counters
    for j in range(TARGET + 1, counters.columns):
        node = counters.features[j]
        for term in range(model.terms):
            if model.traits[model.roots[term]].key == graph.traits[node].key:
                counters.importance[j] = 0.0
        if node < ledger.one:
            counters.importance[j] = 0.0
    graph.terms = 0
    while graph.terms < RESERVE_FEATURES:
        best = TARGET
        for j in range(TARGET + 1, counters.columns):
            best = j if counters.importance[j] > counters.importance[best] else best
        if best == TARGET:
            break
        graph.roots[graph.terms], counters.importance[best] = counters.features[best], 0.0
        graph.terms += 1
    if not extract(ledger, graph, reserve):
        reserve.terms, reserve.count = 0, ledger.one + 1
    reserve.score = math.inf


class EfsRun(PopulationRun):
    name, places, evolve = "efs", RESERVE + 1, evolve
    fields = (*LASSO_FIELDS, ("offspring", "i8", (MAX_TERMS + 2,)))
