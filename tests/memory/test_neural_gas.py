"""The neural gas: its update rule, its fit, and its nodes in a trained model."""

from math import exp

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.memory import neural_gas
from composite.memory.neural_gas import NeuralGas, fit_gas
from composite.runtime.rng import create_generator


@pytest.mark.parametrize("fixed_count", [0, 4])
def test_adapt_nodes_matches_reference(monkeypatch, fixed_count):
    monkeypatch.setattr(neural_gas, "MAX_EDGE_AGE", 3)
    initial_centers, features = torch.randn(6, 3), torch.randn(80, 3)
    centers, ages = list(initial_centers), {}
    for feature in features:
        order = sorted(range(6), key=lambda node: (feature - centers[node]).norm())
        for rank, node in enumerate(order, 1):
            if node >= fixed_count:
                centers[node] = centers[node] + 0.02 * exp(-rank) * (feature - centers[node])
        ages = {edge: age + (order[0] in edge) for edge, age in ages.items()}
        ages = {edge: age for edge, age in ages.items() if age <= 3}
        ages[frozenset(order[:2])] = 1

    gas = NeuralGas(initial_centers, initial_centers, torch.zeros(6, 6, dtype=torch.long))
    gas = gas.adapt_nodes(features, fixed_count=fixed_count)

    assert_close(gas.centers, torch.stack(centers))
    assert gas.ages.tolist() == [
        [ages.get(frozenset((i, j)), 0) for j in range(6)] for i in range(6)
    ]


def test_fit_gas_connects_nodes_within_clusters():
    labels = torch.arange(300) % 3
    features = F.normalize(torch.eye(8)[labels] + 0.1 * torch.randn(300, 8))

    gas, rows = fit_gas(features, labels, 30, create_generator(0))

    assert gas.centers.equal(features[rows])
    assert labels[rows.unique()].bincount().min() > 4
    endpoint_labels = labels[rows][gas.ages.nonzero()]
    assert len(endpoint_labels) > 30
    assert endpoint_labels[:, 0].equal(endpoint_labels[:, 1])
    assert 0 < gas.variances.min() <= gas.variances.max() < 0.1


def test_topic_stores_one_exemplar_per_node(train_digits):
    model = train_digits({"memory.gas_nodes": 40}, method="topic")
    state = model.state
    assert state.graph.labels[-4:].tolist() == [6, 7, 8, 9]
    assert_close(state.gas.centers, F.normalize(state.graph.features[:, 0]))
    assert state.gas.ages[-4:].any(1).all(), "each new node has an edge"
    model.remove("0", "7")
    state = model.state
    assert state.gas.ages.shape == (len(state.graph.labels),) * 2
