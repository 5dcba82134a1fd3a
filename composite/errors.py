"""Errors that a user can correct. The command line prints them without a traceback."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_OUT_OF_MEMORY = re.compile(
    r"(out of|not enough|(can(no|')t|failed to) allocate) memory|bad_alloc|can't start new thread",
    re.IGNORECASE,
)


class CompositeError(Exception):
    """The base class. A message names the cause and, where there is one, the fix."""


class SettingsError(CompositeError, ValueError):
    """A setting, config file or argument is invalid."""


class DataError(CompositeError):
    """A data set, session list or image is missing or malformed."""


class ModelError(CompositeError):
    """A model directory cannot be read or written."""


class ConflictError(ModelError):
    """The model has changed since the version on which an edit was based."""


class OutOfMemoryError(CompositeError, MemoryError):
    """An allocation failed. `context` continues "Out of memory", as in " while loading DIR"."""

    def __init__(self, context: str = "") -> None:
        super().__init__(context)

    def __str__(self) -> str:
        return f"Out of memory{self.args[0]}. Free some, or use fewer or smaller images."

    @staticmethod
    def is_cause_of(error: BaseException | None) -> bool:
        """Return whether `error` is a failed allocation, in any library's form, or wraps one."""
        if error is None:
            return False
        message = getattr(error, "strerror", None) or str(error)  # an OSError's, without its path
        if isinstance(error, RuntimeError | OSError) and _OUT_OF_MEMORY.search(message):
            return True
        return isinstance(error, MemoryError) or OutOfMemoryError.is_cause_of(error.__cause__)


def get_registered[T](registry: Mapping[str, T], name: str, kind: str) -> T:
    """Return `registry[name]`, or raise an error that lists the valid names of this `kind`."""
    if name not in registry:
        raise SettingsError(
            f"There is no {kind} {name!r}. Choose from: {', '.join(registry)}. "
            "If it is your own, register it first, as with --plugin FILE."
        )
    return registry[name]


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an error that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise CompositeError(
            f"This requires {error.name}, from the extra `{extra}`. "
            f'In the clone, run: pip install ".[{extra}]"'
        ) from error
