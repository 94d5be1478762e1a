"""Coupled bodies, as `M(q)*rate(v) = forces`. M is symmetric, and the Coriolis terms follow from it (Lagrange)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.gauss_newton import solved
from symplant.expr import Expr, call, derivative, total, variable
from symplant.expr.simplification import expand
from symplant.identification.candidate import ONE, ZERO, Candidate, Term, slot
from symplant.identification.library import Library
from symplant.identification.penalty import term_price
from symplant.identification.problem import BRISK, Fit, Problem
from symplant.identification.weak_form import SAMPLES, Choice, WeakForm, rate_of, sparse_fit
from symplant.statespace.mechanics import accelerations

_GRIDS = ((2.0, 9), (1.3, 3), (1.07, 3), (1.02, 3))  # the ratio between neighbours, and how many on each side
_CLEAR = 20.0  # of the score
_STRICTNESS = 2.0  # times the usual prices, for an arm whose joints move too slowly to show many independent loads


class _Inertia(NamedTuple):
    """One weighted function of the positions, in an entry of M and in its mirror image."""

    row: int
    column: int
    body: Expr

    def coriolis(self, equation: int, positions: Sequence[Expr], speeds: Sequence[Expr]) -> Expr:
        entries = {(self.row, self.column), (self.column, self.row)}
        changing = total(derivative(self.body, q) * v for q, v in zip(positions, speeds, strict=True))
        energy = 0.5 * len(entries) * speeds[self.row] * speeds[self.column]
        carried = total(changing * speeds[other] for own, other in sorted(entries) if own == equation)
        return expand(carried - derivative(self.body, positions[equation]) * energy)

    def load(self, equation: int, positions: Sequence[Expr], speeds: Sequence[Expr]) -> Expr:
        """What it adds to the left side of an equation."""
        entries = {(self.row, self.column), (self.column, self.row)}
        inertial = (self.body * rate_of(speeds[other].name) for own, other in entries if own == equation)
        return total([*inertial, self.coriolis(equation, positions, speeds)])


def with_kinematics(candidate: Candidate, pairs: Mapping[str, str]) -> Candidate:
    """Each of these positions has its speed as its rate, and no other term."""
    for name, speed in pairs.items():
        if candidate.offered.get(name) and not any(term.is_kept for term in candidate.in_slot(name)):
            terms = (
                *(term for term in candidate.terms if term.slot != name),
                Term(name, variable(speed), 1.0, is_fixed=True),
            )
            candidate = replace(candidate, terms=terms, offered={**candidate.offered, name: ()})
    return candidate


def coupled(problem: Problem, weak: WeakForm, candidate: Candidate, pairs: Mapping[str, str]) -> Candidate | None:
    """`pairs` has each position with its speed. None unless coupling explains the accelerations clearly better."""
    library, angles = problem.library, frozenset(problem.data.periods)
    positions, speeds = ([variable(name) for name in names] for names in (pairs, pairs.values()))
    places, shapes = range(len(speeds)), _shapes(problem, positions)
    entries = combinations_with_replacement(places, 2)
    inertias = [_Inertia(i, j, body) for i, j in entries for body in (ONE, *shapes) if i != j or body != ONE]
    forces = [
        Term(speed.name, body)
        for speed in speeds
        for body in library.allowed(
            [*library.linear(candidate.offered[speed.name]), *shapes, call("sign", speed), speed * call("abs", speed)]
        )
    ]
    loads = [
        [own.load(place, positions, speeds) for own in inertias]
        + [-term.body if term.slot == speed.name else ZERO for term in forces]
        for place, speed in enumerate(speeds)
    ]
    regression = _Regression(
        weak, inertias, np.array(list(map(weak.columns, loads))), weak.columns([rate_of(own.name) for own in speeds])
    )
    bodies = [own.body for own in inertias] + [own.body for own in forces]
    prices = np.array([term_price(body, angles, 2 * len(speeds), SAMPLES) for body in bodies])
    diagonal, choice = regression.best(prices)
    uncoupled = np.where([own.row == own.column for own in inertias] + [True] * len(forces), prices, 1e9)
    if not choice.score < regression.fitted(uncoupled, diagonal).score - _CLEAR:
        return None
    weights = choice.weights.tolist()
    constants_ = diagonal - np.einsum("tii,t->i", regression.offsets, weights[: len(inertias)])
    masses = [(_Inertia(place, place, ONE), float(constants_[place])) for place in places]
    masses += [(own, weight) for own, weight in zip(inertias, weights, strict=False) if weight]
    terms = [
        own._replace(weight=weight) for own, weight in zip(forces, weights[len(inertias) :], strict=True) if weight
    ]
    while True:
        start, constants = _written(problem, candidate, positions, speeds, masses, terms)
        if (fit := problem.fit(start, problem.likelihood, BRISK)) is None:
            return None
        evidence = _evidence(fit)
        price = 2 * fit.caution * math.log(problem.likelihood.readings / fit.caution)
        weakest = min(constants[len(speeds) :], key=lambda name: evidence.get(name, 0.0), default=None)
        if weakest is None or evidence.get(weakest, 0.0) > price:
            return fit.candidate
        del masses[constants.index(weakest)]


def _evidence(fit: Fit) -> dict[str, float]:
    """By how much the cost would rise without each constant."""
    hessian, system = fit.predictions.normal_equations()[:-1, :-1], fit.estimate.system
    variances = np.diag(solved(hessian, np.eye(len(hessian))))
    return {own.name: own.value**2 / variance for own, variance in zip(system.parameters, variances, strict=True)}


def _shapes(problem: Problem, positions: Sequence[Expr]) -> list[Expr]:
    """The functions of the positions that inertia and gravity are made of."""
    library, features = problem.library, problem.library.features(positions)
    angles = [own for own in features if library.is_angle(own)]
    lengths = [own for own in features if not library.is_angle(own)]
    turned = [*angles, *lengths, *(own for a, b in combinations(angles, 2) for own in (a - b, a + b))]
    waves = [call(wave, angle) for angle in turned for wave in ("sin", "cos")]
    return library.allowed(
        [*waves, *lengths, *(call("square", own) for own in (*lengths, *(call("sin", a) for a in angles)))]
    )


@dataclass(frozen=True)
class _Regression:
    """All the equations at once. With the means of M's diagonal given, they are linear in every other weight."""

    weak: WeakForm
    inertias: Sequence[_Inertia]
    loads: Floats  # (equations, inertias and forces, windows)
    rates: Floats

    @cached_property
    def matrices(self) -> Floats:
        """(inertias, windows, row, column)."""
        matrices = np.zeros((len(self.inertias), len(self.weak), len(self.rates), len(self.rates)))
        values = self.weak.columns([inertia.body for inertia in self.inertias])
        for matrix, (row, column, _), own in zip(matrices, self.inertias, values, strict=True):
            matrix[:, row, column] = matrix[:, column, row] = own
        return matrices

    @cached_property
    def offsets(self) -> Floats:
        """What each inertia adds to the means of the diagonal. Without that taken off, M could shrink to nothing."""
        return self.matrices.mean(axis=1) * np.eye(len(self.rates))

    def fitted(self, prices: Floats, diagonal: Floats) -> Choice:
        """The errors are forces, and count as the accelerations that they would cause."""
        loads, sizes = self.loads.copy(), diagonal * np.linalg.norm(self.rates, axis=1)
        loads[:, : len(self.inertias)] -= np.einsum("tii,iw->itw", self.offsets, self.rates)
        target = -(diagonal / sizes)[:, None] * self.rates
        found = sparse_fit(np.hstack(list(loads / sizes[:, None, None])), target.ravel(), prices, len(self.rates))
        mass = np.diag(diagonal) + np.tensordot(
            found.weights[: len(self.inertias)], self.matrices - self.offsets[:, None], 1
        )
        strengths = np.linalg.eigvalsh(mass / np.sqrt(np.outer(diagonal, diagonal)))
        stretch = -2 * SAMPLES * np.mean(np.log(strengths).sum(axis=1)) if strengths.min() > 0 else math.inf
        return found._replace(score=found.score + stretch)

    def best(self, prices: Floats) -> tuple[Floats, Choice]:
        """The ratios on the diagonal are searched for one by one, on ever finer grids."""
        diagonal = np.sum(self.rates[0] ** 2) / np.sum(self.rates**2, axis=1)
        for step, reach in _GRIDS:
            for place in range(1, len(diagonal)):
                options = diagonal * step ** np.outer(np.arange(-reach, reach + 1), np.arange(len(diagonal)) == place)
                diagonal = min(options, key=lambda own: self.fitted(prices, own).score)
        return diagonal, self.fitted(prices, diagonal)


