"""Calibration, which makes a prototype of 5 images comparable with one of 500."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.space.prototypes import Prototypes


@dataclass(frozen=True)
class CalibratedPrototypes:
    """A similarity is the cosine to a row of (classes, d) `vectors`, plus one of `offsets`.

    deficits: (classes,) the part of each few-shot offset that only the confidence gets.
    """

    vectors: Tensor
    offsets: Tensor
    deficits: Tensor

    def build_index_vectors(self) -> Tensor:
        """Return (classes, d + 1): each unit vector, then its offset, which a query's 1 adds."""
        rows = self.vectors.new_empty(len(self.vectors), self.vectors.shape[1] + 1)
        torch.div(self.vectors, self._norms[:, None], out=rows[:, :-1])
        rows[:, -1] = self.offsets
        return rows

    def compute_similarities(self, embeddings: Tensor) -> Tensor:
        """Map (n, d) unit `embeddings` to (n, classes), without copying the vectors."""
        return (embeddings @ self.vectors.T).div_(self._norms).add_(self.offsets)

    @cached_property
    def _norms(self) -> Tensor:
        return self.vectors.norm(dim=1).clamp_min(1e-12)


type Calibrator = Callable[[Prototypes], CalibratedPrototypes]


def apply_few_shot_offset(
    prototypes: Prototypes, weight: float, min_count: int
) -> CalibratedPrototypes:
    """Below `min_count` images, the whole offset would take more queries than it wins."""
    whole, offsets = (
        weight * compute_few_shot_offset(counts, prototypes.concentration)
        for counts in (prototypes.counts, prototypes.counts.clamp_min(min_count))
    )
    return CalibratedPrototypes(prototypes.means, offsets, whole - offsets)


def compute_few_shot_offset(counts: Tensor, concentration: Tensor) -> Tensor:
    """Return the expected cosine that a prototype loses by averaging only n = `counts` images.

    Unit embeddings whose true mean has norm r = `concentration` have variance 1 - r^2. The mean
    of n has squared norm r^2 + (1 - r^2) / n, and its expected product with a new embedding is
    still r^2. So the cosine falls from r to r^2 / sqrt(r^2 + (1 - r^2) / n).
    """
    signal = concentration.square()
    return concentration - signal / (signal + (1 - signal) / counts).sqrt()


def estimate_concentration(cosines: Tensor, counts: Tensor) -> Tensor:
    """Estimate r from (n,) `cosines` of held-out images to prototypes of (n,) `counts` images."""
    candidates = torch.linspace(0.01, 0.99, 99, device=cosines.device)[:, None]
    expected_cosines = (candidates - compute_few_shot_offset(counts, candidates)).mean(1)
    return candidates[(expected_cosines - cosines.mean()).abs().argmin(), 0].clone()


def compute_log_losses(positives: Tensor, negatives: Tensor, temperature: Tensor | float) -> Tensor:
    """Return the (n,) cross-entropies for the arguments of `fit_temperature`."""
    return (F.pad(negatives - positives[:, None], (1, 0)) / temperature).logsumexp(-1)


def fit_temperature(positives: Tensor, negatives: Tensor) -> float:
    """Return the softmax temperature that minimizes the log loss of held-out similarities.

    positives: (n,) to the true class. negatives: (n, k) to others, padded with -inf.
    One misclassified pseudo-sample keeps a few correct predictions from implying certainty.
    """
    candidates = torch.logspace(-2.5, 0, 100, device=positives.device)
    losses = compute_log_losses(positives, negatives, candidates[:, None, None]).sum(1)
    losses += F.softplus(0.05 / candidates)
    return float(candidates[losses.argmin()]) if negatives.isfinite().any() else 0.05
