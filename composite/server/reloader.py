"""The served model, which is reloaded when its directory changes."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock, Thread

from composite.errors import CompositeError, ModelError, OutOfMemoryError
from composite.model.model import Model, load
from composite.runtime.allocator import release_memory
from composite.runtime.device import run_in_temporary_thread
from composite.storage import repository
from composite.storage.repository import Manifest
from composite.storage.tensor_files import get_group_path, verify_file

_POLL_INTERVAL = 0.2  # seconds
_logger = logging.getLogger("composite")


class ModelReloader:
    """`model` is replaced, never mutated. `error` says why its directory is not served."""

    def __init__(self, model: Model) -> None:
        if not model.directory:
            raise ModelError("This model has no directory yet. Save it before serving it.")
        self.directory: Path = model.directory
        self.error: str | None = None
        self._snapshot: dict[str, object] | None = None
        self._verified_snapshot: dict[str, object] = {}
        self._lock, self._swap_count, self._is_reserved = Lock(), 0, False
        run_in_temporary_thread(lambda: self._swap_model(Model(replace(model.run))))

    @contextmanager
    def watch_directory(self) -> Iterator[None]:
        def poll_directory() -> None:
            released_count = self._swap_count
            while not stop.wait(_POLL_INTERVAL):
                with self._lock:
                    if released_count != self._swap_count:  # no request uses the old model now
                        released_count = self._swap_count
                        release_memory()
                    self._reload_if_changed()

        stop, thread = Event(), Thread(target=poll_directory, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def apply_edit[T](self, edit: Callable[[Model], T]) -> tuple[T, str]:
        """Call `edit` on a copy of the newest model, then save and serve that copy.

        Return the result of `edit`, and the resulting version.
        """
        with self._lock:
            model = self._copy_newest_model()
            return run_in_temporary_thread(lambda: (edit(model), self._commit_model(model)))

    def apply_long_edit[T](self, edit: Callable[[Model], T]) -> tuple[T, str]:
        """As `apply_edit`, but reloading continues, and other edits fail instead of waiting."""
        with self._lock:
            model, self._is_reserved = self._copy_newest_model(), True
        try:
            result = edit(model)
            with self._lock:
                return result, self._commit_model(model)
        finally:
            self._is_reserved = False

    def restore_version(self, restore: Callable[[Path], object]) -> str:
        """Call `restore` on the directory, even if its current version is damaged, and reload."""
        with self._lock:
            self._require_unreserved()
            self._reload_if_changed()  # so that a conflict reports the newest version
            restore(self.directory)
            self._reload_if_changed()
            return self.model.version

    def strip_paths(self, message: str) -> str:
        """Remove the server's directories from a `message` for a client."""
        directory, cache = str(self.directory), str(self.model.image_cache.directory)
        message = message.replace(cache, "the image cache").replace(directory + os.sep, "")
        return message.replace(directory, "the model directory")

    def _require_unreserved(self) -> None:
        if self._is_reserved:
            raise ModelError("The model is retraining, so nothing was changed. Wait, or cancel it.")

    def _copy_newest_model(self) -> Model:
        self._require_unreserved()
        if self.error:
            self._snapshot = None  # retry, since the cause can be transient, like low memory
        self._reload_if_changed()
        if self.error:
            raise ModelError(f"Nothing was changed. {self.error}")
        return Model(replace(self.model.run))

    def _commit_model(self, model: Model) -> str:
        if model.state is not self.model.state:
            model.save()
            self._swap_model(model)
        return model.version

    def _reload_if_changed(self) -> None:
        if (snapshot := _scan_directory(self.directory)) == self._snapshot:
            return
        self._snapshot = snapshot
        try:
            manifest = repository.read_manifest(self.directory)
            if manifest.checksum == self.model.run.checksum:
                self._verify_changed_files(manifest, snapshot)
            else:
                run_in_temporary_thread(lambda: self._swap_model(load(self.directory)))
                _logger.info("Loaded the changed model, with %d classes.", self.model.index.ntotal)
            self.error, self._verified_snapshot = None, snapshot
        except Exception as error:  # whatever is wrong with the new version, the old one serves
            if (message := describe_error(error)) != self.error:
                with_traceback = not isinstance(error, CompositeError)
                _logger.error("Still serving from memory. %s", message, exc_info=with_traceback)
            self.error = message

    def _verify_changed_files(self, manifest: Manifest, snapshot: dict[str, object]) -> None:
        for name, checksum in manifest.files.items():
            path = get_group_path(self.directory, name, checksum)
            if snapshot.get(path.name, "missing") != self._verified_snapshot.get(path.name):
                verify_file(path, checksum)

    def _swap_model(self, model: Model) -> None:
        _ = model.index  # built here, so that no request waits for it
        self.model, self._swap_count = model, self._swap_count + 1


def describe_error(error: Exception) -> str:
    return str(OutOfMemoryError() if OutOfMemoryError.is_cause_of(error) else error)


def _scan_directory(directory: Path) -> dict[str, object]:
    """Return, by file name, a value that changes whenever that file does."""
    snapshot: dict[str, object] = {}
    for path in directory.glob("*"):
        with suppress(OSError):  # a dangling link, or a file that was just deleted
            stat = path.stat()
            snapshot[path.name] = stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns
    return snapshot
