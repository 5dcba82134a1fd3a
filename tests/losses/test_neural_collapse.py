"""NC-FSCIL's frame and loss."""

import pytest
import torch
from torch.testing import assert_close

from composite.losses.neural_collapse import compute_dot_regression_loss, create_simplex_frame


@pytest.mark.parametrize(("count", "width"), [(2, 2), (5, 9), (16, 16)])
def test_simplex_frame_is_equiangular(count, width):
    frame = create_simplex_frame(count, width)
    assert_close(frame @ frame.T, torch.full((count, count), -1 / (count - 1)).fill_diagonal_(1))


@pytest.mark.parametrize("balanced", [False, True])
def test_dot_regression_loss_matches_reference(balanced):
    features, proxies = torch.randn(6, 8), create_simplex_frame(4, 8)
    labels = torch.tensor([0, 3, 0, 0, 1, 3])
    errors = [
        (x @ proxies[y] / x.norm() - 1) ** 2 / 2 for x, y in zip(features, labels, strict=True)
    ]
    groups = [[0, 2, 3], [4], [1, 5]] if balanced else [range(6)]
    expected = sum(sum(errors[i] for i in group) / len(group) for group in groups) / len(groups)
    assert_close(
        compute_dot_regression_loss(features, proxies, labels, balanced=balanced), expected
    )
