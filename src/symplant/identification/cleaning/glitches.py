"""Telling glitches from rare but true samples.

A step is a shock if a robust fit misses it by far. A true shock comes back: in the steps around it, or in other
steps taken in like circumstances. One that does neither is a glitch, and its shape in time says of which kind.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.base.workers import spread
from symplant.estimation.data import Data, ragged_range
from symplant.identification.cleaning.surprises import DEVIATIONS, Expectation, plain_features, recurs
from symplant.logs import wrap

SPIKES, STUCK, JUMPS = "spikes", "stuck or dropped readings", "jumps"
_OF_A_STEP = 0.6  # the least miss that counts, against a large ordinary step
_OF_A_JUMP = 1.5  # a step that never comes back may be a plain transient, so it has to be larger than this
_APART = 3.0  # times nearly every other miss: the size of a jump
_FREQUENT = 0.02  # the share of rows with a spike, beyond which a sensor loses the benefit of the doubt
_LEAST_ROWS = 12
_LONGEST_SPIKE = 4  # rows; also how many readings on each side show the course that it left
_LEAST_HOLD = 3  # rows
_BLOCK, _MARGIN = 250_000, 100  # rows that are screened together, and those seen on each side of them
_FADING = 5.0  # the most by which the steps of a transient shrink from one row to the next
_PASSES = 4
_WILD = 10  # times the limit: at first, no surroundings excuse so large a spike
_SURROUNDINGS = np.array([range(-9, 0), range(2, 11)])
_CALMEST, _TYPICAL = (0.15, 10.0), (0.5, 6.0)  # a quantile of the misses around, and the multiple that is a shock


def screen(data: Data, jobs: int | None = 1) -> tuple[Data, dict[str, Ints]]:
    """The data with bad readings emptied and broken at jumps, and the rows set aside for each reason."""
    is_frozen = np.column_stack([frozen_readings(column) for column in data.measured.T])
    data = data.with_measured(np.where(is_frozen, np.nan, data.measured)) if is_frozen.any() else data
    follows, count = data.complete.follows, len(data.states)
    periods = np.array([data.periods.get(name, 0.0) for name in data.names])
    edges = np.linspace(0, len(data), 2 + len(data) // _BLOCK).astype(int).tolist()

    def faults_in(block: tuple[int, int]) -> tuple[Ints, ...]:
        seen = slice(max(block[0] - _MARGIN, 0), block[1] + _MARGIN)
        signals = np.ascontiguousarray(data.values[seen, :-1].T)
        durations = data.steps[seen]
        faults = _faults(signals, count, periods, follows[seen], durations)
        _keep_transients(faults[0], signals, follows[seen])
        kinds, states, rows = np.nonzero(faults[..., block[0] - seen.start : block[1] - seen.start])
        return kinds, states, rows + block[0]

    kinds, states, rows = map(np.concatenate, zip(*spread(faults_in, list(pairwise(edges)), jobs), strict=True))
    reasons = (SPIKES, STUCK, JUMPS)
    found = {reason: np.unique(rows[kinds == kind]) for kind, reason in enumerate(reasons) if kind in kinds}
    if is_frozen.any():
        found[STUCK] = np.union1d(found.get(STUCK, rows[:0]), np.flatnonzero(is_frozen.any(axis=1)))
    is_emptied, values, breaks = kinds != reasons.index(JUMPS), data.values, np.zeros(len(data), bool)
    breaks[rows[~is_emptied]] = True
    if is_emptied.any():
        values = values.copy()
        values[rows[is_emptied], states[is_emptied]] = np.nan
        # A wild reading of an angle may have been unwrapped into a whole turn that never happened.
        for state in np.flatnonzero(periods[:count]):
            unwrap(values[:, state], periods[state])
    return replace(data, values=values).broken_at(breaks) if found else data, found


def _keep_transients(spikes: Bools, signals: Floats, follows: Bools) -> None:
    """A recording may begin far from rest. Its first steps then all go one way, and none dwarfs the next."""
    for state, first in zip(*np.nonzero(spikes & ~follows), strict=True):
        length = int(np.argmin(np.append(spikes[state, first : first + 2 * _LONGEST_SPIKE], False)))
        steps = np.diff(signals[state, first : first + max(length, 2) + 1])
        if len(steps) > 1 and np.all((steps[1:] * steps[0] > 0) & (np.abs(steps[:-1]) < _FADING * np.abs(steps[1:]))):
            spikes[state, first : first + length] = False


def frozen_readings(column: Floats) -> Bools:
    """A noisy sensor cannot repeat itself for long, unless it saturates or rounds to zero."""
    found = np.zeros(len(column), bool)
    firsts, stops = _runs(column[1:] == column[:-1])
    if not np.any(is_long := stops - firsts >= _LEAST_ROWS):
        return found
    hold, place = ragged_range((stops - firsts)[is_long])
    rows = firsts[is_long][hold] + place + 1
    live = np.delete(column, rows)
    live = live[np.isfinite(live)]
    bends = np.diff(live[-_BLOCK:], 2)
    # The second differences of white noise change their sign three times in four, and those of a motion seldom do.
    if (
        len(live) > 5 * _LEAST_ROWS
        and np.count_nonzero(~is_long) < _FREQUENT * len(live)
        and np.mean(bends[1:] * bends[:-1] < 0) > 0.55
    ):
        low, high = np.quantile(live, [0.005, 0.995])
        found[rows] = (low < column[rows]) & (column[rows] < high) & (column[rows] != 0) & (firsts[is_long][hold] > 0)
    return found


def _faults(signals: Floats, state_count: int, periods: Floats, follows: Bools, durations: Floats) -> Bools:
    """(spikes, stuck readings and jumps; states; rows). Spikes spoil the fit that finds them, so it is repeated."""
    faults = np.zeros((3, state_count, len(follows)), bool)
    spikes, stuck, jumps = faults
    follows = np.append(False, follows[1:])
    readings = signals[:state_count]
    steps = np.nan_to_num(np.diff(readings, prepend=0.0) * follows, copy=False)
    pace = np.roll(durations, 1) / np.median(durations)
    sensors: list[_Sensor] = []
    for attempt in range(_PASSES):
        usable = follows & ~_touched(spikes)
        if np.count_nonzero(usable) < _LEAST_ROWS:
            break
        mended = _mended(signals, spikes, periods)
        features = plain_features(mended, periods)
        # An input may act within its own row or the next, as through a capacitor, and its true response is no spike.
        moves = np.diff(mended[state_count:], append=mended[state_count:, -1:])
        moves = moves[np.any(np.nan_to_num(moves) != 0, axis=1)]
        features = np.vstack([features, moves, np.roll(moves, 1, axis=1)])
        is_rough = _is_rough(mended[:state_count], steps, usable) & (periods[:state_count] == 0)
        expected = Expectation.of(features, steps / pace, usable, is_rough)
        misses = (steps - expected.steps * pace) * follows
        misses[np.ix_(expected.has_past, ~np.roll(follows, 1))] = 0.0
        parts = zip(readings, misses, periods, expected.deviations, expected.large_steps, strict=False)
        sensors = [_Sensor(follows, features, *part) for part in parts]
        earlier = spikes.copy()
        spikes[:] = [sensor.spikes(own, usable, attempt == 0) for sensor, own in zip(sensors, earlier, strict=True)]
        if np.count_nonzero(spikes != earlier) <= 0.02 * np.count_nonzero(spikes):
            break
    for state, sensor in enumerate(sensors):
        stuck[state] = sensor.stuck(spikes[state])
    spikes &= ~stuck
    for state, sensor in enumerate(sensors):
        jumps[state] = sensor.jumps(spikes[state] | stuck[state], follows & ~_touched(spikes | stuck))
    return faults


def unwrap(column: Floats, period: float) -> None:
    known = np.isfinite(column)
    column[known] = np.unwrap(column[known], period=period)


def _touched(cells: Bools) -> Bools:
    """The rows whose step begins or ends in one of these cells."""
    rows = cells.any(axis=0)
    return rows | np.roll(rows, 1)


def _runs(marks: Bools) -> tuple[Ints, Ints]:
    """Where each run of marks starts and stops."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _mended(signals: Floats, spikes: Bools, periods: Floats) -> Floats:
    mended = signals.copy() if spikes.any() else signals
    for column, is_spike, period in zip(mended, spikes, periods, strict=False):
        if is_spike.any():
            column[is_spike] = np.nan
            if period:
                unwrap(column, period)
            known = np.flatnonzero(~np.isnan(column))
            column[is_spike] = np.interp(np.flatnonzero(is_spike), known, column[known])
    return mended


