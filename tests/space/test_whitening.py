"""Within-class whitening, against scikit-learn's shrunk covariance."""

import pytest
import torch
from sklearn.covariance import shrunk_covariance
from torch.testing import assert_close

from composite.space.whitening import Whitening


@pytest.mark.parametrize("shrinkage", [0.1, 1])
def test_whitening_inverts_shrunk_within_class_covariance(shrinkage):
    labels = torch.arange(300) % 3
    features = torch.randn(300, 5) @ torch.randn(5, 5) + 4 * torch.randn(3, 5)[labels]
    covariance = sum(features[labels == label].T.cov(correction=0) for label in range(3)) / 3
    shrunk = torch.tensor(shrunk_covariance(covariance.numpy(), shrinkage), dtype=torch.float32)

    whitening = Whitening.fit(features, labels, shrinkage)

    shrunk /= shrunk.diagonal().mean()
    assert_close(whitening.matrix.T @ shrunk @ whitening.matrix, torch.eye(5), atol=1e-4, rtol=0)
    assert_close(whitening(features).mean(0), torch.zeros(5), atol=1e-4, rtol=0)


def test_whitening_only_centers_with_one_sample_per_class():
    features = torch.randn(3, 5)
    whitening = Whitening.fit(features, torch.arange(3), 0.5)
    assert_close(whitening(features), features - features.mean(0))


def test_blocked_products_match_dense_products():
    features, labels = torch.randn(600, 400) @ torch.randn(400, 400), torch.arange(600) % 3
    whitening = Whitening.fit(features, labels, shrinkage=0.5)
    residuals = torch.cat([(x := features[labels == i]) - x.mean(0) for i in range(3)])
    covariance = residuals.T @ residuals
    shrunk = (covariance / covariance.diagonal().mean() + torch.eye(400)) / 2
    assert_close(whitening.matrix.T @ shrunk @ whitening.matrix, torch.eye(400), atol=1e-4, rtol=0)
    for tested in whitening, Whitening(whitening.center, whitening.matrix.T):
        expected = (features - tested.center) @ tested.matrix
        assert_close(tested(features), expected, atol=1e-3, rtol=0)
