"""Files that are named after their SHA-256 checksum, and never rewritten. This needs no torch."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from composite.errors import ModelError
from composite.runtime.files import write_file_atomically
from composite.storage.keys import CHUNK_INFIX

RECORD_GROUP = "record"
"""The JSON record of a version other than the current one. All other groups have tensors."""
FILE_NAME_PATTERN = re.compile(r"[a-z0-9-]+\.[0-9a-f]{16}\.safetensors|record\.[0-9a-f]{16}\.json")


def get_group_path(directory: Path, name: str, checksum: str) -> Path:
    name = "chunk" if CHUNK_INFIX in name else name  # its index can differ between versions
    suffix = "json" if name == RECORD_GROUP else "safetensors"
    if not FILE_NAME_PATTERN.fullmatch(file_name := f"{name}.{checksum[:16]}.{suffix}"):
        raise ModelError(f"The manifest in {directory} has an invalid file name: {file_name!r}.")
    return directory / file_name


def write_content(directory: Path, name: str, content: bytes) -> str:
    """Write the group `name` unless its file exists, and return the checksum.

    `directory` must be locked.
    """
    checksum = hashlib.sha256(content).hexdigest()
    path = get_group_path(directory, name, checksum)
    if not path.exists() or path.read_bytes() != content:
        write_file_atomically(path, content)
    return checksum


def read_verified(path: Path, checksum: str) -> bytes:
    with explain_read_errors(path):
        content = path.read_bytes()
    _require_checksum(path, hashlib.sha256(content).hexdigest(), checksum)
    return content


def verify_file(path: Path, checksum: str) -> None:
    with explain_read_errors(path), path.open("rb") as file:
        _require_checksum(path, hashlib.file_digest(file, "sha256").hexdigest(), checksum)


def verify_files(directory: Path, files: Mapping[str, str]) -> None:
    """Verify the groups in `files`, in parallel. An error names the first invalid file."""
    paths = map(partial(get_group_path, directory), files, files.values(), strict=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(verify_file, paths, files.values()))


@contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error


def _require_checksum(path: Path, actual: str, expected: str) -> None:
    if actual != expected:
        raise ModelError(
            f"{path} is corrupt, or belongs to another model: its checksum is not the one in the "
            "manifest. Restore it from a copy."
        )
