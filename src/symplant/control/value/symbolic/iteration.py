"""The loop around the symbolic methods: independent runs, of which the best in closed loop go on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base import progress
from symplant.base.workers import interrupted, spread
from symplant.control.value.process import Process
from symplant.control.value.symbolic.advantages import Pairs, with_close_calls
from symplant.control.value.symbolic.bellman import BACKUP_STEPS, Bellman
from symplant.control.value.symbolic.fitting import Fitter, Iterate
from symplant.control.value.symbolic.policy_evaluation import PolicyEvaluation
from symplant.expr import Expr


class _Step(NamedTuple):
    work: float  # of the search
    rows: int
    runs: int  # times the usual closed-loop runs, on which the pairs lie


_LEVEL_RUNS, _LEVEL_ITERATIONS, _LEVEL_WORK = 4, 8, 0.07
_ADVANTAGE_RUNS, _ROUNDS = 2, 14
# The search tries most terms on few rows. Tuning on many then takes out the noise that this leaves.
_ROUND = (*[_Step(0.2, 900, 2)] * 2, _Step(0.0, 4000, 3))
_PAIRS = 1200  # that are backed up in each step
_APART = 0.5  # the share of the rounds in which runs keep to their own formulas; later all start from the best
_MAX_ACTIONS = 64  # with more, the runs make do with a few of them
_FINALISTS = 4
_QUICK_TEST_RUNS, _FINAL_TEST_RUNS = 80, 800


class _Run(NamedTuple):
    last: Iterate
    best: Iterate
    pairs: tuple[Pairs, ...] = ()


def symbolic_value(process: Process, method: str, fitter: Fitter, effort: float, seed: int, jobs: int | None) -> Expr:
    """Later iterates are often worse than earlier ones, so they are tested, and the best of all is returned."""
    evaluation = PolicyEvaluation(process.coarsened() if len(process.actions) > _MAX_ACTIONS else process, seed)
    # Effort goes in equal parts to more iterations and to longer ones.
    stretch = effort**0.5
    rounds, quick = round(_ROUNDS * stretch), replace(evaluation, test_runs=_QUICK_TEST_RUNS)

    def on_levels(run: int) -> Iterate:
        return _tested(
            evaluation, _on_levels(Bellman(method, quick, fitter, np.random.default_rng([seed, 0, run])), stretch)
        )

    def on_advantages(job: tuple[int, int, _Run]) -> _Run:
        stage, index, run = job
        return _on_advantages(
            Bellman(method, evaluation, fitter, np.random.default_rng([seed, stage, index])), run, stretch
        )

    with progress.bar("symbolic value function", 1 + rounds) as advance:
        found = _ranked(spread(on_levels, range(_LEVEL_RUNS), jobs))
        runs = [_Run(own, own) for own in found[:_ADVANTAGE_RUNS]]
        for stage in range(1, rounds + 1):
            advance()
            if stage > _APART * rounds:
                leader = max(runs, key=lambda run: run.best.score)
                runs = [leader._replace(last=leader.best)] * len(runs)
            runs = spread(on_advantages, [(stage, index, run) for index, run in enumerate(runs)], jobs)
            found += [run.last for run in runs]
    finalists = _ranked(found)[:_FINALISTS]
    if not interrupted():
        # The leaders owe some of their lead to luck with the starts, so the last test has other and more of them.
        final = PolicyEvaluation(process, seed, _FINAL_TEST_RUNS, is_thorough=True)
        finalists = _ranked(spread(lambda own: _tested(final, own), finalists, jobs))
    return fitter.expression(finalists[0])


def _on_levels(bellman: Bellman, stretch: float) -> Iterate:
    best = last = bellman.fitter.zero
    for _ in range(max(2, round(_LEVEL_ITERATIONS * stretch))):
        if interrupted():
            break
        last = _tested(bellman.evaluation, bellman.on_levels(last, _LEVEL_WORK * stretch))
        best = _ranked([last, best])[0]
    return best


def _on_advantages(bellman: Bellman, run: _Run, stretch: float) -> _Run:
    """One round. It goes on from a worse formula too, since its mistakes show which pairs are missing."""
    evaluation, random, last, pairs = bellman.evaluation, bellman.random, run.last, run.pairs
    count, steps = round(_PAIRS * min(max(stretch, 0.3), 2)), round(BACKUP_STEPS * evaluation.span)
    for step in _ROUND:
        if interrupted():
            return run
        visits = evaluation.visits(last.program, random, step.runs)
        pairs = (with_close_calls(evaluation, pairs, last, run.best, visits, count, steps, random),)
        last = bellman.on_advantages(last, run.best, pairs[0], visits, step.rows, step.work * stretch)
    last = _tested(evaluation, last)
    return _Run(last, _ranked([run.best, last])[0], pairs)


def _tested(evaluation: PolicyEvaluation, iterate: Iterate) -> Iterate:
    return replace(iterate, score=evaluation.score(iterate.program))


def _ranked(iterates: list[Iterate]) -> list[Iterate]:
    """Each once, the best first."""
    return sorted(dict.fromkeys(iterates), key=lambda iterate: -iterate.score)
