"""Detection of images of one scene, such as a burst, from their pretrained features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.memory.graph import compute_class_ranks
from composite.state.types import State

# Distances are 1 - cosine, in the unit of `measure_unit_distance`.
_SCENE_DISTANCE = 1.6
_REPEAT_DISTANCE, _INDEPENDENT_DISTANCE = 0.5, 2
_DEFAULT_UNIT, _MAX_UNIT_FRACTION = 0.04, 0.12  # both typical of DINOv2 small
_MIN_RETAINED_FRACTION = 0.25  # of a class's other images, since a fixed camera has one scene
_CLASSES_PER_BATCH = 64


def compute_frozen_similarity(state: State, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the (rows, columns) cosines between pretrained features of the first view."""
    features = _get_frozen_features(state)[:, 0]
    return F.normalize(features[rows].float()) @ F.normalize(features[columns].float()).T


def measure_unit_distance(state: State) -> float:
    """Return the unit of distance, which adapts the thresholds to the backbone and the images.

    It is the median distance from an image to its zoomed view, but at most a fraction of that
    between classes, since zooming can change a pattern more than a new scene does.
    """
    step = len(state.graph.labels) // 300 + 1
    features = F.normalize(_get_frozen_features(state)[::step].float(), dim=2)
    first, last, labels = features[:, 0], features[:, -1], state.graph.labels[::step]
    unit = 1 - float((first * last).sum(1).median()) if state.embedder.space.zoom else _DEFAULT_UNIT
    if len(cosines := (first @ first.T)[labels[:, None] != labels]):
        unit = min(unit, _MAX_UNIT_FRACTION * (1 - float(cosines.median())))
    return max(unit, 1e-6)


def find_same_scene_rows(state: State, rows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows in `mask` to exclude along with the (n,) held-out `rows`, as of their scene.

    Training photos often come in bursts of one scene, while queries show other scenes. Also return
    the (n,) dependence of `rows` on the remainder, from 0 for a new scene to 1 for a repeat.
    """
    labels, unit = state.graph.labels[rows], measure_unit_distance(state)
    excluded_rows, dependence = [], torch.zeros(len(rows), device=rows.device)
    for classes in labels.unique().split(_CLASSES_PER_BATCH):  # classes are independent
        is_included = torch.isin(labels, classes)
        excluded, dependence[is_included] = _compare_scenes(state, rows[is_included], mask, unit)
        excluded_rows.append(excluded)
    return torch.cat(excluded_rows), dependence


def _compare_scenes(state: State, rows: Tensor, mask: Tensor, unit: float) -> tuple[Tensor, Tensor]:
    labels = state.graph.labels
    candidates = (mask & torch.isin(labels, labels[rows])).nonzero()[:, 0]
    is_same_class = labels[rows, None] == labels[candidates]
    similarities = is_same_class * compute_frozen_similarity(state, rows, candidates)
    cosines, order = similarities.amax(0).sort(stable=True)
    ranks, class_sizes = compute_class_ranks(labels[candidates[order]])
    is_removable = ranks >= _MIN_RETAINED_FRACTION * class_sizes
    is_excluded = (1 - cosines < _SCENE_DISTANCE * unit) & is_removable
    distances = (1 - F.pad(similarities[:, order[~is_excluded]], (0, 1)).amax(1)) / unit
    dependence = (_INDEPENDENT_DISTANCE - distances) / (_INDEPENDENT_DISTANCE - _REPEAT_DISTANCE)
    return candidates[order][is_excluded], dependence.clamp(0, 1)


def _get_frozen_features(state: State) -> Tensor:
    return state.graph.trunk_features[..., : state.embedder.base_branch.pooled_width]
