"""What `info` shows, from the manifest and the headers of the tensor files. This needs no torch."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from composite.model.directory import require_finished
from composite.storage import keys, repository
from composite.storage.manifest import Manifest
from composite.storage.tensor_files import explain_read_errors, get_group_path, verify_files


@dataclass(frozen=True)
class ModelSummary:
    """counts: of images, by class. dimensions: of the index.

    fine_tuning_count: the images that trained the tail, if any. unknown_count: the examples of
    "unknown".
    """

    directory: Path
    manifest: Manifest
    counts: dict[str, int]
    dimensions: int
    fine_tuning_count: int
    unknown_count: int


def read_summary(directory: Path) -> ModelSummary:
    """Verify the files of the current version in `directory`, and summarize it."""

    def summarize_version(manifest: Manifest) -> ModelSummary:
        sessions = require_finished(manifest, directory).record["sessions"]
        verify_files(directory, manifest.files)

        def read_tensor(group: str, key: str) -> tuple[list[int], bytes]:
            if group not in manifest.files:
                return [0], b""
            return _read_int64_tensor(get_group_path(directory, group, manifest.files[group]), key)

        classes = f"classes-{len(sessions)}"
        (class_count,), content = read_tensor(classes, keys.PROTOTYPE_KEYS["counts"])
        return ModelSummary(
            directory.absolute(),
            manifest,
            dict(zip(sessions[-1], struct.unpack(f"<{class_count}q", content), strict=True)),
            dimensions=read_tensor(classes, keys.PROTOTYPE_KEYS["means"])[0][1] + 1,
            fine_tuning_count=read_tensor("base", keys.TRAINED_HASHES_KEY)[0][0],
            unknown_count=read_tensor("negatives", keys.NEGATIVE_KEYS["content_hashes"])[0][0],
        )

    return repository.read_consistently(directory, summarize_version)


def _read_int64_tensor(path: Path, key: str) -> tuple[list[int], bytes]:
    """Return the shape of the tensor `key`, or [0] if it is absent, and its bytes if it is int64.

    The safetensors library would import NumPy, which takes as long as the rest of the command.
    """
    with explain_read_errors(path), path.open("rb") as file:
        header: dict[str, Any] = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        if not (entry := header.get(key)):
            return [0], b""
        start, end = entry["data_offsets"]
        file.seek(file.tell() + start)
        return entry["shape"], file.read(end - start) if entry["dtype"] == "I64" else b""
