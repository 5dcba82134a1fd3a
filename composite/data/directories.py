"""The classes of a layout, for training, evaluation or session lists."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from composite.data.class_names import (
    ClassPath,
    assign_class_names,
    compute_origins,
    find_case_variant,
    normalize_class_name,
)
from composite.data.collection import Collection
from composite.data.decoder import ImageRegion
from composite.data.directory_names import get_split, is_image_container
from composite.data.label_files import LabeledImage
from composite.data.layout import Layout
from composite.data.text import normalize_path
from composite.errors import DataError


@dataclass(frozen=True)
class ClassListing:
    """The `files` and the `class_paths` of the classes of one `split`, by class name."""

    split: str
    location: Path
    files: dict[str, list[Path | ImageRegion]]
    class_paths: dict[str, ClassPath]

    def describe_merges(self, known_paths: Mapping[str, ClassPath]) -> list[str]:
        """Describe each nested directory that extends a class whose origin is not recorded."""
        return [
            f"{'/'.join(path)} extends the class {name!r}, which matches it by name only."
            for name, path in compute_origins(self.class_paths).items()
            if known_paths.get(name) == () and "/" not in name
        ]


def list_training_classes(
    layout: Layout, known_paths: Mapping[str, ClassPath] | None = None
) -> ClassListing:
    """List the training split, or else the validation split.

    `known_paths` is None for a new model. Otherwise a directory without subdirectories is a class.
    """
    if not (split := layout.select_split("train", "val")):
        location = layout.locations.get("test", layout.root)
        raise DataError(f"{layout.root} has no training images, and {location} is not trained on.")
    listing = list_classes(layout, split, known_paths, strict=True)
    if known_paths is None and layout.is_class_first and len(listing.files) == 1:
        raise _create_no_classes_error(layout)  # the only class is the directory of the data set
    if len(layout.splits) > 1:
        layout.notes.insert(0, f"Only the split {split} of {layout.root} is used for training.")
    return listing


def list_evaluation_classes(
    layout: Layout, split: str, known_paths: Mapping[str, ClassPath]
) -> ClassListing:
    """List `split`, to be scored by a model whose classes came from `known_paths`."""
    listing = list_classes(layout, split, known_paths)
    if pair := find_case_variant(listing.files, known_paths):
        raise DataError(
            f"{pair[0]!r} in {listing.location} differs from the class {pair[1]!r} only by case. "
            f"Rename it to {pair[1]!r}, or to a clearly different name if it is another class."
        )
    return listing


def list_classes(
    layout: Layout, split: str, known_paths: Mapping[str, ClassPath] | None, *, strict: bool = False
) -> ClassListing:
    """List the classes of `split`. The other arguments are those of `assign_class_names`."""
    entries, root = layout.splits[split], layout.root.resolve()
    is_flat = not (
        layout.locations or len(layout.splits) > 1 or any(entry.class_path for entry in entries)
    )
    if is_flat and known_paths is not None:
        name, root = normalize_class_name(root.name), root.parent
        if strict and name not in known_paths and (get_split(name) or is_image_container(name)):
            raise DataError(
                f"{layout.root} has no class directories, and its name is not that of a class. "
                "Give the class of its images as --name, or give a label file."
            )
        entries = [LabeledImage(entry.image, (name,), None) for entry in entries]
    _require_labels(layout, entries)
    files: dict[ClassPath, list[Path | ImageRegion]] = {}
    for entry in entries:
        files.setdefault(entry.class_path, []).append(entry.image)
    if layout.has_label_file:  # a label is a complete name
        known_paths = dict.fromkeys((name for name in known_paths or () if "/" not in name), ())
    names = assign_class_names(list(files), known_paths or {}, root.name, strict=strict)
    files_by_name: dict[str, list[Path | ImageRegion]] = {}
    for name, images in zip(names, files.values(), strict=True):
        files_by_name.setdefault(name, []).extend(images)
    location = layout.locations.get(split, layout.root)
    return ClassListing(split, location, files_by_name, dict(zip(names, files, strict=True)))


def describe_layout(layout: Layout) -> list[str]:
    """Return one line per split, with its image count, class count and class sizes."""
    lines = []
    for split in filter(layout.splits.__contains__, ("train", "val", "test")):
        sizes = Counter(entry.class_path for entry in layout.splits[split])
        location = layout.locations.get(split, layout.root)
        lines.append(f"Read {split} from {location}: {describe_class_sizes(list(sizes.values()))}")
    return lines


def describe_class_sizes(sizes: list[int]) -> str:
    size_range = str(min(sizes)) if min(sizes) == max(sizes) else f"{min(sizes)} to {max(sizes)}"
    classes = f"{len(sizes):,} class{'es' * (len(sizes) != 1)}"
    return f"{sum(sizes):,} image{'s' * (sum(sizes) != 1)} in {classes}, {size_range} per class"


def collect_layout(layout: Layout) -> tuple[Collection, list[str]]:
    """List the images of all splits for session lists, and the split of each."""
    for images in layout.splits.values():
        _require_labels(layout, images)
    if not layout.splits:
        raise DataError(f"No image in {layout.root} has a label.")
    root = layout.root.parent if layout.root.is_file() else layout.root
    rows = [
        (normalize_path(os.path.relpath(str(entry.image), root)), entry, split)
        for split, images in layout.splits.items()
        for entry in images
    ]
    names, entries, splits = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    canonical_paths = _match_class_paths(layout)
    indices = {path: index for index, path in enumerate(sorted(set(canonical_paths.values())))}
    labels = torch.tensor([indices[canonical_paths[entry.class_path]] for entry in entries])
    classes = tuple(assign_class_names(list(indices), {}))
    return Collection(tuple(e.image for e in entries), labels, classes, names), list(splits)


def _match_class_paths(layout: Layout) -> dict[ClassPath, ClassPath]:
    """Map each class path to the training path that ends in it, as cat to trainval/cat."""
    paths_by_suffix: dict[ClassPath, set[ClassPath]] = {}
    for path in (training_paths := {e.class_path for e in layout.splits.get("train", ())}):
        for start in range(len(path)):
            paths_by_suffix.setdefault(path[start:], set()).add(path)
    matches = {suffix: paths.pop() for suffix, paths in paths_by_suffix.items() if len(paths) == 1}
    all_paths = {entry.class_path for entries in layout.splits.values() for entry in entries}
    return {path: path if path in training_paths else matches.get(path, path) for path in all_paths}


def _require_labels(layout: Layout, entries: list[LabeledImage]) -> None:
    if not any(entry.class_path for entry in entries):
        raise _create_no_classes_error(layout)
    if unlabeled := next((entry.image for entry in entries if not entry.class_path), None):
        raise DataError(
            f"{unlabeled} is in no class directory. Move it into one, or out of {layout.root}."
        )


def _create_no_classes_error(layout: Layout) -> DataError:
    location = layout.locations.get("train", layout.root)
    tables = sorted({*layout.root.glob("*.csv"), *location.glob("*.csv")})
    tables = [path for path in tables if get_split(path.stem) in (None, "train")]
    return DataError(
        f"{location} has no class directories. Put each class's images in its own, or give a "
        f"label file such as {tables[0] if tables else 'labels.csv'} instead. Names such as "
        "train, images and batch-1 are not classes."
    )
