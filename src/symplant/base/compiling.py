"""The project's Numba options."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from symplant.base.first_run import compilation
from symplant.base.kernel_cache import KernelCache, can_be_kept

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they go without reference counts, which halves their compile time.
# Fused multiply-add is the only liberty taken with floats: NaN and infinity keep their meaning.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. Calling it from Python crashes the interpreter."""
    return _inner(function)


def inlined(function: Function) -> Function:
    """Like `inner`, for a scalar function that has to melt into the loops that call it."""
    return _inner(function, forceinline=True)


def reduction(function: Function) -> Function:
    """Like `inner`, for sums, which vectorise only if they may be taken in any order."""
    return _inner(function, fastmath={"contract", "reassoc", "nsz"})


def _inner(function: Function, **options: object) -> Function:
    compile_ = numba.njit(no_cpython_wrapper=True, pipeline_class=_InnerCompiler, **_OPTIONS | options)
    dispatcher = compile_(function)
    # Left alone, Numba compiles a function again for each literal that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: resolve(tuple(map(numba.types.unliteral, args)), keywords)
    return cast(Function, dispatcher)


class _UnfinishedLibrary(JITCodeLibrary):
    """LLVM code that is only ever linked into a kernel.

    Numba optimises each function together with all that it calls and makes machine code of it, so a leaf six
    calls down is compiled six times. Leaving that to the kernel does it once. This leans on Numba's internals,
    which is why the package bounds its version.
    """

    _codegen: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # Numba goes on to store a pointer in the machine code, of which there is none.
        self._codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _InnerCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _UnfinishedLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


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
