"""Movement of samples between the graph and the archive, which bounds the time of an edit."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from composite.memory import store
from composite.memory.archive import MAX_BLOCK_SIZE
from composite.space.features import LabeledFeatures
from composite.space.prototypes import compute_class_means
from composite.state.policies import select_policy
from composite.state.types import State, create_shot_graph


def archive_samples(state: State, batch: LabeledFeatures) -> State:
    """Add `batch` to the archive and to the prototypes, embedding one block at a time."""
    embedder, proxies = state.embedder, state.classifier.proxies
    labels, names = batch.align_labels(state.prototypes.names)
    classes, indices, counts = labels.unique(return_inverse=True, return_counts=True)
    embedding_sums = proxies.new_zeros(len(classes), state.prototypes.means.shape[1])
    output_sums = proxies.new_zeros(len(classes), proxies.shape[1])
    for rows in torch.arange(len(labels)).split(MAX_BLOCK_SIZE):
        features = batch.trunk_features[rows]
        present, local, sizes = indices[rows].unique(return_inverse=True, return_counts=True)
        embeddings = embedder.embed_features(features)
        outputs = F.normalize(embedder.compute_new_features(features).mean(1))
        embedding_sums[present] += sizes[:, None] * compute_class_means(embeddings, local)
        output_sums[present] += sizes[:, None] * compute_class_means(outputs, local)
    head, means = embedder.new_branch.head, embedding_sums.div_(counts[:, None])
    new_proxies = head.initialize_proxies(output_sums[classes >= len(proxies)], proxies)
    prototypes = state.prototypes.merge_means(names, classes, means, counts)
    state = state.update_classifier(
        prototypes=prototypes, proxies=torch.cat([proxies, new_proxies])
    )
    exemplars = state.exemplars.archive_rows(batch.trunk_features, labels, batch.content_hashes)
    return replace(state, exemplars=exemplars)


def rebalance_store(state: State) -> State:
    """Archive the excess of a graph above `MAX_GRAPH_SIZE`, or refill a small one."""
    policy = select_policy(state.embedder, state.exemplars)
    graph, archive = state.graph, state.exemplars.archive
    if policy.uses_all_samples and len(graph.labels) > store.MAX_GRAPH_SIZE:
        mask = store.select_working_set(graph.labels)
        excess = (t[~mask] for t in (graph.trunk_features, graph.labels, graph.content_hashes))
        exemplars = store.ExemplarStore(graph.select_rows(mask), archive).archive_rows(*excess)
        return replace(policy.fit_statistics(state), exemplars=exemplars)  # the last refit
    is_small = len(state.exemplars.labels) <= store.MAX_GRAPH_SIZE
    if not archive or not (is_small or len(graph.labels) < store.MAX_GRAPH_SIZE / 4):
        return state
    mask = store.select_working_set(archive.labels, 1 if is_small else 0.5)
    features, labels = torch.cat(archive.read_features(mask)), archive.labels[mask]
    shots = create_shot_graph(state.embedder, features, labels, archive.content_hashes[mask])
    exemplars = store.ExemplarStore(graph.append_graph(shots), archive.select_rows(~mask))
    return replace(state, exemplars=exemplars)
