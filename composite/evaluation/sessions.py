"""Accuracy after each session, on the images of all classes seen so far."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from composite.data.dataset import PathLike
from composite.data.sources import LabeledImages, TensorSource
from composite.errors import DataError, SettingsError
from composite.metrics import Scores, compute_forgetting, score_session, summarize_sessions
from composite.model.model import Model
from composite.reports.predictions import ImagePredictions, require_writable_path, write_predictions
from composite.runtime.distributed import get_rank
from composite.runtime.progress import track_progress
from composite.settings.schema import OptionTables
from composite.space.classifier import Classifier
from composite.space.decision_rules import get_decision_rule
from composite.space.features import extract_features
from composite.state.cross_validation import cross_validate, sample_reference_rows


def evaluate(
    model: Model,
    classifier: str | None = None,
    *,
    data: PathLike | None = None,
    predictions: PathLike | None = None,
    verbose: bool = False,
) -> Scores:
    """Score each stored session of `model` with `classifier`, by default its method's own.

    The images are the test set under `data`, or the held-out ones of a validation run. A model of
    photos has neither, so it is cross-validated. `predictions` is a CSV file to write.
    """
    run, record = model.run, model.run.record
    require_writable_path(predictions)
    if record.dataset is None:
        if predictions:
            raise SettingsError("--predictions requires a model that was trained in sessions.")
        return _cross_validate_model(model, classifier or "ncm")
    dataset = record.open_dataset(data)
    if len(run.split.held_out) or len(run.split.test):
        dataset.require_hash(record.data_hash)
    images = dataset.read_evaluation_images(run.split, model.image_size)
    rule = classifier or record.settings.classifier
    inputs = run.classifiers, images, record.base_classes, rule, verbose, record.settings.options
    scores, labels = score_sessions(*inputs)
    if predictions and get_rank() == 0:
        result = ImagePredictions(
            record.settings.method, record.settings.seed, tuple(model.classes), labels
        )
        write_predictions(predictions, dataset.list_evaluation_names(run.split), [result])
    return scores


def _cross_validate_model(model: Model, rule: str) -> Scores:
    is_correct = cross_validate(model.state, sample_reference_rows(model.state)).is_correct
    if rule != "ncm" or not len(is_correct):
        raise DataError(
            "Give a directory of test images as --dataset. Cross-validation supports only the "
            "classifier ncm, and only classes of two or more images."
        )
    session = score_session(is_correct, torch.ones_like(is_correct), len(model.classes))
    return summarize_sessions([session])


def score_sessions(
    classifiers: Sequence[Classifier],
    images: LabeledImages,
    base_classes: Collection[str],
    rule: str,
    verbose: bool = False,
    options: OptionTables | None = None,
) -> tuple[Scores, Tensor]:
    """Return the scores, and the (1 + sessions, n) labels of `ImagePredictions`.

    `classifiers` must share one trunk, which runs once. `rule` is a key of `CLASSIFIERS` and of
    `options`. Classes are matched by name.
    """
    classify = get_decision_rule(rule, options or {})
    labels = torch.stack([_align_labels(images, classifier) for classifier in classifiers])
    predictions, start = torch.full_like(labels, -1), 0
    embedder, source = classifiers[0].embedder, TensorSource(images.pixels)
    with track_progress("Scoring", len(images.labels), verbose) as on_progress:
        for batch in extract_features(embedder, source, on_progress=on_progress):
            rows = torch.arange(start, start := start + len(batch.samples))
            for index, classifier in enumerate(classifiers):
                if (mask := labels[index, rows] >= 0).any():
                    predictions[index, rows[mask]] = classify(
                        classifier, batch.trunk_features[mask]
                    )
    is_base = torch.tensor([name in base_classes for name in images.class_names])[images.labels]
    scores = [
        score_session(is_correct[mask], is_base[mask], len(classifier.proxies))
        for classifier, is_correct, mask in zip(
            classifiers, predictions == labels, labels >= 0, strict=True
        )
    ]
    is_correct, names = predictions == labels, classifiers[-1].prototypes.names
    summary = replace(
        summarize_sessions(scores),
        forgetting=compute_forgetting(is_correct, labels >= 0),
        per_class=_score_classes(is_correct[-1], labels[-1], names),
    )
    return summary, torch.cat([labels[-1:], predictions])


def _score_classes(is_correct: Tensor, labels: Tensor, names: Sequence[str]) -> dict[str, float]:
    """Return the accuracy of each of `names` that has an image among (n,) `labels`."""
    totals, correct = (
        labels[mask & (labels >= 0)].bincount(minlength=len(names)).tolist()
        for mask in (torch.ones_like(is_correct), is_correct)
    )
    return {name: 100 * k / n for name, k, n in zip(names, correct, totals, strict=True) if n}


def _align_labels(images: LabeledImages, classifier: Classifier) -> Tensor:
    """Return each image's (n,) label in `classifier`, or -1 if its class is unknown."""
    indices = {name: index for index, name in enumerate(classifier.prototypes.names)}
    labels = torch.tensor([indices.get(name, -1) for name in images.class_names])[images.labels]
    if not (labels >= 0).any():
        raise DataError("The model has none of the data set's classes, so none can be scored.")
    return labels
