"""The softmax head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from composite.networks.tensor_store import TensorStore
from composite.settings.schema import NetworkSettings


class Head(nn.Module):
    """Computes logits. The class proxies are an argument, because each increment extends them."""

    def __init__(self, width: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.is_cosine = settings.head == "cosine"
        scale = torch.tensor(float(settings.scale))
        self.scale: Tensor = nn.Parameter(scale) if settings.learn_scale else nn.Buffer(scale)
        self.mean_direction: Tensor = nn.Buffer(torch.zeros(width))
        self.tensors = TensorStore()

    def forward(self, features: Tensor, proxies: Tensor) -> Tensor:
        """Map (n, d) `features` and (classes, d) `proxies` to (n, classes) logits."""
        weights = F.normalize(proxies) if self.is_cosine else proxies
        return self.scale * F.normalize(features) @ weights.T

    def fit_mean_direction(self, features: Tensor) -> None:
        """Store the mean direction of (n, d) `features` if they are non-negative.

        Trained proxies lack this component, so a new proxy that kept it would outscore them all.
        """
        if features.min() >= 0:
            self.mean_direction = F.normalize(F.normalize(features).mean(0), dim=0)

    def initialize_proxies(self, means: Tensor, old_proxies: Tensor) -> Tensor:
        """Imprint (k, d) class `means`. A linear head scales them to the norm of `old_proxies`."""
        norm = 1 if self.is_cosine or not len(old_proxies) else old_proxies.norm(dim=1).mean()
        projections = torch.outer(means @ self.mean_direction, self.mean_direction)
        return norm * F.normalize(means - projections)
