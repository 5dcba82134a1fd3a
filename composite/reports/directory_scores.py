"""A model's metrics on a directory, and the page of its mistakes. Field names are JSON keys."""

import re
from collections.abc import Container
from dataclasses import astuple, dataclass
from pathlib import Path

from composite.reports.pages import encode_data_url, render_page
from composite.runtime.files import write_file_atomically

_IMAGE_TAG = re.compile(rb'<img (?:data-stored="(\w*)-(\d+)" )?src="([^"]*)"[^>]*>')


@dataclass(frozen=True)
class ClassScore:
    """In percent. `accuracy` is None for an unknown class; `turned_away` is the rejection rate."""

    photos: int
    accuracy: float | None
    turned_away: float


@dataclass(frozen=True)
class Confusion:
    label: str
    taken_for: str
    photos: int


@dataclass(frozen=True)
class OperatingPoint:
    """The two error rates, in percent, at one value of `unknown_rate`."""

    unknown_rate: float
    false_rejection_rate: float
    false_acceptance_rate: float


@dataclass(frozen=True)
class DirectoryScores:
    """Rates are in percent, or None if there is no image to measure one on.

    accuracy: top-1 on the `photos` images of known classes, without rejection.
    known_turned_away: the false rejection rate. unknown_named: the false acceptance rate, on the
    `unknown_photos` images of other classes. already_learned: the count of training images.
    auroc, operating_points: of known against unknown images, if there are both.
    """

    folder: str
    photos: int
    accuracy: float | None
    known_turned_away: float | None
    unknown_photos: int
    unknown_named: float | None
    auroc: float | None
    operating_points: list[OperatingPoint]
    already_learned: int
    per_class: dict[str, ClassScore]
    confusions: list[Confusion]
    unreadable: list[dict[str, str]]
    notes: list[str]


@dataclass(frozen=True)
class Thumbnail:
    """`stored_hash` is the image's content hash if the model stores it."""

    jpeg: bytes
    stored_hash: int | None


@dataclass(frozen=True)
class Mistake:
    """`nearest` maps both labels to the thumbnail of that class's nearest stored image."""

    path: str
    label: str
    predicted_label: str
    score: float
    thumbnail: Thumbnail
    nearest: dict[str, Thumbnail | None]


def write_mistakes_page(
    path: Path,
    scores: DirectoryScores,
    sections: dict[str, list[Mistake]],
    curve: list[OperatingPoint],
    copy_id: str,
) -> None:
    """`copy_id` identifies the model's directory, for `remove_images_from_page`."""
    values = {"scores": scores, "sections": sections, "copy_id": copy_id, "chart": None}
    if curve:
        from composite.reports.charts import plot_error_trade_off  # slow to import

        points = (list(map(astuple, part)) for part in (curve, scores.operating_points))
        values["chart"] = plot_error_trade_off(*points)
    path.write_bytes(render_page("mistakes.html", **values))


def remove_images_from_page(
    path: Path, copy_id: str, retained_hashes: Container[int], jpegs: list[bytes]
) -> None:
    """Blank `jpegs`, and the images that `copy_id` stored and that are not in `retained_hashes`."""
    data_urls = {encode_data_url(jpeg).encode() for jpeg in jpegs}

    def replace_tag(tag: re.Match[bytes]) -> bytes:
        is_removed = tag[1] == copy_id.encode() and int(tag[2]) not in retained_hashes
        return b'<div class="blank">removed</div>' if is_removed or tag[3] in data_urls else tag[0]

    if (purged := _IMAGE_TAG.sub(replace_tag, content := path.read_bytes())) != content:
        write_file_atomically(path, purged)