def _written(
    problem: Problem,
    candidate: Candidate,
    positions: Sequence[Expr],
    speeds: Sequence[Expr],
    masses: Sequence[tuple[_Inertia, float]],
    terms: list[Term],
) -> tuple[Candidate, list[str]]:
    """With the name of each inertia's constant.

    The scale is that of the first input, so that M is in its units; or else that of the first inertia.
    """
    names, places = [speed.name for speed in speeds], range(len(speeds))
    drive = next((term for term in terms if term.body.name in problem.controls and term.weight > 0), None)
    scale = drive.weight if drive else masses[0][1]
    terms = [term._replace(weight=term.weight / scale, is_fixed=term is drive) for term in terms]
    mass, coriolis = [[list[Expr]() for _ in places] for _ in places], [list[Expr]() for _ in places]
    constants = []
    for inertia, value in masses:
        weight = ONE
        if drive or inertia != masses[0][0]:
            candidate, weight = candidate.with_constant(value / scale)
        constants.append(weight.name)
        for row, column in {(inertia.row, inertia.column), (inertia.column, inertia.row)}:
            mass[row][column].append(weight if inertia.body == ONE else weight * inertia.body)
        for place in places:
            if (own := inertia.coriolis(place, positions, speeds)) != ZERO:
                coriolis[place].append(-weight * own)
    forces = [total([*(own or [ZERO]), slot(name)]) for own, name in zip(coriolis, names, strict=True)]
    for name, side in zip(names, accelerations([list(map(total, row)) for row in mass], forces), strict=True):
        candidate = candidate.with_side(name, side)
    return replace(candidate, terms=(*(term for term in candidate.terms if term.slot not in names), *terms)), constants


