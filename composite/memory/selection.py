"""The registry of exemplar selectors."""

from collections.abc import Callable
from math import isqrt

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from composite.runtime.rng import sample_rows
from composite.settings.schema import MemorySettings

MAX_CANDIDATE_COUNT = 1000
"""A larger class is first subsampled to this size, because selection by degree is quadratic."""
_NEIGHBOR_COUNT = 5
_SOM_EPOCH_COUNT = 20

type Selector = Callable[[Tensor, int, torch.Generator], Tensor]
"""Maps one class's (n, d) unit features, a count below n and a generator to (count,) rows."""


def select_by_degree(features: Tensor, count: int, *, drop_isolated: bool = True) -> Tensor:
    """Select `count` rows of (n, d) `features` by ERDIL's degree rule.

    Each round joins mutual nearest neighbors. Adjacent rows of equal degree are redundant: the one
    farther from the mean is dropped, closest pair first. That rule never drops an isolated row, so
    it accumulates outliers; `drop_isolated` drops those at the end of each round.
    """
    distances = torch.cdist(features.double(), features.double()).numpy()
    distances = np.maximum(distances, distances.T)
    np.fill_diagonal(distances, np.inf)
    radii = (features.double() - features.double().mean(0)).norm(dim=1).numpy()
    ranks = np.argsort(np.argsort(-radii, kind="stable"))  # 0 is the farthest from the mean
    rows = np.arange(len(features))
    while len(rows) > count:
        dropped = _find_redundant_rows(distances[np.ix_(rows, rows)], ranks[rows], drop_isolated)
        rows = np.delete(rows, dropped[: len(rows) - count])
    return torch.from_numpy(rows)


def _find_redundant_rows(
    distances: NDArray[np.float64], ranks: NDArray[np.intp], drop_isolated: bool
) -> list[int]:
    """Return the rows that one round drops, in order. There is at least one."""
    nearest = np.argsort(distances, axis=1, kind="stable")[
        :, : min(_NEIGHBOR_COUNT, len(ranks) - 1)
    ]
    is_neighbor = np.zeros(distances.shape, dtype=bool)
    np.put_along_axis(is_neighbor, nearest, True, axis=1)
    adjacency = is_neighbor & is_neighbor.T
    degrees: NDArray[np.intp] = np.count_nonzero(adjacency, axis=1)
    pairs = np.argwhere(np.triu(adjacency) & (degrees[:, None] == degrees))
    dropped, visited = list[int](), set[int]()
    for i, j in pairs[np.argsort(distances[tuple(pairs.T)], kind="stable")].tolist():
        if i not in visited and j not in visited:
            visited |= {i, j}
            dropped.append(i if ranks[i] < ranks[j] else j)
    order = np.lexsort((ranks, degrees))
    if drop_isolated:
        dropped += order[degrees[order] == 0].tolist()
    return dropped or [int(order[0])]


def select_by_herding(features: Tensor, count: int) -> Tensor:
    """Select `count` rows of (n, d) `features` whose running mean tracks the class mean (iCaRL)."""
    mean = features.mean(0)
    target, rows = mean.clone(), torch.empty(0, dtype=torch.long)
    for _ in range(count):
        best_row = (features @ target).index_fill(0, rows, -torch.inf).argmax(0, keepdim=True)
        rows = torch.cat([rows, best_row])
        target += mean - features[best_row[0]]
    return rows


def select_by_som(features: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Fit a self-organizing map of `count` nodes to (n, d) `features`; select each node's nearest.

    The grid is as square as `count` allows. The learning rate decays from 0.5 to 0.01, and the
    neighborhood width from 2 to 0.5.
    """
    points = features.numpy()
    height = max(divisor for divisor in range(1, isqrt(count) + 1) if count % divisor == 0)
    grid = np.stack(np.divmod(np.arange(count), count // height), axis=1)
    grid_distances = np.square(grid[:, None] - grid).sum(2, keepdims=True)
    nodes = sample_rows(features, count, generator).numpy()
    epochs = [torch.randperm(len(points), generator=generator) for _ in range(_SOM_EPOCH_COUNT)]
    order = torch.cat(epochs).numpy()
    rates, widths = np.geomspace([0.5, 2], [0.01, 0.5], len(order)).T
    for point, rate, width in zip(points[order], rates, widths, strict=True):
        differences = point - nodes
        nearest_node = np.square(differences).sum(1).argmin()
        nodes += rate * np.exp(grid_distances[nearest_node] / (-2 * width**2)) * differences
    rows: list[int] = []
    for node in nodes:
        distances = np.square(points - node).sum(1)
        distances[rows] = np.inf
        rows.append(int(distances.argmin()))
    return torch.tensor(rows)


def select_at_random(features: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return sample_rows(torch.arange(len(features)), count, generator)


SELECTORS: dict[str, Selector] = {
    "degree": lambda rows, count, _: select_by_degree(rows, count),
    "degree-plain": lambda rows, count, _: select_by_degree(rows, count, drop_isolated=False),
    "herding": lambda rows, count, _: select_by_herding(rows, count),
    "som": select_by_som,
    "random": select_at_random,
}


def select_exemplars(
    features: Tensor, labels: Tensor, settings: MemorySettings, generator: torch.Generator
) -> Tensor:
    """Return up to `settings.per_class` rows of (n, d) `features` for each class in `labels`."""
    selector, count = SELECTORS[settings.selection], settings.per_class
    if count == 0:
        return labels[:0]
    if count == "all":
        return labels.argsort(stable=True)
    selected = []
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        if len(rows) > (candidate_count := max(MAX_CANDIDATE_COUNT, 2 * count)):
            rows = sample_rows(rows, candidate_count, generator)
        if len(rows) > count:
            rows = rows[selector(F.normalize(features[rows]).cpu(), count, generator)]
        selected.append(rows)
    return torch.cat(selected)
