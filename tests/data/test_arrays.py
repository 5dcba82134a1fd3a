"""Validation of arrays as images or as feature vectors."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from composite.data.arrays import convert_image_array, convert_vectors
from composite.errors import DataError
from support.images import generate_image

VECTORS = np.arange(6, dtype=np.float32).reshape(2, 3)
NOISE = np.random.default_rng(0).random((128, 384), dtype=np.float32)
GRAY_PIXELS = generate_image("fig", 0)[:, :, 0]


def normalize_rows(array):
    return array / np.linalg.norm(array, axis=1, keepdims=True)


@pytest.mark.parametrize(
    "value",
    [
        VECTORS.astype(np.float64),
        VECTORS.astype(np.uint8),
        VECTORS.astype(object),
        np.asfortranarray(VECTORS),
        VECTORS.tolist(),
        list(VECTORS),
        np.fromiter(VECTORS, object),
        (row for row in VECTORS),
        torch.tensor(VECTORS, dtype=torch.bfloat16, requires_grad=True),
        list(torch.tensor(VECTORS)),
    ],
)
def test_convert_vectors_returns_contiguous_float32_rows(value):
    vectors = convert_vectors(value)
    np.testing.assert_array_equal(vectors, VECTORS, strict=True)
    assert vectors.flags.c_contiguous


def test_convert_vectors_reads_1d_array_as_one_row():
    assert convert_vectors(VECTORS[1]).tolist() == [[3, 4, 5]]
    assert len(convert_vectors([])) == 0


def test_convert_vectors_normalizes_negative_zero_in_copy():
    original = np.array([[-0.0, 1]], np.float32)
    assert np.signbit(convert_vectors(original)).tolist() == [[False, False]]
    assert np.signbit(original[0, 0])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("a.png", "not images, paths or other objects"),
        (["a.png"], "not images"),
        (b"\x89PNG", "not images"),
        (bytearray(b"\x89PNG"), "not images"),
        (io.BytesIO(b"\x89PNG"), "not images"),
        (Image.new("L", (3, 2)), "not images"),
        ([Image.new("L", (3, 2))], r"got \(1, 2, 3\)"),
        (VECTORS.astype(complex), "not images"),
        ([[1, 2], [3]], "rows of one length"),
        (np.zeros((2, 0)), r"d from 1 to 8192; got \(2, 0\)"),
        (np.zeros((1, 8193)), "d from 1 to 8192"),
        (1.0, r"got \(\)"),
        ([[np.nan]], "NaN"),
        ([[-np.inf]], "exceed 1e"),
        ([[1e20]], "exceed 1e"),
    ],
)
def test_convert_vectors_rejects_invalid_value(value, message):
    with pytest.raises(DataError, match=message):
        convert_vectors(value)


@pytest.mark.parametrize(
    "array",
    [
        NOISE,
        NOISE[0],
        NOISE[:1],
        NOISE[:5, :20],
        NOISE[:, :64],
        NOISE[:20, :20] - 0.5,
        normalize_rows(NOISE[:, :128]),
        np.maximum(NOISE - 0.7, 0).astype(np.float16),
        (NOISE * 127).astype(np.int8),
        (NOISE[:5, :64] * 255).astype(np.uint8),
        torch.tensor(NOISE),
    ],
)
def test_convert_image_array_rejects_feature_vectors(array):
    with pytest.raises(DataError, match='backbone="identity"'):
        convert_image_array(array)


@pytest.mark.parametrize("array", [GRAY_PIXELS, GRAY_PIXELS / 255, GRAY_PIXELS.astype(int)])
def test_convert_image_array_accepts_gray_image(array):
    assert np.array_equal(convert_image_array(array), GRAY_PIXELS)


@pytest.mark.parametrize("array", [np.full((40, 60), 0.2), NOISE[:5, :, None], NOISE[:64, :64]])
def test_convert_image_array_accepts_constant_square_or_channel_axis(array):
    assert np.array_equal(convert_image_array(array), np.rint(255 * array.squeeze()))
