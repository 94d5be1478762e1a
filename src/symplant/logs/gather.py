"""From tables to the arrays of a log: only the named columns, checked, and split where time breaks."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from symplant.base.arrays import Bools, Floats, Ints
from symplant.base.errors import SymplantError, warn
from symplant.logs import clock
from symplant.logs.cells import BadCell, label_changes, to_numbers
from symplant.logs.instants import to_seconds
from symplant.logs.roles import Roles, Signal
from symplant.logs.table import Batch, Column, Table

# The name of a robot log's own clock, unless the user gives it another.
CLOCK_COLUMN = "time"


@dataclass
class Provenance:
    """Where each row came from, and its time and label as they were written there."""

    starts: list[int] = field(default_factory=list)
    places: list[tuple[str, range | Ints]] = field(default_factory=list)
    verbatim: dict[str, list[Column]] = field(default_factory=dict)

    def where(self, row: int) -> str:
        piece = bisect_right(self.starts, row) - 1
        name, rows = self.places[piece]
        return f"{name}, row {rows[row - self.starts[piece]]}"


class Gathered:
    """The rows of all tables, one after the other."""

    def __init__(self, tables: Iterable[Table], roles: Roles) -> None:
        self.roles = roles
        self.states: Floats = np.empty((0, len(roles.states)))
        self.inputs: Floats = np.empty((0, len(roles.inputs)))
        self.provenance = Provenance()
        # Each name as its source spells it, followed by its unit if the source has one.
        self.labels: dict[str, str] = {}
        self._times: list[Floats] = []
        self._joined: list[Bools] = []
        for table in tables:
            self._add(table)
        self.joined: Bools = np.concatenate(self._joined)[:-1]
        is_timed = len(self._times) == len(self._joined)
        if self._times and not is_timed and roles.dt is None:
            raise SymplantError("some of the logs have a clock and some have none; give --dt or --time")
        self.times: Floats | None = None
        if is_timed:
            self.times = self._times[0] if len(self._times) == 1 else np.concatenate(self._times)
        self._times.clear()
        self.dt = roles.dt
        if roles.trajectory:
            self._warn_of_lone_rows()
        if self.times is not None:
            self._split_by_time(self.times)

    def _add(self, table: Table) -> None:
        roles, first_row = _with_written_clock(self.roles, table), len(self.states)
        found = locate(table, roles)
        indices = [index for index, _ in found.values()]
        verbatim: dict[str, list[Column]] = {name: [] for name in found if name not in roles.variables}
        for name, (index, _) in found.items():
            self.labels[name] = f"{table.names[index]} {table.units.get(index, '')}".strip()
        restarts = []
        for batch in table.batches(indices, {found[name][0] for name in verbatim}):
            if batch.is_restart:
                restarts.append(len(self.states) - first_row)
            if len(batch.rows):
                self._append(table, batch, found)
                for name, column in zip(found, batch.columns, strict=True):
                    if name in verbatim:
                        verbatim[name].append(column)
        if len(self.states) == first_row:
            raise SymplantError(f"{table.name} has no rows of data")
        whole = {name: _concatenate(verbatim.pop(name)) for name in list(verbatim)}
        for name, column in whole.items():
            if name in self.roles.names:
                self.provenance.verbatim.setdefault(name, []).append(column)
        joined = np.ones(len(self.states) - first_row, dtype=bool)
        joined[-1] = False
        if roles.trajectory in whole:
            joined[:-1] = ~label_changes(whole[roles.trajectory])
        joined[np.array(restarts, dtype=np.int64) - 1] = False
        self._joined.append(joined)
        if table.times is not None:
            self._times.append(table.times)
        elif roles.time:
            with self._blaming(roles.time, first_row):
                scale, label = found[roles.time][1], self.labels[roles.time]
                self._times.append(to_seconds(whole[roles.time], label, scale, table.decimal_mark, table.name))

    def _append(self, table: Table, batch: Batch, found: dict[str, tuple[int, float | None]]) -> None:
        start = len(self.states)
        self.provenance.starts.append(start)
        self.provenance.places.append((table.name, batch.rows))
        columns = dict(zip(found, batch.columns, strict=True))
        for values, names in ((self.states, self.roles.states), (self.inputs, self.roles.inputs)):
            # Growing in place lets the allocator extend the block, so that a long log is never held twice.
            values.resize((start + len(batch.rows), len(names)), refcheck=False)
            added = values[start:]
            for position, name in enumerate(names):
                with self._blaming(name, start), np.errstate(over="ignore"):
                    numbers, scale = to_numbers(columns[name], table.decimal_mark), found[name][1]
                    added[:, position] = numbers if scale is None else numbers * scale
            added[np.isinf(added)] = np.nan

    @contextmanager
    def _blaming(self, name: str, first_row: int) -> Iterator[None]:
        try:
            yield
        except BadCell as cell:
            raise SymplantError(f"{self.provenance.where(first_row + cell.index)}, column {name!r}: {cell}") from None

    def _warn_of_lone_rows(self) -> None:
        """A misspelt label, or rows that are not sorted by their label, would lose samples unnoticed."""
        is_lone = ~np.append(self.joined, False) & ~np.append(False, self.joined)
        if is_lone.any() and len(is_lone) > 1:
            warn(
                f"{self.provenance.where(int(np.argmax(is_lone)))}: {self.roles.trajectory!r} differs from both "
                f"neighbouring rows ({_count(is_lone)}); the rows of a trajectory must follow each other"
            )

    def _split_by_time(self, times: Floats) -> None:
        steps, name = np.diff(times), self.roles.time or CLOCK_COLUMN
        if (unknown := np.isnan(times)).all():
            raise SymplantError(f"{self.provenance.where(0)}: the time column {name!r} is empty; give --dt instead")
        if unknown.any():
            first = self.provenance.where(int(np.argmax(unknown)))
            warn(f"{first}: {name!r} is missing ({_count(unknown)}); such a row is joined to neither neighbour")
        repeats, returns = self.joined & (steps == 0), self.joined & (steps < 0)
        forward = self.joined & (steps > 0)
        for wrong, what, remedy in (
            (repeats, "repeats", "it is too coarse to be the clock, so give --dt instead"),
            (returns, "goes back", "sort the rows by time"),
        ):
            if wrong.sum() >= max(forward.sum(), 1) + (wrong is returns):
                raise SymplantError(f"{self._first(wrong)}: the time {name!r} {what} ({_count(wrong)}); {remedy}")
            if wrong.any():
                warn(f"{self._first(wrong)}: the time {name!r} {what} ({_count(wrong)}); the log is split there")
        self.joined = forward
        if forward.any():
            gaps = clock.find_gaps(steps, forward)
            self.joined = forward & ~gaps
            first_gap, steps = steps[np.argmax(gaps)], steps[self.joined]
            typical = clock.typical_step(steps)
            self.dt = self.dt or typical
            if gaps.any():
                warn(
                    f"{self._first(gaps)}: a gap of {first_gap:.6g} s where the usual step is "
                    f"{typical:.6g} s ({_count(gaps)}); the log is split there"
                )

    def _first(self, steps: Bools) -> str:
        return self.provenance.where(int(np.argmax(steps)) + 1)


def locate(table: Table, roles: Roles) -> dict[str, tuple[int, float | None]]:
    """The column and the factor of each name.

    A table that lacks the sources but has all the short names holds the finished signals, as one written
    from a log does.
    """
    sources = {name: roles.signal(name) for name in roles.names}
    finished = {name: Signal(name) for name in roles.names}
    for signals in (sources, finished) if table.times is None else (finished,):
        found = {
            name: (index, scale) for name, (key, scale) in signals.items() if (index := table.find(key)) is not None
        }
        if len(found) == len(signals):
            break
    else:
        lacking = [[key for key, _ in signals.values() if table.find(key) is None] for signals in (sources, finished)]
        raise table.missing(min(lacking, key=len)[0])
    owners: dict[int, str] = {}
    for name, (index, _) in found.items():
        if name not in roles.signals and owners.setdefault(index, name) != name:
            raise table.missing(name if table.names[index] != name else owners[index])
    return found


def _with_written_clock(roles: Roles, table: Table) -> Roles:
    """A table written from a robot log has the short names and the log's clock, which alone shows its gaps."""
    has_no_clock = table.times is None and roles.time is None and roles.dt is None
    if has_no_clock and CLOCK_COLUMN in table.names and CLOCK_COLUMN not in roles.names:
        has_sources = all(table.find(signal.source) is not None for signal in roles.signals.values())
        return roles if has_sources else replace(roles, time=CLOCK_COLUMN)
    return roles


def _concatenate(pieces: list[Column]) -> Column:
    if len(pieces) == 1:
        return pieces[0].copy() if isinstance(pieces[0], np.ndarray) else pieces[0]
    from symplant.logs import arrow

    return arrow.concatenate(pieces)


def _count(flags: Bools) -> str:
    count = int(flags.sum())
    return "once" if count == 1 else f"{count:,} times in all"
