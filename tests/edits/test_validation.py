"""The held-out validation that accepts or rejects the network update of `add`."""

import shutil

import numpy as np
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.edits import validation
from composite.settings.overrides import merge_settings
from composite.trainers.terms import TERMS
from support.images import CLASS_NAMES, generate_images


def measure_accuracy(model, names):
    """Return the top-1 accuracy, from 0 to 1, on 20 unseen images of each class in `names`."""
    predictions = {name: model.predict(generate_images(name, 20, 5000)) for name in names}
    return np.mean([p["matches"][0]["label"] == name for name in names for p in predictions[name]])


def test_add_accepts_update_without_original_images(photo_model):
    shutil.rmtree("photos")
    before = photo_model.state.embedder
    classes = {"kale": generate_images("kale", 5), "fig": generate_images("fig", 2, 10)}
    report = photo_model.add(classes)
    assert (report.added, report.topped_up) == ({"kale": 5}, {"fig": 2})
    assert report.update.kept
    assert report.update.right_with >= report.update.right_without > 15
    after = photo_model.state.embedder
    assert not after.new_branch.projector.up.weight.equal(before.new_branch.projector.up.weight)
    assert after.base_branch.projector.up.weight.equal(before.base_branch.projector.up.weight)
    assert measure_accuracy(photo_model, [*CLASS_NAMES, "kale"]) > 0.9


def test_add_rejects_update_when_holdout_accuracy_drops(train_photos, monkeypatch):
    monkeypatch.setitem(TERMS, "collapse", lambda step, _: -step.features[:, 0].mean())
    terms = {"collapse": 1, "cosine": 0, "relation": 0, "margin": 0}
    space = {"backbone_weight": 0, "base_weight": 0, "whiten": False}
    increment = {"loss.terms": terms, "optimiser.rate": 10}
    model = train_photos(dict.fromkeys(CLASS_NAMES, 10), {"increment": increment, "space": space})
    original_weights = model.state.embedder.new_branch.state_dict()

    report = model.add("kale", generate_images("kale", 5))

    assert not report.update.kept
    assert report.update.right_with < report.update.right_without
    assert_close(model.state.embedder.new_branch.state_dict(), original_weights)
    assert "kale" in model.classes


def test_add_excludes_held_out_rows_from_training(photo_model, monkeypatch):
    training_features, held_out_features, evaluate_holdout = [], [], validation.evaluate_holdout

    def record_training_features(step, _):
        training_features.extend([step.past.features, step.vertices])
        return step.features.sum() * 0

    def record_held_out_features(state, rows):
        held_out_features.append(state.graph.features[rows])
        return evaluate_holdout(state, rows)

    monkeypatch.setitem(TERMS, "spy", record_training_features)
    monkeypatch.setattr(validation, "evaluate_holdout", record_held_out_features)
    settings = merge_settings(photo_model.run.record.settings, {"increment.loss.terms.spy": 1})
    photo_model.run.update_record(settings=settings)

    photo_model.add("kale", generate_images("kale", 5))

    held_out = F.normalize(held_out_features[0].flatten(0, 1))
    assert torch.cdist(torch.cat(training_features).double(), held_out.double()).min() > 1e-4


def test_add_updates_only_prototypes_when_holdout_is_too_small(train_photos):
    model = train_photos({"fig": 5, "jam": 5})
    update = model.add("kale", generate_images("kale", 5)).update
    assert not update.kept
    assert "too few" in update.reason
    assert measure_accuracy(model, ["kale"]) > 0.9
