"""Everything that classification needs, as one session leaves it."""

from dataclasses import dataclass
from functools import cached_property, partial

import faiss
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from composite.space.calibration import Calibrator
from composite.space.calibrators import calibrate_prototypes
from composite.space.embedder import Embedder
from composite.space.index import build_index, search_index
from composite.space.prototypes import Prototypes
from composite.space.unknown import (
    RUNNER_UP_COUNT,
    NegativeExamples,
    QueryStatistics,
    UnknownDetector,
    compute_confidence_penalty,
    compute_rivalry,
)


@dataclass(frozen=True)
class Classifier:
    """proxies: (classes, d) the new-knowledge network's softmax head.

    `detector` is None until `finalize_state`. The methods take (n, views, ...) trunk features.
    """

    embedder: Embedder
    prototypes: Prototypes
    proxies: Tensor
    detector: UnknownDetector | None = None
    negatives: NegativeExamples | None = None

    @property
    def calibrator(self) -> Calibrator:
        return partial(calibrate_prototypes, space=self.embedder.space)

    @cached_property
    def offset_deficits(self) -> Tensor:
        """(classes,); see `CalibratedPrototypes`."""
        return self.calibrator(self.prototypes).deficits

    @cached_property
    def index(self) -> faiss.Index:
        return build_index(self.build_index_vectors())

    def build_index_vectors(self) -> Tensor:
        return self.calibrator(self.prototypes).build_index_vectors()

    def compute_queries(self, trunk_features: Tensor) -> NDArray[np.float32]:
        """Return (n, index.d) queries for `index`."""
        return self.embedder.compute_queries(trunk_features).numpy(force=True)

    @cached_property
    def negative_embeddings(self) -> Tensor | None:
        negatives = self.negatives
        return self.embedder.embed_features(negatives.trunk_features) if negatives else None

    def compute_statistics(
        self, trunk_features: Tensor, embeddings: Tensor, uses_log_norms: bool
    ) -> QueryStatistics:
        """Return the inputs of the confidence, for queries with (n, d) `embeddings`."""
        log_norms = self.embedder.compute_log_norms(trunk_features, uses_log_norms)
        if self.negative_embeddings is None:
            return QueryStatistics(log_norms, torch.full_like(log_norms, -torch.inf))
        return QueryStatistics(log_norms, (embeddings @ self.negative_embeddings.T).amax(1))

    def compute_penalties(
        self, trunk_features: Tensor, embeddings: Tensor, similarities: Tensor, ids: Tensor
    ) -> Tensor:
        """Return the (n, 1) confidence penalties, from the (n, k) best matches of `embeddings`."""
        assert self.detector
        uses_log_norms, rivalry = self.detector.uses_log_norms, None
        statistics = self.compute_statistics(trunk_features, embeddings, uses_log_norms)
        if self.detector.uses_rivalry:
            matches = self.prototypes.means[ids[:, : 1 + RUNNER_UP_COUNT]]
            rivalry = compute_rivalry(embeddings, matches)
        deficits = self.offset_deficits[ids[:, :1]]
        return compute_confidence_penalty(similarities, deficits, statistics, rivalry)

    def classify_by_prototype(self, trunk_features: Tensor) -> Tensor:
        """Return the (n,) labels of the nearest prototypes, on the CPU."""
        _, ids = search_index(self.index, self.compute_queries(trunk_features), 1)
        return torch.from_numpy(ids[:, 0])

    def classify_by_softmax(self, trunk_features: Tensor) -> Tensor:
        """Return the (n,) labels with the largest logits, on the CPU."""
        features = self.embedder.compute_new_features(trunk_features).mean(1)
        return self.embedder.new_branch.head(features, self.proxies).argmax(1).cpu()
