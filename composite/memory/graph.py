"""The exemplar relation graph (ERG)."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class ExemplarGraph:
    """A complete graph on n exemplars, so the edges need no storage.

    trunk_features: (n, views, ...) the input of the branches.
    features: (n, views, d) from the latest new-knowledge network; normalized, the vertices.
    labels: (n,) class indices. is_shot: (n,) false for an exemplar of the base session.
    content_hashes: (n,); 0 for the base images of a network trained from scratch.
    """

    trunk_features: Tensor
    features: Tensor
    labels: Tensor
    is_shot: Tensor
    content_hashes: Tensor

    def append_graph(self, other: Self) -> Self:
        return type(self)(
            *map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def select_rows(self, rows: Tensor) -> Self:
        """Return the subgraph of `rows`, which is an index tensor or an (n,) mask."""
        return type(self)(*(tensor[rows] for tensor in vars(self).values()))


def assign_folds(labels: Tensor, fold_count: int) -> Tensor:
    """Return a fold index for each of (n,) `labels`. Folds are contiguous, to keep bursts whole."""
    ranks, class_sizes = compute_class_ranks(labels)
    return ranks * fold_count // class_sizes


def select_stratified_rows(labels: Tensor, max_per_class: int) -> Tensor:
    """Return a mask of up to `max_per_class` evenly spaced rows of each class in (n,) `labels`."""
    ranks, class_sizes = compute_class_ranks(labels)
    return ranks * max_per_class % class_sizes < max_per_class


def compute_class_ranks(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each of (n,) `labels`, its index within its class and the size of that class."""
    sizes = labels.bincount()
    return labels.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[labels], sizes[labels]
