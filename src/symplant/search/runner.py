"""The one way to run a search."""

import math
import time
from dataclasses import dataclass

import numpy as np

from symplant.base.errors import SymplantError, suggest
from symplant.base.workers import interrupted
from symplant.search.formula import Formula, Front
from symplant.search.layout import Workspace
from symplant.search.method import Method, State
from symplant.search.problem import Problem
from symplant.search.sngp.run import SngpRun
from symplant.search.workspace import new_workspace

METHODS: dict[str, Method] = {"sngp": SngpRun}

# A pass over the points costs about this much on a modest core. It only sets the unit of `Budget.work`.
_SECONDS_PER_POINT = 0.23e-9
_OVERHEAD_POINTS = 110
_SLICE_SECONDS = 0.01
_FIRST_SLICE_PASSES = 20_000
_EXACT = 1e-14  # of the total squared error: what is left is the rounding of the data


@dataclass(frozen=True)
class Budget:
    """`work` counts operations, in units of roughly a second, so a seed repeats. `seconds` is by the clock."""

    work: float = 0.1
    seconds: float | None = None


def search(
    problem: Problem,
    state: State | None = None,
    budget: Budget = Budget(),  # noqa: B008
    seed: int | tuple[int, ...] = 0,
    method: str = "sngp",
) -> tuple[Front, State]:
    """Return the best model of each size, and a state from which a search on other rows can go on.

    It ends early on Ctrl-C, and soon after it fits the rows to their precision.
    """
    space = new_workspace(problem, int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]))
    run = method_named(method)(problem, space, state)
    run.advance(0)  # compiles, which the clock does not count
    deadline = math.inf if budget.seconds is None else time.perf_counter() + budget.seconds
    pass_seconds = _SECONDS_PER_POINT * (problem.points.shape[1] + len(problem.rows.places) + _OVERHEAD_POINTS)
    limit, longest_slice = budget.work / pass_seconds, _SLICE_SECONDS / pass_seconds
    done = 0
    while done < limit:
        run.advance(math.ceil(min(limit, done + min(longest_slice, _FIRST_SLICE_PASSES + done / 4))))
        done = int(space.ledger["work"])
        if interrupted() or time.perf_counter() > deadline or _is_solved(space):
            break
    filled = np.flatnonzero(space.front["count"])
    front = Front.of(Formula.of(space.front[slot], len(problem.points)) for slot in filled)
    return front, run.state(front.best)


def refit(problem: Problem, formula: Formula) -> Formula:
    """The same model with its constants tuned to these rows, less any part that they do not support."""
    return search(problem, formula.state(), Budget(0.0))[0].best


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise SymplantError(f"method: there is no search method {name!r}; {suggest(str(name), METHODS)}")
    return METHODS[name]


def _is_solved(space: Workspace) -> bool:
    """An exact fit gets as long again to become simpler."""
    ledger = space.ledger
    is_exact = ledger["best_error"] < _EXACT * ledger["total_error"] + ledger["exact_error"]
    return bool(is_exact and ledger["work"] > 2 * ledger["improved_at"] + _FIRST_SLICE_PASSES)
