"""Stored images by photo ID, which is an image's content hash in hexadecimal."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from composite.data.images import ImagesLike, iterate_inputs
from composite.data.sources import ImageSource
from composite.edits.report import format_photo_id
from composite.errors import DataError
from composite.state.types import State

_ID_PATTERN = re.compile(r"[0-7][0-9a-f]{15}", re.IGNORECASE)  # a non-negative int64


class MissingPhotoError(DataError):
    """The model does not store an image."""


@dataclass(frozen=True)
class Photo:
    """A stored image. `label` is its class, or None for an example of "unknown"."""

    id: str
    label: str | None

    @property
    def content_hash(self) -> int:
        return int(self.id, 16)


def parse_photo_id(value: object) -> int | None:
    """Return the content hash that `value` denotes, or None if it is not a photo ID."""
    return int(value, 16) if isinstance(value, str) and _ID_PATTERN.fullmatch(value) else None


def list_photos(state: State, class_name: str | None) -> list[Photo]:
    """Return the images of `class_name`, or all images and the examples of "unknown"."""
    labels = state.exemplars.labels
    if class_name is None:
        return _select_photos(
            state, torch.ones_like(labels, dtype=torch.bool), state.negative_hashes
        )
    return _select_photos(state, labels == state.prototypes.names.index(class_name), [])


def find_photos_by_hash(state: State, content_hashes: Collection[int]) -> list[Photo]:
    stored = state.exemplars.content_hashes
    mask = torch.isin(stored, stored.new_tensor(list(content_hashes)))
    return _select_photos(state, mask, [h for h in state.negative_hashes if h in content_hashes])


def find_photos(state: State, photos: ImagesLike, with_legacy_hashes: bool) -> list[Photo]:
    """Return the stored images that `photos` denote: IDs, images or both. All must be stored."""
    candidates = list(_iterate_candidates(state, photos, with_legacy_hashes))
    found = find_photos_by_hash(state, {h for _, hashes in candidates for h in hashes})
    found_hashes = {photo.content_hash for photo in found}
    for name, hashes in candidates:
        if found_hashes.isdisjoint(hashes):
            raise MissingPhotoError(
                f"{name} is not among the model's images, so nothing was changed. Give the same "
                "file that was added, or an ID from `composite photos`."
            )
    return found


def _iterate_candidates(
    state: State, photos: ImagesLike, with_legacy_hashes: bool
) -> Iterator[tuple[str, list[int]]]:
    """Yield a name for each of `photos`, and the hashes under which it can be stored."""
    if isinstance(photos, str | list | tuple | set | Iterator) and not hasattr(photos, "read"):
        images = []
        for photo in [photos] if isinstance(photos, str) else photos:
            if (content_hash := parse_photo_id(photo)) is None or os.path.lexists(str(photo)):
                images.append(photo)
            else:
                yield str(photo), [content_hash]
        if not (photos := images):
            return
    inputs = iterate_inputs(photos, state.embedder.vector_width)
    source = ImageSource(inputs, with_legacy_hashes=with_legacy_hashes)
    for sample in source.iterate_samples(state.embedder.image_size):
        hashes = filter(None, (sample.image.content_hash, sample.image.legacy_hash))
        yield sample.path or "An image", list(hashes)


def _select_photos(state: State, mask: Tensor, negative_hashes: list[int]) -> list[Photo]:
    """An exemplar with the hash 0, from base training, has no identity and is omitted."""
    hashes, labels = state.exemplars.content_hashes[mask], state.exemplars.labels[mask]
    rows, names = zip(hashes.tolist(), labels.tolist(), strict=True), state.prototypes.names
    photos = [Photo(format_photo_id(h), names[label]) for h, label in rows if h]
    return photos + [Photo(format_photo_id(h), None) for h in negative_hashes]
