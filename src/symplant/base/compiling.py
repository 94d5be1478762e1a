"""The project's Numba options, and where compiled kernels are kept."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

from symplant.base import progress

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they go without reference counts, which halves their compile time.
# Fused multiply-add is the only liberty taken with floats: NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    folder = _cache_folder()
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return cast(Function, numba.njit(nogil=True, cache=folder is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. Calling it from Python crashes the interpreter."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `inner`, for a scalar function that has to melt into the loops that call it."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def reduction(function: Function) -> Function:
    """Like `inner`, for sums, which vectorise only if they may be taken in any order."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc", "nsz"}}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


@functools.cache
def _cache_folder() -> Path | None:
    """A folder named after the kernels' source, since Numba misses edits to callees in other files."""
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source = path.read_bytes()
        if b"symplant.base.compiling" in source:
            digest.update(source)
    try:
        root = os.environ.get("SYMPLANT_CACHE") or platformdirs.user_cache_path("symplant")
        folder = Path(root, digest.hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return folder


class _CompilationNotice(event.Listener):
    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("symplant."):
            progress.note_once("compiling for this machine; that takes up to half a minute, and only the first time")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