def with_drives(problem: Problem, weak: WeakForm, first: Candidate, pairs: Mapping[str, str]) -> Candidate:
    """For an arm under its own controller: each joint's terms are those that explain the input which drives it.

    Its motion is so smooth that nearly any signal predicts it, but only the true loads add up to the torque.
    """
    from scipy.optimize import linear_sum_assignment

    library, angles = problem.library, frozenset(problem.data.periods)
    positions = library.features(list(map(variable, pairs)))
    inputs, choices = weak.columns(list(map(variable, problem.controls))), []
    joints = [(place, variable(speed)) for place, speed in enumerate(pairs.values()) if first.offered.get(speed)]
    menus = [
        [rate_of(speed.name), speed, call("sign", speed), ONE, *_gravity(positions, place, library)]
        for place, speed in joints
    ]
    for bodies in menus:
        prices = np.array([_STRICTNESS * term_price(body, angles, len(pairs), SAMPLES) for body in bodies[3:]])
        columns = weak.columns(bodies)
        choices.append(
            [
                (sparse_fit(columns, own, np.append([-np.inf] * 3, prices)), sparse_fit(columns[3:], own, prices))
                for own in inputs
            ]
        )
    gains = np.array([[without.score - choice.score for choice, without in row] for row in choices]).reshape(
        len(joints), len(inputs)
    )
    for joint, drive in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
        if gains[joint, drive] > _STRICTNESS * _CLEAR:
            name, bodies = joints[joint][1].name, [variable(problem.controls[drive]), *menus[joint][1:]]
            terms = [
                Term(name, bodies[place], is_kept=True) for place in np.flatnonzero(choices[joint][drive][0].chosen)
            ]
            first = replace(first, terms=(*first.terms, *terms), menus={**first.menus, name: ()})
    return first


def _gravity(positions: Sequence[Expr], joint: int, library: Library) -> list[Expr]:
    """What may load a joint: the slope of any link that it carries, which is a sum of the angles of parallel joints.

    If its axis is across theirs, its own angle is a factor instead.
    """

    def waves(start: int, stop: int) -> list[Expr]:
        is_turned = all(map(library.is_angle, positions[start:stop]))
        return [call(wave, total(positions[start:stop])) for wave in ("sin", "cos")] * is_turned

    spans = [(start, stop) for stop in range(1, len(positions) + 1) for start in range(max(stop - 3, 0), stop)]
    carried = [wave for start, stop in spans if start <= joint < stop for wave in waves(start, stop)]
    before = [wave for start, stop in spans if stop == joint for wave in waves(start, stop)]
    return carried + [own * other for own in waves(joint, joint + 1) for other in before]
