"""Excel and OpenDocument workbooks. Each sheet that holds the names is a recording."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symplant.base.errors import SymplantError, warn
from symplant.logs.formats import Format
from symplant.logs.formats.layout import HEAD_ROWS, Layout, filled, find_layout, names_held
from symplant.logs.roles import Roles
from symplant.logs.table import Batch, Column, Table


def tables(path: Path, roles: Roles | None) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    found = [
        _table(str(path) if len(sheets) == 1 else f"{path}, sheet {name!r}", rows, roles)
        for name, rows in sheets.items()
        if any(map(filled, rows[:HEAD_ROWS]))
    ]
    if not found:
        raise SymplantError(f"{path} is empty")
    if roles is not None:
        best = max(found, key=lambda table: names_held(table.names, roles))
        found = [table for table in found if names_held(table.names, roles) == len(roles.names)] or [best]
        if len(found) > 1:
            warn(f"{path}: {len(found)} sheets hold the columns, and each was read as a recording")
    yield from found


def _table(source: str, rows: Sequence[Sequence[Any]], roles: Roles | None) -> Table:
    # Numbers stand in as 0, so that only text has a say in the decimal mark.
    head = [["0" if isinstance(cell, float | int) else str(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    layout = find_layout(source, head, roles)

    def batches(wanted: Sequence[int], verbatim: Collection[int]) -> Iterator[Batch]:
        numbered = layout.without_footer(list(enumerate(rows[layout.start :], layout.start + 1)))
        for kept, batch in layout.data_rows(numbered):
            yield batch._replace(columns=[_column([row[index] for row in kept], layout) for index in wanted])

    return Table(source, layout.names, batches, layout.units, layout.decimal_mark, layout.advice)


def _column(cells: list[Any], layout: Layout) -> Column:
    from symplant.logs import arrow

    if set(map(type, cells)) <= {float, int, bool}:
        return np.array(cells, dtype=np.float64)
    mark = layout.decimal_mark or "."
    return arrow.from_texts(str(cell).replace(".", mark) if isinstance(cell, float) else str(cell) for cell in cells)


FORMAT = Format("a workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), tables, extra="excel")
