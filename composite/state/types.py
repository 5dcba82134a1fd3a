"""The state that one session passes to the next."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from composite.memory.graph import ExemplarGraph
from composite.memory.neural_gas import NeuralGas
from composite.memory.store import ExemplarStore
from composite.settings.schema import SpaceSettings
from composite.space.classifier import Classifier
from composite.space.embedder import Embedder
from composite.space.prototypes import Prototypes


@dataclass(frozen=True)
class State:
    """Networks, class statistics and exemplars. Each session or edit creates a new state."""

    classifier: Classifier
    exemplars: ExemplarStore
    gas: NeuralGas | None = None

    @property
    def embedder(self) -> Embedder:
        return self.classifier.embedder

    @property
    def prototypes(self) -> Prototypes:
        return self.classifier.prototypes

    @property
    def graph(self) -> ExemplarGraph:
        return self.exemplars.graph

    @property
    def negative_hashes(self) -> list[int]:
        negatives = self.classifier.negatives
        return negatives.content_hashes.tolist() if negatives else []

    def count_removed_training_images(self) -> int:
        """Return how many of the images that trained the tail are no longer stored."""
        if not (tail := self.embedder.tail):
            return 0
        return int((~torch.isin(tail.trained_hashes, self.exemplars.content_hashes)).sum())

    def update_classifier(self, **changes: Any) -> Self:
        return replace(self, classifier=replace(self.classifier, **changes))

    def replace_space(self, space: SpaceSettings) -> Self:
        """Return the state with `space`. Its statistics are stale until they are refitted."""
        return self.update_classifier(embedder=replace(self.embedder, space=space))

    def select_rows(self, mask: Tensor) -> Self:
        """Keep the exemplars in (n,) `mask`. The prototypes are not updated."""
        gas = self.gas and self.gas.select_nodes(mask[: len(self.graph.labels)])
        return replace(self, exemplars=self.exemplars.select_rows(mask), gas=gas)

    def select_classes(self, mask: Tensor) -> Self:
        """Keep the classes in (classes,) `mask` and their exemplars, and renumber the labels."""
        if mask.all():
            return self
        state = self.select_rows(mask[self.exemplars.labels])
        state = replace(state, exemplars=state.exemplars.map_labels(mask.cumsum(0) - 1))
        prototypes, proxies = self.prototypes.select_classes(mask), self.classifier.proxies[mask]
        return state.update_classifier(prototypes=prototypes, proxies=proxies)


def create_shot_graph(
    embedder: Embedder, trunk_features: Tensor, labels: Tensor, content_hashes: Tensor
) -> ExemplarGraph:
    """Return the graph of n shots, with vertices from the new-knowledge network of `embedder`."""
    features = embedder.compute_new_features(trunk_features)
    is_shot = torch.ones_like(labels, dtype=torch.bool)
    return ExemplarGraph(trunk_features, features, labels, is_shot, content_hashes)
