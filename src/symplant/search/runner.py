"""The one way to run a search."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from symplant.base.errors import SymplantError, suggest
from symplant.base.workers import interrupted
from symplant.search.formula import Formula, Front
from symplant.search.layout import Workspace
from symplant.search.method import Method, Run, State
from symplant.search.problem import Problem
from symplant.search.sngp.run import SngpRun
from symplant.search.workspace import new_workspace

METHODS: dict[str, Method] = {"sngp": SngpRun}

# A pass over the points costs about this much on a modest core. It only sets the unit of `Budget.work`.
_SECONDS_PER_POINT = 0.23e-9
_OVERHEAD_POINTS = 110
_SLICE_SECONDS = 0.005
_FIRST_SLICE_PASSES = 20_000
_SAMPLES_PER_PRICE = 40
_STAGES = 3
EXACT = 1e-14  # of the total squared error: what is left is the rounding of the data


@dataclass(frozen=True)
class Budget:
    """`work` counts operations, in units of roughly a second, so a seed repeats. `seconds` is by the clock."""

    work: float = 0.1
    seconds: float | None = None


def search(
    problem: Problem,
    state: State | None = None,
    budget: Budget = Budget(),
    seed: int | tuple[int, ...] = 0,
    method: str = "sngp",
) -> tuple[Front, State]:
    """Return the best model of each size, and a state from which a search on other rows can go on.

    With many samples a fresh run starts at a high price of size and lowers it in stages, since at the true
    price it would pile up small corrections before it has found the large terms. It ends early on Ctrl-C, and
    soon after it fits the rows to their precision.
    """
    opening = problem.samples / _SAMPLES_PER_PRICE / problem.price
    markups = np.geomspace(opening, 1, _STAGES).tolist() if state is None and opening > 2 else [1.0]
    share = Budget(budget.work / len(markups), budget.seconds and budget.seconds / len(markups))
    found: list[Formula] = []
    seeds = np.random.SeedSequence(seed).generate_state(len(markups), np.uint64)
    for markup, stage_seed in zip(markups, seeds, strict=True):
        stage = replace(problem, price=markup * problem.price)
        space = new_workspace(stage, int(stage_seed))
        run = method_named(method)(stage, space, state)
        _advance(stage, space, run, share)
        front = Front.of(
            Formula.of(space.front[slot], len(problem.points)) for slot in np.flatnonzero(space.front["count"])
        )
        state = run.state(front.best)
        surcharge = stage.price - problem.price
        found += [replace(formula, score=formula.score - surcharge * formula.charge) for formula in front]
    assert state is not None
    return Front.of(found), state


def _advance(problem: Problem, space: Workspace, run: Run, budget: Budget) -> None:
    """Kernels do not see Ctrl-C or the clock, so they run in short slices."""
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
    is_exact = ledger["best_error"] < EXACT * ledger["total_error"] + ledger["exact_error"]
    return bool(is_exact and ledger["work"] > 2 * ledger["improved_at"] + _FIRST_SLICE_PASSES)
