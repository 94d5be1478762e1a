"""Judging equations by their cross-validated multi-step error and their size."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from symplant.base.arrays import Floats
from symplant.dynamics.multistep import Course, Layout, Simulator
from symplant.dynamics.refinement import refine, weighted_slopes
from symplant.dynamics.sketch import Sketch, Term, free_constants
from symplant.dynamics.track import Track
from symplant.expr import Expr

# Prices, in nats.
_PER_NODE, _PER_CONSTANT = 0.2, 0.6
_PER_STATE_LEVEL = 1.5  # a slow state, such as a position, is a clock that can stand in for any drift
_PER_LAG = 0.3
_PER_STRIDE = 3.0
_KINEMATIC_BONUS = 0.25  # for each independent error: `x' = v` alone is worth 40% in mean square
RIDGE = 1e-7
KN = {}


@dataclass(frozen=True)
class Verdict:
    sketch: Sketch
    score: float  # lower is better
    state_scores: Floats
    errors: Floats  # cross-validated RMSE by state
    misses: Floats = field(repr=False)  # cross-validated, at each step of the course


class Judge:
    """Holds the windows on which all candidates are compared. `orders` is the longest history at each stride."""

    def __init__(self, track: Track, layout: Layout, orders: dict[int, int], independent: float):
        self.track, self.layout, self.orders = track, layout, orders
        self.independent = independent  # how many independent errors of each state the windows count for
        self.course = functools.cache(lambda stride: Course(track, layout, orders[stride], stride, max(orders)))
        self.verdicts: list[Verdict] = []

    def simulator(self, sketch: Sketch) -> Simulator:
        return Simulator(self.course(sketch.frame.stride), *sketch.parametrised())

    def judge(self, sketch: Sketch, evaluations: int) -> Verdict | None:
        """Refine the constants and score the result; None if it diverges."""
        simulator = self.simulator(sketch)
        values = refine(simulator, sketch.values, evaluations)
        misses = None if values is None else simulator.misses(values)
        if values is None or misses is None:
            return None
        course, sketch = simulator.course, sketch.with_values(values)
        scales = course.scales(course.mean_squares(misses) + course.negligible)
        slopes, weighted = weighted_slopes(simulator, scales), (misses * scales).ravel()
        folds = Folds(course, slopes, weighted)
        steps = folds.left_out_steps(np.arange(len(values)), np.zeros(len(values)))
        for part, step in zip(folds.parts, steps, strict=True):
            weighted[part] += slopes[part] @ step
        left_out = weighted.reshape(misses.shape) / np.where(scales > 0, scales, 1.0)
        # An unconverged fit would seem to gain from the linear step, which it has not been shown to survive.
        mean_squares = np.maximum(course.mean_squares(left_out), course.mean_squares(misses))
        log_errors = course.log_errors(mean_squares + course.negligible + self._bending(sketch.frame.stride))
        prices = [self.price(sketch, sketch.of_state(state)) for state in range(len(log_errors))]
        state_scores = self.independent / 2 * log_errors + prices
        errors = np.sqrt(np.sum(mean_squares * course.counts, axis=0) / course.counts.sum(axis=0))
        score = float(state_scores.sum()) + _PER_STRIDE * (sketch.frame.stride > 1)
        verdict = Verdict(sketch, score, state_scores, errors, left_out.astype(np.float32))
        self.verdicts.append(verdict)
        return verdict

    def price(self, sketch: Sketch, terms: Sequence[Term]) -> float:
        """Of one equation."""
        if len(terms) == 1 and terms[0].is_fixed and terms[0].body.is_variable:
            return -_KINEMATIC_BONUS * self.independent
        costs = [_cost(term.body) for term in terms if not term.is_fixed]
        levels = {name for _, names, _ in costs for name in names if name in sketch.frame.states}
        lag = max((lag for _, _, lag in costs), default=0)
        return KN.get("price", 1) * (
            sum(cost for cost, _, _ in costs) + _PER_STATE_LEVEL * len(levels) + _PER_LAG * lag
        )

    @functools.cache  # noqa: B019
    def _bending(self, stride: int) -> Floats:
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


@functools.lru_cache(maxsize=8192)
def _cost(body: Expr) -> tuple[float, frozenset[str], int]:
    """A term's own price, the signals whose level it uses, and its longest lag."""

    def levels(node: Expr, below: list[frozenset[str]]) -> frozenset[str]:
        is_difference = node.op == "sub" and node.args[0].is_variable and node.args[0].name == node.args[1].name
        if is_difference or node.op in ("sin", "cos"):
            return frozenset()
        return frozenset([node.name] if node.is_variable else []).union(*below)

    def size(node: Expr, below: list[int]) -> int:
        return 1 if node.op == "sub" and node.args[0].name == node.args[1].name != "" else 1 + sum(below)

    price = _PER_NODE * (body.fold(size) + 3) + _PER_CONSTANT * (1 + len(free_constants(body)))
    return price, body.fold(levels), max((-leaf.shift for leaf in body.variables()), default=0)


class Folds:
    """The linearised problem, fold by fold, from which the constants without any one fold follow at once."""

    def __init__(self, course: Course, slopes: Floats, misses: Floats):
        edges = np.flatnonzero(np.diff(course.folds, prepend=-1, append=-1)) * course.measured.shape[1]
        self.parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self.hessians = np.array([slopes[part].T @ slopes[part] for part in self.parts])
        self.gradients = np.array([misses[part] @ slopes[part] for part in self.parts])
        self.hessian, self.gradient = self.hessians.sum(axis=0), self.gradients.sum(axis=0)
        self.ridge = RIDGE * np.diag(self.hessian) + 1e-300

    def step(self, free: np.ndarray, forced: Floats) -> Floats:
        """The best change of the parameters `free`, when the others change by `forced`."""
        return self._steps(self.hessian[None], self.gradient[None], free, forced)[0]

    def left_out_steps(self, free: np.ndarray, forced: Floats) -> Floats:
        """The same for each fold, from the other folds alone."""
        if len(self.parts) == 1:
            return self.step(free, forced)[None]
        return self._steps(self.hessian - self.hessians, self.gradient - self.gradients, free, forced)

    def change(self, step: Floats) -> float:
        """Of the sum of squares."""
        return float(step @ (2 * self.gradient + self.hessian @ step))

    def left_out_change(self, free: np.ndarray, forced: Floats) -> float:
        steps = self.left_out_steps(free, forced)
        return float(np.sum(steps * (2 * self.gradients + (self.hessians @ steps[..., None])[..., 0])))

    def _steps(self, hessians: Floats, gradients: Floats, free: np.ndarray, forced: Floats) -> Floats:
        steps = np.tile(forced, (len(hessians), 1))
        units = np.sqrt(self.ridge[free] / RIDGE)
        matrices = hessians[:, free[:, None], free] / np.outer(units, units) + RIDGE * np.eye(len(free))
        pulls = (gradients + hessians @ forced)[:, free] / units
        steps[:, free] = -np.linalg.solve(matrices, pulls[..., None])[..., 0] / units
        return steps
