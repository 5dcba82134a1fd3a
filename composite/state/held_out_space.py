"""One refit that serves all validation in an edit of a model with thousands of images.

Cross-validation refits the whitening for each fold. In a large model, one fold has enough rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from composite.memory.graph import assign_folds, select_stratified_rows
from composite.runtime import rng
from composite.space.prototypes import compute_class_means
from composite.state.cross_validation import (
    FOLD_COUNT,
    HOLDOUT_FOLD,
    MAX_REFERENCES_PER_CLASS,
    CrossValidationResult,
    evaluate_holdout,
    split_folds,
)
from composite.state.policies import ArchivePolicy, RefitPolicy, select_policy
from composite.state.scenes import find_same_scene_rows
from composite.state.types import State

MIN_REFERENCE_ROW_COUNT, _MAX_REFERENCE_ROW_COUNT = 500, 1000
_MAX_NEW_FRACTION = 0.1  # of the rows, above which the whitening would miss too many
_MAX_PAIR_FRACTION = 0.1  # of the rows in classes of two images, which the holdout fold omits


@dataclass(frozen=True)
class HeldOutSpace:
    """`state` has untrained adapters, and prototypes of all its rows.

    Its whitening excludes the holdout fold, of which `reference_rows` is a sample, and new rows.
    """

    state: State
    reference_rows: Tensor

    def cross_validate(self, rows: Tensor, with_confidences: bool = True) -> CrossValidationResult:
        """Classify `rows`, each with its fold subtracted from the prototypes."""
        folds, policy = split_folds(self.state, rows), ArchivePolicy()
        return evaluate_holdout(
            self.state, *folds, policy=policy, with_confidences=with_confidences
        )

    def truncate_rows(self, row_count: int) -> Self:
        """Return the space without the new rows, which start at `row_count`."""
        labels, rows = self.state.graph.labels, self.reference_rows
        mask = torch.arange(len(labels), device=labels.device) >= row_count
        return type(self)(ArchivePolicy().remove_samples(self.state, mask), rows[rows < row_count])

    def replace_new_branch(self, candidate: State) -> Self:
        """Use the new-knowledge network of `candidate`, which has the same rows."""
        embedder = replace(self.state.embedder, new_branch=candidate.embedder.new_branch)
        prototypes, graph, part = self.state.prototypes, candidate.graph, embedder.parts[-1]
        if part.norm:
            embeddings = part.norm * part.normalize_features(graph.features.mean(1))
            other_parts = prototypes.means[:, : -embeddings.shape[1]]
            means = torch.cat([other_parts, compute_class_means(embeddings, graph.labels)], dim=1)
            prototypes = replace(prototypes, means=means)
        state = self.state.update_classifier(embedder=embedder, prototypes=prototypes)
        return replace(self, state=state)


def fit_held_out_space(state: State, new_row_count: int = 0) -> HeldOutSpace | None:
    """Return None unless `state` is refitted, and its holdout fold is large and representative.

    The last `new_row_count` rows of its graph are new.
    """
    policy, labels = select_policy(state.embedder, state.exemplars), state.graph.labels
    is_excluded = assign_folds(labels, FOLD_COUNT) == HOLDOUT_FOLD
    is_eligible = is_excluded & ~state.embedder.mask_trained_images(state.graph.content_hashes)
    rows = is_eligible.nonzero()[:, 0]
    rows = rows[select_stratified_rows(labels[rows], MAX_REFERENCES_PER_CLASS)]
    if (
        not isinstance(policy, RefitPolicy)
        or len(rows) < MIN_REFERENCE_ROW_COUNT
        or new_row_count > _MAX_NEW_FRACTION * len(labels)
        or 2 * (state.prototypes.counts == 2).sum() > _MAX_PAIR_FRACTION * len(labels)
    ):
        return None
    rows = rng.sample_rows(rows, _MAX_REFERENCE_ROW_COUNT, rng.create_generator(rng.REFERENCE_ROWS))
    is_excluded[len(labels) - new_row_count :] = True
    if state.embedder.is_pretrained:
        is_excluded[find_same_scene_rows(state, rows, ~is_excluded)[0]] = True
    return HeldOutSpace(policy.fit_statistics(policy.revert_training(state), ~is_excluded), rows)
