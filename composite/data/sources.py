"""Data sources: streams of decoded samples, in batches that bound the memory in use."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched, chain
from typing import Protocol

import torch
from PIL.ImageFile import ImageFile
from torch import Tensor

from composite.data.decoder import (
    DecodedImage,
    DecodingMode,
    ImageLike,
    ImageRegion,
    NamedFile,
    decode_image,
)
from composite.errors import DataError
from composite.runtime.device import compute_batch_size
from composite.runtime.distributed import get_world_size


@dataclass(frozen=True)
class Sample:
    """One input. `path` is None unless it is a file; `content` is its image or decoding error."""

    path: str | None
    content: DecodedImage | DataError

    @property
    def error(self) -> str | None:
        return str(self.content) if isinstance(self.content, DataError) else None

    @property
    def image(self) -> DecodedImage:
        """Raises the decoding error, if there is one."""
        if isinstance(self.content, DataError):
            raise self.content
        return self.content


class DataSource(Protocol):
    def iterate_batches(self, image_size: int) -> Iterator[list[Sample]]:
        """Yield the samples in order, at `image_size` x `image_size` pixels."""


@dataclass(frozen=True)
class ImageSource:
    """Decodes `images`, files in parallel. An invalid image that is not a file raises at once.

    `with_legacy_hashes` decodes each a second time, for a model of format 1 or 2.
    `store_into` receives each result by the `id` of its input, and `take_from` supplies them.
    """

    images: Iterable[ImageLike]
    mode: DecodingMode = "exact"
    with_legacy_hashes: bool = False
    store_into: dict[int, DecodedImage] | None = None
    take_from: dict[int, DecodedImage] | None = None

    def iterate_batches(self, image_size: int) -> Iterator[list[Sample]]:
        def decode_file(image: ImageLike) -> DecodedImage | DataError:
            try:
                return self._decode_image(image, image_size)
            except DataError as error:
                return DataError(str(error))  # the original's traceback references the pixels

        batch_size = 2 * compute_batch_size(image_size) * get_world_size()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for images in batched(self.images, batch_size, strict=False):
                files = pool.map(decode_file, filter(_is_file, images))
                yield [
                    Sample(_get_path(image), next(files))
                    if _is_file(image)
                    else Sample(None, self._decode_image(image, image_size))
                    for image in images
                ]

    def iterate_samples(self, image_size: int) -> Iterator[Sample]:
        return chain.from_iterable(self.iterate_batches(image_size))

    def _decode_image(self, image: ImageLike, image_size: int) -> DecodedImage:
        decoded = (self.take_from or {}).pop(id(image), None)
        decoded = decoded or decode_image(image, image_size, self.mode)
        if self.store_into is not None:
            self.store_into[id(image)] = decoded
        if self.with_legacy_hashes:
            with suppress(DataError):
                original = _find_source_file(image, decoded) or image
                legacy_hash = decode_image(original, image_size, "legacy").content_hash
                return replace(decoded, legacy_hash=legacy_hash)
        return decoded


@dataclass(frozen=True)
class LabeledImages:
    """pixels: (n, 3, s, s) uint8, on the CPU. labels: (n,) indices into `class_names`."""

    pixels: Tensor
    labels: Tensor
    class_names: tuple[str, ...]


@dataclass(frozen=True)
class TensorSource:
    """Yields `rows` (default: all) of decoded (n, 3, s, s) `pixels`, bypassing the decoder."""

    pixels: Tensor
    rows: Tensor | None = None

    def iterate_batches(self, image_size: int) -> Iterator[list[Sample]]:
        rows = torch.arange(len(self.pixels)) if self.rows is None else self.rows.cpu()
        for batch in rows.split(8 * compute_batch_size(image_size) * get_world_size()):
            arrays = self.pixels[batch].permute(0, 2, 3, 1).contiguous().numpy()
            yield [Sample(None, DecodedImage(array)) for array in arrays]


def compact_labels(labels: Tensor, class_names: tuple[str, ...]) -> tuple[Tensor, tuple[str, ...]]:
    """Renumber (n,) `labels` without gaps, and return them with the names that remain."""
    present, compacted = labels.unique(return_inverse=True)
    return compacted, tuple(class_names[label] for label in present.tolist())


def _find_source_file(image: ImageLike, decoded: DecodedImage) -> str | None:
    """Return the file of an unmodified PIL `image`. Only files were decoded at a reduced scale."""
    if isinstance(image, ImageFile) and (path := os.fsdecode(image.filename or "")):
        with suppress(DataError):
            if decode_image(path, len(decoded.pixels)).content_hash == decoded.content_hash:
                return path
    return None


def _is_file(image: ImageLike) -> bool:
    return isinstance(image, str | os.PathLike | NamedFile | ImageRegion)


def _get_path(image: ImageLike) -> str | None:
    if isinstance(image, NamedFile):
        return image.name
    return os.fspath(image) if isinstance(image, os.PathLike) else str(image)
