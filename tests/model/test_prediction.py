"""`Model.predict`, `predict_each` and `embed`."""

from functools import partial
from itertools import repeat

import faiss
import numpy as np
import pytest
import torch
from PIL import Image

from composite.errors import SettingsError
from support.images import generate_images


def test_predict_matches_faiss_ranking(trained_model, test_images):
    pixels = test_images.pixels[:200]
    assert isinstance(trained_model.index, faiss.Index)
    _, ids = trained_model.index.search(trained_model.embed(pixels), 3)
    for prediction, row in zip(trained_model.predict(pixels, 3, unknown_rate=0), ids, strict=True):
        matches = prediction["matches"]
        assert [match["label"] for match in matches] == [trained_model.classes[i] for i in row]
        scores = [match["score"] for match in matches]
        assert 1 >= scores[0] >= scores[1] >= scores[2] >= 0
        assert {"label": prediction["label"], "score": prediction["score"]} == matches[0]


def test_predict_handles_empty_input_and_out_of_range_top_k(trained_model, test_images):
    assert trained_model.predict([]) == []
    assert trained_model.embed([]).shape == (0, trained_model.index.d)
    assert len(trained_model.predict(test_images.pixels[0], top_k=99)[0]["matches"]) == 10
    with pytest.raises(SettingsError, match="top_k"):
        trained_model.predict(test_images.pixels[0], top_k=0)


def test_predict_agrees_on_path_pil_image_and_array(photo_model):
    path = "photos/fig/3.png"
    with Image.open(path) as opened:
        predictions = [photo_model.predict(image)[0] for image in (path, opened, np.array(opened))]
    assert predictions[0]["matches"] == predictions[1]["matches"] == predictions[2]["matches"]


def test_predict_each_streams_infinite_input(photo_model):
    assert next(photo_model.predict_each(repeat("photos/fig/0.png")))["label"] == "fig"


def test_embedding_is_independent_of_batch(trained_model, test_images):
    batch = trained_model.embed(test_images.pixels[:40])
    assert trained_model.embed(test_images.pixels[7]) == pytest.approx(batch[7:8], abs=0.01)


def test_pretrained_embedding_is_independent_of_batch_and_preserves_thread_count(
    photo_model, request
):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    thread_count, images = torch.get_num_threads(), generate_images("fig", 50, 5000)
    batch = photo_model.embed(images)
    assert batch[37] == pytest.approx(photo_model.embed(images[37])[0], abs=0.01)
    assert torch.get_num_threads() == thread_count
