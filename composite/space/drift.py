"""Compensation of old prototypes for the drift of the new-knowledge network."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from composite.space.embedder import Embedder
from composite.space.prototypes import Prototypes, compute_class_means


@dataclass(frozen=True)
class FeatureDrift:
    """The (n, views, d) features of the same images `before` and `after` training."""

    before: Tensor
    after: Tensor
    labels: Tensor


def compensate_drift(
    prototypes: Prototypes, embedder: Embedder, exemplars: FeatureDrift, shots: FeatureDrift
) -> Prototypes:
    """Move the new-knowledge part of each of `prototypes` by the rule `space.old_means`."""
    rule, part = embedder.space.old_means, embedder.parts[-1]
    if rule == "fixed" or not part.norm:
        return prototypes
    drift = shots if rule == "sdc" else exemplars
    before, after = (part.normalize_features(x.mean(1)) for x in (drift.before, drift.after))
    part_means = prototypes.means[:, -before.shape[1] :] / part.norm
    if rule == "sdc":
        shift = estimate_semantic_drift(part_means, before, after, embedder.space.sdc_sigma)
    else:
        shift = torch.zeros_like(part_means)  # stays 0 for a class without exemplars
        classes, labels = drift.labels.unique(return_inverse=True)
        origins = compute_class_means(before, labels) if rule == "drift" else part_means[classes]
        shift[classes] = compute_class_means(after, labels) - origins
    means = prototypes.means.clone()
    means[:, -before.shape[1] :] += part.norm * shift
    return replace(prototypes, means=means)


def estimate_semantic_drift(means: Tensor, before: Tensor, after: Tensor, sigma: float) -> Tensor:
    """Return SDC's (Yu et al., CVPR 2020) shift for each of the (classes, d) `means`.

    It is the mean of (n, d) `after` - `before`, weighted by a Gaussian kernel of width `sigma`.
    """
    weights = (torch.cdist(means, before).square() / (-2 * sigma**2)).softmax(1)
    return weights @ (after - before)
