"""The selection loop for one equation: search, keep the best model, take more samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.base.errors import SymplantError, check_count, suggest
from symplant.base.workers import spread
from symplant.search import Budget, Formula, Front, Problem, search
from symplant.selection.methods import SELECTIONS, Situation, coverage

_WORK_PER_SAMPLE = 1e-4
_LEAST_WORK = 2.5e-3
_SIZE_TOLERANCE = 0.002  # of the held-aside error: what each node has to earn
_NEARBY = 0.1  # of the typical squared distance between samples


class Samples(NamedTuple):
    points: Floats  # (variables, samples)
    target: Floats
    outputs: Floats

    def take(self, which: Ints | Bools) -> "Samples":
        return Samples(self.points[:, which], self.target[which], self.outputs[which])


@dataclass(frozen=True)
class Schedule:
    """Start from n0 samples; in each of at most ni iterations make nr runs and take ns more samples."""

    n0: int = 5
    ns: int = 1
    nr: int = 6
    ni: int = 50
    initial: str = "first"

    def __post_init__(self) -> None:
        for name in ("n0", "ns", "nr", "ni"):
            check_count(name, getattr(self, name), 1, 1_000_000)
        if self.initial not in ("first", "random"):
            raise SymplantError(f"initial must be 'first' or 'random', not {self.initial!r}")


@dataclass(frozen=True)
class Round:
    taken: Ints  # places in the buffer, in the order taken
    models: list[Formula]  # the pick of each run, by its own training samples
    errors: Floats  # the RMSE of those on the held-aside samples
    best: Formula  # of all that the runs found, the best on the held-aside samples
    best_error: float


@dataclass
class Selector:
    """`pose` makes the problem for some points and their targets."""

    buffer: Samples
    held: Samples
    pose: Callable[[Floats, Floats], Problem]
    selection: str
    schedule: Schedule
    seed: tuple[int, ...]
    method: str = "sngp"
    effort: float = 1.0

    def __post_init__(self) -> None:
        if self.selection not in SELECTIONS:
            raise SymplantError(f"select: there is no method {self.selection!r}; {suggest(self.selection, SELECTIONS)}")
        self._random = np.random.default_rng(self.seed)
        count = len(self.buffer.target)
        order = np.arange(count) if self.schedule.initial == "first" else self._random.permutation(count)
        self.taken: Ints = order[: self.schedule.n0]

    def learn(self, jobs: int | None = 1, thoroughness: int = 1) -> Round:
        """Make the runs on the samples taken so far. `thoroughness` multiplies their number and their length."""
        training = self.buffer.take(self.taken)
        problem = self.pose(training.points, training.target)
        budget = Budget(thoroughness * self.effort * (_LEAST_WORK + _WORK_PER_SAMPLE * len(self.taken)))

        def run(index: int) -> Front:
            return search(problem, None, budget, (*self.seed, len(self.taken), index), self.method)[0]

        fronts = spread(run, range(thoroughness * self.schedule.nr), jobs)
        models = [front.best for front in fronts]
        errors = np.array([self.held_error(model) for model in models])
        rivals = list(zip(models, errors.tolist(), strict=True))
        if thoroughness > 1:
            rivals += [(model, self.held_error(model)) for front in fronts for model in front]
        best, best_error = min(
            rivals, key=lambda rival: (rival[1] * (1 + _SIZE_TOLERANCE * rival[0].size), rival[0].size)
        )
        return Round(self.taken, models, errors, best, best_error)

    def take(self, count: int, models: list[Formula]) -> None:
        """Move samples from the buffer to the training set. A batch avoids near copies of its own members."""
        situation = Situation(*self.buffer, self.taken, models, self._random)
        selection = SELECTIONS[self.selection]
        want = selection.want(situation)
        want[self.taken] = -np.inf
        # While all samples are idle, every model says that nothing changes, and nothing seems wanted.
        if selection.is_informed and 0 <= want.max() <= 1e-24 * np.mean(self.buffer.target**2):
            want = coverage(situation) + np.abs(self.buffer.target - np.mean(self.buffer.target[self.taken]))
            want[self.taken] = -np.inf
        for left in range(min(count, len(want) - len(self.taken)), 0, -1):
            chosen = int(np.argmax(want))
            self.taken = np.append(self.taken, chosen)
            if selection.is_informed and left > 1:
                novelty = self._novelty(chosen)
                want = np.where(want > 0, np.maximum(want, 0) * novelty, want)
            want[chosen] = -np.inf

    def held_error(self, model: Formula) -> float:
        with np.errstate(all="ignore"):
            error = float(np.sqrt(np.mean((model(self.held.points) - self.held.target) ** 2)))
        return error if np.isfinite(error) else np.inf

    def _novelty(self, sample: int) -> Floats:
        """From 0 for a copy of the sample to 1 for one that is unlike it in its target and its variables."""
        columns = np.vstack([self.buffer.points, self.buffer.target])
        distances = (columns - columns[:, [sample]]) ** 2 / np.maximum(columns.var(axis=1, keepdims=True), 1e-300)
        return -np.expm1(-(distances[:-1].mean(axis=0) + distances[-1]) / (4 * _NEARBY))
