"""A linear model as a start: with the outputs and their slopes as its states, or with its modes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.expr import Expr, variable
from symplant.identification import states
from symplant.identification.candidate import ONE, Candidate, Hidden, Role, Term
from symplant.identification.starts.subspace import ILL_CONDITIONED, LinearModel

_QUICKEST_POLE = 0.15  # a mode that keeps less of itself over a row is over within it
_SHIFTED_ROWS = 2.0


def _modes(model: LinearModel, step: float, is_continuous: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rate or increment of each mode for each unit of itself and of the inputs; and the modes' shapes.

    A pole that no differential equation has becomes a quick one with the same static gain.
    """
    poles, shapes = (part.astype(complex) for part in np.linalg.eig(model.A))
    drives = np.linalg.lstsq(shapes, model.B)[0]
    if not is_continuous:
        return poles - 1, drives, shapes
    is_quick = (poles.imag == 0) & (poles.real < _QUICKEST_POLE)
    changes = np.log(np.where(is_quick, _QUICKEST_POLE, poles)) / step
    factors = np.divide(changes, poles - 1, out=np.ones(len(poles), complex) / step, where=poles != 1)
    return changes, drives * factors[:, None], shapes


def has_alternating_modes(model: LinearModel) -> bool:
    """Whether it has swings of fewer than three rows, which belong to no differential equation that a log can show."""
    poles = np.linalg.eigvals(model.A)
    return bool(np.any((np.abs(np.angle(poles)) > 2 * np.pi / 3) & (np.abs(poles) > 0.5)))


def in_slopes(first: Candidate, model: LinearModel, taps: Sequence[Expr], data: Data) -> Candidate | None:
    """Each further state is the slope of whichever output's newest slope is least like the states so far.

    A chain of masses then comes out in its positions and speeds.
    """
    changes, drives, shapes = _modes(model, states.step_of(first, data), first.template.continuous)
    if np.linalg.cond(shapes) > ILL_CONDITIONED:
        return None
    motion, drive = (shapes * changes @ np.linalg.inv(shapes)).real, (shapes @ drives).real
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(model.states.T)))
    spread = axes * np.sqrt(np.maximum(variances, 0.0))
    rows, names, tips, candidate, slopes = list(model.C), list(data.states), list(range(len(model.C))), first, {}
    while len(rows) < len(motion):
        basis, rates = np.linalg.qr((np.array(rows) @ spread).T)[0], np.array(rows)[tips] @ motion @ spread
        novelty = np.linalg.norm(rates - rates @ basis @ basis.T, axis=1) / (np.linalg.norm(rates, axis=1) + 1e-300)
        tip = tips[chain := int(np.argmax(novelty))]
        candidate, leaf = states.with_state(
            candidate, Hidden(Role.SLOPE, names[tip]), float(np.sum(rates[chain] ** 2)), data
        )
        slopes[names[tip]], tips[chain] = leaf, len(rows)
        rows.append(rows[tip] @ motion)
        names.append(leaf.name)
    change = np.array(rows)
    whitened = change @ spread
    if not np.linalg.cond(whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-300)) < ILL_CONDITIONED:
        return None
    terms, signals = [], [candidate.signal(variable(name)) for name in names]
    driven = dict(zip(names, change @ drive, strict=True))
    for name, on_states in zip(names, change @ motion @ np.linalg.inv(change), strict=True):
        on_inputs = driven[name]
        if name in slopes:
            # An input that enters a step early looks the same as one with a shorter dead time.
            early = _SHIFTED_ROWS * states.step_of(first, data) * np.abs(driven[slopes[name].name])
            on_inputs = np.where(np.abs(on_inputs) > early, on_inputs, 0.0)
            terms.append(Term(name, slopes[name], 1.0, is_fixed=True))
        else:
            terms += [Term(name, ONE, is_kept=True), *_weighted(name, signals, on_states)]
        terms += _weighted(name, list(map(candidate.signal, taps)), on_inputs)
    candidate = candidate.with_terms(terms)
    return replace(
        candidate, noise=states.loosened(candidate, data, dict(zip(names, change @ model.states.T, strict=True)))
    )


def in_modes(first: Candidate, model: LinearModel, taps: Sequence[Expr], data: Data) -> Candidate | None:
    """Each real pole is a state, and each pair a state with its slope, in the unit of the output that sees it best."""
    changes, drives, shapes = _modes(model, states.step_of(first, data), first.template.continuous)
    if np.linalg.cond(shapes) > ILL_CONDITIONED:
        return None
    readings, modes = model.C @ shapes, np.linalg.solve(shapes, model.states.T)
    candidate, terms, courses, inputs = first, list[Term](), {}, list(map(first.signal, taps))
    for name in data.states:
        candidate = states.as_output(candidate, name)
    for mode in np.flatnonzero(changes.imag >= 0):
        lead, change = int(np.argmax(np.abs(readings[:, mode]) / data.deviations)), changes[mode]
        # The complex mode z is scaled so that the lead output is its real part. Its slope is then that of change*z.
        scale, leaves = readings[lead, mode] * (2 if change.imag else 1), list[Expr]()
        for factor in (scale, scale * change) if change.imag else (scale,):
            hidden, course = (
                Hidden(Role.SLOPE, leaves[0].name) if leaves else Hidden(Role.MODE, ""),
                (factor * modes[mode]).real,
            )
            candidate, leaf = states.with_state(candidate, hidden, float(np.var(course)), data)
            terms += _weighted(leaf.name, inputs, (factor * drives[mode]).real)
            courses[leaf.name] = course
            leaves.append(leaf)
        if change.imag:
            terms.append(Term(leaves[0].name, leaves[1], 1.0, is_fixed=True))
        weights = [-(abs(change) ** 2), 2 * change.real] if change.imag else [change.real]
        terms += [term._replace(is_kept=True) for term in _weighted(leaves[-1].name, leaves, np.array(weights))]
        shares = readings[:, mode] / (readings[lead, mode] or 1.0)
        on_slope = shares.imag / (change.imag or 1.0)
        for place, name in enumerate(data.states):
            weights = [shares.real[place] - on_slope[place] * change.real, on_slope[place]]
            terms += (
                [Term(name, leaves[0], 1.0, is_fixed=True)]
                if place == lead
                else _weighted(name, leaves, np.array(weights))
            )
    at_once = [first.signal(variable(tap.name, min(tap.shift + 1, 1))) for tap in taps]
    for name, direct in zip(data.states, model.D, strict=True):
        terms += [Term(name, ONE, first.origins[name], is_kept=True), *_weighted(name, at_once, direct)]
    candidate = candidate.with_terms(terms)
    return replace(candidate, noise=states.loosened(candidate, data, courses))


def _weighted(name: str, bodies: Sequence[Expr], weights: Floats) -> list[Term]:
    return [Term(name, body, weight) for body, weight in zip(bodies, weights.tolist(), strict=False) if weight]
