"""Playing a log through the real-time filter and integrator: the state's estimate at each row, and simulations."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symplant.base.arrays import Floats, Ints
from symplant.base.compiling import inlined, kernel
from symplant.estimation.data import Data, ragged_range
from symplant.estimation.held_inputs import at_instants, over_rows, taps_of
from symplant.estimation.noise import Noise
from symplant.estimation.observer import assembled, readings_of
from symplant.expr import Expr, variable
from symplant.realtime.algebra import copy
from symplant.realtime.functions import evaluate
from symplant.realtime.integrator import move
from symplant.realtime.kalman import OUTLIER, Filter, correct, normalise, predict, start_at_rest
from symplant.statespace.dead_times import Pieces
from symplant.statespace.motion import Accuracy, new_motion
from symplant.statespace.system import System

_START, _TRACK, _BLIND = range(3)  # how the filter comes to a row
_SLICE_ROWS = 10_000  # of one call of a kernel, which does not see Ctrl-C


class Rows(NamedTuple):
    measured: Floats
    inputs: Floats  # what the outputs read at each row
    spans: Floats  # of the pieces of the step from each row
    held: Floats  # what the motion reads in each of those


class Track(NamedTuple):
    """The filter at each of its visits."""

    states: Floats  # the state vector
    readings: Floats  # what the sensors would read without noise
    innovations: Floats  # the readings less their predictions; NaN where there is none
    variances: Floats  # of those


class Simulation(NamedTuple):
    signals: Floats  # the measured and the hidden ones, window after window
    failures: Ints  # for each window, the row of `signals` at which one passed its limit, or -1


@dataclass(frozen=True, eq=False)
class Playback:
    system: System
    noise: Noise
    data: Data

    def track(self) -> Track:
        """At each row, from the rows of its stretch up to that one."""
        return self._track(*self.data.stretches)

    def estimates(self, ends: Ints, warmup: int | None) -> Floats:
        """The state vector at these rows, each from the `warmup` rows up to it, or else from all of its stretch.

        A sensor that loses the sign, as a rectifier does, can hold the filter on the mirror image of the state. So the
        hidden states also start from the mirror image of their rest, and whichever explains the rows better counts.
        """
        if (
            warmup is None
            and len(ends) > 1
            and 2 * np.sum(np.diff(ends)[np.diff(self.data.extent(ends)[0]) == 0]) > len(self.data)
        ):
            return self._running[ends]
        return self._estimates(ends, warmup)

    @cached_property
    def _running(self) -> Floats:
        """At every row. Windows that cover most of the log, of whatever length, share these."""
        return self._estimates(np.arange(len(self.data)), None)

    def _estimates(self, ends: Ints, warmup: int | None) -> Floats:
        firsts = self.data.extent(ends)[0]
        if warmup is None or self.system.starts:
            starts, stretch = np.unique(firsts, return_inverse=True)
            lasts = np.zeros(len(starts), np.int64)
            np.maximum.at(lasts, stretch, ends)
        else:
            firsts = starts = np.maximum(firsts, ends - warmup + 1)
            stretch, lasts = np.arange(len(ends)), ends
        beginnings = (np.cumsum(lasts - starts + 1) - (lasts - starts + 1))[stretch]
        places, track = beginnings + ends - firsts, self._track(starts, lasts)
        if not self.system.outputs or self.system.is_linear:
            return track.states[places]
        mirrored = self._track(starts, lasts, is_mirrored=True)
        gains = np.append(0.0, np.cumsum(_costs(track) - _costs(mirrored)))
        is_better = gains[places + 1] - gains[beginnings] > OUTLIER**2
        return np.where(is_better[:, None], mirrored.states[places], track.states[places])

    def simulate(self, states: Floats, starts: Ints, lengths: Ints, limits: Floats) -> Simulation:
        """So many rows after each start, from these state vectors. A signal that passes its limit ends its window."""
        system, (window, place) = self.system, ragged_range(lengths)
        rows, windows = starts[window] + place + 1, np.where(place == 0, window, -1 - window)
        result = Simulation(np.empty((len(rows), len(system.signals))), np.full(len(starts), -1))
        hidden = np.array([system.dynamic.index(name) for name in system.hidden], np.int64)
        arguments = self._filter(system.literal, False), self._rows, np.ascontiguousarray(states), hidden, limits
        for first in range(0, len(rows), _SLICE_ROWS):
            _simulate(*arguments, rows, windows, first, min(first + _SLICE_ROWS, len(rows)), result)
        return result

    def _track(self, firsts: Ints, lasts: Ints, is_mirrored: bool = False) -> Track:
        system, data = self.system, self.data
        run, place = ragged_range(lasts - firsts + 1)
        rows = firsts[run] + place
        # The past of an input is known from before a warm-up too, and that of a state is not.
        known = rows - data.row_extents[0][rows] if system.continuous else place
        kinds = np.where(
            place == 0, _START, np.where((known < system.order) | self._lacks_input[rows - 1], _BLIND, _TRACK)
        )
        kalman = self._filter(system.literal.with_safe_roots, True)
        if is_mirrored:
            kalman.rest[
                [leaf.name in system.hidden and leaf.name not in dict(system.starts) for leaf in system.state_vector]
            ] *= -1
        track = Track(np.empty((len(rows), len(system.state_vector))), *np.empty((3, len(rows), len(system.states))))
        for first in range(0, len(rows), _SLICE_ROWS):
            _track(kalman, self._rows, rows, kinds, first, min(first + _SLICE_ROWS, len(rows)), track)
        return track

    def _filter(self, system: System, has_transition: bool) -> Filter:
        of_motion, of_outputs = ({tap: variable(f" {tap}") for tap in taps} for taps in self._taps)
        sides = Expr("", system.motion).substitute(of_motion).args
        count = self._rows.spans.shape[1]
        pieces = Pieces(sides, tuple(of_motion.values()), (1.0,) * count, ((0.0,) * len(of_motion),) * count)
        motion = new_motion(system.state_vector, (), pieces, system.continuous, Accuracy(), has_transition)
        readings = Expr("", tuple(readings_of(system))).substitute(of_outputs).args
        return assembled(self.system, self.noise, motion, list(readings), list(of_outputs.values()))

    @cached_property
    def _taps(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """Those of the motion, and those of the outputs."""
        system = self.system.literal
        of_outputs = taps_of(tuple(readings_of(system)), system.inputs)
        return taps_of(system.motion, system.inputs), tuple(dict.fromkeys((*map(variable, system.inputs), *of_outputs)))

    @cached_property
    def _rows(self) -> Rows:
        system, data = self.system.literal, self.data
        held = over_rows(system, data, self._taps[0], is_cut=system.continuous)
        spans = np.where(held.spans > 1e-12 * data.dt, held.spans, 0.0)
        return Rows(np.ascontiguousarray(data.measured), at_instants(system, data, self._taps[1]), spans, held.values)

    @cached_property
    def _lacks_input(self) -> np.ndarray:
        lacks = np.zeros(len(self.data), bool)
        for leaf in self.system.sampled.variables() if np.isnan(self.data.applied).any() else ():
            if leaf.name in self.system.inputs:
                lacks |= np.isnan(self.data.column(leaf))
        return lacks


def _costs(track: Track) -> Floats:
    """-2 log likelihood of each visit."""
    variances = np.maximum(track.variances, (track.innovations / OUTLIER) ** 2)
    return np.nansum(track.innovations**2 / variances + np.log(variances), axis=1)


@inlined
def _load(f: Filter, rows: Rows, row: int) -> float:
    """The inputs of this row, and those of the step to it. Return the length of that step."""
    seconds = 0.0
    for piece in range(rows.spans.shape[1]):
        seconds += rows.spans[row - 1, piece]
    for piece in range(rows.spans.shape[1]):
        f.motion.shares[piece] = rows.spans[row - 1, piece] / seconds
        for i in range(rows.held.shape[2]):
            f.motion.held[piece, i] = rows.held[row - 1, piece, i]
    for i in range(rows.inputs.shape[1]):
        f.point[len(f.start) + i] = rows.inputs[row, i]
    return seconds if f.motion.is_continuous else 1.0


@kernel
def _track(f: Filter, rows: Rows, visited: Ints, kinds: Ints, first: int, stop: int, out: Track) -> None:
    count = len(f.readings)
    for visit in range(first, stop):
        seconds = _load(f, rows, visited[visit])
        copy(rows.measured[visited[visit]], f.readings)
        is_start = kinds[visit] == _START or not predict(f, seconds, kinds[visit] == _BLIND)
        if is_start:
            start_at_rest(f)
        correct(f, is_start)
        copy(f.prior, out.states[visit])
        for signal in range(count):
            out.readings[visit, signal] = f.point[len(f.point) - count + signal]
            out.innovations[visit, signal] = f.sensors.innovations[signal]
            out.variances[visit, signal] = f.sensors.predicted_variances[signal]


@kernel
def _simulate(
    f: Filter,
    rows: Rows,
    states: Floats,
    hidden: Ints,
    limits: Floats,
    visited: Ints,
    windows: Ints,
    first: int,
    stop: int,
    out: Simulation,
) -> None:
    """`windows` has the window of each visit that is its first, and -1 less that of any other."""
    count = len(f.readings)
    for visit in range(first, stop):
        window = max(windows[visit], -1 - windows[visit])
        if windows[visit] >= 0:
            copy(states[window], f.point)
        if out.failures[window] >= 0:
            continue
        is_accurate = move(f.motion, f.point, _load(f, rows, visited[visit]))
        normalise(f.quaternion, f.point)
        evaluate(f.sensors.function, f.point, f.sensors.results)
        for signal in range(len(limits)):
            value = f.sensors.results[signal] if signal < count else f.point[hidden[signal - count]]
            out.signals[visit, signal] = value
            if not (is_accurate and abs(value) < limits[signal]):
                out.failures[window] = visit
