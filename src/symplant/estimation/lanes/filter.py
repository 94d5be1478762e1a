"""A system's Kalman filter on some data, for any values of its parameters and any noise."""

import math
from collections.abc import Hashable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import specialised_once
from symplant.base.lanes import WIDTH, lane_array, padded_table
from symplant.base.workers import shared, worker_count
from symplant.estimation.data import Data
from symplant.estimation.held_inputs import at_instants, over_rows
from symplant.estimation.lanes.code import compiled
from symplant.estimation.lanes.joins import Joins, join_segments
from symplant.estimation.lanes.kernels import Segments, Series, Tuning, run_segments
from symplant.estimation.lanes.layout import Recorder, new_memory, segmentation_of
from symplant.estimation.lanes.products import lines_of
from symplant.estimation.lanes.stepping import Pace
from symplant.estimation.lanes.tape import Adjoints, Forcing, Responses, forcing_of, pull_back, respond
from symplant.expr.tree import DELAY
from symplant.statespace.system import System

_SPARE_ATTEMPTS = 200  # of a pass, for the few rows at which something quick happens
_EXPLICIT_ATTEMPTS, _STIFF_ATTEMPTS = 32, 100  # for each row, on average
_FOR_CORNERS = 2  # times those, where accuracy comes before speed
_HASTY_ATTEMPTS = 8  # in a search, whose hidden states are to be no quicker than the log can show
_CORNERS = ("sign", "abs", "min", "max")
_KEPT_INPUTS = 8
# Work, in about the seconds of a modest core. The factors were fitted to the times of searches.
_FOR_A_PASS, _FOR_A_REGISTER, _FOR_A_PRODUCT, _FOR_A_RESPONSE = 1.5e-4, 3e-9, 6.6e-9, 7.5e-8

_run_segments, _join_segments = specialised_once(run_segments), specialised_once(join_segments)
_respond, _pull_back = specialised_once(respond), specialised_once(pull_back)


class Guess(NamedTuple):
    """The estimate before the first readings of each segment. Where a recording begins, that is its start."""

    states: Floats
    covariances: Floats


class Pass(NamedTuple):
    cost: float  # -2 log likelihood, up to a constant; infinite if the integrator gave up
    better: Guess  # with the same starts
    mean_mismatch: float  # how much the errors of the guess's states changed the predictions, in units of the cost
    spread_mismatch: float  # and about how much those of its covariances changed the gains
    has_run: bool = True  # to the end of the log


