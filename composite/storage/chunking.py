"""Division of large tensors into chunks of rows, which the versions of a model then share.

As in content-defined chunking, a boundary depends on the row at it. So an edit that inserts,
removes or changes some rows leaves the other chunks as they are.
"""

import zlib

import torch
from torch import Tensor

from composite.storage.keys import CHUNK_INFIX, CHUNK_KEY, CHUNK_SIZES_SUFFIX

MEAN_CHUNK_BYTES = 4 * 2**20
_MIN_CHUNK_COUNT = 2  # expected, for a tensor to be divided
_FINGERPRINT_BYTES = 256

type Tensors = dict[str, Tensor]


def split_group(name: str, tensors: Tensors) -> dict[str, Tensors]:
    """Return the group `name`, with no rows in its large tensors, and a group for each chunk."""
    head, chunks = dict(tensors), list[Tensor]()
    for key, tensor in sorted(tensors.items()):
        if tensor.ndim > 1 and tensor.nbytes >= _MIN_CHUNK_COUNT * MEAN_CHUNK_BYTES:
            sizes = _compute_chunk_sizes(tensor)
            head |= {key: tensor[:0], key + CHUNK_SIZES_SUFFIX: torch.tensor(sizes)}
            chunks += tensor.split(sizes)
    groups = {f"{name}{CHUNK_INFIX}{i}": {CHUNK_KEY: chunk} for i, chunk in enumerate(chunks)}
    return {name: head} | groups


def allocate_chunks(name: str, tensors: Tensors) -> Tensors:
    """Give the divided `tensors` their full size, in place. Return each chunk's slice, by group."""
    slices = list[Tensor]()
    for key in sorted(tensors):
        if (sizes := tensors.pop(key + CHUNK_SIZES_SUFFIX, None)) is not None:
            tensors[key] = tensors[key].new_empty(int(sizes.sum()), *tensors[key].shape[1:])
            slices += tensors[key].split(sizes.tolist())
    return {f"{name}{CHUNK_INFIX}{index}": rows for index, rows in enumerate(slices)}


def _compute_chunk_sizes(tensor: Tensor) -> list[int]:
    period = max(MEAN_CHUNK_BYTES // tensor[0].nbytes, 1)
    rows = tensor.detach().flatten(1)[:, : _FINGERPRINT_BYTES // tensor.element_size()]
    sizes, start = [], 0
    for index, row in enumerate(rows.cpu().contiguous().view(torch.uint8).numpy()):
        if index - start > period // 8 and zlib.crc32(row) % period == 0:
            sizes.append(index - start)
            start = index
    return [*sizes, len(tensor) - start]
