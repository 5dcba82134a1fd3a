"""The findings of a report, from cross-validation and feature similarity."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from composite.edits.report import (
    AccuracyChange,
    ConfusedClassPair,
    Diagnosis,
    Duplicate,
    MislabeledSample,
    Report,
    WeakClass,
    format_photo_id,
)
from composite.runtime import rng
from composite.space.unknown import MIN_REFERENCE_COUNT
from composite.state import cross_validation
from composite.state.cross_validation import CrossValidationResult, select_held_out_rows
from composite.state.finalization import finalize_state
from composite.state.held_out_space import HeldOutSpace
from composite.state.policies import RefitPolicy, select_policy
from composite.state.scenes import compute_frozen_similarity
from composite.state.types import State

_NEAR_DUPLICATE_COSINE = 0.99  # between pretrained features
_OUTLIER_FRACTION = 0.2  # of the median true-class similarity
_MISLABEL_MARGIN = 0.5  # of that median, by which another class is nearer than the true one
_CONFUSION_FRACTION = 0.3  # of a class's images, and at least two
_MAX_LISTED_CLASS_COUNT = 10


def finalize_with_report(
    previous: State | None,
    state: State,
    identifiers: list[str],
    report: Report,
    space: HeldOutSpace | None = None,
) -> tuple[State, Report]:
    """Finalize `state`, and add to `report` the findings on the last rows of its graph.

    `identifiers` has one entry for each of those rows. `previous` is the state without them.
    """
    names, labels = state.prototypes.names, state.graph.labels
    old_count = len(labels) - len(identifiers)
    new_rows = torch.arange(old_count, len(labels), device=labels.device)
    old_rows, before = _sample_old_rows(state, old_count, space), None
    is_trained = state.embedder.mask_trained_images(state.graph.content_hashes[new_rows])
    state, result = finalize_state(state, old_rows, new_rows[~is_trained], space=space)
    findings, changed_labels = result, set(labels[new_rows].tolist())
    if is_trained.any():
        findings = _cross_validate_frozen(state, new_rows)
    elif not space and _find_confused_pairs(result, changed_labels, names):
        findings = _cross_validate_labels(state, result.rows)
    if previous:
        evaluate = (
            space.truncate_rows(old_count).cross_validate
            if space
            else partial(cross_validation.cross_validate, previous)
        )
        if (space or previous.exemplars.archive) and not report.topped_up:
            before = _revert_predictions(result.select_rows(old_rows), previous, evaluate)
        else:
            before = evaluate(old_rows)

    notes, identifiers_by_row = [], dict(zip(new_rows.tolist(), identifiers, strict=True))
    if not (state.classifier.detector and state.classifier.detector.is_calibrated):
        notes.append(
            'There are too few images to calibrate "unknown", so the best match is always '
            f"returned. That takes {MIN_REFERENCE_COUNT} images in classes of two or more."
        )
    if state.embedder.has_timm_backbone:
        finding = "The images of a class are nearly identical, so add images of other scenes"
        notes += _format_finding(finding, _find_burst_classes(findings, new_rows, names))
    return state, replace(
        report,
        duplicates=report.duplicates + _find_near_duplicates(state, new_rows, identifiers_by_row),
        mislabelled=_find_mislabeled(state, findings, identifiers_by_row),
        look_alikes=_find_confused_pairs(findings, changed_labels, names),
        old_classes=_compare_accuracy(before, result, names) if before else None,
        notes=report.notes + notes,
    )


def _sample_old_rows(state: State, old_count: int, space: HeldOutSpace | None) -> Tensor:
    """Sample the first `old_count` rows. A large model reuses its references, which saves time."""
    if space or (state.exemplars.archive and 2 * old_count > len(state.graph.labels)):
        rows = space.reference_rows if space else cross_validation.sample_reference_rows(state)
        return rows[rows < old_count]
    mask = select_held_out_rows(state, cross_validation.MAX_REFERENCES_PER_CLASS)[:old_count]
    sample_size = cross_validation.compute_sample_size(state)
    generator = rng.create_generator(rng.ACCURACY_CHANGE)
    return rng.sample_rows(mask.nonzero()[:, 0], sample_size, generator)


def _revert_predictions(
    after: CrossValidationResult,
    previous: State,
    evaluate: Callable[[Tensor], CrossValidationResult],
) -> CrossValidationResult:
    """Return `after` with the predictions of `previous`, whose prototypes have not moved since.

    Only the rows that a new class has taken are passed to `evaluate`, which classifies as before.
    """
    taken_rows = after.rows[after.predicted_labels >= len(previous.prototypes.names)]
    before = evaluate(taken_rows)
    mask = torch.isin(after.rows, before.rows)
    predicted_labels = after.predicted_labels.masked_scatter(mask, before.predicted_labels)
    return replace(after, predicted_labels=predicted_labels)


def diagnose_state(state: State) -> Diagnosis:
    """Return the findings on the images in the graph, and the classes of one image."""
    graph, names, counts = state.graph, state.prototypes.names, state.prototypes.get_counts()
    rows = graph.content_hashes.nonzero()[:, 0]  # the others trained a network from scratch
    if state.embedder.mask_trained_images(graph.content_hashes).any():
        result = _cross_validate_frozen(state, rows)
    else:
        result = _cross_validate_labels(state, rows)
    photo_ids = map(format_photo_id, graph.content_hashes[rows].tolist())
    weak_classes = [WeakClass(name, 1, "one_image") for name in names if counts[name] == 1]
    if state.embedder.has_timm_backbone:
        bursts = _find_burst_classes(result, rows, names)
        weak_classes += [WeakClass(name, counts[name], "one_scene") for name in bursts]
    return Diagnosis(
        _find_mislabeled(state, result, dict(zip(rows.tolist(), photo_ids, strict=True))),
        _find_confused_pairs(result, set(range(len(names))), names),
        weak_classes,
    )


def _cross_validate_labels(state: State, rows: Tensor) -> CrossValidationResult:
    """Keep each image's scene, without which a class could be left with only a mislabeled image."""
    return cross_validation.cross_validate(
        state, rows, with_confidences=False, excludes_scenes=False
    )


