"""The parts of CEC, FACT and NC-FSCIL, in training."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from composite.errors import SettingsError
from composite.networks.branch import build_network
from composite.runtime.records import read_log
from composite.space.decision_rules import CecOptions, get_decision_rule
from composite.trainers import branch
from composite.trainers.episodes import sample_episode
from composite.trainers.objectives import create_objective
from composite.trainers.resolver import resolve_settings

ONE_EPOCH = {"base.epochs": 1}


def test_fact_mixes_feature_maps_of_neighbors():
    settings = resolve_settings("digits", {"method": "fact", "base.options.fact.mix_alpha": 1})
    trunk, upper = build_network(settings.network, 8)
    objective = create_objective(trunk, upper, 6, settings).eval()
    inputs, labels = torch.randn(3, 3, 8, 8), torch.tensor([2, 2, 5])

    step = objective(inputs, labels, torch.full((3, 10), 0.25), inputs[:0], torch.empty(0, 64))

    maps = trunk[:2](inputs)
    expected = upper(trunk[2:](0.75 * maps + 0.25 * maps[[2, 0, 1]]))[1]
    assert_close(step.extras["mixtures"], expected, atol=1e-4, rtol=0)
    assert_close(step.features, upper(trunk(inputs))[1])
    assert step.extras["is_mixed"].tolist() == [True, False, True]
    assert (len(step.proxies), len(step.extras["all_proxies"])) == (6, 46)


def test_fact_classifier_matches_reference(model, test_images):
    classifier = model.state.classifier
    trunk_features = classifier.embedder.compute_trunk_features(test_images.pixels[::10])
    classify = get_decision_rule("fact", {"fact": {"virtual_weight": 0.99}})
    with pytest.raises(SettingsError, match="no tensor 'virtual_proxies'"):
        classify(classifier, trunk_features)
    classifier.embedder.new_branch.head.tensors["virtual_proxies"] = virtual = torch.randn(5, 64)
    proxies, expected = F.normalize(classifier.proxies), []
    for x in F.normalize(classifier.embedder.compute_new_features(trunk_features)[:, 0]):
        indirect = sum((x @ v) * (proxies @ v) for v in F.normalize(virtual)).softmax(0)
        expected.append(int((0.99 * indirect + 0.01 * (10 * proxies @ x).softmax(0)).argmax()))
    assert classify(classifier, trunk_features).tolist() == expected
    assert classifier.classify_by_softmax(trunk_features).tolist() != expected


def test_nc_fscil_keeps_frame_fixed_and_replays_class_means(train_digits, monkeypatch, device):
    steps, create_step = [], branch.Step
    monkeypatch.setattr(branch, "Step", lambda *a: steps.append(create_step(*a)) or steps[-1])
    run = train_digits(ONE_EPOCH, method="nc-fscil").run
    proxies, graph = run.state.classifier.proxies, run.state.graph

    assert_close((proxies @ proxies.T).cpu(), torch.full((10, 10), -1 / 63).fill_diagonal_(1))
    assert steps[-1].labels.bincount().tolist() == [1] * 8 + [5] * 2
    first, means = (
        steps[0],
        torch.stack([graph.trunk_features[graph.labels == c].mean(0) for c in range(6)]),
    )
    expected = run.classifiers[0].embedder.compute_new_features(means)[:, 0]
    is_old = ~first.is_new
    assert_close(first.features[is_old], expected[first.labels[is_old]], atol=1e-3, rtol=1e-3)


def test_nc_fscil_rejects_narrow_network_before_training(train_digits, tmp_path):
    with pytest.raises(SettingsError, match="each of 10 classes, and the network has 8"):
        train_digits({"network.projector": [8]}, method="nc-fscil")
    assert not (tmp_path / "runs").exists()


def test_episode_pairs_each_class_with_one_rotation():
    embeddings = torch.cartesian_prod(*map(torch.arange, (4, 6, 5))).view(4, 6, 5, 3)
    options = CecOptions(ways=4, queries=3)
    queries, labels, prototypes = sample_episode(embeddings, options, torch.Generator())
    assert queries[:, :2].equal(prototypes[labels, :2])  # the same rotation and class
    assert len(torch.cat([queries, prototypes]).unique(dim=0)) == 8 * 4
    assert prototypes[:, 0].bool().tolist() == [False] * 4 + [True] * 4
    assert prototypes[:4, 1].equal(prototypes[4:, 1])


def test_cec_episodes_reduce_loss(train_digits, device):
    options = {"options.cec": {"episodes_per_epoch": 20, "rate": 0.05, "images_per_class": 20}}
    model = train_digits({"base.epochs": 2} | options, method="cec")
    first, last = (
        r["terms"]["cosine"] for r in read_log(model.directory) if r["stage"] == "attention"
    )
    assert last < 0.9 * first
    assert not model.state.embedder.base_branch.head.tensors.state_dict()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"classifier": "fact"}, "require base.objective"),
        ({"method": "fact", "increment.loss.terms.virtual": 1}, "belong in base.loss.terms"),
        ({"method": "nc-fscil", "base_rows": "means"}, "requires base_rows"),
        ({"method": "fact", "network.backbone": "test_vit"}, "trains a whole network"),
    ],
)
def test_incompatible_parts_are_rejected(overrides, message):
    with pytest.raises(SettingsError, match=message):
        resolve_settings("digits", overrides)
