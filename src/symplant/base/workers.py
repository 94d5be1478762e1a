"""Spreading independent jobs over cores, and stopping them on Ctrl-C without losing their results."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from symplant.base import progress
from symplant.base.errors import warn

Job = TypeVar("Job")
Result = TypeVar("Result")

_interrupt = threading.Event()


def interrupted() -> bool:
    """Whether the user has asked to stop. Long work looks between slices and returns what it has."""
    return _interrupt.is_set()


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, a first Ctrl-C sets `interrupted()` and a second raises as usual."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def ask_to_stop(*_: object) -> None:
        _interrupt.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield
        if interrupted():
            warn("interrupted; keeping the best model found so far")
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _interrupt.clear()


def worker_count(jobs: int | None) -> int:
    """How many workers `jobs` asks for; None is all cores."""
    import joblib

    return int(joblib.effective_n_jobs(-1 if jobs is None else jobs))


def spread(
    function: Callable[[Job], Result], items: Sequence[Job], jobs: int | None, label: str | None = None
) -> list[Result]:
    """`[function(item) for item in items]`, on threads or on the joblib backend that the caller has set."""
    if jobs == 1 or len(items) <= 1:
        outcomes: Iterator[Result] = map(function, items)
    else:
        import joblib

        parallel = joblib.Parallel(n_jobs=-1 if jobs is None else jobs, prefer="threads", return_as="generator")
        outcomes = parallel(joblib.delayed(function)(item) for item in items)
    results = []
    with progress.bar(label, len(items)) as advance:
        for outcome in outcomes:
            results.append(outcome)
            advance()
    return results
