"""Spreading independent jobs over cores or machines, and stopping them on Ctrl-C without losing their results."""

import math
import operator
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import cache, partial
from itertools import takewhile
from typing import TypeVar, cast

from symplant.base import progress
from symplant.base.errors import SymplantError, check_count, warn
from symplant.base.first_run import compilation

Job = TypeVar("Job")
Result = TypeVar("Result")
Other = TypeVar("Other")

_CONNECTION_SECONDS = 10
_LEAST_SECONDS = 1e-3
_POLL_SECONDS = 0.1
_interrupt = threading.Event()


class _Worker(threading.local):
    pool: ThreadPoolExecutor | None = None

    def join(self, pool: ThreadPoolExecutor) -> None:
        self.pool = pool


_worker = _Worker()


def interrupted() -> bool:
    """Whether the user has asked to stop. Long work looks between slices and returns what it has."""
    return _interrupt.is_set()


class Deadline:
    """When to hand in what there is: after so many seconds, if any are given, or on Ctrl-C.

    Compiling does not count.
    """

    def __init__(self, seconds: float | None):
        self._end = math.inf if seconds is None else compilation.clock() + seconds

    def __reduce__(self) -> tuple[type["Deadline"], tuple[float]]:
        """Another process has another clock."""
        return Deadline, (self._end - compilation.clock(),)

    @property
    def seconds_left(self) -> float:
        return max(self._end - compilation.clock(), _LEAST_SECONDS)

    def is_past(self) -> bool:
        return interrupted() or compilation.clock() > self._end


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


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and jobs != -1:
        check_count("jobs", jobs, 1, 4096)


def worker_count(jobs: int | None) -> int:
    """How many threads `jobs` asks for; None and -1 are all cores."""
    if jobs is not None and jobs > 0:
        return jobs
    return max(1, _cores() + 1 + (jobs or -1))


@cache
def _cores() -> int:
    import joblib

    return int(joblib.cpu_count())


def spread(
    function: Callable[[Job], Result], items: Sequence[Job], jobs: int | None, label: str | None = None
) -> list[Result]:
    """`[function(item) for item in items]`, on threads of this process.

    A call from within such a function starts no more threads. It shares its items with those that have run out of work.
    """
    with progress.bar(label, len(items)) as advance:
        context = copy_context()

        def counted(item: Job) -> Result:
            result = context.copy().run(function, item)
            advance()
            return result

        if _worker.pool is not None:
            return _shared(_worker.pool, counted, items)
        if len(items) <= 1 or worker_count(jobs) == 1:
            return list(map(counted, items))
        pool: ThreadPoolExecutor = ThreadPoolExecutor(worker_count(jobs), initializer=lambda: _worker.join(pool))
        try:
            return list(map(_awaited, [pool.submit(counted, item) for item in items]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def shared(function: Callable[[Job], Result], items: Sequence[Job], jobs: int | None) -> list[Result]:
    """`spread` for calls so short that a progress bar would show in their time. They see no context variable."""
    if len(items) > 1 and _worker.pool is not None:
        return _shared(_worker.pool, function, items)
    return spread(function, items, jobs) if len(items) > 1 else list(map(function, items))


@contextmanager
def sharing(jobs: int | None) -> Iterator[None]:
    """Within the block, `spread` shares its items with threads that stand ready. That suits many short calls."""
    if _worker.pool is not None or worker_count(jobs) == 1:
        yield
        return
    pool: ThreadPoolExecutor = ThreadPoolExecutor(worker_count(jobs) - 1, initializer=lambda: _worker.join(pool))
    _worker.join(pool)
    try:
        yield
    finally:
        _worker.pool = None
        pool.shutdown(wait=False, cancel_futures=True)


def alongside(first: Callable[[], Result], second: Callable[[], Other], jobs: int | None) -> tuple[Result, Other]:
    """Make both calls, at the same time if there is a core for each."""
    calls: list[Callable[[], object]] = [first, second]
    return cast(tuple[Result, Other], tuple(spread(operator.call, calls, jobs)))


def _awaited(future: Future[Result]) -> Result:
    """On Windows, a thread that waits without a timeout does not see Ctrl-C."""
    while not future.done():
        wait([future], _POLL_SECONDS)
    return future.result()


def _shared(pool: ThreadPoolExecutor, function: Callable[[Job], Result], items: Sequence[Job]) -> list[Result]:
    """The caller waits only for items that another thread has begun, so threads never all wait for each other."""
    offers = [pool.submit(function, item) for item in items[1:]]
    done = {place: function(item) for place, item in enumerate(items) if place == 0 or offers[place - 1].cancel()}
    return [done[place] if place in done else offers[place - 1].result() for place in range(len(items))]


def is_on_threads() -> bool:
    """Whether the caller has set no joblib backend that sends work to other processes or machines."""
    import joblib

    return bool(getattr(joblib.parallel.get_active_backend(prefer="threads")[0], "uses_threads", False))


def distribute(
    function: Callable[[Job], Result], items: Sequence[Job], jobs: int | None, label: str | None = None
) -> list[Result]:
    """Like `spread`, but on the joblib backend that the caller has set, if any.

    The function and each item may then travel to another machine, so they are to be small and free of side effects.
    """
    import joblib

    if is_on_threads():
        return spread(function, items, jobs, label)
    # As bare arguments, large items would be stored on one Dask worker, and be lost with it.
    calls = (joblib.delayed(partial(function, item))() for item in items)
    results = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tasks .*(cancelled|not used)")
        outcomes = joblib.Parallel(n_jobs=-1, batch_size=1, return_as="generator")(calls)
        with closing(outcomes), progress.bar(label, len(items)) as advance:
            for outcome in takewhile(lambda _: not interrupted(), outcomes):
                results.append(outcome)
                advance()
    # Other machines do not see Ctrl-C. Here, the jobs that are left return at once with what they have.
    return results + spread(function, items[len(results) :], jobs)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within the block, `distribute` uses the Dask cluster whose scheduler is at this address."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise SymplantError("a cluster needs Dask; install it with: pip install 'symplant[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError) as error:
        raise SymplantError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECTION_SECONDS)
        except TimeoutError:
            raise SymplantError(f"the cluster has no workers; start one with: dask worker {address}") from None
        with joblib.parallel_config(backend="dask"):
            yield
