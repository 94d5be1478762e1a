"""Refitting a formula where it decides between actions.

A policy uses only the differences of V between the successors of one state, and a closer fit of V as a whole
often leaves those worse. So this takes pairs of the greedy action and a rival, and finds out by simulation
which is better. If the greedy one were picked with the chance `sigmoid(lead / softness)`, the expected loss
would be smooth in its lead. One damped Newton step on that loss gives each pair a new lead and a weight, which
is a row for the ordinary search. A few plain rows keep the formula a value function.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from symplant.base.arrays import Floats, Ints
from symplant.control.symbolic.arena import Arena, Guess, Visits
from symplant.search import Problem

_NEW_PAIRS, _DRAWS_PER_PAIR = 500, 6
_KEPT_PAIRS = 4000  # older ones were judged under a worse policy
_ROWS, _ANCHORS = 600, 100
_SIMULATED_STEPS = 0.4  # of the discount's span
_SOFTNESS = 0.25  # of a typical lead
_NEAREST_RIVAL = 0.02  # of an input's range, so that the softness never vanishes
_CURVATURE, _DAMPING = 0.25, 0.02
_ANCHORING = 0.05
_CLEAR = 0.03  # keeps pairs with a clear lead in play, and in place


class Pairs(NamedTuple):
    """Two actions at one state. A lead is how much better the first one is."""

    successors: Floats  # (pairs, 2, axes)
    reward_lead: Floats
    distance: Floats  # between the actions
    weights: Floats
    true_lead: Floats  # by simulation

    def rows(self, which: Ints | slice) -> "Pairs":
        return Pairs(*(array[which] for array in self))

    def lead(self, arena: Arena, guess: Guess) -> Floats:
        values = arena.values(guess.formula, self.successors)
        return self.reward_lead + arena.process.task.discount * (values[:, 0] - values[:, 1])

    def softness(self, lead: Floats) -> Floats:
        return _SOFTNESS * self.distance * float(np.median(np.abs(lead / self.distance)[lead != 0]))


def pooled(parts: Sequence[Pairs]) -> Pairs:
    """The newest of them, which come last."""
    return Pairs(*map(np.concatenate, zip(*parts, strict=True))).rows(slice(-_KEPT_PAIRS, None))


def close_calls(arena: Arena, guess: Guess, best: Guess, visits: Visits, random: np.random.Generator) -> Pairs:
    """Pairs of the guess's greedy action and a rival, judged by simulating `best` after each.

    They are drawn the more often the closer the call, and weighted to make up for that.
    """
    process = arena.process
    drawn = random.choice(len(visits.states), _DRAWS_PER_PAIR * _NEW_PAIRS, p=visits.chances)
    greedy = process.actions[visits.actions[drawn]]
    rivals, distance = _rivals(arena, greedy, random)
    steps = np.stack(
        [process.step_program(np.hstack([visits.states[drawn], inputs]).T).T for inputs in (greedy, rivals)], axis=1
    )
    usable = np.flatnonzero((distance > 0) & np.isfinite(steps).all(axis=(1, 2)))
    steps, distance, weights = steps[usable], distance[usable] + _NEAREST_RIVAL, visits.weights[drawn[usable]]
    pairs = Pairs(arena.confined(steps[..., :-1]), steps[:, 0, -1] - steps[:, 1, -1], distance, weights, 0 * weights)
    if len(usable) < _NEW_PAIRS or not (lead := pairs.lead(arena, guess)).any():
        return pairs.rows(slice(0))
    kept, chances = _thinned((_doubt(lead / pairs.softness(lead)) + _CLEAR) * np.sqrt(distance), _NEW_PAIRS, random)
    pairs = pairs.rows(kept)
    outcomes = _outcomes(arena, best, pairs.successors.reshape(2 * len(kept), -1)).reshape(-1, 2)
    true_lead = pairs.reward_lead + process.task.discount * (outcomes[:, 0] - outcomes[:, 1])
    return pairs._replace(weights=pairs.weights / chances, true_lead=true_lead)


def sharpening_problem(
    arena: Arena, guess: Guess, best: Guess, pairs: Pairs, visits: Visits, caution: float, random: np.random.Generator
) -> Problem | None:
    """A higher `caution` takes a shorter step. None if no choice among the pairs matters."""
    if not pairs.true_lead.any():
        return None
    lead, softness = pairs.lead(arena, guess), pairs.softness(pairs.true_lead)
    doubt = _doubt(lead / softness)
    pull = pairs.weights * np.abs(pairs.true_lead) * doubt
    if not pull.any():
        return None
    inertia = pairs.weights * softness * (doubt + _CLEAR)
    stiffness = caution * (_CURVATURE * pull + _DAMPING * pull.mean() * inertia / inertia.mean())
    wanted = lead + softness * np.sign(pairs.true_lead) * pull / stiffness - pairs.reward_lead
    kept, chances = _thinned(stiffness, _ROWS, random)
    scale = np.sqrt(stiffness[kept] / chances) / softness[kept]

    anchors = arena.samples(_ANCHORS, visits, random)
    problem = arena.regression(anchors, _outcomes(arena, best, anchors))
    problem = replace(problem, rows=problem.rows._replace(scale=_ANCHORING * problem.rows.scale))
    factors = arena.process.task.discount * np.array([1.0, -1.0])
    return arena.with_differences(
        problem, pairs.successors[kept], factors, wanted[kept], scale / np.sqrt(np.mean(scale**2))
    )


def _outcomes(arena: Arena, best: Guess, states: Floats) -> Floats:
    return arena.backup(best.formula, states, round(_SIMULATED_STEPS * arena.span))


def _doubt(lead: Floats) -> Floats:
    """The slope of the sigmoid."""
    doubt: Floats = expit(lead) * expit(-lead)
    return doubt


def _thinned(importance: Floats, count: int, random: np.random.Generator) -> tuple[Ints, Floats]:
    """At most `count` places, and the chance that each had (Duffield, Lund and Thorup's priority sampling)."""
    priority = importance / (1 - random.random(len(importance)))
    order = np.argsort(-priority)
    if len(order) <= count:
        return order, np.ones(len(order))
    return order[:count], np.minimum(importance[order[:count]] / priority[order[count]], 1.0)


def _rivals(arena: Arena, greedy: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Actions with one input moved by one level or by many, and how far that is as a share of its range."""
    process = arena.process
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
