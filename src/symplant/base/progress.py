"""Progress on standard error, for work that lasts."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET_SECONDS = 1.5
_is_hidden = ContextVar("progress is hidden", default=False)


@functools.cache
def note_once(message: str) -> None:
    print(f"symplant: {message}", file=sys.stderr, flush=True)


@contextmanager
def hidden() -> Iterator[None]:
    """For work in the background, which nobody is waiting for."""
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


@contextmanager
def bar(label: str | None, total: int) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each of `total` steps. Short, unlabelled or inner work shows nothing."""
    if label is None or _is_hidden.get():
        yield lambda: None
        return
    from tqdm import tqdm

    # A terminal redraws one line; a file gets every redraw, so it gets few.
    on_terminal = sys.stderr.isatty()
    with (
        tqdm(
            desc=label,
            total=total,
            leave=False,
            delay=_QUIET_SECONDS if on_terminal else 10.0,
            mininterval=0.2 if on_terminal else 10.0,
            bar_format="{desc}: {percentage:3.0f}% |{bar:30}| {elapsed}",
        ) as shown,
        hidden(),
    ):
        yield shown.update
