"""An approximate faiss index: a scan of 2-bit codes, then exact re-ranking of the best matches.

The scan is faiss's `IndexPQFastScan`. Whitened coordinates are nearly independent and normal, so
its codebook is a grid. That needs no k-means and no centroid search, so it is quick to build.
"""

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MIN_ROW_COUNT, MIN_WIDTH = 20_000, 512
"""A smaller index is quick to search exactly, and a narrower one loses too much in its codes."""
_RERANKED_PER_MATCH = 256
# The 2-bit Lloyd-Max quantizer of a standard normal variable has the thresholds 0 and +-_STEP.
_LEVELS, _STEP = (-1.510, -0.4528, 0.4528, 1.510), 0.9816
_MIN_OFFSET_RANGE = 0.02
"""FastScan scales its widest lookup table to 255, and sums in 16 bits. For unit vectors, the other
tables' ranges add up to 3.02 at most, so this range prevents an overflow."""
_SAMPLE_SIZE, _BATCH_SIZE = 4096, 256


def is_worth_quantizing(row_count: int, width: int) -> bool:
    return row_count >= MIN_ROW_COUNT and width >= MIN_WIDTH


def build_quantized_index(vectors: Tensor, exact_index: faiss.Index) -> faiss.Index:
    """Index (n, d + 1) CPU `vectors`, each a unit vector and its offset, as in `exact_index`."""
    width = vectors.shape[1] - 1
    padding = -width % 4  # a byte has the codes of four columns; the offset gets a byte of its own
    columns = np.array([*range(width), *[-1] * padding, width, -1, -1, -1], np.int32)  # -1 gives 0
    transform = faiss.RemapDimensionsTransform(width + 1, len(columns), faiss.swig_ptr(columns))
    centroids, codes = _quantize_vectors(vectors, padding)
    unpacked = faiss.IndexPQ(len(columns), len(centroids), 4, faiss.METRIC_INNER_PRODUCT)
    faiss.copy_array_to_vector(centroids.numpy().ravel(), unpacked.pq.centroids)
    unpacked.is_trained = True
    unpacked.add_sa_codes(codes.numpy())
    scan = faiss.IndexPQFastScan(unpacked)  # type: ignore[arg-type]  # the stub lacks this overload
    index = faiss.IndexRefine(faiss.IndexPreTransform(transform, scan), exact_index)
    index.k_factor = _RERANKED_PER_MATCH
    return index


def _quantize_vectors(vectors: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """Return (m, 16, 2) centroids for m pairs of padded columns, and (n, m / 2) packed codes."""
    sample = F.pad(vectors[:: len(vectors) // _SAMPLE_SIZE + 1, :-1], (0, padding))
    deviations, means = torch.std_mean(sample, 0)
    scales = 1 / (_STEP * deviations).clamp_min(1e-6)
    shifts, codes = 2 - means * scales, []
    for batch in vectors[:, :-1].split(_BATCH_SIZE):
        levels = torch.addcmul(shifts, F.pad(batch, (0, padding)), scales).clamp_(0, 3).int()
        words = levels.byte().view(torch.int32)  # four 2-bit levels, one in each byte
        words |= words >> 6
        codes.append((words | words >> 12).byte())
    grid = torch.cartesian_prod(*[torch.tensor(_LEVELS)] * 2).flip(1)  # the first varies fastest
    centroids = means.view(-1, 1, 2) + deviations.view(-1, 1, 2) * grid

    offsets = vectors[:, -1:]
    step = (offsets.max() - offsets.min()).clamp_min(_MIN_OFFSET_RANGE) / (len(grid) - 1)
    offset_centroids = torch.zeros(2, *grid.shape)
    offset_centroids[0, :, 0] = offsets.min() + step * torch.arange(len(grid))
    offset_codes = ((offsets - offsets.min()) / step).round().byte()
    return torch.cat([centroids, offset_centroids]), torch.cat([torch.cat(codes), offset_codes], 1)
