"""The project's Numba options. Plain `njit` always works, and a quicker way is taken where it is known to."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from symplant.base.first_run import compilation
from symplant.base.kernel_cache import can_be_kept, folder

Function = TypeVar("Function", bound=Callable[..., Any])

# The releases on which the tests have passed with `quick_compiling`.
TRIED = ("0.68",)
IS_QUICK = ".".join(numba.__version__.split(".")[:2]) in TRIED and not os.environ.get("SYMPLANT_PLAIN_NUMBA")
if IS_QUICK:
    from symplant.base import quick_compiling

# Fused multiply-add is the only liberty taken with floats: NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    options = _OPTIONS | {"nogil": True}
    return cast(Function, (quick_compiling.kernel if IS_QUICK else _plain_kernel)(function, options))


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. Calling it from Python may crash the interpreter."""
    return _inner(function)


def inlined(function: Function) -> Function:
    """Like `inner`, for a scalar function that has to melt into the loops that call it."""
    return _inner(function, forceinline=True)


def reduction(function: Function) -> Function:
    """Like `inner`, for sums, which vectorise only if they may be taken in any order."""
    return _inner(function, fastmath={"contract", "reassoc", "nsz"})


def specialised(function: Function, *arguments: Any) -> Function:
    """A kernel for arguments of just these types. It saves working them out at each call, and checks nothing."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))) if IS_QUICK else function)


def specialised_once(function: Function) -> Function:
    """The same, for a kernel whose arguments always have the types of its first call."""
    found: list[Any] = []

    def call(*arguments: Any) -> Any:
        if not found:
            found.append(specialised(function, *arguments))
        return found[0](*arguments)

    return cast(Function, call)


def _inner(function: Function, **options: object) -> Function:
    chosen = _OPTIONS | options
    return cast(Function, quick_compiling.inner(function, chosen) if IS_QUICK else numba.njit(**chosen)(function))


def _plain_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Numba's cache would write beside the sources, and would miss a change to a callee in another file."""
    if not can_be_kept():
        return numba.njit(**options)(function)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder())
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = usual


class _CompilationListener(event.Listener):
    def on_start(self, event: Any) -> None:
        if _is_ours(event):
            compilation.start(can_be_kept())

    def on_end(self, event: Any) -> None:
        if _is_ours(event):
            compilation.end()


def _is_ours(event: Any) -> bool:
    return str(event.data["dispatcher"].py_func.__module__).startswith("symplant.")


event.register("numba:compile", _CompilationListener())
