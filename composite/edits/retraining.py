"""Training afresh on all of a model's images, from the pretrained weights."""

import os
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from composite.data.decoder import ImageLike
from composite.data.images import iterate_images
from composite.data.layout import read_layout
from composite.data.sources import ImageSource
from composite.edits.commands import AddNegatives, apply_edit
from composite.edits.ingestion import ImagesByClass, ingest_images
from composite.edits.report import UNKNOWN_NAME, Report
from composite.edits.training import derive_recorded_settings, train_on_images
from composite.errors import DataError, ModelError
from composite.runtime.progress import track_progress
from composite.settings.overrides import SettingsOverrides, collect_overrides, merge_settings
from composite.settings.schema import SELECTED_SPACE_KEYS, Settings
from composite.state.types import State
from composite.storage.image_cache import ImageCache
from composite.storage.record import Record, get_package_versions
from composite.trainers.fine_tuning import has_enough_images, replace_tail
from composite.trainers.pretrained import load_pretrained_embedder
from composite.trainers.resolver import require_photo_settings, resolve_settings

_MAX_LISTED_CLASS_COUNT = 20
_MIN_GROWTH = 1.5  # of the images that could be trained on, over those that were


class RetrainingResult(NamedTuple):
    """`cached_images` has those that are not in the cache yet, by content hash."""

    state: State
    record: Record
    report: Report
    cached_images: dict[int, bytes]


def can_retrain(state: State, record: Record) -> bool:
    return not record.dataset and record.settings.network.is_timm and bool(state.prototypes.names)


def retrain_state(
    state: State,
    record: Record,
    backbone: str | None,
    dataset: Path | None,
    overrides: SettingsOverrides | None,
    verbose: bool,
) -> RetrainingResult:
    """Train on the images of `state`. The other arguments are those of `Model.retrain`."""
    if not can_retrain(state, record):
        raise ModelError("Only a model that was trained on photos, and has some, can retrain.")
    start_time, cache = perf_counter(), ImageCache(record.model_id)
    settings = _resolve_settings(record, backbone, overrides)
    classes, negatives = _find_images(state, cache, dataset, record.has_legacy_hashes, verbose)
    if backbone or settings.network != record.settings.network:
        embedder = load_pretrained_embedder(settings, state.embedder.hardware)
    else:
        embedder = replace_tail(state.embedder, None, settings)
    state, report, images = train_on_images(classes, embedder, settings, verbose)
    if negatives:
        ingestion = ingest_images({UNKNOWN_NAME: negatives}, state.embedder, verbose=verbose)
        state = apply_edit(state, AddNegatives(ingestion), settings)[0]
        images |= ingestion.cached_images
    files = set(chain(*classes.values(), negatives))
    images = {h: image for h, image in images.items() if cache.get_copy_path(h) not in files}
    changes = {
        "settings": derive_recorded_settings(settings, state),
        "has_legacy_hashes": False,
        "hardware": str(embedder.hardware),
        "packages": get_package_versions(),
        "seconds": perf_counter() - start_time,
    }
    return RetrainingResult(state, record.model_copy(update=changes), report, images)


def _resolve_settings(
    record: Record, backbone: str | None, overrides: SettingsOverrides | None
) -> Settings:
    """Return the model's settings, with the choices of cross-validation reverted.

    A model from before fine-tuning existed gets the current defaults for it. `image_size` cannot
    change, because the content hashes depend on it.
    """
    size = {"image_size": record.settings.image_size}
    recipe = resolve_settings(os.curdir, *collect_overrides(backbone=backbone, settings=size))
    changes: dict[str, object] = {}
    if backbone:
        changes["network"] = recipe.network.model_dump(include={"backbone", "weights"})
    if record.has_legacy_hashes:
        changes["base.tuning"] = recipe.base.tuning.model_dump()
        changes["space.calibration_floor"] = recipe.space.calibration_floor
    if record.has_legacy_hashes or record.settings.space.select:
        changes["space"] = recipe.space.model_dump(include={*SELECTED_SPACE_KEYS, "select"})
    initial = merge_settings(record.settings, changes)
    settings = resolve_settings(os.curdir, overrides or {}, size, initial=initial)
    require_photo_settings(settings)
    return settings


def _find_images(
    state: State, cache: ImageCache, dataset: Path | None, has_legacy_hashes: bool, verbose: bool
) -> tuple[ImagesByClass, list[ImageLike]]:
    """Return a file for each image of each class, and for each example of "unknown".

    A file is the original under `dataset`, or else the copy in `cache`.
    """
    hashes, negative_hashes = state.exemplars.content_hashes.tolist(), state.negative_hashes
    expected, files = {*hashes, *negative_hashes}, dict[int, ImageLike]()

    def match_files(candidates: Iterable[ImageLike], with_legacy_hashes: bool) -> None:
        candidates = list(candidates)
        source = ImageSource(candidates, with_legacy_hashes=with_legacy_hashes)
        samples = source.iterate_samples(state.embedder.image_size)
        with track_progress("Matching", len(candidates), verbose and bool(candidates)) as advance:
            for file, sample in zip(candidates, samples, strict=True):
                if not sample.error:
                    files.setdefault(sample.image.find_hash(expected), file)
                advance(1)

    if dataset:
        match_files(_list_candidates(dataset), has_legacy_hashes)
    copies = map(cache.get_copy_path, expected - files.keys())
    match_files((path for path in copies if path.is_file()), with_legacy_hashes=False)
    names = [state.prototypes.names[label] for label in state.exemplars.labels.tolist()]
    owners = zip(
        [*names, *[UNKNOWN_NAME] * len(negative_hashes)], hashes + negative_hashes, strict=True
    )
    if missing := Counter(name for name, content_hash in owners if content_hash not in files):
        listed = [f"{name} ({n})" for name, n in missing.most_common(_MAX_LISTED_CLASS_COUNT)]
        raise DataError(
            f"{missing.total()} images are not in {cache.directory}"
            f"{f' or {dataset}' * bool(dataset)}, so nothing was changed. They belong to "
            f"{', '.join(listed)}{', ...' * (len(missing) > len(listed))}. Give a directory with "
            "the original files as --dataset."
        )
    classes: ImagesByClass = {name: [] for name in state.prototypes.names}
    for name, content_hash in zip(names, hashes, strict=True):
        classes[name].append(files[content_hash])
    return classes, [files[content_hash] for content_hash in negative_hashes]


def describe_retraining_benefit(state: State, record: Record) -> list[str]:
    """Return a note if `retrain` would fine-tune on substantially more images than `state` did."""
    tuning, tail, labels = record.settings.base.tuning, state.embedder.tail, state.exemplars.labels
    tuning = tuning.replace(blocks=1) if record.has_legacy_hashes else tuning
    if not (can_retrain(state, record) and has_enough_images(labels, tuning)):
        return []
    trained_count = len(tail.trained_hashes) if tail else 0
    is_saturated = tuning.epochs * trained_count >= tuning.max_steps * tuning.batch_size
    if is_saturated or 0.8 * len(labels) < _MIN_GROWTH * trained_count:
        return []
    return [
        f"The backbone was fine-tuned on {trained_count} of these {len(labels)} images. "
        "`composite retrain` uses the others too, which usually raises the accuracy."
    ]


def _list_candidates(dataset: Path) -> Iterable[ImageLike]:
    """A directory can have any layout, because images are matched by content."""
    if dataset.is_dir():
        return iterate_images(dataset)
    return (entry.image for entries in read_layout(dataset).splits.values() for entry in entries)
