"""Winograd's minimal filtering for 3 x 3 convolutions (Lavin and Gray, CVPR 2016).

A float32 convolution on a CPU is bound by its multiplications. A tile of 4 x 4 outputs takes 144
of them per pair of channels, or 36 after a linear transform of the inputs and the kernel.
"""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)  # they keep the relative error near 1e-6
_CHUNK_SIZE = 2**20  # output elements per chunk, so that the intermediate tensors stay in cache
_MIN_CHANNELS_PER_SIDE = 4  # the transforms cost O(side) per element, and save O(channels)
_MIN_PIXEL_COUNT = 2048  # a smaller batch does not amortize the kernel's transform


class WinogradConv2d(nn.Conv2d):
    """A 3 x 3 convolution with stride 1 and no bias. It uses Winograd's method where it pays."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__(in_width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return convolve_tiles(x, self.weight) if self._is_faster_for(x) else super().forward(x)

    def _is_faster_for(self, x: Tensor) -> bool:
        if not x.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return False
        image_count, channel_count, height, width = x.shape
        return (
            x.dtype == torch.float32
            and 2 < height == width <= channel_count // _MIN_CHANNELS_PER_SIDE
            and image_count * height * width >= _MIN_PIXEL_COUNT
        )


def convolve_tiles(x: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(x, weight, padding=1)` in channels-last layout, for square `x`."""
    side, (width, in_width) = x.shape[-1], weight.shape[:2]
    to_tiles, to_kernels, from_tiles = map(x.new_tensor, _build_transforms(side))
    point_count = math.isqrt(len(to_kernels))
    kernels = (to_kernels @ weight.permute(3, 2, 1, 0).reshape(9, -1)).view(-1, in_width, width)

    def convolve_chunk(images: Tensor) -> Tensor:
        image_count = len(images)
        columns = _multiply_each(to_tiles, images.flatten(0, 1))
        columns = columns.view(image_count, side, point_count, -1).transpose(0, 2).flatten(2)
        tiles = _multiply_each(to_tiles, columns).view(len(kernels), -1, in_width)
        products = (tiles @ kernels).view(point_count, len(to_tiles), -1)
        columns = _multiply_each(from_tiles, products).view(point_count, side, image_count, -1)
        columns = columns.transpose(0, 2).reshape(image_count * side, -1, width)
        return _multiply_each(from_tiles, columns).view(image_count, side, side, width)

    chunks = x.movedim(1, -1).split(max(1, _CHUNK_SIZE // (side * side * width)))
    return torch.cat([convolve_chunk(chunk) for chunk in chunks]).permute(0, 3, 1, 2)


def _multiply_each(transform: Tensor, matrices: Tensor) -> Tensor:
    """Return `transform @ matrices`, without the transposed copy that `matmul` would make."""
    return torch.bmm(transform.expand(len(matrices), -1, -1), matrices)


@cache
def _build_transforms(side: int) -> tuple[NDArray[np.float64], ...]:
    """Return the matrices that transform an input axis, a flattened kernel and an output axis.

    A transformed axis is ordered by interpolation point, then by tile. The first matrix includes
    the zero padding, and the last crops the outputs to `side`.
    """
    tile_count = math.ceil(side / 4)
    tile_side = math.ceil(side / tile_count)
    point_count = tile_side + 2

    def build_vandermonde(term_count: int) -> NDArray[np.float64]:
        finite_rows = np.vander(_INTERPOLATION_POINTS[: point_count - 1], term_count, True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])  # the last point is infinity

    def apply_per_tile(matrix: NDArray[np.float64], padding: int) -> NDArray[np.float64]:
        starts = range(-padding, side - padding, tile_side)
        return np.stack([matrix @ np.eye(matrix.shape[1], side, k) for k in starts], 1)

    inputs = apply_per_tile(np.linalg.inv(build_vandermonde(point_count)).T, padding=1)
    outputs = apply_per_tile(build_vandermonde(tile_side), padding=0)
    kernel = build_vandermonde(3)
    return inputs.reshape(-1, side), np.kron(kernel, kernel), outputs.reshape(-1, side).T
