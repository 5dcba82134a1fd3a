"""The fixed classifier and the loss of NC-FSCIL (Yang et al., ICLR 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def create_simplex_frame(count: int, width: int) -> Tensor:
    """Return (count, width) unit rows whose cosines are all -1 / (count - 1), for count <= width.

    Their rotation comes from torch's global generator.
    """
    basis = torch.linalg.qr(torch.randn(width, count)).Q.T
    return F.normalize(basis - basis.mean(0))


def compute_dot_regression_loss(
    features: Tensor, proxies: Tensor, labels: Tensor, *, balanced: bool
) -> Tensor:
    """Return half the mean of (cosine - 1)^2 between (n, d) `features` and their classes' proxies.

    `balanced` gives each class in (n,) `labels` the same total weight.
    """
    errors = (F.cosine_similarity(features, proxies[labels]) - 1).square() / 2
    if not balanced:
        return errors.mean()
    weights = (labels[:, None] == labels).sum(1).reciprocal()
    return (weights * errors).sum() / weights.sum()
