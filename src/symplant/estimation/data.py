"""A log as the estimator sees it: one table of unbroken stretches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.expr import Expr
from symplant.expr.program import Program
from symplant.logs import Log, wrap

_JITTER = 0.25  # of a step: a row this near to the time that a shift asks for is the row that is meant
# Of a signal's usual movement. Without a floor, the rounding of exact data and the integrator's own error would be
# fitted as physics.
RESOLUTION = 1e-3
_OF_BENDING = 0.1  # nor may the floor hide the second differences, which are all that shows of a hidden speed's forces
_MOVEMENT_SHARE = 20  # a signal's usual movement is that over this part of the rows, up to the next number of them
_MOVEMENT_ROWS = 100
_SAMPLED_ROWS = 20_000
_FEW_ROWS = 20


def ragged_range(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes laid end to end: each element's group, and its place in the group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


@dataclass(frozen=True, eq=False)
class Data:
    """`values` has a row for each instant: the measured states, the inputs, and the seconds to the next row.

    Angles are unwrapped, and a missing value is NaN. `follows[r]` says whether row r continues row r - 1.
    A reading outside the `mask` still corrects the filter, but does not count in the error.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    values: Floats
    follows: Bools
    periods: Mapping[str, float] = field(default_factory=dict)
    dt: float = 1.0  # the seconds that a shift of one sample stands for
    mask: Bools | None = None
    origin: "tuple[Data, Ints] | None" = None  # the data that these rows are from, whose inputs tell their past
    are_windows: bool = False  # of simulation

    @classmethod
    def of(cls, log: Log, periods: Mapping[str, float], dt: float | None = None) -> "Data":
        values = np.empty((len(log), len(log.roles.variables) + 1))
        count = len(log.roles.states)
        values[:, :count], values[:, count:-1], values[:, -1] = log.states, log.inputs, log.dt or 1.0
        follows = np.ones(len(log), bool)
        follows[log.bounds[:-1][log.bounds[:-1] < len(log)]] = False
        if log.times is not None:
            values[:-1, -1] = np.where(follows[1:], np.diff(log.times), values[:-1, -1])
        for name, period in periods.items():
            unwrap(values[:, log.roles.variables.index(name)], period)
        return cls(log.roles.states, log.roles.inputs, values, follows, periods, dt or log.dt or 1.0)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> tuple[str, ...]:
        return self.states + self.inputs

    @property
    def measured(self) -> Floats:
        return self.values[:, : len(self.states)]

    @property
    def applied(self) -> Floats:
        """The inputs."""
        return self.values[:, len(self.states) : -1]

    @property
    def steps(self) -> Floats:
        return self.values[:, -1]

    def with_measured(self, measured: Floats) -> "Data":
        return replace(self, values=np.hstack([measured, self.values[:, len(self.states) :]]))

    def with_roles(self, states: tuple[str, ...], inputs: tuple[str, ...]) -> "Data":
        """Some of the signals, of which states may become inputs."""
        columns = [*map(self.names.index, states + inputs), len(self.names)]
        mask = self.mask if self.mask is None else self.mask[:, columns[: len(states)]]
        return replace(self, states=states, inputs=inputs, values=self.values[:, columns], mask=mask)

    @cached_property
    def is_new(self) -> Bools:
        """For each row, whether it tells of the noise. One does not if it and the last repeat every signal, unless
        the log has next to nothing else."""
        is_repeat = np.append(False, np.all(self.values[1:, :-1] == self.values[:-1, :-1], axis=1))
        is_new = ~(is_repeat & np.roll(is_repeat, 1))
        return is_new if np.count_nonzero(is_new) > _FEW_ROWS else np.ones(len(self), bool)

    def take(self, rows: Ints, follows: Bools | None = None) -> "Data":
        """These rows, of which those that were neighbours stay joined unless `follows` says otherwise."""
        joined = self.follows[rows] & (np.diff(rows, prepend=-2) == 1) if follows is None else follows
        mask, origin = (
            None if self.mask is None else self.mask[rows],
            self.origin and (self.origin[0], self.origin[1][rows]),
        )
        return replace(self, values=self.values[rows], follows=joined, mask=mask, origin=origin)

    def begun_again(self, shift: int) -> "Data":
        """Each stretch begins again at the first row from which this shift stays within it. Inputs keep their past.

        The readings before that row are left out, since no model can say what they should be.
        """
        if shift < 0 and shift not in self._begun_again:
            is_within = self.shifted_rows(shift) >= self.row_extents[0]
            broken = self.with_measured(np.where(is_within[:, None], self.measured, np.nan))
            broken = broken.broken_at(is_within & ~np.roll(is_within, 1))
            self._begun_again[shift] = replace(broken, origin=(self, np.arange(len(self))))
        return self._begun_again[shift] if shift < 0 else self

    @cached_property
    def _begun_again(self) -> dict[int, "Data"]:
        return {}

    def broken_at(self, rows: Bools) -> "Data":
        """These rows no longer follow the rows before them."""
        return replace(self, follows=self.follows & ~rows)

    def within(self, rows: Bools) -> "Data":
        """Only these rows stay joined."""
        return self.broken_at(~(rows & np.roll(rows, 1)))

    @cached_property
    def driven(self) -> "Data":
        """Broken wherever an input is missing."""
        return self.broken_at(np.roll(np.isnan(self.applied).any(axis=1), 1))

    @cached_property
    def complete(self) -> "Data":
        """Broken wherever a state or an input is missing."""
        unmeasured = np.isnan(self.measured).any(axis=1)
        return self.driven.broken_at(unmeasured | np.roll(unmeasured, 1))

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

    def rows_with(self, history: int, ahead: int = 1) -> Ints:
        """The rows that end `history` complete rows, and have `ahead` more after them."""
        firsts, lasts = self.complete.stretches
        stretch, place = ragged_range(np.maximum(lasts - ahead - firsts - history + 2, 0))
        return firsts[stretch] + history - 1 + place

    def tile(self, lead: int, length: int, hop: int | None = None) -> tuple[Ints, Ints]:
        """The starts and lengths of windows that cover each stretch after its first `lead` rows."""
        firsts, lasts = self.stretches
        hop = hop or length
        stretch, place = ragged_range(np.maximum(0, -((firsts + lead - 1 - lasts) // hop)))
        starts = firsts[stretch] + lead - 1 + hop * place
        return starts, np.minimum(length, lasts[stretch] - starts)

    def shifted_rows(self, shift: int) -> Ints:
        """For each row, the one that was current `shift*dt` seconds later. It may lie outside the row's stretch."""
        if self._is_even:
            return np.arange(len(self)) + shift
        wanted = self.times + shift * self.dt + _JITTER * np.minimum(self.steps, self.dt)
        return np.searchsorted(self.times, wanted, side="right") - 1

    def column(self, leaf: Expr) -> Floats:
        """A signal at a shift. Beyond the ends of a stretch it keeps its first or its last value."""
        if self.origin is not None:
            return self.origin[0].column(leaf)[self.origin[1]]
        values = self.values[:, self.names.index(leaf.name)]
        return values[np.clip(self.shifted_rows(leaf.shift), *self.row_extents)] if leaf.shift else values

    def filled_column(self, leaf: Expr) -> Floats:
        """The same, with the last value that there was in the place of one that is missing; or the first."""
        values = self.column(leaf)
        if not (is_missing := np.isnan(values)).any():
            return values
        first = np.argmin(is_missing)
        return np.nan_to_num(values[np.maximum.accumulate(np.where(is_missing, first, np.arange(len(self))))])

    def evaluate(self, expressions: Sequence[Expr], rows: Ints) -> Floats:
        """(expressions, rows)."""
        leaves = Expr("", tuple(expressions)).variables()
        points = np.array([self.column(leaf)[rows] for leaf in leaves]).reshape(len(leaves), len(rows))
        return Program.compile(expressions, leaves)(points)

    @cached_property
    def row_extents(self) -> tuple[Ints, Ints]:
        return self.extent(np.arange(len(self)))

    @cached_property
    def times(self) -> Floats:
        """Seconds from the first row, with the stretches laid end to end."""
        return np.cumsum(self.steps - self.dt) - (self.steps - self.dt) + self.dt * np.arange(len(self))

    @cached_property
    def deviations(self) -> Floats:
        """Of the measured signals."""
        return np.sqrt(np.nanvar(self.measured, axis=0) + self.least_variances)

    @cached_property
    def least_variances(self) -> Floats:
        """For each sensor. A position that drifts far is judged by how it moves in a while, not by its range."""
        rows = np.arange(0, len(self), 1 + len(self) // _SAMPLED_ROWS)
        later = np.minimum(rows + min(max(len(self) // _MOVEMENT_SHARE, 1), _MOVEMENT_ROWS), self.extent(rows)[1])
        floors = []
        for column in self.measured.T:
            known = np.flatnonzero(np.isfinite(column))
            first, last = (np.minimum(np.searchsorted(known, ends), len(known) - 1) for ends in (rows, later))
            movement = float(np.mean((column[known[last]] - column[known[first]]) ** 2)) / 2
            around = column[known[np.minimum(first[:, None] + np.arange(3), len(known) - 1)]]
            bending = trimmed_mean(np.diff(around, 2) ** 2)
            floor = max(min(RESOLUTION**2 * movement, _OF_BENDING**2 * bending), RESOLUTION**4 * movement)
            floors.append(max(floor, 1e-24 * float(np.mean(column[known[first]] ** 2))) or 1.0)
        return np.array(floors)

    @cached_property
    def _is_even(self) -> bool:
        return bool(np.all(np.abs(self.steps - self.dt) <= _JITTER * self.dt))


def trimmed_mean(squares: Floats) -> float:
    """Without the largest hundredth, which may be outliers."""
    known = np.sort(squares[np.isfinite(squares)])
    return float(np.mean(known[: len(known) - len(known) // 100])) if len(known) else 0.0


def unwrap(column: Floats, period: float) -> None:
    """An angle that ranges over several turns was logged unwrapped, and its noise must not add turns."""
    known = np.flatnonzero(np.isfinite(column))
    if len(known) == 0 or np.ptp(np.quantile(column[known[:: 1 + len(known) // 10_000]], [0.05, 0.95])) > 2 * period:
        return
    steps = np.diff(column[known])
    column[known[1:]] += period * np.cumsum(np.rint((wrap(steps, period) - steps) / period))
