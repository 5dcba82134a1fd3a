"""Classification of stored exemplars in a space that was fitted without them.

The model's own whitening and prototypes are fitted to these samples, and would overrate them.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.memory.graph import (
    assign_folds,
    select_stratified_rows,
)
from composite.metrics import compute_percentage
from composite.runtime import rng
from composite.space.calibration import CalibratedPrototypes, estimate_concentration
from composite.space.prototypes import Prototypes
from composite.space.unknown import (
    RUNNER_UP_COUNT,
    QueryStatistics,
    compute_confidence_penalty,
    compute_rivalry,
)
from composite.state.policies import StatisticsPolicy, select_policy
from composite.state.scenes import find_same_scene_rows
from composite.state.types import State

FOLD_COUNT = 5
HOLDOUT_FOLD = 1
"""The fold that no network is trained on. It is empty in classes of fewer than three images."""
MAX_REFERENCES_PER_CLASS = 50
_NEGATIVE_COUNT = 10
_MAX_COMPARISON_COUNT = 50_000_000


@dataclass(frozen=True)
class CrossValidationResult:
    """Held-out results for the (n,) sorted `rows` of the graph.

    negative_similarities: (n, k) to the nearest other classes, padded with -inf.
    confidences: (n,) of the best match. log_norms, dependence: (n,) for the prior on those.
    concentration: a scalar, for `Prototypes`.
    """

    rows: Tensor
    labels: Tensor
    predicted_labels: Tensor
    true_class_similarities: Tensor
    negative_similarities: Tensor
    confidences: Tensor
    log_norms: Tensor
    dependence: Tensor
    concentration: Tensor

    def select_rows(self, rows: Tensor) -> Self:
        mask = torch.isin(self.rows, rows)
        return replace(self, **{name: t[mask] for name, t in vars(self).items() if t.ndim})

    @property
    def is_correct(self) -> Tensor:
        return self.predicted_labels == self.labels

    @property
    def accuracy(self) -> float | None:
        return compute_percentage(self.is_correct.tolist())


@dataclass(frozen=True)
class _HeldOutBatch:
    """The (n,) `rows` of one fold, embedded in that fold's space.

    is_affected: (classes,) as in `Fold`. classes: (k,) the labels of the k `prototypes`.
    """

    rows: Tensor
    labels: Tensor
    embeddings: Tensor
    statistics: QueryStatistics
    dependence: Tensor
    is_affected: Tensor
    classes: Tensor
    prototypes: Prototypes


def sample_reference_rows(state: State) -> Tensor:
    """Return a class-balanced sample of the graph's rows, to represent known-class queries.

    A network has memorized its training images: those of a fine-tuned tail are not eligible, and
    on a trunk trained from scratch only shots are.
    """
    mask = select_held_out_rows(state, MAX_REFERENCES_PER_CLASS)
    rows = (mask & (state.graph.is_shot | state.embedder.is_pretrained)).nonzero()[:, 0]
    generator = rng.create_generator(rng.REFERENCE_ROWS)
    return rng.sample_rows(rows, compute_sample_size(state), generator)


def select_held_out_rows(state: State, max_per_class: int) -> Tensor:
    """Return a mask of up to `max_per_class` rows of each class that did not train a tail."""
    mask = ~state.embedder.mask_trained_images(state.graph.content_hashes)
    return mask.masked_scatter(
        mask, select_stratified_rows(state.graph.labels[mask], max_per_class)
    )


def compute_sample_size(state: State) -> int:
    """Return 500 to 2,000: fewer with many classes, since each row is compared with them all."""
    return min(max(_MAX_COMPARISON_COUNT // max(len(state.prototypes.names), 1), 500), 2000)


def cross_validate(
    state: State, rows: Tensor, *, with_confidences: bool = True, excludes_scenes: bool = True
) -> CrossValidationResult:
    """Classify the graph's `rows` in folds, with the training on them reverted.

    The only image of a class cannot be held out, so it is missing from the result. The keyword
    arguments are those of `evaluate_holdout`.
    """
    state = select_policy(state.embedder, state.exemplars).revert_training(state)
    folds = split_folds(state, rows)
    return evaluate_holdout(
        state, *folds, with_confidences=with_confidences, excludes_scenes=excludes_scenes
    )


def split_folds(state: State, rows: Tensor) -> list[Tensor]:
    """Divide the graph's `rows` among the folds, without those that are alone in their class."""
    rows = rows.unique()
    rows = rows[state.prototypes.counts[state.graph.labels[rows]] > 1]
    folds = assign_folds(state.graph.labels, FOLD_COUNT)[rows]
    return [rows[folds == fold] for fold in range(FOLD_COUNT)]


