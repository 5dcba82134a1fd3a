"""Validation of arrays as images or as feature vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from composite.data.color import scale_to_uint8
from composite.errors import DataError

MAX_VECTOR_WIDTH = 8192
"""Whitening takes quadratic memory and cubic time in the width."""
VECTOR_HINT = 'For feature vectors, train a model with backbone="identity".'

_MAX_FEATURE_VALUE = 1e15  # sums of squares must fit in float32
_MIN_GRAY_SIDE, _MAX_GRAY_ASPECT_RATIO = 8, 16
_MIN_NEIGHBOR_CORRELATION = 0.3  # between adjacent pixels; in a photo it is above 0.8


def convert_image_array(array: NDArray[Any] | Tensor) -> Image.Image:
    """Convert a NumPy `array` of (h, w) or (h, w, channels), or a tensor of (channels, h, w)."""
    shape = tuple(array.shape)
    if isinstance(array, Tensor) and array.ndim == 3:
        array = array.permute(1, 2, 0)
    array = _convert_to_numpy(array)
    if array.ndim < 2:
        raise DataError(f"An array of shape {shape} is not an image. {VECTOR_HINT}")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.size == 0 or array.shape[2:] not in [(), (3,), (4,)] or array.dtype.kind not in "fbiu":
        raise DataError(
            f"An image cannot have shape {shape} and dtype {array.dtype}. Give a NumPy array as "
            "(h, w) or (h, w, channels) and a tensor as (channels, h, w), with 1, 3 or 4 channels."
        )
    if len(shape) == 2 and _resembles_vectors(array):
        raise DataError(
            f"An array of shape {shape} looks like {shape[0]} feature vectors, and this model "
            f"takes images. {VECTOR_HINT} If it is one gray image, give it a channel axis."
        )
    max_value = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
    try:
        return Image.fromarray(scale_to_uint8(array, max_value))
    except ValueError as error:
        hint = f" {VECTOR_HINT}" if len(shape) == 2 else ""
        raise DataError(f"An image array cannot be read: {error}.{hint}") from error


def convert_vectors(value: Any) -> NDArray[np.float32]:
    """Convert one vector, an (n, d) array or a list of vectors to a contiguous (n, d) array."""
    expected = 'A model with backbone="identity" takes numeric arrays of shape (n, d) or (d,)'
    is_sequence = isinstance(value, list | tuple | Iterator) and not hasattr(value, "read")
    try:
        rows = list(map(_convert_to_numpy, value)) if is_sequence else _convert_to_numpy(value)
        array = np.asarray(rows)
        if array.dtype == object and array.ndim:  # a column of vectors, or a table of mixed types
            array = np.array(array.tolist())
    except ValueError as error:  # ragged rows
        raise DataError(f"{expected}, with rows of one length.") from error
    if isinstance(value, Image.Image | bytearray | memoryview) or array.dtype.kind not in "fbiu":
        raise DataError(f"{expected}, not images, paths or other objects.")
    if array.ndim == 1:
        array = array.reshape(min(len(array), 1), len(array))
    if array.ndim != 2 or (len(array) and not 0 < array.shape[1] <= MAX_VECTOR_WIDTH):
        raise DataError(f"{expected}, with d from 1 to {MAX_VECTOR_WIDTH}; got {array.shape}.")
    with np.errstate(over="ignore"):
        vectors = array.astype(np.float32, order="C")
    if not (np.abs(vectors) <= _MAX_FEATURE_VALUE).all():  # false for NaN too
        raise DataError(f"The feature vectors contain NaN, or exceed {_MAX_FEATURE_VALUE:.0e}.")
    vectors += 0  # maps -0.0 to 0.0, so that equal vectors have equal hashes
    return vectors


def _convert_to_numpy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    return value


def _resembles_vectors(array: NDArray[Any]) -> bool:
    """Return whether a 2-D `array` is too narrow for a gray image, or has a feature's statistics.

    Those are rows of unit norm, or no correlation between adjacent columns.
    """
    short_side, long_side = sorted(array.shape)
    if long_side > (_MAX_GRAY_ASPECT_RATIO if short_side >= _MIN_GRAY_SIDE else 2) * short_side:
        return True
    if array.dtype.kind in "bu" or array.shape[1] < 32 or not np.isfinite(array[:256]).all():
        return False
    rows = array[:256].astype(np.float64)
    has_unit_rows = np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)
    rows -= rows.mean()
    is_noise = (rows[:, 1:] * rows[:, :-1]).mean() < _MIN_NEIGHBOR_CORRELATION * rows.var()
    return bool(has_unit_rows or (is_noise and short_side != long_side))
