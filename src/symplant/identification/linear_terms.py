"""A fit with linear terms in place of its others: a start for a second selection, and the twin that it has to beat."""

from dataclasses import replace

import numpy as np

from symplant.estimation.data import Data
from symplant.expr import Expr
from symplant.identification.candidate import ONE, Candidate, Term, is_bracket
from symplant.identification.hidden import loosened
from symplant.identification.problem import Fit
from symplant.statespace.system import without_limits


def linear_part(fit: Fit, data: Data, keeps_all: bool = True) -> Candidate:
    """Each nonlinear term gives way to the plane that follows it best along the log.

    Terms that are never dropped stay as they are, unless `keeps_all` is false.
    """
    candidate, terms = fit.candidate, dict[tuple[str, Expr], Term]()
    for term in candidate.terms:
        term = term._replace(is_kept=term.is_kept and keeps_all)
        is_left = term.is_fixed or term.is_kept or not term.body.args or is_bracket(term.body)
        for own in [term] if is_left else _plane(fit, term, data):
            known = terms.get(own[:2], own._replace(weight=0.0))
            if not known.is_fixed or own[:2] not in terms:
                terms[own[:2]] = known._replace(weight=known.weight + own.weight)
    part = candidate.with_terms(terms.values())
    return part if part.terms == candidate.terms else replace(part, noise=loosened(part, data))


def linear_twin(fit: Fit, data: Data, is_stated: bool) -> Candidate:
    """With the same states and the same past, and with linear terms alone, but for any that the user has stated."""
    template = fit.candidate.template
    template = template.with_sides(without_limits(side)[0] for side in template.right_sides)
    return replace(linear_part(fit, data, is_stated), template=template, is_linear=True, menus={})


def _plane(fit: Fit, term: Term, data: Data) -> list[Term]:
    body = fit.candidate.numeric(term.body)
    bodies = [ONE, *(leaf for leaf in body.variables() if leaf.name not in data.periods)]
    values = fit.predictions.evaluate([body, *bodies])
    values = values[:, np.isfinite(values).all(axis=0)]
    units = np.maximum(np.abs(values[1:]).max(axis=1, initial=0.0), 1e-300)
    weights = np.linalg.lstsq(values[1:].T / units, term.weight * values[0], rcond=1e-8)[0] / units
    return [Term(term.slot, own, weight) for own, weight in zip(bodies, weights.tolist(), strict=True)]
