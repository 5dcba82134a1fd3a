"""The one refit of a large model's edit, against cross-validation that refits each fold."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import composite
from composite.state import held_out_space
from composite.state.cross_validation import cross_validate, evaluate_holdout
from composite.state.held_out_space import fit_held_out_space
from composite.state.policies import RefitPolicy

CLASS_COUNT = 150
SETTINGS = {"base.adapter_steps": 0, "increment.steps": 5, "space.select": False}


def generate_vectors(label, count, seed=0):
    center = np.random.default_rng(label).normal(size=64)
    return center + 1.5 * np.random.default_rng([label, seed + 1]).normal(size=(count, 64))


@pytest.fixture
def large_model(monkeypatch):
    monkeypatch.setattr(held_out_space, "MIN_REFERENCE_ROW_COUNT", 100)
    classes = {str(label): generate_vectors(label, 5) for label in range(CLASS_COUNT)}
    return composite.train(classes, backbone="identity", settings=SETTINGS, verbose=False)


def test_space_matches_refitted_fold(large_model):
    space = fit_held_out_space(large_model.state)
    actual = space.cross_validate(space.reference_rows)
    expected = cross_validate(large_model.state, space.reference_rows)
    assert len(actual.rows) == CLASS_COUNT
    assert_close(vars(actual), vars(expected), atol=1e-4, rtol=0)


def test_space_with_trained_branch_matches_refitted_fold(large_model):
    candidate = composite.load().state
    candidate.embedder.new_branch.projector.up.weight.normal_(0, 0.3)
    graph = candidate.graph
    graph.features.copy_(candidate.embedder.compute_new_features(graph.trunk_features))
    space = fit_held_out_space(large_model.state)
    actual = space.replace_new_branch(candidate).cross_validate(space.reference_rows)
    expected = evaluate_holdout(candidate, space.reference_rows.unique())
    assert_close(vars(actual), vars(expected), atol=1e-4, rtol=0)


def test_add_fits_twice_and_reports_mislabeled_image(large_model):
    expected = cross_validate(large_model.state, torch.arange(1, 5 * CLASS_COUNT, 5)).accuracy
    wrong = np.random.default_rng(7).normal(size=(1, 64))  # the center of class 7
    with patch.object(
        RefitPolicy, "fit_statistics", autospec=True, side_effect=RefitPolicy.fit_statistics
    ) as fit_statistics:
        report = large_model.add("new", np.concatenate([generate_vectors(999, 4), wrong]))
    assert fit_statistics.call_count == 2
    assert report.update.photos == CLASS_COUNT + 1
    assert report.old_classes.before == pytest.approx(expected)
    assert ("image 5 of new", "7") in [(m.photo, m.looks_like) for m in report.mislabelled]


def test_false_rejection_rate_holds_after_remove(large_model):
    large_model.remove("0")
    queries = np.concatenate([generate_vectors(i, 10, seed=1) for i in range(1, CLASS_COUNT)])
    predictions = large_model.predict(queries, unknown_rate=0.2)
    assert 0.1 < np.mean([prediction["label"] is None for prediction in predictions]) < 0.3
