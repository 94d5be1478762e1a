"""One reader per file format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from symplant.base.errors import SymplantError
from symplant.logs import memory
from symplant.logs.roles import Roles
from symplant.logs.table import Table


def open_tables(items: list[Any], roles: Roles) -> Iterator[Table]:
    for number, item in enumerate(items):
        if memory.is_path(item):
            yield _open_csv(Path(item))
        else:
            yield memory.table_of(item, "the data" if len(items) == 1 else f"recording {number}", roles)


def _open_csv(path: Path) -> Table:
    import pyarrow.csv

    from symplant.logs import arrow

    try:
        table = pyarrow.csv.read_csv(path)
    except (OSError, ValueError) as error:
        raise SymplantError(f"cannot read {path}: {error}") from error
    return Table.of_columns(str(path), {name: arrow.to_column(table[name]) for name in table.column_names}, 2)
