"""The check of a benchmark's splits, before training."""

from dataclasses import dataclass

import torch

from composite.data.duplicates import find_copy_groups
from composite.data.sources import LabeledImages
from composite.errors import DataError


@dataclass(frozen=True)
class SplitAudit:
    """The sizes and the defects of a split. The field names are JSON keys.

    session_images, session_classes: the counts of each session. test_images: the scored images.
    overlapping_images: the scored images that have a copy among the training images.
    unscored_classes: trained, but without a scored image. untrained_classes: the reverse.
    """

    session_images: tuple[int, ...]
    session_classes: tuple[int, ...]
    test_images: int
    overlapping_images: int
    unscored_classes: tuple[str, ...]
    untrained_classes: tuple[str, ...]

    def format_lines(self) -> list[str]:
        images = " + ".join(map(str, self.session_images))
        classes = " + ".join(map(str, self.session_classes))
        lines = [
            f"Training images by session: {images}, in {classes} classes",
            f"Scored images: {self.test_images}, of which {self.overlapping_images} are copies of "
            "training images",
        ]
        if self.unscored_classes:
            lines.append(f"Classes without a scored image: {', '.join(self.unscored_classes)}")
        if self.untrained_classes:
            lines.append(f"Classes in no session, not scored: {', '.join(self.untrained_classes)}")
        return lines


def merge_audits(audits: list[SplitAudit]) -> SplitAudit:
    """Draws differ only in their overlap, so return the audit of the draw with the largest."""
    return max(audits, key=lambda audit: audit.overlapping_images)


def audit_splits(
    base: LabeledImages, draws: list[list[LabeledImages]], test: LabeledImages
) -> list[SplitAudit]:
    """Audit each of `draws`: a list of increments that follow `base`, and are scored on `test`."""
    if set(base.class_names).isdisjoint(test.class_names):
        raise DataError("No base class has a test image, so the base session cannot be scored.")
    increments = [increment.pixels for draw in draws for increment in draw]
    test_groups, base_groups, *shot_groups = find_copy_groups(test.pixels, base.pixels, *increments)
    audits = []
    for draw in draws:
        sessions, test_names = [base, *draw], set(test.class_names)
        trained = dict.fromkeys(name for session in sessions for name in session.class_names)
        is_scored = torch.tensor([name in trained for name in test.class_names])[test.labels]
        groups = torch.cat([base_groups, *(shot_groups.pop(0) for _ in draw)])
        audits.append(
            SplitAudit(
                session_images=tuple(len(session.labels) for session in sessions),
                session_classes=tuple(len(session.class_names) for session in sessions),
                test_images=int(is_scored.sum()),
                overlapping_images=int(torch.isin(test_groups[is_scored], groups).sum()),
                unscored_classes=tuple(name for name in trained if name not in test_names),
                untrained_classes=tuple(name for name in test.class_names if name not in trained),
            )
        )
    return audits
