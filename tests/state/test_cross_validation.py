"""Cross-validation, and the unknown detector that is calibrated on its result."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import composite
from composite.state import cross_validation, scenes
from support import FIXED_SPACE
from support.images import CLASS_NAMES, generate_image, generate_images


def test_cross_validation_matches_model_trained_without_held_out_rows(train_photos, monkeypatch):
    monkeypatch.setattr(scenes, "_SCENE_DISTANCE", -1)
    settings = {"base.adapter_steps": 0, "space.calibration": 0} | FIXED_SPACE
    full = train_photos(dict.fromkeys(CLASS_NAMES, 5), settings | {"base.adapter_steps": 50})
    reduced = train_photos(dict.fromkeys(CLASS_NAMES, 4), settings)

    result = cross_validation.cross_validate(full.state, torch.arange(50))

    queries = reduced.embed([generate_image(name, 4) for name in full.classes])
    similarities, ids = reduced.index.search(queries, 10)
    actual = result.select_rows(torch.arange(4, 50, 5)).true_class_similarities.numpy()
    assert actual == pytest.approx(similarities[ids == np.arange(10)[:, None]], abs=0.01)


def test_reference_confidences_are_invariant_to_increment_training(train_digits):
    frozen, trained = (
        train_digits({"increment.steps": steps, "increment.optimiser.rate": 1e-3}).state.classifier
        for steps in (0, 50)
    )
    expected = frozen.detector.reference_confidences
    assert_close(trained.detector.reference_confidences, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("unknown_rate", [0.05, 0.3])
def test_false_rejection_rate_matches_unknown_rate(train_photos, unknown_rate):
    known_names = [f"class {index}" for index in range(40)]
    model = train_photos(dict.fromkeys(known_names, 5))

    def measure_rejection_rate(names):
        images = [image for name in names for image in generate_images(name, 15, 5000)]
        predictions = model.predict(images, unknown_rate=unknown_rate)
        return np.mean([p["label"] is None for p in predictions])

    assert unknown_rate / 4 < measure_rejection_rate(known_names) < 1.5 * unknown_rate
    assert measure_rejection_rate(CLASS_NAMES) > 2 * unknown_rate


def test_bursts_do_not_make_new_scenes_unknown(photo_options):
    generator = np.random.default_rng(0)
    noise = generator.integers(0, 3, (5, 48, 64, 3), np.uint8)
    bursts = {name: generate_image(name, 0) + noise for name in CLASS_NAMES[:8]}
    model = composite.train(bursts, verbose=False, **photo_options)
    predictions = model.predict([generate_images(name, 10, 5000) for name in bursts])
    assert np.mean([prediction["label"] is None for prediction in predictions]) < 0.15
    assert any("nearly identical" in note and "apple" in note for note in model.report.notes)


def test_class_of_one_image_is_recognized(photo_model):
    report = photo_model.add("kiwi", generate_image("kiwi", 0))
    predictions = photo_model.predict(generate_images("kiwi", 40, 5000))
    assert np.mean([prediction["label"] == "kiwi" for prediction in predictions]) > 0.6
    assert not any("nearly identical" in note for note in report.notes)


def test_scratch_model_rejects_noise_and_solid_colors(trained_model):
    generator = np.random.default_rng(0)
    images = [generator.integers(0, 256, (20, side, side, 3), np.uint8) for side in (1, 32)]
    assert np.mean([p["label"] is None for p in trained_model.predict(images)]) > 0.9