def _is_rough(readings: Floats, steps: Floats, usable: Bools) -> Bools:
    rows = np.flatnonzero(usable)
    rows = rows[:: 1 + len(rows) // 2_000]
    low, high = np.quantile(readings[:, rows], [0.25, 0.75], axis=1)
    return np.quantile(np.abs(steps[:, rows]), 0.3, axis=1) > 0.1 * (high - low)


@dataclass(frozen=True)
class _Sensor:
    """One state's readings, with the miss of the step into each row."""

    follows: Bools
    features: Floats
    readings: Floats
    misses: Floats
    period: float
    deviation: float
    large_step: float

    @property
    def limit(self) -> float:
        return max(DEVIATIONS * self.deviation, _OF_A_STEP * self.large_step)

    @cached_property
    def shocks(self) -> Ints:
        return np.flatnonzero(np.abs(self.misses) > self.limit)

    @cached_property
    def stretch(self) -> Ints:
        return np.cumsum(~self.follows)

    def spikes(self, known: Bools, usable: Bools, is_first_look: bool) -> Bools:
        """Readings that leave their course by a shock, and are soon back on it."""
        found = np.zeros(len(known), bool)
        if len(self.shocks):
            found[self._there_and_back()] = True
            near = np.zeros(len(found), bool)
            near[np.clip(self.shocks + np.arange(-2, _LONGEST_SPIKE)[:, None], 0, len(found) - 1)] = True
            found[self._off_course(np.flatnonzero(near), known)] = True
        rows = np.flatnonzero(found)
        size = np.maximum(np.abs(self.misses[rows]), np.abs(self.misses[(rows + 1) % len(found)]))
        # Until the spikes are known their misses crowd the surroundings, and only the calmest steps tell.
        share, factor = _CALMEST if is_first_look else _TYPICAL
        is_wild = is_first_look & (size > _WILD * self.limit)
        found[rows[~is_wild & (size < factor * self._local_miss(rows, usable, share))]] = False
        if 0 < np.count_nonzero(found) < _FREQUENT * len(found):
            rows = np.flatnonzero(found & self.follows)
            found[rows[recurs(self.features, self.misses, usable, rows)]] = False
        return found

    def stuck(self, spikes: Bools) -> Bools:
        """One value repeated, where the readings should have moved, until a shock ends it."""
        found = np.zeros(len(spikes), bool)
        if len(self.shocks) == 0:
            return found
        repeats = self.follows & (self.readings == np.roll(self.readings, 1))
        firsts, stops = _runs(repeats)
        firsts = firsts - 1
        firsts, stops = firsts[stops - firsts >= _LEAST_HOLD], stops[stops - firsts >= _LEAST_HOLD]
        # A step from or into a spike says nothing about the hold beside it.
        misses, is_spike = np.append(self.misses, 0.0), np.append(spikes, False)
        entry = misses[firsts] * ~(is_spike[firsts - 1] & ~is_spike[firsts])
        release = misses[stops] * ~(is_spike[stops] & ~is_spike[stops - 1])
        sums = np.cumsum(np.abs(self.misses))
        owed = sums[stops - 1] - sums[firsts]
        is_restless = np.count_nonzero(repeats) - (stops - firsts) < _FREQUENT * len(repeats)
        is_unexpected = is_restless | (owed > 2 * self.deviation * (stops - firsts))
        is_dropped, is_released = np.abs(entry) > self.limit, np.abs(release) > self.limit
        is_last = ~np.append(self.follows, False)[stops] & (np.abs(entry) > _OF_A_JUMP * self.large_step)
        is_faulty = is_released & (owed > 0.5 * np.abs(release)) & is_unexpected
        is_faulty |= is_dropped & ((is_released & (entry * release < 0)) | (is_last & is_unexpected))
        firsts, stops = (firsts + ~is_dropped)[is_faulty], stops[is_faulty]
        hold, place = ragged_range(stops - firsts)
        found[firsts[hold] + place] = True
        return found

    def jumps(self, emptied: Bools, usable: Bools) -> Bools:
        """Large shocks that no bad reading explains, and that are neither kept up in time nor met again."""
        found = np.zeros(len(emptied), bool)
        if len(self.shocks) == 0:
            return found
        rows = self.shocks[~(emptied[self.shocks] | emptied[self.shocks - 1])]
        rows = rows[np.abs(self.readings[rows] - self.readings[rows - 1]) > _OF_A_JUMP * self.large_step]
        around = np.sign(self.misses[rows]) * np.pad(self.misses * usable, 2)[rows + np.arange(5)[:, None]]
        # One like-signed neighbour is not enough, unless it has another: two glitches side by side give that.
        is_like = around > 0.25 * np.abs(self.misses[rows])
        rows = rows[~((is_like[0] & is_like[1]) | (is_like[1] & is_like[3]) | (is_like[3] & is_like[4]))]
        rows = rows[np.abs(self.misses[rows]) > 1.5 * _TYPICAL[1] * self._local_miss(rows, usable, _TYPICAL[0])]
        # A machine that moves abruptly is missed by every size. A reset stands apart from all the other steps.
        others = np.abs(self.misses[np.setdiff1d(np.flatnonzero(usable), rows)])
        rows = rows[np.abs(self.misses[rows]) > _APART * np.quantile(others, 0.995)] if len(others) else rows
        if len(rows):
            found[rows[~recurs(self.features, self.misses, usable, rows)]] = True
        return found

    def _local_miss(self, rows: Ints, usable: Bools, share: float) -> Floats:
        """Where the machine shakes, or does what the rough model does not know, a shock has to be larger."""
        around = rows[:, None] + _SURROUNDINGS[:, None]
        around[around >= len(usable)] = 0  # like those before the start, on a row that ends no step
        around = np.maximum(around, 0)
        ordered = np.sort(np.where(usable[around], np.abs(self.misses[around]), np.inf))
        counts = np.count_nonzero(usable[around], axis=2, keepdims=True)
        quantiles = np.take_along_axis(ordered, (share * (counts - 1)).astype(int), axis=2)
        return np.where(counts > 4, quantiles, 0.0).max(axis=0)[:, 0]

    def _there_and_back(self) -> Ints:
        """Single readings whose miss the next step undoes."""
        rows = self.shocks[self.shocks < len(self.misses) - 1]
        there, back = self.misses[rows], self.misses[rows + 1]
        return rows[np.abs(self._wrapped(there + back)) < 0.6 * np.maximum(np.abs(there), np.abs(back))]

    def _off_course(self, rows: Ints, known: Bools) -> Ints:
        """Those of the rows that lie beyond, and on one side of, both the readings before and the readings after.

        The readings are compared less the motion that was expected between them. Known spikes do not count.
        """
        course, sound = np.cumsum(self.misses), np.flatnonzero(~known)
        reach, offsets = np.arange(_LONGEST_SPIKE + 1)[:, None], []
        for places in (np.searchsorted(sound, rows) - 1 - reach, np.searchsorted(sound, rows, "right") + reach):
            others = sound[np.clip(places, 0, len(sound) - 1)]
            counts = (places >= 0) & (places < len(sound)) & (self.stretch[others] == self.stretch[rows])
            ordered = np.sort(np.where(counts, self._wrapped(course[rows] - course[others]), np.nan), axis=0)
            offsets.append(ordered[counts.sum(axis=0) // 2, np.arange(len(rows))])
        before, after = offsets
        # At either end of a stretch there is one side only, and the step on that side has to be the shock.
        is_first = np.isnan(before) & (np.abs(np.append(self.misses, 0.0)[rows + 1]) > self._end_limit)
        is_last = np.isnan(after) & (np.abs(self.misses[rows]) > self._end_limit)
        before, after = np.where(is_first, after, before), np.where(is_last, before, after)
        smaller, larger = np.sort(np.abs([before, after]), axis=0)
        is_entered = (np.abs(self.misses[rows]) > self.limit / 2) | (np.abs(self.misses[rows - 1]) > self.limit / 2)
        is_entered |= known[rows - 1] | is_first
        return rows[is_entered & (smaller > self.limit) & (np.abs(self._wrapped(before - after)) < 0.8 * larger)]

    @property
    def _end_limit(self) -> float:
        return max(self.limit, _OF_A_JUMP * self.large_step)

    def _wrapped(self, differences: Floats) -> Floats:
        return wrap(differences, self.period) if self.period else differences
