"""A text table that arrives a few lines at a time, from a pipe or a growing file."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from symplant.base.errors import SymplantError, warn
from symplant.logs import arrow
from symplant.logs.cells import standard_number
from symplant.logs.formats.delimited import SEPARATORS
from symplant.logs.formats.layout import HEAD_ROWS, Layout, find_layout, is_value, names_held
from symplant.logs.gather import locate
from symplant.logs.roles import Roles
from symplant.logs.table import Table

_LINE_END = re.compile(r"\r\n|\n|\r")


class LineReader:
    """A line that cannot be read is a missing sample, and does not end days of learning."""

    def __init__(self, source: str, roles: Roles):
        self.source, self._roles = source, roles
        self._head: list[str] = []
        self._layout: Layout | None = None
        self._separator, self._continues = ",", False

    def skip(self, data: bytes) -> None:
        """Learn the layout from the start of a file whose rows were taken in an earlier run."""
        self._rows(data)
        self._continues = bool(data)

    def read(self, data: bytes) -> Iterator[tuple[Table, bool]]:
        """The tables in some whole lines, each with whether it continues the one before."""
        rows = self._rows(data)
        if self._layout is not None:
            for table, is_restart in self._tables(self._layout, rows):
                yield table, self._continues and not is_restart
                self._continues = True

    def _rows(self, data: bytes) -> list[list[str]]:
        lines = [line for line in _LINE_END.split(data.decode("utf-8-sig", errors="replace")) if line.strip()]
        if self._layout is not None:
            return _split(lines, self._separator)
        self._head += lines
        head = self._head[:HEAD_ROWS]
        self._separator = max(SEPARATORS, key=lambda separator: self._merit(_split(head[:50], separator)))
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
            own = [self._checked(row, layout) for row in rows[start : stop - 1] if not layout.is_comment(row)]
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
