"""Atomic file writes and directory locks."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from filelock import FileLock

PARTIAL_FILE_NAME = ".partial"
_PARTIAL_FILE_LOCK = Lock()  # the threads of one writer share that file
_RETRY_DELAYS = [0.01 * 2**attempt for attempt in range(8)]  # seconds; 2.55 in total


def replace_file(source: Path, target: Path) -> Path:
    """Rename `source` to `target`. On Windows that fails while `target` is open, so retry there."""
    for delay in _RETRY_DELAYS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(delay)
    return source.replace(target)


def write_file_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one rename. The caller must hold the directory's lock."""
    partial_path = path.with_name(PARTIAL_FILE_NAME)
    with _PARTIAL_FILE_LOCK:
        with partial_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial_path, path)
    if os.name == "posix":  # syncing the directory keeps renames in order across a power failure
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock, then delete its file. A waiter on the deleted file locks again."""
    path = directory / ".lock"
    with FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            with suppress(PermissionError):  # Windows cannot delete an open file
                path.unlink(missing_ok=True)
