"""Open-set scores, which have the same meaning in every model and class."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

RUNNER_UP_COUNT = 7
MIN_REFERENCE_COUNT = 4
"""With fewer held-out images, a detector is uncalibrated and rejects nothing."""

_RIVALRY_WEIGHT, _RIVALRY_RIDGE = 1.5, 0.1
_MEAN_RUNNER_UP_WEIGHT, _MEAN_RUNNER_UP_COUNT = 0.4, 3
LOG_NORM_WEIGHT = 0.3
_NEGATIVE_WEIGHT, _NEGATIVE_MARGIN = 2, 0.2
_MAX_QUANTILE_COUNT = 200


@dataclass(frozen=True)
class NegativeExamples:
    """Images to reject, which are no class: (m, views, ...) `trunk_features` and (m,) hashes."""

    trunk_features: Tensor
    content_hashes: Tensor

    def select_rows(self, mask: Tensor) -> Self | None:
        return (
            type(self)(self.trunk_features[mask], self.content_hashes[mask]) if mask.any() else None
        )


class QueryStatistics(NamedTuple):
    """log_norms: (n,) of the whitened pooled features.

    negative_similarities: (n,) to the nearest negative example, or -inf if there is none.
    """

    log_norms: Tensor
    negative_similarities: Tensor


def compute_rivalry(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """Return the (n,) squared norm of `embeddings` that only the runner-up classes explain.

    prototypes: (n, k, d) of each row's matches, best first. This is the gain of a ridge regression
    on all k over one on the first. Similar classes lower it little for their own images, because
    what they share with the best match is explained already.
    """
    vectors = torch.cat([F.normalize(prototypes, dim=2), embeddings[:, None]], dim=1)
    gram, rivalry = vectors @ vectors.mT, torch.zeros_like(embeddings[:, 0])
    for index in range(prototypes.shape[1]):  # Cholesky elimination, for which ONNX has no operator
        column = gram[:, index] * (gram[:, index, index, None] + _RIVALRY_RIDGE).rsqrt()
        gram = gram - column[:, :, None] * column[:, None]
        if index:
            rivalry = rivalry + column[:, -1].square()
    return rivalry


def compute_confidence_penalty(
    similarities: Tensor, deficits: Tensor, statistics: QueryStatistics, rivalry: Tensor | None
) -> Tensor:
    """Return the (n, 1) amounts by which a query's confidences are below its similarities.

    similarities: (n, k), descending. deficits: (n, 1) of the best match's offset.
    An image of an unknown class tends to be about equally similar to several classes, to have a
    large whitened norm, and to be near a negative example. The (n,) `rivalry` measures the first,
    or else the runners-up's mean similarity does.
    """
    if rivalry is None:
        runners_up = similarities[:, 1 : 1 + _MEAN_RUNNER_UP_COUNT]
        penalty = _MEAN_RUNNER_UP_WEIGHT * runners_up.sum(1) / max(runners_up.shape[1], 1)
    else:
        penalty = _RIVALRY_WEIGHT * rivalry
    penalty = (penalty + LOG_NORM_WEIGHT * statistics.log_norms)[:, None]
    excess = statistics.negative_similarities[:, None] + _NEGATIVE_MARGIN - similarities[:, :1]
    return penalty + _NEGATIVE_WEIGHT * (excess - deficits).relu() - deficits


@dataclass(frozen=True)
class UnknownDetector:
    """reference_confidences: (m,) of held-out images' best matches, on the CPU.

    `uses_log_norms` is false for a benchmark's model in format 2, which took them as zero.
    `uses_rivalry` is true for a timm backbone, from format 3.
    """

    reference_confidences: Tensor
    uses_log_norms: bool
    uses_rivalry: bool = False

    @property
    def is_calibrated(self) -> bool:
        return len(self.reference_confidences) >= MIN_REFERENCE_COUNT

    def compute_scores(self, similarities: Tensor, penalties: Tensor) -> Tensor:
        """Return the (n, k) fractions of references below `similarities` - `penalties`."""
        if not self.is_calibrated:
            return similarities.clamp(0, 1)
        return self._compute_cdf(similarities - penalties)

    def is_unknown(self, score: float, unknown_rate: float) -> bool:
        return self.is_calibrated and score < unknown_rate

    def build_score_table(self) -> tuple[float, float, Tensor]:
        """Tabulate the score. Return the first confidence, the step, and the (2**14,) scores."""
        references, margin = self.reference_confidences, 5 * self._bandwidth
        grid = torch.linspace(references.min() - margin, references.max() + margin, 2**14)
        return float(grid[0]), float(grid.diff().mean()), self._compute_cdf(grid)

    @property
    def _bandwidth(self) -> Tensor:
        """It gives a false rejection rate of 0.05 at a score of 0.05 for normal confidences."""
        references = self.reference_confidences
        return (2 * references.std() / len(references) ** 0.5).clamp_min(1e-3)

    def _compute_cdf(self, confidences: Tensor) -> Tensor:
        """A Gaussian kernel smooths the references, so that rates below 1 / m are defined."""
        references, count = self.reference_confidences, _MAX_QUANTILE_COUNT
        if len(references) > count:
            references = references.quantile((torch.arange(count) + 0.5) / count)
        bandwidth, chunks = self._bandwidth, confidences.reshape(-1, 1).split(4096)
        cdfs = [torch.special.ndtr((chunk - references) / bandwidth).mean(1) for chunk in chunks]
        return torch.cat(cdfs).view_as(confidences)
