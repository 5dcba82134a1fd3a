"""The division of a directory or a label file into training and test images."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from composite.data.collection import Collection
from composite.data.directories import collect_layout
from composite.data.duplicates import THUMBNAIL_SIZE, find_copy_groups
from composite.data.layout import Layout
from composite.data.pixel_store import store_pixels
from composite.data.sources import ImageSource
from composite.errors import DataError
from composite.runtime import rng

DEFAULT_TEST_SHARE, DEFAULT_BASE_SHARE, DEFAULT_WAYS, DEFAULT_SHOTS = 0.2, 0.6, 5, 5


def partition_images(
    layout: Layout, test_share: float, seed: int
) -> tuple[Collection, Tensor, Tensor]:
    """Return the n images, and (n,) masks of the training and test ones. Adds to `layout.notes`."""
    images, splits = collect_layout(layout)
    if not (training_split := layout.select_split("train", "val")):
        raise DataError(f"{layout.root} has only test images, which are not trained on.")
    groups, class_count = _find_copy_groups(images), len(images.classes)
    class_rows = images.labels.argsort(stable=True).split(images.labels.bincount().tolist())
    test_split = layout.select_split("test", "val")
    val_labels = images.labels[torch.tensor([name == "val" for name in splits])]
    if test_split == "val" and len(val_labels.unique()) < class_count:
        test_split = None
        layout.notes.append("The split val lacks some classes, so it is pooled with train.")
    if test_split not in (None, training_split):
        is_train = torch.tensor([name == training_split for name in splits])
        is_test = torch.tensor([name == test_split for name in splits])
        is_copy = is_test & torch.isin(groups, groups[is_train])
        is_test &= ~is_copy
        copy_note = "test images are copies of training images"
        layout.notes.append(f"The training split is {training_split}, the test split {test_split}.")
    else:
        is_test = _sample_test_images(groups, class_rows, test_share, seed)
        is_train = ~torch.isin(groups, groups[is_test])
        is_copy = ~is_test & ~is_train
        copy_note = "images are copies of test images of another class"
    if is_copy.any():
        layout.notes.append(f"{int(is_copy.sum())} {copy_note}, and are left out.")
    for name, rows in zip(images.classes, class_rows, strict=True):
        if not (is_train[rows].any() and is_test[rows].any()):
            raise DataError(f"{name!r} needs both training and test images that are not copies.")
    return images, is_train, is_test


def _sample_test_images(
    groups: Tensor, class_rows: tuple[Tensor, ...], test_share: float, seed: int
) -> Tensor:
    """Return an (n,) mask of the fraction `test_share` of the copy `groups` of each class."""
    is_test = torch.zeros(len(groups), dtype=torch.bool)
    for label, rows in enumerate(class_rows):
        generator, distinct = rng.create_generator(seed, rng.TEST, label), groups[rows].unique()
        count = max(round(test_share * len(distinct)), 1)
        is_test[rows] = torch.isin(groups[rows], rng.sample_rows(distinct, count, generator))
    return is_test


def _find_copy_groups(images: Collection) -> Tensor:
    """Return an (n,) group index that copies share. An unreadable file is in a group of its own."""
    is_unreadable, shape = list[bool](), (THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)

    def iterate_thumbnails() -> Iterator[NDArray[np.uint8]]:
        for sample in ImageSource(images.images, "fast").iterate_samples(THUMBNAIL_SIZE):
            is_unreadable.append(bool(sample.error))
            yield np.zeros(shape, np.uint8) if sample.error else sample.image.pixels

    count = len(images.labels)
    (groups,) = find_copy_groups(store_pixels(iterate_thumbnails(), count, THUMBNAIL_SIZE))
    return torch.where(torch.tensor(is_unreadable), count + torch.arange(count), groups)
