"""The plainest way to write what a climb has reached.

A climb takes its curves one at a time, so it may have built a series, or a near likeness, where one other curve would
do. And only in the signals' own zeros does it show that the right curve needs no offsets.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symplant.identification.candidate import Candidate
from symplant.identification.climbing import FIRST, TRIAL, Climber, Search
from symplant.identification.edits.removals import bent_sources, straightened
from symplant.identification.problem import AS_IT_IS, Fit
from symplant.identification.uncentring import uncentred

_NEAR = 3.0  # prices of a constant: what a rival may be behind while it is centred, and still win in plain terms
_OTHER_CURVES = 7  # that are estimated for each source


class _Form(NamedTuple):
    centred: Fit
    plain: Fit | None
    score: float  # of the plain one


def plainest(search: Search, candidates: Sequence[Candidate], caution: float, budget: float) -> Candidate:
    """In plain terms: the first of these candidates, or another one, or one with other curves."""
    climber = Climber(search, {})

    def form_of(fit: Fit) -> _Form:
        plain = climber.estimated(uncentred(fit.candidate, search.problem.library), AS_IT_IS)
        plain = plain and climber.shortened(plain)
        return _Form(fit, plain, search.score(plain, caution) if plain else float("inf"))

    def better(best: _Form, rival: Fit | None) -> _Form:
        margin = _NEAR * caution * search.prices(caution).constant
        if rival is None or search.score(rival, caution) > search.score(best.centred, caution) + margin:
            return best
        return min(best, form_of(rival), key=lambda form: form.score)

    def has_room() -> bool:
        return climber.work < budget and not search.problem.deadline.is_past()

    if not has_room() or (first := climber.estimated(candidates[0], AS_IT_IS)) is None:
        return uncentred(candidates[0], search.problem.library)
    best = form_of(first)
    for candidate in candidates[1:]:
        best = better(best, climber.estimated(candidate, AS_IT_IS) if has_room() else None)
    for source in bent_sources(best.centred.candidate):
        for rival in _with_other_curves(climber, best.centred, source) if has_room() else ():
            best = better(best, rival)
    return best.plain.candidate if best.plain else uncentred(candidates[0], search.problem.library)


def _with_other_curves(climber: Climber, fit: Fit, source: frozenset[str]) -> Iterator[Fit]:
    """Each has one curve in the place of all that bends this source."""
    if (bare := climber.estimated(straightened(fit.candidate, source), TRIAL)) is None:
        return
    for candidate in climber.curved(bare, source)[:_OTHER_CURVES]:
        rival = None if candidate.is_nested else climber.estimated(candidate, FIRST)
        if rival is not None and climber.is_as_safe(rival, fit):
            yield climber.pruned(rival)
