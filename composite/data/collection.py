"""A listing of labeled images, before decoding."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from composite.data.decoder import ImageRegion
from composite.data.pixel_store import store_pixels
from composite.data.sources import ImageSource, LabeledImages, compact_labels


@dataclass(frozen=True)
class Collection:
    """images: (n, 3, h, w) uint8, or n paths. labels: (n,) indices into `classes`.

    Session lists refer to images by their `names`, or by row index if there are none.
    """

    images: Tensor | tuple[Path | ImageRegion, ...]
    labels: Tensor
    classes: tuple[str, ...]
    names: tuple[str, ...] = ()

    def compute_hash(self) -> str:
        """Return a digest that changes when a row refers to another image name or class."""
        listing = repr((self.labels.tolist(), self.classes, self.names))
        return hashlib.sha256(listing.encode()).hexdigest()[:16]

    def read_images(self, image_size: int, rows: Tensor | None = None) -> LabeledImages:
        """Decode `rows` (default: all) at `image_size` pixels, and drop the absent classes."""
        rows = torch.arange(len(self.labels)) if rows is None else rows
        labels, class_names = compact_labels(self.labels[rows], self.classes)
        if isinstance(self.images, Tensor) and self.images.shape[1:] == (3, image_size, image_size):
            return LabeledImages(self.images[rows], labels, class_names)
        source = ImageSource(self.images[row] for row in rows.tolist())
        pixels = (sample.image.pixels for sample in source.iterate_samples(image_size))
        return LabeledImages(store_pixels(pixels, len(rows), image_size), labels, class_names)
