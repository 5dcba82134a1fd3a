"""The history's descriptions of edits. They name classes, and never files."""

from collections.abc import Collection

from composite.edits.report import UNKNOWN_NAME, Report
from composite.storage.history import Version

_MAX_LISTED_CLASS_COUNT = 3


def describe_rename(old: str, new: str) -> Version:
    return Version("rename", f"Renamed {old} to {new}", (old, new))


def describe_change(action: str, report: Report) -> Version:
    """Describe the `action` add, remove, relabel or merge, whose result is `report`."""
    gains, losses = report.added | report.topped_up, dict(report.removed)
    if count := report.unknown_examples:
        (gains if count > 0 else losses)[UNKNOWN_NAME] = abs(count)
    targets, sources = _format_classes(gains), _format_classes(losses)
    gained, lost = (format_image_count(sum(counts.values())) for counts in (gains, losses))
    if action == "merge":
        description = f"Merged {sources} into {targets}"
    elif action == "remove" and losses.keys() == set(report.removed_classes):
        description = f"Removed {sources}, with {lost}"
    else:
        description = {
            "add": f"Added {gained} to {targets}"
            + f", moving {lost} from {sources}" * bool(losses),
            "remove": f"Removed {lost} from {sources}",
            "relabel": f"Moved {lost} from {sources} to {targets}",
        }[action]
        if report.removed_classes:
            description += f", which removed {_format_classes(report.removed_classes)}"
    return Version(action, description, tuple(losses | gains))


def format_image_count(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _format_classes(names: Collection[str]) -> str:
    return f"{len(names)} classes" if len(names) > _MAX_LISTED_CLASS_COUNT else ", ".join(names)
