"""Conversion of results to lines of text."""

import json
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from composite.edits.descriptions import format_image_count
from composite.edits.report import Report
from composite.metrics import Scores
from composite.model.prediction import Prediction
from composite.reports.directory_scores import DirectoryScores
from composite.reports.tables import format_number
from composite.runtime.terminal import escape_control_characters
from composite.settings.overrides import describe_settings
from composite.settings.schema import Settings
from composite.storage.record import Record

_MAX_LIST_LENGTH = 10


def format_prediction(prediction: Prediction) -> list[str]:
    """Return the cells of one line: the path, the label, the score and the other matches."""
    path = str(prediction["path"])
    if "error" in prediction:
        return [path, f"error: {prediction['error']}"]
    label, matches = prediction["label"], prediction["matches"]
    others = ", ".join(f"{m['label']} {m['score']:.2f}" for m in matches[label is not None :])
    return [path, label or "(unknown)", f"{prediction['score']:.2f}", others]


def format_session_scores(scores: Scores, record: Record, classifier: str) -> Iterator[str]:
    if record.dataset is None:
        yield (
            f"Accuracy {scores.accuracy:.2f}%, cross-validated on the training images. "
            "`composite eval --dataset DIR` scores other images."
        )
        return
    images = "held-out training images" if record.validation else "test images"
    yield f"Accuracy (%) of {classifier} on the {images} of {record.dataset}"
    rows = [["Session", "Classes", "All", "Base", "Novel", "Harmonic"]]
    for number, session in enumerate(scores.sessions, 1):
        class_count, *metrics = astuple(session)
        title = "edited" if record.edited else str(number)
        rows.append([title, str(class_count), *map(format_number, metrics)])
    yield from ("  ".join(f"{cell:>8}" for cell in row) for row in rows)
    last, mean, harmonic = map(format_number, (scores.accuracy, scores.mean, scores.mean_harmonic))
    if record.audit and not record.edited:
        yield from record.audit.format_lines()
    yield f"Last {last}, mean {mean}, mean harmonic {harmonic}"


def format_directory_scores(scores: DirectoryScores, page: Path) -> Iterator[str]:
    names = {name: escape_control_characters(name) for name in scores.per_class}
    width = max(map(len, ["Class", *names.values()]))
    yield f"{'Class':<{width}}  Images  Accuracy  Rejected"
    for name, row in scores.per_class.items():
        accuracy = "unknown" if row.accuracy is None else f"{row.accuracy:.1f}"
        yield f"{names[name]:<{width}}  {row.photos:>6}  {accuracy:>8}  {row.turned_away:>8.1f}"
    confusions = [f"{c.label} predicted as {c.taken_for}: {c.photos}" for c in scores.confusions]
    yield from _format_list("Most frequent confusions", confusions)
    yield from scores.notes
    yield from (f"Skipped: {file['error']}" for file in scores.unreadable)
    if scores.photos:
        yield (
            f"Accuracy {scores.accuracy:.2f}% on {format_image_count(scores.photos)} in "
            f"{scores.folder}; false rejection rate {scores.known_turned_away:.1f}%"
        )
    if scores.unknown_photos:
        count = format_image_count(scores.unknown_photos)
        yield f"False acceptance rate {scores.unknown_named:.1f}% on {count} of unknown classes"
    if scores.auroc is not None:
        yield f"AUROC {scores.auroc:.1f}%, known against unknown classes"
        yield "--unknown-rate  False rejection  False acceptance"
        for rate, rejection, acceptance in map(astuple, scores.operating_points):
            yield f"{rate:>14g}  {rejection:>14.1f}%  {acceptance:>15.1f}%"
    yield f"The mistakes are shown in {page}"


def format_report(report: Report, added_verb: str = "Added") -> Iterator[str]:
    """Yield all notes and unreadable files of `report`, and the start of each other list."""
    for verb, counts in (added_verb, report.added), ("Extended", report.topped_up):
        if len(counts) > _MAX_LIST_LENGTH:
            yield f"{verb} {len(counts)} classes, with {sum(counts.values())} images"
        else:
            yield from (
                f"{verb} {name}: {format_image_count(count)}" for name, count in counts.items()
            )
    if report.unknown_examples > 0:
        yield f'Added {format_image_count(report.unknown_examples)} as examples of "unknown"'
    elif not report.added and not report.topped_up:
        yield "No image is new, so nothing changed."
    yield from format_findings(report)


def format_findings(report: Report) -> Iterator[str]:
    if update := report.update:
        outcome = "The network was updated" if update.kept else "Only the prototypes were updated"
        detail = (
            f" ({update.right_with} of {update.photos} correct, {update.right_without} without)"
        )
        yield f"{outcome}: {update.reason}{detail if update.photos else ''}."
    if change := report.old_classes:
        accuracies = f"{change.before:.1f}% before, {change.after:.1f}% now"
        yield f"Cross-validated accuracy on the old classes: {accuracies}."
        losses = [f"{name}: {count}" for name, count in change.lost.items()]
        yield from _format_list("Newly misclassified images of old classes", losses)
    yield from report.notes
    yield from (f"Skipped: {file.error}" for file in report.unreadable)
    duplicates = [
        f"{duplicate.photo} is already in {duplicate.found_in}, and was skipped"
        if duplicate.skipped
        else f"{duplicate.photo} is a near-duplicate of an image in {duplicate.found_in}"
        for duplicate in report.duplicates
    ]
    yield from _format_list("Duplicates", duplicates)
    outliers = [
        f"{m.photo} is an outlier in {m.label}"
        + (f", nearer to {m.looks_like}" if m.looks_like else "")
        for m in report.mislabelled
    ]
    yield from _format_list(
        "Possibly mislabeled (see `composite relabel` and `remove --photo`)", outliers
    )
    pairs = [
        f"{pair.label} is predicted as {pair.taken_for} in {pair.mistaken} of {pair.photos} images"
        for pair in report.look_alikes
    ]
    yield from _format_list("Confused classes", pairs)


def format_settings(settings: Settings) -> Iterator[str]:
    """Yield the lines of a config file that reproduces `settings`."""
    for key, value, description in describe_settings(settings):
        yield f"{f'{key} = {json.dumps(value)}':<42}# {description}"


def _format_list(title: str, items: list[str]) -> list[str]:
    lines = items[:_MAX_LIST_LENGTH]
    if len(items) > len(lines):
        lines.append(f"and {len(items) - len(lines)} more; --json lists them all")
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []
