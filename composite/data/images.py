"""Enumeration of the images in an argument or a directory."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from composite.data.arrays import VECTOR_HINT, convert_vectors
from composite.data.decoder import DecodedImage, ImageLike, ImageRegion, NamedFile
from composite.errors import DataError

type ImagesLike = ImageLike | bytes | BinaryIO | Iterable[ImagesLike]

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"),
}
_REGION_PATTERN = re.compile(r"(.+)#xywh=(-?\d+),(-?\d+),(\d+),(\d+)")
_SYSTEM_DIRECTORY_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _SUFFIXES  # noqa: PTH122


def iterate_inputs(inputs: ImagesLike, vector_width: int | None) -> Iterator[ImageLike]:
    """Flatten `inputs` as images, or as vectors of `vector_width` (0: any) unless that is None."""
    if vector_width is None:
        return iterate_images(inputs)
    vectors = convert_vectors(inputs)
    if len(vectors) and vector_width not in (0, vectors.shape[1]):
        raise DataError(f"Expected vectors of {vector_width} features; got {vectors.shape[1]}.")
    return map(DecodedImage, vectors)


def iterate_images(images: ImagesLike) -> Iterator[ImageLike]:
    """Flatten `images`: one image, a 4-D batch, a directory, or an iterable of these."""
    if isinstance(images, str | os.PathLike):
        match = _REGION_PATTERN.fullmatch(os.fspath(images))
        if match and not os.path.lexists(images):
            x, y, width, height = map(int, match.groups()[1:])
            yield ImageRegion(Path(match[1]), (x, y, width, height))
        elif images and Path(images).is_dir():
            yield from find_image_files(Path(images))
        else:
            yield images
    elif isinstance(images, np.ndarray | Tensor) and not _has_object_elements(images):
        yield from images if images.ndim == 4 else [images]
    elif isinstance(images, Image.Image | NamedFile | ImageRegion):
        yield images
    elif isinstance(images, bytes | bytearray | memoryview):
        yield NamedFile(None, io.BytesIO(images))
    elif hasattr(images, "read"):
        yield _read_file_object(images)
    elif hasattr(images, "to_numpy"):  # a data frame iterates over its column names
        yield from iterate_images(images.to_numpy().tolist())
    elif isinstance(images, Iterable) and not isinstance(images, Mapping):
        for item in images:
            yield from iterate_images(item)
    else:
        hint = f" {VECTOR_HINT}" if isinstance(images, int | float | np.number) else ""
        raise DataError(
            "An image is a path, bytes, a binary file, a PIL image or an array of 2 or 3 "
            f"dimensions, not {type(images).__name__}.{hint}"
        )


def _has_object_elements(array: NDArray[Any] | Tensor) -> bool:
    """Return whether the elements of `array` are paths or images, rather than pixels."""
    return isinstance(array, np.ndarray) and array.ndim > 0 and array.dtype.kind in "OUT"


def _read_file_object(file: Any) -> NamedFile:
    """Copy all of `file` now, since the caller can close it or pass it twice."""
    name = file.name if isinstance(getattr(file, "name", None), str) else None
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        return NamedFile(name, io.BytesIO(file.read()))
    except (TypeError, ValueError) as error:  # text mode, closed or write-only
        message = f"{name or 'A file object'} must be open for reading in binary mode ('rb')."
        raise DataError(message) from error


def find_image_files(
    directory: Path,
    on_empty: Callable[[Path], object] = lambda _: None,
    ancestors: tuple[Path, ...] = (),
) -> Iterator[Path]:
    """Yield the visible image files under `directory`, sorted. `on_empty` gets each empty leaf."""
    ancestors, is_empty = (*ancestors, directory.resolve()), True
    for name in sorted(os.listdir(directory)):  # noqa: PTH208 (paths take four times the memory)
        path = directory / name
        if name.startswith(".") or name in _SYSTEM_DIRECTORY_NAMES:
            continue
        if path.is_dir():
            is_empty = False
            if not any(a.is_relative_to(path.resolve()) for a in ancestors):  # a symlink cycle
                yield from find_image_files(path, on_empty, ancestors)
        elif has_image_suffix(name):
            is_empty = False
            yield path
    if is_empty:
        on_empty(directory)
