"""Calls that will probably be wanted, made in advance on other cores.

A search takes its steps one after the other, so its result does not depend on the number of cores. But it can tell
which steps may come next. Those hold the interpreter's lock for most of their time, so they go to other processes.
"""

import importlib
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from symplant.base.first_run import compilation
from symplant.base.kernel_cache import can_be_kept
from symplant.base.workers import distribute, interrupted, is_on_threads, worker_count

Result = TypeVar("Result")

_MOST_PROCESSES = 3  # beside this one. Few more calls than that can be foreseen, and each process takes memory
_WORTH_A_PROCESS = 0.3  # seconds of work so far. A process takes several times that to start
_POLL_SECONDS = 0.1


class Lookahead(Generic[Result]):
    """The calls have to be free of side effects, and need this `module`. The processes end with the `with` block."""

    def __init__(self, jobs: int | None, module: str):
        self._jobs, self._module, self._begun_at = jobs, module, compilation.clock()
        self._foreseen: Mapping[Hashable, Callable[[], Result]] = {}
        self._taken: set[Hashable] = set()
        self._results: dict[Hashable, Result] = {}
        self._processes: list[Any] = []
        self._changed, self._is_open = threading.Condition(), True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
            for process in self._processes:
                process.shutdown(wait=False, kill_workers=True)

    def foresee(self, calls: Mapping[Hashable, Callable[[], Result]]) -> None:
        """These may be wanted next, the likeliest first."""
        with self._changed:
            self._foreseen = calls
            self._changed.notify_all()

    def first_of(self, calls: Mapping[Hashable, Callable[[], Result]]) -> Result:
        """The result of the first call. The others are foreseen."""
        wanted = next(iter(calls))
        if not is_on_threads() and wanted not in self._results:
            keys = [key for key in calls if key not in self._results]
            self._results |= zip(keys, distribute(_made, [calls[key] for key in keys], self._jobs), strict=True)
        elif len(calls) > 1:
            self._start_processes()
        while True:
            with self._changed:
                self.foresee(calls)
                if wanted in self._results:
                    return self._results[wanted]
                # Other processes do not see Ctrl-C. Here, the call then returns at once with what it has.
                if (key := wanted if interrupted() else self._take()) is None:
                    self._changed.wait(_POLL_SECONDS)
                    continue
            self._results[key] = calls[key]()

    def _take(self) -> Hashable | None:
        """The likeliest call that nobody has begun."""
        for key in self._foreseen:
            if key not in self._taken and key not in self._results:
                self._taken.add(key)
                return key
        return None

    def _start_processes(self) -> None:
        """One that found no compiled kernels would take longer to make them than any search lasts."""
        is_due = not self._processes and compilation.clock() > self._begun_at + _WORTH_A_PROCESS
        if is_due and is_on_threads() and can_be_kept():
            # Unlike Python's own, these processes do not run the user's main module again.
            from joblib.externals.loky import ProcessPoolExecutor

            for _ in range(min(worker_count(self._jobs) - 1, _MOST_PROCESSES)):
                self._processes.append(process := ProcessPoolExecutor(1))
                threading.Thread(target=self._serve, args=[process], name="symplant lookahead", daemon=True).start()

    def _serve(self, process: Any) -> None:
        """Hand calls to a process. If that fails, the caller makes them itself, and so meets any error of theirs."""
        key = None
        with suppress(Exception):
            with self._changed:
                # A process inherits the mask, so Ctrl-C cannot reach it even while it starts.
                if sys.platform != "win32":
                    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                started = process.submit(_prepare, self._module)
            started.result()
            while True:
                with self._changed:
                    while self._is_open and (key := self._take()) is None:
                        self._changed.wait()
                    if not self._is_open:
                        return
                    running = process.submit(_made, self._foreseen[key])
                result = running.result()
                with self._changed:
                    self._results[key] = result
                    self._changed.notify_all()
        with self._changed:
            self._taken.discard(key)


def _prepare(module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    importlib.import_module(module)
    threadpool_limits(1)


def _made(call: Callable[[], Result]) -> Result:
    with np.errstate(all="ignore"):
        return call()
