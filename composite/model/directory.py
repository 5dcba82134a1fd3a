"""Operations on a saved model that load no network, and so need no torch."""

import os
import re
from pathlib import Path

from composite.edits.descriptions import describe_rename
from composite.edits.names import resolve_rename
from composite.errors import ModelError
from composite.model.discovery import find_newest_model
from composite.storage import repository, tensor_files
from composite.storage.history import History, HistoryEntry
from composite.storage.manifest import Manifest, Snapshot, read_manifest


def history(folder: str | os.PathLike[str] | None = None) -> list[HistoryEntry]:
    """List the versions of the model in `folder`; by default, of the newest one under runs/."""
    directory = Path(folder) if folder else find_newest_model()
    return require_finished(read_manifest(directory), directory).history.list_entries()


def rename_class(directory: Path, old: str, new: str) -> Manifest:
    """Commit the version that `Model.rename` and `Model.save` would."""

    def create_version(manifest: Manifest) -> tuple[Snapshot, History] | None:
        record = require_finished(manifest, directory).record
        old_name, new_name = resolve_rename(old, new, classes := record["sessions"][-1])
        if new_name == old_name:
            return None
        names = [new_name if name == old_name else name for name in classes]
        paths = {n: path for n, path in record.get("class_paths", {}).items() if n != old_name}
        record = record | {"sessions": [names], "edited": True, "class_paths": paths}
        snapshot = Snapshot(record, _keep_last_session(directory, manifest))
        return snapshot, manifest.history.append_changes([describe_rename(old_name, new_name)])

    return repository.update_version(directory, create_version)


def require_finished(manifest: Manifest, directory: Path) -> Manifest:
    if not manifest.record.get("finished"):
        raise create_unfinished_error(directory)
    return manifest


def create_unfinished_error(directory: Path | None) -> ModelError:
    return ModelError(
        f"Training has not finished in {directory}. If it has stopped, continue with "
        f"`composite train --resume --model {directory}`."
    )


def _keep_last_session(directory: Path, manifest: Manifest) -> dict[str, str]:
    """Return the files of an edited model, in which the last session becomes the only one."""
    files, last_number = {}, str(len(manifest.record["sessions"]))
    for name, checksum in manifest.files.items():
        match = re.fullmatch(r"(new|classes|whitening)-(\d+)(.*)", name)
        if not match or last_number == "1":
            files[name] = checksum
        elif match[2] == last_number:
            path = tensor_files.get_group_path(directory, name, checksum)
            name, content = f"{match[1]}-1{match[3]}", tensor_files.read_verified(path, checksum)
            files[name] = tensor_files.write_content(directory, name, content)
    return files
