"""The batch-all triplet loss."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_triplet_loss(features: Tensor, labels: Tensor, *, margin: float) -> Tensor:
    """Return the mean of max(0, `margin` + |a - p| - |a - n|) over all triplets, or 0 if none.

    features: (n, d), normalized here. labels: (n,).
    """
    features = F.normalize(features)
    distances = (2 - 2 * features @ features.T).clamp_min(1e-12).sqrt()
    is_same_class = labels[:, None] == labels
    off_diagonal = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    anchors, positives = (is_same_class & off_diagonal).nonzero(as_tuple=True)
    is_negative = ~is_same_class[anchors]
    hinge = F.relu(margin + distances[anchors, positives, None] - distances[anchors])
    return (hinge * is_negative).sum() / is_negative.sum().clamp_min(1)