def _cross_validate_frozen(state: State, rows: Tensor) -> CrossValidationResult:
    """Use only the frozen features, which have not memorized the labels of a tail's images."""
    space = state.embedder.space.replace(backbone_weight=1, base_weight=0, new_weight=0)
    if not isinstance(select_policy(state.embedder, state.exemplars), RefitPolicy):
        if not (norm := state.embedder.parts[0].norm):  # the prototypes have no frozen part
            return _cross_validate_labels(state, rows)
        means = state.prototypes.means[:, : state.embedder.base_branch.pooled_width] / norm
        state = state.update_classifier(prototypes=replace(state.prototypes, means=means))
    return _cross_validate_labels(state.replace_space(space), rows)


def _get_photo_id(state: State, row: int) -> str:
    return format_photo_id(int(state.graph.content_hashes[row]))


def describe_weak_classes(new_counts: dict[str, int], catalog_classes: list[str]) -> list[str]:
    """Return notes on the new classes that need more images."""
    single = [name for name, count in new_counts.items() if count == 1]
    catalog = [name for name in catalog_classes if name in new_counts]
    return [
        *_format_finding("One image is too few for a reliable class, so add more images", single),
        *_format_finding("Studio images differ from photos. To classify photos, add some", catalog),
    ]


def _format_finding(finding: str, names: list[str]) -> list[str]:
    listed, rest = names[:_MAX_LISTED_CLASS_COUNT], names[_MAX_LISTED_CLASS_COUNT:]
    suffix = f" and {len(rest)} more classes" if rest else ""
    return [f"{finding} to: {', '.join(listed)}{suffix}."] if names else []


def _find_burst_classes(
    result: CrossValidationResult, rows: Tensor, names: tuple[str, ...]
) -> list[str]:
    """Return the classes of `rows` in which every held-out image repeats another."""
    labels = set(result.select_rows(rows).labels.tolist())
    return [names[i] for i in sorted(labels - set(result.labels[result.dependence < 1].tolist()))]


def _find_near_duplicates(
    state: State, rows: Tensor, identifiers: dict[int, str]
) -> list[Duplicate]:
    """Report each of `rows` whose features nearly equal those of an earlier row."""
    if not state.embedder.is_pretrained:
        return []
    names, labels, duplicates = state.prototypes.names, state.graph.labels, []
    columns = torch.arange(len(labels), device=labels.device)
    for chunk in rows.split(512):
        similarities = compute_frozen_similarity(state, chunk, columns)
        cosines, nearest = (similarities * (columns < chunk[:, None])).max(1)
        for row, other in torch.stack([chunk, nearest], 1)[
            cosines > _NEAR_DUPLICATE_COSINE
        ].tolist():
            classes = names[labels[row]], names[labels[other]]
            duplicates.append(
                Duplicate(identifiers[row], *classes, False, _get_photo_id(state, row))
            )
    return duplicates


def _find_mislabeled(
    state: State, result: CrossValidationResult, identifiers: dict[int, str]
) -> list[MislabeledSample]:
    """Report the outliers among the rows in `identifiers`, by descending margin."""
    if len(result.rows) < MIN_REFERENCE_COUNT:
        return []
    names, positives = state.prototypes.names, result.true_class_similarities
    margins = result.negative_similarities[:, 0] - positives
    has_nearer_class = margins > _MISLABEL_MARGIN * positives.median()
    mask = has_nearer_class | (positives < _OUTLIER_FRACTION * positives.median())
    table = torch.stack([result.rows, result.labels, result.predicted_labels, has_nearer_class], 1)
    return [
        MislabeledSample(
            identifiers[row],
            names[label],
            names[predicted] if is_nearer else None,
            _get_photo_id(state, row),
        )
        for row, label, predicted, is_nearer in table[mask][(-margins[mask]).argsort()].tolist()
        if row in identifiers
    ]


def _find_confused_pairs(
    result: CrossValidationResult, changed_labels: set[int], names: tuple[str, ...]
) -> list[ConfusedClassPair]:
    sizes = Counter(result.labels.tolist())
    pairs = Counter(zip(result.labels.tolist(), result.predicted_labels.tolist(), strict=True))
    return [
        ConfusedClassPair(names[label], names[predicted], count, sizes[label])
        for (label, predicted), count in pairs.most_common()
        if label != predicted
        and {label, predicted} & changed_labels
        and count >= max(2, _CONFUSION_FRACTION * sizes[label])
    ]


def _compare_accuracy(
    before: CrossValidationResult, after: CrossValidationResult, names: tuple[str, ...]
) -> AccuracyChange | None:
    before, after = before.select_rows(after.rows), after.select_rows(before.rows)
    if before.accuracy is None or after.accuracy is None:
        return None
    old_counts, new_counts = (Counter(r.labels[r.is_correct].tolist()) for r in (before, after))
    lost = {names[label]: count for label, count in (old_counts - new_counts).most_common()}
    return AccuracyChange(len(before.rows), before.accuracy, after.accuracy, lost)
