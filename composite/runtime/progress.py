"""Status messages and progress bars, on the standard error of rank 0."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

from tqdm import tqdm

from composite.runtime.distributed import get_rank
from composite.runtime.progress_events import publish_progress
from composite.runtime.terminal import escape_control_characters

type ProgressCallback = Callable[[float], object]


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    _lock = RLock()  # tqdm's own is a semaphore, which SIGTERM would leak


def print_status(message: str, verbose: bool) -> None:
    if verbose and get_rank() == 0:
        print(escape_control_characters(message), file=sys.stderr)


@contextmanager
def track_progress(
    title: str, total: float, verbose: bool, initial: float = 0
) -> Iterator[ProgressCallback]:
    """Yield a callback that adds completed work, in the units of `total` and `initial`."""
    with _ProgressBar(
        desc=title,
        total=total,
        initial=initial,
        disable=not verbose or get_rank() > 0,
        bar_format="{desc:<14}{percentage:3.0f}% |{bar:30}| {elapsed} elapsed, {remaining} left",
        mininterval=0.2 if verbose and sys.stderr.isatty() else 10,  # a log keeps every update
        maxinterval=30,
        smoothing=0.02,
    ) as progress_bar:
        yield publish_progress(title, total, initial, progress_bar.update)
