"""Where statements come from: texts, files, and lists of both."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from symplant.base.errors import SymplantError, about, shown
from symplant.base.files import PathLike, read_text

MAX_STATEMENTS = 200
MAX_FILE_BYTES = 1_000_000


class Line(NamedTuple):
    text: str
    origin: str = ""  # the file and line number, where there is one


Sources = PathLike | Line | Iterable["Sources"] | None


def read_lines(sources: Sources) -> tuple[Line, ...]:
    """The lines that hold a statement. A text that could be no statement, or that names a file, is a path."""
    lines = [line for line in _lines(sources) if line.text.strip() and not line.text.lstrip().startswith("#")]
    if len(lines) > MAX_STATEMENTS:
        raise SymplantError(f"{len(lines):,} priors are over the limit of {MAX_STATEMENTS}")
    return tuple(lines)


def _lines(source: object) -> Iterator[Line]:
    if isinstance(source, Line):
        yield source
    elif isinstance(source, str) and not is_path(source):
        yield from map(Line, source.splitlines())
    elif isinstance(source, str | os.PathLike):
        with about("in the priors"):
            texts = read_text(source, MAX_FILE_BYTES).splitlines()
        for count, text in enumerate(texts, 1):
            yield Line(text, f"{source}, line {count}")
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for part in source:
            yield from _lines(part)
    elif source is not None:
        raise SymplantError(f"a prior is a statement as text, or the path of a file of them, not {shown(source)}")


def is_path(text: str) -> bool:
    return os.path.isfile(text) or bool(text.strip() and not set(text) & set("=<>(#"))  # noqa: PTH113
