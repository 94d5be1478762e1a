"""The symbolic search proposes terms, from states that the filter has smoothed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.workers import distribute, worker_count
from symplant.estimation.optimiser import Estimate
from symplant.estimation.smoothing import pushes_of, smoothed_states
from symplant.estimation.terms import points_of, sampled
from symplant.expr import Expr, variable
from symplant.expr.program import Program
from symplant.identification.candidate import ONE, Candidate, Term, slot
from symplant.identification.cleaning.excerpts import favouring_rare
from symplant.identification.library import terms_of
from symplant.identification.problem import Fit, Problem
from symplant.identification.settings import Settings
from symplant.identification.weak_form import WeakForm
from symplant.priors.algebra import without_point_switches
from symplant.priors.penalty_rows import PenalisedTrial, PenaltyRows
from symplant.priors.subjects import Subject
from symplant.search import Budget, Formula
from symplant.search import Problem as Regression
from symplant.selection.loop import Trial

_POINTS = 600  # more add little to the choice of terms
_WORK, _RUNS = 0.05, 2  # for each equation, at an effort of 1
_LEEWAY = 0.1  # of the variance of a state's step: the disturbance that lets a smoothed state leave the present model
_THRIFTS = (1, 10, 60)  # times the search's own price of size, since errors of smoothed states are far from independent


class Samples(NamedTuple):
    """What each slot would have to be at some rows, for the equations to follow the smoothed states."""

    leaves: tuple[Expr, ...]
    points: Floats  # (leaves, rows)
    targets: dict[str, Floats]  # NaN where the slot has no say, as at an end stop

    def evaluate(self, expressions: Sequence[Expr]) -> Floats:
        with np.errstate(all="ignore"):
            return Program.compile(expressions, self.leaves)(self.points)


def smoother(problem: Problem, fit: Fit) -> Estimate:
    """With enough disturbance for the states to follow the log where the present equations do not."""
    candidate, system, noise = fit.candidate, fit.estimate.system, fit.estimate.noise
    span, process = problem.data.dt if system.continuous else 1.0, {}
    for name, course in fit.courses.items():
        leeway = _LEEWAY * float(np.var(np.diff(course)[problem.data.follows[1:]])) / span
        process[name] = max(noise.process[name], leeway * bool(candidate.offered.get(name)))
    return (
        problem.as_it_is(replace(candidate, noise=replace(noise, process=process)), problem.likelihood) or fit
    ).estimate


def weak_form(problem: Problem, fit: Fit) -> WeakForm:
    found = smoother(problem, fit)
    courses = dict(zip(found.system.dynamic, smoothed_states(found).T, strict=False))
    return WeakForm(problem.data, courses, found.noise.sensor, found.system.continuous)


def smoothed_samples(problem: Problem, fit: Fit, rows: Ints | None = None) -> Samples:
    """At the steps after these rows, or at all that count."""
    candidate, found = fit.candidate, smoother(problem, fit)
    system, noise, states, pushes = found.system.sampled, found.noise, smoothed_states(found), pushes_of(found)
    rows = np.flatnonzero(fit.predictions.is_scored.any(axis=1)) - 1 if rows is None else rows
    if system.continuous and not system.outputs:
        states = (states + np.roll(states, -1, axis=0)) / 2
    offered = (leaf for leaves in candidate.offered.values() for leaf in leaves)
    in_slots = sampled(found.filter, list(candidate.sums.values())).variables()
    known = (*system.state_vector, *map(variable, system.inputs), *system.variables(), *in_slots)
    leaves = tuple(dict.fromkeys([*known, *offered, *(variable(each.name) for each in system.parameters)]))
    samples = Samples(leaves, points_of(found.filter, leaves, states)[:, rows], {})
    for name in (name for name in candidate.offered if name in candidate.slots):
        (signal, gain), *others = candidate.column(Term(name, ONE)).gains or [("", ONE)]
        if others or not signal:
            continue
        present, side, say = samples.evaluate(
            sampled(found.filter, [candidate.sums[slot(name)], system[signal], gain]).args
        )
        if signal in system.outputs:
            missing = problem.data.measured[rows, system.states.index(signal)] - side
        else:
            missing = noise.process[signal] * pushes[signal][rows]
        samples.targets[name] = (
            present + missing / np.where(np.abs(say) > 0.6 * np.median(np.abs(say[say != 0])), say, np.nan)
            if say.any()
            else np.full(len(rows), np.nan)
        )
    return samples


class _Run(NamedTuple):
    """One run for one slot, with all that another machine needs to make it."""

    trial: Trial | PenalisedTrial
    slot: str
    features: list[Expr]

    def run(self) -> list[list[Term]]:
        """Its best formulas at rising prices."""
        front = self.trial.run()
        picks = (min(front, key=lambda own: own.score + (thrift - 1) * own.charge) for thrift in _THRIFTS)
        return [
            formula_terms(formula, self.slot, self.features) for formula in {id(own): own for own in picks}.values()
        ]


def formula_terms(formula: Formula, slot: str, features: Sequence[Expr]) -> list[Term]:
    # Variables stand in for the features, so that simplifying does not take those apart.
    stand_ins = [feature if feature.is_variable else variable(f"{feature} ") for feature in features]
    weighted = terms_of(without_point_switches(formula.expression(stand_ins)))
    found = [
        Term(slot, body.substitute(dict(zip(stand_ins, features, strict=True))), weight) for weight, body in weighted
    ]
    return [
        term
        for term in found
        if all(abs(node.value) < 1e100 for node in term.body.nodes()) and abs(term.weight) < 1e100
    ]


def searched(
    problem: Problem, fit: Fit, samples: Samples, slots: Sequence[str], settings: Settings
) -> dict[str, list[list[Term]]]:
    """For each of these slots, formulas that could take its place."""
    candidate, library, runs = fit.candidate, problem.library, []
    count = math.ceil(_RUNS * math.sqrt(settings.effort))
    share = problem.deadline.seconds_left / 2 * min(worker_count(settings.jobs) / max(count * len(slots), 1), 1)
    budget = Budget(math.inf, share) if settings.seconds else Budget(_WORK * settings.effort * _RUNS / count)
    for place, name in enumerate(slots):
        features = library.features(candidate.offered[name])
        points, target = samples.evaluate(features), samples.targets[name]
        usable = np.flatnonzero(np.isfinite(points).all(axis=0) & np.isfinite(target))
        angles = tuple(index for index, feature in enumerate(features) if library.is_angle(feature))
        for run in range(count * (len(usable) > 2 and bool(features))):
            seed = (settings.seed, place, run)
            most = len(usable) if settings.select == "all" else _POINTS
            rows = usable[favouring_rare(np.vstack([points, target])[:, usable], most, np.random.default_rng(seed))]
            regression = Regression.regression(points[:, rows], target[rows], None, library.grammar, angles)
            penalties = penalty_rows_of(problem, candidate, name, features)
            trial = (
                PenalisedTrial(regression, penalties, budget, seed, settings.method)
                if penalties
                else Trial(regression, budget, seed, settings.method)
            )
            runs.append(_Run(trial, name, features))
    found: dict[str, list[list[Term]]] = {name: [] for name in slots}
    for run_, formulas in zip(runs, distribute(_Run.run, runs, settings.jobs), strict=True):
        found[run_.slot] += [own for own in formulas if len(library.allowed(term.body for term in own)) == len(own)]
    return found


def proposed(problem: Problem, fit: Fit, settings: Settings) -> tuple[list[Candidate], list[Term]]:
    """Candidates in which a slot has a formula of the symbolic search, and the terms of all its formulas.

    An equation that explains the log is searched only if it looks like a series for something shorter.
    """
    candidate = fit.candidate
    is_settled = fit.is_adequate and fit.is_outlier.mean() <= 1e-3 and settings.effort <= 1 and not settings.seconds
    slots = [
        name
        for name, leaves in candidate.offered.items()
        if leaves and name not in candidate.menus and (candidate.is_series(name) or not is_settled)
    ]
    if not slots or problem.deadline.is_past():
        return [], []
    samples = smoothed_samples(problem, fit)
    formulas = searched(problem, fit, samples, [name for name in slots if name in samples.targets], settings)
    starts = []
    for name, found in formulas.items():
        kept = candidate.with_terms(
            term for term in candidate.terms if term.slot != name or term.is_kept or term.is_fixed
        )
        starts += [
            kept.with_new_terms(formula).pruned()
            for formula in found
            if not any(term.is_fixed for term in candidate.in_slot(name))
        ]
    return starts, [term for found in formulas.values() for formula in found for term in formula]


def penalty_rows_of(problem: Problem, candidate: Candidate, name: str, features: Sequence[Expr]) -> PenaltyRows | None:
    """The priors as rows of the search, where they speak of this slot's own equation and of signals alone."""
    template = candidate.template
    subject = Subject.of_state("rate" if template.continuous else "next", name)
    if subject not in problem.priors.subjects or template.hidden:
        return None
    known = candidate.with_terms(term for term in candidate.terms if term.slot != name).system.numeric.change(name)
    constraints = problem.priors.constraint_set(subject, [*candidate.offered[name], *known.variables()])
    return PenaltyRows(constraints, Program.compile(features, constraints.leaves), constraints.function(known))
