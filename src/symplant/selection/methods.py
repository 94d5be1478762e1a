"""How much each sample of the buffer is wanted. A new method is one function and one entry in `SELECTIONS`.

All but `gain` are from Derner, Kubalík and Babuška, IEEE Access 9, 2021.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints

if TYPE_CHECKING:  # the command line lists the methods in its help, which has to do without Numba
    from symplant.search import Formula

_LARGEST = 1e100
_RIDGE = 0.02  # in samples: how firmly a weight that no chosen sample bears on stays where it is


@dataclass(frozen=True)
class Situation:
    """The buffer, the samples taken from it, and the models made of those."""

    points: Floats
    target: Floats
    outputs: Floats  # the next state, of which the target is the increment
    taken: Ints
    models: Sequence["Formula"]
    best: "Formula | None"
    random: np.random.Generator

    @cached_property
    def predictions(self) -> Floats:
        return bounded(np.array([model(self.points) for model in self.models]))


def permit(situation: Situation) -> Floats:
    """The largest squared error, averaged over the runs."""
    return np.mean((situation.predictions - situation.target) ** 2, axis=0)


def variance(situation: Situation) -> Floats:
    """The largest variance among the runs' predictions."""
    return np.var(situation.predictions, axis=0)


def coverage(situation: Situation) -> Floats:
    """The next state furthest from those already taken."""
    covered = np.concatenate([[-np.inf], np.sort(situation.outputs[situation.taken]), [np.inf]])
    above = np.searchsorted(covered, situation.outputs)
    return np.minimum(covered[above] - situation.outputs, situation.outputs - covered[above - 1])


def sequential(situation: Situation) -> Floats:
    """The earliest time."""
    return np.arange(len(situation.target), 0.0, -1)


def random(situation: Situation) -> Floats:
    """A uniform draw."""
    return 1 + situation.random.random(len(situation.target))


def gain(situation: Situation) -> Floats:
    """The largest fall in the best model's error on the whole buffer, if its weights were refitted with that sample.

    A large error that is only noise pulls the weights away from the other samples and scores badly. One that
    shows something not yet learnt is shared with other samples and scores well. The model's terms are joined by
    the variables, which stand for what a new search might add. This is one step of recursive least squares,
    taken for all samples at once.
    """
    assert situation.best is not None
    with np.errstate(all="ignore"):
        terms = situation.best.terms(situation.points)
    columns = bounded(np.vstack([np.ones(len(situation.target)), terms]))
    misses = situation.target - bounded(situation.best(situation.points))
    columns = np.vstack([columns, situation.points - situation.points.mean(axis=1, keepdims=True)])
    columns /= np.maximum(np.sqrt(np.mean(columns**2, axis=1, keepdims=True)), 1e-300)
    chosen = columns[:, situation.taken]
    moves = np.linalg.solve(chosen @ chosen.T + _RIDGE * len(columns) * np.eye(len(columns)), columns)
    moves *= misses / (1 + np.sum(columns * moves, axis=0))
    return 2 * (columns @ misses) @ moves - np.sum(moves * (columns @ columns.T @ moves), axis=0)


def bounded(values: Floats) -> Floats:
    return np.clip(np.nan_to_num(values, nan=_LARGEST), -_LARGEST, _LARGEST)


class Selection(NamedTuple):
    want: Callable[[Situation], Floats]  # the highest is taken; its docstring says which sample that is
    needs_models: bool  # whether `want` reads the models, so that the search has to run in every iteration
    is_informed: bool = True  # whether ties go by coverage, and a batch passes over near copies of its members


SELECTIONS = {
    "permit": Selection(permit, True),
    "variance": Selection(variance, True),
    "coverage": Selection(coverage, False),
    "sequential": Selection(sequential, False, is_informed=False),
    "random": Selection(random, False, is_informed=False),
    "gain": Selection(gain, True),
}
