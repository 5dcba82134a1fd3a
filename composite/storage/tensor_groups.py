"""Groups of torch tensors, in safetensors files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from composite.runtime.files import write_file_atomically
from composite.storage.chunking import allocate_chunks, split_group
from composite.storage.keys import (
    BLOCK_KEY,
    BLOCK_PREFIX,
    CHUNK_INFIX,
    CHUNK_KEY,
    CHUNKED_GROUP_PREFIXES,
)
from composite.storage.manifest import Manifest
from composite.storage.repository import read_consistently
from composite.storage.tensor_files import (
    explain_read_errors,
    get_group_path,
    read_verified,
    verify_file,
    write_content,
)


@dataclass
class StoredBlock:
    """An archive block on disk. Each read verifies `checksum`; each save updates `path`."""

    path: Path
    checksum: str
    row_count: int

    def __len__(self) -> int:
        return self.row_count

    def read_features(self) -> Tensor:
        return safetensors.torch.load(read_verified(self.path, self.checksum))[BLOCK_KEY]


type TensorGroups = dict[str, dict[str, Tensor] | StoredBlock]


def read_version(directory: Path) -> tuple[Manifest, dict[str, Any]]:
    """Read and verify the current version. An error names the first invalid file."""
    return read_consistently(directory, lambda m: (m, read_groups(directory, m.files)))


def read_groups(directory: Path, files: dict[str, str]) -> TensorGroups:
    """Read the groups in `files`, and join their chunks."""

    def read_chunk(name: str, rows: Tensor) -> None:
        content = read_verified(get_group_path(directory, name, files[name]), files[name])
        rows.copy_(safetensors.torch.load(content)[CHUNK_KEY])

    names, slices = [name for name in files if CHUNK_INFIX not in name], dict[str, Tensor]()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        results = pool.map(lambda name: read_group(directory, name, files[name]), names)
        groups = dict(zip(names, results, strict=True))
        for name, group in groups.items():
            slices |= allocate_chunks(name, group) if isinstance(group, dict) else {}
        list(pool.map(read_chunk, slices, slices.values()))
    return groups


def write_groups(directory: Path, groups: TensorGroups) -> dict[str, str]:
    """Write those of `groups` that have no file, and return the checksums, under the lock."""
    divided: TensorGroups = {}
    for name, group in groups.items():
        if isinstance(group, dict) and name.startswith(CHUNKED_GROUP_PREFIXES):
            divided |= split_group(name, group)
        else:
            divided[name] = group
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        checksums = pool.map(partial(write_group, directory), divided, divided.values())
        return dict(zip(divided, checksums, strict=True))


def relocate_blocks(directory: Path, groups: TensorGroups) -> None:
    """Point the stored blocks in `groups` to their files in `directory`, after a commit."""
    for name, group in groups.items():
        if isinstance(group, StoredBlock):
            group.path = get_group_path(directory, name, group.checksum).absolute()


def read_group(directory: Path, name: str, checksum: str) -> dict[str, Tensor] | StoredBlock:
    """Verify the file of the group `name` against `checksum`, and load it unless it is a block."""
    path = get_group_path(directory, name, checksum)
    if not name.startswith(BLOCK_PREFIX):
        return safetensors.torch.load(read_verified(path, checksum))
    verify_file(path, checksum)
    with explain_read_errors(path), safetensors.safe_open(path, "pt") as file:
        return StoredBlock(path.absolute(), checksum, file.get_slice(BLOCK_KEY).get_shape()[0])


def write_group(directory: Path, name: str, group: dict[str, Tensor] | StoredBlock) -> str:
    if isinstance(group, StoredBlock):
        path = get_group_path(directory, name, group.checksum)
        if not (path.exists() and path.resolve() == group.path.resolve()):
            write_file_atomically(path, read_verified(group.path, group.checksum))
        return group.checksum
    content = safetensors.torch.save({k: t.detach().cpu().contiguous() for k, t in group.items()})
    return write_content(directory, name, content)
