"""Choosing terms on the linearised problem, where a choice is scored without simulating it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.dynamics.multistep.folds import RIDGE, Folds
from symplant.dynamics.multistep.judging import Judge
from symplant.dynamics.multistep.sketch import Sketch, Term, free_constants

_SHORTLIST = 30
_TRIED_PER_MOVE = 4
_MOST_MOVES = 16
_LEAST_GAIN = 0.1  # nats


class Move(NamedTuple):
    term: Term  # that comes or goes
    active: Bools  # the choice after it


class Linearised:
    """`terms` are the sketch's free terms, then a shortlist of spare ones. A choice of them is a mask, like `active`.

    The parameters are the weights of `terms`, then the sketch's inner constants.
    """

    def __init__(self, judge: Judge, sketch: Sketch, spares: Sequence[Term] = ()):
        simulator = judge.simulator(sketch)
        course, misses = simulator.course, simulator.misses(sketch.values)
        assert misses is not None
        scales = course.scales(course.mean_squares(misses) + course.negligible)
        slopes = simulator.sensitivities(scales, [(term.state, term.body) for term in spares])
        weighted, own, weights = (misses * scales).ravel(), len(sketch.values), len(sketch.free_terms)
        listed = _shortlist(slopes, weighted, own) if spares else np.zeros(0, np.int64)
        if spares:
            slopes = slopes.take(np.concatenate([np.arange(weights), own + listed, np.arange(weights, own)]), axis=1)
        self.judge, self.sketch = judge, sketch
        self.terms = [sketch.terms[place] for place in sketch.free_terms] + [spares[place] for place in listed]
        self.active = np.arange(len(self.terms)) < weights
        self._folds = Folds(course.folds, slopes, weighted)
        inner = [set(free_constants(term.body)) for term in self.terms[:weights]] + [set()] * len(listed)
        uses = [[value in constants for value in sketch.inner_constants] for constants in inner]
        self._uses = np.array(uses, bool).reshape(len(self.terms), own - weights)
        self._weights = np.array([*(term.weight for term in self.terms), *[0.0] * (own - weights)])
        self._states = np.array([term.state for term in self.terms], np.int64)
        self._own_prices = np.array([judge.price([term]) for term in self.terms])
        self._fixed = [term for term in sketch.terms if term.is_fixed]
        self._prices: dict[tuple[int, bytes], float] = {}

    def improvements(self, refused: Collection[object] = (), markup: float = 1.0) -> list[Move]:
        """Single changes, each on top of the last, for as long as the expected score falls."""
        active, path = self.active, list[Move]()
        error = self._errors(active[None])[0]
        while self.terms and len(path) < min(4 + 2 * len(self.sketch.frame.states), _MOST_MOVES):
            moves = self._moves(active, refused)
            if not moves:
                break
            errors = self._errors(np.array([choice for _, choice in moves]))
            states = [self.terms[place].state for place, _ in moves]
            dearer = [self._price(s, move[1]) - self._price(s, active) for s, move in zip(states, moves, strict=True)]
            best = int(np.argmin(changes := errors - error + markup * np.array(dearer)))
            if not changes[best] < -_LEAST_GAIN:
                break
            (place, active), error = moves[best], errors[best]
            path.append(Move(self.terms[place], active))
        return path

    def sketch_of(self, active: Bools) -> Sketch:
        step = self._folds.steps(*self._parameters(active[None]))[0]
        weights = np.count_nonzero(self.active)
        moved = self.sketch.with_values(self.sketch.values + np.concatenate([step[:weights], step[len(self.terms) :]]))
        terms = [moved.terms[place] for place in moved.free_terms]
        terms += [
            term._replace(weight=weight) for term, weight in zip(self.terms[weights:], step[weights:], strict=False)
        ]
        return moved.with_terms(self._fixed + [term for term, is_in in zip(terms, active, strict=True) if is_in])

    def best_drops(self, choices: Bools) -> list[list[int]]:
        """For each choice its terms, from the one that is missed least for its price."""
        losses = self._folds.losses(*self._parameters(choices), self._weights)[:, : len(self.terms)]
        orders = np.argsort(self._nats(losses) - self._own_prices, kind="stable")
        return [order[choice[order]].tolist() for order, choice in zip(orders, choices, strict=True)]

    def _moves(self, active: Bools, refused: Collection[object]) -> list[tuple[int, Bools]]:
        """The likeliest drops, additions and swaps, each as the term that it is about and the choice that it gives."""
        gains = self._folds.gains(*self._parameters(active[None]))[: len(self.terms)]
        order = np.argsort(self._nats(-gains) + self._own_prices, kind="stable")
        additions = order[~active[order]][:_TRIED_PER_MOVE].tolist()
        larger = [_toggled(active, place) for place in additions]
        drops, *drops_of_larger = self.best_drops(np.array([active, *larger]))
        drops = [place for place in drops if self.terms[place][::2] not in refused]
        moves = [(place, _toggled(active, place)) for place in drops[:_TRIED_PER_MOVE]]
        for place, choice, others in zip(additions, larger, drops_of_larger, strict=True):
            # An addition may only pay by taking the place of another term.
            siblings = [other for other in others if other != place and self.terms[other][0] == self.terms[place][0]]
            moves += [(place, choice), *((place, _toggled(choice, other)) for other in siblings[:1])]
        return moves

    def _parameters(self, choices: Bools) -> tuple[Bools, Floats]:
        """Which parameters are free under each choice, and the changes forced on the others."""
        is_free = np.concatenate([choices, choices @ self._uses], axis=1)
        return is_free, ~is_free * -self._weights

    def _errors(self, choices: Bools) -> Floats:
        return self._nats(self._folds.left_out_changes(*self._parameters(choices)))

    def _price(self, state: int, active: Bools) -> float:
        own = active & (self._states == state)
        if (key := (state, own.tobytes())) not in self._prices:
            fixed = [term for term in self._fixed if term.state == state]
            self._prices[key] = self.judge.price(fixed + [self.terms[place] for place in own.nonzero()[0].tolist()])
        return self._prices[key]

    def _nats(self, change: Floats) -> Floats:
        """Of a change in the sum of squares, in which the states count for 1 on average."""
        states = len(self.sketch.frame.states)
        return self.judge.independent.sum() / 2 * np.log(np.maximum(1 + change / states, 1e-6))


def _toggled(active: Bools, place: int) -> Bools:
    active = active.copy()
    active[place] = not active[place]
    return active


def _shortlist(slopes: Floats, misses: Floats, own: int) -> Ints:
    """The spare columns that would each remove the most, once the present parameters have adapted."""
    lengths = np.einsum("ij,ij->j", slopes, slopes) + 1e-300
    units = np.sqrt(lengths[:own])
    products = np.column_stack([slopes[:, :own], misses]).T @ slopes
    products, gradient = products[:-1] / units[:, None], products[-1]
    solved = np.linalg.solve(products[:, :own] / units + RIDGE * np.eye(own), products[:, own:])
    curvatures = np.maximum(lengths[own:] - np.sum(products[:, own:] * solved, axis=0), 0) + 10 * RIDGE * lengths[own:]
    gains = (gradient[own:] - (gradient[:own] / units) @ solved) ** 2 / curvatures
    return np.argsort(-gains, kind="stable")[:_SHORTLIST]
