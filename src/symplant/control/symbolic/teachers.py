"""What tells sharpening the worth of a state: a grid where one is cheap, and else simulation of the best formula."""

from typing import NamedTuple

from symplant.base.arrays import Floats
from symplant.control.fuzzy import fuzzy_iteration
from symplant.control.lookahead import Value
from symplant.control.process import Process
from symplant.control.symbolic.arena import Arena
from symplant.control.symbolic.fitting import Guess

MOST_GRID_AXES = 3  # on more, a grid that is quick is so coarse that simulation teaches better
_GRID_EFFORT = 0.08  # against the grid of the method fuzzy
_GRID_PAIRS, _SIMULATED_PAIRS = 2000, 500
_SIMULATED_STEPS = 0.4  # of the discount's span


class Teacher(NamedTuple):
    """It follows its value function for some greedy steps, and takes its word on the rest."""

    value: Value
    steps: int
    pairs: int  # how many it can afford to judge at once

    def values(self, arena: Arena, states: Floats) -> Floats:
        return arena.backup(self.value, states.reshape(-1, states.shape[-1]), self.steps).reshape(states.shape[:-1])


def grid_teacher(process: Process, jobs: int | None) -> Teacher | None:
    """None if there are too many axes. The task's `points` are for the method fuzzy, and may be few."""
    if len(process.axes) > MOST_GRID_AXES:
        return None
    process = process.with_states("points", dict.fromkeys(process.task.states))
    return Teacher(fuzzy_iteration(process, _GRID_EFFORT, jobs), 1, _GRID_PAIRS)


def formula_teacher(arena: Arena, best: Guess) -> Teacher:
    return Teacher(best.program, round(_SIMULATED_STEPS * arena.span), _SIMULATED_PAIRS)
