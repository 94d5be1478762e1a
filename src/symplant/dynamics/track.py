"""A log as dynamics sees it: one table of unbroken stretches, and windows cut from that."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.logs import Log, wrap


def ragged_range(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes laid end to end: each element's group, and its place in the group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


@dataclass(frozen=True)
class Track:
    """`values` has a row for each row of the log: states, inputs, and the time to the next row.

    Angles are unwrapped. `follows[r]` says whether row r continues row r - 1.
    """

    values: Floats
    follows: Bools
    state_count: int
    sampled_inputs: int = 0  # the first so many inputs are states of another part of the machine

    @classmethod
    def of(cls, log: Log, periods: dict[str, float]) -> "Track":
        values = np.empty((len(log), len(log.roles.variables) + 1))
        count = len(log.roles.states)
        values[:, :count], values[:, count:-1], values[:, -1] = log.states, log.inputs, log.dt or 1.0
        follows = np.ones(len(log), bool)
        follows[log.bounds[:-1][log.bounds[:-1] < len(log)]] = False
        if log.times is not None:
            values[:-1, -1] = np.where(follows[1:], np.diff(log.times), values[:-1, -1])
        for name, period in periods.items():
            column = values[:, log.roles.variables.index(name)]
            known = np.flatnonzero(np.isfinite(column))
            steps = np.diff(column[known])
            column[known[1:]] += period * np.cumsum(np.rint((wrap(steps, period) - steps) / period))
        return cls(values, follows, count)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def states(self) -> Floats:
        return self.values[:, : self.state_count]

    @property
    def inputs(self) -> Floats:
        return self.values[:, self.state_count : -1]

    def broken_at(self, rows: Bools) -> "Track":
        """These rows no longer follow the rows before them."""
        return replace(self, follows=self.follows & ~rows)

    def driven(self) -> "Track":
        """Broken wherever an input is missing."""
        return self.broken_at(np.roll(np.isnan(self.inputs).any(axis=1), 1))

    def complete(self) -> "Track":
        """Broken wherever a state or an input is missing."""
        unmeasured = np.isnan(self.states).any(axis=1)
        return self.driven().broken_at(unmeasured | np.roll(unmeasured, 1))

    def within(self, rows: Bools) -> "Track":
        """Only these rows stay joined."""
        return self.broken_at(~(rows & np.roll(rows, 1)))

    @cached_property
    def stretches(self) -> tuple[Ints, Ints]:
        """The first and the last row of each unbroken stretch."""
        firsts = np.flatnonzero(~self.follows)
        return firsts, np.append(firsts[1:], len(self)) - 1

    def extent(self, rows: Ints) -> tuple[Ints, Ints]:
        """The first and the last row of the stretch that each of these rows is in."""
        firsts, lasts = self.stretches
        stretch = np.searchsorted(firsts, rows, side="right") - 1
        return firsts[stretch], lasts[stretch]

    def read(self, rows: Ints, lasts: Ints, stride: int) -> Floats:
        """The values of these rows, with each input averaged over the step that starts there."""
        table = self.values[rows]
        if stride > 1:
            stops = np.maximum(np.minimum(rows + stride, lasts), rows + 1)
            sums = self._input_sums
            table[:, self.state_count + self.sampled_inputs : -1] = (sums[stops] - sums[rows]) / (stops - rows)[:, None]
            table[:, -1] *= stride
        return table

    @cached_property
    def _input_sums(self) -> Floats:
        held = self.inputs[:, self.sampled_inputs :]
        return np.vstack([np.zeros(held.shape[1]), np.nancumsum(held, axis=0)])


@dataclass(frozen=True)
class Windows:
    """Stretches to simulate, laid end to end on the model's clock, each after the history it starts from."""

    table: Floats
    sources: Ints  # the row of the track for each row of the table
    starts: Ints  # the first row to be simulated in each window
    stops: Ints

    @classmethod
    def cut(cls, track: Track, anchors: Ints, steps: Ints, order: int, stride: int) -> "Windows":
        """Windows of `steps` steps that start from the measured rows `anchors`.

        History from before the start of a stretch is extended backwards along the line through the rows there are.
        """
        window, place = ragged_range(order + steps)
        firsts, lasts = (bound[window] for bound in track.extent(anchors))
        wanted = anchors[window] + stride * (place - order + 1)
        sources = np.clip(wanted, firsts, lasts)
        table = track.read(sources, lasts, stride)
        if len(early := np.flatnonzero(wanted < firsts)):
            first, anchor = firsts[early], anchors[window[early]]
            slope = (track.states[anchor] - track.states[first]) / np.maximum(anchor - first, 1)[:, None]
            table[early, : track.state_count] += slope * (wanted[early] - first)[:, None]
        stops = np.cumsum(order + steps)
        return cls(table, sources, stops - steps, stops)

    @cached_property
    def simulated(self) -> tuple[Ints, Ints]:
        """The window and the row of each step to be simulated."""
        window, place = ragged_range(self.stops - self.starts)
        return window, self.starts[window] + place


def tile(track: Track, lead: int, length: int, hop: int | None = None) -> tuple[Ints, Ints]:
    """Anchors and lengths, in rows, of windows that cover each stretch after its first `lead` rows."""
    firsts, lasts = track.stretches
    hop = hop or length
    stretch, place = ragged_range(np.maximum(0, -((firsts + lead - 1 - lasts) // hop)))
    anchors = firsts[stretch] + lead - 1 + hop * place
    return anchors, np.minimum(length, lasts[stretch] - anchors)
