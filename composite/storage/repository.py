"""Versions of a model directory: a JSON manifest, and the files that it lists.

Replacing the manifest is the only step that changes the model or its history. So a crash or a full
disk leaves the old version or the new one, complete. This module needs no torch.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from composite.errors import ConflictError, ModelError
from composite.runtime.files import PARTIAL_FILE_NAME, lock_directory
from composite.storage import tensor_files
from composite.storage.history import History
from composite.storage.manifest import MANIFEST_NAME as MANIFEST_NAME
from composite.storage.manifest import Manifest as Manifest
from composite.storage.manifest import Snapshot, write_manifest
from composite.storage.manifest import read_manifest as read_manifest
from composite.storage.tensor_files import FILE_NAME_PATTERN, RECORD_GROUP, get_group_path

FIRST_SAVE_MARKER = ".starting"
"""Marks a directory whose first save is incomplete, so that its tensor files can be discarded."""


def read_consistently[T](directory: Path, read_files: Callable[[Manifest], T]) -> T:
    """Call `read_files`, and again if a concurrent commit deleted one of the files."""
    while True:
        manifest = read_manifest(directory)
        try:
            return read_files(manifest)
        except ModelError:
            if read_manifest(directory).checksum == manifest.checksum:
                raise


def commit_version(
    directory: Path,
    write_snapshot: Callable[[], Snapshot],
    history: History,
    *,
    parent: str | None,
    skip_unchanged: bool = False,
) -> Manifest:
    """Call `write_snapshot` under the lock, and commit its result as `history.current`.

    `parent` must be the manifest's checksum, or None to create a model. With `skip_unchanged`,
    a snapshot with the current files and classes is not committed.
    """
    if parent is None:
        require_empty_directory(directory)  # before a lock file is created in it
    with _lock_model(directory):
        current = None if parent is None else read_manifest(directory)
        if not current:
            require_empty_directory(directory)
            (directory / FIRST_SAVE_MARKER).touch()
        elif current.checksum != parent:
            raise ConflictError(
                f"Another process changed {directory} concurrently, so nothing was written. "
                "Load it again, and repeat the change."
            )
        with _collect_garbage(directory):
            snapshot = write_snapshot()
            if current and skip_unchanged:
                content = snapshot.files, snapshot.record["sessions"]
                if content == (current.files, current.record["sessions"]):
                    return current
            return _replace_manifest(directory, current, snapshot, history)


def update_version(
    directory: Path, update: Callable[[Manifest], tuple[Snapshot, History] | None]
) -> Manifest:
    """Read the manifest, and commit the result of `update` if it has one, all under the lock."""
    read_manifest(directory)  # before a lock file is created in it
    with _lock_model(directory):
        current = read_manifest(directory)
        with _collect_garbage(directory):
            result = update(current)
            return _replace_manifest(directory, current, *result) if result else current


def revert_version(
    directory: Path, steps: int = 1, expected_version: str | None = None
) -> Manifest:
    """Undo `steps` changes. Any change since `expected_version` is a `ConflictError`."""
    return _restore_version(directory, steps, expected_version, forward=False)


def reapply_version(
    directory: Path, steps: int = 1, expected_version: str | None = None
) -> Manifest:
    """Redo `steps` changes. Any change since `expected_version` is a `ConflictError`."""
    return _restore_version(directory, steps, expected_version, forward=True)


def _restore_version(
    directory: Path, steps: int, expected_version: str | None, *, forward: bool
) -> Manifest:
    def select_version(manifest: Manifest) -> tuple[Snapshot, History]:
        manifest.history.require_unchanged(expected_version)
        history = manifest.history.move_index(steps, forward=forward, subject=directory)
        if not (snapshot := manifest.snapshots.get(history.current.id)):
            files = dict(history.current.files or {})
            checksum = files.pop(RECORD_GROUP)
            path = get_group_path(directory, RECORD_GROUP, checksum)
            snapshot = Snapshot(json.loads(tensor_files.read_verified(path, checksum)), files)
        current = {get_group_path(directory, *item) for item in manifest.files.items()}
        differing = {
            name: checksum
            for name, checksum in snapshot.files.items()
            if get_group_path(directory, name, checksum) not in current
        }
        tensor_files.verify_files(directory, differing)
        return snapshot, history

    return update_version(directory, select_version)


def _replace_manifest(
    directory: Path, old: Manifest | None, snapshot: Snapshot, history: History
) -> Manifest:
    """Each retained version whose record is in `old` first gets a file for it."""
    versions = list(history.versions)
    for index, version in enumerate(versions):
        retained = old and index != history.index and old.snapshots.get(version.id)
        if retained and version.files is not None:
            content = json.dumps(retained.record).encode()
            checksum = tensor_files.write_content(directory, RECORD_GROUP, content)
            versions[index] = replace(version, files=retained.files | {RECORD_GROUP: checksum})
    return write_manifest(directory, snapshot, replace(history, versions=versions))


def require_empty_directory(directory: Path) -> None:
    if (directory / MANIFEST_NAME).exists():
        raise ModelError(
            f"{directory} already holds a model, and a model is never overwritten. "
            "Give another directory, or use --resume to continue an unfinished run."
        )
    names = [path.name for path in directory.glob("[!.]*")]
    if (directory / FIRST_SAVE_MARKER).exists():
        names = [name for name in names if not FILE_NAME_PATTERN.fullmatch(name)]
    if directory.is_file() or names:
        raise ModelError(f"{directory} is not an empty directory. Give a new or empty one.")


@contextmanager
def _lock_model(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with lock_directory(directory):
            yield
    except OSError as error:
        raise ModelError(f"Cannot write the model to {directory}: {error.strerror}.") from error


@contextmanager
def _collect_garbage(directory: Path) -> Iterator[None]:
    """An undeletable file can hold the features of removed images, so it is reported."""
    try:
        yield
    finally:
        undeletable = _delete_unreferenced_files(directory)
    if undeletable:
        raise ModelError(
            f"The change is saved, but permission to delete {', '.join(map(str, undeletable))} "
            "was denied. The model no longer needs it, so delete it manually."
        )


def _delete_unreferenced_files(directory: Path) -> list[Path]:
    """Delete the files that no version lists. Return those that cannot be deleted."""
    referenced, undeletable = set[Path](), []
    if (directory / MANIFEST_NAME).exists():
        files = read_manifest(directory).list_retained_files()
        referenced = {get_group_path(directory, *item) for item in files}
    for path in sorted(set(directory.iterdir()) - referenced):
        if FILE_NAME_PATTERN.fullmatch(path.name) or path.name == PARTIAL_FILE_NAME:
            try:
                path.unlink()
            except PermissionError:
                undeletable.append(path)
    (directory / FIRST_SAVE_MARKER).unlink(missing_ok=True)
    return undeletable
