"""Terms that a learnt model may lack, and how large its log leaves room for them to be.

A design that served only the terms in hand would never test the equations themselves. So it also serves potential
terms, under a prior (DuMouchel and Jones, 1994). A model keeps no log, so that prior comes from its ranges: in a
regression, the part of a new term that the present ones do not span is as well determined as they are.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.experiment.request import Range
from symplant.experiment.rivals import close_points
from symplant.expr import Expr, variable
from symplant.expr.program import Program
from symplant.expr.tree import split_weight
from symplant.identification.library import Library
from symplant.identification.penalty import term_price
from symplant.model.model import Model
from symplant.search import Grammar
from symplant.statespace.rest import slopes_of
from symplant.statespace.system import System, without_limits

_TERMS, _LEAST_FOR_AN_EQUATION = 32, 4
_FEW_SIGNALS = 5  # an equation of a larger model is offered terms in the signals that it already reads
_POINTS = 256
_NEW = 0.03  # of a term: what the simpler ones have to leave of it
_LARGEST = 0.1  # of an equation: the deviation of a term about which the log says nothing


class MissingTerms(NamedTuple):
    """Those of one equation."""

    signal: str
    bodies: list[Expr]
    shadows: Floats  # (constants, terms): how much of each term the present constants have taken up
    information: Floats  # on the weights, when the constants make up for them
    reach: Floats  # the deviation of each term in the wide ranges, against the size of the equation


def missing_terms(
    model: Model, system: System, covariance: Floats, wide: Mapping[str, Range], random: np.random.Generator
) -> Iterator[MissingTerms]:
    """`wide` has the ranges that the experiment may reach, and `covariance` is that of the system's parameters."""
    names, slopes = system.dynamic + system.inputs, slopes_of(system)
    if not model.places or not set(names) <= set(model.ranges):
        return
    equations = [name for name in system.signals if name not in slopes and name not in system.quaternion]
    leaves = [*map(variable, names), *(variable(own.name) for own in system.parameters)]
    changes = Program.compile(list(map(system.steady.change, equations)), leaves)
    seen, reached = (_points(system, ranges, random) for ranges in (model.ranges, wide))
    gradients = [_finite(changes.jacobian(points)[:, len(names) :]) for points in (seen, reached)]
    sizes = _size(_finite(changes(reached)))
    library, angles = Library(Grammar(), model.periods, wide, frozenset()), frozenset(model.periods)
    matter = [name for name in names if name in {*model.range_bound_signals, *angles, *system.inputs}]
    for name, size, in_seen, in_reached in zip(equations, sizes, *gradients, strict=True):
        read = {name, *(leaf.name for leaf in system[name].variables())}
        offered = [variable(own) for own in matter if own in read or len(matter) <= _FEW_SIGNALS]
        bodies = [*library.linear(list(map(variable, matter))), *library.plain(offered, [], wide)]
        bodies.sort(key=lambda body: term_price(body, angles, len(matter), 1.0))
        bodies[:0] = (body for body in _terms_of_rivals(model, name) if set(body.variables()) <= set(leaves))
        count = max(_TERMS // len(equations), _LEAST_FOR_AN_EQUATION)
        bodies = [bodies[place] for place in _new(_values(bodies, leaves, reached), in_reached, count)]
        if not bodies:
            continue
        old, new = (_values(bodies, leaves, points) for points in (seen, reached))
        units = np.where(in_seen.any(axis=1), _size(in_seen), np.inf)[:, None]
        shadows = np.linalg.lstsq((in_seen / units).T, old.T, rcond=1e-3)[0] / units
        old, new = old - shadows.T @ in_seen, new - shadows.T @ in_reached
        # An equation that says that nothing changes has no size of its own.
        rows = model.horizon * ((model.dt or 1.0) if system.continuous else 1.0)
        size = size or (np.ptp(wide[name]) or 1.0) / (1.0 if name in system.outputs else rows)
        doubt = np.sum(covariance @ in_seen * in_seen) / _POINTS / max(np.count_nonzero(units < np.inf), 1)
        information = old @ old.T / _POINTS / (doubt or (0.01 * size) ** 2)
        information += np.diag((_size(new) / (_LARGEST * size)) ** 2)
        yield MissingTerms(name, bodies, shadows, information, _size(new) / np.sqrt(np.diag(information)) / size)


def _terms_of_rivals(model: Model, name: str) -> Iterator[Expr]:
    for point in close_points(model).values():
        if name in point.equations.signals and point.equations.continuous == model.equations.continuous:
            yield from (
                split_weight(term)[1] for term in without_limits(point.equations.steady.change(name))[0].terms()
            )


def _points(system: System, ranges: Mapping[str, Range], random: np.random.Generator) -> Floats:
    """(signals and parameters, points). A log is thinner at the ends of its ranges than in their middle."""
    names = system.dynamic + system.inputs
    low, high = np.transpose([ranges[name] for name in names])[:, :, None]
    points = low + (high - low) * random.triangular(0, 0.5, 1, (len(names), _POINTS))
    parts = [names.index(name) for name in system.quaternion]
    points[parts] /= np.linalg.norm(points[parts], axis=0)
    return np.vstack([points, np.repeat(np.reshape(system.values, (-1, 1)), _POINTS, axis=1)])


def _values(bodies: list[Expr], leaves: list[Expr], points: Floats) -> Floats:
    return _finite(Program.compile(bodies, leaves)(points))


def _finite(values: Floats) -> Floats:
    return np.where(np.abs(values) < 1e100, values, 0.0)


def _size(rows: Floats) -> Floats:
    return np.sqrt(np.mean(rows**2, axis=1))


def _new(terms: Floats, present: Floats, count: int) -> list[int]:
    """The first terms that the present ones and those before them do not span."""
    basis, places = np.empty((0, _POINTS)), list[int]()
    for place, row in enumerate(np.vstack([present, terms]), -len(present)):
        left = row - basis @ row @ basis
        if np.linalg.norm(left) > (_NEW if place >= 0 else 1e-6) * np.linalg.norm(row):
            basis = np.vstack([basis, left / np.linalg.norm(left)])
            places += [place] * (place >= 0)
        if len(places) == count:
            break
    return places
