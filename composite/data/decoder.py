"""Decoding of a file, PIL image or array to the pixels that a model takes."""

import hashlib
import os
from collections.abc import Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from composite.data.arrays import convert_image_array
from composite.data.color import convert_to_srgb, scale_gray_samples
from composite.errors import DataError, OutOfMemoryError

MAX_PIXEL_COUNT = 250_000_000
if Image.MAX_IMAGE_PIXELS:  # Pillow's limit is global, with no per-call override
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXEL_COUNT)

_LARGE_PIXEL_COUNT = 50_000_000
_LARGE_IMAGE_LOCK = Lock()  # decoding one takes up to 2 GB
_EXIF_TRANSPOSES = {  # ImageOps.exif_transpose raises on malformed tags
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

type Box = tuple[int, int, int, int]
type DecodingMode = Literal["exact", "fast", "legacy"]
"""exact: equal pixels give equal results in every format, as a content hash requires.
fast: a large JPEG is decoded at a reduced scale. legacy: as in model formats 1 and 2."""


@dataclass(frozen=True)
class NamedFile:
    """An open `file`, such as an upload. `name` is for messages, and is never opened."""

    name: str | None
    file: BinaryIO

    def __str__(self) -> str:
        return self.name or "The encoded image"


@dataclass(frozen=True)
class ImageRegion:
    """The `box` (x, y, width, height) of the upright image at `path`, in pixels."""

    path: Path
    box: Box

    def __str__(self) -> str:
        return f"{self.path}#xywh={','.join(map(str, self.box))}"


@dataclass(frozen=True)
class DecodedImage:
    """pixels: contiguous (size, size, 3) uint8, or a (d,) float32 feature vector.

    aspect_ratio: the original width over height. legacy_hash: its hash in formats 1 and 2.
    """

    pixels: NDArray[Any]
    aspect_ratio: float = 1
    legacy_hash: int | None = None

    @cached_property
    def content_hash(self) -> int:
        """A non-negative int64 digest of `pixels`, independent of file name and metadata."""
        return int.from_bytes(hashlib.sha256(self.pixels.data).digest()[:8]) >> 1

    def find_hash(self, stored_hashes: Container[int]) -> int:
        """Return the legacy hash if `stored_hashes` has it, and else the content hash."""
        if self.legacy_hash is not None and self.legacy_hash in stored_hashes:
            return self.legacy_hash
        return self.content_hash


type FileLike = str | os.PathLike[str] | NamedFile | ImageRegion
type ImageLike = FileLike | Image.Image | NDArray[Any] | Tensor | DecodedImage


def decode_image(image: ImageLike, size: int, mode: DecodingMode = "exact") -> DecodedImage:
    """Resize all of `image` to `size` x `size` pixels: upright, in sRGB, on a white background."""
    if isinstance(image, DecodedImage):
        return image
    box = image.box if isinstance(image, ImageRegion) else None
    try:
        if isinstance(image, np.ndarray | Tensor):
            image = convert_image_array(image)
        if isinstance(image, Image.Image):
            _require_pixel_limit(image)
            return _convert_image(image, size, mode)
        with _open_file(image) as file, Image.open(file, formats=list_formats()) as opened:
            _require_pixel_limit(opened)
            if mode != "exact" and not box:
                opened.draft(None, (_compute_min_side(size),) * 2)
            is_large = opened.width * opened.height > _LARGE_PIXEL_COUNT
            with _LARGE_IMAGE_LOCK if is_large else nullcontext():
                return _convert_image(opened, size, mode, box)
    except DataError:
        raise
    except UnidentifiedImageError as error:
        hint = "" if "HEIF" in list_formats() else ". HEIC requires the extra `heic`"
        formats = ", ".join(list_formats()) + hint
        raise DataError(f"{image} is corrupt, or in none of these formats: {formats}.") from error
    except Image.DecompressionBombError as error:
        limit = f"the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        raise DataError(f"{image} is above {limit}. Save a smaller copy.") from error
    except Exception as error:  # a decoder can raise any type on a corrupt file
        if OutOfMemoryError.is_cause_of(error):  # the file is valid, so it must not be skipped
            raise OutOfMemoryError(f" while decoding {image}") from error
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise DataError(f"{image} cannot be read: {reason or type(error).__name__}.") from error


@cache
def list_formats() -> tuple[str, ...]:
    """Return the accepted formats. Pillow has more, but some of those start other programs."""
    formats = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
    if not find_spec("pillow_heif"):
        return formats
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*formats, "HEIF")


def _open_file(file: FileLike) -> AbstractContextManager[BinaryIO]:
    if not isinstance(file, NamedFile):
        return Path(file.path if isinstance(file, ImageRegion) else file).open("rb")
    file.file.seek(0)
    return nullcontext(file.file)


def _require_pixel_limit(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXEL_COUNT:
        raise Image.DecompressionBombError


def _compute_min_side(size: int) -> int:
    """Return the side down to which fast downscaling has no visible effect on the result."""
    return max(256, size * 3 // 2)


def _convert_image(
    image: Image.Image, size: int, mode: DecodingMode, box: Box | None = None
) -> DecodedImage:
    image.load()  # before the orientation is read, because loading a TIFF applies it
    try:
        transpose = _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow raises many types on malformed EXIF
        transpose = None
    profiles = {"icc_profile": image.info.get("icc_profile")} if mode == "legacy" else image.info
    image = _remove_transparency(scale_gray_samples(image, use_metadata=mode != "legacy"))
    if image.mode == "CMYK" and mode != "legacy" and not profiles.get("icc_profile"):
        image = image.convert("RGB")  # before resizing, so that it equals its RGB copy
    if transpose is not None:
        image = image.transpose(transpose)
    if box:
        x, y, width, height = box
        edges = max(x, 0), max(y, 0), min(x + width, image.width), min(y + height, image.height)
        if edges[0] >= edges[2] or edges[1] >= edges[3]:
            raise ValueError(f"the region is outside its {image.width} x {image.height} pixels")
        image = image.crop(edges)
    aspect_ratio, reducing_gap = image.width / image.height, _compute_min_side(size) / size
    image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=reducing_gap)
    return DecodedImage(convert_to_srgb(image, profiles), aspect_ratio)


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite `image` on white, and return it in mode RGB, CMYK or L."""
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(image, mask=image)
        return background
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")
