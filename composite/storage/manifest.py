"""model.json, which has the current version's record and files, and the history."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from composite.errors import ModelError
from composite.runtime.files import write_file_atomically
from composite.storage.history import History
from composite.storage.tensor_files import explain_read_errors

FORMAT_VERSION = 3
MANIFEST_NAME = "model.json"


@dataclass(frozen=True)
class Snapshot:
    """The content of a version: the fields of its `Record`, and a checksum for each group."""

    record: dict[str, Any]
    files: dict[str, str]

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        other_keys = "format", "files", "history", "previous", "checksum"
        record = {key: value for key, value in content.items() if key not in other_keys}
        return cls(record, dict(content["files"]))


@dataclass(frozen=True)
class Manifest:
    """snapshots: by version id, the current one, and the one that formats 1 and 2 kept for undo."""

    checksum: str
    history: History
    snapshots: dict[str, Snapshot]

    @property
    def record(self) -> dict[str, Any]:
        return self.snapshots[self.history.current.id].record

    @property
    def files(self) -> dict[str, str]:
        return self.snapshots[self.history.current.id].files

    def list_retained_files(self) -> set[tuple[str, str]]:
        """Return the group name and the checksum of each file of a restorable version."""
        versions = (version.files or {} for version in self.history.versions)
        tables = *versions, *(snapshot.files for snapshot in self.snapshots.values())
        return {item for files in tables for item in files.items()}


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_NAME
    try:
        with explain_read_errors(path):
            content, modification_time = json.loads(path.read_bytes()), path.stat().st_mtime
        if content["format"] not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"{path} has format version {content['format']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade composite."
            )
        if content.get("checksum") != _compute_checksum(content):
            raise ModelError(f"{path} is corrupt or was edited: it does not match its checksum.")
        if "history" not in content:
            return _convert_manifest(content, datetime.fromtimestamp(modification_time, UTC))
        history = History.from_json(content["history"])
        snapshots = {history.current.id: Snapshot.from_json(content)}
        return Manifest(content["checksum"], history, snapshots)
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"{path} is corrupt: it is not a model's manifest.") from error


def write_manifest(directory: Path, snapshot: Snapshot, history: History) -> Manifest:
    """Make `snapshot` the current version. `directory` must be locked."""
    content = {"format": FORMAT_VERSION, **snapshot.record, "files": snapshot.files}
    content["history"] = history.to_json()
    content["checksum"] = checksum = _compute_checksum(content)
    write_file_atomically(directory / MANIFEST_NAME, json.dumps(content, indent=1).encode())
    return Manifest(checksum, history, {history.current.id: snapshot})


def _convert_manifest(content: dict[str, Any], edit_time: datetime) -> Manifest:
    """Formats 1 and 2 have no history, but can have a `previous` version."""
    checksum, time = content["checksum"], edit_time.isoformat()
    snapshots = {checksum[:16]: Snapshot.from_json(content)}
    history = History.from_record(content, checksum[:16], time)
    if previous := content.get("previous"):
        snapshots[checksum[16:32]] = Snapshot.from_json(previous)
        edit = History.from_record({"edited": True}, checksum[:16], time).current
        history = History.from_record(previous, checksum[16:32], time).append_changes([edit])
    return Manifest(checksum, history, snapshots)


def _compute_checksum(content: dict[str, Any]) -> str:
    fields = {key: value for key, value in content.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