def evaluate_holdout(
    state: State,
    *fold_rows: Tensor,
    policy: StatisticsPolicy | None = None,
    with_confidences: bool = True,
    excludes_scenes: bool = True,
) -> CrossValidationResult:
    """Hold out each of `fold_rows` in turn and classify it, with the networks as they are.

    `policy` builds the folds; by default, that of `state`. Without `with_confidences`, the
    result's confidences omit the rivalry, which is slow, and so must not be used. With
    `excludes_scenes`, the images of a held-out image's scene are held out with it.
    """
    policy = policy or select_policy(state.embedder, state.exemplars)
    folds = (_embed_fold(state, rows, policy, excludes_scenes) for rows in fold_rows if len(rows))
    batches = [batch for batch in folds if batch]
    concentration = state.prototypes.concentration
    if not batches:
        rows, values = state.graph.labels[:0], concentration.new_empty(0)
        return CrossValidationResult(
            rows, rows, rows, values, values[:, None], values, values, values, concentration
        )
    if policy.uses_all_samples:
        pairs = [(batch, torch.searchsorted(batch.classes, batch.labels)) for batch in batches]
        cosines = [F.cosine_similarity(b.embeddings, b.prototypes.means[i]) for b, i in pairs]
        counts = [batch.prototypes.counts[indices] for batch, indices in pairs]
        concentration = estimate_concentration(torch.cat(cosines), torch.cat(counts))

    def calibrate_prototypes(prototypes: Prototypes) -> CalibratedPrototypes:
        return state.classifier.calibrator(replace(prototypes, concentration=concentration))

    all_prototypes, chunks = calibrate_prototypes(state.prototypes), []
    uses_rivalry = with_confidences and state.embedder.has_timm_backbone
    for batch in batches:
        fold_prototypes = calibrate_prototypes(batch.prototypes)
        for indices in torch.arange(len(batch.rows)).split(512):
            chunks.append(
                _classify_chunk(batch, indices, all_prototypes, fold_prototypes, uses_rivalry)
            )
    columns = [torch.cat(column) for column in zip(*chunks, strict=True)]
    order = columns[0].argsort()
    return CrossValidationResult(*[column[order] for column in columns] + [concentration])


def _embed_fold(
    state: State, rows: Tensor, policy: StatisticsPolicy, excludes_scenes: bool
) -> _HeldOutBatch | None:
    """Hold out `rows`, and embed those whose class still has a prototype. None if none has."""
    graph, counts = state.graph, state.prototypes.counts
    max_class_size = policy.max_fold_class_size or len(graph.labels)
    removal_mask = ~select_stratified_rows(graph.labels, max_class_size)
    removal_mask[rows] = True
    dependence = torch.zeros(len(rows), device=rows.device)
    if state.embedder.is_pretrained:
        same_scene_rows, dependence = find_same_scene_rows(state, rows, ~removal_mask)
        removal_mask[same_scene_rows] = excludes_scenes
    has_prototype = counts > graph.labels[removal_mask].bincount(minlength=len(counts))
    if not (is_scored := has_prototype[graph.labels[rows]]).any():
        return None
    rows, dependence = rows[is_scored], dependence[is_scored]
    fold = policy.build_fold(state, removal_mask)
    features = fold.embedder.select_query_views(graph.trunk_features[rows])
    embeddings = fold.embedder.embed_features(features)
    classifier = replace(state.classifier, embedder=fold.embedder)
    statistics = classifier.compute_statistics(features, embeddings, uses_log_norms=True)
    labels, classes = graph.labels[rows], (fold.is_affected & has_prototype).nonzero()[:, 0]
    return _HeldOutBatch(
        rows, labels, embeddings, statistics, dependence, fold.is_affected, classes, fold.prototypes
    )


def _classify_chunk(
    batch: _HeldOutBatch,
    indices: Tensor,
    all_prototypes: CalibratedPrototypes,
    fold_prototypes: CalibratedPrototypes,
    uses_rivalry: bool,
) -> tuple[Tensor, ...]:
    """Return the per-row fields of `CrossValidationResult` for `indices` of `batch`."""
    embeddings, labels = batch.embeddings[indices], batch.labels[indices]
    if batch.is_affected.all():
        similarities = embeddings.new_empty(len(indices), len(batch.is_affected))
    else:
        similarities = all_prototypes.compute_similarities(embeddings)
    similarities[:, batch.is_affected] = -torch.inf
    similarities[:, batch.classes] = fold_prototypes.compute_similarities(embeddings)
    class_count = int((~batch.is_affected).sum()) + len(batch.classes)
    best, ids = similarities.topk(min(1 + _NEGATIVE_COUNT, class_count))
    positives = similarities.gather(1, labels[:, None])[:, 0]
    negatives = best.masked_fill(ids == labels[:, None], -torch.inf)
    negatives = F.pad(negatives, (0, _NEGATIVE_COUNT), value=-torch.inf).topk(_NEGATIVE_COUNT)[0]
    statistics = QueryStatistics(*(tensor[indices] for tensor in batch.statistics))
    deficits = all_prototypes.deficits.index_copy(0, batch.classes, fold_prototypes.deficits)
    rivalry, matches = None, ids[:, : 1 + RUNNER_UP_COUNT].contiguous()
    if uses_rivalry:
        fold_rows = torch.searchsorted(batch.classes, matches).clamp_max(len(batch.classes) - 1)
        vectors = fold_prototypes.vectors[fold_rows]
        if not batch.is_affected.all():
            is_fixed = ~batch.is_affected[matches]
            vectors[is_fixed] = all_prototypes.vectors[matches[is_fixed]]
        rivalry = compute_rivalry(embeddings, vectors)
    penalties = compute_confidence_penalty(best, deficits[ids[:, :1]], statistics, rivalry)
    confidences = (best - penalties)[:, 0]
    evidence = confidences, statistics.log_norms, batch.dependence[indices]
    return batch.rows[indices], labels, ids[:, 0], positives, negatives, *evidence
