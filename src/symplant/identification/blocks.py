"""A static curve between two linear filters, as in the models of Wiener and of Hammerstein.

The best linear model has the poles of both filters. Every way of dividing them is tried (Sjöberg and Schoukens, 2012).
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import spread
from symplant.expr import Expr, call, variable
from symplant.identification import hidden
from symplant.identification.candidate import CURVE, ONE, Candidate, Term, slot
from symplant.identification.problem import FINE, ROUGH, Fit, Problem

_MOST_SECTIONS = 4
Section = tuple[float, ...]  # a time constant; or the square of a natural frequency, and a damping


class _Cascade(NamedTuple):
    front: tuple[Section, ...]
    back: tuple[Section, ...]


def best_cascade(problem: Problem, first: Candidate, poles: np.ndarray, bar: Floats, jobs: int | None) -> Fit | None:
    """For one input and one output. `poles` are those of differential equations. Lags are then added, and sections
    change sides, while that pays. `bar` is the mean squared error of the linear model's free run, which a curve has to
    lower from the start.
    """
    dt, criterion = problem.data.dt, problem.likelihood.cautious(True)
    usable = sorted((pole for pole in poles if pole.imag >= 0 and pole.real < 0 and abs(pole) * dt < 2), key=abs)
    sections = [
        (abs(pole) ** 2, -2 * pole.real) if pole.imag else (-1 / pole.real,) for pole in usable[:_MOST_SECTIONS]
    ]

    def tried(cascades: list[_Cascade]) -> list[tuple[float, Fit, _Cascade]]:
        fits = spread(lambda own: _estimated(problem, first, own), cascades, jobs)
        found = [
            (problem.score(fit, criterion), fit, _with_values(own, fit))
            for fit, own in zip(fits, cascades, strict=True)
            if fit
        ]
        return sorted(found, key=lambda own: own[0])

    def divided(sides: tuple[int, ...]) -> _Cascade:
        return _Cascade(*(tuple(own for own, at in zip(sections, sides, strict=True) if at == side) for side in (0, 1)))

    found = tried([divided(sides) for sides in product((0, 1), repeat=len(sections))] if sections else [])
    if not found or np.nanmean(found[0][1].predictions.errors ** 2) > bar[0]:
        return None
    moves = 0
    while not (found[0][1].is_adequate or problem.deadline.is_past()):
        score, _, (front, back) = found[0]
        others = [_Cascade((*front, (3 * dt,)), back), _Cascade(front, (*back, (3 * dt,)))] * (
            len(front + back) <= _MOST_SECTIONS
        )
        others += [_Cascade((*front[:at], *front[at + 1 :]), (*back, own)) for at, own in enumerate(front) if moves]
        others += [_Cascade((*front, own), (*back[:at], *back[at + 1 :])) for at, own in enumerate(back) if moves]
        if not (better := tried(others)) or better[0][0] >= score:
            break
        found, moves = better, moves + 1
    return found[0][1]


def _estimated(problem: Problem, first: Candidate, cascade: _Cascade) -> Fit | None:
    """The curve starts as a sum of plain shapes, which can bend either way."""
    data, (output,) = problem.data, first.template.states
    source = next(leaf for leaf in first.offered[output] if leaf.name in data.inputs)
    candidate, before, _ = _with_filter(hidden.as_output(first, output), source, source.name, cascade.front, problem)
    candidate, after, states = _with_filter(candidate, slot(CURVE), output, cascade.back, problem)
    middle, deviation = first.noise.usual[source.name], float(np.nanstd(data.column(source)))
    shapes = [before, call("square", before), call("min", call("max", before, middle - deviation), middle + deviation)]
    candidate = candidate.with_side(output, after + slot(output)).with_terms(())
    candidate = candidate.with_new_terms(Term(CURVE, shape) for shape in (ONE, *shapes))
    # Without disturbances the error is that of simulation, which a wrong division cannot hide.
    noise = replace(candidate.noise, process=dict.fromkeys(candidate.noise.process, 0.0))
    offered = {CURVE: (before,), output: tuple(leaf for leaf in states if leaf != after)}
    candidate, parameters = replace(candidate, offered=offered, noise=noise), candidate.template.parameters
    # With the filters as they are, the rest is linear regression.
    held = candidate.with_template(parameters=tuple(own._replace(is_fixed=True) for own in parameters))
    fit = problem.fit(held, problem.likelihood, ROUGH._replace(steps=2))
    return fit and problem.fit(fit.candidate.with_template(parameters=parameters), problem.likelihood, FINE)


def _with_filter(
    candidate: Candidate, source: Expr, stem: str, sections: tuple[Section, ...], problem: Problem
) -> tuple[Candidate, Expr, list[Expr]]:
    """A chain of sections whose static gain is 1; its last state; and all of its states."""
    data, states = problem.data, list[Expr]()
    variance, usual = float(np.nanvar(data.column(variable(stem)))), candidate.noise.usual[stem]
    for section in sections:
        leaf = variable(hidden.new_name(candidate, stem, "lag"))
        if len(section) == 1:
            candidate, lag = candidate.with_constant(
                max(section[0], data.dt), hidden.SHORTEST_LAG * data.dt, len(data) * data.dt
            )
            candidate = hidden.with_state(candidate, leaf.name, (source - leaf) / lag, variance, data.dt, usual)
        else:
            candidate = hidden.with_swing(candidate, leaf.name, source, section, variance, usual, data)
            states.append(variable(candidate.template.hidden[-1]))
        source = leaf
        states.append(leaf)
    return candidate, source, states


def _with_values(cascade: _Cascade, fit: Fit) -> _Cascade:
    values = (own.value for own in fit.candidate.template.parameters)
    return _Cascade(*(tuple(tuple(next(values) for _ in section) for section in side) for side in cascade))
