"""A prior for the reference confidences of a pretrained backbone, where evidence is scarce.

The constants are in units of whitened cosines. They were fitted with DINOv2 small, on models of
two to five classes of groceries, pets, plant diseases and textures.
"""

import torch
from torch import Tensor

from composite.space.unknown import LOG_NORM_WEIGHT, MIN_REFERENCE_COUNT

_DEVIATION = 0.16  # of the confidences of known-class images
_STRENGTH = 20  # references that weigh as much as the prior on that deviation
_NEW_SCENE_MEAN = 0.25  # of a new scene's confidence for a class of one scene, at a log norm of 0


def apply_confidence_prior(confidences: Tensor, log_norms: Tensor, dependence: Tensor) -> Tensor:
    """Return (n,) references, from held-out `confidences` and their `log_norms`.

    dependence: (n,) from 0 to 1, how nearly an image repeats one that stayed in its prototype.
    Such a confidence says nothing about other scenes, so it moves toward a quantile of the prior.
    The result's shape then moves toward a normal one, and its log deviation toward the prior's.
    """
    if (count := len(confidences)) < MIN_REFERENCE_COUNT:
        return confidences
    confidences, order = confidences.sort()
    means, dependence = _NEW_SCENE_MEAN - LOG_NORM_WEIGHT * log_norms[order], dependence[order]
    quantiles = (means + _compute_deviations(dependence)).minimum(confidences)
    references = confidences.lerp(quantiles, dependence).sort().values
    deviations = _compute_deviations(torch.ones(count))
    weight, mean = 1 / (1 + (count / _STRENGTH) ** 2), references.mean()
    ratio = references.std().clamp_min(1e-3) / _DEVIATION
    return mean + ((references - mean) / ratio).lerp(deviations, weight) * ratio ** (1 - weight)


def _compute_deviations(weights: Tensor) -> Tensor:
    """Return (n,) ascending points that follow the centered prior under the (n,) `weights`."""
    probabilities = (weights.cumsum(0) - weights / 2) / weights.sum().clamp_min(1e-6)
    return _DEVIATION * torch.special.ndtri(probabilities.clamp(1e-3, 1 - 1e-3))
