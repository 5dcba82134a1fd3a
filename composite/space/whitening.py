"""Within-class whitening, which down-weights the directions in which a class's images vary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Self

import torch
from torch import Tensor

from composite.space.prototypes import compute_class_means

_MAX_CLASS_WEIGHT = 40  # rows
_BLOCK_WIDTH, _MIN_BLOCKED_ROW_COUNT = 192, 500


@dataclass(frozen=True)
class Whitening:
    """An affine map of (n, d) features. center: (d,). matrix: (d, d)."""

    center: Tensor
    matrix: Tensor

    @classmethod
    def create_identity(cls, width: int, device: torch.device) -> Self:
        return cls(torch.zeros(width, device=device), torch.eye(width, device=device))

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, shrinkage: float) -> Self:
        """Fit to the pooled within-class covariance of (n, d) `features` with (n,) `labels`."""
        residuals = features - compute_class_means(features, labels)[labels]
        return cls(features.mean(0), _compute_whitening_matrix(residuals, shrinkage))

    @classmethod
    def fit_balanced(
        cls, features: Tensor, labels: Tensor, shrinkage: float, scales: Tensor | None = None
    ) -> Self:
        """Fit with each class weighted as `_MAX_CLASS_WEIGHT` rows at most, and once in the center.

        The origin counts as one more class, since a single class would otherwise map to zero.
        The map first multiplies the features by the (d,) `scales`.
        """
        scales = features.new_ones(features.shape[1]) if scales is None else scales
        means = compute_class_means(features, labels)
        weights = (_MAX_CLASS_WEIGHT / labels.bincount()).clamp_max(1)[labels, None]
        residuals = means[labels].sub_(features).mul_(weights.sqrt()).mul_(scales)
        matrix = scales[:, None] * _compute_whitening_matrix(residuals, shrinkage)
        return cls(means.sum(0) / (len(means) + 1), matrix)

    @classmethod
    def fit_per_backbone(
        cls, fit: Callable[[Tensor], Self], features: Tensor, shares: tuple[float, ...]
    ) -> Self:
        """Apply `fit` to each backbone's columns of (..., d) `features`, and weight the results.

        A joint fit would amplify the directions in which two networks disagree. `shares` sum to
        1, and multiply the backbones' contributions to an inner product.
        """
        blocks = list(map(fit, features.chunk(len(shares), dim=-1)))
        pairs = zip(blocks, shares, strict=True)
        matrices = (block.matrix * sqrt(share * len(shares)) for block, share in pairs)
        return cls(torch.cat([block.center for block in blocks]), torch.block_diag(*matrices))

    def __call__(self, features: Tensor) -> Tensor:
        centered = features - self.center
        if (
            torch.compiler.is_exporting()
            or len(features) < _MIN_BLOCKED_ROW_COUNT
            or not self._is_triangular
        ):
            return centered @ self.matrix
        ends = range(_BLOCK_WIDTH, len(self.matrix) + _BLOCK_WIDTH, _BLOCK_WIDTH)
        blocks = [centered[:, :end] @ self.matrix[:end, end - _BLOCK_WIDTH : end] for end in ends]
        return torch.cat(blocks, dim=1)

    @cached_property
    def _is_triangular(self) -> bool:
        """Whether the blocks under the diagonal are zero, as in a fitted matrix."""
        return not self.matrix.tril(-1).any()


def _compute_scatter(rows: Tensor) -> Tensor:
    """Return the (d, d) `rows`.T @ `rows`. It is symmetric, so only half of it is multiplied."""
    scatter = rows.new_zeros(width := rows.shape[1], width)
    for start in range(0, width, _BLOCK_WIDTH):
        block = slice(start, start + _BLOCK_WIDTH)
        scatter[start:, block] = rows[:, start:].T @ rows[:, block]
    return scatter.tril() + scatter.tril(-1).T


def _compute_whitening_matrix(residuals: Tensor, shrinkage: float) -> Tensor:
    """Invert the covariance of (n, d) `residuals`, shrunk toward the identity by `shrinkage`.

    The mean variance is divided out, so that whitened norms are comparable between fits.
    """
    covariance = _compute_scatter(residuals).double() / max(len(residuals), 1)
    identity = torch.eye(len(covariance), device=covariance.device)
    if not (variance := covariance.diagonal().mean()) > 0:  # one image per class
        return identity
    root = torch.linalg.cholesky((covariance / variance).lerp_(identity.double(), shrinkage))
    return torch.linalg.solve_triangular(root.float(), identity, upper=False).T.contiguous()
