"""The alternatives to the chosen model: smaller ones, the best of each kind, and those nearer to the soft priors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from symplant.base.workers import spread
from symplant.identification.candidate import Candidate
from symplant.identification.choosing import Choice
from symplant.identification.edits.removals import straightened, without_loads
from symplant.identification.edits.selection import Significance
from symplant.identification.finishing import alternative, as_fitted, on_rows
from symplant.identification.flows import with_laws
from symplant.identification.problem import AS_IT_IS, ROUGH, Fit
from symplant.identification.result import Alternative
from symplant.identification.tidying import tidied, written_out
from symplant.identification.uncentring import uncentred
from symplant.identification.validation import Errors
from symplant.statespace.system import without_limits

_SMALLER_MODELS = 3
_ALIKE = 0.02  # in the logarithm of the squared error


class _Point(NamedTuple):
    fit: Fit
    errors: Errors | None
    objectives: np.ndarray  # its size, the level of its errors, and how far it is from the soft priors


def front_of(
    choice: Choice, best: Fit, errors: Errors | None, chosen: Alternative, horizon: int, stride: int
) -> tuple[Alternative, ...]:
    """`best` is the choice with its filter's noise, with its `errors`. On all rows it became `chosen`."""
    validation, settings = choice.search.validation, choice.search.brief.settings
    problem = validation.problem

    def point(fit: Fit, errors: Errors | None) -> _Point:
        soft = problem.priors.soft_violations(fit.estimate.system.numeric, fit.estimate.noise.usual)
        return _Point(fit, errors, np.array([tidied(fit.candidate).size, validation.level(errors), sum(soft.values())]))

    def estimated(other: tuple[Candidate, bool, bool]) -> _Point | None:
        candidate, is_estimated, meets_soft = other
        effort = AS_IT_IS if is_estimated and not problem.priors.statements else ROUGH
        fit = (
            replace(problem, meets_soft=True).fit(candidate, choice.search.criterion, ROUGH)
            if meets_soft
            else problem.fit(candidate, choice.search.criterion, effort)
        )
        if fit is None or problem.priors.check(fit.estimate.system.numeric, fit.estimate.noise.usual).broken:
            return None
        fit = problem.tracked(fit)
        return point(fit, found) if (found := validation.errors(fit.candidate, horizon)) else None

    points = [first := point(best, errors), *filter(None, spread(estimated, list(_others(choice)), settings.jobs))]
    kinds = {"linear": [each for each in points if each.fit.estimate.system.is_linear]}
    if settings.is_form_open:
        kinds["differential"] = [each for each in points if each.fit.estimate.system.continuous]
    marks = {
        kind: first if any(each is first for each in found) else min(found, key=lambda each: each.objectives[1])
        for kind, found in kinds.items()
        if found
    }
    kept = list({id(each): each for each in (first, *marks.values())}.values())
    for each in sorted(points, key=lambda each: tuple(each.objectives)):
        if not any(np.all(other.objectives <= each.objectives * [1, 1, 2] + [0, _ALIKE, 1e-12]) for other in kept):
            kept.append(each)

    def finished(each: _Point) -> Alternative | None:
        found = chosen if each is first else _alternative(choice, each.fit, horizon, stride)
        rmse = np.full(len(problem.data.states), np.inf) if each.errors is None else each.errors.rmse
        kind = " and ".join(kind for kind, mark in marks.items() if mark is each)
        return found and found._replace(
            errors=dict(zip(problem.data.states, rmse.tolist(), strict=True)), kind=kind and f"best {kind}"
        )

    distinct = {found.equations: found for found in reversed(spread(finished, kept, settings.jobs)) if found}
    return tuple(sorted(distinct.values(), key=lambda found: found.equations.size))


def _others(choice: Choice) -> Iterator[tuple[Candidate, bool, bool]]:
    """Each with whether its constants have been estimated, and whether it is to meet the soft priors."""
    search, fit = choice.search, choice.fit
    problem, system = search.problem, fit.estimate.system
    steps = sorted(
        (step for climb in choice.climbs for step in climb.path), key=lambda step: search.score(step, fit.caution)
    )
    steps = [step for step in steps if search.brief.has_wanted_states(step.candidate)]
    kinds = (
        []
        if system.is_linear
        else [(_without_stops(step.candidate) for step in steps if _without_stops(step.candidate).system.is_linear)]
    )
    if not system.continuous:
        kinds.append(step.candidate for step in steps if step.candidate.template.continuous)
    for candidate in filter(None, (next(kind, None) for kind in kinds)):
        plain = uncentred(without_loads(candidate), problem.library)
        if lawful := with_laws(plain, choice.laws) if choice.laws else plain:
            yield lawful, not choice.laws, False
    if not (system.is_linear or fit.candidate.menus) and (bare := straightened(fit.candidate)).system.is_linear:
        yield bare, False, False
    if problem.priors.has_soft:
        yield fit.candidate, False, True
    if not problem.deadline.is_past():
        shorter = [make for _, make in Significance(fit).eliminations(search.prices(fit.caution))]
        left = takewhile(
            lambda terms: terms < len(shorter), (int(len(shorter) * (1 - 0.7**power)) for power in count(1))
        )
        for place in (
            dict.fromkeys([0, *(place for place, _ in zip(left, range(_SMALLER_MODELS), strict=False))])
            if shorter
            else ()
        ):
            yield shorter[place](), False, False


def _without_stops(candidate: Candidate) -> Candidate:
    sides = tuple(without_limits(side)[0] for side in candidate.template.right_sides)
    return candidate if sides == candidate.template.right_sides else candidate.with_template(right_sides=sides)


def _alternative(choice: Choice, fit: Fit, horizon: int, stride: int) -> Alternative | None:
    problem, plain = choice.search.problem, written_out(fit)
    if (again := problem.as_it_is(plain, problem.likelihood)) is None:
        return None
    found = alternative(as_fitted(problem, again, problem.likelihood), horizon)
    return found._replace(
        equations=on_rows(Candidate(found.equations, plain.noise), stride).template,
        warmup=(found.warmup - 1) * stride + 1,
        precision=found.precision and replace(found.precision, correlations=None),
    )
