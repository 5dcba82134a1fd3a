"""A model without classes, to which `add` gives the first ones."""

import os
from pathlib import Path

import torch

from composite.edits.report import Report
from composite.errors import ModelError
from composite.memory.store import ExemplarStore
from composite.model.model import Model
from composite.pipeline.photos import build_photo_model
from composite.runtime.device import detect_hardware
from composite.settings.overrides import collect_overrides
from composite.space.classifier import Classifier
from composite.space.embedder import Embedder
from composite.space.prototypes import Prototypes
from composite.state.types import State, create_shot_graph
from composite.storage.manifest import MANIFEST_NAME
from composite.storage.repository import require_empty_directory
from composite.trainers.pretrained import load_pretrained_embedder
from composite.trainers.resolver import (
    require_image_backbone,
    require_photo_settings,
    resolve_settings,
)


def create_empty_model(directory: Path, backbone: str | None = None) -> Model:
    """Save a model of the pretrained `backbone` and no class in the new or empty `directory`."""
    if (directory / MANIFEST_NAME).exists():
        raise ModelError(f"{directory} already holds a model. To serve it, omit --create.")
    require_empty_directory(directory)  # before the weights are downloaded
    settings = resolve_settings(os.curdir, *collect_overrides(backbone=backbone))
    require_image_backbone(settings)
    require_photo_settings(settings)
    state = _build_empty_state(load_pretrained_embedder(settings, detect_hardware()))
    model = build_photo_model(state, Report(), {}, settings, seconds=0)
    model.save(directory)
    return model


def _build_empty_state(embedder: Embedder) -> State:
    """One blank image gives the shapes of the features, and is then dropped."""
    pixels = torch.zeros(1, 3, embedder.image_size, embedder.image_size, dtype=torch.uint8)
    trunk_features = embedder.compute_trunk_features(pixels, training_views=True)
    labels = torch.zeros(1, dtype=torch.long, device=trunk_features.device)
    graph = create_shot_graph(embedder, trunk_features, labels, content_hashes=labels)
    prototypes = Prototypes.from_embeddings(embedder.embed_features(trunk_features), labels, ("",))
    state = State(Classifier(embedder, prototypes, graph.features.mean(1)), ExemplarStore(graph))
    return state.select_classes(labels != 0)
