"""The state after base training: whitening, prototypes and exemplars."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from composite.data.sources import LabeledImages, TensorSource
from composite.memory.graph import select_stratified_rows
from composite.memory.neural_gas import fit_gas
from composite.memory.selection import select_exemplars
from composite.memory.store import ExemplarStore
from composite.networks.branch import split_network
from composite.networks.twin import Network, join_networks, separate_networks
from composite.runtime import rng
from composite.runtime.device import Hardware
from composite.runtime.progress import ProgressCallback
from composite.settings.schema import Settings
from composite.space.classifier import Classifier
from composite.space.embedder import Embedder
from composite.space.features import LabeledFeatures, extract_features, extract_labeled_features
from composite.space.prototypes import Prototypes, compute_class_means
from composite.space.whitening import Whitening
from composite.state.policies import select_policy
from composite.state.space_selection import select_space
from composite.state.types import State, create_shot_graph

MAX_FITTED_COUNT = 50_000
"""The approximate limit on base images whose features are in memory at once."""


@dataclass(frozen=True)
class BaseTrainingResult:
    """networks: the base-knowledge network, then the new-knowledge one if it is independent.

    proxies: (base classes, d) of the last network.
    """

    networks: list[Network]
    proxies: Tensor

    @classmethod
    def from_classifier(cls, classifier: Classifier) -> Self:
        """Copy the networks of `classifier`, which must be that of a base session."""
        network = deepcopy((classifier.embedder.trunk, classifier.embedder.base_branch))
        return cls(separate_networks(*network), classifier.proxies)


def select_embedded_rows(labels: Tensor, settings: Settings) -> Tensor:
    """Return the rows of (n,) base `labels` that enter the prototypes."""
    limit = len(labels) if settings.base.embedded == "all" else settings.base.embedded
    return select_stratified_rows(labels, limit).nonzero()[:, 0]


def build_initial_state(
    result: BaseTrainingResult,
    samples: LabeledImages | LabeledFeatures,
    settings: Settings,
    hardware: Hardware,
    on_progress: ProgressCallback = lambda _: None,
) -> State:
    """Fit the space to the base `samples`, with copies of the networks of `result`.

    The state is not finalized. `on_progress` counts embedded images.
    """
    networks = deepcopy(result.networks[: 1 + settings.network.independent])
    trunk, branch = join_networks([split_network(*n, settings.network) for n in networks])
    embedder = Embedder.from_network(trunk, branch, settings, hardware)
    if isinstance(samples, LabeledImages) and embedder.is_pretrained:  # run a large trunk once
        rows = select_embedded_rows(samples.labels, settings)
        samples = extract_labeled_features(embedder, samples, rows)

    def iterate_trunk_features(rows: Tensor) -> Iterator[Tensor]:
        if isinstance(samples, LabeledFeatures):
            return iter([samples.trunk_features[rows]])
        batches = extract_features(
            embedder, TensorSource(samples.pixels, rows), training_views=True
        )
        return (batch.trunk_features for batch in batches)

    def iterate_outputs(rows: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Yield batches of each embedding part's features, and of labels."""
        labels = samples.labels[rows].to(hardware.device)
        for features in iterate_trunk_features(rows):
            pooled, projected = embedder.run_branch(branch, features)
            new = embedder.compute_new_features(features) if len(networks) > 1 else projected
            batch_labels, labels = labels.tensor_split([len(features)])
            yield pooled.mean(1), projected.mean(1), new.mean(1), batch_labels
            on_progress(len(features))

    fitted_rows, streamed_rows = _partition_rows(samples.labels, settings)
    pooled, projected, new, labels = map(torch.cat, zip(*iterate_outputs(fitted_rows), strict=True))
    embedder = replace(embedder, new_branch=deepcopy(embedder.new_branch))
    head, proxies = embedder.new_branch.head, result.proxies
    if settings.base_rows == "means":
        proxies = head.initialize_proxies(compute_class_means(F.normalize(new), labels), proxies)
    else:
        head.fit_mean_direction(new)
    if settings.space.whiten and select_policy(embedder).fits_base_whitening:
        fit = partial(Whitening.fit, labels=labels, shrinkage=settings.space.shrinkage)
        shares = settings.space.get_network_shares(settings.network.independent)
        whitening = Whitening.fit_per_backbone(fit, pooled, shares)
        embedder = replace(embedder, pooled_whitening=whitening, projected_whitening=fit(projected))
        embedder = replace(embedder, new_whitening=fit(new) if len(networks) > 1 else None)
    embeddings = embedder.concatenate_parts(pooled, projected, new)
    prototypes = Prototypes.from_embeddings(embeddings, labels, samples.class_names)
    for *outputs, batch_labels in iterate_outputs(streamed_rows) if len(streamed_rows) else ():
        embeddings = embedder.concatenate_parts(*outputs)
        prototypes = prototypes.add_embeddings(embeddings, batch_labels, prototypes.names)

    generator, gas = rng.create_generator(settings.seed, rng.BASE_EXEMPLARS), None
    if settings.memory.gas_nodes:
        gas, selected = fit_gas(F.normalize(new), labels, settings.memory.gas_nodes, generator)
    else:
        selected = select_exemplars(new, labels, settings.memory, generator)
    rows, hashes = fitted_rows[selected.to(fitted_rows.device)], torch.zeros_like(selected)
    if isinstance(samples, LabeledFeatures):
        hashes = samples.content_hashes[rows]
    features = torch.cat(list(iterate_trunk_features(rows)))
    graph = create_shot_graph(embedder, features, labels[selected], hashes)
    exemplars = ExemplarStore(replace(graph, is_shot=~graph.is_shot))
    return select_space(State(Classifier(embedder, prototypes, proxies), exemplars, gas))


def _partition_rows(labels: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """Return the rows for the whitening and the exemplars, and those that only enter the means."""
    rows, per_class = select_embedded_rows(labels, settings), settings.memory.per_class
    quota = MAX_FITTED_COUNT // (int(labels.max()) + 1)
    limit = len(rows) if per_class == "all" else max(quota, 2 * per_class, 2)
    is_fitted = select_stratified_rows(labels[rows], limit)
    return rows[is_fitted], rows[~is_fitted]
