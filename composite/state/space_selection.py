"""Choice of the embedding's part weights and shrinkage for one model, by cross-validation."""

from itertools import product

from torch import Tensor

from composite.memory.store import select_balanced_subset
from composite.settings.schema import SpaceSettings
from composite.space.calibration import compute_log_losses, fit_temperature
from composite.state.cross_validation import cross_validate, sample_reference_rows
from composite.state.policies import select_policy
from composite.state.types import State

_PATCH_SCALES = [(1, 1), (0.4, 0.6), (0, 0)]  # of the early and the last patch means
_SHRINKAGES = [0.15, 0.4, 0.7, 0.95]
_FROZEN_WEIGHTS = [0.2, 0.5, 0.8, 0.95]
_MAX_ROW_COUNT = 1000
_MIN_QUERY_COUNT = 8


def select_space(state: State) -> State:
    """Return `state` with the space that has the lowest held-out loss. It is not finalized.

    The frozen part is chosen alone, on all images. Its weight against the fine-tuned parts is
    then chosen on the images that those were not trained on.
    """
    space = state.embedder.space
    if not (space.select and space.refit and space.backbone_weight):
        return state
    mask = select_balanced_subset(state.graph.labels, _MAX_ROW_COUNT, min_per_class=5)
    sample = select_policy(state.embedder, state.exemplars).remove_samples(state, ~mask)
    frozen = space.replace(base_weight=0, new_weight=0)
    scales = _PATCH_SCALES if state.embedder.has_patch_features else [space.patch_scales]
    grid = product(scales, _SHRINKAGES)
    frozen = _select_best(sample, frozen, [{"patch_scales": p, "shrinkage": s} for p, s in grid])
    space = space.replace(patch_scales=frozen.patch_scales, shrinkage=frozen.shrinkage)
    if state.embedder.tail:
        space = _select_best(sample, space, [_split_weight(space, w) for w in _FROZEN_WEIGHTS])
    return state.replace_space(space)


def _split_weight(space: SpaceSettings, frozen_weight: float) -> dict[str, object]:
    """Give the two networks the remainder of `frozen_weight`, in their proportion in `space`."""
    scale = (1 - frozen_weight) / (space.base_weight + space.new_weight or 1)
    weights = {"base_weight": scale * space.base_weight, "new_weight": scale * space.new_weight}
    return {"backbone_weight": frozen_weight, **weights}


def _select_best(
    state: State, default: SpaceSettings, changes: list[dict[str, object]]
) -> SpaceSettings:
    """Apply the best of `changes` to `default`, if it is better by half a standard error."""
    baseline = _compute_losses(state.replace_space(default))
    if len(baseline) < _MIN_QUERY_COUNT:
        return default
    best, best_gain = default, 0.0
    for space in (default.replace(**change) for change in changes):
        if space != default:
            gains = baseline - _compute_losses(state.replace_space(space))
            if (gain := float(gains.mean() - gains.std() / len(gains) ** 0.5 / 2)) > best_gain:
                best, best_gain = space, gain
    return best


def _compute_losses(state: State) -> Tensor:
    result = cross_validate(state, sample_reference_rows(state))
    similarities = result.true_class_similarities, result.negative_similarities
    return compute_log_losses(*similarities, fit_temperature(*similarities))
