"""The loop around the symbolic methods: independent runs, of which the best in closed loop go on."""

from dataclasses import dataclass, replace

import numpy as np

from symplant.base import progress
from symplant.base.workers import interrupted, spread
from symplant.control.process import Process
from symplant.control.symbolic.arena import Arena, Guess
from symplant.control.symbolic.bellman import ITERATIONS, Iteration
from symplant.control.symbolic.sharpening import Pairs, close_calls, pooled, sharpening_problem
from symplant.expr import Expr, number

_ITERATING_RUNS, _ITERATIONS, _ITERATION_WORK = 4, 6, 0.05
_SHARPENING_RUNS, _ROUNDS, _SHARPENING_WORK = 2, 7, 0.2
_STEPS_IN_A_ROUND = 4
_APART = 0.5  # the share of the rounds in which runs keep to their own formulas; later all start from the best
_MAX_ACTIONS = 64  # with more, the runs make do with a few of them
_FINALISTS = 6
_MAX_EFFORT_FOR_AXES = 2.0


@dataclass(frozen=True)
class _Run:
    best: Guess
    pairs: tuple[Pairs, ...] = ()
    caution: float = 1.0


def symbolic_value(
    process: Process,
    method: str,
    parameters: int,
    effort: float,
    seed: int,
    jobs: int | None,
    search_method: str = "sngp",
) -> Expr:
    """Later iterates are often worse than earlier ones, so each is tested, and the best of all is returned."""
    arena = Arena(
        process.coarsened() if len(process.actions) > _MAX_ACTIONS else process, parameters, seed, search_method
    )
    # Effort goes in equal parts to more steps and to longer searches.
    stretch = (effort * min(max(1.0, len(process.axes) / 2), _MAX_EFFORT_FOR_AXES)) ** 0.5
    rounds = round(_ROUNDS * stretch)

    def iterate(run: int) -> Guess:
        return _iterate(arena, ITERATIONS[method], stretch, np.random.default_rng([seed, 0, run]))

    def sharpen(job: tuple[int, int, _Run]) -> _Run:
        stage, index, run = job
        return _sharpen(arena, run, stretch, np.random.default_rng([seed, stage, index]))

    with progress.bar("symbolic value function", 1 + rounds) as advance:
        found = _ranked(spread(iterate, range(_ITERATING_RUNS), jobs))
        runs = [_Run(found[index % len(found)]) for index in range(_SHARPENING_RUNS)]
        for stage in range(1, rounds + 1):
            advance()
            if stage > _APART * rounds + 1:
                runs = [max(runs, key=lambda run: run.best.score)] * len(runs)
            runs = spread(sharpen, [(stage, index, run) for index, run in enumerate(runs)], jobs)
            found += [run.best for run in runs]
    finalists = _ranked(found)[:_FINALISTS]
    if interrupted():
        return finalists[0].formula
    # The leaders owe some of their lead to luck with the starts, so the last test has other and more of them.
    final = Arena(process, parameters, seed, is_thorough=True)
    return _ranked(spread(final.tested, finalists, jobs))[0].formula


def _iterate(arena: Arena, iteration: Iteration, stretch: float, random: np.random.Generator) -> Guess:
    best = guess = Guess(number(0))
    for _ in range(max(2, round(_ITERATIONS * stretch))):
        if interrupted():
            break
        guess = arena.tested(iteration(arena, guess, _ITERATION_WORK * stretch, random))
        best = _ranked([guess, best])[0]
    return best


def _sharpen(arena: Arena, run: _Run, stretch: float, random: np.random.Generator) -> _Run:
    """Steps go on from a worse formula too, since its mistakes show which pairs are missing."""
    best, guess, pairs = run.best, run.best, run.pairs
    for _ in range(_STEPS_IN_A_ROUND):
        if interrupted():
            break
        visits = arena.visits(guess.formula, random)
        pairs = (pooled([*pairs, close_calls(arena, guess, best, visits, random)]),)
        problem = sharpening_problem(arena, guess, best, pairs[0], visits, run.caution, random)
        if problem is None:
            break
        guess = arena.tested(arena.fit(problem, guess, _SHARPENING_WORK * stretch, random))
        best = _ranked([best, guess])[0]
    return replace(
        run, best=best, pairs=pairs, caution=2 * run.caution if best is run.best else max(1.0, run.caution / 2)
    )


def _ranked(guesses: list[Guess]) -> list[Guess]:
    """Each different formula once, the best first."""
    return sorted({guess.formula: guess for guess in guesses}.values(), key=lambda guess: -guess.score)
