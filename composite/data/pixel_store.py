"""Storage of decoded images: in memory, or in a memory-mapped temporary file."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import platformdirs
import torch
from numpy.typing import NDArray
from torch import Tensor

from composite.errors import DataError

MAX_BYTES_IN_MEMORY = 2**30
"""It can be low, because a file costs little time while the page cache can hold it."""


def store_pixels(images: Iterable[NDArray[np.uint8]], count: int, size: int) -> Tensor:
    """Stack `count` (`size`, `size`, 3) `images` as a channels-last (n, 3, size, size) tensor."""
    shape, byte_count = (count, size, size, 3), count * size * size * 3
    if byte_count <= MAX_BYTES_IN_MEMORY:
        array = np.fromiter(images, np.dtype((np.uint8, shape[1:])), count)
        return torch.from_numpy(array).permute(0, 3, 1, 2)
    directory = Path(platformdirs.user_cache_dir("composite", ensure_exists=True))  # not a tmpfs
    if byte_count > (free_bytes := shutil.disk_usage(directory).free):
        raise DataError(
            f"{count:,} decoded images need {byte_count / 1e9:.1f} GB in {directory}, which has "
            f"{free_bytes / 1e9:.1f} GB free. Free space, lower image_size, or set $XDG_CACHE_HOME."
        )
    with tempfile.TemporaryFile(dir=directory) as file:  # unlinked, so freed with its mapping
        file.writelines(image.data for image in images)
        file.flush()
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape)).permute(0, 3, 1, 2)
