"""Which spare terms get a column, where there are too many for all to have one."""

from collections.abc import Sequence

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.smoothing import pushes_of
from symplant.estimation.terms import points_of, sampled
from symplant.expr import Expr
from symplant.expr.program import program_of
from symplant.identification.candidate import ONE, Term
from symplant.identification.known_terms import admissible
from symplant.identification.penalty import spelling
from symplant.identification.problem import Fit, Problem

_COLUMNS, _MOST_FOR_A_SLOT = 160, 90  # in one pass, whose time grows with their square
_LEAST_FOR_A_SLOT = 8
_SCREENED_ROWS = 2_000


def shortlist(problem: Problem, fit: Fit, spares: Sequence[Term]) -> list[Term]:
    """The given spares, and the best of the library."""
    candidate, source = fit.candidate, fit.predictions
    present = {(term.slot, candidate.numeric(term.body)) for term in candidate.terms}
    # A term that the template has fixes the scale of its hidden state.
    template = candidate.template
    present |= {(name, own) for name in template.hidden for own in template.change(name).terms()}
    terms = [
        term._replace(weight=0.0)
        for term in spares
        if term.slot in candidate.offered
        and term.slot not in candidate.menus
        and set(term.body.variables()) <= set(candidate.offered[term.slot])
    ]
    offers = {name: own for name in candidate.offered if (own := problem.offers(fit, name))}
    room = min(_COLUMNS, _MOST_FOR_A_SLOT * len(offers))
    if source.windows:
        # A simulation has no adjoint to screen by, so the plainest terms get its columns.
        angles, quota = frozenset(problem.data.periods), _COLUMNS // max(len(offers), 1)
        offers = {name: sorted(own, key=lambda body: spelling(body, angles)[0])[:quota] for name, own in offers.items()}
    elif sum(map(len, offers.values())) > room:
        offers = _screened(fit, offers, max(room // len(offers) // 2, _LEAST_FOR_A_SLOT))
    terms += [Term(name, body) for name, bodies in offers.items() for body in bodies]
    return admissible(candidate, problem.priors, [term for term in dict.fromkeys(terms) if term[:2] not in present])


def _screened(fit: Fit, offers: dict[str, list[Expr]], quota: int) -> dict[str, list[Expr]]:
    """The smoother's adjoint is the likelihood's gradient by a push on each equation. Terms that explain it go on."""
    candidate, source = fit.candidate, fit.predictions
    rows = np.flatnonzero(source.is_scored.any(axis=1))
    earlier = rows[:: 1 + len(rows) // _SCREENED_ROWS] - 1
    pushes = {name: values[earlier] for name, values in pushes_of(fit.estimate).items()}
    offered = (leaf for bodies in offers.values() for leaf in Expr("", tuple(bodies)).variables())
    present = Expr("", (*fit.estimate.system.sampled.right_sides, *(term.body for term in candidate.terms)))
    leaves = tuple(dict.fromkeys([*present.variables(), *offered]))
    points = points_of(source.tracking, leaves, source.tracking.states)[:, earlier]
    bodies = tuple(
        dict.fromkeys([*(term.body for term in candidate.terms), *(body for own in offers.values() for body in own)])
    )
    places = {body: place for place, body in enumerate(bodies)}
    with np.errstate(all="ignore"):
        columns = program_of(bodies, leaves)(points)
        columns /= np.linalg.norm(columns, axis=1, keepdims=True)
        columns[~np.isfinite(columns).all(axis=1)] = 0.0
    shared = columns @ columns.T if len(offers) > 2 else None
    kept = {}
    for name, own in offers.items():
        gains = candidate.column(Term(name, ONE)).gains
        if len(own) <= quota or not gains:
            kept[name] = own
            continue
        values = np.nan_to_num(program_of(sampled(source.tracking, [gain for _, gain in gains]).args, leaves)(points))
        push = sum(pushes[signal] * gain for (signal, _), gain in zip(gains, values, strict=True))
        known = [places[term.body] for term in candidate.in_slot(name)]
        index = np.array(known + [places[body] for body in own])
        gram = columns[index] @ columns[index].T if shared is None else shared[np.ix_(index, index)]
        sizes = np.array([1.0] * len(known) + [1 + 0.05 * body.size for body in own])
        kept[name] = [
            own[place - len(known)] for place in _forward(gram, columns[index] @ push, len(known), quota, sizes)
        ]
    return kept


def _forward(gram: Floats, target: Floats, known: int, quota: int, sizes: Floats) -> list[int]:
    """Forward selection after the first `known` columns. Each step also keeps its runners-up, which may suit better."""
    lengths, basis, kept = np.diag(gram).copy(), np.zeros((0, len(target))), dict[int, None]()
    for step in range(known + quota):
        gains = np.where(lengths > 1e-9, target**2 / np.maximum(lengths, 1e-9), 0.0) / sizes
        best = step if step < known else int(np.argmax(gains))
        if step >= known:
            kept |= dict.fromkeys(place for place in np.argsort(-gains)[:3].tolist() if place >= known)
            if len(kept) >= quota or gains[best] == 0:
                break
        if lengths[best] > 1e-9:
            direction = (gram[best] - basis[:, best] @ basis) / np.sqrt(lengths[best])
            target = target - direction * target[best] / np.sqrt(lengths[best])
            lengths, basis = lengths - direction**2, np.vstack([basis, direction])
    return list(kept)
