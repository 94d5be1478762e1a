"""`watch`: feeding a learner from a CSV file that grows, or from a pipe."""

import csv
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from symplant.base.errors import SymplantError, warn
from symplant.dynamics.streaming.learner import Learner
from symplant.logs import Roles, arrow
from symplant.logs.cells import standard_number
from symplant.logs.formats.layout import HEAD_ROWS, Layout, find_layout, is_value, names_held
from symplant.logs.gather import locate
from symplant.logs.table import Table

_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 24
_MARKED_BYTES = 4_096  # before the place reached; if they are still there, it is the same file
_PAUSE_SECONDS = 0.1
_SEPARATORS = ",;\t| "
_LINE_END = re.compile(r"\r\n|\n|\r")


def watch(source: str, roles: Roles, learner: Learner, idle: float | None = None) -> None:
    """Add the rows of a file, or of standard input for "-", until a pipe ends or a file has been idle that long."""
    try:
        if source == "-":
            _drain(sys.stdin.buffer, _Feeder("standard input", roles, learner))
        elif Path(source).is_file():
            _follow(Path(source), roles, learner, idle)
        else:
            with Path(source).open("rb") as pipe:
                _drain(pipe, _Feeder(source, roles, learner))
    except OSError as error:
        raise SymplantError(f"cannot read {source}: {error.strerror}") from None


def _drain(pipe: BinaryIO, feeder: "_Feeder") -> None:
    rest = b""
    while block := os.read(pipe.fileno(), _BLOCK_BYTES):
        lines, rest = _whole_lines(rest + block, feeder.source)
        feeder.feed(lines)
    feeder.feed(rest)


def _follow(path: Path, roles: Roles, learner: Learner, idle: float | None) -> None:
    """The file is opened anew for each block, so that one that was cut short or replaced is read from its start."""
    feeder, mark, last_growth = None, learner.bookmark, time.monotonic()
    while idle is None or time.monotonic() < last_growth + idle:
        try:
            with path.open("rb") as file:
                offset = _resumed_offset(file, mark)
                if feeder is None or (offset == 0 and mark is not None):
                    feeder, mark = _Feeder(str(path), roles, learner), mark if offset else None
                    feeder.skip(_read(file, 0, min(offset, _BLOCK_BYTES)))
                if lines := _whole_lines(_read(file, offset, _BLOCK_BYTES) + file.readline(_LONGEST_LINE), path)[0]:
                    mark = _mark(file, offset + len(lines))
        except FileNotFoundError:
            lines = b""  # between the two steps of a rotation
        if lines and feeder:
            feeder.feed(lines, mark)
            last_growth = time.monotonic()
        else:
            learner.check_health()
            time.sleep(_PAUSE_SECONDS)


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _mark(file: BinaryIO, offset: int) -> dict[str, Any]:
    start = max(offset - _MARKED_BYTES, 0)
    return {"offset": offset, "digest": hashlib.sha256(_read(file, start, offset - start)).hexdigest()}


def _resumed_offset(file: BinaryIO, mark: Any) -> int:
    offset = mark.get("offset") if isinstance(mark, dict) else None
    return offset if isinstance(offset, int) and _mark(file, offset) == mark else 0


def _whole_lines(data: bytes, source: object) -> tuple[bytes, bytes]:
    """A line that has no end yet may be half written, and a number that is cut short is still a number."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    if len(data) - end >= _LONGEST_LINE:
        raise SymplantError(f"{source} has a row of more than {_LONGEST_LINE:,} characters")
    return data[:end], data[end:]


class _Feeder:
    """Lines of text to samples. A line that cannot be read is a missing sample, and does not end days of learning."""

    def __init__(self, source: str, roles: Roles, learner: Learner):
        self.source, self._roles, self._learner = source, roles, learner
        self._head: list[str] = []
        self._layout: Layout | None = None
        self._separator, self._continues = ",", False

    def skip(self, data: bytes) -> None:
        """Learn the layout from the start of a file whose rows were taken in an earlier run."""
        self._rows(data)
        self._continues = bool(data)

    def feed(self, data: bytes, bookmark: Any = None) -> None:
        rows = self._rows(data)
        if self._layout is not None:
            for table, is_restart in self._tables(self._layout, rows):
                self._learner.add(table, self._continues and not is_restart, bookmark)
                self._continues = True

    def _rows(self, data: bytes) -> list[list[str]]:
        lines = [line for line in _LINE_END.split(data.decode("utf-8-sig", errors="replace")) if line.strip()]
        if self._layout is not None:
            return _split(lines, self._separator)
        self._head += lines
        head = self._head[:HEAD_ROWS]
        self._separator = max(_SEPARATORS, key=lambda separator: self._merit(_split(head[:50], separator)))
        rows = _split(head, self._separator)
        if not any(is_value(cell) for row in rows for cell in row):
            if len(head) == HEAD_ROWS:
                raise SymplantError(f"{self.source} has no numbers in its first {HEAD_ROWS} lines")
            return []
        self._layout = find_layout(self.source, rows, self._roles, self._separator)
        lines, self._head = self._head[self._layout.start :], []
        return _split(lines, self._separator)

    def _merit(self, rows: list[list[str]]) -> tuple[int, int]:
        held = max((names_held(row, self._roles) for row in rows), default=0)
        return held, sum(is_value(cell) for row in rows for cell in row)

    def _tables(self, layout: Layout, rows: list[list[str]]) -> Iterator[tuple[Table, bool]]:
        """A header that comes again starts a new recording."""
        empty = Table(self.source, layout.names, lambda *_: (), layout.units, advice=layout.advice)
        places = {name: index for name, (index, _) in locate(empty, self._roles).items()}
        starts = [place + 1 for place, row in enumerate(rows) if row in layout.heading]
        for start, stop in zip([0, *starts], [*starts, len(rows) + 1], strict=True):
            own = [self._checked(row, layout) for row in rows[start : stop - 1] if not row[0].startswith("#")]
            if not own:
                self._continues &= start == 0
                continue
            columns = {
                layout.names[index]: self._column(name, [row[index] for row in own], layout)
                for name, index in places.items()
            }
            units = {place: layout.units.get(index, "") for place, index in enumerate(places.values())}
            yield (
                replace(Table.of_columns(self.source, columns), units=units, decimal_mark=layout.decimal_mark),
                start > 0,
            )

    def _checked(self, row: list[str], layout: Layout) -> list[str]:
        if layout.data_width <= len(row) and not any(row[len(layout.names) :]):
            return row + [""] * (len(layout.names) - len(row))
        warn(f"{self.source} has lines with too few or too many cells; each counts as a missing sample")
        return [""] * len(layout.names)

    def _column(self, name: str, cells: list[str], layout: Layout) -> Any:
        if name == self._roles.trajectory:
            return arrow.from_texts(cells)
        if name == self._roles.time:
            return arrow.from_texts(cell if is_value(cell) else "" for cell in cells)
        if (numbers := arrow.cast(arrow.from_texts(cells), "float64", layout.decimal_mark)) is not None:
            return numbers
        spelt = [standard_number(cell, layout.decimal_mark or ("," if "," in cell else ".")) for cell in cells]
        if None in spelt:
            warn(f"{self.source} has cells of {name!r} that are not numbers; each counts as a missing sample")
        return arrow.cast(arrow.from_texts(number or "nan" for number in spelt), "float64")


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """Line by line, so that a stray quote spoils only its own."""
    if separator == " ":
        return [line.split() for line in lines]
    return [_quoted(line, separator) if '"' in line else line.split(separator) for line in lines]


def _quoted(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
