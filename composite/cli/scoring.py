"""The evaluations that `train` and `eval` print."""

from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import click

import composite
from composite.cli import formatters
from composite.cli.output import Result
from composite.data.class_names import compute_origins
from composite.data.directories import list_evaluation_classes, list_training_classes
from composite.data.layout import Layout
from composite.data.sources import ImageSource
from composite.defaults import UNKNOWN_RATE
from composite.errors import DataError
from composite.evaluation.directory import evaluate_split
from composite.model.discovery import create_run_directory
from composite.model.model import Model
from composite.runtime.distributed import get_rank


def evaluate_sessions(
    model: Model, classifier: str | None, data: Path | None, predictions: Path | None = None
) -> Result:
    record = model.run.record
    classifier = classifier or record.settings.classifier
    scores = composite.evaluate(model, classifier, data=data, predictions=predictions, verbose=True)
    fields = asdict(scores) | {"model": str(model.directory), "classifier": classifier}
    fields |= {"validation": record.validation, "cross_validated": record.dataset is None}
    fields["audit"] = record.audit and asdict(record.audit)
    return fields, formatters.format_session_scores(scores, record, classifier)


def evaluate_directory(
    model: Model,
    layout: Layout,
    split: str | None = None,
    classifier: str | None = None,
    unknown_rate: float = UNKNOWN_RATE,
    page: Path | None = None,
) -> Result:
    """Evaluate on `split` of `layout`, and write the mistakes to `page`, by default under runs/."""
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise click.UsageError(f"--report needs a file in an existing directory; got {page}.")
    classifier = classifier or model.run.record.settings.classifier
    new_directory = None if page or get_rank() else create_run_directory("eval", "--report")
    page = page or Path(str(new_directory), "mistakes.html")
    try:
        scores = evaluate_split(model, layout, split, classifier, unknown_rate, page, verbose=True)
    finally:
        if new_directory and not page.exists():
            new_directory.rmdir()
    if new_directory:
        model.image_cache.register_path("pages", page)
    fields = {"model": str(model.directory), "classifier": classifier, "report": str(page)}
    return asdict(scores) | fields, formatters.format_directory_scores(scores, page)


def select_test_split(layout: Layout, validate: bool) -> str | None:
    """Return the split that `train` scores, if any. It is checked now, before a model is saved."""
    training = list_training_classes(layout)
    split = layout.select_split(*(["val"] if validate else ["test", "val"]))
    if not split or split == training.split:
        return None
    known_paths = dict.fromkeys(training.files, ()) | compute_origins(training.class_paths)
    listing = list_evaluation_classes(layout, split, known_paths)
    samples = ImageSource(chain(*listing.files.values()), "fast").iterate_samples(224)
    if (error := next(samples).error) and all(sample.error for sample in samples):
        raise DataError(f"No image in {listing.location} can be read. {error}")
    return split


def evaluate_new_photo_model(
    model: Model, layout: Layout | None, test_split: str | None, added_verb: str = "Added"
) -> Result:
    """Evaluate on `test_split` of `layout`, or by cross-validation if it is None."""
    assert model.report
    fields: dict[str, object] = {"model": str(model.directory), "accuracy": None}
    lines = list(formatters.format_report(model.report, added_verb))
    if layout and test_split:
        fields, score_lines = evaluate_directory(model, replace(layout, notes=[]), test_split)
        fields["cross_validated"] = False
        lines += score_lines
    else:
        with suppress(DataError):  # no class has two images
            scores = composite.evaluate(model)
            fields |= {"accuracy": scores.accuracy, "cross_validated": True}
            lines += formatters.format_session_scores(scores, model.run.record, "ncm")
    return fields | {"learned": asdict(model.report)}, lines
