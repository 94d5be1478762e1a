"""The plainest way to write what a climb has reached.

A climb takes its curves one at a time, so it may have built a series, or a near likeness, where one other curve would
do. And only in the signals' own zeros does it show that the right curve needs no offsets.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symplant.estimation.warmup import with_start_noise
from symplant.expr import Expr
from symplant.identification.candidate import ONE, Candidate, Term, slot
from symplant.identification.climbing import FIRST, TRIAL, Climber, Search
from symplant.identification.curves import SHAPES, scale_of
from symplant.identification.edits.removals import bent_sources, straightened, with_jumps
from symplant.identification.edits.selection import Significance
from symplant.identification.judging import Judge
from symplant.identification.problem import AS_IT_IS, Fit
from symplant.identification.uncentring import uncentred

_NEAR = 3.0  # prices of a constant: what a rival may be behind while it is centred, and still win in plain terms
_FAR = 5.0  # times that: an estimate that is heading for a cost so much higher is given up
_LUCK = 4.0  # of -2 log likelihood, for each constant: twice what one that was not picked would gain
_PATIENCE = 2  # removals in a row that do not pay
_KINKS = {" floor": 1.0, " ceiling": -1.0}  # max(x, a) is (x + a + abs(x - a))/2, and min has the other sign


class _Form(NamedTuple):
    centred: Fit
    plain: Fit | None
    score: float  # of the plain one


def plainest(search: Search, candidates: Sequence[Candidate], caution: float, budget: float) -> Candidate | None:
    """In plain terms: the first of these candidates, or another one, or one with other curves.

    None if the first was plain already, and remains the best.
    """
    climber, margin = Climber(search, {}, budget), _NEAR * caution * search.prices(caution).constant

    def form_of(fit: Fit) -> _Form:
        plain = climber.estimated(uncentred(fit.candidate, search.problem.library), AS_IT_IS)
        plain = plain and climber.shortened(plain)
        return _Form(fit, plain, search.score(plain, caution) if plain else float("inf"))

    def better(best: _Form, rival: Fit | None) -> _Form:
        if rival is None or search.score(rival, caution) > search.score(best.centred, caution) + margin:
            return best
        return min(best, form_of(rival), key=lambda form: form.score)

    if climber.is_spent or (first := climber.estimated(candidates[0], AS_IT_IS)) is None:
        return uncentred(candidates[0], search.problem.library)
    best = form_of(first) if first.candidate.is_centred else _Form(first, None, search.score(first, caution))
    fits = [first]
    for candidate in (*_with_magnitudes(first.candidate), *candidates[1:]):
        if not climber.is_spent and (rival := climber.estimated(candidate, AS_IT_IS)) is not None:
            fits.append(rival)
            best = better(best, climber.pruned(rival))
    # Only centred equations take curves. A further state may have made up for a wrong one, so the fewest come first.
    centred = [fit for fit in (best.centred, *fits) if fit.candidate.is_centred]
    bases = [min(centred, key=lambda fit: len(fit.candidate.system.state_vector)), centred[0]] if centred else []
    for base in dict.fromkeys(bases) if bent_sources(best.centred.candidate) else ():
        for source in bent_sources(base.candidate):
            for rival in list(_with_other_curves(climber, base, source, _FAR * margin)):
                best, base = better(best, rival), min(base, rival, key=lambda fit: search.score(fit, caution))
    if best.plain is not None:
        return best.plain.candidate
    return uncentred(candidates[0], search.problem.library) if candidates[0].is_centred else None


def thinned(search: Search, judge: Judge, fit: Fit) -> Fit:
    """Without the terms that gain no more in long simulations than chance would.

    Those have few independent errors, and a term that was picked among thousands fits a part of them by luck.
    """
    luck = _LUCK / judge.independent_errors(search.problem.tracked(fit))

    def loss(fit: Fit) -> float:
        return judge.loss(fit, fit.optimism) + luck * len(fit.candidate.system.parameters)

    best, least, climber, misses = fit, loss(fit), Climber(search, {}), 0
    while misses < _PATIENCE and (weakest := next(Significance(fit).eliminations(search.prices(fit.caution)), None)):
        if (shorter := climber.estimated(weakest[1](), TRIAL)) is None:
            break
        fit, misses = shorter, misses + 1
        if (found := loss(fit)) < least:
            best, least, misses = fit, found, 0
    return min(climber.shortened(best), best, key=loss)


def sharpened(search: Search, fit: Fit) -> Fit:
    """The filter passes a jump badly, so a soft limit may have stood in for one. Short simulations tell."""
    validation = search.validation

    def level(candidate: Candidate) -> float:
        return validation.simulated_level(candidate.system, with_start_noise(fit.estimate), validation.horizon(fit))

    for candidate in with_jumps(fit.candidate):
        is_as_good = level(candidate) < level(fit.candidate) + search.prices(fit.caution).constant / len(
            validation.problem.data
        )
        if is_as_good and (rival := search.problem.fit(candidate, fit.criterion, TRIAL)) is not None:
            return sharpened(search, rival)
    return fit


def _with_other_curves(climber: Climber, fit: Fit, source: frozenset[str], margin: float) -> Iterator[Fit]:
    """Each has one curve in the place of all that bends this source."""
    straight = straightened(fit.candidate, source)
    if climber.is_spent or (bare := climber.estimated(straight, TRIAL)) is None:
        return
    # The other curves have meanwhile bent to make up for the missing one, and may not find their way back.
    inner = (term.body.args[3:] for term in straight.terms if term.body.op in SHAPES)
    names = {constant.name for constants in inner for constant in constants}
    kept = {constant.name: constant for constant in straight.constants if constant.name in names}
    for candidate in climber.curved(bare, source):
        constants = tuple(kept.get(constant.name, constant) for constant in candidate.constants)
        candidate = candidate.with_template(parameters=constants)
        rival = (
            None
            if candidate.is_nested or climber.is_spent
            else climber.estimated(candidate, FIRST._replace(bar=fit.cost + margin))
        )
        if rival is not None and rival.cost < fit.cost + margin and climber.is_as_safe(rival, fit):
            yield climber.pruned(rival)


def _with_magnitudes(candidate: Candidate) -> Iterator[Candidate]:
    """The same equations, each time with one kink written as a magnitude. The line beside it may then cancel."""
    for kink in (term for term in candidate.terms if term.body.op in _KINKS):
        part, sign, (centre, spread) = slot(kink.slot), _KINKS[kink.body.op], scale_of(kink.body)
        offset = (1 - sign) * centre + spread * candidate.numeric(kink.body.args[3]).value
        readers = [term for term in candidate.terms if part in term.body.variables()]
        if all(term.body == part for term in readers):
            terms = [term for term in candidate.terms if term is not kink and term not in readers]
            terms.append(kink._replace(body=Expr(" magnitude", kink.body.args)))
            for term in readers:
                terms.append(term._replace(weight=sign * term.weight / 2))
                terms.append(Term(term.slot, kink.body.args[0], term.weight / 2))
                terms.append(Term(term.slot, ONE, offset * term.weight / 2, is_fixed=True))
            yield candidate.with_terms(terms).pruned()
