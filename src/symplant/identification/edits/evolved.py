"""The symbolic search evolves terms on the screened likelihood, and so gets beyond the list of curves.

A term `f` with the weight `w` lowers the cost by `2*w*(l0 . f) - w**2*mean((lk . f)**2)`. That is a least-squares
problem with a row for each random adjoint, whose target is zero, and rows for the errors' adjoint.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symplant.base.workers import distribute
from symplant.expr import Expr
from symplant.expr.tree import DELAY
from symplant.identification.candidate import ONE, Term
from symplant.identification.edits.screening import Screen
from symplant.identification.edits.survey import Survey
from symplant.identification.proposals import formula_terms
from symplant.identification.settings import Settings
from symplant.search import Budget, Problem
from symplant.selection.loop import Trial

_POINTS = 512  # in a longer log, neighbouring rows share a point
# The search distrusts a term that rests on one row. With the errors in so many, one that rests on one passage is, too.
_PASSAGES = 16
_TERMS = 2  # with more, a sum could be found that the few random adjoints happen not to see
_DEPTH = 5
_WORK = 0.12  # for each equation, at an effort of 1


def evolved_terms(survey: Survey, screen: Screen, settings: Settings) -> list[Term]:
    """For each open equation, the terms of the best formula of each size."""
    names = [name for name, leaves in survey.offered.items() if leaves and survey.gains.get(name)]
    features = {name: _features(survey, name) for name in names if name not in survey.candidate.menus}
    trials = [
        Trial(
            _posed(survey, screen, name, inputs),
            Budget(_WORK * settings.effort),
            (settings.seed, place),
            settings.method,
        )
        for place, (name, inputs) in enumerate(features.items())
    ]
    terms: list[Term] = []
    for (name, inputs), front in zip(features.items(), distribute(Trial.run, trials, settings.jobs), strict=True):
        terms += [term for formula in front for term in formula_terms(formula, name, inputs) if term.body != ONE]
    return [term for term in terms if survey.library.allowed([term.body])]


def _features(survey: Survey, name: str) -> list[Expr]:
    leaves, library = survey.readable(survey.offered[name]), survey.library
    if survey.candidate.is_centred:
        return [library.level(leaf) if leaf.name in library.periods else survey.signal(leaf) for leaf in leaves]
    return library.features([leaf for leaf in leaves if leaf.op != DELAY]) + [
        leaf for leaf in leaves if leaf.op == DELAY
    ]


def _posed(survey: Survey, screen: Screen, name: str, features: Sequence[Expr]) -> Problem:
    rows, grammar = len(survey.data), survey.library.grammar
    firsts = np.arange(0, rows, math.ceil(rows / _POINTS))
    table, (unit,) = screen.adjoints([survey.gains[name]])
    adjoints = np.add.reduceat(table.astype(float), firsts).T * (unit / math.sqrt(survey.fit.caution))
    points = survey.values(features)[:, (firsts + np.append(firsts[1:], rows)) // 2]
    # With targets whose squares add up to the count of errors, the search's score is half of -2 log likelihood.
    count = survey.fit.predictions.is_scored.sum() / survey.fit.caution
    passages = np.array_split(np.arange(len(firsts)), min(_PASSAGES, len(firsts)))
    target = math.sqrt(count / len(passages))
    runs = [(places[0], adjoints[0, places] / target, target) for places in passages]
    runs += [(0, adjoint / math.sqrt(len(adjoints) - 1), 0.0) for adjoint in adjoints[1:]]
    angles = tuple(place for place, feature in enumerate(features) if survey.library.is_angle(feature))
    grammar = replace(grammar, terms=min(grammar.terms, _TERMS), depth=min(grammar.depth, _DEPTH))
    return Problem.of_sums(points, runs, count, grammar, angles)
