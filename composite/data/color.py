"""Conversion of an image's samples to 8-bit sRGB."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

_P3_TO_SRGB = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
_BT2020_TO_SRGB = [
    [1.6605, -0.5876, -0.0728],
    [-0.1246, 1.1329, -0.0083],
    [-0.0182, -0.1006, 1.1187],
]
_PRIMARIES = {9: _BT2020_TO_SRGB, 11: _P3_TO_SRGB, 12: _P3_TO_SRGB}  # by ITU-T H.273 code point
_PQ_TRANSFER, _HLG_TRANSFER = 16, 18


def scale_to_uint8(values: NDArray[Any], max_value: int) -> NDArray[np.uint8]:
    """Map `values` from [0, `max_value`] to [0, 255]. Raise ValueError if one is outside."""
    if values.dtype == np.uint8:
        return values
    low, high = values.min(), values.max()
    if not -1e-3 <= low <= high <= max_value + 1e-3:  # false for NaN too
        raise ValueError(
            f"{values.dtype} pixels must be from 0 to {max_value}, not {low} to {high}"
        )
    return np.rint(values * np.float32(255 / max_value)).astype(np.uint8)


def scale_gray_samples(image: Image.Image, use_metadata: bool) -> Image.Image:
    """Convert a signed, deep or float gray `image` to mode L, which Pillow's `convert` clips to.

    Any other is returned as it is. Without `use_metadata`, integers span 16 bits and 0 is black.
    """
    tags = getattr(image, "tag_v2", {}) if use_metadata else {}
    is_signed = tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 2
    if not (image.mode.startswith(("I", "F")) or (image.mode == "L" and is_signed)):
        return image
    values = np.asarray(image).view(np.int8) if image.mode == "L" else np.asarray(image)
    max_value = 1 if image.mode == "F" else 65535
    if (bit_count := tags.get(ExifTags.Base.BitsPerSample, (32,))[0]) <= 16:
        max_value = 2 ** (bit_count - is_signed) - 1
    elif use_metadata and image.mode == "I" and image.format != "PPM" and values.max() <= 255:
        max_value = 255  # 32 bits imply no range, and `convert("I")` keeps that of 8 bits
    gray = scale_to_uint8(values, max_value)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # WhiteIsZero
        gray = 255 - gray
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return Image.fromarray(gray)


def convert_to_srgb(image: Image.Image, profiles: Mapping[Any, Any]) -> NDArray[np.uint8]:
    """Return (h, w, 3) pixels of `image`, by the icc_profile or nclx_profile in `profiles`."""
    if isinstance(icc_profile := profiles.get("icc_profile"), bytes) and icc_profile:
        transform = _build_icc_transform(icc_profile, image.mode)
        return np.asarray(transform.apply(image) if transform else image.convert("RGB"))
    pixels, nclx = np.asarray(image.convert("RGB")), profiles.get("nclx_profile") or {}
    matrix = _PRIMARIES.get(nclx.get("color_primaries", 1))
    transfer = nclx.get("transfer_characteristics")
    if matrix is None and transfer not in (_PQ_TRANSFER, _HLG_TRANSFER):
        return pixels
    linear = _linearize_signal(np.arange(256) / 255, transfer)[pixels]
    linear = (linear @ np.transpose(matrix or np.eye(3))).clip(0, 1)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return scale_to_uint8(signal, 1)


def _linearize_signal(signal: NDArray[Any], transfer: int | None) -> NDArray[Any]:
    """Return linear light, with diffuse white at 1: 203 cd/m² for PQ, and 75% signal for HLG."""
    if transfer == _PQ_TRANSFER:
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593018)
        return light * 10_000 / 203
    if transfer == _HLG_TRANSFER:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper) / 0.26496
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


@lru_cache(16)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is sRGB, or is invalid for `mode`; viewers then ignore it too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None
