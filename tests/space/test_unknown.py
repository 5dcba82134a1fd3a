"""The calibration of open-set scores."""

import pytest
import torch
import torch.nn.functional as F

from composite.space.unknown import UnknownDetector, compute_rivalry


@pytest.mark.parametrize("reference_count", [10, 40, 400])
def test_false_rejection_rate_matches_threshold_for_normal_confidences(reference_count):
    rates = []
    for similarities in torch.randn(300, 40, 1):
        detector = UnknownDetector(torch.randn(reference_count), uses_log_norms=False)
        scores = detector.compute_scores(similarities, torch.zeros(40, 1))
        rates.append((scores < 0.05).float().mean())
    assert float(torch.stack(rates).mean()) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("match_count", [1, 2, 8])
def test_rivalry_is_gain_of_ridge_regression(match_count):
    def compute_explained_norm(embedding, prototypes):
        cosines = (vectors := F.normalize(prototypes)) @ embedding
        gram = vectors @ vectors.T + 0.1 * torch.eye(len(vectors))
        return cosines @ torch.linalg.solve(gram, cosines)

    embeddings, prototypes = F.normalize(torch.randn(20, 12)), 1 + torch.randn(20, match_count, 12)
    expected = [
        compute_explained_norm(embedding, matches) - compute_explained_norm(embedding, matches[:1])
        for embedding, matches in zip(embeddings, prototypes, strict=True)
    ]
    torch.testing.assert_close(compute_rivalry(embeddings, prototypes), torch.stack(expected))
