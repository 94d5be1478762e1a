"""Progress on standard error, for work that lasts."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.5


@functools.cache
def note_once(message: str) -> None:
    print(f"symplant: {message}", file=sys.stderr, flush=True)


@contextmanager
def bar(label: str | None, total: int) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each of `total` steps. Short or unlabelled work shows nothing."""
    if label is None:
        yield lambda: None
        return
    from tqdm import tqdm

    # A terminal redraws one line; a file gets every redraw, so it gets few.
    on_terminal = sys.stderr.isatty()
    with tqdm(
        desc=label,
        total=total,
        leave=False,
        delay=_QUIET_SECONDS if on_terminal else 10.0,
        mininterval=0.2 if on_terminal else 10.0,
        bar_format="{desc}: {percentage:3.0f}% |{bar:30}| {elapsed}",
    ) as shown:
        yield shown.update
