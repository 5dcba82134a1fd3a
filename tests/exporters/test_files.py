"""Export of the faiss index, which does not require onnxruntime."""

import json
from pathlib import Path

import faiss
import numpy as np

import composite
from support.images import generate_images


def test_exported_index_matches_model_index(photo_model):
    composite.export(photo_model, "means.faiss")
    index = faiss.read_index("means.faiss")
    assert json.loads(Path("means.faiss.json").read_text()) == photo_model.classes
    queries = photo_model.embed(generate_images("fig", 3, 100))
    np.testing.assert_array_equal(index.search(queries, 10), photo_model.index.search(queries, 10))
