import pytest
import torch

from composite.space.prior import apply_confidence_prior


def apply_prior(confidences, dependence):
    zeros = torch.zeros_like(confidences)
    return apply_confidence_prior(confidences, zeros, zeros + dependence)


def test_many_independent_references_overrule_prior():
    confidences = 0.8 + 0.02 * torch.randn(2000)
    torch.testing.assert_close(
        apply_prior(confidences, 0), confidences.sort()[0], atol=1e-4, rtol=0
    )


def test_few_references_keep_mean_and_take_deviation_of_prior():
    references = apply_prior(torch.tensor([0.79, 0.8, 0.8, 0.8, 0.8, 0.81]), 0)
    assert float(references.mean()) == pytest.approx(0.8)
    assert 0.1 < references.std() < 0.16


def test_repeats_are_replaced_however_many_there_are():
    references = apply_prior(torch.full((500,), 0.99), 1)
    assert [float(references.mean()), float(references.std())] == pytest.approx([0.25, 0.16], 0.01)
