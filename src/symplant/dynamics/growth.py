"""Adding and dropping terms by their effect on the simulation.

The sensitivities give the effect of hundreds of spare terms at once, without simulating any. A round picks a few
changes on that linearised problem, and keeps them only if the refined equations really score better.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.judging import RIDGE, Folds, Judge, Verdict, ranked
from symplant.dynamics.regressors import order_of
from symplant.dynamics.sketch import ONE, Sketch, Term, free_constants
from symplant.dynamics.spares import Spares

_SHORTLIST = 30
_TRIED_PER_MOVE = 4
_EVALUATIONS = 10
_FAILED_ROUNDS = 2
_DISCOUNT = 0.25


def grow(
    judge: Judge, verdict: Verdict, spares: Spares, rounds: int, seed: Sequence[int], is_late: Callable[[], bool]
) -> Verdict:
    random, failures, refused = np.random.default_rng(seed), 0, set[tuple[int, object]]()
    for _ in range(rounds):
        if is_late() or failures >= _FAILED_ROUNDS:
            break
        offered = [term for term in judge.admissible(spares.draw(verdict.sketch, random)) if term[::2] not in refused]
        order = judge.orders[verdict.sketch.frame.stride]
        offered = [term for term in offered if order_of(term.body.variables()) <= order]
        linearised = _Linearised.of(judge, verdict.sketch, offered)
        path = list(linearised.improvements(spares.max_terms, refused, 1.0))
        outcome = judge.judge(path[-1][1], _EVALUATIONS) if path else None
        if not _is_better(outcome, verdict) and len(path) > 1:
            outcome = judge.judge(path[0][1], _EVALUATIONS)
        if not _is_better(outcome, verdict):
            refused |= {term[::2] for term, _ in path[:1]}
            outcome = _overshot(linearised, spares.max_terms)
        failures += 1
        if outcome is not None and _is_better(outcome, verdict):
            failures *= outcome.score > verdict.score - 1
            verdict = outcome
    return verdict


def _is_better(outcome: Verdict | None, verdict: Verdict) -> bool:
    return outcome is not None and outcome.score < verdict.score


def _overshot(linearised: "_Linearised", max_terms: int) -> Verdict | None:
    """Some terms only pay together. Take in many at a discount, refine, and then prune at the full price."""
    judge, path = linearised.judge, list(linearised.improvements(max_terms, set(), _DISCOUNT))
    larger = judge.judge(path[-1][1], _EVALUATIONS) if path else None
    if larger is None:
        return None
    path = list(_Linearised.of(judge, larger.sketch, []).improvements(max_terms, set(), 1.0))
    return ranked([larger, judge.judge(path[-1][1], _EVALUATIONS) if path else None])[0]


def shrink(judge: Judge, verdict: Verdict, is_late: Callable[[], bool]) -> None:
    """Judge ever smaller versions, each without the third of the terms that matters least."""
    while len(verdict.sketch.free_terms) > len(verdict.errors) and not is_late():
        linearised = _Linearised.of(judge, verdict.sketch, [])
        active = linearised.active.copy()
        for _ in range(max(1, len(verdict.sketch.free_terms) // 3)):
            active[linearised.best_drops(active)[0]] = False
        smaller = judge.judge(linearised.sketch_of(active), _EVALUATIONS // 2)
        # Priors may put back the terms that were dropped.
        if smaller is None or len(smaller.sketch.free_terms) >= len(verdict.sketch.free_terms):
            return
        verdict = smaller


@dataclass
class _Linearised:
    """The free terms, then a shortlist of spare ones. A choice of them is a mask, `active`."""

    judge: Judge
    sketch: Sketch
    terms: list[Term]
    folds: Folds  # its parameters are the weights of `terms`, then the sketch's inner constants
    uses: np.ndarray  # (terms, inner constants)
    active: np.ndarray

    @classmethod
    def of(cls, judge: Judge, sketch: Sketch, spares: list[Term]) -> "_Linearised":
        simulator = judge.simulator(sketch)
        course, misses = simulator.course, simulator.misses(sketch.values)
        assert misses is not None
        scales = course.scales(course.mean_squares(misses) + course.negligible)
        slopes = simulator.sensitivities(scales, [(term.state, term.body) for term in spares])
        weighted, own, weights = (misses * scales).ravel(), len(sketch.values), len(sketch.free_terms)
        listed = _shortlist(slopes, weighted, own)
        columns = np.concatenate([np.arange(weights), own + listed, np.arange(weights, own)])
        terms = [sketch.terms[place] for place in sketch.free_terms] + [spares[place] for place in listed]
        inner = [set(free_constants(term.body)) for term in terms[:weights]] + [set()] * len(listed)
        uses = np.array([[value in own for value in sketch.inner_constants] for own in inner], bool)
        uses = uses.reshape(len(terms), own - weights)
        return cls(
            judge, sketch, terms, Folds(course, slopes[:, columns], weighted), uses, np.arange(len(terms)) < weights
        )

    def improvements(
        self, max_terms: int, refused: set[tuple[int, object]], markup: float
    ) -> Iterator[tuple[Term, Sketch]]:
        """Single changes, each on top of the last, for as long as the expected score falls."""
        active, score = self.active, self._score(self.active, markup)
        for _ in range(4 + 2 * len(self.sketch.frame.states)):
            drops = [place for place in self.best_drops(active) if self.terms[place][::2] not in refused]
            moves: list[tuple[int, ...]] = [(place,) for place in drops[:_TRIED_PER_MOVE]]
            for place in self._best_additions(active)[:_TRIED_PER_MOVE]:
                # An addition may only pay by taking the place of another term.
                others = (other for other in self.best_drops(_toggled(active, [place])) if other != place)
                siblings = [other for other in others if self.terms[other].state == self.terms[place].state]
                moves += [(place,), *((place, other) for other in siblings[:1])]
            choices = [(move[0], _toggled(active, move)) for move in moves]
            trials = [
                (self._score(choice, markup), place, choice)
                for place, choice in choices
                if not choice[place] or self._term_count(choice, self.terms[place].state) <= max_terms
            ]
            expected, place, trial = min(trials, key=lambda trial: trial[0], default=(np.inf, 0, active))
            if not expected < score - 0.1:
                return
            active, score = trial, expected
            yield self.terms[place], self.sketch_of(active)

    def sketch_of(self, active: np.ndarray) -> Sketch:
        step = self.folds.step(*self._parameters(active))
        weights = np.count_nonzero(self.active)
        moved = self.sketch.with_values(self.sketch.values + np.concatenate([step[:weights], step[len(self.terms) :]]))
        terms = [moved.terms[place] for place in moved.free_terms]
        terms += [
            term._replace(weight=weight) for term, weight in zip(self.terms[weights:], step[weights:], strict=False)
        ]
        fixed = [term for term in moved.terms if term.is_fixed]
        return moved.with_terms(fixed + [term for term, is_active in zip(terms, active, strict=True) if is_active])

    def best_drops(self, active: np.ndarray) -> list[int]:
        """The active terms, from the one that is missed least for its price."""
        free, forced = self._parameters(active)
        places = np.flatnonzero(active)
        weights = np.array([self.terms[place].weight for place in places]) + self.folds.step(free, forced)[places]
        inverse, units = self._inverse(free)
        losses = (weights * units[: len(places)]) ** 2 / np.diag(inverse)[: len(places)]
        return places[np.argsort(self._nats(losses) - self._own_prices(places))].tolist()

    def _term_count(self, active: np.ndarray, state: int) -> int:
        return sum(term.state == state and term.body != ONE for term in compress(self.terms, active))

    def _best_additions(self, active: np.ndarray) -> list[int]:
        free, forced = self._parameters(active)
        places, hessian = np.flatnonzero(~active), self.folds.hessian
        slopes = (self.folds.gradient + hessian @ self.folds.step(free, forced))[places]
        inverse, units = self._inverse(free)
        overlaps = hessian[places[:, None], free] / units
        curvatures = hessian[places, places] - np.sum(overlaps @ inverse * overlaps, axis=1)
        gains = slopes**2 / (np.maximum(curvatures, 0) + self.folds.ridge[places])
        return places[np.argsort(self._nats(-gains) + self._own_prices(places))].tolist()

    def _inverse(self, free: np.ndarray) -> tuple[Floats, Floats]:
        units = np.sqrt(self.folds.ridge[free] / RIDGE)
        matrix = self.folds.hessian[free[:, None], free] / np.outer(units, units)
        return np.linalg.inv(matrix + RIDGE * np.eye(len(free))), units

    def _parameters(self, active: np.ndarray) -> tuple[np.ndarray, Floats]:
        """Which parameters are free under this choice, and the changes forced on the others."""
        is_free = np.concatenate([active, self.uses[active].any(axis=0)])
        forced = np.zeros(len(is_free))
        forced[: len(active)] = np.where(active, 0.0, [-term.weight for term in self.terms])
        return np.flatnonzero(is_free), forced

    def _score(self, active: np.ndarray, markup: float) -> float:
        by_state: list[list[Term]] = [[] for _ in self.sketch.frame.states]
        for term in [term for term in self.sketch.terms if term.is_fixed] + [
            self.terms[i] for i in np.flatnonzero(active)
        ]:
            by_state[term.state].append(term)
        price = sum(self.judge.price(self.sketch, terms) for terms in by_state)
        return markup * price + float(self._nats(np.array(self.folds.left_out_change(*self._parameters(active)))))

    def _own_prices(self, places: np.ndarray) -> Floats:
        return np.array([self.judge.price(self.sketch, [self.terms[place]]) for place in places])

    def _nats(self, change: Floats) -> Floats:
        """Of a change in the sum of squares, in which the states count for 1 on average."""
        states = len(self.sketch.frame.states)
        return self.judge.independent.sum() / 2 * np.log(np.maximum(1 + change / states, 1e-6))


def _toggled(active: np.ndarray, places: Sequence[int]) -> np.ndarray:
    return active ^ np.isin(np.arange(len(active)), places)


def _shortlist(slopes: Floats, misses: Floats, own: int) -> np.ndarray:
    """The spare columns that would each remove the most, once the present parameters have adapted."""
    lengths = np.einsum("ij,ij->j", slopes, slopes) + 1e-300
    units = np.sqrt(lengths[:own])
    products = slopes[:, :own].T @ slopes / units[:, None]
    solved = np.linalg.solve(products[:, :own] / units + RIDGE * np.eye(own), products[:, own:])
    gradient = misses @ slopes
    curvatures = np.maximum(lengths[own:] - np.sum(products[:, own:] * solved, axis=0), 0) + 10 * RIDGE * lengths[own:]
    gains = (gradient[own:] - (gradient[:own] / units) @ solved) ** 2 / curvatures
    return np.argsort(-gains, kind="stable")[:_SHORTLIST]
