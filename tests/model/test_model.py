"""Editing, saving and loading a `Model`."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import composite
from composite.errors import DataError, SettingsError
from composite.trainers.methods import METHODS
from support import SAVED_MODELS_DIRECTORY
from support.images import CLASS_NAMES, generate_image, generate_images

EMPTY_PREDICTION = {"path": None, "label": None, "score": 0, "matches": []}


@pytest.fixture
def flipped_images(test_images):
    """The 50 test images of the digit 4, flipped vertically, as a novel class."""
    return test_images.pixels[test_images.labels == 4].flip(2)


def test_add_learns_new_class_and_retains_old_accuracy(model, model_directory, flipped_images):
    original_accuracy = composite.evaluate(model).accuracy
    model.add("flipped", flipped_images[::10])
    assert "flipped" not in composite.load(model_directory).classes
    model.save()

    reloaded = composite.load(model_directory)

    predictions = reloaded.predict(flipped_images[torch.arange(50) % 10 > 0], unknown_rate=0)
    assert np.mean([p["label"] == "flipped" for p in predictions]) > 0.6
    (session,) = composite.evaluate(reloaded).sessions
    assert session.classes == 11
    assert session.accuracy > original_accuracy - 5


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"erdil-star"}))
def test_add_creates_and_extends_classes_with_every_method(
    train_digits, method, flipped_images, test_images
):
    model = train_digits({"base.epochs": 1, "increment.steps": 2}, method=method)
    model.add("flipped", flipped_images)
    model.add("0", test_images.pixels[test_images.labels == 0][:5])
    model.save()
    assert composite.load().counts["flipped"] == 50


def test_remove_preserves_similarities_to_other_classes(model, test_images):
    def compute_similarities():
        (row,), (ids,) = model.index.search(model.embed(test_images.pixels[0]), len(model.classes))
        return {model.classes[i]: similarity for i, similarity in zip(ids, row, strict=True)}

    expected = {name: value for name, value in compute_similarities().items() if name not in "27"}
    model.remove("2", "7")
    assert compute_similarities() == pytest.approx(expected, abs=1e-6)
    assert model.state.graph.labels.bincount().tolist() == [20] * 5 + [5] * 3


def test_benchmark_model_accepts_add_after_removing_all_classes(model, flipped_images):
    model.remove(*model.classes)
    model.save()
    model = composite.load()
    assert model.predict(flipped_images[0]) == [EMPTY_PREDICTION]
    model.add("only", flipped_images[0])
    assert model.predict(flipped_images[1])[0]["label"] == "only"


def test_invalid_edit_leaves_state_unchanged(model, flipped_images):
    state = model.state
    with pytest.raises(SettingsError, match="already"):
        model.rename("4", " 3")
    with pytest.raises(SettingsError, match="name"):
        model.add("", flipped_images)
    with pytest.raises(DataError, match="no images"):
        model.add("new", [])
    with pytest.raises(DataError, match=r"absent\.png"):
        model.add("new", [flipped_images[0], "absent.png"])
    with pytest.raises(SettingsError, match="no class 'cat'"):
        model.remove("3", "cat")
    assert model.state is state


def test_class_names_are_unicode_normalized(model):
    model.add("cafe\u0301", torch.zeros(3, 8, 8))
    model.remove("caf\u00e9")
    assert len(model.classes) == 10


def test_save_to_new_directory_preserves_original(model, model_directory):
    model.remove("0")
    model.save("copy")
    assert [len(composite.load(path).classes) for path in (model_directory, "copy")] == [10, 9]


def test_save_preserves_undo_version_when_unchanged(photo_model):
    photo_model.remove("fig")
    photo_model.save()
    photo_model.save()
    assert "fig" in composite.undo(photo_model.directory).classes


def test_save_stores_no_paths_or_pixels(photo_model, photo_workspace, weights_path):
    manifest = (photo_model.directory / "model.json").read_text()
    for path_fragment in photo_workspace.name, weights_path.parent.name, ".png":
        assert path_fragment not in manifest
    (graph_path,) = photo_model.directory.glob("graph.*")
    assert load_file(graph_path)["shared"].shape == (100, 2, 192 + 128)


def test_load_reproduces_predictions_after_add(photo_model):
    photo_model.add("kale", generate_images("kale", 5))
    photo_model.save()
    images = [generate_image(name, 99) for name in CLASS_NAMES]
    assert composite.load().predict(images) == photo_model.predict(images)


def test_load_supports_other_precision(trained_model, model_directory, monkeypatch):
    precision = "float32" if "bfloat16" in trained_model.run.record.hardware else "bfloat16"
    monkeypatch.setenv("COMPOSITE_PRECISION", precision)
    model = composite.load(model_directory)
    expected = composite.evaluate(trained_model).accuracy
    assert composite.evaluate(model).accuracy == pytest.approx(expected, abs=2)
    model.add("blank", torch.zeros(2, 3, 8, 8))
    assert model.predict(torch.zeros(3, 8, 8))[0]["label"] == "blank"


def test_load_restores_all_sessions_from_format_1():
    model = composite.load(SAVED_MODELS_DIRECTORY / "format-1")
    accuracies = [session.accuracy for session in composite.evaluate(model).sessions]
    assert accuracies == pytest.approx([98.67, 97.25, 90], abs=1)  # recorded when it was saved
    model.add("blank", torch.zeros(3, 8, 8))
    assert model.predict(torch.zeros(3, 8, 8))[0]["label"] == "blank"


def test_load_reproduces_photo_predictions_from_format_1():
    model = composite.load(SAVED_MODELS_DIRECTORY / "format-1-photos")
    images = [generate_image(name, 99) for name in ("apple", "bean", "date", "fig", "kale")]
    predictions = model.predict(images)
    assert [p["label"] for p in predictions] == ["apple", "bean", None, "fig", None]
    scores = [p["score"] for p in predictions]
    assert scores == pytest.approx([0.484, 0.74, 0.01, 0.775, 0.003], abs=0.01)
    similarities, _ = model.index.search(model.embed(images), 1)
    assert similarities[:, 0] == pytest.approx([0.654, 0.785, 0.293, 0.743, 0.226], abs=0.005)


def test_report_lists_moved_images_and_emptied_classes(photo_model):
    images = {"fig": "photos/jam", "jam": "photos/fig/0.png", "kale": "photos/date"}
    report = photo_model.add(images, move=True)
    assert report.removed == {"jam": 10, "fig": 1, "date": 10}
    assert report.removed_classes == ["date"]  # jam received an image
    assert photo_model.remove_photos(["photos/fig/0.png", "photos/bean/0.png"]) == 2
    report = photo_model.report
    assert (report.removed, report.removed_classes) == ({"jam": 1, "bean": 1}, ["jam"])
