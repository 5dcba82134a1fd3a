"""Seeded sampling of sessions and held-out images."""

import pytest
import torch


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_sampled_split_follows_protocol(digits, seed, validate):
    split = digits.create_split(None, seed, validate)
    all_rows = torch.cat([*split.sessions, split.held_out])
    labels = [digits.train.labels[rows] for rows in split.sessions]
    assert len(all_rows.unique()) == len(all_rows)
    assert sorted(torch.cat([session.unique() for session in labels]).tolist()) == [*range(10)]
    assert [s.unique(return_counts=True)[1].tolist() for s in labels[1:]] == [[5, 5], [5, 5]]
    assert digits.train.labels[split.held_out].bincount().tolist() == [50] * 10 * validate
    assert (labels[0].unique().tolist() == [*range(6)]) != validate


def test_seed_changes_shots_but_not_held_out_rows(digits):
    first, second = (digits.create_split(None, seed, validate=True) for seed in (0, 1))
    assert first.held_out.equal(second.held_out)
    assert first.sessions[0].equal(second.sessions[0])
    assert first.compute_hash() != second.compute_hash()
