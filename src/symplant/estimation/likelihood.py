"""The likelihood of a system on some data, and its quadratic model in the constants and the starts."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Bools, Floats
from symplant.base.compiling import specialised_once
from symplant.base.lanes import WIDTH, lane_array
from symplant.estimation.data import Data
from symplant.estimation.gauss_newton import solved
from symplant.estimation.lanes.filter import Filter, Guess, Pass
from symplant.estimation.lanes.layout import segmentation_of
from symplant.estimation.lanes.tape import add_products, gram_of
from symplant.estimation.noise import Noise
from symplant.estimation.onsets import Onset
from symplant.realtime.kalman import OUTLIER
from symplant.statespace.system import System

_START_SPREAD = 3.0  # of a state's scale: how far from its usual value a recording may be expected to start
_UNSURE = 0.05  # of a state's scale: the spread that the filter gives to a start
_ROUGHEST = 0.03  # of a state's scale: the errors of a model that is worse count as no larger, for the integrator
_UNKNOWN = 1e-8  # of what is known of a start beforehand: so little only keeps the equations for it regular
USUAL_ACCURACY = 0.3
_NEAR = 0.3  # of a state's scale
_JOINED = 1e-3
_MOST_PASSES = 6
# For each segment, the errors of its guess that are too small to show in the cost or to spoil the derivatives.
_MEAN_MISMATCH, _SPREAD_MISMATCH = 2.0, 0.3

_add_products = specialised_once(add_products)


class Point(NamedTuple):
    values: Floats
    variances: Floats  # those of `Noise`
    guess: Guess  # it holds the starts


class Starts(NamedTuple):
    """What is known of the state at the start of each recording."""

    centres: Floats  # (recordings, n)
    spreads: Floats
    is_stated: Bools
    lows: Floats


class Likelihood:
    """The filter takes each start as a parameter, about which it is a little unsure.

    So it is linearised where the machine really was, which a wide spread about a poor guess would not give.
    """

    def __init__(self, filter_: Filter, starts: Starts, tolerances: Floats, unscored: Bools | None = None):
        self.filter, self.starts, self.tolerances = filter_, starts, tolerances
        self.unscored = None if unscored is None else np.nonzero(unscored)  # readings that only correct the filter
        self.stiffness = self.pull = 1 / starts.spreads**2
        self._linearisation: Linearisation | None = None
        self._last: Point | None = None

    def evaluate(self, point: Point, bar: float = math.inf) -> tuple[float, Point]:
        """The cost, and the point with the guess that gave it. A cost that is clearly over the bar is left rough."""
        source, segments = self.filter, len(point.guess.states)
        prior = float(
            np.sum(self.pull * (point.guess.states[source.segmentation.beginnings] - self.starts.centres) ** 2)
        )
        for passes_left in reversed(range(_MOST_PASSES)):
            found = source.run(*point, self.tolerances)
            cost = found.cost + prior - self._unscored_cost(found)
            is_matched = (
                found.mean_mismatch <= _MEAN_MISMATCH * segments
                and found.spread_mismatch <= _SPREAD_MISMATCH * segments
            )
            # A state that no reading depends on yet has to be right too, for the derivatives by its weights.
            is_near = bar < math.inf or not np.any(
                np.abs(found.better.states - point.guess.states) > _NEAR * source.scales
            )
            if (is_matched and is_near) or not passes_left or not found.has_run or cost - found.mean_mismatch > bar:
                break
            point = point._replace(guess=found.better)
        self._last, self.last_pass = point, found
        return cost + (0.0 if is_matched else found.mean_mismatch), point

    def joined(self, cost: float, point: Point) -> tuple[float, Point]:
        """With the segments joined more closely than the cost needs. A filter with a long memory loses information at
        each join whose guess is a little too wide. The filter is left at the point that is returned."""
        self.filter_at(point)
        if self.last_pass.spread_mismatch > _JOINED or self.last_pass.mean_mismatch > 1:
            closer, reached = self.evaluate(point._replace(guess=self.last_pass.better))
            if closer < cost + _MEAN_MISMATCH * len(point.guess.states):
                return closer, reached
            self.filter_at(point)
        return cost, point

    def _unscored_cost(self, found: Pass) -> float:
        if self.unscored is None or not found.cost < math.inf:
            return 0.0
        weights = self.filter.weights[self.unscored]
        squares = (self.filter.errors[self.unscored] * weights) ** 2
        cost = float(squares.sum() - 2 * np.log(weights[weights > 0]).sum())
        if self.filter.data.mask is not None:
            # The tape has only the widened variance of an outlier. Away from a start, the usual one stands in.
            is_outlier = (squares > 0.999 * OUTLIER**2) & self.filter.data.follows[self.unscored[0]]
            usual = np.median(self.filter.weights, axis=0)[self.unscored[1][is_outlier]]
            cost += 2 * (OUTLIER**2 - 1) * float(np.log(np.maximum(usual / weights[is_outlier], 1.0)).sum())
        return cost

    @property
    def innovations(self) -> Floats:
        """Those of the last pass, with 0 for what is not scored."""
        innovations = self.filter.innovations
        if self.unscored is not None:
            innovations[self.unscored] = 0.0
        return innovations

    def filter_at(self, point: Point) -> Filter:
        """For a point that `evaluate` has returned."""
        if point is not self._last:
            self._last, self.last_pass = point, self.filter.run(*point, self.tolerances)
        return self.filter

    def forget_starts(self) -> None:
        """From now on nothing pulls a start towards its centre. Its spread only damps its steps."""
        self.pull, self._linearisation = 0 * self.pull, None

    def linearised_at(self, point: Point) -> "Linearisation":
        if self._linearisation is None or self._linearisation.point is not point:
            self._linearisation = Linearisation(self, point)
        return self._linearisation


def tolerances_of(source: Filter, noise: Noise, error: float) -> Floats:
    """For each entry of the state, an error in one step that is as large as what the log leaves unexplained anyway.

    That is the entry's disturbance, or else its share of the predictions' `error` against the signals' deviations.
    """
    system, disturbances = source.system, np.zeros(len(source.scales))
    disturbances[: len(system.dynamic)] = [noise.process[name] for name in system.dynamic]
    return (
        np.clip(np.sqrt(disturbances * source.data.dt) / source.scales, min(error, _ROUGHEST), _ROUGHEST)
        * source.scales
    )


def set_up(system: System, data: Data, onset: Onset, accuracy: float, jobs: int | None) -> tuple[Likelihood, Point]:
    """`accuracy` is that of the integrator, against the errors of the predictions."""
    state, segmentation, stated, scales = system.state_vector, segmentation_of(data), dict(system.starts), onset.scales
    is_stated = np.array([leaf.name in stated for leaf in state], bool)
    lows = np.array([0.0 if leaf.name in system.variables_under_roots else -np.inf for leaf in state])
    states, means = np.maximum(onset.states[segmentation.firsts], lows), onset.states.mean(axis=0)
    # Without any disturbance the filter is a plain simulation.
    unsure = np.diag((_UNSURE * scales) ** 2) * any(onset.noise.process[name] > 0 for name in system.dynamic)
    covariances = np.tile(unsure, (len(states), 1, 1)) if onset.covariances is None else onset.covariances.copy()
    covariances[segmentation.beginnings] = unsure * ~is_stated
    centres = np.tile(means, (len(segmentation.beginnings), 1))
    for place in np.flatnonzero(is_stated):
        centres[:, place] = states[segmentation.beginnings, place] = stated[state[place].name]
    spreads = np.maximum(_START_SPREAD * scales, np.abs(states - means).max(axis=0))
    source = Filter(system, data, scales, jobs)
    likelihood = Likelihood(
        source, Starts(centres, spreads, is_stated, lows), accuracy * tolerances_of(source, onset.noise, onset.error)
    )
    return likelihood, Point(np.array(system.values), onset.noise.variances(system), Guess(states, covariances))


class Linearisation:
    """The starts are eliminated, one recording at a time, so that their number costs next to nothing."""

    def __init__(self, likelihood: Likelihood, point: Point):
        source, starts = likelihood.filter_at(point), likelihood.starts
        self.point, self._lows, self._segmentation = point, starts.lows, source.segmentation
        self._covariances, self._recordings = likelihood.last_pass.better.covariances, source.data.stretches[0]
        self.table, self._moves = source.sensitivities()
        if likelihood.unscored is not None:
            self.table[likelihood.unscored] = 0.0
        count, size = len(point.values), len(source.scales)
        self.innovations = self.table[:, :, count + size]
        flat = self.table.reshape(-1, self.table.shape[2])[:, : count + size + 1]
        gram = gram_of(flat)
        if len(self._recordings) == 1 or starts.is_stated.all():
            crossed = np.broadcast_to(gram[count : count + size], (len(self._recordings), size, len(gram)))
        else:
            crossed = self._by_recording(count, size)
        present = point.guess.states[source.segmentation.beginnings]
        pulls = crossed[:, :, count + size] - likelihood.pull * (present - starts.centres)
        is_free = ~starts.is_stated & ((present > starts.lows) | (pulls > 0))
        self._start_information = crossed[:, :, count : count + size] * (is_free[:, :, None] & is_free[:, None, :])
        self._start_links = np.concatenate([crossed[:, :, :count], pulls[:, :, None]], axis=2) * is_free[:, :, None]
        self._start_hessians = self._start_information + np.diag(likelihood.stiffness)
        places = [*range(count), count + size]
        self.gram = gram[places][:, places]
        self._eliminated: dict[float, tuple[Floats, Floats]] = {}

    def _by_recording(self, count: int, size: int) -> Floats:
        """(recordings, n, columns): the products of the starts' columns with all."""
        rows, readings, width = self.table.shape
        sums = lane_array(len(self._recordings), size, width // WIDTH)
        _add_products(
            self.table.reshape(rows * readings, width // WIDTH, WIDTH),
            np.append(self._recordings, rows) * readings,
            count,
            sums,
        )
        return sums.reshape(len(sums), size, width)[:, :, : count + size + 1]

    def _eliminating(self, damping: float) -> tuple[Floats, Floats]:
        """How the starts answer each constant and the errors, and what that takes from the Gram matrix."""
        if damping not in self._eliminated:
            answers = solved(self._start_hessians, self._start_links, damping)
            width = answers.shape[2]
            self._eliminated[damping] = answers, self._start_links.reshape(-1, width).T @ answers.reshape(-1, width)
        return self._eliminated[damping]

    def normal_equations(self, damping: float = 0.0) -> tuple[Floats, Floats, float]:
        """H, g and c, with which a step d of the constants changes the cost by about `d @ H @ d - 2 * g @ d - c`."""
        taken = self._eliminating(damping)[1]
        left = self.gram - taken
        return left[:-1, :-1], left[:-1, -1], float(taken[-1, -1])

    def moved(self, values: Floats, step: Floats, damping: float = 0.0) -> Point:
        """With the starts that suit these values best, and with the guess that follows from both."""
        point, beginnings, answers = self.point, self._segmentation.beginnings, self._eliminating(damping)[0]
        present = point.guess.states[beginnings]
        shifts = np.maximum(answers[:, :, -1] - answers[:, :, :-1] @ step, self._lows - present)
        steps = np.empty((len(shifts), len(step) + shifts.shape[1] + 1))
        steps[:, : len(step)], steps[:, len(step) : -1], steps[:, -1] = step, shifts, 1.0
        changes = (self._moves[:, :, : steps.shape[1]] @ steps[self._segmentation.recordings][:, :, None])[:, :, 0]
        states = np.maximum(point.guess.states + np.where(np.isfinite(changes), changes, 0.0), self._lows)
        return Point(values, point.variances, Guess(states, self._covariances))

    @cached_property
    def jacobian(self) -> Floats:
        """(rows, readings, constants + 1): the derivatives of the predictions and then the innovations, in standard
        deviations. The starts are fitted again as if nothing were known of them."""
        count, size = len(self.point.values), len(self._lows)
        kept = np.concatenate([self.table[:, :, :count], self.innovations[:, :, None]], axis=2)
        shifts = solved(
            self._start_information + (self._start_hessians - self._start_information) * _UNKNOWN, self._start_links
        )
        responses = self.table[:, :, count : count + size]
        if len(shifts) == 1:
            return kept - (responses.reshape(len(kept) * kept.shape[1], size) @ shifts[0]).reshape(kept.shape)
        return kept - responses @ shifts.repeat(np.diff(self._recordings, append=len(responses)), axis=0)

    @property
    def fitted_starts(self) -> float:
        """How many of the starts' entries the readings determine."""
        return float(np.trace(solved(self._start_hessians, self._start_information), axis1=1, axis2=2).sum())
