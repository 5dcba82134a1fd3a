"""The faiss index, against a sort and against scikit-learn."""

import pickle
from functools import cache
from types import SimpleNamespace
from unittest.mock import Mock

import faiss
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestCentroid

from composite.space import index as index_module
from composite.space import quantized_index
from composite.space.index import build_index, search_index


@pytest.mark.parametrize(
    ("size", "query_count", "k"), [(1, 3, 1), (9, 1, 4), (50, 300, 5), (4, 5, 9)]
)
def test_search_index_matches_sort(size, query_count, k):
    vectors, queries = torch.randn(size, 16), torch.randn(query_count, 16).numpy()
    similarities, ids = search_index(build_index(vectors), queries, k)
    for query, query_ids, query_similarities in zip(queries, ids, similarities, strict=True):
        products = [float(query @ vector) for vector in vectors.numpy()]
        expected = sorted(range(size), key=lambda i: -products[i])[:k]
        assert query_ids.tolist() == expected
        assert query_similarities == pytest.approx([products[i] for i in expected], abs=1e-4)


def test_search_index_returns_no_columns_when_empty():
    similarities, ids = search_index(build_index(torch.empty(0, 4)), np.ones((3, 4), np.float32), 5)
    assert similarities.shape == ids.shape == (3, 0)


def test_model_index_matches_sklearn_nearest_centroid(train_digits, train_images, test_images):
    """The index holds normalized means, so scikit-learn's centroids are normalized too."""
    model = train_digits({"space.calibration": 0}, method="frozen")
    rows = torch.cat(model.run.split.sessions)
    reference = NearestCentroid().fit(
        model.embed(train_images.pixels[rows])[:, :-1], train_images.labels[rows]
    )
    reference.centroids_ /= np.linalg.norm(reference.centroids_, axis=1, keepdims=True)
    queries = model.embed(test_images.pixels)

    _, ids = model.index.search(queries, 1)

    assert ids[:, 0].tolist() == reference.predict(queries[:, :-1]).tolist()
    assert model.index.reconstruct_n()[:, :-1] == pytest.approx(reference.centroids_, abs=2e-3)


@pytest.mark.parametrize(("size", "k"), [(9, 4), (3, 5), (0, 2)])
def test_index_on_macos_matches_faiss_without_calling_its_search(monkeypatch, size, k):
    vectors, queries = torch.randn(size, 16), torch.randn(6, 16).numpy()
    expected_similarities, expected_ids = build_index(vectors).search(queries, k)
    monkeypatch.setattr(index_module, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(faiss.IndexFlatIP, "search", None)
    index = pickle.loads(pickle.dumps(build_index(vectors)))
    similarities, ids = index.search(queries, k)
    assert ids.tolist() == expected_ids.tolist()
    assert similarities == pytest.approx(expected_similarities, abs=1e-4)
    assert faiss.deserialize_index(faiss.serialize_index(index)).ntotal == size


def test_gpu_indexes_share_one_small_resource_per_device(monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda resources, *_: resources, raising=False)
    uncached = index_module._get_gpu_resources.__wrapped__
    monkeypatch.setattr(index_module, "_get_gpu_resources", cache(uncached))

    def build_gpu_index(device):
        vectors = Mock(shape=(2, 2), is_cuda=True, device=torch.device("cuda", device))
        vectors.numpy.return_value = np.eye(2, dtype=np.float32)
        return build_index(vectors)

    first, second, other_device = map(build_gpu_index, (0, 0, 1))
    assert first is second is not other_device
    first.setTempMemory.assert_called_once_with(64 * 2**20)


@pytest.mark.parametrize(("width", "offset_range"), [(1920, 0), (513, 0.2)])
def test_quantized_index_matches_exact_search(monkeypatch, width, offset_range):
    """Equal offsets and a query that equals a vector are the worst case for FastScan's sums."""
    monkeypatch.setattr(quantized_index, "MIN_ROW_COUNT", 3000)
    vectors = F.pad(F.normalize(torch.randn(3000, width) + 0.3), (0, 1))
    vectors[:, -1] = offset_range * torch.rand(3000)
    queries = torch.cat([vectors[:20, :-1], F.normalize(torch.randn(20, width))])
    queries = F.pad(queries, (0, 1), value=1)
    expected = (queries @ vectors.T).sort(descending=True)

    index = build_index(vectors)

    copy = faiss.deserialize_index(faiss.serialize_index(index))
    assert isinstance(copy, faiss.IndexRefine)
    assert copy.search(queries.numpy(), 1)[1].tolist() == expected.indices[:, :1].tolist()
    for k in 8, 3000:
        similarities, ids = search_index(index, queries.numpy(), k)
        assert ids[:, :3].tolist() == expected.indices[:, :3].tolist()
        assert similarities == pytest.approx(expected.values[:, :k].numpy(), abs=1e-5)
    estimates, ids = index.base_index.search(queries[20:].numpy(), 3000)
    errors = estimates - (queries[20:] @ vectors.T).gather(1, torch.from_numpy(ids)).numpy()
    assert errors.std() < 0.45 / width**0.5  # the quantizer alone gives 0.34
    assert isinstance(build_index(vectors[1:]), faiss.IndexFlatIP)
