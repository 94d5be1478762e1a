"""Starts race under the one score. None has a right of way, and a budget of work decides how far they get."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from symplant.base.lookahead import Lookahead
from symplant.base.workers import distribute
from symplant.identification import work
from symplant.identification.candidate import Candidate
from symplant.identification.climbing import Climb, Search, advanced, begun
from symplant.identification.edits.removals import straightened
from symplant.identification.states import loosened

_ROUNDS = 2  # of a climb, between two looks at the others
_MOST_AT_ONCE = 0.35  # of the budget, that a start or those rounds may take
_NO_TIME = 0.05  # seconds
_DISTURBANCES = 2
_SAME_COST = 1.0
_NEAR = 10  # prices of a constant, that a rival which explains the log too may yet save
_HOPE = 2.0  # times its last gain: what a climb may still gain
_FOR_OUTSIDERS = 0.5  # of the budget: the claim up to which a climb without such hope goes on
_ONCE_EXPLAINED = 0.15  # and the same, once the leader explains the log
_MOST_ASSURED = 7  # each climb may use an equal share of the budget whatever the others have, but as one of so many
_TO_FINISH = 0.3  # of the budget, that the leader may go beyond it
_BEFORE_REGROWING, _FEW_BENDS = 0.6, 4
_STEEPNESS = 1.3  # the power of its rank, by which a climb's share of the work falls


def raced(search: Search, starts: Sequence[Candidate], budget: float, lookahead: Lookahead[Climb]) -> list[Climb]:
    """The climbs from these starts, the best first."""
    if not starts:
        return []
    settings = search.brief.settings
    most_work = _MOST_AT_ONCE * budget
    climbs = list(
        filter(None, distribute(partial(_begun_in_time, search, most_work, starts[0]), starts, settings.jobs))
    )
    is_regrown, calls = len(starts) < 2, dict[Climb, Callable[[], Climb]]()
    while climbs and not search.problem.deadline.is_past():
        climbs = _ranked(search, climbs)
        if not is_regrown and (climbs[0].is_over or sum(climb.work for climb in climbs) > _BEFORE_REGROWING * budget):
            is_regrown, climbs = True, _ranked(search, [*climbs, *_regrown(search, most_work, climbs[0])])
        if not (going := _going_on(search, climbs, budget)):
            break
        # A climb keeps the prices under which it was first foreseen, so that work in advance stays valid.
        for climb in going:
            calls.setdefault(climb, partial(advanced, search.within(caution_of(climbs)), _ROUNDS, most_work, climb))
        further = lookahead.first_of({climb: calls[climb] for climb in going})
        climbs = [further, *(climb for climb in climbs if climb is not going[0])]
    lookahead.foresee({})
    return _ranked(search, climbs)


def _begun_in_time(search: Search, most_work: float, first: Candidate, start: Candidate) -> Climb | None:
    """Whatever the time, the first start is estimated, and so is any that takes next to none."""
    problem = search.problem
    is_quick = work.of_step(start, len(problem.data)) < max(problem.deadline.seconds_left, _NO_TIME)
    return begun(search, most_work, start) if is_quick or start.terms == first.terms else None


def _regrown(search: Search, most_work: float, leader: Climb) -> list[Climb]:
    """Its first curves were chosen before it had its states and links, and may only have stood in for those."""
    grown = leader.last.candidate
    bare = straightened(grown)
    if not grown.is_centred or len(grown.system.parameters) - len(bare.system.parameters) < _FEW_BENDS:
        return []
    noise = loosened(bare, search.problem.data, {}) if not search.criterion.memory else bare.noise
    if (climb := begun(search, most_work, replace(bare, noise=noise))) is None:
        return []
    caution = climb.last.caution
    return [replace(climb, pace=search.score(climb.last, caution) - search.score(leader.last, caution))]


def caution_of(climbs: Sequence[Climb]) -> float:
    """That of the climb with the least errors, which knows best how they are correlated."""
    return min(climbs, key=lambda climb: climb.last.cost).last.caution


def _ranked(search: Search, climbs: Sequence[Climb]) -> list[Climb]:
    caution = caution_of(climbs) if climbs else 1.0
    # What needs disturbances beside the sensors' noise has further numbers: their variances.
    for_noise = _DISTURBANCES * caution * search.prices(caution).constant
    return sorted(
        climbs, key=lambda climb: search.score(climb.last, caution) + (0 if climb.last.is_adequate else for_noise)
    )


def _going_on(search: Search, climbs: Sequence[Climb], budget: float) -> list[Climb]:
    """Those that have had least of their share come first, as in Levin's search.

    The share falls with a climb's rank, and with its states. A start with many of them scores well at once, since it
    can imitate anything, whereas a small one has its gains still to come.
    """
    leader, caution = climbs[0], caution_of(climbs)
    best, price = search.score(leader.last, caution), search.prices(caution).of
    for_a_constant = caution * search.prices(caution).constant
    left = budget - sum(climb.work for climb in climbs)
    for_outsiders = budget * (_ONCE_EXPLAINED if leader.last.is_adequate else _FOR_OUTSIDERS)
    fewest, claims = min(_size_of(climb) for climb in climbs), []
    for rank, climb in enumerate(climbs, 1):
        is_hopeful = climb.pace < math.inf and search.score(climb.last, caution) - _HOPE * climb.pace <= best
        claim = climb.work * (1 if is_hopeful else rank**_STEEPNESS) * (1 + _size_of(climb) - fewest) ** 0.5
        # Once the log is explained down to its noise, only a simpler structure can win.
        is_needless = leader.last.is_adequate and price(climb.last.candidate) > price(leader.last.candidate)
        is_near = climb.last.is_adequate and search.score(climb.last, caution) < best + _NEAR * for_a_constant
        if is_near or (leader.last.candidate.loads and climb.pace == math.inf):
            is_needless = False
        allowed = max(
            left + (_TO_FINISH * budget if climb is leader else 0.0),
            budget / max(len(climbs), _MOST_ASSURED) - climb.work,
        )
        is_affordable = work.of_round(climb.last.candidate, len(search.problem.data)) < allowed
        may_go_on = is_affordable and (is_hopeful or climb is leader or claim < for_outsiders)
        if may_go_on and not (climb.is_over or is_needless or _follows(climb, climbs[: rank - 1])):
            claims.append((claim, rank, climb))
    return [climb for _, _, climb in sorted(claims)]


def _follows(climb: Climb, better: Sequence[Climb]) -> bool:
    """Whether it has come to a structure that another has been at, and so would only repeat that one's steps."""
    last = climb.last
    return any(
        abs(step.cost - last.cost) < _SAME_COST * last.caution and _outline(step.candidate) == _outline(last.candidate)
        for other in better
        for step in other.path
    )


def _outline(candidate: Candidate) -> tuple[int, int, bool]:
    """What is the same in two ways of writing one structure."""
    return len(candidate.system.state_vector), len(candidate.system.parameters), candidate.is_centred


def _size_of(climb: Climb) -> int:
    return len(climb.last.candidate.system.state_vector)
