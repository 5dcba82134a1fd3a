"""Statistics policies: how the whitening and the prototypes follow a change to the exemplars."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from composite.memory.store import ExemplarStore
from composite.networks.layers import Adapter
from composite.networks.twin import TwinBranch
from composite.space.drift import FeatureDrift, compensate_drift
from composite.space.embedder import Embedder
from composite.space.prototypes import Prototypes, compute_class_means
from composite.space.whitening import Whitening
from composite.state.types import State


@dataclass(frozen=True)
class Fold:
    """The space as it would be without some exemplars.

    is_affected: (classes,) marks the classes that change. prototypes: of those that are not empty.
    """

    embedder: Embedder
    prototypes: Prototypes
    is_affected: Tensor


class StatisticsPolicy:
    """The default operations: a fixed whitening, and running means. No method mutates `state`."""

    can_train = True
    """Whether the old prototypes stay valid if the new-knowledge network is trained."""
    fits_base_whitening = False
    """Whether the whitening is fitted once, to the base session."""
    uses_all_samples = True
    """If so, the graph's size is limited, and the confidence and concentration use all samples."""
    max_fold_class_size: int | None = None
    """Exemplars per class to which a fold is fitted, which bounds its time."""

    def fit_statistics(self, state: State) -> State:
        """Bring the whitening and the prototypes up to date with the exemplars."""
        return state

    def compensate_drift(
        self, state: State, embedder: Embedder, exemplars: FeatureDrift, shots: FeatureDrift
    ) -> Prototypes:
        """Return the prototypes of `state` in the space of the newly trained `embedder`."""
        return state.prototypes

    def remove_samples(self, state: State, mask: Tensor) -> State:
        """Drop the exemplars in (n,) `mask`, and each class that they leave empty."""
        prototypes = self._subtract_samples(state, mask)
        state = state.select_rows(~mask).update_classifier(prototypes=prototypes)
        return state.select_classes(prototypes.counts > 0)

    def build_fold(self, state: State, mask: Tensor) -> Fold:
        """Exclude the graph's rows in `mask`. The cost depends on the affected classes only."""
        labels, counts = state.graph.labels[mask], state.prototypes.counts
        is_affected = torch.zeros_like(counts, dtype=torch.bool).index_fill(0, labels, True)
        embeddings = state.embedder.embed_features(state.graph.trunk_features[mask])
        prototypes = state.prototypes.select_classes(is_affected)
        prototypes = prototypes.remove_embeddings(embeddings, (is_affected.cumsum(0) - 1)[labels])
        return Fold(state.embedder, prototypes.select_classes(prototypes.counts > 0), is_affected)

    def revert_training(self, state: State) -> State:
        """Return `state` with networks that were not trained on its shots, as far as possible."""
        embedder, graph = self._reset_networks(state.embedder), state.graph
        features = embedder.compute_new_features(graph.trunk_features)
        drift = FeatureDrift(graph.features, features, graph.labels)
        prototypes = self.compensate_drift(state, embedder, drift, drift)
        classifier = replace(state.classifier, embedder=embedder, prototypes=prototypes)
        return State(classifier, ExemplarStore(replace(graph, features=features)))

    def _reset_networks(self, embedder: Embedder) -> Embedder:
        return replace(embedder, new_branch=embedder.base_branch.get_initial_new_branch())

    def _subtract_samples(self, state: State, mask: Tensor) -> Prototypes:
        embeddings = state.embedder.embed_features(state.exemplars.read_features(mask))
        return state.prototypes.remove_embeddings(embeddings, state.exemplars.labels[mask])


class IncrementalPolicy(StatisticsPolicy):
    """The benchmark protocol: old images are unavailable, so their drift is estimated."""

    fits_base_whitening = True
    uses_all_samples = False

    def compensate_drift(
        self, state: State, embedder: Embedder, exemplars: FeatureDrift, shots: FeatureDrift
    ) -> Prototypes:
        return compensate_drift(state.prototypes, embedder, exemplars, shots)


class RefitPolicy(StatisticsPolicy):
    """All samples are in the graph, so the statistics are refitted, whatever the order of edits."""

    max_fold_class_size = 100

    def fit_statistics(self, state: State, mask: Tensor | None = None) -> State:
        """With an (n,) `mask`, the whitening is fitted to those rows only."""
        embedder, graph = state.embedder, state.graph
        pooled, projected = embedder.run_branch(embedder.base_branch, graph.trunk_features)
        if embedder.space.whiten:
            rows = slice(None) if mask is None else mask
            labels = graph.labels[rows].unique(return_inverse=True)[1]
            labels = labels.repeat_interleave(pooled.shape[1])  # each view is a sample

            def fit(features: Tensor, scales: Tensor | None = None) -> Whitening:
                samples = features[rows].flatten(0, 1)
                return Whitening.fit_balanced(
                    samples, labels, state.embedder.space.shrinkage, scales
                )

            fit_pooled = partial(fit, scales=embedder.get_pooled_scales())
            is_independent = isinstance(embedder.base_branch, TwinBranch)
            shares = embedder.space.get_network_shares(is_independent)
            whitening = Whitening.fit_per_backbone(fit_pooled, pooled, shares)
            embedder = replace(embedder, pooled_whitening=whitening)
            if embedder.space.base_weight or embedder.space.new_weight:
                embedder = replace(embedder, projected_whitening=fit(projected))
            if isinstance(branch := embedder.base_branch, TwinBranch):
                new = embedder.run_branch(branch.second, graph.trunk_features).projected
                embedder = replace(embedder, new_whitening=fit(new))
        parts = (features.mean(1) for features in (pooled, projected, graph.features))
        means = compute_class_means(embedder.concatenate_parts(*parts), graph.labels)
        prototypes = replace(state.prototypes, means=means, counts=graph.labels.bincount())
        return state.update_classifier(embedder=embedder, prototypes=prototypes)

    def build_fold(self, state: State, mask: Tensor) -> Fold:
        fitted = self.fit_statistics(self.remove_samples(state, mask))
        is_affected = torch.ones_like(state.prototypes.counts, dtype=torch.bool)
        return Fold(fitted.embedder, fitted.prototypes, is_affected)

    def _reset_networks(self, embedder: Embedder) -> Embedder:
        branch = deepcopy(embedder.base_branch)
        for adapter in branch.modules():
            if isinstance(adapter, Adapter):
                adapter.reset_parameters()
        return replace(embedder, base_branch=branch, new_branch=branch.get_initial_new_branch())

    def _subtract_samples(self, state: State, mask: Tensor) -> Prototypes:
        """Update the counts only, because `fit_statistics` replaces the means."""
        counts = state.graph.labels[~mask].bincount(minlength=len(state.prototypes.names))
        return replace(state.prototypes, counts=counts)


class ArchivePolicy(StatisticsPolicy):
    """A refitted model that outgrew its graph. Its networks and whitening stay as they are."""

    can_train = False

    def revert_training(self, state: State) -> State:
        return state


def select_policy(embedder: Embedder, exemplars: ExemplarStore | None = None) -> StatisticsPolicy:
    if not embedder.space.refit:
        return IncrementalPolicy()
    return ArchivePolicy() if exemplars and exemplars.archive else RefitPolicy()
