"""The last step of every session and edit."""

from dataclasses import replace

import torch
from torch import Tensor

from composite.space.prior import apply_confidence_prior
from composite.space.unknown import UnknownDetector
from composite.state.cross_validation import (
    CrossValidationResult,
    cross_validate,
    sample_reference_rows,
)
from composite.state.held_out_space import HeldOutSpace, fit_held_out_space
from composite.state.policies import select_policy
from composite.state.types import State


def finalize_state(
    state: State, *extra_rows: Tensor, space: HeldOutSpace | None = None
) -> tuple[State, CrossValidationResult]:
    """Fit the statistics, cross-validate, then set the concentration and the unknown detector.

    The result covers the reference rows, and the `extra_rows` of the graph that a report needs.
    A `space` must have been fitted without them.
    """
    policy = select_policy(state.embedder, state.exemplars)
    state = policy.fit_statistics(state)
    space = space or (None if extra_rows else fit_held_out_space(state))
    reference_rows = space.reference_rows if space else sample_reference_rows(state)
    rows = torch.cat([reference_rows, *extra_rows])
    result = space.cross_validate(rows) if space else cross_validate(state, rows)
    references = result.select_rows(reference_rows)
    confidences = references.confidences.cpu()
    if state.embedder.has_timm_backbone:
        evidence = references.log_norms.cpu(), references.dependence.cpu()
        confidences = apply_confidence_prior(confidences, *evidence)
    prototypes = replace(state.prototypes, concentration=result.concentration)
    detector = UnknownDetector(confidences, True, uses_rivalry=state.embedder.has_timm_backbone)
    return state.update_classifier(prototypes=prototypes, detector=detector), result


def finalize_session(state: State) -> State:
    """Finalize a benchmark's intermediate session, which needs statistics but no detector."""
    policy = select_policy(state.embedder, state.exemplars)
    return finalize_state(state)[0] if policy.uses_all_samples else state


def ensure_detector(state: State) -> State:
    """Finalize `state` if it has no detector: after the last session, or in format 1."""
    return state if state.classifier.detector else finalize_state(state)[0]
