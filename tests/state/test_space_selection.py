from dataclasses import replace

import pytest
import torch

import composite
from composite.memory.store import ExemplarStore
from composite.state.space_selection import select_space
from composite.trainers.resolver import resolve_settings


def create_state(model, informative_part):
    """Give the model's images random features, of which one of five parts follows the labels."""
    graph = model.state.graph
    parts = torch.randn(len(graph.labels), 2, 5, 64)
    parts[:, :, informative_part] += 0.4 * torch.randn(10, 1, 64)[graph.labels.cpu()]
    features = (parts.flatten(2) / 8).half().to(graph.labels.device)
    graph = replace(graph, trunk_features=features)
    graph = replace(graph, features=model.state.embedder.compute_new_features(features))
    state = replace(model.state, exemplars=ExemplarStore(graph))
    return state.replace_space(resolve_settings(".").space)


def test_selection_drops_uninformative_parts(photo_model):
    space = select_space(create_state(photo_model, informative_part=0)).embedder.space
    assert space.patch_scales[0] == 0
    assert space.backbone_weight >= 0.8


def test_selection_prefers_informative_tail(photo_model):
    space = select_space(create_state(photo_model, informative_part=3)).embedder.space
    assert (space.backbone_weight, space.base_weight) == (0.2, pytest.approx(0.4))


def test_explicit_setting_is_not_overridden(train_photos):
    model = train_photos({"apple": 9, "bean": 9, "fig": 9}, {"space.shrinkage": 0.123})
    space = composite.load(model.directory).state.embedder.space
    assert (space.shrinkage, space.select, space.patch_scales) == (0.123, False, (1, 1))
