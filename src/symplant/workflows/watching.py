"""`watch`: feeding a learner from a CSV file that grows, or from a pipe."""

import hashlib
import os
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

from symplant.base.errors import SymplantError
from symplant.dynamics.streaming.learner import Learner
from symplant.logs import Roles
from symplant.logs.formats.delimited import MAX_ROW_CHARACTERS
from symplant.logs.lines import LineReader

_BLOCK_BYTES = 1 << 20
_MARKED_BYTES = 4_096  # before the place reached; if they are still there, it is the same file
_PAUSE_SECONDS = 0.1


def watch(source: str, roles: Roles, learner: Learner, idle: float | None = None) -> None:
    """Add the rows of a file, or of standard input for "-", until a pipe ends or a file has been idle that long."""
    try:
        if source == "-":
            _drain(sys.stdin.buffer, LineReader("standard input", roles), learner)
        elif Path(source).is_file():
            _follow(Path(source), roles, learner, idle)
        else:
            with Path(source).open("rb") as pipe:
                _drain(pipe, LineReader(source, roles), learner)
    except OSError as error:
        raise SymplantError(f"cannot read {source}: {error.strerror}") from None


def _drain(pipe: BinaryIO, reader: LineReader, learner: Learner) -> None:
    rest = b""
    while block := os.read(pipe.fileno(), _BLOCK_BYTES):
        lines, rest = _whole_lines(rest + block, reader.source)
        _feed(learner, reader, lines)
    _feed(learner, reader, rest)


def _follow(path: Path, roles: Roles, learner: Learner, idle: float | None) -> None:
    """The file is opened anew for each block, so that one that was cut short or replaced is read from its start."""
    reader, mark, last_growth = None, learner.bookmark, time.monotonic()
    while idle is None or time.monotonic() < last_growth + idle:
        try:
            with path.open("rb") as file:
                offset = _resumed_offset(file, mark)
                if reader is None or (offset == 0 and mark is not None):
                    reader, mark = LineReader(str(path), roles), mark if offset else None
                    reader.skip(_read(file, 0, min(offset, _BLOCK_BYTES)))
                block = _read(file, offset, _BLOCK_BYTES) + file.readline(MAX_ROW_CHARACTERS)
                if lines := _whole_lines(block, path)[0]:
                    mark = _mark(file, offset + len(lines))
        except FileNotFoundError:
            lines = b""  # between the two steps of a rotation
        if lines and reader:
            _feed(learner, reader, lines, mark)
            last_growth = time.monotonic()
        else:
            learner.check_health()
            time.sleep(_PAUSE_SECONDS)


def _feed(learner: Learner, reader: LineReader, lines: bytes, bookmark: Any = None) -> None:
    for table, continues in reader.read(lines):
        learner.add(table, continues, bookmark)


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
    if len(data) - end >= MAX_ROW_CHARACTERS:
        raise SymplantError(f"{source} has a row of more than {MAX_ROW_CHARACTERS:,} characters")
    return data[:end], data[end:]
