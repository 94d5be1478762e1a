"""Judging equations by their cross-validated multi-step error and their size."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.multistep.course import Course, Layout
from symplant.dynamics.multistep.folds import RIDGE, Folds
from symplant.dynamics.multistep.prices import KINEMATIC_BONUS, PER_STRIDE, STATE_SPACE_BONUS, Prices
from symplant.dynamics.multistep.refinement import refine
from symplant.dynamics.multistep.simulator import Simulator
from symplant.dynamics.multistep.sketch import Sketch, Term, is_kinematic
from symplant.dynamics.track import Track

_FEWEST_ERRORS, _MOST_ERRORS = (10.0, 70.0), 400.0
_MOST_ROWS_PER_ERROR = 14.0


@dataclass(frozen=True, eq=False)
class Verdict:
    sketch: Sketch
    log_errors: Floats  # cross-validated, by state
    state_scores: Floats
    errors: Floats  # cross-validated RMSE by state
    independent: Floats  # how many independent errors these residuals amount to, by state
    misses: Floats = field(repr=False)  # cross-validated, at each step of the course

    @functools.cached_property
    def score(self) -> float:
        """In nats; lower is better."""
        return float(self.state_scores.sum()) + PER_STRIDE * (self.sketch.frame.stride > 1)


class Judge:
    """Holds the windows on which all candidates are compared. `orders` is the longest history at each stride."""

    def __init__(self, track: Track, layout: Layout, orders: dict[int, int], prices: Prices):
        self.track, self.layout, self.orders, self.prices = track, layout, orders, prices
        self.independent = np.full(track.state_count, 50.0)
        self._courses = {stride: Course(track, layout, order, stride, max(orders)) for stride, order in orders.items()}
        self._bending = functools.cache(self._bending_of)
        self.verdicts: list[Verdict] = []

    def course(self, stride: int) -> Course:
        return self._courses[stride]

    def simulator(self, sketch: Sketch) -> Simulator:
        return Simulator(self.course(sketch.frame.stride), *sketch.parametrised())

    def judge(self, sketch: Sketch, evaluations: int, only_state: int | None = None) -> Verdict | None:
        """Refine the constants, or those of one equation, and score the result; None if it diverges."""
        held = {term[::2] for term in sketch.terms if only_state not in (None, term.state) and not term.is_fixed}
        sketch = sketch.with_terms(term._replace(is_fixed=term.is_fixed or term[::2] in held) for term in sketch.terms)
        simulator = self.simulator(sketch)
        values = refine(simulator, sketch.values, evaluations)
        misses = None if values is None else simulator.misses(values)
        if values is None or misses is None:
            return None
        course, refined = simulator.course, sketch.with_values(values).tidied()
        refined = refined.with_terms(
            term._replace(is_fixed=False) if term[::2] in held else term for term in refined.terms
        )
        scales = course.scales(course.mean_squares(misses) + course.negligible)
        slopes, weighted = simulator.sensitivities(scales), (misses * scales).ravel()
        everything = np.ones((1, len(values)), bool)
        steps = Folds(course.folds, slopes, weighted).left_out_steps(everything, np.zeros(everything.shape))
        for part, (step,) in zip(course.folds, steps, strict=True):
            weighted[part] += slopes[part] @ step
        independent = self._independent_errors(sketch, course, slopes, weighted)
        left_out = weighted.reshape(misses.shape) / np.where(scales > 0, scales, 1.0)
        # An unconverged fit would seem to gain from the linear step, which it has not been shown to survive.
        mean_squares = np.maximum(course.mean_squares(left_out), course.mean_squares(misses))
        floor = course.negligible + self._bending(sketch.frame.stride)
        log_errors = course.log_errors(mean_squares + floor)
        errors = np.sqrt(np.sum(mean_squares * course.counts, axis=0) / course.counts.sum(axis=0))
        scores = self._state_scores(refined, log_errors)
        verdict = Verdict(refined, log_errors, scores, errors, independent, left_out.astype(np.float32))
        if math.isfinite(verdict.score):
            self.verdicts += [verdict] * (only_state is None)
            return verdict
        return None

    def refined(self, sketch: Sketch, course: Course, evaluations: int) -> Sketch | None:
        """With its constants fitted to other windows; None if it diverges there."""
        values = refine(Simulator(course, *sketch.parametrised()), sketch.values, evaluations)
        return None if values is None else sketch.with_values(values)

    def admissible(self, terms: list[Term]) -> list[Term]:
        """The spare terms that are worth trying. Priors rule some out."""
        return terms

    def calibrate(self) -> list[Verdict]:
        """Weigh errors against size by how much evidence the best residuals hold, and score all verdicts again."""
        verdicts = ranked(self.verdicts)
        best = np.argsort([verdict.log_errors for verdict in verdicts], axis=0, kind="stable")[: 1 + len(verdicts) // 3]
        counts = np.take_along_axis(np.array([verdict.independent for verdict in verdicts]), best, axis=0)
        # Too low a count refuses terms that matter, which costs far more than a few that do not.
        fewest = np.clip(np.count_nonzero(self.track.follows) / _MOST_ROWS_PER_ERROR, *_FEWEST_ERRORS)
        self.independent = np.clip(np.median(counts, axis=0), fewest, _MOST_ERRORS)
        for course in self._courses.values():
            course.importance = self.independent / self.independent.mean()
        self.verdicts = [
            replace(verdict, state_scores=self._state_scores(verdict.sketch, verdict.log_errors))
            for verdict in self.verdicts
        ]
        return ranked(self.verdicts)

    def price(self, terms: Sequence[Term]) -> float:
        """Of one equation."""
        if not terms:
            return 0.0
        evidence = float(self.independent[terms[0].state])
        return -KINEMATIC_BONUS * evidence if is_kinematic(terms) else self.prices.of_equation(terms, evidence)

    def _state_scores(self, sketch: Sketch, log_errors: Floats) -> Floats:
        scores = self.independent / 2 * log_errors
        for state in range(len(scores)):
            scores[state] += self.price(sketch.of_state(state))
        for limit in sketch.limits:
            scores[limit.state] += self.prices.of_stop(sketch.frame.states[limit.state])
        is_state_space = sketch.frame.stride == 1 and sketch.equations.order == 1
        return scores - STATE_SPACE_BONUS * self.independent * is_state_space

    def _independent_errors(self, sketch: Sketch, course: Course, slopes: Floats, misses: Floats) -> Floats:
        """By state, the n for which a useless weight would remove 1/n of the squared error by chance.

        Errors in a simulation last, so n is far below the number of rows. It follows from how the gradients
        of the cross-validated misses scatter between blocks of time (White's sandwich estimate).
        """
        states = len(self.independent)
        edges = course.block_starts
        counts = np.zeros(states)
        for state in range(states):
            own = [column for column, place in enumerate(sketch.free_terms) if sketch.terms[place].state == state]
            own_slopes, own_misses = slopes[state::states][:, own], misses[state::states]
            units = np.linalg.norm(own_slopes, axis=0) + 1e-300
            own_slopes = own_slopes / units
            gradients = np.add.reduceat(own_slopes * own_misses[:, None], edges) if own else np.zeros((1, 0))
            spread = gradients.T @ gradients
            by_chance = np.trace(np.linalg.solve(own_slopes.T @ own_slopes + RIDGE * np.eye(len(own)), spread))
            if by_chance > 0:
                counts[state] = len(own) * (own_misses @ own_misses) / by_chance
        return counts

    def _bending_of(self, stride: int) -> Floats:
        """The mean square that straight lines between the steps of a stride add, beyond the noise."""
        rows = self.layout.anchors[self.layout.lengths >= max(stride, 2)]
        rows = (rows[:, None] + np.arange(0, max(1, int(np.median(self.layout.lengths)) - stride), stride)).ravel()
        rows = rows[rows + stride <= self.track.extent(np.minimum(rows, len(self.track) - 1))[1]]
        if stride == 1 or len(rows) == 0:
            return np.zeros(self.track.state_count)
        states = self.track.states
        bending = [
            np.nanmean(((states[rows] + states[rows + s]) / 2 - states[rows + s // 2]) ** 2, axis=0)
            for s in (stride, 2)
        ]
        return np.maximum(bending[0] - bending[1], 0.0) / 2


def ranked(verdicts: Sequence[Verdict | None]) -> list[Verdict]:
    """Ties go by the constants, so that the order in which threads finished does not matter."""
    return sorted(filter(None, verdicts), key=lambda verdict: (verdict.score, verdict.sketch.values.tolist()))
