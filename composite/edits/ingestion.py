"""Conversion of a user's images to features, without duplicates and with copies to cache."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from composite.data.class_names import match_class_names, validate_class_name
from composite.data.decoder import DecodedImage, ImageLike
from composite.data.images import ImagesLike, iterate_inputs
from composite.data.sources import ImageSource, Sample
from composite.edits.report import UNKNOWN_NAME, Duplicate, Report, UnreadableFile, format_photo_id
from composite.errors import DataError
from composite.runtime.progress import track_progress
from composite.space.embedder import Embedder
from composite.space.features import LabeledFeatures, extract_features
from composite.state.types import State
from composite.storage.image_cache import MAX_COPY_BYTES, encode_copy, encode_thumbnail

type ImagesByClass = dict[str, list[ImageLike]]


@dataclass
class IngestionResult:
    """batch: the new images, or None. identifiers: a path or description for each of its rows.

    cached_images: by content hash; empty for a vector. report: the findings on skipped files.
    catalog_classes: those whose new images all have a white background.
    """

    batch: LabeledFeatures | None = None
    identifiers: list[str] = field(default_factory=list)
    cached_images: dict[int, bytes] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    catalog_classes: list[str] = field(default_factory=list)


def list_images_by_class(
    classes: Mapping[str, ImagesLike],
    vector_width: int | None = None,
    known_names: Collection[str] = (),
) -> ImagesByClass:
    """Flatten each value of `classes` with `iterate_inputs`, and match the keys to `known_names`.

    A missing path is an error, since it is probably a typo.
    """
    images_by_class: ImagesByClass = {}
    exact_names = set(known_names)
    names = (name if name in exact_names else validate_class_name(name) for name in classes)
    for name, value in zip(match_class_names(names, known_names), classes.values(), strict=True):
        images = list(iterate_inputs(value, vector_width))
        if not images:
            raise DataError(f"There are no images for {name!r}. A class needs at least one.")
        for image in images:
            if isinstance(image, str | os.PathLike) and not os.path.lexists(image):
                raise DataError(f"There is no file or directory {Path(image)}.")
        images_by_class.setdefault(name, []).extend(images)
    if not images_by_class:
        raise DataError("There are no classes to train on.")
    return images_by_class


def _has_white_border(image: DecodedImage) -> bool:
    pixels = image.pixels
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return bool((border.min(1) >= 250).mean() > 0.5)


def ingest_images(
    classes: ImagesByClass,
    embedder: Embedder,
    state: State | None = None,
    *,
    move: bool = False,
    with_legacy_hashes: bool = False,
    decoded: dict[int, DecodedImage] | None = None,
    precomputed: Mapping[int, torch.Tensor] = {},
    verbose: bool = False,
) -> IngestionResult:
    """Extract the features of the images in `classes` that `state` does not store yet.

    With `move`, an image that is stored in another class counts as new. `decoded` and
    `precomputed` have earlier results, for `ImageSource` and `extract_features`.
    """
    result, names_by_hash = IngestionResult(), dict[int, str]()
    if state:
        names = map(state.prototypes.names.__getitem__, state.exemplars.labels.tolist())
        names_by_hash = dict(zip(state.exemplars.content_hashes.tolist(), names, strict=True))
        names_by_hash |= dict.fromkeys(state.negative_hashes, UNKNOWN_NAME)
    positions = ((name, i + 1) for name, images in classes.items() for i in range(len(images)))

    byte_count, has_plain_background = 0, dict[str, bool]()

    def select_sample(sample: Sample) -> bool:
        nonlocal byte_count
        name, number = next(positions)
        identifier = sample.path or f"image {number} of {name}"
        if sample.error:
            result.report.unreadable.append(UnreadableFile(identifier, sample.error))
            return False
        content_hash = sample.image.find_hash(names_by_hash)
        owner = names_by_hash.get(content_hash)
        if owner and (not move or owner == name or content_hash in result.cached_images):
            duplicate = Duplicate(identifier, name, owner, True, format_photo_id(content_hash))
            result.report.duplicates.append(duplicate)
            return False
        names_by_hash[content_hash] = name
        encode = encode_copy if byte_count < MAX_COPY_BYTES else encode_thumbnail
        result.cached_images[content_hash] = b"" if embedder.vector_width else encode(sample.image)
        byte_count += len(result.cached_images[content_hash])
        is_plain = not embedder.vector_width and _has_white_border(sample.image)
        has_plain_background[name] = has_plain_background.get(name, True) and is_plain
        result.identifiers.append(identifier)
        return True

    inputs = chain(*classes.values())
    source = ImageSource(inputs, with_legacy_hashes=with_legacy_hashes, take_from=decoded)
    count = sum(map(len, classes.values()))
    with track_progress("Images", count, verbose) as on_progress:
        batches = extract_features(
            embedder,
            source,
            training_views=True,
            select=select_sample,
            precomputed=precomputed,
            on_progress=on_progress,
        )
        features = torch.cat([batch.trunk_features for batch in batches])
    if len(result.report.unreadable) == count:
        raise DataError(f"No image can be read. {result.report.unreadable[0].error}")
    for name in sorted(set(classes) - set(names_by_hash.values())):
        note = f"{name!r} was skipped: its images are unreadable or in other classes."
        result.report.notes.append(note)
    result.catalog_classes = [name for name, is_plain in has_plain_background.items() if is_plain]
    if hashes := list(result.cached_images):
        indices = {
            name: i for i, name in enumerate(dict.fromkeys(map(names_by_hash.__getitem__, hashes)))
        }
        labels = torch.tensor([indices[names_by_hash[h]] for h in hashes], device=features.device)
        result.batch = LabeledFeatures(features, labels, tuple(indices), labels.new_tensor(hashes))
    return result
