"""The exemplar relation loss, ERL (ERDIL Eq. 3-5)."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Below this squared length an edge has no direction: its cosines are 0, and pass no gradient.
_MIN_SQUARED_DISTANCE = 1e-12
_MAX_ANGLES_PER_CHUNK = 2**22


def compute_relation_loss(
    teacher: Tensor, student: Tensor, norm: Literal["squared", "l1", "huber"] = "squared"
) -> Tensor:
    """Return the mean change in the cosine of the angle i-j-l, over distinct exemplars i, j, l.

    teacher: (n, d) the graph's vertices, detached. student: (n, e) from the network in training.
    The loss is 0 for n < 3. `norm` "squared" has an exact closed form on (n, n) matrices; "l1"
    and "huber" enumerate the angles in chunks of vertices.
    """
    if teacher.ndim != 2 or student.ndim != 2 or len(teacher) != len(student):
        raise ValueError(f"expected shapes (n, d) and (n, e); got {teacher.shape}, {student.shape}")
    n = len(student)
    if n < 3:
        return student.sum() * 0
    # float64, because the three sums are large and nearly cancel.
    old, new = (_compute_squared_distances(x.double()) for x in (teacher.detach(), student))
    if norm == "squared":
        total = _sum_cosine_products(old, old) + _sum_cosine_products(new, new)
        total = total - 2 * _sum_cosine_products(old, new)
    else:
        chunks = torch.arange(n, device=new.device).split(max(1, _MAX_ANGLES_PER_CHUNK // n**2))
        sum_chunk = partial(checkpoint, _sum_cosine_changes, old, new, norm, use_reentrant=False)
        total = torch.stack([sum_chunk(vertices) for vertices in chunks]).sum()
    return (total / (n * (n - 1) * (n - 2))).to(student.dtype)


def _compute_squared_distances(points: Tensor) -> Tensor:
    """Map (n, d) `points` to their (n, n) squared distances."""
    points = points - points.mean(0)
    gram = points @ points.T
    squared_norms = gram.diagonal()
    return squared_norms[:, None] + squared_norms - 2 * gram


def _sum_cosine_changes(old: Tensor, new: Tensor, norm: str, vertices: Tensor) -> Tensor:
    """Sum `norm` over the angles at (k,) `vertices`, from (n, n) squared distances."""

    def compute_cosines(d: Tensor) -> Tensor:
        edges = d[vertices]
        u = edges.clamp_min(_MIN_SQUARED_DISTANCE).rsqrt() * (edges > _MIN_SQUARED_DISTANCE)
        cosines = (edges[:, :, None] + edges[:, None] - d) * u[:, :, None] * u[:, None] / 2
        return cosines * (1 - torch.eye(len(d), device=d.device))

    penalty: Callable[..., Tensor] = F.l1_loss if norm == "l1" else F.huber_loss
    return penalty(compute_cosines(new), compute_cosines(old), reduction="sum")


def _sum_cosine_products(d: Tensor, e: Tensor) -> Tensor:
    """Sum A_d(i, j, l) * A_e(i, j, l) over distinct i, j, l, from (n, n) squared distances.

    By the law of cosines, A_d(i, j, l) = (d_ij + d_lj - d_il) / (2 sqrt(d_ij d_lj)). Expanded,
    each term of the product is a row sum or a matrix product.
    """
    is_edge = (d > _MIN_SQUARED_DISTANCE) & (e > _MIN_SQUARED_DISTANCE)
    u = torch.where(is_edge, d * e, 1).rsqrt() * is_edge
    ud, ue = u * d, u * e
    per_vertex = (
        2 * (ud * e).sum(1) * u.sum(1)
        + 2 * ud.sum(1) * ue.sum(1)
        - 2 * (ud * (u @ e)).sum(1)
        - 2 * (ue * (u @ d)).sum(1)
        + (u * (u @ (d * e))).sum(1)
    )
    return per_vertex.sum() / 4 - is_edge.sum()  # the terms with i = l add 1 for each edge
