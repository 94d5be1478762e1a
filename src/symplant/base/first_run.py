"""The wait while kernels are compiled: telling the user of it, shortening it, and leaving it on Ctrl-C."""

import ctypes
import gc
import math
import os
import platform
import select
import signal
import socket
import sys
import threading
import time

from symplant.base import progress

_LITTLE_WORK_SECONDS = 10.0  # of processor time outside the compiler
_POLL_SECONDS = 0.1


class _Compilation:
    """Numba compiles on one thread at a time, and a kernel's callees within that kernel's turn."""

    def __init__(self) -> None:
        self.depth = 0
        self.other_seconds = 0.0  # of processor time outside the compiler, up to the last start
        self._ended_at = 0.0
        self._waited, self._started_at = 0.0, math.inf  # by the clock
        self._was_collecting = False

    def start(self, is_kept: bool) -> None:
        if self.depth == 0:
            self._was_collecting, self._started_at = gc.isenabled(), time.perf_counter()
            self.other_seconds += time.process_time() - self._ended_at
        self.depth += 1
        how_often = "only the first time" if is_kept else "every time until SYMPLANT_CACHE names a writable folder"
        progress.note_once(f"compiling for this machine; that takes up to a minute, and {how_often}")
        # Collecting garbage only between functions takes a fifth off the wait.
        gc.collect(1)
        gc.disable()

    def clock(self) -> float:
        """Seconds on a clock that stands still during compilation."""
        return min(time.perf_counter(), self._started_at) - self._waited

    def end(self) -> None:
        self.depth -= 1
        if self.depth == 0:
            self._ended_at = time.process_time()
            self._waited, self._started_at = self._waited + time.perf_counter() - self._started_at, math.inf
            _release_memory()
            if self._was_collecting:
                gc.enable()


compilation = _Compilation()


def _release_memory() -> None:
    """The compiler leaves tens of megabytes in cycles, and as many on the heap of the thread that it ran on."""
    gc.collect()
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def leave_compilation_on_ctrl_c() -> None:
    """End the process if Ctrl-C finds it compiling. Where that would lose a long search, it takes a second Ctrl-C.

    The compiler cannot be stopped, and Python runs no signal handler while the main thread is inside it.
    """
    listener, caller = socket.socketpair()
    caller.setblocking(False)
    signal.set_wakeup_fd(caller.fileno())

    def listen() -> None:
        with listener, caller:
            presses = 0
            while not (compilation.depth and presses > (compilation.other_seconds > _LITTLE_WORK_SECONDS)):
                if select.select([listener], [], [], _POLL_SECONDS if presses else None)[0]:
                    presses += listener.recv(1)[0] == signal.SIGINT
            progress.note_once("stopped while compiling")
            os._exit(128 + signal.SIGINT)

    threading.Thread(target=listen, name="symplant Ctrl-C", daemon=True).start()
