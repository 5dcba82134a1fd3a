"""The softmax head."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import composite
from composite.networks.head import Head
from composite.settings.schema import NetworkSettings


def test_linear_head_preserves_proxy_norms():
    features, proxies = torch.randn(6, 5).double(), torch.randn(7, 5).double()
    head = Head(5, NetworkSettings(head="linear", scale=1)).double()
    assert_close(head(features, proxies), F.normalize(features) @ proxies.T)
    norms = head.initialize_proxies(features, proxies).norm(dim=1)
    assert_close(norms, proxies.norm(dim=1).mean().expand(6))


@pytest.mark.parametrize(
    "settings", [{}, {"network.projector": []}, {"network.projector": [], "base_rows": "trained"}]
)
def test_new_proxies_preserve_base_accuracy(train_digits, settings):
    model = train_digits(settings, method="frozen")
    assert composite.evaluate(model, "softmax").sessions[-1].base > 80
