"""Class means."""

import torch
from torch.testing import assert_close

from composite.space.prototypes import compute_class_means


def test_class_means_match_reference():
    values, labels = torch.randn(20, 3), torch.randperm(20) % 3
    expected = torch.stack([values[labels == label].mean(0) for label in range(3)])
    assert_close(compute_class_means(values, labels), expected)
