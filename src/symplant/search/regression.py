"""Plain regression as a set of independent runs, of which the shortest description wins."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.base.workers import Deadline, spread, worker_count
from symplant.search.formula import Front
from symplant.search.problem import Grammar, Problem
from symplant.search.runner import EXACT, Budget, refit, search

SEARCH_ROWS = 2_000  # more rows add little to the choice of terms
_FINAL_ROWS = 30_000
_USUAL_RUNS = 4
_WORK_PER_ROW = 8e-4
_SHORTEST_RUN, _LONGEST_RUN = 0.05, 0.6


@dataclass(frozen=True)
class Regression:
    """Data and settings."""

    points: Floats
    target: Floats
    grammar: Grammar
    method: str = "sngp"
    seed: int = 0

    def solve(self, effort: float = 1.0, seconds: float | None = None, jobs: int | None = 1) -> Front:
        return Front.of(itertools.chain(*self.fronts(effort, seconds, jobs)))

    def fronts(self, effort: float, seconds: float | None, jobs: int | None) -> list[Front]:
        """Spend `effort` times the usual work, or else `seconds`."""
        run_work = min(max(_SHORTEST_RUN, _WORK_PER_ROW * len(self.target)), _LONGEST_RUN)
        if seconds is None:
            runs = math.ceil(_USUAL_RUNS * math.sqrt(effort))
            budget = Budget(run_work * effort * _USUAL_RUNS / runs)
            fronts = spread(lambda index: self.run(index, budget), range(runs), jobs, "searching")
        else:
            self.run(0, Budget(0.0))  # compiles, which the clock does not count
            deadline, workers = Deadline(seconds), worker_count(jobs)
            runs = max(1, round(math.sqrt(seconds / run_work * min(seconds / run_work, _USUAL_RUNS))))
            chains = spread(lambda first: self._run_until(deadline, first, workers, runs), range(workers), jobs)
            fronts = [front for chain in chains for front in chain]
        return fronts

    @property
    def rows_compared(self) -> int:
        """How many rows the errors on the front are summed over."""
        return min(len(self.target), _FINAL_ROWS)

    def problem(self, most_rows: int, draw: int = 0) -> Problem:
        points, target = self.points, self.target
        if len(target) > most_rows:
            rows = np.sort(np.random.default_rng((self.seed, draw)).choice(len(target), most_rows, replace=False))
            points, target = points[:, rows], target[rows]
        return Problem.regression(points, target, grammar=self.grammar)

    def run(self, index: int, budget: Budget) -> Front:
        """One run. Regression under priors has its own."""
        problem = self.problem(SEARCH_ROWS, index)
        front, _ = search(problem, None, budget, (self.seed, index), self.method, sketches=index > 0)
        if len(self.target) <= SEARCH_ROWS or budget.work == 0:
            return front
        # Runs saw different rows, so they are compared after tuning on the same larger set.
        common = self.problem(_FINAL_ROWS)
        common = replace(common, price=max(1.0, common.samples / (5 * SEARCH_ROWS)))
        return Front.of(refit(common, formula, self.method) for formula in (front[len(front) // 3], front.best))

    def _run_until(self, deadline: Deadline, first: int, stride: int, runs: int) -> list[Front]:
        fronts = []
        length = deadline.seconds_left / runs
        for index in itertools.count(first, stride):
            left = deadline.seconds_left
            fronts.append(self.run(index, Budget(math.inf, left if left < 1.5 * length else length)))
            if self._is_confirmed(fronts) or deadline.is_past():
                break
        return fronts

    def _is_confirmed(self, fronts: list[Front]) -> bool:
        """Whether two runs have found the best fit and it is exact. One alone may be a long approximation."""
        best, *others = sorted((front.best for front in fronts), key=lambda formula: formula.score)
        is_exact = best.error <= EXACT * np.mean(self.target**2) * self.rows_compared
        return bool(is_exact and others and others[0].score < best.score + 1)
