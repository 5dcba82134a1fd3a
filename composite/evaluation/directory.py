"""Evaluation on a directory or a label file. Classes are matched by name."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from composite.data.dataset import PathLike
from composite.data.decoder import ImageRegion, decode_image
from composite.data.directories import list_evaluation_classes
from composite.data.layout import Layout, read_layout
from composite.data.sources import ImageSource
from composite.defaults import UNKNOWN_RATE
from composite.errors import DataError, get_registered
from composite.memory.graph import select_stratified_rows
from composite.metrics import compute_percentage
from composite.model.model import Model
from composite.model.prediction import predict_features, validate_unknown_rate
from composite.reports.directory_scores import (
    ClassScore,
    Confusion,
    DirectoryScores,
    Mistake,
    OperatingPoint,
    Thumbnail,
    write_mistakes_page,
)
from composite.runtime.distributed import get_rank
from composite.runtime.progress import track_progress
from composite.space.decision_rules import CLASSIFIERS, get_decision_rule
from composite.space.features import extract_features
from composite.storage.image_cache import compute_path_id, encode_thumbnail

_MAX_MISTAKES_PER_SECTION = 100
_MAX_CONFUSION_COUNT = 10
_TABULATED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


@dataclass(frozen=True)
class _Outcome:
    """The result for one image. `trunk_features` is (views, ...) for a mistake, else None.

    `stored_hash` is None unless the model was trained on the image.
    """

    image: Path | ImageRegion
    label: str
    predicted_label: str
    score: float
    is_rejected: bool
    stored_hash: int | None
    trunk_features: Tensor | None

    @property
    def is_correct(self) -> bool:
        return self.predicted_label == self.label


def evaluate_folder(
    model: Model,
    folder: PathLike,
    classifier: str = "ncm",
    *,
    unknown_rate: float = UNKNOWN_RATE,
    page: PathLike | None = None,
    verbose: bool = False,
) -> DirectoryScores:
    """Score `model` on a directory or a label file. `page` is an HTML file to write."""
    layout = read_layout(Path(folder))
    return evaluate_split(model, layout, None, classifier, unknown_rate, page, verbose)


def evaluate_split(
    model: Model,
    layout: Layout,
    split: str | None,
    classifier: str,
    unknown_rate: float,
    page: PathLike | None,
    verbose: bool,
) -> DirectoryScores:
    """Score `split` of `layout`; by default, the first of test, val and train that it has."""
    validate_unknown_rate(unknown_rate)
    get_registered(CLASSIFIERS, classifier, "classifier")
    if not (class_names := set(model.classes)):
        raise DataError("The model has no classes to score. Add some.")
    if model.state.embedder.vector_width:
        raise DataError("This model takes feature vectors, so it cannot score image files.")
    if not (split := split or layout.select_split("test", "val", "train")):
        raise DataError(f"No image in {layout.root} has a label.")
    listing = list_evaluation_classes(layout, split, model.class_paths)
    root, notes = listing.location, list(layout.notes)
    if len(layout.splits) > 1 and root == layout.root:
        notes.append(f"Only the split {split} is scored.")
    outcomes, unreadable = _classify_files(model, listing.files, classifier, unknown_rate, verbose)
    if not outcomes:
        raise DataError(f"No image can be read. {unreadable[0]['error']}")
    known = [outcome for outcome in outcomes if outcome.label in class_names]
    unknown = [outcome for outcome in outcomes if outcome.label not in class_names]
    misclassified = [outcome for outcome in known if not outcome.is_correct]
    if stored_count := sum(outcome.stored_hash is not None for outcome in outcomes):
        notes.append(f"{stored_count} of these are training images, which inflates accuracy.")
    if not known:
        notes.append("No label is the name of a class of the model, so all are unknown.")
    pairs = Counter((outcome.label, outcome.predicted_label) for outcome in misclassified)
    detector = model.state.classifier.detector
    is_open_set = bool(known and unknown and detector and detector.is_calibrated)
    rates = sorted({*_TABULATED_RATES, unknown_rate}) if is_open_set else []
    scores = DirectoryScores(
        folder=str(root),
        photos=len(known),
        accuracy=compute_percentage([outcome.is_correct for outcome in known]),
        known_turned_away=compute_percentage([outcome.is_rejected for outcome in known]),
        unknown_photos=len(unknown),
        unknown_named=compute_percentage([not outcome.is_rejected for outcome in unknown]),
        auroc=_compute_auroc(known, unknown) if is_open_set else None,
        operating_points=_compute_operating_points(known, unknown, rates),
        already_learned=stored_count,
        per_class=_score_classes(outcomes, class_names),
        confusions=[Confusion(*pair, n) for pair, n in pairs.most_common(_MAX_CONFUSION_COUNT)],
        unreadable=unreadable,
        notes=notes,
    )
    if page and get_rank() == 0:
        sections = {
            "Misclassified": misclassified,
            "False acceptances": [outcome for outcome in unknown if not outcome.is_rejected],
            "False rejections": [o for o in known if o.is_rejected and o.is_correct],
        }
        mistakes = {title: _list_mistakes(model, root, group) for title, group in sections.items()}
        copy_id = compute_path_id(model.directory) if model.directory else ""
        thresholds = [0, *np.unique([o.score for o in outcomes]), np.inf] if is_open_set else []
        curve = _compute_operating_points(known, unknown, thresholds)
        write_mistakes_page(Path(page), scores, mistakes, curve, copy_id)
    return scores


def _classify_files(
    model: Model,
    files: dict[str, list[Path | ImageRegion]],
    rule: str,
    unknown_rate: float,
    verbose: bool,
) -> tuple[list[_Outcome], list[dict[str, str]]]:
    """Return the outcomes of the readable `files`, and the path and error of each other one."""
    classifier, names, outcomes, unreadable = model.state.classifier, model.classes, [], []
    classify = get_decision_rule(rule, model.run.record.settings.options)
    labels = {image: name for name, images in files.items() for image in images}
    images_by_path = {str(image): image for image in labels}
    source = ImageSource(labels, with_legacy_hashes=model.run.record.has_legacy_hashes)
    known_names, stored_hashes = set(names), set(model.state.exemplars.content_hashes.tolist())
    with track_progress("Scoring", len(labels), verbose) as on_progress:
        for batch in extract_features(
            classifier.embedder, source, select=lambda s: not s.error, on_progress=on_progress
        ):
            unreadable += [
                {"path": str(s.path), "error": s.error} for s in batch.samples if s.error
            ]
            predictions = predict_features(classifier, batch.trunk_features, 1, unknown_rate)
            ids = classify(classifier, batch.trunk_features).tolist()
            for row, (sample, prediction) in enumerate(
                zip(batch.selected, predictions, strict=True)
            ):
                image, is_rejected = images_by_path[str(sample.path)], prediction["label"] is None
                label, predicted_label = labels[image], names[ids[row]]
                expected_label = label if label in known_names else None
                is_mistake = (None if is_rejected else predicted_label) != expected_label
                features = batch.trunk_features[row].clone() if is_mistake else None
                content_hash = sample.image.find_hash(stored_hashes)
                flags = is_rejected, content_hash if content_hash in stored_hashes else None
                outcomes.append(
                    _Outcome(image, label, predicted_label, prediction["score"], *flags, features)
                )
    return outcomes, unreadable


def _compute_auroc(known: list[_Outcome], unknown: list[_Outcome]) -> float:
    from sklearn.metrics import roc_auc_score  # slow to import

    is_known = [True] * len(known) + [False] * len(unknown)
    return 100 * float(roc_auc_score(is_known, [outcome.score for outcome in known + unknown]))


def _compute_operating_points(
    known: list[_Outcome], unknown: list[_Outcome], rates: list[float]
) -> list[OperatingPoint]:
    """An image is rejected at a rate above its score."""
    known_rejected, unknown_rejected = (
        100 * np.searchsorted(sorted(o.score for o in group), rates) / max(len(group), 1)
        for group in (known, unknown)
    )
    errors = known_rejected.tolist(), (100 - unknown_rejected).tolist()
    return list(map(OperatingPoint, rates, *errors, strict=True))


def _score_classes(outcomes: list[_Outcome], known_names: set[str]) -> dict[str, ClassScore]:
    """Score each class, by ascending accuracy, with unknown classes last."""
    groups: dict[str, list[_Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(outcome.label, []).append(outcome)
    scores = {
        name: ClassScore(
            len(group),
            compute_percentage([outcome.is_correct for outcome in group if name in known_names]),
            compute_percentage([outcome.is_rejected for outcome in group]) or 0.0,
        )
        for name, group in groups.items()
    }
    return dict(sorted(scores.items(), key=lambda s: (s[1].accuracy is None, s[1].accuracy or 0)))


def _list_mistakes(model: Model, root: Path, outcomes: list[_Outcome]) -> list[Mistake]:
    """Illustrate the highest-scoring `outcomes` with their nearest stored images."""
    exemplars, indices = model.state.exemplars, {name: i for i, name in enumerate(model.classes)}
    labels, hashes = exemplars.labels, exemplars.content_hashes
    is_candidate = select_stratified_rows(labels, 1000)

    def find_nearest_thumbnail(outcome: _Outcome, name: str) -> Thumbnail | None:
        mask = (labels == indices[name]) & is_candidate
        if outcome.trunk_features is None or not mask.any():
            return None
        stored, query = (
            model.state.embedder.select_query_views(features).flatten(1).float()
            for features in (exemplars.read_features(mask), outcome.trunk_features[None])
        )
        stored_hash = int(hashes[mask][torch.cosine_similarity(stored, query).argmax()])
        jpeg = model.image_cache.read_thumbnail(stored_hash)
        return Thumbnail(jpeg, stored_hash) if jpeg else None

    def create_mistake(outcome: _Outcome) -> Mistake:
        names = outcome.label, outcome.predicted_label
        jpeg = encode_thumbnail(decode_image(outcome.image, model.image_size))
        nearest = {name: find_nearest_thumbnail(outcome, name) for name in names if name in indices}
        path = os.path.relpath(str(outcome.image), root.parent if root.is_file() else root)
        return Mistake(path, *names, outcome.score, Thumbnail(jpeg, outcome.stored_hash), nearest)

    ranked = sorted(outcomes, key=lambda outcome: -outcome.score)
    return list(map(create_mistake, ranked[:_MAX_MISTAKES_PER_SECTION]))
