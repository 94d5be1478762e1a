"""One iteration of each of the three symbolic methods.

All fit a formula to the Bellman equation over several greedy steps, `V(x) = rewards on the way + discount**n * V(end)`.
The optimal value function satisfies that as it does the textbook's single step, but the longer form carries the reward
further in an iteration and leans less on the formula's errors. Early iterations fit the equation itself. Later ones fit
its difference between the successors of two actions, which is all that a policy uses.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats
from symplant.control.value.symbolic.advantages import Pairs, advantage_error, advantage_rows
from symplant.control.value.symbolic.fitting import Fitter, Iterate, weights_of
from symplant.control.value.symbolic.policy_evaluation import PolicyEvaluation, Visits
from symplant.search import Problem

_SAMPLES = 200  # for each axis
_MAX_SAMPLES = 1500
_VALUE_STEPS, _RESIDUAL_STEPS, BACKUP_STEPS = 0.3, 0.6, 1.4  # as shares of the discount's span
_LEVEL_SAMPLES, _LEVEL_WEIGHT = (
    100,
    0.03,
)  # the rows that keep a formula a value function while its differences are fitted
_DIRECT_SLICES = 3
_CHECKED_PAIRS = 250


class Bellman(NamedTuple):
    """`value` takes V at the end from the last iterate. `policy` and `direct` have the new formula on both sides, under
    the last one's actions. `direct` then judges the search's formulas by the true error, each under its own actions.
    """

    method: str
    evaluation: PolicyEvaluation
    fitter: Fitter
    random: np.random.Generator

    def on_levels(self, last: Iterate, work: float) -> Iterate:
        evaluation, fitter = self.evaluation, self.fitter
        count = min(_SAMPLES * max(2, len(evaluation.process.axes)), _MAX_SAMPLES)
        states = evaluation.samples(count, evaluation.visits(last.program, self.random), self.random)
        steps = round((_VALUE_STEPS if self.method == "value" else _RESIDUAL_STEPS) * evaluation.span)
        targets = evaluation.backup(last.program, states, steps)
        if self.method == "value":
            return fitter.fit(fitter.regression(states, targets), last, work, self.random)
        weights = weights_of(targets)
        if self.method == "policy":
            return fitter.fit(
                self._with_residuals(fitter.no_rows(), last, states, steps, weights), last, work, self.random
            )

        def error(own: Iterate) -> float:
            values = own(states)
            return sum(float(weights @ (evaluation.backup(own.program, states, n) - values) ** 2) for n in (1, steps))

        # At a formula, the rows under its own actions have the true error's value and slope. So the actions are picked
        # again after each slice of search, and all formulas on the way are judged by the true error.
        leader, found = last, list[Iterate]()
        for _ in range(_DIRECT_SLICES):
            problem = fitter.no_rows()
            for ahead in (1, steps):
                problem = self._with_residuals(problem, leader, states, ahead, weights)
            candidates = fitter.candidates(problem, leader, work / 2, self.random) or [leader]
            leader, found = candidates[0], found + candidates
        return min(found, key=error)

    def on_advantages(
        self, last: Iterate, best: Iterate, pairs: Pairs, visits: Visits, rows: int, work: float
    ) -> Iterate:
        """The backups of the pairs are those of the best iterates so far."""
        evaluation, fitter = self.evaluation, self.fitter
        if not pairs.backed_up_lead.any():
            return last
        steps, discount = round(BACKUP_STEPS * evaluation.span), evaluation.process.task.discount
        states = evaluation.samples(_LEVEL_SAMPLES, visits, self.random)
        problem = fitter.regression(states, evaluation.backup(best.program, states, steps))
        problem = replace(problem, rows=problem.rows._replace(scale=_LEVEL_WEIGHT * problem.rows.scale))
        kept, targets, scale = advantage_rows(pairs, last, discount, rows, self.random)
        points, factors = kept.successors, discount * np.array([1.0, -1.0])
        if self.method != "value":
            points, factors = np.hstack([points, kept.ends]), np.append(factors, -(discount**steps) * factors)
            targets = targets + kept.end_values @ factors[2:]
        problem = fitter.with_sums(problem, points, factors, targets, scale)
        if self.method != "direct" or not work:
            return fitter.fit(problem, last, work, self.random)
        checked = kept.rows(slice(_CHECKED_PAIRS))
        candidates = fitter.candidates(problem, last, work, self.random) or [last]
        return min(candidates, key=lambda own: advantage_error(evaluation, checked, own, steps))

    def _with_residuals(self, problem: Problem, last: Iterate, states: Floats, steps: int, weights: Floats) -> Problem:
        """Add the rows `V(state) - discount**steps * V(end) == reward on the way`."""
        earned, ends = self.evaluation.follow(last.program, states, steps)
        factors = np.array([1.0, -(self.evaluation.process.task.discount**steps)])
        return self.fitter.with_sums(problem, np.stack([states, ends], axis=1), factors, earned, np.sqrt(weights))
