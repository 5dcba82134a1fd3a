"""Copies of a model's images. They are in the user's cache, never in the model."""

import hashlib
import io
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import platformdirs
from PIL import Image

from composite.data.decoder import DecodedImage

MAX_COPY_BYTES = 10**9
"""For the lossless copies of one model. Further images get only a thumbnail."""
THUMBNAIL_SIDE = 128
_COPY_SUFFIX, _THUMBNAIL_SUFFIX = ".png", ".jpg"


def encode_copy(image: DecodedImage) -> bytes:
    """Return the pixels of `image` as a PNG. Its pixel density records only the aspect ratio."""
    buffer, (width, height) = io.BytesIO(), _compute_thumbnail_size(image.aspect_ratio)
    Image.fromarray(image.pixels).save(buffer, "PNG", compress_level=1, dpi=(height, width))
    return buffer.getvalue()


def encode_thumbnail(image: DecodedImage, side: int = THUMBNAIL_SIDE) -> bytes:
    """Return `image` as a JPEG in its original aspect ratio, without metadata."""
    buffer, size = io.BytesIO(), _compute_thumbnail_size(image.aspect_ratio, side)
    Image.fromarray(image.pixels).resize(size).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def convert_to_thumbnail(content: bytes, side: int = THUMBNAIL_SIDE) -> bytes:
    """Return the thumbnail of `content`, which is a copy or already a thumbnail."""
    if not _is_copy(content):
        return content
    with Image.open(io.BytesIO(content)) as image:
        height, width = map(round, image.info["dpi"])
        return encode_thumbnail(DecodedImage(np.asarray(image), width / height), side)


def compute_path_id(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]


class ImageCache:
    """The images of all copies of the model `model_id`, by content hash, readable by the user only.

    It also records where those copies and their default report pages are, for a purge.
    """

    def __init__(self, model_id: str) -> None:
        self.directory = Path(platformdirs.user_cache_dir("composite"), "thumbnails", model_id)

    def get_copy_path(self, content_hash: int) -> Path:
        return self._get_path(content_hash, _COPY_SUFFIX)

    def find_image(self, content_hash: int) -> Path | None:
        """Return the path of the copy, or else of the thumbnail, if either exists."""
        paths = (self._get_path(content_hash, s) for s in (_COPY_SUFFIX, _THUMBNAIL_SUFFIX))
        return next(filter(Path.is_file, paths), None)

    def read_thumbnail(self, content_hash: int, side: int = THUMBNAIL_SIDE) -> bytes | None:
        for suffix in _THUMBNAIL_SUFFIX, _COPY_SUFFIX:
            with suppress(OSError, KeyError, SyntaxError):  # missing or corrupt
                return convert_to_thumbnail(self._get_path(content_hash, suffix).read_bytes(), side)
        return None

    def write_images(self, images: Mapping[int, bytes]) -> None:
        """Write copies or thumbnails. Errors are ignored, since a model works without them."""
        if not any(images.values()):
            return
        with suppress(OSError):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            byte_count = sum(p.stat().st_size for p in self.directory.glob(f"*{_COPY_SUFFIX}"))
            for content_hash, content in images.items():
                byte_count += len(content) * _is_copy(content)
                content = convert_to_thumbnail(content) if byte_count > MAX_COPY_BYTES else content
                suffix = _COPY_SUFFIX if _is_copy(content) else _THUMBNAIL_SUFFIX
                path = self._get_path(content_hash, suffix)
                with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(content)

    def list_hashes(self) -> set[int]:
        return {int(path.stem, 16) for path in self.directory.glob("[0-9a-f]" * 16 + ".*")}

    def delete_images(self, content_hashes: Iterable[int]) -> None:
        for content_hash in content_hashes:
            for suffix in _THUMBNAIL_SUFFIX, _COPY_SUFFIX:
                self._get_path(content_hash, suffix).unlink(missing_ok=True)

    def register_path(self, kind: Literal["copies", "pages"], path: Path) -> None:
        """Record `path`, unless the cache is read-only, or it is a model with no cached image."""
        with suppress(OSError):
            if kind == "pages":
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (entry := self.directory / kind / compute_path_id(path)).exists():
                entry.parent.mkdir(exist_ok=True)
                entry.write_bytes(os.fsencode(path.resolve()))

    def list_paths(self, kind: Literal["copies", "pages"]) -> list[Path]:
        return [Path(os.fsdecode(entry.read_bytes())) for entry in self.directory.glob(f"{kind}/*")]

    def _get_path(self, content_hash: int, suffix: str) -> Path:
        return self.directory / f"{content_hash:016x}{suffix}"


def _is_copy(content: bytes) -> bool:
    return content.startswith(b"\x89PNG")


def _compute_thumbnail_size(aspect_ratio: float, side: int = THUMBNAIL_SIDE) -> tuple[int, int]:
    fractions = min(aspect_ratio, 1), min(1 / aspect_ratio, 1)
    width, height = (max(round(side * fraction), 1) for fraction in fractions)
    return width, height
