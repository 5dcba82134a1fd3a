"""One increment: a function of the previous state and the new shots only."""

from dataclasses import replace

import torch
from torch import Tensor

from composite.memory.neural_gas import NeuralGas
from composite.memory.selection import select_exemplars
from composite.runtime import rng
from composite.settings.schema import Settings
from composite.space.classifier import Classifier
from composite.space.drift import FeatureDrift
from composite.space.features import LabeledFeatures
from composite.state.policies import select_policy
from composite.state.types import State, create_shot_graph
from composite.trainers.branch import average_views, train_branch


def train_increment(
    state: State, batch: LabeledFeatures, settings: Settings, training_mask: Tensor | None = None
) -> State:
    """Add the new classes of `batch` and extend the old ones. The result is not finalized.

    `training_mask` marks the rows of the graph, then of `batch`, that may train the network.
    """
    graph, old_proxies = state.graph, state.classifier.proxies
    generator = rng.create_generator(settings.seed, rng.INCREMENT, len(old_proxies))
    labels, names = batch.align_labels(state.prototypes.names)
    shots = create_shot_graph(state.embedder, batch.trunk_features, labels, batch.content_hashes)
    inputs = state.embedder, old_proxies, graph, shots, settings.increment, generator
    embedder, proxies, gas = train_branch(*inputs, state.gas, training_mask)

    graph_drift, shot_drift = (
        FeatureDrift(part.features, embedder.compute_new_features(part.trunk_features), part.labels)
        for part in (graph, shots)
    )
    policy = select_policy(embedder, state.exemplars)
    prototypes = policy.compensate_drift(state, embedder, graph_drift, shot_drift)
    embeddings = embedder.embed_features(batch.trunk_features)
    prototypes = prototypes.add_embeddings(embeddings, labels, names)

    if gas:
        gas, rows = _assign_nodes(gas, graph_drift, shot_drift)
    else:
        rows = select_exemplars(shot_drift.after.mean(1), batch.labels, settings.memory, generator)
    shots = replace(shots, features=shot_drift.after).select_rows(rows)
    graph = replace(graph, features=graph_drift.after).append_graph(shots)
    exemplars = replace(state.exemplars, graph=graph)
    classifier = Classifier(embedder, prototypes, proxies, negatives=state.classifier.negatives)
    return State(classifier, exemplars, gas)


def _assign_nodes(
    gas: NeuralGas, exemplars: FeatureDrift, shots: FeatureDrift
) -> tuple[NeuralGas, Tensor]:
    """Move each node to its exemplar's new features. Also return the shot of each new node."""
    features = average_views(shots.after)
    distances = torch.cdist(gas.centers[len(exemplars.labels) :], features)
    is_other_class = shots.labels.unique()[:, None] != shots.labels
    rows = distances.masked_fill(is_other_class, torch.inf).argmin(1)
    return replace(gas, centers=torch.cat([average_views(exemplars.after), features[rows]])), rows
