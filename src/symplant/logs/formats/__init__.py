"""One reader per file format, chosen by the file's ending.

A reader is a module with `tables(path, roles)`, or with `signals(path, sources)` if its signals each have
their own times. With None for the second argument it gives all that the file holds.
"""

import importlib
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from symplant.base.errors import SymplantError
from symplant.logs import memory
from symplant.logs.alignment import aligned_table, wanted_sources
from symplant.logs.roles import Roles
from symplant.logs.signals import Topics
from symplant.logs.table import Batch, Table


class Format(NamedTuple):
    title: str
    module: str
    suffixes: tuple[str, ...]
    extra: str | None = None
    has_topics: bool = False


TEXT = Format("a text table", "delimited", ())
ROS = Format("a ROS bag", "ros", (".bag", ".db3", ".mcap"), "ros", has_topics=True)
FORMATS = (
    ROS,
    Format("a PX4 ULog", "ulog", (".ulg",), "ulog", has_topics=True),
    Format("a Parquet file", "parquet", (".parquet", ".pq")),
    Format("a workbook", "workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    Format("a NumPy file", "numpy_file", (".npy", ".npz")),
    Format("a MATLAB file", "matlab", (".mat",), "matlab"),
)


def format_of(path: Path) -> Format:
    with _reading(path, TEXT):
        path.stat()
    if path.is_dir():
        if not (path / "metadata.yaml").exists():
            raise SymplantError(
                f"{path} is a folder, and has no metadata.yaml as a ROS 2 bag does; name the files in it"
            )
        return ROS
    return next((known for known in FORMATS if path.suffix.lower() in known.suffixes), TEXT)


def open_tables(items: list[Any], roles: Roles) -> Generator[Table, None, None]:
    """The tables of files and data in memory. Each can be read until the next is asked for."""
    for number, item in enumerate(items):
        if not memory.is_path(item):
            yield memory.table_of(item, "the data" if len(items) == 1 else f"recording {number}", roles)
        elif format_of(path := Path(item)).has_topics:
            yield aligned_table(str(path), read_topics(path, wanted_sources(roles)), roles)
        else:
            yield from read_tables(path, roles)


def read_tables(path: Path, roles: Roles | None) -> Generator[Table, None, None]:
    kind = format_of(path)

    def batches(table: Table, wanted: Sequence[int], verbatim: Collection[int]) -> Iterator[Batch]:
        with _reading(path, kind):
            yield from table.batches(wanted, verbatim)

    with _reading(path, kind):
        for table in _reader(kind).tables(path, roles):
            yield replace(table, batches=partial(batches, table))


def read_topics(path: Path, sources: list[str] | None) -> Topics:
    kind = format_of(path)
    with _reading(path, kind):
        topics: Topics = _reader(kind).signals(path, sources)
    return topics


def _reader(kind: Format) -> ModuleType:
    return importlib.import_module(f"{__name__}.{kind.module}")


@contextmanager
def _reading(path: Path, kind: Format) -> Iterator[None]:
    """Turn whatever a library raises about a file into one message."""
    try:
        yield
    except (SymplantError, MemoryError, Warning):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and kind.extra:
            problem = f"reading {path} needs {error.name}; install it with: pip install 'symplant[{kind.extra}]'"
        elif isinstance(error, OSError) and error.strerror:
            problem = f"cannot read {path}: {error.strerror}"
        else:
            problem = f"cannot read {path} as {kind.title}: {str(error) or type(error).__name__}"
        raise SymplantError(problem) from error
