"""Semantic drift compensation, against the formula written as a loop."""

from math import exp

import torch
from torch.testing import assert_close

from composite.space.drift import estimate_semantic_drift


def test_semantic_drift_matches_reference():
    means, before, after = (0.3 * torch.randn(count, 4) for count in (3, 7, 7))
    for mean, shift in zip(means, estimate_semantic_drift(means, before, after, 0.2), strict=True):
        weights = [exp(-((old - mean) ** 2).sum() / (2 * 0.2**2)) for old in before]
        drifts = [w * (new - old) for w, new, old in zip(weights, after, before, strict=True)]
        assert_close(shift, sum(drifts) / sum(weights))
