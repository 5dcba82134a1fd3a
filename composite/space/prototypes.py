"""Class prototypes: running means of unit embeddings."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_class_means(values: Tensor, labels: Tensor) -> Tensor:
    """Map (n, d) `values` and (n,) `labels`, from 0 without gaps, to (classes, d) means."""
    if values.is_cpu and values.dtype == torch.float32:  # on a GPU, it is not deterministic
        counts = labels.bincount()
        sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, labels, values)
        return sums / counts[:, None]
    groups = values[labels.argsort(stable=True)].split(labels.bincount().tolist())
    return torch.stack([group.mean(0) for group in groups]) if len(labels) else values


@dataclass(frozen=True)
class Prototypes:
    """means: (classes, d) of unit embeddings. counts: (classes,) the images in each mean.

    concentration: a scalar, the expected cosine between an embedding and its true class mean.
    base_count: the number of leading classes that come from the base session.
    """

    names: tuple[str, ...]
    means: Tensor
    counts: Tensor
    concentration: Tensor
    base_count: int = 0

    @classmethod
    def from_embeddings(cls, embeddings: Tensor, labels: Tensor, names: tuple[str, ...]) -> Self:
        means = compute_class_means(embeddings, labels)
        return cls(names, means, labels.bincount(), means.norm(dim=1).mean(), len(names))

    def add_embeddings(self, embeddings: Tensor, labels: Tensor, names: tuple[str, ...]) -> Self:
        """Include (n, d) `embeddings`. `labels` index `names`: the old classes, then new ones."""
        classes, indices, counts = labels.unique(return_inverse=True, return_counts=True)
        return self.merge_means(names, classes, compute_class_means(embeddings, indices), counts)

    def remove_embeddings(self, embeddings: Tensor, labels: Tensor) -> Self:
        """Exclude (n, d) `embeddings`. A class that loses all of them remains, with count 0."""
        classes, indices, counts = labels.unique(return_inverse=True, return_counts=True)
        means = compute_class_means(embeddings, indices)
        return self.merge_means(self.names, classes, means, -counts)

    def merge_means(
        self, names: tuple[str, ...], classes: Tensor, means: Tensor, counts: Tensor
    ) -> Self:
        """Add (k,) `counts` images with (k, d) `means` to the (k,) distinct `classes`."""
        new_count = len(names) - len(self.names)
        totals = F.pad(self.counts, (0, new_count)).index_add(0, classes, counts)
        merged = F.pad(self.means, (0, 0, 0, new_count))
        weights = counts / totals[classes].clamp_min(1)
        merged[classes] = merged[classes].lerp_(means, weights[:, None])
        return replace(self, names=names, means=merged, counts=totals)

    def get_counts(self) -> dict[str, int]:
        return dict(zip(self.names, self.counts.tolist(), strict=True))

    def select_classes(self, mask: Tensor) -> Self:
        names = tuple(compress(self.names, mask.tolist()))
        selected = replace(self, names=names, means=self.means[mask], counts=self.counts[mask])
        return replace(selected, base_count=int(mask[: self.base_count].sum()))
