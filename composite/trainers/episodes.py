"""CEC's pseudo-incremental learning: the attention trains on episodes of base images."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from composite.data.sources import LabeledImages, TensorSource
from composite.errors import DataError
from composite.memory.graph import select_stratified_rows
from composite.networks.graph_attention import GraphAttention
from composite.runtime import rng
from composite.runtime.device import MAX_BATCH_SIZE
from composite.settings.schema import IncrementSettings, LossSettings, OptimizerSettings, Settings
from composite.space.decision_rules import CecOptions, get_attention_key
from composite.space.embedder import Embedder
from composite.space.features import extract_features
from composite.state.types import State
from composite.trainers.loop import TrainingLoop
from composite.trainers.terms import Step


def needs_fitting(settings: Settings) -> bool:
    """Return whether `settings.classifier` has weights of its own."""
    return settings.classifier == "cec"


def fit_classifier(state: State, images: LabeledImages, settings: Settings) -> State:
    """Return the base session's `state` with the weights that `settings.classifier` needs."""
    if not needs_fitting(settings):
        return state
    options = CecOptions.model_validate(settings.options.get("cec", {}))
    embeddings = _embed_rotations(state.embedder, images, options.images_per_class)
    branch = deepcopy(state.embedder.new_branch)
    for key, weight in _train_attention(embeddings, settings, options).state_dict().items():
        branch.head.tensors[get_attention_key(key)] = weight
    return state.update_classifier(embedder=replace(state.embedder, new_branch=branch))


def sample_episode(
    embeddings: Tensor, options: CecOptions, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, labels and prototypes of some classes, and of a rotation of each.

    embeddings: (4, classes, images, d) of each image after 0 to 3 quarter turns.
    """
    _, class_count, image_count, _ = embeddings.shape
    classes = rng.sample_rows(torch.arange(class_count), options.ways, generator)[:, None]
    order = torch.rand(len(classes), image_count, generator=generator).argsort(1)
    images = order[:, : 1 + options.queries]
    turns = torch.randint(1, 4, classes.shape, generator=generator)
    episode = torch.cat([embeddings[0, classes, images], embeddings[turns, classes, images]])
    labels = torch.arange(len(episode), device=episode.device)
    return (
        episode[:, 1:].flatten(0, 1),
        labels.repeat_interleave(images.shape[1] - 1),
        episode[:, 0],
    )


def _embed_rotations(embedder: Embedder, images: LabeledImages, limit: int) -> Tensor:
    """Return the argument of `sample_episode`, with as many images as the smallest class has."""
    if (count := min(int(images.labels.bincount().min()), limit)) < 2:
        raise DataError("The classifier cec requires at least two images of each base class.")
    rows = select_stratified_rows(images.labels, count).nonzero()[:, 0]
    rows = rows[images.labels[rows].argsort(stable=True)]
    embeddings = [
        embedder.embed_features(batch.trunk_features)
        for turns in range(4)
        for chunk in rows.split(4 * MAX_BATCH_SIZE)
        for batch in extract_features(
            embedder, TensorSource(images.pixels[chunk].rot90(turns, (2, 3)))
        )
    ]
    return torch.cat(embeddings).unflatten(0, (4, -1, count))


def _train_attention(embeddings: Tensor, settings: Settings, options: CecOptions) -> GraphAttention:
    key, device = (settings.seed, rng.EPISODES), embeddings.device
    with rng.seed_global_generator(*key, rng.WEIGHTS):
        attention = GraphAttention(embeddings.shape[-1]).to(device)
    generator = rng.create_generator(*key)
    dropout_generator = torch.Generator(device).manual_seed(generator.initial_seed() ^ 1)
    no_rows = embeddings[0, 0, :0]

    def compute_logits(queries: Tensor, prototypes: Tensor) -> Tensor:
        return settings.network.scale * attention(queries, prototypes, dropout_generator)

    def iterate_steps() -> Iterator[Step]:
        while True:
            episode = sample_episode(embeddings, options, generator)
            yield Step(*episode, compute_logits, no_rows, no_rows)

    optimizer = OptimizerSettings(name="sgd", rate=options.rate, weight_decay=5e-4, rise=0, fall=1)
    schedule = IncrementSettings(loss=LossSettings(terms={"cosine": 1}), optimiser=optimizer)
    step_count = options.episodes_per_epoch * settings.base.epochs
    loop = TrainingLoop(attention, no_rows, schedule, step_count, torch.float32, "attention")
    for _ in range(settings.base.epochs):
        loop.run_steps(islice(iterate_steps(), options.episodes_per_epoch))
    return attention
