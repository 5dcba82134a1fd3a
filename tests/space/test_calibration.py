"""The few-shot offset of a prototype."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.space.calibration import apply_few_shot_offset, compute_few_shot_offset
from composite.space.prototypes import Prototypes


@pytest.mark.parametrize("shot_count", [1, 5, 50])
def test_few_shot_offset_matches_simulated_cosine_loss(shot_count):
    points = F.normalize(0.7 + torch.randn(20_000, 256))
    center = points.mean(0)
    prototypes = F.normalize(points.unflatten(0, (-1, shot_count)).mean(1))
    expected = center.norm() - (prototypes @ center).mean()
    actual = compute_few_shot_offset(torch.tensor(shot_count), center.norm())
    assert_close(actual, expected, rtol=0.03, atol=0)


def test_index_vectors_add_offset_to_cosine():
    points, labels = F.normalize(1 + torch.randn(43, 8)), torch.tensor([0] * 40 + [1] * 3)
    prototypes = Prototypes.from_embeddings(points, labels, ("many", "few"))
    query = F.normalize(torch.randn(1, 8))
    *offsets, whole = compute_few_shot_offset(torch.tensor([40, 4, 3]), prototypes.concentration)
    offsets = torch.stack(offsets)

    calibrated = apply_few_shot_offset(prototypes, weight=1, min_count=4)

    vectors = calibrated.build_index_vectors()
    assert calibrated.deficits.tolist() == [0, whole - offsets[1]]
    similarities = F.pad(query, (0, 1), value=1) @ vectors.T
    assert offsets[1] > offsets[0] > 0
    assert_close(similarities[0], F.cosine_similarity(query, prototypes.means) + offsets)
