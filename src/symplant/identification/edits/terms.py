"""Edits that add a term of the library to an equation."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from symplant.base.lanes import WIDTH
from symplant.expr import Expr, call, variable
from symplant.expr.tree import DELAY
from symplant.identification.candidate import Candidate, Term, is_bracket, slot
from symplant.identification.constraints import Priors
from symplant.identification.edits.screening import Edit, Screen, gains_of
from symplant.identification.edits.survey import Survey, name_of
from symplant.identification.known_terms import admissible
from symplant.identification.penalty import Prices

_MOST_PAIRED, _MOST_TRIPLED = 24, 8  # signals whose every product is on offer
_PLAIN_COLUMNS, _CENTRED_COLUMNS, _LEAST_FOR_A_SLOT = 128, 32, 6  # that get an exact gain


def term_edits(survey: Survey, screen: Screen, prices: Prices, priors: Priors, spares: Sequence[Term]) -> list[Edit]:
    """The spares, and for each slot the terms that screen best. Beside them go the cheapest, since a term that others
    imitate gains little until those are dropped."""
    candidate = survey.candidate
    offers = {name: bodies for name, bodies in _offers(survey).items() if bodies and survey.gains.get(name)}
    terms = readable_among(survey, spares)
    if offers:
        places = {body: place for place, body in enumerate(dict.fromkeys(b for each in offers.values() for b in each))}
        values = survey.values(list(places))
        values *= 1 / np.maximum(np.abs(values[:, :: 1 + values.shape[1] // 200]).max(axis=1, keepdims=True), 1e-150)
        products = values.astype(np.float32) @ screen.adjoints([survey.gains[name] for name in offers])[0]
        gains = gains_of(products.reshape(len(places), -1, WIDTH).astype(float))
        costs = np.array([prices.of_term(candidate, Term("", body)) for body in places])
        columns = _CENTRED_COLUMNS if candidate.is_centred else _PLAIN_COLUMNS
        quota = max(columns // len(offers), _LEAST_FOR_A_SLOT)
        for name, bodies, slot_gains in zip(offers, offers.values(), gains.T, strict=True):
            index = np.array([places[body] for body in bodies])
            best = np.argsort(survey.fit.caution * costs[index] - slot_gains[index], kind="stable")[
                : quota - quota // 3
            ]
            cheapest = np.argsort(costs[index], kind="stable")[:quota]
            decay = [place for place, body in enumerate(bodies) if body == survey.signal(variable(name))]
            chosen = list(dict.fromkeys([*decay, *best.tolist(), *cheapest.tolist()]))[:quota]
            terms += [Term(name, bodies[place]) for place in chosen]
    return edits_of(survey, prices, priors, terms)


def readable_among(survey: Survey, terms: Iterable[Term]) -> list[Term]:
    """Those that read only what their slots may read now, at the weight zero."""
    candidate, of_taps = survey.candidate, Expr("", tuple(survey.taps)).variables()
    return [
        Term(term.slot, term.body)
        for term in terms
        if candidate.offered.get(term.slot)
        and term.slot not in candidate.menus
        and set(term.body.variables()) <= {*candidate.offered[term.slot], *of_taps}
    ]


def edits_of(survey: Survey, prices: Prices, priors: Priors, terms: Iterable[Term]) -> list[Edit]:
    """Of those terms that are new, and that the priors allow."""
    candidate = survey.candidate
    present = {(term.slot, body) for term in candidate.terms for body in (term.body, candidate.numeric(term.body))}
    terms = admissible(candidate, priors, [term for term in dict.fromkeys(terms) if term[:2] not in present])
    terms = [term for term in terms if survey.gains.get(term.slot)]
    courses = survey.values([term.body for term in terms])
    return [
        Edit(
            "term",
            term.body,
            term.slot,
            price_of(candidate, prices, term),
            survey.gains[term.slot],
            course,
            partial(_with, term),
            term=term,
        )
        for term, course in zip(terms, courses, strict=True)
    ]


def price_of(candidate: Candidate, prices: Prices, term: Term) -> float:
    """With the numbers in it, which will be constants."""
    numbers = 0 if term.slot in candidate.menus else prices.numbers_in(term.body)
    return prices.of_term(candidate, term) + numbers * prices.constant


def _with(term: Term, candidate: Candidate, _: float) -> Candidate:
    return candidate.with_new_terms([term])


def _offers(survey: Survey) -> dict[str, list[Expr]]:
    candidate, library, offers = survey.candidate, survey.library, {}
    shared: dict[tuple[Expr, ...], tuple[list[Expr], list[Expr]]] = {}
    for name, leaves in survey.offered.items():
        present = [term.body for term in candidate.in_slot(name)]
        if not leaves or name in candidate.menus:
            bodies = list(candidate.menus.get(name, ()))
        elif candidate.is_centred:
            if leaves not in shared:
                shared[leaves] = _centred_terms(survey, leaves)
            factors, bodies = shared[leaves]
            bent = [body for body in present if body.op in ("mul", "square") and body.size < 8]
            bodies = bodies + library.allowed(body * factor for body in bent for factor in factors[:_MOST_PAIRED])
        else:
            bodies = _plain_terms(survey, leaves, list(map(candidate.numeric, present)))
        offers[name] = [body for body in bodies if body not in present]
    for name in candidate.parts if candidate.is_centred else ():
        # The argument of a curve may be any sum of states.
        if any(term.body.args[:1] == (slot(name),) and term.is_fixed for term in candidate.terms):
            present = [term.body for term in candidate.in_slot(name)]
            if not candidate.reads(slot(name)).isdisjoint(candidate.template.inputs):
                continue
            states = [leaf for leaf in every_leaf(candidate) if leaf.name in candidate.template.dynamic]
            signals = (candidate.signal(leaf) for leaf in states if leaf.name not in library.periods and not leaf.shift)
            offers[name] = [signal for signal in signals if signal not in present]
    return offers


def every_leaf(candidate: Candidate) -> list[Expr]:
    return list(dict.fromkeys(leaf for leaves in candidate.offered.values() for leaf in leaves))


def _plain_terms(survey: Survey, leaves: Sequence[Expr], present: list[Expr]) -> list[Expr]:
    library, readable = survey.library, survey.readable(leaves)
    late = {variable(name_of(tap)): tap for tap in readable if tap.op == DELAY}
    plain = [leaf for leaf in readable if leaf.op != DELAY] + list(late)
    known = [body for body in present if set(body.variables()) <= set(plain) and not late]
    bodies = library.plain(plain, known, {**library.ranges, **survey.fit.ranges})
    return list(Expr("", tuple(bodies)).substitute(late).args)


def _centred_terms(survey: Survey, leaves: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The factors that are no curves; and all factors, their products, and the signs of possible speeds."""
    candidate, library, readable = survey.candidate, survey.library, survey.readable(leaves)
    waves = library.factors([leaf for leaf in readable if leaf.name in library.periods])
    levels = [leaf for leaf in readable if leaf.name not in library.periods]
    changes = [each for each in library.features([leaf for leaf in levels if leaf.is_variable]) if _is_change(each)]
    replaced = {change.args[1] for change in changes}
    factors = [*(candidate.signal(leaf) for leaf in levels if leaf not in replaced), *changes, *waves]
    factors += map(slot, candidate.parts)
    paired = factors[:_MOST_PAIRED]
    straight = [factor for factor in paired if factor not in map(slot, filter(candidate.is_bent, candidate.parts))]
    squares = [call("square", factor) for factor in straight]
    bodies = [*factors, *squares, *(call("cube", factor) for factor in straight)]
    bodies += [first * second for first, second in combinations(paired, 2)]
    if len(factors) <= _MOST_TRIPLED:
        bodies += [square * factor for square in squares for factor in straight if factor is not square.args[0]]
    ranges = survey.fit.ranges
    bodies += [
        call("sign", leaf)
        for leaf in levels
        if leaf.name in ranges and np.prod(ranges[leaf.name]) < 0 and not leaf.shift
    ]
    return straight, library.allowed([*bodies, *(call("sign", change) for change in changes)])


def _is_change(feature: Expr) -> bool:
    return is_bracket(feature) and feature.args[1].is_variable
