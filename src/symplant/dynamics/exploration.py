"""The symbolic searches: for each plan and each state, a few runs on one-step and on summed increments."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.workers import spread, worker_count
from symplant.dynamics.regressors import Recording, Regressors, order_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.sketch import Term, terms_of
from symplant.dynamics.structure import Plan
from symplant.search import Budget, search

_SEARCH_POINTS = 1_500
_WORK_PER_POINT = 1e-4
_LEAST_WORK = 0.02
_SPANS = (1, 6, 3, 12)
_LEAST_RUNS = 4  # for each state, over all plans
_LEAST_SUMS = 40
_THRIFT = 8  # times the price of size, for the smaller model that each run offers
_PROBES = 200_000  # rows among which rare ones are sought


class Finding(NamedTuple):
    """What one run over all states has found: its best terms, and those of a smaller model."""

    plan: Plan
    best: list[Term]
    thrifty: list[Term]


def explore(plans: Sequence[Plan], settings: Settings, seconds: float | None) -> list[Finding]:
    states = plans[0].recording.states
    per_plan = math.ceil(max(2, _LEAST_RUNS / len(plans)) * math.sqrt(settings.effort))
    jobs = [(plan, run, state) for plan in range(len(plans)) for run in range(per_plan) for state in range(len(states))]
    share = seconds and seconds * min(worker_count(settings.jobs), len(jobs)) / len(jobs)

    def work(job: tuple[int, int, int]) -> tuple[list[Term], list[Term]]:
        plan, run, state = job
        regressors = Regressors(plans[plan].recording, states[state], plans[plan].taps[state])
        return _search(regressors, _SPANS[run % len(_SPANS)], settings, share, (settings.seed, *job))

    found = iter(spread(work, jobs, settings.jobs, "searching"))
    findings = []
    for plan, _, _ in jobs[:: len(states)]:
        best, thrifty = zip(*(next(found) for _ in states), strict=True)
        findings.append(Finding(plans[plan], sum(best, []), sum(thrifty, [])))  # noqa: RUF017
    return findings


def _search(
    regressors: Regressors, span: int, settings: Settings, seconds: float | None, seed: tuple[int, ...]
) -> tuple[list[Term], list[Term]]:
    recording, order = regressors.recording, order_of(regressors.taps)
    while span > 1 and len(recording.rows(order, span)) < _LEAST_SUMS * span * recording.stride / 2:
        span -= 1
    starts = recording.rows(order, span)
    if len(starts) == 0:
        return [], []
    hop = max(1, span * recording.stride // 2)
    starts = starts[seed[-2] % hop :: hop] if len(starts) > hop else starts
    if settings.select != "all":
        starts = informative(recording, starts, _SEARCH_POINTS // span, np.random.default_rng(seed))
    problem = regressors.problem(starts, span, settings.grammar)
    work = math.sqrt(settings.effort) * max(_LEAST_WORK, _WORK_PER_POINT * problem.points.shape[1])
    front, _ = search(problem, None, Budget(math.inf, seconds) if seconds else Budget(work), seed, settings.method)
    thrift = max(_THRIFT, problem.samples / 50)
    thrifty = min(front, key=lambda formula: formula.score + (thrift - 1) * formula.charge)
    return terms_of(front.best, regressors), terms_of(thrifty, regressors)


def informative(recording: Recording, rows: Ints, count: int, random: np.random.Generator) -> Ints:
    """`count` of the rows, in order: half drawn evenly, and half by how unlike the others they are."""
    if len(rows) <= count:
        return rows
    if len(rows) > _PROBES:
        rows = rows[np.sort(random.choice(len(rows), _PROBES, replace=False))]
    rarity = rarities(recording, rows)
    chances = 1 + rarity / rarity.mean()
    return np.sort(rows[np.argpartition(random.exponential(size=len(rows)) / chances, count)[:count]])


def rarities(recording: Recording, rows: Ints) -> Floats:
    """For each row, one over the share of rows that are in its bin of the signal in which it is rarest."""
    signals = np.column_stack([recording.track.values[rows, :-1], recording.changes(rows)])
    low, high = signals.min(axis=0), signals.max(axis=0)
    bins = ((signals - low) / np.maximum(high - low, 1e-300) * 7.999).astype(np.int64)
    return np.max([len(rows) / (np.bincount(column)[column] + 10.0) for column in bins.T], axis=0)
