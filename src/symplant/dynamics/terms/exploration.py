"""The symbolic searches: for each plan and each state, a few runs on one-step and on summed increments."""

import math
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import distribute, spread, worker_count
from symplant.dynamics.data.rarity import favouring_rare, rarities
from symplant.dynamics.data.recording import order_of
from symplant.dynamics.data.regressors import Legend, Regressors
from symplant.dynamics.data.structure import Plan
from symplant.dynamics.multistep.sketch import Limit, Sketch, Term, terms_of
from symplant.dynamics.settings import Settings
from symplant.dynamics.terms.stops import end_stops, with_pressed_stops
from symplant.priors.steering import SteeredTrial
from symplant.search import Budget, Grammar
from symplant.selection.loop import Trial

_SEARCH_POINTS = 1_500
_WORK_PER_POINT = 8e-5
_LEAST_WORK = 0.02
_LEAST_RUNS = 6  # for each state, over all plans
_LEAST_SUMS = 40
_THRIFT = 8  # times the price of size, for the smaller model that each run offers
_PLAIN_FUNCTIONS, _PLAIN_DEPTH, _PLAIN_WORK = ("mul", "square", "cube"), 3, 0.3


class Kind(NamedTuple):
    """Runs differ in kind, since which suits a log shows only when their findings are simulated."""

    span: int  # steps summed in each row
    is_plain: bool  # short products only
    sees_slow_levels: bool


_KINDS = (
    *(Kind(3, True, False), Kind(1, False, True), Kind(6, False, False)),
    *(Kind(3, False, True), Kind(12, False, True), Kind(1, False, False)),
)


class Finding(NamedTuple):
    """What one run over all states has found: its best equations, and smaller ones."""

    plan: Plan
    best: Sketch
    thrifty: Sketch


class _Errand(NamedTuple):
    """One run for one equation, with all that another machine needs to make it."""

    trial: Trial | SteeredTrial
    legend: Legend

    def run(self) -> tuple[list[Term], list[Term]]:
        """The best terms, and those of a smaller model."""
        front, thrift = self.trial.run(), max(_THRIFT, self.trial.problem.samples / 50)
        thrifty = min(front, key=lambda formula: formula.score + (thrift - 1) * formula.charge)
        return terms_of(front.best, self.legend), terms_of(thrifty, self.legend)


def explore(plans: Sequence[Plan], settings: Settings, seconds: float | None, slow: Collection[str]) -> list[Finding]:
    """`slow` names the states that drift rather than swing, whose levels some runs go without."""
    states = plans[0].recording.states
    per_plan = max(2, math.ceil(max(3, _LEAST_RUNS / len(plans)) * math.sqrt(settings.effort)))
    runs = [(plan, run) for plan in range(len(plans)) for run in range(per_plan)]
    jobs = [(plan, run, state) for plan, run in runs for state in range(len(states))]
    share = seconds and seconds * min(worker_count(settings.jobs), len(jobs)) / len(jobs)
    limits, rarity = end_stops(plans[0].recording), rarities(plans[0].recording)

    def posed(job: tuple[int, int, int]) -> _Errand | None:
        plan, run, state = job
        kind = _KINDS[run % len(_KINDS)]
        hidden = frozenset(() if kind.sees_slow_levels else slow)
        regressors = Regressors(plans[plan].recording, states[state], plans[plan].taps[state], hidden)
        own_limits = [limit for limit in limits if limit.state == state]
        trial = _trial(regressors, kind, own_limits, rarity, settings, share, (settings.seed, *job))
        return trial and _Errand(trial, regressors.legend)

    def sketch_of(plan: Plan, equations: Sequence[list[Term]]) -> Sketch:
        sketch = Sketch(plan.recording.frame(), tuple(chain(*equations)), limits)
        return with_pressed_stops(sketch if settings.guide is None else settings.guide.whole(sketch), plan.recording)

    errands = spread(posed, jobs, settings.jobs)
    outcomes = iter(distribute(_Errand.run, list(filter(None, errands)), settings.jobs, "searching"))
    found = (next(outcomes) if errand else ([], []) for errand in errands)
    findings = []
    for plan, _ in runs:
        best, thrifty = zip(*(next(found) for _ in states), strict=True)
        findings.append(Finding(plans[plan], sketch_of(plans[plan], best), sketch_of(plans[plan], thrifty)))
    return findings


def _trial(
    regressors: Regressors,
    kind: Kind,
    limits: list[Limit],
    rarity: Floats,
    settings: Settings,
    seconds: float | None,
    seed: tuple[int, ...],
) -> Trial | SteeredTrial | None:
    if (guide := settings.guide) is not None:
        if guide.is_complete(regressors.state):
            return None
        regressors = guide.remainder(regressors)
    recording, order, span = regressors.recording, order_of(regressors.taps), kind.span
    while len(starts := recording.rows(order, span)) < _LEAST_SUMS * span * recording.stride / 2 and span > 1:
        span //= 2
    for limit in limits:
        # A step that ends at a stop does not show how far the state would have gone.
        later = recording.track.states[starts[:, None] + recording.stride * np.arange(1, span + 1), limit.state]
        starts = starts[(later != limit.level).all(axis=1)]
    if len(starts) == 0 or not regressors.features:
        return None
    starts = starts[:: max(1, span * recording.stride // 2)]
    if settings.select != "all":
        starts = starts[favouring_rare(rarity[starts], _SEARCH_POINTS // span, np.random.default_rng(seed))]
    grammar = settings.grammar
    if kind.is_plain:
        plain = (*_PLAIN_FUNCTIONS, *("sin", "cos") * bool(regressors.angles))
        functions = tuple(name for name in grammar.functions if name in plain) or grammar.functions
        grammar = Grammar(functions, grammar.terms, min(grammar.depth, _PLAIN_DEPTH))
    problem = regressors.problem(starts, span, grammar)
    work = math.sqrt(settings.effort) * max(_LEAST_WORK, _WORK_PER_POINT * problem.points.shape[1])
    budget = Budget(math.inf, seconds) if seconds else Budget(work * (_PLAIN_WORK if kind.is_plain else 1))
    if guide is not None and regressors.state in guide.knowledge.states:
        return SteeredTrial(problem, guide.steering(regressors), budget, seed, settings.method)
    return Trial(problem, budget, seed, settings.method)
