"""Writing files so that a failure never damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from symplant.base.errors import SymplantError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has ended well."""
    if _is_stream(path):
        yield Path(path)
        return
    with _scratch_beside(path) as scratch:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        target = Path(path).resolve()
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work that would fill it."""
    if not _is_stream(path):
        with _scratch_beside(path):
            pass


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SymplantError(f"cannot make the folder {path}: {error.strerror}") from None
    return Path(path)


def check_not_an_input(output: PathLike, inputs: Iterable[PathLike]) -> None:
    for path in inputs:
        if Path(output).is_file() and Path(path).is_file() and Path(output).samefile(path):
            raise SymplantError(f"the output {output} is also an input and would be overwritten; give another name")


def _is_stream(path: PathLike) -> bool:
    """Devices and pipes, such as /dev/stdout, are written to and must never be replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def _scratch_beside(path: PathLike) -> Iterator[Path]:
    target = Path(path).resolve()
    if target.is_dir():
        raise SymplantError(f"cannot write {path}: it is a folder; give a file name")
    scratch = target.with_name(f".symplant-{secrets.token_hex(4)}{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        try:
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise SymplantError(f"cannot write {path}: {error.strerror or error}") from error
