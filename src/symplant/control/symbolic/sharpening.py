"""Refitting a formula where it decides between actions.

A policy uses only the differences of V between the successors of one state, and a closer fit of V as a whole
often leaves those worse. So this takes pairs of the greedy action and a rival, at states that the formula's own
policy visits, and asks a teacher which is better and by how much (after Ross and Bagnell's AggreVaTe). If the
greedy one were picked with the chance `sigmoid(lead / softness)`, the expected loss would be smooth in its lead.
That loss alone rewards ever larger leads, until V is so steep that it drowns the cost of the inputs, so the
cross-entropy with the teacher's chances is added. One damped Newton step on the sum gives each pair a new lead
and a weight, which is a row for the ordinary search. A few plain rows keep the formula a value function.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.control.process import Process
from symplant.control.symbolic.arena import Arena, Visits
from symplant.control.symbolic.fitting import Fitter, Guess
from symplant.control.symbolic.teachers import Teacher
from symplant.search import Problem

_DRAWS = 1.8  # for each state visited
_KEPT_DRAWS = 8  # times what the teacher judges at once; older pairs come from a worse policy
_ANCHORS = 100
_SOFTNESS = 0.15  # of a typical lead
_NEAREST_RIVAL = 0.02  # of an input's range, so that the softness never vanishes
_CURVATURE, _DAMPING = 0.25, 0.6
_PERSISTENCE = 0.02  # the pull that is left on a pair which the formula gets far wrong
_CALIBRATION = 0.5  # the weight of the cross-entropy
_ANCHORING = 0.03
_CLEAR = 0.03  # keeps pairs with a clear lead in play, and in place


class Pairs(NamedTuple):
    """Two actions at one state. A lead is how much better the first one is."""

    successors: Floats  # (pairs, 2, axes)
    reward_lead: Floats
    distance: Floats  # between the actions
    weights: Floats
    true_lead: Floats  # by the teacher

    def rows(self, which: Ints | slice) -> "Pairs":
        return Pairs(*(array[which] for array in self))

    def lead(self, values: Floats, discount: float) -> Floats:
        """By these values of the successors."""
        return self.reward_lead + discount * (values[:, 0] - values[:, 1])

    def softness(self, lead: Floats) -> Floats:
        return _SOFTNESS * self.distance * float(np.median(np.abs(lead / self.distance)[lead != 0]))


class Sharpener(NamedTuple):
    arena: Arena
    fitter: Fitter
    teacher: Teacher
    random: np.random.Generator

    def with_close_calls(self, earlier: Sequence[Pairs], guess: Guess, visits: Visits) -> Pairs:
        """The newest of the earlier pairs, and fresh ones of the guess's greedy action and a rival.

        Those are drawn the more often the closer the call, and weighted to make up for that.
        """
        pairs, discount = self._drawn(visits), self.arena.process.task.discount
        if (lead := pairs.lead(guess(pairs.successors), discount)).any():
            closeness = (_doubt(lead / pairs.softness(lead)) + _CLEAR) * np.sqrt(pairs.distance)
            kept, chances = _thinned(closeness, self.teacher.pairs, self.random)
            pairs = pairs.rows(kept)
            true_lead = pairs.lead(self.teacher.values(self.arena, pairs.successors), discount)
            pairs = pairs._replace(weights=pairs.weights / chances, true_lead=true_lead)
        pooled = Pairs(*map(np.concatenate, zip(*earlier, pairs, strict=True)))
        return pooled.rows(slice(-_KEPT_DRAWS * self.teacher.pairs, None))

    def problem(self, guess: Guess, pairs: Pairs, visits: Visits, rows: int) -> Problem | None:
        """None if no choice among the pairs matters."""
        if not pairs.true_lead.any():
            return None
        discount = self.arena.process.task.discount
        lead, softness = pairs.lead(guess(pairs.successors), discount), pairs.softness(pairs.true_lead)
        step, stiffness = _newton_step(lead / softness, pairs.true_lead / softness, pairs.weights * softness)
        wanted = lead + softness * step - pairs.reward_lead
        kept, chances = _thinned(stiffness, rows, self.random)
        scale = np.sqrt(stiffness[kept] / chances) / softness[kept]

        anchors = self.arena.samples(_ANCHORS, visits, self.random)
        problem = self.fitter.regression(anchors, self.teacher.values(self.arena, anchors))
        problem = replace(problem, rows=problem.rows._replace(scale=_ANCHORING * problem.rows.scale))
        factors = discount * np.array([1.0, -1.0])
        return self.fitter.with_differences(
            problem, pairs.successors[kept], factors, wanted[kept], scale / np.sqrt(np.mean(scale**2))
        )

    def _drawn(self, visits: Visits) -> Pairs:
        process = self.arena.process
        drawn = self.random.choice(len(visits.states), round(_DRAWS * len(visits.states)), p=visits.chances)
        states, greedy = visits.states[drawn], process.actions[visits.actions[drawn]]
        rivals, distance = _rivals(process, greedy, self.random)
        steps = np.stack([process.step_program(np.hstack([states, inputs]).T).T for inputs in (greedy, rivals)], 1)
        usable = np.flatnonzero((distance > 0) & np.isfinite(steps).all(axis=(1, 2)))
        steps, weights = steps[usable], visits.weights[drawn[usable]]
        successors, reward_lead = self.arena.confined(steps[..., :-1]), steps[:, 0, -1] - steps[:, 1, -1]
        return Pairs(successors, reward_lead, distance[usable] + _NEAREST_RIVAL, weights, 0 * weights)


def _newton_step(lead: Floats, true_lead: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """How far each lead should move, and how much that matters. Leads are in units of the softness."""
    chance, doubt = _sigmoid(lead), _doubt(lead)
    regret_pull = true_lead * (doubt + _PERSISTENCE * np.where(true_lead > 0, 1 - chance, chance))
    entropy_pull, gap = _sigmoid(true_lead) - chance, true_lead - lead
    # With the secant for a curvature, the cross-entropy alone would step right to the true lead.
    secant = np.divide(entropy_pull, gap, out=doubt.copy(), where=np.abs(gap) > 1e-6)
    curvature = weights * (_CURVATURE * np.abs(regret_pull) + _CALIBRATION * secant)
    inertia = weights * (doubt + _CLEAR)
    stiffness = curvature + _DAMPING * (curvature.mean() / inertia.mean() + 1e-9) * inertia
    return weights * (regret_pull + _CALIBRATION * entropy_pull) / stiffness, stiffness


def _sigmoid(lead: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * lead)


def _doubt(lead: Floats) -> Floats:
    """The slope of the sigmoid."""
    chance = _sigmoid(lead)
    return chance * (1 - chance)


def _thinned(importance: Floats, count: int, random: np.random.Generator) -> tuple[Ints, Floats]:
    """At most `count` places, and the chance that each had (Duffield, Lund and Thorup's priority sampling)."""
    if len(importance) <= count:
        return np.arange(len(importance)), np.ones(len(importance))
    priority = importance / (1 - random.random(len(importance)))
    threshold = np.partition(priority, -count - 1)[-count - 1]
    kept = np.flatnonzero(priority > threshold)
    return kept, np.minimum(importance[kept] / threshold, 1.0)


def _rivals(process: Process, greedy: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Actions with one input moved by one level or by many, and how far that is as a share of its range."""
    rivals, distance = greedy.copy(), np.zeros(len(greedy))
    moved = random.integers(rivals.shape[1], size=len(greedy))
    for column, name in enumerate(process.model.inputs):
        levels, rows = np.array(process.task.inputs[name]), np.flatnonzero(moved == column)
        place, last = np.searchsorted(levels, rivals[rows, column]), len(levels) - 1
        direction = np.where(place == 0, 1, np.where(place == last, -1, random.choice([-1, 1], len(rows))))
        leap = np.rint((1.5 * last) ** random.random(len(rows))).astype(np.int64)
        rivals[rows, column] = levels[np.clip(place + direction * leap, 0, last)]
        distance[rows] = np.abs(rivals[rows, column] - levels[place]) / (np.ptp(levels) or 1.0)
    return rivals, distance
