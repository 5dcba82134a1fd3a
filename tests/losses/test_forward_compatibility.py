"""FACT's losses, against a loop over images."""

import pytest
import torch
from torch.testing import assert_close

from composite.losses.forward_compatibility import compute_forecast_loss, compute_virtual_loss

KNOWN, VIRTUAL = range(4), range(4, 7)


def compute_log_loss(row, target, excluded=None):
    return sum(row[i].exp() for i in range(len(row)) if i != excluded).log() - row[target]


def find_nearest(row, classes):
    return max(classes, key=lambda index: row[index].item())


def assert_same_value_and_gradient(actual, expected, logits):
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


@pytest.mark.parametrize("seed", range(3))
def test_losses_match_reference(seed):
    torch.manual_seed(seed)
    logits, labels = (3 * torch.randn(9, 7)).requires_grad_(), torch.randint(4, (9,))
    mask = torch.arange(9) % 3 != seed
    virtual = [
        compute_log_loss(row, find_nearest(row, VIRTUAL), excluded=label)
        for row, label in zip(logits, labels, strict=True)
    ]
    forecast = [
        compute_log_loss(row, find_nearest(row, VIRTUAL))
        + compute_log_loss(row, find_nearest(row, KNOWN), excluded=find_nearest(row, VIRTUAL))
        for row in logits[mask]
    ]
    actual = compute_virtual_loss(logits, labels, 4), compute_forecast_loss(logits, mask, 4)
    assert_same_value_and_gradient(actual[0], torch.stack(virtual).mean(), logits)
    assert_same_value_and_gradient(actual[1], torch.stack(forecast).mean(), logits)


def test_forecast_loss_is_zero_without_mixtures():
    assert compute_forecast_loss(torch.randn(3, 7), torch.zeros(3, dtype=torch.bool), 4) == 0