class Filter:
    """The members speak of the last pass.

    `scales` are the usual sizes of the entries of the state. When explicit steps take too many attempts, the filter
    goes over to implicit ones for good, or gives up unless the system `may_be_stiff`.
    """

    def __init__(
        self,
        system: System,
        data: Data,
        scales: Floats,
        jobs: int | None = 1,
        may_be_stiff: bool = True,
        may_hurry: bool = True,
    ):
        self.system, self.data, self.scales, self.segmentation = system, data, scales, segmentation_of(data)
        self.jobs, self.may_be_stiff = jobs, may_be_stiff and system.continuous
        self._threads = min(worker_count(jobs), len(self.segmentation.edges) - 1) if jobs != 1 else 1
        size, count = len(scales), len(self.segmentation.order)
        shapes = (*((size,), (size, size)) * 2, (size, size), (size + 1, size), (2,))
        is_output = np.array([float(name in system.outputs) for name in system.states])
        self._tuning, self._tolerances = (
            Tuning(np.zeros(size), np.ones(len(system.states)), scales, is_output),
            np.ones(size),
        )
        # Smooth equations that take many attempts are stiff, but those with corners need them wherever they turn one.
        has_corners = any(map(system.nodes, _CORNERS))
        self._attempts = _EXPLICIT_ATTEMPTS * (_FOR_CORNERS if has_corners and (may_be_stiff or not may_hurry) else 1)
        if may_hurry and system.hidden and not may_be_stiff:
            self._attempts = _HASTY_ATTEMPTS
        reserved = self._attempts // 2 if may_hurry and (has_corners or not may_be_stiff) else 0
        self._paces = [
            Pace(self._tolerances, reserved, self.may_be_stiff, np.ones(1), *np.zeros((2, 1), np.int64))
            for _ in range(self._threads)
        ]
        self._segments = Segments(
            self.segmentation.bounds, self.segmentation.order, *(np.empty((count, *shape)) for shape in shapes)
        )
        self._join_room = np.empty(3), np.empty((size, 2 * size + 1)), np.empty((2, size, size))
        self._series: tuple[Hashable, list[Series]] | None = None
        self.work = 0.0  # of all passes so far. Unlike their time, it is the same in every run on one thread
        self._compile(is_stiff=False)

    def _compile(self, is_stiff: bool) -> None:
        self.is_stiff, self._form = is_stiff, compiled(self.system, is_stiff, self.system.continuous)
        self.code = self._form.code
        memories = [new_memory(self._form) for _ in range(self._threads)]
        self._memories = [memory for memory, _ in memories]
        self._recorder = Recorder(
            self._form, memories[0][1], len(self.data), len(self.system.parameters) + len(self.scales) + 1
        )
        self.tape = self._recorder.tape

    def run(self, values: Floats, variances: Floats, guess: Guess, tolerances: Floats) -> Pass:
        """`variances` are those of `Noise`, and `tolerances` those of each entry's error in a step."""
        self.values, self._bundles, dynamic = values, self._series_for(values), len(self.system.dynamic)
        self._segments.states[:], self._segments.covariances[:] = guess
        self._tuning.process[:dynamic], self._tuning.sensor[:] = variances[:dynamic], variances[dynamic:]
        self._tolerances[:] = tolerances
        self.work += _FOR_A_PASS
        has_run = all(shared(self._run_share, range(self._threads), self._threads))
        if self.may_be_stiff and not self.is_stiff and not has_run:
            self._compile(is_stiff=True)
            return self.run(values, variances, guess, tolerances)
        if not has_run:
            self.tape.table[:] = np.nan  # the rows that it never came to would hold those of another pass
            return Pass(math.inf, guess, 0.0, 0.0, has_run=False)
        joins = Joins(np.empty_like(guess.states), np.empty_like(guess.covariances), *self._join_room)
        _join_segments(self._segments, self.scales, joins)
        cost, mean_mismatch, spread_mismatch = joins.totals.tolist()
        cost += float(self.segmentation.counts @ np.log(self._tuning.sensor))
        return Pass(
            cost if math.isfinite(cost) else math.inf,
            Guess(joins.states, joins.covariances),
            abs(mean_mismatch) if math.isfinite(mean_mismatch) else math.inf,
            abs(spread_mismatch),
        )

    def _run_share(self, thread: int) -> bool:
        """Return whether the attempts sufficed."""
        memory, pace, first = self._memories[thread], self._paces[thread], self._form.first_parameter
        memory.registers[first : first + len(self.values)] = self.values[:, None]
        for bundle in range(thread, len(self._bundles), self._threads):
            series = self._bundles[bundle]
            attempts = (_STIFF_ATTEMPTS if self.is_stiff else self._attempts) * series.spans.size // WIDTH
            pace.attempts[0], pace.share[0] = attempts + _SPARE_ATTEMPTS, 1.0
            _run_segments(
                self.code,
                series,
                self._tuning,
                pace,
                memory,
                self._segments,
                WIDTH * bundle,
                self._recorder.taped,
                self.tape.table,
            )
            self.work += _FOR_A_REGISTER * len(memory.registers) * int(attempts + _SPARE_ATTEMPTS - pace.attempts[0])
            if pace.attempts[0] <= 0:
                return False
        return True

    def _series_for(self, values: Floats) -> list[Series]:
        """For each bundle. It changes only with the dead times, and most systems on the same data share it."""
        form, segmentation = self._form, self.segmentation
        lengths = self.system.dead_times_at(values) if self.system.dead_times else {}
        taps = (
            tuple((tap.args[0], lengths[tap]) if tap.op == DELAY else tap for tap in part)
            for part in (form.motion_taps, form.output_taps)
        )
        key = (*taps, self.system.continuous)
        if self._series is None or self._series[0] != key:
            if (inputs := segmentation.inputs.get(key)) is None:
                system = self.system.with_values(values) if lengths else self.system
                held = over_rows(system, self.data, form.motion_taps, self.system.continuous)
                present = [lengths[tap] for tap in form.motion_taps if tap.op == DELAY]
                table = np.concatenate([held.values, held.slopes, np.broadcast_to(present, held.slopes.shape)], axis=2)
                read = at_instants(system, self.data, form.output_taps)
                inputs = segmentation.in_lanes(read), segmentation.in_lanes(held.spans), segmentation.in_lanes(table)
                segmentation.inputs = {**dict(list(segmentation.inputs.items())[1 - _KEPT_INPUTS :]), key: inputs}
            arrays: tuple[Any, ...] = (*segmentation.readings, *inputs)
            self._series = (
                key,
                [Series(*(array[first:stop] for array in arrays)) for first, stop in pairwise(segmentation.edges)],
            )
        return self._series[1]

    @property
    def lost_rows(self) -> int:
        return int(self._segments.costs[:, 1].sum())

    def _part(self, first: int, width: int) -> Floats:
        return self.tape.table[:-1, first : first + width]

    @property
    def priors(self) -> Floats:
        """(rows, n): the state before each row's readings."""
        return self._part(self.tape.priors, len(self.scales))

    @property
    def states(self) -> Floats:
        """(rows, n): and after them."""
        return self._part(self.tape.states, len(self.scales))

    @property
    def errors(self) -> Floats:
        """(rows, readings): each reading less its prediction, and 0 where there is none."""
        return self._part(self.tape.errors, len(self.system.states))

    @property
    def weights(self) -> Floats:
        """One over the standard deviations of those, which an outlier widens; and 0 where there is none."""
        return self._part(self.tape.weights, len(self.system.states))

    @property
    def innovations(self) -> Floats:
        return self.errors * self.weights

    def transitions(self, rows: Ints) -> Floats:
        """(rows, n, n): the derivative of the next row's state by that of each of these."""
        lines, places, size = lines_of(self.code.transition), self.code.transition.places, len(self.scales)
        matrices = np.zeros((len(rows), size, size))
        matrices[:, lines, places] = self._part(self.tape.transitions, len(lines))[rows]
        return matrices

    def sensitivities(self) -> tuple[Floats, Floats]:
        """The derivatives of the predictions (rows, readings, columns) in standard deviations, and of the states at
        the segments' beginnings. The columns are the parameters, the start of the row's recording, and then a unit
        step that removes the errors of the guess. For that step the predictions' table has the innovations that
        are left.
        """
        size, count, segments = len(self.scales), len(self.values), self._segments
        jumps = lane_array(len(segments.order), size, -(-(count + size + 1) // WIDTH))
        flat = jumps.reshape(len(jumps), size, jumps.shape[2] * WIDTH)
        flat[1:, :, count + size] = np.where(
            segments.bounds["is_continued"][:-1, None], segments.end_states[:-1] - segments.states[1:], 0.0
        )
        flat[self.segmentation.beginnings, :, count : count + size] = np.eye(size)
        table = self._responses(self._recorder.by_parameters, jumps)
        table[:, :, count + size] = self.innovations - table[:, :, count + size]
        return table, flat

    def forcing(
        self, lines: Ints, columns: Ints, places: Ints, before: Floats | None, after: Floats, count: int
    ) -> Forcing:
        """The forcing at each of these places of the `padded_table`s acts on one line, in one of so many columns."""
        shape = len(self.scales) + len(self.system.states), count
        return forcing_of(lines, columns, places, shape, np.empty((0, 0)) if before is None else before, after)

    @property
    def by_parameters(self) -> Forcing:
        return self._recorder.by_parameters

    def responses(self, forcing: Forcing, starts: Floats | None = None) -> Floats:
        """(rows, readings, columns): what these do to the predictions, in standard deviations. The table is padded.

        `starts` (recordings, n, columns) are changes of the starts that go with them.
        """
        return self._responses(forcing, self._jumps(forcing, starts))

    def state_responses(self, forcing: Forcing, starts: Floats | None = None) -> Floats:
        """(rows, n, columns): and to the state after the readings of each row."""
        states = np.empty((len(self.data), len(self.scales), len(forcing.starts), WIDTH))
        self._responses(forcing, self._jumps(forcing, starts), states)
        return states.reshape(len(self.data), len(self.scales), len(forcing.starts) * WIDTH)

    def _jumps(self, forcing: Forcing, starts: Floats | None) -> Floats:
        jumps = lane_array(len(self.segmentation.order), len(self.scales), len(forcing.starts))
        if starts is not None:
            flat = jumps.reshape(len(jumps), len(self.scales), len(forcing.starts) * WIDTH)
            flat[self.segmentation.beginnings, :, : starts.shape[2]] = starts
        return jumps

    def _responses(self, forcing: Forcing, jumps: Floats, states: Floats | None = None) -> Floats:
        size, groups = jumps.shape[1:3]
        predictions = np.empty((*self.segmentation.shape, groups, WIDTH))
        out = Responses(
            predictions, np.empty((0, 0, 0, WIDTH)) if states is None else states, jumps, lane_array(groups, 2, size)
        )
        readings = len(self.system.states)
        products = len(self.code.transition.places) + size * (readings + 1)
        self.work += len(self.data) * groups * (_FOR_A_PRODUCT * products + _FOR_A_RESPONSE * readings)
        for group in range(groups):
            _respond(self.code, self.tape, self.segmentation.bounds, forcing, group, out)
        return predictions.reshape(*predictions.shape[:2], -1)

    def adjoints(self, errors: Floats, probes: Floats | None = None) -> Adjoints:
        """Of the innovations given, and of random ones. With `probes` in place of those, they are kept for each row."""
        rows, lines = len(self.data), len(self.scales) + len(self.system.states)
        out = Adjoints(
            padded_table(rows, lines),
            padded_table(rows, lines),
            lane_array(lines),
            np.empty((0 if probes is None else rows, lines, WIDTH)),
            lane_array(2, len(self.scales)),
            np.empty((rows, len(self.scales))),
        )
        probes = self.segmentation.probes if probes is None else probes
        _pull_back(
            self.code, self.tape, self.segmentation.goes_on, self.shares, np.ascontiguousarray(errors), probes, out
        )
        return out

    @cached_property
    def shares(self) -> Floats:
        """(rows, 2): for how long a disturbance acts before the step from each row, and after it."""
        if self.system.continuous:
            return np.repeat(self.data.steps[:, None] / 2, 2, axis=1)
        return np.tile([0.0, 1.0], (len(self.data), 1))
