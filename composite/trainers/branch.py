"""Training of a branch on stored trunk features."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.errors import SettingsError
from composite.memory.graph import ExemplarGraph
from composite.memory.neural_gas import NeuralGas
from composite.runtime.rng import sample_rows
from composite.settings.schema import IncrementSettings
from composite.space.embedder import Embedder
from composite.space.prototypes import compute_class_means
from composite.trainers.loop import TrainingLoop
from composite.trainers.objectives import FRAME_KEY
from composite.trainers.terms import Step, TeacherOutputs

_STEPS_PER_RECORD = 10


def train_branch(
    embedder: Embedder,
    old_proxies: Tensor,
    graph: ExemplarGraph,
    shots: ExemplarGraph,
    settings: IncrementSettings,
    generator: torch.Generator,
    gas: NeuralGas | None = None,
    training_mask: Tensor | None = None,
) -> tuple[Embedder, Tensor, NeuralGas | None]:
    """Train a copy of `embedder.new_branch`. Return it with all classes' proxies and the gas.

    `training_mask` marks the rows of `graph`, then of `shots`, that may be used; by default, all.
    """
    pool, graph_size, old_count = graph.append_graph(shots), len(graph.labels), len(old_proxies)
    training_mask = torch.ones_like(pool.is_shot) if training_mask is None else training_mask
    is_new, teacher_head = training_mask & (pool.labels >= old_count), embedder.new_branch.head
    means = compute_class_means(
        average_views(pool.features[is_new]), pool.labels[is_new] - old_count
    )
    if has_frame := FRAME_KEY in teacher_head.tensors:
        new_proxies = _take_unused_vertices(
            teacher_head.tensors[FRAME_KEY], old_proxies, len(means)
        )
    else:
        new_proxies = teacher_head.initialize_proxies(means, old_proxies)
    proxies = torch.cat([old_proxies, new_proxies])
    gas = gas and gas.add_nodes(average_views(shots.features), shots.labels)
    if not settings.steps:
        return embedder, proxies, gas
    branch = deepcopy(embedder.new_branch).requires_grad_()
    fixed_count = 0 if settings.train_old_proxies else old_count
    fixed_proxies = proxies if has_frame else proxies[:fixed_count]
    trained_proxies = proxies[len(fixed_proxies) :].clone().requires_grad_()

    if settings.replay_means:
        pool, training_mask = _replace_exemplars_by_means(embedder, pool, training_mask, graph_size)

    def iterate_steps() -> Iterator[Step]:
        nonlocal gas
        candidates = training_mask.nonzero()[:, 0]
        for _ in range(settings.steps):
            labeled, unlabeled = _sample_batch(candidates, graph, settings, generator)
            rows, sizes = torch.cat([labeled, unlabeled]), [len(labeled), len(unlabeled)]
            views = torch.randint(pool.features.shape[1], rows.shape, generator=generator)
            branch.train(settings.update_batch_norm and len(rows) > 1)
            with embedder.hardware.enable_autocast():
                features, exemplars = branch(pool.trunk_features[rows, views])[1].split(sizes)
            teacher_features, vertices = F.normalize(pool.features[rows, views]).split(sizes)
            labels = pool.labels[labeled]
            if gas:
                new_features = F.normalize(features[labels >= old_count])
                gas = gas.adapt_nodes(new_features, fixed_count=graph_size)
            teacher = TeacherOutputs(teacher_features, old_proxies, teacher_head, gas, unlabeled)
            proxies, exemplars = torch.cat([fixed_proxies, trained_proxies]), F.normalize(exemplars)
            yield Step(features, labels, proxies, branch.head, exemplars, vertices, teacher)

    dtype = embedder.hardware.dtype
    loop = TrainingLoop(branch, trained_proxies, settings, settings.steps, dtype, "increment")
    steps = iterate_steps()
    for _ in range(0, settings.steps, _STEPS_PER_RECORD):
        loop.run_steps(islice(steps, _STEPS_PER_RECORD))
    trained_embedder = replace(embedder, new_branch=branch.eval().requires_grad_(False))
    return trained_embedder, torch.cat([fixed_proxies, trained_proxies.detach()]), gas


def average_views(features: Tensor) -> Tensor:
    """Map (n, views, d) `features` to (n, d) unit rows."""
    return F.normalize(features.mean(1))


def _take_unused_vertices(frame: Tensor, old_proxies: Tensor, count: int) -> Tensor:
    """Return the first `count` rows of `frame` that are not among `old_proxies`."""
    unused = frame[~(frame @ old_proxies.T > 0.5).any(1)]
    if len(unused) < count:
        raise SettingsError(f"This model's simplex frame has room for {len(frame)} classes only.")
    return unused[:count]


def _replace_exemplars_by_means(
    embedder: Embedder, pool: ExemplarGraph, training_mask: Tensor, graph_size: int
) -> tuple[ExemplarGraph, Tensor]:
    """Among the first `graph_size` rows, keep one per class in the mask, and make it the mean."""
    rows = training_mask[:graph_size].nonzero()[:, 0]
    if not len(rows):
        return pool, training_mask
    rows = rows[pool.labels[rows].argsort(stable=True)]
    _, labels, counts = pool.labels[rows].unique(return_inverse=True, return_counts=True)
    kept, stored = rows[counts.cumsum(0) - 1], pool.trunk_features[rows]
    means = compute_class_means(stored.flatten(1).float(), labels)
    means = means.unflatten(1, stored.shape[1:]).to(stored.dtype)
    trunk_features = pool.trunk_features.index_copy(0, kept, means)
    features = pool.features.index_copy(0, kept, embedder.compute_new_features(means))
    mask = training_mask.index_fill(0, rows, False).index_fill(0, kept, True)
    return replace(pool, trunk_features=trunk_features, features=features), mask


def _sample_batch(
    rows: Tensor, graph: ExemplarGraph, settings: IncrementSettings, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Sample labeled images and exemplars from `rows`, in which new shots follow `graph`."""
    exemplars = rows[rows < len(graph.labels)]
    groups = [
        (rows[rows >= len(graph.labels)], settings.batch_size),
        (exemplars[graph.is_shot[exemplars]], settings.replay_shots),
        (exemplars[~graph.is_shot[exemplars]], settings.replay_base),
    ]
    if settings.pooled:
        groups = [(rows, settings.batch_size)]
    labeled = torch.cat([sample_rows(group, count, generator) for group, count in groups])
    return labeled, sample_rows(exemplars, settings.graph_sample, generator)
