"""Layers for the backbones and branches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x) + self.shortcut(x)


class PatchWhitening(nn.Module):
    """Maps (n, 3, h, w) to (n, 48, h / 2, w / 2): overlapping 4 x 4 patches, whitened.

    Adjacent pixels are strongly correlated, which makes a first layer slow to learn fine detail.
    """

    width = 48

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Buffer(torch.eye(self.width).view(-1, 3, 4, 4))

    def fit(self, inputs: Tensor, epsilon: float = 0.003) -> None:
        """Fit to (n, 3, h, w) `inputs`. `epsilon` is added to each variance, to limit noise."""
        patches = F.unfold(inputs, 4, stride=4).transpose(1, 2).flatten(0, 1).double()
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        self.filters.copy_(((axes / (variances + epsilon).sqrt()) @ axes.T).view(-1, 3, 4, 4))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.filters, stride=2, padding=1)


class Adapter(nn.Module):
    """Returns `out_width` of (n, `in_width`) features from `start`, plus a low-rank residual."""

    def __init__(self, in_width: int, out_width: int, rank: int, start: int = 0) -> None:
        super().__init__()
        self.columns = slice(start, start + out_width)
        self.down = nn.Linear(in_width, rank, bias=False)
        self.up = nn.Linear(rank, out_width, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.columns] + self.up(self.down(x))


class IdentityBackbone(nn.Module):
    """The trunk for (n, `width`) feature vectors. It subtracts the mean of the first training set.

    Without that, vectors far from the origin would all have nearly the same direction.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = self.pooled_width = width
        self.center = nn.Buffer(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.center


class GlobalAveragePool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)


class CenterCrop(nn.Module):
    """Keeps the central `fraction` of each side. After a random shift, it is a random crop."""

    def __init__(self, fraction: float) -> None:
        super().__init__()
        self.fraction = fraction

    def forward(self, x: Tensor) -> Tensor:
        side = x.shape[-1]
        border = min(round(side * (1 - self.fraction) / 2), (side - 1) // 2)
        return x[..., border : side - border, border : side - border]


class ImageNetNormalization(nn.Module):
    """Maps inputs in [-2, 2] to the standardized channels that ImageNet weights expect."""

    def forward(self, x: Tensor) -> Tensor:
        # Scalars, because a CUDA graph cannot copy a tensor from the host.
        channels = zip(x.unbind(1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
        return torch.stack([(c / 4 + 0.5 - m) / std for c, m, std in channels], -1).movedim(-1, 1)
