"""Muon and the learning rate schedule."""

import pytest
import torch

from composite.settings.overrides import read_config
from composite.settings.schema import OptimizerSettings
from composite.trainers.optimizers import Muon, compute_rate_factor
from composite.trainers.resolver import resolve_settings


@pytest.mark.parametrize("shape", [(24, 40), (40, 24), (16, 8, 3, 3)])
def test_muon_matches_torch_on_flattened_weight(shape):
    initial = torch.randn(shape)
    actual, expected = initial.clone().requires_grad_(), initial.flatten(1).clone().requires_grad_()
    optimizers = [
        Muon([actual], lr=torch.tensor(0.1), weight_decay=0.1, dtype=torch.float32),
        torch.optim.Muon([expected], lr=0.1, weight_decay=0.1, momentum=0.9, ns_steps=4),
    ]
    for _ in range(3):
        actual.grad = torch.randn(shape)
        expected.grad = actual.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    tolerance = 0.05 * (actual - initial).norm()  # torch computes in bfloat16
    assert (actual.flatten(1) - expected).norm() < tolerance


def test_rate_factor_has_warmup_plateau_and_decay():
    settings = OptimizerSettings(name="adam", rate=1, rise=0.2, fall=0.5)
    factors = [compute_rate_factor(step, 10, settings) for step in range(10)]
    assert factors == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])


def test_rate_factor_drops_at_epochs_80_and_120_with_paper_config():
    settings = resolve_settings("cifar100", read_config("paper")).base.optimiser
    factors = [compute_rate_factor(epoch, 160, settings) for epoch in range(160)]
    assert factors == [1] * 80 + [0.1] * 40 + [0.01] * 40
