"""Linear state-space models by subspace identification, written as real modes that the estimator can refine.

The method is predictor-based (Chiuso, 2007), and so holds under feedback too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import solved
from symplant.expr import Expr, variable
from symplant.identification.candidate import ONE, Candidate, Term, slot
from symplant.identification.hidden import as_output, new_name, step_of, with_state
from symplant.identification.problem import ROUGH, Fit, Problem

_LONGEST_PAST = 30  # rows
_SAMPLED_ROWS = 4_000
MOST_STATES = 12
_LEAST_GAIN = 0.02  # of the variance of the innovations, for which a higher order is estimated
_FAST_POLE = 0.3


class LinearModel(NamedTuple):
    """`next(x) = A x + B u` and `y = C x + D u`, about the means of the signals."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    states: Floats  # (rows, order), as they were estimated
    error_level: float  # the logarithm of the variance of its innovations, in the mean over the outputs


class Subspace:
    """The singular vectors of what the past says about the future. Each order takes the first so many as its states."""

    def __init__(self, data: Data, is_direct: list[bool]):
        past = min(_LONGEST_PAST, len(data) // (8 * len(data.names)))
        rows = data.rows_with(past + 1)
        rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
        self.strengths = np.zeros(0)
        if past < 2 or len(rows) < 3 * past * len(data.names):
            return
        self._units, count = np.maximum(np.nanstd(data.values[:, :-1], axis=0), 1e-150), len(data.states)
        table = np.nan_to_num((data.values[:, :-1] - np.nanmean(data.values[:, :-1], axis=0)) / self._units)
        before, after = (np.hstack([table[own - lag] for lag in range(past, 0, -1)]) for own in (rows, rows + 1))
        self._outputs, self._inputs, self._is_direct = table[rows, :count], table[rows, count:], is_direct
        markov = _regression(np.hstack([before, self._inputs[:, is_direct]]), self._outputs)[:, : before.shape[1]]
        width = table.shape[1]
        future = np.vstack(
            [
                np.pad(markov[:, : markov.shape[1] - ahead * width], ((0, 0), (ahead * width, 0)))
                for ahead in range(past)
            ]
        )
        directions, self.strengths, _ = np.linalg.svd(future @ before.T, full_matrices=False)
        projection = directions[:, :MOST_STATES].T @ future
        self._states, self._later = before @ projection.T, after @ projection.T
        self.strengths = self.strengths[:MOST_STATES][self.strengths[:MOST_STATES] > 1e-7 * self.strengths[0]]

    def model(self, order: int) -> LinearModel:
        states, inputs, count = self._states[:, :order], self._inputs, self._outputs.shape[1]
        reading = _regression(np.hstack([states, inputs[:, self._is_direct]]), self._outputs)
        direct = np.zeros((count, inputs.shape[1]))
        direct[:, self._is_direct] = reading[:, order:]
        innovations = self._outputs - states @ reading[:, :order].T - inputs @ direct.T
        motion = _regression(np.hstack([states, inputs, innovations]), self._later[:, :order])
        outer, inner = self._units[:count, None], self._units[count:]
        return LinearModel(
            motion[:, :order],
            motion[:, order : order + len(inner)] / inner,
            outer * reading[:, :order],
            outer * direct / inner,
            states,
            float(np.mean(np.log(np.mean(innovations**2, axis=0) + 1e-12))),
        )


def best_modes(problem: Problem, first: Candidate, order: int | None) -> Fit | None:
    """The linear model of this order, or else of the order that predicts best."""
    data, criterion, fits, level = problem.data, problem.likelihood.cautious(False), [], np.inf
    subspace = Subspace(data, [problem.loops[name].acts_at_once for name in data.inputs])
    for own in range(order or 1, min(order or MOST_STATES, len(subspace.strengths)) + 1):
        model = subspace.model(own)
        if model.error_level > level - _LEAST_GAIN or problem.deadline.is_past():
            continue
        start = as_modes(first, model, data, order is not None)
        if start is not None and (fit := problem.fit(start, problem.likelihood, ROUGH)) is not None:
            fits.append(fit)
            level = model.error_level
    return min(fits, key=lambda fit: problem.score(fit, criterion), default=None)


def poles_of(fit: Fit) -> np.ndarray:
    """Of a linear model, as those of differential equations."""
    transition = fit.predictions.tracking.transitions(np.flatnonzero(fit.estimate.data.follows[1:])[:1])[0]
    return np.log(np.linalg.eigvals(transition).astype(complex)) / fit.estimate.data.dt


def _regression(regressors: Floats, targets: Floats) -> Floats:
    gram = regressors.T @ regressors
    return solved(gram * (1 + 1e-10 * np.eye(len(gram))), regressors.T @ targets).T


def as_modes(start: Candidate, model: LinearModel, data: Data, is_demanded: bool) -> Candidate | None:
    """Each real pole is a state, and each pair a state with its rate.

    The output that sees a mode best has it at weight 1. A real pole at or below zero belongs to no differential
    equation. The result is then None, unless this order is demanded: a fast pole takes its place.
    """
    continuous, step = start.template.continuous, step_of(start, data)
    poles, vectors = np.linalg.eig(model.A)
    is_alternating = continuous & (poles.imag == 0) & (poles.real <= 0.02)
    if (is_alternating.any() and not is_demanded) or np.linalg.cond(vectors) > 1e8:
        return None
    poles = np.where(is_alternating, _FAST_POLE, poles)
    changes = np.log(poles.astype(complex)) / step if continuous else poles - 1
    drives = (
        np.linalg.solve(vectors, model.B)
        * np.divide(changes, poles - 1, out=np.ones(len(poles), complex) / step, where=poles != 1)[:, None]
    )
    readings, courses = model.C @ vectors, np.linalg.solve(vectors, model.states.T)
    means = np.array([start.noise.usual[name] for name in data.inputs])
    inputs = [next(leaf for leaf in start.offered[data.states[0]] if leaf.name == name) for name in data.inputs]
    candidate, terms, offsets = (
        start,
        list[Term](),
        np.array([start.noise.usual[name] for name in data.states]) - model.D @ means,
    )
    for name in data.states:
        candidate = as_output(candidate, name)
    offered: dict[str, tuple[Expr, ...]] = {}
    for mode in np.flatnonzero(poles.imag >= 0):
        lead = int(np.argmax(np.abs(readings[:, mode]) / np.nanstd(data.measured, axis=0).clip(1e-150)))
        # The complex mode z is scaled so that the lead output is its real part. Its rate is then that of change*z.
        is_pair, change = poles[mode].imag > 0, changes[mode]
        scale = readings[lead, mode] * (1 + is_pair)
        factors = np.array([1, change][: 1 + is_pair])
        level = -(drives[mode] @ means) * scale / change if change else 0.0
        names = [new_name(candidate, "", "mode")]
        names += [f"{names[0]}_rate"] * int(is_pair)
        for name, factor in zip(names, factors, strict=True):
            candidate = with_state(
                candidate,
                name,
                slot(name),
                4 * float(np.var((factor * scale * courses[mode]).real)),
                step,
                float((factor * level).real),
            )
            terms += [
                Term(name, leaf, float(weight))
                for leaf, weight in zip(inputs, (factor * scale * drives[mode]).real, strict=True)
            ]
        leaves = list(map(variable, names))
        if is_pair:
            terms += [
                Term(names[0], leaves[1], 1.0, is_fixed=True),
                Term(names[1], leaves[0], -(abs(change) ** 2), is_kept=True),
                Term(names[1], leaves[1], 2 * change.real),
            ]
        else:
            terms.append(Term(names[0], leaves[0], float(change.real)))
        shares = readings[:, mode] / readings[lead, mode]
        on_rate = shares.imag / change.imag if is_pair else 0 * shares.real
        for place, name in enumerate(data.states):
            weights = [shares.real[place] - on_rate[place] * change.real, on_rate[place]]
            terms += (
                [Term(name, leaves[0], 1.0, is_fixed=True)]
                if place == lead
                else [Term(name, leaf, float(own)) for leaf, own in zip(leaves, weights, strict=False)]
            )
        offsets -= (shares * level).real
        offered |= dict.fromkeys(names, (*leaves, *inputs))
    for name, offset, row in zip(data.states, offsets.tolist(), model.D.tolist(), strict=True):
        terms += [
            Term(name, ONE, offset),
            *(Term(name, leaf, own) for leaf, own in zip(inputs, row, strict=True) if own),
        ]
    direct = [leaf for leaf, column in zip(inputs, model.D.T, strict=True) if column.any()]
    offered |= dict.fromkeys(data.states, (*map(variable, candidate.template.hidden), *direct))
    sensor = {name: max(start.noise.sensor[name] * 1e-2, 1e-6 * start.noise.start[name]) for name in data.states}
    return replace(
        candidate, terms=tuple(terms), offered=offered, noise=replace(candidate.noise, sensor=sensor), is_linear=True
    )
