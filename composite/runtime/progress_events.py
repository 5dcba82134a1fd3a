"""Delivery of the progress of each stage of work to a subscriber, such as a server."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

type StageCallback = Callable[[str, float], object]
"""Receives the title of a stage, and its completed fraction from 0 to 1."""

_callback = ContextVar[StageCallback | None]("stage_callback", default=None)


def subscribe_to_progress(callback: StageCallback | None) -> AbstractContextManager[object]:
    """Pass the progress of each stage that starts in the block to `callback`."""
    return _callback.set(callback)


def publish_progress(
    title: str, total: float, completed: float, advance: Callable[[float], object]
) -> Callable[[float], object]:
    """Return a function that passes an amount of work to `advance`, and notifies the subscriber."""
    if not ((callback := _callback.get()) and total):
        return advance

    def advance_and_publish(amount: float) -> None:
        nonlocal completed
        advance(amount)
        completed += amount
        callback(title, min(completed / total, 1))

    callback(title, completed / total)
    return advance_and_publish
