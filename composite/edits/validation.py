"""A user's increment, in which held-out images decide whether the network's update is kept."""

from dataclasses import replace
from typing import NamedTuple

from composite.edits.report import UpdateDecision
from composite.memory.graph import assign_folds, select_stratified_rows
from composite.runtime import rng
from composite.settings.overrides import merge_settings
from composite.settings.schema import Settings
from composite.space.features import LabeledFeatures
from composite.state.cross_validation import (
    FOLD_COUNT,
    HOLDOUT_FOLD,
    CrossValidationResult,
    evaluate_holdout,
    select_held_out_rows,
)
from composite.state.held_out_space import HeldOutSpace, fit_held_out_space
from composite.state.policies import select_policy
from composite.state.types import State
from composite.trainers.increment import train_increment
from composite.trainers.pretrained import MAX_TRAINED_PER_CLASS

MIN_HOLDOUT_COUNT, _MAX_HOLDOUT_COUNT = 20, 1000


class ValidatedIncrement(NamedTuple):
    """`space`, if the model is large, was fitted without the increment's rows."""

    state: State
    decision: UpdateDecision
    space: HeldOutSpace | None


def train_validated_increment(
    state: State, batch: LabeledFeatures, settings: Settings
) -> ValidatedIncrement:
    """Add `batch`. Training is kept unless held-out accuracy drops, overall or on old classes.

    Every image is stored, so that it can be removed, or recognized as a duplicate.
    """
    settings = merge_settings(settings, {"memory.per_class": "all"})
    state = replace(state, gas=None)  # a gas stores one exemplar per class
    untrained = train_increment(state, batch, merge_settings(settings, {"increment.steps": 0}))
    space = fit_held_out_space(untrained, len(batch.labels))
    return ValidatedIncrement(*_select_candidate(state, untrained, batch, settings, space), space)


def _select_candidate(
    state: State,
    untrained: State,
    batch: LabeledFeatures,
    settings: Settings,
    space: HeldOutSpace | None,
) -> tuple[State, UpdateDecision]:
    if not settings.increment.steps or settings.memory.gas_nodes:
        return untrained, UpdateDecision(False, f"{settings.method} does not train in `add`")
    if not select_policy(state.embedder, state.exemplars).can_train:
        return untrained, UpdateDecision(False, "the model is too large to refit every prototype")

    labels = untrained.graph.labels
    is_held_out = assign_folds(labels, FOLD_COUNT) == HOLDOUT_FOLD
    rows = (is_held_out & select_held_out_rows(untrained, 100)).nonzero()[:, 0]
    rows = rng.sample_rows(rows, _MAX_HOLDOUT_COUNT, rng.create_generator(rng.UPDATE_HOLDOUT))

    def evaluate_candidate(candidate: State) -> CrossValidationResult:
        if space:
            return space.replace_new_branch(candidate).cross_validate(rows, with_confidences=False)
        return evaluate_holdout(candidate, rows)

    before = evaluate_candidate(untrained) if len(rows) >= MIN_HOLDOUT_COUNT else None
    if not before or len(before.rows) < MIN_HOLDOUT_COUNT:
        return untrained, UpdateDecision(False, "there are too few images to validate training")
    training_mask = ~is_held_out & select_stratified_rows(labels, MAX_TRAINED_PER_CLASS)
    trained = train_increment(state, batch, settings, training_mask)
    after = evaluate_candidate(trained)

    counts = len(before.rows), int(before.is_correct.sum()), int(after.is_correct.sum())
    is_old = before.labels < len(state.prototypes.names)
    if counts[2] < counts[1] or after.is_correct[is_old].sum() < before.is_correct[is_old].sum():
        return untrained, UpdateDecision(False, "training lowered the held-out accuracy", *counts)
    return trained, UpdateDecision(True, "training did not lower the held-out accuracy", *counts)
