"""The graph and the archive, behind one row index."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from composite.memory.archive import Archive
from composite.memory.graph import ExemplarGraph, select_stratified_rows
from composite.runtime import rng

MAX_GRAPH_SIZE = 10_000
"""Samples in the graph of a refitted model. Above it, the excess moves to the archive."""
_MIN_WORKING_SET_PER_CLASS = 10


@dataclass(frozen=True)
class ExemplarStore:
    """All n stored samples: the rows of `graph`, followed by those of `archive`."""

    graph: ExemplarGraph
    archive: Archive | None = None

    @property
    def labels(self) -> Tensor:
        return torch.cat([part.labels for part in (self.graph, self.archive) if part])

    @property
    def content_hashes(self) -> Tensor:
        return torch.cat([part.content_hashes for part in (self.graph, self.archive) if part])

    def read_features(self, mask: Tensor) -> Tensor:
        """Return the trunk features of the rows in (n,) `mask`."""
        graph_mask, archive_mask = mask.tensor_split([len(self.graph.labels)])
        archived = self.archive.read_features(archive_mask) if self.archive else []
        return torch.cat([self.graph.trunk_features[graph_mask], *archived])

    def select_rows(self, mask: Tensor) -> Self:
        """Return the store of the rows in (n,) `mask`."""
        graph_mask, archive_mask = mask.tensor_split([len(self.graph.labels)])
        archive = self.archive and self.archive.select_rows(archive_mask)
        return type(self)(self.graph.select_rows(graph_mask), archive)

    def map_labels(self, new_labels: Tensor) -> Self:
        """Replace each label i with `new_labels[i]`."""
        archive = self.archive and replace(self.archive, labels=new_labels[self.archive.labels])
        return type(self)(replace(self.graph, labels=new_labels[self.graph.labels]), archive)

    def archive_rows(self, trunk_features: Tensor, labels: Tensor, content_hashes: Tensor) -> Self:
        archive = self.archive or Archive(labels[:0], content_hashes[:0])
        return replace(self, archive=archive.append_rows(trunk_features, labels, content_hashes))


def select_working_set(labels: Tensor, fraction: float = 1) -> Tensor:
    """Return a mask of at most `fraction` * `MAX_GRAPH_SIZE` rows of (n,) `labels`."""
    max_size = int(fraction * MAX_GRAPH_SIZE)
    return select_balanced_subset(labels, max_size, _MIN_WORKING_SET_PER_CLASS)


def select_balanced_subset(labels: Tensor, max_size: int, min_per_class: int) -> Tensor:
    """Return a mask of at most `max_size` rows of (n,) `labels`.

    It is stratified over all classes, or over a random subset of them if each would otherwise get
    fewer than `min_per_class` rows.
    """
    if len(labels) <= max_size:
        return torch.ones_like(labels, dtype=torch.bool)
    classes = labels.unique()
    mask = select_stratified_rows(labels, max(max_size // len(classes), min_per_class))
    generator = rng.create_generator(rng.WORKING_SET, len(labels))
    classes = rng.sample_rows(classes, len(classes), generator)
    is_included = labels[mask].bincount()[classes].cumsum(0) <= max_size
    return mask & torch.isin(labels, classes[is_included])
