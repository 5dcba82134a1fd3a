"""Detection of copies of an image, including re-encoded and resized ones."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

THUMBNAIL_SIZE = 32
_LUMA_SIZE, _CHROMA_SIZE = 16, 4  # JPEG keeps less detail of the chroma
_RELATIVE_TOLERANCE = 0.07  # of an image's luma range, at any value of its signature
_MIN_TOLERANCE = 1.5  # of 255
_SEARCH_WIDTH, _NEIGHBOR_COUNT, _CHUNK_SIZE = 16, 8, 1024


def find_copy_groups(*image_sets: Tensor) -> list[Tensor]:
    """Return an (n,) group index for each (n, 3, s, s) uint8 set. Copies share their group.

    Each image is compared with a fixed number of neighbors, so the time is O(n log n).
    """
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    chunks = (chunk for pixels in image_sets for chunk in pixels.split(256))
    signatures = torch.cat(list(map(_compute_signatures, chunks)))
    first_rows = dict[bytes, int]()  # so that exact copies do not fill a neighborhood
    indices = [first_rows.setdefault(row.tobytes(), i) for i, row in enumerate(signatures.numpy())]
    distinct_rows, indices_in_distinct = torch.tensor(indices).unique(return_inverse=True)
    rows, columns = _find_copy_pairs(signatures[distinct_rows])
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(distinct_rows),) * 2)
    components = torch.from_numpy(connected_components(graph, directed=False)[1]).long()
    return list(components[indices_in_distinct].split([len(pixels) for pixels in image_sets]))


def _compute_signatures(pixels: Tensor) -> Tensor:
    """Return the downscaled luma of each image, followed by its chroma."""
    rgb = F.adaptive_avg_pool2d(pixels.float(), _LUMA_SIZE)
    luma = 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:]
    chroma = F.adaptive_avg_pool2d(rgb - luma, _CHROMA_SIZE)
    return torch.cat([luma.flatten(1), chroma.flatten(1)], 1)


def _find_copy_pairs(signatures: Tensor) -> NDArray[np.int64]:
    """Return (2, m) rows of `signatures` that are within each other's tolerance."""
    from scipy.spatial import KDTree

    luma = signatures[:, : _LUMA_SIZE**2]
    tolerances = (_RELATIVE_TOLERANCE * (luma.amax(1) - luma.amin(1))).clamp(_MIN_TOLERANCE)
    sample = signatures[:: len(signatures) // _CHUNK_SIZE + 1].double()
    principal_axes = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh
    points = (signatures @ principal_axes[:_SEARCH_WIDTH].T.float()).numpy()
    tree, ranks = KDTree(points), range(1, min(_NEIGHBOR_COUNT, len(points)) + 1)
    pairs = []
    for rows in torch.arange(len(points)).split(_CHUNK_SIZE):
        neighbors = torch.from_numpy(tree.query(points[rows.numpy()], list(ranks), eps=2)[1])
        differences = (signatures[neighbors] - signatures[rows, None]).abs_().amax(2)
        is_copy = differences <= torch.minimum(tolerances[neighbors], tolerances[rows, None])
        pairs.append(torch.stack([rows[:, None].expand_as(neighbors)[is_copy], neighbors[is_copy]]))
    return torch.cat(pairs, 1).numpy()
