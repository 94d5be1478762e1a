"""The Bellman equation for the difference between two actions, which is one's advantage over the other.

A policy uses only the differences of V between the successors of one state, and a closer fit of V as a whole often
leaves those worse. So this backs up pairs of the greedy action and a rival, at states that the formula's own policy
visits (after Bertsekas's differential training, 1997). If the greedy one were picked with the chance
`sigmoid(lead / softness)`, the expected loss would be smooth in its lead. That loss alone rewards ever larger leads,
until V is so steep that it drowns the cost of the inputs, so the cross-entropy with the backups' chances is added. One
damped Newton step on the sum gives each pair a new lead and a weight, which is a row for the ordinary search.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.control.value.process import Process
from symplant.control.value.symbolic.fitting import Iterate
from symplant.control.value.symbolic.policy_evaluation import PolicyEvaluation, Visits

_DRAWS = 1.8  # for each state visited
_KEPT_DRAWS = 8  # times the pairs that are backed up at once; older ones come from a worse policy
_SOFTNESS = 0.15  # of a typical lead
_NEAREST_RIVAL = 0.02  # of an input's range, so that the softness never vanishes
_CURVATURE, _DAMPING = 0.25, 0.6
_PERSISTENCE = 0.02  # the pull that is left on a pair which the formula gets far wrong
_CALIBRATION = 0.5  # the weight of the cross-entropy
_CLEAR = 0.03  # keeps pairs with a clear lead in play, and in place


class Pairs(NamedTuple):
    """Two actions at one state. A lead is how much better the first one is."""

    successors: Floats  # (pairs, 2, axes)
    reward_lead: Floats
    distance: Floats  # between the actions
    weights: Floats
    backed_up_lead: Floats
    ends: Floats  # like the successors: where the backups ended
    end_values: Floats  # and what those states were taken to be worth

    def rows(self, which: Ints | slice) -> "Pairs":
        return Pairs(*(array[which] for array in self))

    def lead(self, values: Floats, discount: float) -> Floats:
        """By these values of the successors."""
        return self.reward_lead + discount * (values[:, 0] - values[:, 1])

    def softness(self, lead: Floats) -> Floats:
        return _SOFTNESS * self.distance * float(np.median(np.abs(lead / self.distance)[lead != 0]))

    def backed_up(self, evaluation: PolicyEvaluation, by: Iterate, steps: int) -> "Pairs":
        """From each successor, so many greedy steps are taken."""
        discount, shape = evaluation.process.task.discount, self.successors.shape
        earned, ends = evaluation.follow(by.program, self.successors.reshape(-1, shape[2]), steps)
        values = np.nan_to_num(by(ends), posinf=0.0, neginf=0.0).reshape(shape[:2])
        lead = self.lead(earned.reshape(shape[:2]) + discount**steps * values, discount)
        return self._replace(backed_up_lead=lead, ends=ends.reshape(shape), end_values=values)


def with_close_calls(
    evaluation: PolicyEvaluation,
    earlier: Sequence[Pairs],
    last: Iterate,
    best: Iterate,
    visits: Visits,
    count: int,
    steps: int,
    random: np.random.Generator,
) -> Pairs:
    """The newest of the earlier pairs, and fresh ones of the last iterate's greedy action and a rival.

    Those are drawn the more often the closer the call, and weighted to make up for that. The best one backs them up.
    """
    pairs, discount = _drawn(evaluation, visits, random), evaluation.process.task.discount
    if (lead := pairs.lead(last(pairs.successors), discount)).any():
        closeness = (_doubt(lead / pairs.softness(lead)) + _CLEAR) * np.sqrt(pairs.distance)
        kept, chances = _thinned(closeness, count, random)
        pairs = pairs.rows(kept)
        pairs = pairs._replace(weights=pairs.weights / chances).backed_up(evaluation, best, steps)
    pooled = Pairs(*map(np.concatenate, zip(*earlier, pairs, strict=True)))
    return pooled.rows(slice(-_KEPT_DRAWS * count, None))


def advantage_rows(
    pairs: Pairs, last: Iterate, discount: float, rows: int, random: np.random.Generator
) -> tuple[Pairs, Floats, Floats]:
    """The pairs that matter most; for each, the discounted difference that V should have; and its scale."""
    lead, softness = pairs.lead(last(pairs.successors), discount), pairs.softness(pairs.backed_up_lead)
    step, stiffness = _newton_step(lead / softness, pairs.backed_up_lead / softness, pairs.weights * softness)
    kept, chances = _thinned(stiffness, rows, random)
    scale = np.sqrt(stiffness[kept] / chances) / softness[kept]
    return pairs.rows(kept), (lead + softness * step - pairs.reward_lead)[kept], scale / np.sqrt(np.mean(scale**2))


def advantage_error(evaluation: PolicyEvaluation, pairs: Pairs, own: Iterate, steps: int) -> float:
    """How far an iterate's choices are from those of its own backups: its Bellman error where that decides anything."""
    softness = pairs.softness(pairs.backed_up_lead) if pairs.backed_up_lead.any() else pairs.distance
    lead = pairs.lead(own(pairs.successors), evaluation.process.task.discount)
    backed_up = pairs.backed_up(evaluation, own, steps).backed_up_lead
    error = (_sigmoid(lead / softness) - _sigmoid(backed_up / softness)) ** 2 @ softness
    return float(np.nan_to_num(error, nan=np.inf))


def _drawn(evaluation: PolicyEvaluation, visits: Visits, random: np.random.Generator) -> Pairs:
    process = evaluation.process
    drawn = random.choice(len(visits.states), round(_DRAWS * len(visits.states)), p=visits.chances)
    states, greedy = visits.states[drawn], process.actions[visits.actions[drawn]]
    rivals, distance = _rivals(process, greedy, random)
    steps = np.stack([process.step_program(np.hstack([states, inputs]).T).T for inputs in (greedy, rivals)], 1)
    usable = np.flatnonzero((distance > 0) & np.isfinite(steps).all(axis=(1, 2)))
    steps, weights = steps[usable], visits.weights[drawn[usable]]
    successors, reward_lead = process.confined(steps[..., :-1]), steps[:, 0, -1] - steps[:, 1, -1]
    apart = distance[usable] + _NEAREST_RIVAL
    return Pairs(successors, reward_lead, apart, weights, 0 * weights, successors, np.zeros((len(weights), 2)))


def _newton_step(lead: Floats, backed_up: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """How far each lead should move, and how much that matters. Leads are in units of the softness."""
    chance, doubt = _sigmoid(lead), _doubt(lead)
    regret_pull = backed_up * (doubt + _PERSISTENCE * np.where(backed_up > 0, 1 - chance, chance))
    entropy_pull, gap = _sigmoid(backed_up) - chance, backed_up - lead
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
