"""The one path from images to trunk features."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from composite.data.sources import DataSource, LabeledImages, Sample, TensorSource, compact_labels
from composite.runtime.progress import ProgressCallback
from composite.space.embedder import Embedder


@dataclass(frozen=True)
class FeatureBatch:
    """samples: one batch of a source. trunk_features: (n, views, ...) of the n `selected` ones."""

    samples: list[Sample]
    selected: list[Sample]
    trunk_features: Tensor


@dataclass(frozen=True)
class LabeledFeatures:
    """trunk_features: (n, views, ...). labels: (n,) indices into `class_names`."""

    trunk_features: Tensor
    labels: Tensor
    class_names: tuple[str, ...]
    content_hashes: Tensor

    def select_rows(self, mask: Tensor) -> Self:
        """Return the rows in (n,) `mask`, without the classes that have none."""
        labels, names = compact_labels(self.labels[mask], self.class_names)
        return type(self)(self.trunk_features[mask], labels, names, self.content_hashes[mask])

    def align_labels(self, old_names: tuple[str, ...]) -> tuple[Tensor, tuple[str, ...]]:
        """Append the new classes to `old_names`. Return (n,) indices into the result, and it."""
        indices = {name: i for i, name in enumerate(dict.fromkeys(old_names + self.class_names))}
        new_labels = self.labels.new_tensor([indices[name] for name in self.class_names])
        return new_labels[self.labels], tuple(indices)


def extract_features(
    embedder: Embedder,
    source: DataSource,
    *,
    training_views: bool = False,
    select: Callable[[Sample], bool] = lambda _: True,
    precomputed: Mapping[int, Tensor] = {},
    on_progress: ProgressCallback = lambda _: None,
) -> Iterator[FeatureBatch]:
    """Run the trunk on the samples of `source` that `select` accepts, one batch at a time.

    `select` is called once per sample, in order; accepting an unreadable one raises its error.
    `precomputed` has the (views, ...) features of some images, by content hash.
    `on_progress` receives the number of samples in each finished batch.
    """
    size, width = embedder.image_size, embedder.vector_width
    # Some backbones reject an empty batch, so a blank input then determines the shape.
    blank = np.zeros(width, np.float32) if width else np.zeros((size, size, 3), np.uint8)
    for samples in source.iterate_batches(size):
        selected = list(filter(select, samples))
        images = [sample.image for sample in selected]
        missing = [i.pixels for i in images if not precomputed or i.content_hash not in precomputed]
        features = torch.empty(0)
        if missing or not selected:
            pixels = torch.from_numpy(np.stack(missing or [blank])).movedim(-1, 1)
            features = embedder.compute_trunk_features(pixels, training_views=training_views)
        if len(missing) < len(images):
            rows, hashes = iter(features), (image.content_hash for image in images)
            features = torch.stack(
                [precomputed[h] if h in precomputed else next(rows) for h in hashes]
            )
        on_progress(len(samples))
        yield FeatureBatch(samples, selected, features[: len(selected)])


def extract_labeled_features(
    embedder: Embedder,
    images: LabeledImages,
    rows: Tensor | None = None,
    on_progress: ProgressCallback = lambda _: None,
    precomputed: Mapping[int, Tensor] = {},
) -> LabeledFeatures:
    """Return the training views of `rows` (default: all) of a benchmark's `images`."""
    source, features, hashes = TensorSource(images.pixels, rows), [], list[int]()
    for batch in extract_features(
        embedder, source, training_views=True, precomputed=precomputed, on_progress=on_progress
    ):
        features.append(batch.trunk_features)
        hashes += (sample.image.content_hash for sample in batch.samples)
    labels = (images.labels if rows is None else images.labels[rows]).to(embedder.hardware.device)
    content_hashes = labels.new_tensor(hashes)
    return LabeledFeatures(torch.cat(features), labels, images.class_names, content_hashes)
