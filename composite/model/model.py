"""The public interface of a trained model."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray

from composite.data import class_names
from composite.data.class_names import ClassPath, validate_class_name
from composite.data.directories import list_training_classes
from composite.data.images import ImagesLike
from composite.data.layout import read_layout
from composite.defaults import UNKNOWN_RATE
from composite.edits import commands, retraining
from composite.edits.descriptions import describe_change, describe_rename
from composite.edits.diagnostics import diagnose_state
from composite.edits.ingestion import (
    ImagesByClass,
    IngestionResult,
    ingest_images,
    list_images_by_class,
)
from composite.edits.names import (
    reject_case_variants,
    require_classes,
    resolve_rename,
    resolve_target,
)
from composite.edits.report import UNKNOWN_NAME, Diagnosis, Report
from composite.errors import DataError, ModelError, SettingsError
from composite.model.directory import create_unfinished_error
from composite.model.discovery import find_newest_model
from composite.model.photos import (
    MissingPhotoError,
    Photo,
    find_photos,
    find_photos_by_hash,
    list_photos,
    parse_photo_id,
)
from composite.model.prediction import Prediction, embed_images, iterate_predictions
from composite.model.purge import purge_images
from composite.runtime.device import detect_hardware
from composite.runtime.progress_events import StageCallback, subscribe_to_progress
from composite.settings.overrides import SettingsOverrides
from composite.state.finalization import ensure_detector
from composite.state.types import State
from composite.storage import repository
from composite.storage.history import HistoryEntry, Version
from composite.storage.image_cache import THUMBNAIL_SIDE, ImageCache, convert_to_thumbnail
from composite.storage.manifest import read_manifest
from composite.storage.run import Run

MAX_UNKNOWN_EXAMPLE_COUNT = 2000
"""Each query is compared with all of them."""
_MAX_THUMBNAIL_COUNT = 6


class Model:
    """A trained classifier, from `composite.train` or `composite.load`.

    An `images` argument is a path, a directory, bytes, a binary file, a PIL image, an array, a
    batch of arrays, or a list of these. With the backbone "identity", it is an (n, d) array.
    `report` is that of the latest edit or of `train`. Only `save`, `undo` and `redo` change the
    model on disk. An edit raises `ConflictError` if a class that it names has changed since its
    `expected_version`; `undo` and `redo` raise it after any change.
    """

    report: Report | None = None

    def __init__(self, run: Run, images: Mapping[int, bytes] | None = None) -> None:
        if run.state is None or not run.record.finished:
            raise create_unfinished_error(run.directory)
        run.state = ensure_detector(run.state)
        self.run, self._unsaved_images = run, dict(images or {})

    @property
    def directory(self) -> Path | None:
        """Where the model was loaded from or last saved."""
        return self.run.directory

    @property
    def state(self) -> State:
        assert self.run.state  # checked by `__init__`
        return self.run.state

    @property
    def classes(self) -> list[str]:
        return list(self.state.prototypes.names)

    @property
    def counts(self) -> dict[str, int]:
        """The number of training images of each class."""
        return self.state.prototypes.get_counts()

    @property
    def class_paths(self) -> dict[str, ClassPath]:
        """The nested directories from which each class came, or () if there were none."""
        return dict.fromkeys(self.classes, ()) | self.run.record.class_paths

    @property
    def index(self) -> faiss.Index:
        """The faiss index of the prototypes. Its ids are indices into `classes`."""
        return self.state.classifier.index

    @property
    def image_size(self) -> int:
        return self.state.embedder.image_size

    @property
    def can_undo(self) -> bool:
        return bool(self.directory and self.run.get_history().undo_count)

    @property
    def can_redo(self) -> bool:
        return self.run.get_history().redo_count > 0

    @property
    def can_retrain(self) -> bool:
        return retraining.can_retrain(self.state, self.run.record)

    @property
    def version(self) -> str:
        """An opaque value that changes with every edit, undo and redo."""
        return self.run.get_history().token

    @property
    def image_cache(self) -> ImageCache:
        return ImageCache(self.run.record.model_id)

    def embed(self, images: ImagesLike) -> NDArray[np.float32]:
        """Return the (n, index.d) queries of `images`, for `index`."""
        return embed_images(self.state.classifier, images)

    def predict(
        self, images: ImagesLike, top_k: int = 5, unknown_rate: float = UNKNOWN_RATE
    ) -> list[Prediction]:
        """Return a prediction with `top_k` matches for each of `images`, in order.

        The label is None, for unknown, with a false rejection rate of about `unknown_rate`.
        """
        return list(self.predict_each(images, top_k, unknown_rate))

    def predict_each(
        self, images: ImagesLike, top_k: int = 5, unknown_rate: float = UNKNOWN_RATE
    ) -> Iterator[Prediction]:
        """Yield the results of `predict`, with one batch in memory."""
        return iterate_predictions(self.state.classifier, images, top_k, unknown_rate)

    def add(
        self,
        name: str | os.PathLike[str] | Mapping[str, ImagesLike],
        images: ImagesLike | None = None,
        *,
        move: bool = False,
        case_sensitive: bool = False,
        expected_version: str | None = None,
        verbose: bool = False,
    ) -> Report:
        """Add or extend classes: add(name, images), add({name: images}) or add(data set path).

        An image that is stored in another class is skipped, or with `move` changes its class.
        A new name that differs from a class only by case is an error, unless `case_sensitive`.
        """
        self._require_version(expected_version, ())
        state, notes, origins = self.state, list[str](), dict[str, ClassPath]()
        inputs: Mapping[str, ImagesLike]
        if images is not None:
            inputs = {name if isinstance(name, str) else validate_class_name(name): images}
        elif isinstance(name, Mapping):
            inputs = name
        else:
            layout = read_layout(Path(name))
            listing = list_training_classes(layout, self.class_paths)
            inputs, notes = listing.files, layout.notes + listing.describe_merges(self.class_paths)
            origins = class_names.compute_origins(listing.class_paths)
        classes = list_images_by_class(inputs, state.embedder.vector_width, self.classes)
        self.run.get_history().require_unchanged(expected_version, classes)
        if not case_sensitive:
            reject_case_variants(classes, self.classes)
        ingestion = self._ingest_images(classes, move, verbose)
        ingestion.report.notes[:0] = notes
        self.report = ingestion.report
        if ingestion.batch:
            if move:
                moved = find_photos_by_hash(state, ingestion.cached_images.keys())
                names = {photo.label or UNKNOWN_NAME for photo in moved}
                self.run.get_history().require_unchanged(expected_version, names)
            self.report = self._apply_edit("add", commands.AddSamples(ingestion), origins)
            self.report.notes.extend(
                retraining.describe_retraining_benefit(self.state, self.run.record)
            )
        self._unsaved_images |= ingestion.cached_images
        return self.report

    def add_unknown(
        self, images: ImagesLike, *, expected_version: str | None = None, verbose: bool = False
    ) -> Report:
        """Store `images` as examples of what to reject. They form no class."""
        self._require_version(expected_version, ())
        state = self.state
        classes = list_images_by_class({UNKNOWN_NAME: images}, state.embedder.vector_width)
        if len(state.negative_hashes) + len(classes[UNKNOWN_NAME]) > MAX_UNKNOWN_EXAMPLE_COUNT:
            raise DataError(
                f'A model can have {MAX_UNKNOWN_EXAMPLE_COUNT:,} examples of "unknown", and this '
                f"one has {len(state.negative_hashes):,}. Give fewer images."
            )
        ingestion = self._ingest_images(classes, False, verbose)
        self.report = ingestion.report
        if ingestion.batch:
            self.report = self._apply_edit("add", commands.AddNegatives(ingestion))
        self._unsaved_images |= ingestion.cached_images
        return self.report

    def retrain(
        self,
        backbone: str | None = None,
        dataset: str | os.PathLike[str] | None = None,
        *,
        settings: SettingsOverrides | None = None,
        on_progress: StageCallback | None = None,
        expected_version: str | None = None,
        verbose: bool = False,
    ) -> Report:
        """Train afresh on all of the model's images, from the pretrained weights or `backbone`.

        The images are the originals under `dataset`, or else the copies in the user's cache.
        `on_progress` receives the title of a stage, and its completed fraction.
        """
        self._require_version(expected_version, ())
        self._write_images()
        arguments = backbone, Path(dataset) if dataset else None, settings, verbose
        with subscribe_to_progress(on_progress):
            result = retraining.retrain_state(self.state, self.run.record, *arguments)
        self.run.state, self.run.record, self.report, self._unsaved_images = result
        backbone = result.record.settings.network.backbone
        self.run.record_change(Version("retrain", f"Retrained on {backbone}"))
        return result.report

    def remove(self, *names: str, expected_version: str | None = None) -> None:
        """Remove the classes `names` and their images."""
        self._require_version(expected_version, names)
        if names:
            edit = commands.RemoveClasses(set(require_classes(names, self.classes)))
            self.report = self._apply_edit("remove", edit)

    def remove_photos(self, images: ImagesLike, *, expected_version: str | None = None) -> int:
        """Remove `images` or photo IDs, and any class that they leave empty. Return the count."""
        if photos := self._find_photos(images, expected_version):
            edit = commands.RemoveSamples([photo.content_hash for photo in photos])
            self.report = self._apply_edit("remove", edit)
        return len(photos)

    def relabel(
        self,
        photos: ImagesLike,
        to: str,
        *,
        case_sensitive: bool = False,
        expected_version: str | None = None,
    ) -> Report:
        """Move stored `photos`, given as images or IDs, to the class `to`, which may be new.

        A class that they leave empty is removed.
        """
        self._require_version(expected_version, [to])
        to = resolve_target(to, self.classes, case_sensitive)
        if not (stored := self._find_photos(photos, expected_version)):
            raise DataError(f"There are no images to move to {to!r}.")
        if negative := next((photo for photo in stored if photo.label is None), None):
            raise DataError(
                f'The image {negative.id} is an example of "unknown", so nothing was changed. '
                "Remove it, and add its file to the class."
            )
        hashes = [photo.content_hash for photo in stored if photo.label != to]
        edit = commands.RelabelSamples(hashes, to)
        self.report = self._apply_edit("relabel", edit) if hashes else Report()
        return self.report

    def merge(
        self,
        names: str | Iterable[str],
        into: str,
        *,
        case_sensitive: bool = False,
        expected_version: str | None = None,
    ) -> Report:
        """Move all images of the classes `names` to the class `into`, which may be new."""
        names = [names] if isinstance(names, str) else list(names)
        self._require_version(expected_version, [*names, into])
        sources = dict.fromkeys(require_classes(names, self.classes))
        into = resolve_target(into, self.classes, case_sensitive, replaced_names=sources)
        if not (names := [name for name in sources if name != into]):
            raise SettingsError(f"Give at least one other class to merge into {into!r}.")
        self.report = self._apply_edit("merge", commands.MergeClasses(names, into))
        return self.report

    def rename(self, old: str, new: str, *, expected_version: str | None = None) -> None:
        self._require_version(expected_version, [old, new])
        old, new = resolve_rename(old, new, self.classes)
        if new != old:
            self._apply_edit("rename", commands.RenameClass(old, new))

    def history(self) -> list[HistoryEntry]:
        """Return the versions, oldest first. Each save is one, and so are the unsaved edits."""
        return self.run.get_history().list_entries()

    def undo(self, steps: int = 1, *, expected_version: str | None = None) -> None:
        """Revert `steps` changes, on disk too. Unsaved edits are saved first, as one change."""
        self._restore_version(steps, expected_version, forward=False)

    def redo(self, steps: int = 1, *, expected_version: str | None = None) -> None:
        """Reapply `steps` changes that were undone, on disk too."""
        self._restore_version(steps, expected_version, forward=True)

    def save(
        self, folder: str | os.PathLike[str] | None = None, *, purge: bool = False
    ) -> list[Path]:
        """Write to the model's directory, or to a new or empty `folder` that then replaces it.

        `purge` deletes all other versions, and the thumbnails of removed images. The result
        then lists the other copies of the model whose thumbnails of such images were left.
        """
        self.run.save(Path(folder) if folder else None, purge=purge)
        assert self.directory
        self._write_images()
        self.image_cache.register_path("copies", self.directory)
        hashes, self._unsaved_images = set(self._list_stored_hashes()), {}
        return purge_images(self.directory, self.run.record.model_id, hashes) if purge else []

    def list_photos(self, class_name: str | None = None) -> list[Photo]:
        """Return the stored images of a class; by default all, and the examples of "unknown"."""
        if class_name is not None:
            (class_name,) = require_classes([class_name], self.classes)
        return list_photos(self.state, class_name)

    def read_thumbnail(self, photo_id: str, side: int = THUMBNAIL_SIDE) -> bytes | None:
        """Return the stored image `photo_id` as a JPEG, or None if it is not in the cache.

        Its longer side is `side` pixels, or 128 if the cache has only a thumbnail.
        """
        content_hash = parse_photo_id(photo_id)
        if content_hash is None or not find_photos_by_hash(self.state, {content_hash}):
            raise MissingPhotoError(f"The model has no image with the ID {photo_id!r}.")
        if unsaved := self._unsaved_images.get(content_hash):
            return convert_to_thumbnail(unsaved, side)
        return self.image_cache.read_thumbnail(content_hash, side)

    def photos_of(self, name: str) -> list[bytes]:
        """Return the cached JPEG thumbnails of the first images of the class `name`."""
        photos = self.list_photos(name)[:_MAX_THUMBNAIL_COUNT]
        return list(filter(None, (self.read_thumbnail(photo.id) for photo in photos)))

    def diagnose(self) -> Diagnosis:
        """Cross-validate, to find mislabeled images, confused classes and weak classes."""
        return diagnose_state(self.state)

    def _ingest_images(self, classes: ImagesByClass, move: bool, verbose: bool) -> IngestionResult:
        state, is_legacy = self.state, self.run.record.has_legacy_hashes
        return ingest_images(
            classes, state.embedder, state, move=move, with_legacy_hashes=is_legacy, verbose=verbose
        )

    def _list_stored_hashes(self) -> list[int]:
        return self.state.exemplars.content_hashes.tolist() + self.state.negative_hashes

    def _write_images(self) -> None:
        hashes = set(self._list_stored_hashes())
        self.image_cache.write_images(
            {h: i for h, i in self._unsaved_images.items() if h in hashes}
        )

    def _require_version(self, expected_version: str | None, names: Iterable[str]) -> None:
        """Load any newer version, and raise `ConflictError` if it changed one of `names`.

        `save` then checks under the lock that the version is still that one.
        """
        if expected_version is None:
            return
        run, directory = self.run, self.directory
        if (
            directory
            and not run.unsaved_changes
            and read_manifest(directory).checksum != run.checksum
        ):
            self._reload(directory)
        self.run.get_history().require_unchanged(expected_version, map(validate_class_name, names))

    def _reload(self, directory: Path) -> None:
        self.run = Model(Run.load(directory, self.state.embedder.hardware)).run
        self.report, self._unsaved_images = None, {}

    def _restore_version(self, steps: int, expected_version: str | None, forward: bool) -> None:
        if not (directory := self.directory):
            raise ModelError("This model has no directory yet, and so no history. Save it first.")
        if self.run.unsaved_changes:
            history = self.run.get_history()
            history.require_unchanged(expected_version)
            history.move_index(steps, forward=forward, subject=directory)  # fails before the save
            self.save()
            steps -= self.version != history.token  # edits that cancel out are not saved
            if not steps:
                return
            expected_version = self.version
        restore = repository.reapply_version if forward else repository.revert_version
        restore(directory, steps, expected_version)
        self._reload(directory)

    def _find_photos(self, photos: ImagesLike, expected_version: str | None) -> list[Photo]:
        self._require_version(expected_version, ())
        try:
            found = find_photos(self.state, photos, self.run.record.has_legacy_hashes)
        except MissingPhotoError:  # a later change may have removed it
            self.run.get_history().require_unchanged(expected_version)
            raise
        names = {photo.label or UNKNOWN_NAME for photo in found}
        self.run.get_history().require_unchanged(expected_version, names)
        return found

    def _apply_edit(
        self, action: str, edit: commands.Edit, origins: Mapping[str, ClassPath] = {}
    ) -> Report:
        """`origins` has the class paths of the classes that `edit` may create."""
        self.run.state, report = commands.apply_edit(self.state, edit, self.run.record.settings)
        self.run.earlier_classifiers = []
        paths = self.run.record.class_paths | {n: origins[n] for n in report.added if n in origins}
        class_paths = {name: paths[name] for name in self.classes if name in paths}
        self.run.update_record(edited=True, class_paths=class_paths)
        if isinstance(edit, commands.RenameClass):
            self.run.record_change(describe_rename(edit.old_name, edit.new_name))
        else:
            self.run.record_change(describe_change(action, report))
        return report


def load(folder: str | os.PathLike[str] | None = None) -> Model:
    """Load the model in `folder`; by default, the newest finished one under runs/."""
    directory = Path(folder) if folder else find_newest_model()
    model = Model(Run.load(directory, detect_hardware()))
    model.image_cache.register_path("copies", directory)
    return model


def undo(folder: str | os.PathLike[str], steps: int = 1) -> Model:
    """Revert the last `steps` saved changes to the model in `folder`, and load the result."""
    repository.revert_version(Path(folder), steps)
    return load(folder)


def redo(folder: str | os.PathLike[str], steps: int = 1) -> Model:
    """Reapply `steps` changes that were undone in `folder`, and load the result."""
    repository.reapply_version(Path(folder), steps)
    return load(folder)
