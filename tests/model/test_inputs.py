"""A model of images takes every kind of input, and identifies an image by its pixels."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import composite
from composite.data import sources
from composite.data.decoder import decode_image
from composite.errors import DataError, SettingsError
from support.images import encode_png, generate_image, generate_images

RELEASED_HASH = 6658087333297486820
"""The content hash that version 0.1.0 stores for `large_jpeg`, at an image size of 64."""


@pytest.fixture
def large_jpeg():
    """A file that is large enough to be decoded at a reduced scale."""
    Image.fromarray(generate_image("kiwi", 0)).resize((1200, 900)).save("large.jpg")
    return Path("large.jpg")


@pytest.fixture
def legacy_model(photo_model, large_jpeg, monkeypatch):
    """A model whose class kiwi has the hash of `large_jpeg` as in formats 1 and 2."""
    with monkeypatch.context() as patch:
        patch.setattr(sources, "decode_image", lambda i, size, _: decode_image(i, size, "legacy"))
        photo_model.add("kiwi", large_jpeg)
    photo_model.run.update_record(has_legacy_hashes=True)
    photo_model.save()
    return composite.load(photo_model.directory)


def test_encoded_image_has_prediction_and_embedding_of_its_path(photo_model):
    path = Path("photos/fig/0.png")
    content, (expected,) = path.read_bytes(), photo_model.predict(path)
    with path.open("rb") as file:
        assert photo_model.predict(file) == [expected]
    for image in (content, bytearray(content), memoryview(content), io.BytesIO(content)):
        assert photo_model.predict(image) == [expected | {"path": None}]
        assert np.array_equal(photo_model.embed(image), photo_model.embed(path))


def test_corrupt_bytes_are_reported_like_corrupt_file(photo_model):
    images = [b"", encode_png(generate_image("kiwi", 0))]
    assert "The encoded image is corrupt" in photo_model.predict(images)[0]["error"]
    report = photo_model.add("kiwi", images)
    assert report.added == {"kiwi": 1}
    assert [file.path for file in report.unreadable] == ["image 1 of kiwi"]


def test_train_on_dict_equals_train_on_directory(train_photos, photo_options):
    expected = train_photos({"fig": 3, "jam": 3})
    figs, jams = generate_images("fig", 3), generate_images("jam", 3)
    dataset = {
        "fig": [encode_png(figs[0]), Image.fromarray(figs[1]), io.BytesIO(encode_png(figs[2]))],
        "jam": (image for image in jams),
    }
    composite.train(dataset, model="model", verbose=False, **photo_options)
    model = composite.load("model")
    assert model.counts == {"fig": 3, "jam": 3}
    assert model.predict("dataset") == expected.predict("dataset")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({}, "no classes"),
        ({"fig": []}, "no images for 'fig'"),
        ({"fig": "absent.png"}, r"no file or directory absent\.png"),
        ({"fig": b"corrupt"}, "No image can be read"),
        ({"fig": np.ones((5, 384))}, 'backbone="identity"'),
        ({1: generate_image("fig", 0)}, "must be a non-empty string; got 1"),
    ],
)
def test_train_on_invalid_dict_saves_nothing(photo_options, dataset, message):
    with pytest.raises((DataError, SettingsError), match=message):
        composite.train(dataset, verbose=False, **photo_options)
    assert not Path("runs").exists()


def test_image_model_rejects_feature_vectors(photo_model):
    vectors, counts = photo_model.embed("photos/fig"), photo_model.counts
    methods = photo_model.predict, photo_model.embed, photo_model.remove_photos
    for value in (vectors, vectors[0], list(vectors), vectors.tolist(), torch.tensor(vectors[0])):
        for method in (*methods, lambda value: photo_model.add("kiwi", value)):
            with pytest.raises(DataError, match='backbone="identity"'):
                method(value)
    assert photo_model.counts == counts


def test_large_jpeg_is_one_image_by_every_interface(photo_model, large_jpeg):
    with Image.open(large_jpeg) as image:
        image.save("copy.bmp")
        copies = [image, np.array(image), large_jpeg.read_bytes(), "copy.bmp"]
        report = photo_model.add("kiwi", [large_jpeg, *copies])
        assert report.added == {"kiwi": 1}
        assert [duplicate.skipped for duplicate in report.duplicates] == [True] * 4
        assert photo_model.remove_photos(copies) == 1
    assert "kiwi" not in photo_model.classes


def test_legacy_decoding_reproduces_released_hash(large_jpeg):
    assert decode_image(large_jpeg, 64, "legacy").content_hash == RELEASED_HASH
    assert decode_image(large_jpeg, 64).content_hash != RELEASED_HASH


def test_legacy_hash_is_found_as_duplicate_and_removed(legacy_model, large_jpeg, run_cli):
    with Image.open(large_jpeg) as image:
        report = legacy_model.add("fig", [large_jpeg, large_jpeg.read_bytes(), image])
    assert [(d.found_in, d.skipped) for d in report.duplicates] == [("kiwi", True)] * 3
    run_cli("remove", "--photo", large_jpeg, "--model", legacy_model.directory)
    assert "kiwi" not in composite.load(legacy_model.directory).classes


def test_legacy_hash_moves_without_leaving_copy(legacy_model, large_jpeg):
    report = legacy_model.add("fig", large_jpeg, move=True)
    assert (report.topped_up, report.removed_classes) == ({"fig": 1}, ["kiwi"])


def test_modified_pil_image_does_not_match_legacy_hash_of_its_file(legacy_model, large_jpeg):
    with Image.open(large_jpeg) as image:
        image.paste("red", (0, 0, 600, 900))
        with pytest.raises(DataError, match="not among the model's images"):
            legacy_model.remove_photos(image)
