"""The SNGP loop.

A generation frees one identity node, or takes a new one, and scores a batch of mutations for it by projection.
The best goes on to have its constants tuned, and replaces the model if it shortens the description. A model
that has stopped improving loses a few terms, and after enough such kicks the run starts over.
"""

import math

from symplant.base.arrays import Record, Records
from symplant.base.compiling import inner, kernel
from symplant.search.chance import below, uniform
from symplant.search.contest import close_contest, enter, forget_entries, open_contest
from symplant.search.graph import extract
from symplant.search.layout import NONE, Workspace
from symplant.search.pool import Pool
from symplant.search.pruning import settle
from symplant.search.sngp.mutation import mutant, new_term
from symplant.search.sngp.population import adopt, is_crowded

CURRENT, BEST, TRIAL, SPARE = range(4)
GRAPHS = 4
LINEAR, ADD_TERM, SWAP_TERM, NUDGE_TERM, KICK, RESUME = range(6)
_MIN_IMPROVEMENT = 1e-3  # nats
_WANDERING = 6  # nats by which a model may trail the best and still be the one that is kicked
_PATIENCE_PER_TERM = 4  # generations
_KICKS_BEFORE_RESTART = 6
_MAX_KICKED_TERMS = 3
_SWAPS_OF_TWO = 0.15  # the share of swaps in which one new term stands in for two
_BATCH_PER_COLUMN = 3  # building the basis and scoring the batch then cost about the same


@kernel
def evolve(space: Workspace, population: Pool, graphs: Records, until_work: int) -> None:
    """Run generations until that much work is done. With an empty population, take up the current model first."""
    ledger, counters = space.ledger, population.counters
    current, best, trial, spare = graphs[CURRENT], graphs[BEST], graphs[TRIAL], graphs[SPARE]
    while counters.kept == 0 or ledger.work < until_work:
        move, had_terms = _choose_move(ledger, counters, current), current.terms > 0
        if move == RESUME:
            has_trial = extract(ledger, current, trial)
            current.terms, current.count = 0, ledger.one + 1  # what is left if it does not hold on these rows
        elif move == KICK:
            has_trial = _kick(ledger, counters, current, best, trial, spare)
        else:
            has_trial = _propose(space, population, move, trial)
        to_beat = math.inf if move >= KICK else current.score
        if has_trial:
            settle(space, trial, spare, to_beat)
        counters.stale += 1
        improved = has_trial and trial.score < to_beat - _MIN_IMPROVEMENT
        if improved:
            counters.stale *= trial.score > to_beat - 0.5
            extract(ledger, trial, current)
            if current.score < best.score - _MIN_IMPROVEMENT:
                counters.failed_kicks *= current.score > best.score - 1
                extract(ledger, current, best)
        elif move == LINEAR or move == KICK:
            counters.linear_start, counters.stale = 0, 0
        if improved or (move == RESUME and not had_terms) or (move != RESUME and is_crowded(ledger, population)):
            adopt(ledger, population, current)


@inner
def _choose_move(ledger: Record, counters: Record, current: Record) -> int:
    if counters.kept == 0:
        return RESUME
    if counters.linear_start:
        return LINEAR
    if counters.stale > _PATIENCE_PER_TERM * (3 + current.terms):
        return KICK
    chance = uniform(ledger)
    if current.terms == 0 or chance < (0.35 if current.terms <= ledger.max_terms else 0.1):
        return ADD_TERM
    return NUDGE_TERM if chance > 0.75 else SWAP_TERM


@inner
def _kick(ledger: Record, counters: Record, current: Record, best: Record, trial: Record, spare: Record) -> bool:
    counters.failed_kicks += 1
    extract(ledger, current if current.score < best.score + _WANDERING else best, spare)
    if counters.failed_kicks > _KICKS_BEFORE_RESTART:
        spare.terms, counters.failed_kicks, best.score = 0, 0, math.inf
        counters.wants_new_tail = 1
    for _ in range(1 + below(ledger, _MAX_KICKED_TERMS) if spare.terms else 0):
        spare.roots[below(ledger, spare.terms)] = NONE
    forget_entries(counters)
    return extract(ledger, spare, trial)


@inner
def _propose(space: Workspace, population: Pool, move: int, trial: Record) -> bool:
    """Put the most promising of a batch of mutations in `trial`."""
    ledger, graph = space.ledger, population.graph
    terms = graph.terms
    focus = below(ledger, terms) if move == SWAP_TERM or move == NUDGE_TERM else terms
    old_root = graph.roots[focus] if focus < terms else NONE
    second, second_root = focus, old_root
    if move == SWAP_TERM:
        if uniform(ledger) < _SWAPS_OF_TWO:
            second = below(ledger, terms)
            second_root = graph.roots[second]
        graph.roots[focus] = graph.roots[second] = NONE
    open_contest(space, population, trial, move, old_root, move == NUDGE_TERM)
    if move == LINEAR:
        population.counters.to_beat = graph.score  # a variable has nothing to tune
    graph.roots[focus] = old_root
    winner = _screen(space, population, move, old_root)
    graph.roots[focus], graph.terms = winner, max(terms, focus + 1)
    has_trial = winner != NONE and extract(ledger, graph, trial)
    graph.roots[second] = second_root
    graph.roots[focus], graph.terms = old_root, terms
    return has_trial


@inner
def _screen(space: Workspace, population: Pool, move: int, old_root: int) -> int:
    """The winner of a batch of mutations."""
    ledger, graph = space.ledger, population.graph
    batch = ledger.one + 1 if move == LINEAR else _BATCH_PER_COLUMN * (8 + ledger.columns)
    for draw in range(batch):
        if move == LINEAR or (draw == 0 and move == ADD_TERM):
            node = ledger.one - draw
        elif move == ADD_TERM and graph.terms > 0 and uniform(ledger) < 0.3:
            node = mutant(ledger, population, graph.roots[below(ledger, graph.terms)], False)
        elif move == ADD_TERM or (move == SWAP_TERM and uniform(ledger) < 0.4):
            node = new_term(ledger, population)
        else:
            node = mutant(ledger, population, old_root, move == NUDGE_TERM)
        enter(space, population, node)
    return close_contest(population.counters)
