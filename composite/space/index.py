"""The faiss index of prototypes."""

import sys
from functools import cache
from threading import Lock
from typing import Any

import faiss
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from composite.space.quantized_index import build_quantized_index, is_worth_quantizing

_RERANKED_COUNT, _MAX_APPROXIMATE_K = 1024, 32
_GPU_MAX_K = 2048
_GPU_SCRATCH_BYTES = 64 * 2**20
_GPU_LOCK = Lock()  # faiss's GPU resources are not thread-safe


class TorchSearchIndex(faiss.IndexFlatIP):
    """A flat index that searches with torch.

    On macOS, the wheels of faiss and torch each bundle OpenMP, and starting both aborts.
    """

    def search(self, x: Any, k: int, **_: Any) -> Any:
        vectors = faiss.rev_swig_ptr(self.get_xb(), self.ntotal * self.d).reshape(-1, self.d)
        products = torch.tensor(x, dtype=torch.float32) @ torch.from_numpy(vectors).T
        best = products.topk(min(k, self.ntotal))
        padding = (0, 0), (0, max(k - self.ntotal, 0))
        similarities = np.pad(best.values.numpy(), padding, constant_values=np.finfo("f4").min)
        return similarities, np.pad(best.indices.numpy(), padding, constant_values=-1)


def build_index(vectors: Tensor) -> faiss.Index:
    """Return an inner-product index of (n, d) `vectors`, on their GPU if faiss has one.

    On a CPU, a large one is approximate, with exact similarities. The others are exact.
    """
    is_macos = sys.platform == "darwin"
    index = (TorchSearchIndex if is_macos else faiss.IndexFlatIP)(vectors.shape[1])
    index.add(vectors.numpy(force=True))
    if vectors.is_cuda and faiss.get_num_gpus():
        device = vectors.device.index
        with _GPU_LOCK:
            return faiss.index_cpu_to_gpu(_get_gpu_resources(device), device, index)
    if not is_macos and is_worth_quantizing(*vectors.shape):
        return build_quantized_index(vectors.cpu(), index)
    return index


@cache
def _get_gpu_resources(device: int) -> Any:
    """All indexes on `device` share these. By default each would reserve up to 1.5 GiB."""
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    return resources


def search_index(
    index: faiss.Index, queries: NDArray[np.float32], k: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return similarities and ids, best first, each (queries, min(`k`, size)); no id is -1."""
    k = min(k, index.ntotal)
    if k == 0:
        return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    if isinstance(index, faiss.IndexRefine) and k <= _MAX_APPROXIMATE_K:
        parameters = faiss.IndexRefineSearchParameters()
        parameters.k_factor = _RERANKED_COUNT / k
        return index.search(queries, k, params=parameters)
    if isinstance(index, faiss.IndexFlat | faiss.IndexRefine) or k > _GPU_MAX_K:
        return get_exact_index(index).search(queries, k)
    with _GPU_LOCK:
        return index.search(queries, k)


def get_exact_index(index: faiss.Index) -> faiss.Index:
    """Return a flat index on the CPU with the vectors of `index`, which must outlive it."""
    if isinstance(index, faiss.IndexFlat):
        return index
    if isinstance(index, faiss.IndexRefine):
        return faiss.downcast_index(index.refine_index)
    with _GPU_LOCK:
        return faiss.index_gpu_to_cpu(index)
