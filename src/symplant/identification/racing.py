"""Starts race under the one score. None has a right of way, and a budget of work decides how far they get."""

from collections.abc import Sequence
from functools import partial

from symplant.base.workers import distribute
from symplant.identification.candidate import Candidate
from symplant.identification.climbing import Climb, Search, advanced, begun

_ROUNDS = 2  # of a climb, between two looks at the others
_BEAM = 2  # climbs that advance at a time, at the usual effort
_HOPE = 2.0  # times its last gain: what a climb may still gain
_FOR_OUTSIDERS = 0.5  # of the budget: until so much is spent, climbs without such hope go on too


def raced(search: Search, starts: Sequence[Candidate], budget: float) -> list[Climb]:
    """The climbs from these starts, the best first."""
    settings = search.brief.settings
    climbs = [climb for climb in distribute(partial(begun, search), starts, settings.jobs) if climb is not None]
    width = max(round(_BEAM * settings.effort**0.5), _BEAM)
    while climbs and not search.problem.deadline.is_past():
        climbs, spent = _ranked(search, climbs), sum(climb.work for climb in climbs) / budget
        is_begun = climbs[0].pace < float("inf")
        if (is_begun and spent > 1) or not (going := _going_on(search, climbs, spent)[:width]):
            break
        further = distribute(partial(advanced, search, _ROUNDS), going, settings.jobs)
        climbs = further + [climb for climb in climbs if not any(climb is other for other in going)]
    return _ranked(search, climbs)


def caution_of(climbs: Sequence[Climb]) -> float:
    """That of the climb with the least errors, which knows best how they are correlated."""
    return min(climbs, key=lambda climb: climb.last.cost).last.caution


def _ranked(search: Search, climbs: Sequence[Climb]) -> list[Climb]:
    caution = caution_of(climbs) if climbs else 1.0
    return sorted(climbs, key=lambda climb: search.score(climb.last, caution))


def _going_on(search: Search, climbs: Sequence[Climb], spent: float) -> list[Climb]:
    leader, caution = climbs[0].last, caution_of(climbs)
    best, price = search.score(leader, caution), search.prices(caution).of
    unfinished = [climb for climb in climbs if not climb.is_over]
    hopeful = [climb for climb in unfinished if search.score(climb.last, caution) - _HOPE * climb.pace <= best]
    if not leader.is_adequate:
        return hopeful or (unfinished if spent < _FOR_OUTSIDERS else [])
    # Once the log is explained down to its noise, only a simpler structure can win.
    return [
        climb
        for climb in hopeful
        if climb.last is leader
        or (
            price(climb.last.candidate) < price(leader.candidate)
            and len(climb.last.candidate.roles) < len(leader.candidate.roles) + (climb.pace < float("inf"))
        )
    ]
