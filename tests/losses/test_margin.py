"""The margin loss and its gradient, against the formula written as a loop."""

import pytest
import torch
from torch.testing import assert_close

from composite.losses.margin import compute_margin_loss


def generate_points(count):
    return torch.randn(count, 4, dtype=torch.float64, requires_grad=True)


def compute_cosine(a, b):
    return a.dot(b) / (a.norm() * b.norm())


@pytest.mark.parametrize(("candidate_count", "negative_count"), [(6, 1), (6, 2), (2, 5)])
def test_margin_loss_matches_reference(candidate_count, negative_count):
    inputs = generate_points(5), generate_points(5), generate_points(candidate_count)
    features, proxies, negatives = inputs
    hinges = []
    for feature, proxy in zip(features, proxies, strict=True):
        cosines = sorted((compute_cosine(feature, other) for other in negatives), reverse=True)
        for cosine in cosines[:negative_count]:
            hinges.append((0.5 - compute_cosine(feature, proxy) + cosine).clamp_min(0))
    expected = torch.stack(hinges).mean()

    actual = compute_margin_loss(*inputs, margin=0.5, negative_count=negative_count)

    assert expected > 0
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))


def test_margin_loss_is_zero_without_negatives():
    inputs = generate_points(5), generate_points(5), generate_points(0)
    assert compute_margin_loss(*inputs, margin=0.5, negative_count=2) == 0
