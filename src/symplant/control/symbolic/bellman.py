"""One iteration of each of the three symbolic methods.

Each looks several greedy steps ahead where the textbook looks one. The optimal value function satisfies both
forms, but the longer one carries the reward further in an iteration and leans less on the formula's errors.
"""

from collections.abc import Callable

import numpy as np

from symplant.base.arrays import Floats
from symplant.control.symbolic.arena import Arena
from symplant.control.symbolic.fitting import Fitter, Guess, weights_of
from symplant.search import Problem

Iteration = Callable[[Arena, Fitter, Guess, float, np.random.Generator], Guess]

_SAMPLES = 200  # for each axis
_MAX_SAMPLES = 1500
_VALUE_STEPS, _RESIDUAL_STEPS = 0.3, 0.6  # as shares of the discount's span
_DIRECT_SLICES = 3


def value_iteration(arena: Arena, fitter: Fitter, guess: Guess, work: float, random: np.random.Generator) -> Guess:
    """Fit a formula to the targets `max(reward + discount * V(successor))` of the last one."""
    states = _samples(arena, guess, random)
    targets = arena.backup(guess.program, states, round(_VALUE_STEPS * arena.span))
    return fitter.fit(fitter.regression(states, targets), guess, work, random)


def policy_iteration(arena: Arena, fitter: Fitter, guess: Guess, work: float, random: np.random.Generator) -> Guess:
    """Fix the last formula's greedy actions, and find the formula with the least Bellman residual under them."""
    states, steps = _samples(arena, guess, random), round(_RESIDUAL_STEPS * arena.span)
    weights = weights_of(arena.backup(guess.program, states, steps))
    problem = _with_residuals(arena, fitter, fitter.no_rows(), guess, states, steps, weights)
    return fitter.fit(problem, guess, work, random)


def direct_solution(arena: Arena, fitter: Fitter, guess: Guess, work: float, random: np.random.Generator) -> Guess:
    """Lower the Bellman error with the same formula on both sides.

    The greedy actions are picked again after each short slice of search, and the formula that comes out is the
    one with the least error under its own actions.
    """
    states, steps = _samples(arena, guess, random), round(_RESIDUAL_STEPS * arena.span)
    weights = weights_of(arena.backup(guess.program, states, steps))

    def error(found: Guess) -> float:
        own = found(states)
        return sum(float(weights @ (arena.backup(found.program, states, ahead) - own) ** 2) for ahead in (1, steps))

    slices = [guess]
    for _ in range(_DIRECT_SLICES):
        problem = fitter.no_rows()
        for ahead in (1, steps):
            problem = _with_residuals(arena, fitter, problem, slices[-1], states, ahead, weights)
        slices.append(fitter.fit(problem, slices[-1], work / 2, random))
    return min(slices[1:], key=error)


ITERATIONS: dict[str, Iteration] = {"value": value_iteration, "policy": policy_iteration, "direct": direct_solution}


def _samples(arena: Arena, guess: Guess, random: np.random.Generator) -> Floats:
    count = min(_SAMPLES * max(2, len(arena.process.axes)), _MAX_SAMPLES)
    return arena.samples(count, arena.visits(guess.program, random), random)


def _with_residuals(
    arena: Arena, fitter: Fitter, problem: Problem, guess: Guess, states: Floats, steps: int, weights: Floats
) -> Problem:
    """Add the rows `V(state) - discount**steps * V(end) == reward on the way`."""
    earned, ends = arena.follow(guess.program, states, steps)
    factors = np.array([1.0, -(arena.process.task.discount**steps)])
    return fitter.with_differences(problem, np.stack([states, ends], axis=1), factors, earned, np.sqrt(weights))
