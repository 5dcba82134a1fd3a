"""Accuracy metrics."""

from dataclasses import astuple

import pytest
import torch

from composite.metrics import compute_forgetting, score_session, summarize_sessions


def test_summary_includes_base_session_in_mean_but_not_mean_harmonic():
    base = score_session(torch.tensor([True, True]), torch.tensor([True, True]), 2)
    increment = score_session(torch.arange(4) < 3, torch.arange(4) < 2, 4)
    scores = summarize_sessions([base, increment])
    assert astuple(base) == (2, 100, 100, None, None)
    assert (scores.accuracy, scores.mean) == (75, 87.5)
    assert scores.mean_harmonic == pytest.approx(200 / 3)


@pytest.mark.parametrize("seed", range(3))
def test_forgetting_matches_reference(seed):
    torch.manual_seed(seed)
    is_correct, first_sessions = torch.rand(4, 40) < 0.6, torch.arange(40) % 5  # 4 is never learned
    losses = []
    for task in range(3):
        curve = [100 * sum(row[task::5].tolist()) / 8 for row in is_correct[task:]]
        losses.append(max(curve[:-1]) - curve[-1])
    is_known = torch.arange(4)[:, None] >= first_sessions
    assert compute_forgetting(is_correct, is_known) == pytest.approx(sum(losses) / 3)
    assert compute_forgetting(is_correct[:1], is_known[:1]) is None
