"""A model with the backbone "identity", whose inputs are feature vectors."""

import json
from pathlib import Path

import faiss
import numpy as np
import pytest
from PIL import Image

import composite
from composite.errors import DataError, SettingsError

NAMES, WIDTH = ["a", "b", "c", "d"], 24
OPTIONS = {"backbone": "identity", "settings": {"base.adapter_steps": 5}, "verbose": False}


def generate_vectors(name, count, seed=0):
    """Return (`count`, WIDTH) rows around a center that depends on `name`."""
    center = np.random.default_rng(ord(name)).normal(size=WIDTH)
    return center + np.random.default_rng([ord(name), seed]).normal(0, 0.3, (count, WIDTH))


def predict_labels(model, vectors):
    return [prediction["label"] for prediction in model.predict(vectors, unknown_rate=0)]


@pytest.fixture
def vector_model():
    return composite.train({name: generate_vectors(name, 10) for name in NAMES}, **OPTIONS)


def test_model_classifies_rows_and_rejects_unknown_class(vector_model):
    queries = np.concatenate([generate_vectors(name, 2, seed=1) for name in NAMES])
    assert vector_model.counts == dict.fromkeys(NAMES, 10)
    assert predict_labels(vector_model, queries) == np.repeat(NAMES, 2).tolist()
    assert predict_labels(vector_model, queries[-1]) == ["d"]
    assert [p["label"] for p in vector_model.predict(generate_vectors("z", 5))] == [None] * 5
    assert vector_model.predict(queries[:0]) == vector_model.predict([]) == []
    assert vector_model.embed(queries).shape == (8, vector_model.index.d)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e9, 0), (1, 1000)])
def test_predictions_are_invariant_to_scale_and_offset(scale, offset):
    dataset = {name: generate_vectors(name, 10) * scale + offset for name in NAMES}
    queries = np.concatenate([generate_vectors(name, 1, seed=1) for name in NAMES])
    assert predict_labels(composite.train(dataset, **OPTIONS), queries * scale + offset) == NAMES


def test_edits_survive_save_and_load(vector_model):
    assert vector_model.add("e", generate_vectors("e", 5)).added == {"e": 5}
    assert vector_model.remove_photos(generate_vectors("a", 3)) == 3
    vector_model.remove("b")
    vector_model.save(purge=True)
    loaded, queries = composite.load(vector_model.directory), generate_vectors("e", 3, seed=1)
    assert loaded.counts == {"a": 7, "c": 10, "d": 10, "e": 5}
    assert loaded.predict(queries) == vector_model.predict(queries)
    assert predict_labels(loaded, queries) == ["e"] * 3
    assert loaded.remove_photos(generate_vectors("e", 5).astype(np.float32)) == 5
    assert loaded.photos_of("a") == []


def test_add_skips_repeated_row_unless_moved(vector_model):
    rows = generate_vectors("a", 2)
    report = vector_model.add("b", rows)
    assert [(d.found_in, d.skipped) for d in report.duplicates] == [("a", True)] * 2
    assert vector_model.add("b", rows, move=True).removed == {"a": 2}
    assert vector_model.counts == {"a": 8, "b": 12, "c": 10, "d": 10}


def test_model_of_one_row_accepts_more_classes():
    model = composite.train({"a": generate_vectors("a", 1)[0]}, **OPTIONS)
    model.add({name: generate_vectors(name, 1) for name in NAMES[1:]})
    assert predict_labels(model, [generate_vectors(name, 1, seed=1)[0] for name in NAMES]) == NAMES


def test_faiss_export_ranks_as_predict(vector_model):
    composite.export(vector_model, "index.faiss")
    queries = np.concatenate([generate_vectors(name, 1, seed=1) for name in NAMES])
    ids = faiss.read_index("index.faiss").search(vector_model.embed(queries), 4)[1]
    names = json.loads(Path("index.faiss.json").read_text())
    expected = [[match["label"] for match in p["matches"]] for p in vector_model.predict(queries)]
    assert [[names[i] for i in row] for row in ids] == expected
    with pytest.raises(SettingsError, match="takes feature vectors"):
        composite.export(vector_model, "model.onnx")


def test_model_rejects_images_and_other_widths(vector_model):
    for value, message in [
        (np.ones((2, WIDTH + 1)), "24 features; got 25"),
        (Image.new("L", (WIDTH, WIDTH)), "not images"),
        ("a.png", "not images"),
    ]:
        for method in (vector_model.predict, lambda value: vector_model.add("e", value)):
            with pytest.raises(DataError, match=message):
                method(value)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"a": np.ones((2, 3)), "b": np.ones((2, 4))}, "4 features; got 3"),
        ({"a": np.ones((2, 3)), "b": []}, "no images for 'b'"),
        ({"a": np.full((2, 3), np.nan)}, "NaN"),
        ("digits", "takes feature vectors"),
    ],
)
def test_train_on_invalid_vectors_saves_nothing(dataset, message):
    with pytest.raises((DataError, SettingsError), match=message):
        composite.train(dataset, **OPTIONS)
    assert not Path("runs").exists()
