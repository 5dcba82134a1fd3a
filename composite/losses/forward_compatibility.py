"""The losses of FACT (Zhou et al., CVPR 2022), which reserve embedding space for future classes.

`logits` are (n, known + virtual): the first `known_count` columns, then the virtual classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_virtual_loss(logits: Tensor, labels: Tensor, known_count: int) -> Tensor:
    """Make the nearest virtual class the runner-up of each image's class in (n,) `labels`."""
    virtual_labels = known_count + logits[:, known_count:].argmax(1)
    return F.cross_entropy(_mask_logits(logits, labels), virtual_labels)


def compute_forecast_loss(logits: Tensor, mask: Tensor, known_count: int) -> Tensor:
    """Assign each mixture to its nearest virtual class, with the nearest known one as runner-up.

    The mean is over the (n,) `mask` of mixtures of two different classes, and 0 without any.
    """
    virtual_labels = known_count + logits[:, known_count:].argmax(1)
    known_labels = logits[:, :known_count].argmax(1)
    losses = F.cross_entropy(logits, virtual_labels, reduction="none")
    losses += F.cross_entropy(_mask_logits(logits, virtual_labels), known_labels, reduction="none")
    return (losses * mask).sum() / mask.sum().clamp_min(1)


def _mask_logits(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.scatter(1, labels[:, None], -torch.inf)
