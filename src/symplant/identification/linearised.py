"""A fit's errors as a linear function of the weights of its terms and of spare ones."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.identification.candidate import Candidate, Term
from symplant.identification.criterion import Criterion
from symplant.identification.problem import Fit, Problem
from symplant.identification.subsets import RIDGE, best_subsets

_TRIES = 2
_OPTIMISM = 3.0


class Linearised:
    """The columns are the terms and then the template's own constants.

    The constants inside terms stay as they are, since they would outlive a term that is dropped.
    """

    def __init__(self, problem: Problem, fit: Fit, spares: Sequence[Term]):
        candidate = fit.candidate
        self._problem, self._fit, self._candidate, self._terms = (
            problem,
            fit,
            candidate,
            [*candidate.free_terms, *spares],
        )
        own, count = len(candidate.free_terms), len(candidate.system.parameters)
        constants = enumerate(candidate.constants, own)
        moving = [
            place for place, one in constants if one.name in candidate.structural and one.low < one.value < one.high
        ]
        order = np.array([*range(own), *range(count, count + len(spares)), *moving], np.int64)
        whole = fit.predictions.normal_equations(list(map(candidate.column, spares)))
        lengths = np.sqrt(np.diag(whole))[order]
        self._units = np.where(lengths > 0, lengths, np.inf)
        self._start = lengths * np.append(candidate.system.values[:own], np.zeros(len(order) - own))
        self._gram = whole[np.ix_(order, order)] / np.outer(self._units, self._units)
        self._gradient = whole[order, -1] / self._units
        self._is_present = (np.arange(len(order)) < own) | (np.arange(len(order)) >= len(self._terms))

    def proposals(self, criterion: Criterion) -> Iterator[Candidate]:
        """Local minima of the error plus the prices, the best first."""
        candidate, padding = self._candidate, len(self._start) - len(self._terms)
        own = [-math.inf if term.is_kept else self._problem.price(self._fit, term, criterion) for term in self._terms]
        prices, slots = np.array(own + [-math.inf] * padding), candidate.slots
        owners = [slots.index(term.slot) if term.body.variables() and not term.is_kept else -1 for term in self._terms]
        room = np.array([self._problem.library.grammar.terms] * len(slots) + [len(prices)])
        target = self._gradient + self._gram @ self._start + RIDGE * self._start
        groups = np.array(owners + [-1] * padding, np.int64)
        chosen, weights = best_subsets(self._gram, target, prices, groups, room, self._is_present)
        steps, is_present = weights - self._start, np.all(chosen == self._is_present, axis=1)
        scores = np.sum(steps @ self._gram * steps, axis=1) - 2 * steps @ self._gradient
        scores += chosen @ np.where(prices > -np.inf, prices, 0.0)
        distinct = {
            chosen[place].tobytes(): place
            for place in np.argsort(scores)
            if scores[place] < scores[is_present].min(initial=np.inf)
        }
        for place in list(distinct.values())[:_TRIES]:
            yield self._with(chosen[place], weights[place])
        yield from self._with_one_more(target, prices, groups, room)
        # The cost is the logarithm of the squared error, so terms that remove most of it gain more than is seen here.
        chosen, weights = best_subsets(self._gram, target, prices / _OPTIMISM, groups, room, self._is_present)
        steps = weights - self._start
        gains = 2 * steps @ self._gradient - np.sum(steps @ self._gram * steps, axis=1)
        samples = criterion.samples * criterion.caution
        hopes = -samples * np.log(np.maximum(1 - gains / samples, 1e-2)) - (chosen * 1.0 - self._is_present) @ np.where(
            prices > -np.inf, prices, 0.0
        )
        if hopes.max() > 0 and gains[best := int(np.argmax(hopes))] > samples / 3:
            yield self._with(chosen[best], weights[best])

    def _with_one_more(self, target: Floats, prices: Floats, groups: Ints, room: Ints) -> Iterator[Candidate]:
        """Dropping a term is a long step, on which the linearisation can be far off. Adding one is a short step."""
        present = self._is_present
        among = self._gram[np.ix_(present, present)] + RIDGE * np.eye(present.sum())
        shares = np.linalg.solve(among, self._gram[present])
        lengths = np.diag(self._gram) + RIDGE - np.sum(shares * self._gram[present], axis=0)
        left = target - target[present] @ shares
        has_room = (np.bincount(groups[present] % len(room), minlength=len(room)) < room)[groups]
        is_open = ~present & has_room & (prices > -np.inf)
        gains = np.where(is_open, left**2 / np.maximum(lengths, RIDGE) - np.where(is_open, prices, 0.0), 0.0)
        if gains.max(initial=0.0) > 0:
            weights, place = np.zeros(len(present)), int(np.argmax(gains))
            weights[place] = left[place] / max(lengths[place], RIDGE)
            weights[present] = np.linalg.solve(among, target[present]) - weights[place] * shares[:, place]
            yield self._with(present | (np.arange(len(present)) == place), weights)

    def eliminations(self) -> list[Candidate]:
        """Ever fewer of the present terms, each time without the one that is missed least."""
        chosen, found = self._is_present & (self._units < np.inf), []
        target = self._gradient + self._gram @ self._start + RIDGE * self._start
        is_free = np.array(
            [not term.is_kept for term in self._terms] + [False] * (len(chosen) - len(self._terms)), bool
        )
        while True:
            inverse = np.linalg.inv(self._gram[np.ix_(chosen, chosen)] + RIDGE * np.eye(chosen.sum()))
            weights = np.zeros(len(chosen))
            weights[chosen] = inverse @ target[chosen]
            found.append(self._with(chosen, weights))
            if not np.any(is_free & chosen):
                return found[1:]
            losses = np.where(is_free[chosen], weights[chosen] ** 2 / np.diag(inverse), np.inf)
            chosen = chosen & (np.arange(len(chosen)) != np.flatnonzero(chosen)[np.argmin(losses)])

    def _with(self, chosen: Bools, scaled: Floats) -> Candidate:
        old, own, weights = self._candidate, len(self._candidate.free_terms), (scaled / self._units).tolist()
        terms = enumerate(self._terms)
        taken = [
            (place, term._replace(weight=weights[place])) for place, term in terms if chosen[place] or term.is_kept
        ]
        kept = [*(term for term in old.terms if term.is_fixed), *(term for place, term in taken if place < own)]
        return old.with_terms(kept).with_new_terms(term for place, term in taken if place >= own)
