"""The triplet loss and its gradient, against the formula written as a loop."""

from itertools import permutations

import pytest
import torch
from torch.testing import assert_close

from composite.losses.triplet import compute_triplet_loss


def test_triplet_loss_matches_reference():
    features = torch.randn(7, 4, dtype=torch.float64, requires_grad=True)
    labels = torch.tensor([0, 0, 0, 1, 1, 2, 1])
    points = [feature / feature.norm() for feature in features]
    hinges = [
        (0.2 + (points[a] - points[p]).norm() - (points[a] - points[n]).norm()).clamp_min(0)
        for a, p, n in permutations(range(7), 3)
        if labels[a] == labels[p] != labels[n]
    ]
    expected = torch.stack(hinges).mean()

    actual = compute_triplet_loss(features, labels, margin=0.2)

    assert expected > 0
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, features), torch.autograd.grad(expected, features))


@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 0, 0]])
def test_triplet_loss_is_zero_without_triplets(labels):
    features = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    loss = compute_triplet_loss(features, torch.tensor(labels), margin=0.2)
    loss.backward()
    assert loss == 0
    assert not features.grad.any()
