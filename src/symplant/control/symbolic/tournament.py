"""The loop around the symbolic methods: independent runs, of which the best in closed loop go on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base import progress
from symplant.base.workers import interrupted, spread
from symplant.control.process import Process
from symplant.control.symbolic.arena import Arena
from symplant.control.symbolic.bellman import ITERATIONS, Iteration
from symplant.control.symbolic.fitting import Fitter, Guess
from symplant.control.symbolic.sharpening import Pairs, Sharpener
from symplant.control.symbolic.teachers import MOST_GRID_AXES, Teacher, formula_teacher, grid_teacher
from symplant.expr import Expr


class _Step(NamedTuple):
    work: float  # of the search
    rows: int
    runs: int  # times the usual closed-loop runs, on which the pairs lie


_ITERATING_RUNS, _ITERATIONS, _ITERATION_WORK = 4, 5, 0.04
_SHARPENING_RUNS, _ROUNDS = 2, 6
# The search tries most terms on few rows. Tuning on many then takes out the noise that this leaves.
_ROUND = (*[_Step(0.12, 600, 1)] * 3, _Step(0.0, 3000, 2))
_APART = 0.5  # the share of the rounds in which runs keep to their own formulas; later all start from the best
_MAX_ACTIONS = 64  # with more, the runs make do with a few of them
_FINALISTS = 4
_QUICK_TEST_RUNS, _FINAL_TEST_RUNS = 80, 800
_STRETCH_WITHOUT_A_GRID = 1.7


class _Run(NamedTuple):
    last: Guess
    best: Guess
    pairs: tuple[Pairs, ...] = ()


def symbolic_value(process: Process, method: str, fitter: Fitter, effort: float, seed: int, jobs: int | None) -> Expr:
    """Later iterates are often worse than earlier ones, so they are tested, and the best of all is returned."""
    arena = Arena(process.coarsened() if len(process.actions) > _MAX_ACTIONS else process, seed)
    # Effort goes in equal parts to more steps and to longer searches.
    stretch = effort**0.5 * (_STRETCH_WITHOUT_A_GRID if len(process.axes) > MOST_GRID_AXES else 1)
    rounds, quick = round(_ROUNDS * stretch), replace(arena, test_runs=_QUICK_TEST_RUNS)

    def iterate(run: int) -> Guess:
        random = np.random.default_rng([seed, 0, run])
        return _tested(arena, _iterate(quick, fitter, ITERATIONS[method], stretch, random))

    def sharpen(job: tuple[int, int, _Run, Teacher | None]) -> _Run:
        stage, index, run, grid = job
        teacher, random = grid or formula_teacher(arena, run.best), np.random.default_rng([seed, stage, index])
        return _sharpen(Sharpener(arena, fitter, teacher, random), run, stretch)

    with progress.bar("symbolic value function", 1 + rounds) as advance:
        found = _ranked(spread(iterate, range(_ITERATING_RUNS), jobs))
        runs = [_Run(guess, guess) for guess in found[:_SHARPENING_RUNS]]
        with progress.hidden():
            grid = grid_teacher(arena.process, jobs) if rounds else None
        for stage in range(1, rounds + 1):
            advance()
            if stage > _APART * rounds:
                leader = max(runs, key=lambda run: run.best.score)
                runs = [leader._replace(last=leader.best)] * len(runs)
            runs = spread(sharpen, [(stage, index, run, grid) for index, run in enumerate(runs)], jobs)
            found += [run.last for run in runs]
    finalists = _ranked(found)[:_FINALISTS]
    if not interrupted():
        # The leaders owe some of their lead to luck with the starts, so the last test has other and more of them.
        final = Arena(process, seed, _FINAL_TEST_RUNS, is_thorough=True)
        finalists = _ranked(spread(lambda guess: _tested(final, guess), finalists, jobs))
    return fitter.expression(finalists[0])


def _iterate(arena: Arena, fitter: Fitter, iteration: Iteration, stretch: float, random: np.random.Generator) -> Guess:
    best = guess = fitter.zero
    for _ in range(max(2, round(_ITERATIONS * stretch))):
        if interrupted():
            break
        guess = _tested(arena, iteration(arena, fitter, guess, _ITERATION_WORK * stretch, random))
        best = _ranked([guess, best])[0]
    return best


def _sharpen(sharpener: Sharpener, run: _Run, stretch: float) -> _Run:
    """One round. It goes on from a worse formula too, since its mistakes show which pairs are missing."""
    arena, random = sharpener.arena, sharpener.random
    guess, pairs = run.last, run.pairs
    for step in _ROUND:
        if interrupted():
            return run
        visits = arena.visits(guess.program, random, step.runs)
        pairs = (sharpener.with_close_calls(pairs, guess, visits),)
        if (problem := sharpener.problem(guess, pairs[0], visits, step.rows)) is None:
            break
        guess = sharpener.fitter.fit(problem, guess, step.work * stretch, random)
    guess = _tested(arena, guess)
    return _Run(guess, _ranked([run.best, guess])[0], pairs)


def _tested(arena: Arena, guess: Guess) -> Guess:
    return replace(guess, score=arena.score(guess.program))


def _ranked(guesses: list[Guess]) -> list[Guess]:
    """Each once, the best first."""
    return sorted(dict.fromkeys(guesses), key=lambda guess: -guess.score)
