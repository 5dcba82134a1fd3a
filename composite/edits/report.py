"""The report of `train` and of an edit. The field names are JSON keys."""

from dataclasses import dataclass, field
from typing import Literal

UNKNOWN_NAME = "(unknown)"
"""Stands for the class of an example of "unknown", in reports."""


def format_photo_id(content_hash: int) -> str:
    return f"{content_hash:016x}"


@dataclass(frozen=True)
class UpdateDecision:
    """Whether the new-knowledge network's update was `kept`, and the `reason`.

    Of `photos` held-out images, `right_without` and `right_with` the update were correct.
    """

    kept: bool
    reason: str
    photos: int = 0
    right_without: int = 0
    right_with: int = 0


@dataclass(frozen=True)
class UnreadableFile:
    path: str
    error: str


@dataclass(frozen=True)
class Duplicate:
    """An image of class `label` with a duplicate in `found_in`. An exact one is `skipped`.

    `id` is the photo ID of the image.
    """

    photo: str
    label: str
    found_in: str
    skipped: bool
    id: str


@dataclass(frozen=True)
class MislabeledSample:
    """An outlier of class `label`. `looks_like` is a much nearer class, if there is one.

    `id` is the photo ID of the image.
    """

    photo: str
    label: str
    looks_like: str | None
    id: str


@dataclass(frozen=True)
class ConfusedClassPair:
    """`mistaken` of the `photos` images of class `label` were classified as `taken_for`."""

    label: str
    taken_for: str
    mistaken: int
    photos: int


@dataclass(frozen=True)
class AccuracyChange:
    """Percent accuracy on `photos` images of old classes, and the correct ones `lost` by class."""

    photos: int
    before: float
    after: float
    lost: dict[str, int]


@dataclass(frozen=True)
class Report:
    """`added` and `topped_up` count the new images of new and of old classes.

    `removed` counts the images that left each class, and `removed_classes` lists those now gone.
    `unknown_examples` is the change in the number of examples of "unknown".
    """

    added: dict[str, int] = field(default_factory=dict)
    topped_up: dict[str, int] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    removed_classes: list[str] = field(default_factory=list)
    unknown_examples: int = 0
    update: UpdateDecision | None = None
    unreadable: list[UnreadableFile] = field(default_factory=list)
    duplicates: list[Duplicate] = field(default_factory=list)
    mislabelled: list[MislabeledSample] = field(default_factory=list)
    look_alikes: list[ConfusedClassPair] = field(default_factory=list)
    old_classes: AccuracyChange | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class WeakClass:
    """The class `label`, of `photos` images, needs more of them."""

    label: str
    photos: int
    reason: Literal["one_image", "one_scene"]


@dataclass(frozen=True)
class Diagnosis:
    """The findings on a whole model. The `photo` of a mislabeled image is its ID."""

    mislabelled: list[MislabeledSample]
    look_alikes: list[ConfusedClassPair]
    weak_classes: list[WeakClass]
