"""Base training on a timm backbone: its last blocks or an adapter, with ERL."""

import torch

from composite.data.sources import LabeledImages, TensorSource
from composite.memory.graph import select_stratified_rows
from composite.networks.branch import build_network
from composite.runtime import rng
from composite.runtime.device import Hardware
from composite.runtime.progress import track_progress
from composite.settings.schema import IncrementSettings, Settings
from composite.space.embedder import Embedder
from composite.space.features import LabeledFeatures, extract_labeled_features
from composite.space.prototypes import compute_class_means
from composite.state.types import State, create_shot_graph
from composite.trainers.branch import average_views, train_branch
from composite.trainers.fine_tuning import fine_tune_embedder
from composite.trainers.initial_state import (
    BaseTrainingResult,
    build_initial_state,
    select_embedded_rows,
)

MAX_TRAINED_PER_CLASS = 20
"""Images per class that train an adapter, so that large classes do not dominate its loss."""


def train_pretrained(
    images: LabeledImages, settings: Settings, hardware: Hardware, verbose: bool
) -> State:
    """Train the base session without checkpoints, because most of its time is inference."""
    embedder = load_pretrained_embedder(settings, hardware)
    rows = select_embedded_rows(images.labels, settings)
    tuning = fine_tune_embedder(
        embedder,
        images.labels[rows],
        lambda subset: TensorSource(images.pixels, rows[subset]),
        settings,
        verbose,
    )
    embedder, precomputed = tuning.embedder, tuning.trunk_features
    with track_progress("Base images", len(rows), verbose) as on_progress:
        batch = extract_labeled_features(embedder, images, rows, on_progress, precomputed)
    return train_adapter(embedder, batch, settings)


def load_pretrained_embedder(settings: Settings, hardware: Hardware) -> Embedder:
    """Return an embedder in which both networks output the pretrained features."""
    with rng.seed_global_generator(settings.seed, rng.WEIGHTS):
        network = build_network(settings.network, settings.image_size, pretrained=True)
    return Embedder.from_network(*network, settings, hardware)


def train_adapter(embedder: Embedder, batch: LabeledFeatures, settings: Settings) -> State:
    """Train the adapter of `embedder` on `batch` unless it has a tail; build the initial state."""
    graph = create_shot_graph(embedder, batch.trunk_features, batch.labels, batch.content_hashes)
    means = compute_class_means(average_views(graph.features), graph.labels)
    schedule = settings.base.model_dump(include={"batch_size", "graph_sample", "loss", "optimiser"})
    step_count = 0 if embedder.tail else settings.base.adapter_steps
    schedule |= {"steps": step_count, "pooled": True, "train_old_proxies": True}
    trained, proxies, _ = train_branch(
        embedder,
        old_proxies=embedder.new_branch.head.initialize_proxies(means, means[:0]),
        graph=graph,
        shots=graph.select_rows(torch.arange(0)),
        settings=IncrementSettings(**schedule),
        generator=rng.create_generator(settings.seed, rng.ADAPTER),
        training_mask=select_stratified_rows(graph.labels, MAX_TRAINED_PER_CLASS),
    )
    network = BaseTrainingResult([(embedder.trunk, trained.new_branch)], proxies)
    return build_initial_state(network, batch, settings, embedder.hardware)
