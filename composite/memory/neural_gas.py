"""TOPIC's neural gas: a graph whose nodes move toward dense regions of the feature space."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from composite.runtime.rng import sample_rows

LEARNING_RATE = 0.02
MAX_EDGE_AGE = 200
_EPOCH_COUNT = 2


@dataclass(frozen=True)
class NeuralGas:
    """Node i corresponds to exemplar i of the graph.

    centers, variances: (k, d), of unit features. ages: (k, k) of each edge, 0 where there is none.
    """

    centers: Tensor
    variances: Tensor
    ages: Tensor

    def adapt_nodes(self, features: Tensor, *, fixed_count: int = 0) -> Self:
        """Apply one update per row of (n, d) `features`. The first `fixed_count` nodes stay fixed.

        The node of rank i moves LEARNING_RATE * exp(-i) of the way to the feature. The nearest two
        get an edge of age 1. The nearest node's other edges age, and expire after MAX_EDGE_AGE.
        """
        centers, ages = self.centers.numpy(force=True).copy(), self.ages.numpy(force=True).copy()
        step_sizes = np.empty((len(centers), 1), np.float32)
        sizes_by_rank = LEARNING_RATE * np.exp(-np.arange(1, len(centers) + 1))
        sizes_by_rank[sizes_by_rank < 1e-20] = 0  # negligible, and subnormal floats are slow
        for feature in features.numpy(force=True):
            differences = feature - centers
            order = np.einsum("kd,kd->k", differences, differences).argsort()
            step_sizes[order, 0] = sizes_by_rank
            centers[fixed_count:] += step_sizes[fixed_count:] * differences[fixed_count:]
            edge_ages = ages[order[0]] + (ages[order[0]] > 0)
            edge_ages[edge_ages > MAX_EDGE_AGE] = 0
            edge_ages[order[1:2]] = 1
            ages[order[0]] = ages[:, order[0]] = edge_ages
        new_centers, new_ages = self.centers.new_tensor(centers), self.ages.new_tensor(ages)
        return replace(self, centers=new_centers, ages=new_ages)

    def add_nodes(self, features: Tensor, labels: Tensor) -> Self:
        """Append an isolated node at the mean of each class of (n, d) `features`."""
        groups = [features[labels == label] for label in labels.unique()]
        return type(self)(
            torch.cat([self.centers, torch.stack([group.mean(0) for group in groups])]),
            torch.cat([self.variances, torch.stack(list(map(_compute_variance, groups)))]),
            F.pad(self.ages, (0, len(groups), 0, len(groups))),
        )

    def select_nodes(self, nodes: Tensor) -> Self:
        return type(self)(self.centers[nodes], self.variances[nodes], self.ages[nodes][:, nodes])


def fit_gas(
    features: Tensor, labels: Tensor, node_count: int, generator: torch.Generator
) -> tuple[NeuralGas, Tensor]:
    """Fit a gas to (n, d) unit `features`, and return it with the exemplar row of each node.

    A node takes the majority label of its nearest features, their variance, and the nearest of them
    as its center, so that the anchor loss starts at zero. Nodes with no feature are dropped.
    """
    centers = sample_rows(features, node_count, generator)
    gas = NeuralGas(centers, centers, labels.new_zeros(len(centers), len(centers)))
    for _ in range(_EPOCH_COUNT):
        gas = gas.adapt_nodes(sample_rows(features, len(features), generator))
    distances, nearest_nodes = torch.cdist(features, gas.centers).min(1)
    used_nodes, exemplars, variances = nearest_nodes.unique(), [], []
    for node in used_nodes:
        members = (nearest_nodes == node).nonzero()[:, 0]
        members = members[labels[members] == labels[members].mode().values]
        exemplars.append(members[distances[members].argmin()])
        variances.append(_compute_variance(features[members]))
    rows, ages = torch.stack(exemplars), gas.select_nodes(used_nodes).ages
    return NeuralGas(features[rows], torch.stack(variances), ages), rows


def _compute_variance(features: Tensor) -> Tensor:
    """Return the (d,) variance of (n, d) unit `features`, with a floor of 0.01 / d."""
    return features.var(0, correction=0).clamp_min(0.01 / features.shape[1])
