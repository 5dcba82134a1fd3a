"""TOPIC's losses (Tao et al., CVPR 2020), which preserve the topology of a neural gas."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_anchor_loss(features: Tensor, centers: Tensor, variances: Tensor) -> Tensor:
    """Return the mean of (`features` - `centers`)^2 / `variances`, each (m, d); 0 if m is."""
    return ((features - centers).square() / variances).sum() / max(features.numel(), 1)


def compute_min_max_loss(features: Tensor, nodes: Tensor, centers: Tensor, edges: Tensor) -> Tensor:
    """Return the mean distance to a feature's node, plus max(0, diameter - distance) per neighbor.

    features: (n, d) unit rows. nodes: (n,) indices into the (k, d) `centers`.
    edges: (k, k) true for adjacent nodes of different classes.
    The diameter is the largest distance between two centers.
    """
    distances = torch.cdist(features, centers)
    repulsion = F.relu(torch.cdist(centers, centers).max() - distances) * edges[nodes]
    return (distances.gather(1, nodes[:, None]).sum() + repulsion.sum()) / max(len(features), 1)
