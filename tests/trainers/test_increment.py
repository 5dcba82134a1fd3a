"""The inputs of an increment, and its effect on the state."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import composite
from composite.data.benchmarks import BENCHMARKS
from composite.data.collection import Collection
from composite.data.sources import LabeledImages
from composite.losses.relation import compute_relation_loss
from composite.pipeline import sessions
from composite.settings.overrides import merge_settings
from composite.space.prototypes import compute_class_means
from composite.storage.repository import read_manifest


@pytest.fixture
def shots(test_images):
    """Two new classes, each of five vertically flipped images of one digit."""
    rows = torch.cat([(test_images.labels == label).nonzero()[:5, 0] for label in (4, 7)])
    return LabeledImages(test_images.pixels[rows].flip(2), torch.arange(10) // 5, ("a", "b"))


def run_increment(model, shots, overrides):
    settings = merge_settings(model.run.record.settings, overrides)
    return sessions.train_session(model.state, shots, settings)


def compute_vertices(state):
    return F.normalize(state.graph.features[:, 0])


def read_checksums(model):
    return read_manifest(model.directory).files


def get_base_weights(embedder):
    return nn.Sequential(embedder.trunk, embedder.base_branch).state_dict()


def resume_with_noise(train_digits, monkeypatch, train_images, rows):
    """Train the base session, replace `rows` with noise, resume, and return the file checksums."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sessions, "train_session", raise_interrupt)
        train_digits(model="interrupted")
    pixels = train_images.pixels.clone()
    pixels[rows] = torch.randint_like(pixels[rows], 256)
    noisy = Collection(pixels, train_images.labels, train_images.class_names)
    monkeypatch.setitem(BENCHMARKS, "digits", replace(BENCHMARKS["digits"], load=lambda *_: noisy))
    return read_checksums(composite.train(model="interrupted", resume=True, verbose=False))


def test_increments_depend_only_on_shots(trained_model, train_digits, monkeypatch, train_images):
    """Replacing all other training and test images with noise changes no stored byte."""
    noise_mask = torch.ones(len(train_images.labels), dtype=torch.bool)
    noise_mask[torch.cat(trained_model.run.split.sessions[1:])] = False
    checksums = resume_with_noise(train_digits, monkeypatch, train_images, noise_mask)
    assert checksums == read_checksums(trained_model)


def test_increment_ignores_later_shots(trained_model, train_digits, monkeypatch, train_images):
    last_shots = trained_model.run.split.sessions[2]
    checksums = resume_with_noise(train_digits, monkeypatch, train_images, last_shots)
    original = read_checksums(trained_model)
    changed = {group for group in original if checksums[group] != original[group]}
    assert changed == {"new-3", "classes-3", "graph"}


def test_increment_trains_only_copy_of_new_branch(model, shots):
    before = model.state.classifier
    base_weights = deepcopy(get_base_weights(before.embedder))
    new_weights = deepcopy(before.embedder.new_branch.state_dict())

    after = run_increment(model, shots, {}).classifier

    assert_close(get_base_weights(after.embedder), base_weights, rtol=0, atol=0)
    assert_close(before.embedder.new_branch.state_dict(), new_weights, rtol=0, atol=0)
    assert after.proxies[:10].equal(before.proxies)
    parameters = dict(after.embedder.new_branch.named_parameters())
    for name, tensor in after.embedder.new_branch.state_dict().items():
        assert tensor.equal(new_weights[name]) != (name in parameters), "only parameters change"


def test_increment_appends_shots_and_updates_vertices(model, shots):
    before, state = model.state.graph, run_increment(model, shots, {})
    graph = state.graph
    assert graph.labels.bincount().tolist() == [20] * 6 + [5] * 6
    assert graph.is_shot.equal(graph.labels >= 6)
    assert_close(graph.features, state.embedder.compute_new_features(graph.trunk_features))
    assert not graph.features[: len(before.labels)].allclose(before.features)


def test_relation_term_preserves_graph_angles(model, shots):
    old_vertices = compute_vertices(model.state)

    def measure_angle_change(weight):
        overrides = {"steps": 40, "optimiser.rate": 3e-3, "loss.terms.relation": weight}
        vertices = compute_vertices(run_increment(model, shots, {"increment": overrides}))
        return compute_relation_loss(old_vertices, vertices[: len(old_vertices)])

    assert measure_angle_change(1000) < 0.2 * measure_angle_change(0)


def test_margin_term_separates_shots_from_old_exemplars(model, shots):
    def measure_similarity(weight):
        overrides = {"steps": 40, "optimiser.rate": 3e-3, "loss.terms.margin": weight}
        vertices = compute_vertices(run_increment(model, shots, {"increment": overrides}))
        return (vertices[-10:] @ vertices[:-10].T).amax(1).mean()

    assert measure_similarity(30) < measure_similarity(0)


@pytest.mark.parametrize(
    "ablation",
    [
        {"base.loss.terms.relation": 0},
        {"increment.loss.terms.relation": 0},
        {"increment.loss.terms.margin": 0},
        {"increment.replay_shots": 0},
        {"increment.replay_base": 0},
        {"memory.selection": "random"},
    ],
    ids=str,
)
def test_ablation_of_default_method_changes_new_branch(trained_model, train_digits, ablation):
    assert read_checksums(train_digits(ablation))["new-3"] != read_checksums(trained_model)["new-3"]


def test_increment_compensates_drift_of_old_prototypes(model, shots, digits):
    images = digits.read_sessions(model.run.split, 8)[0]
    state = run_increment(model, shots, {"increment": {"steps": 40, "optimiser.rate": 1e-2}})
    embeddings = state.embedder.embed_features(state.embedder.compute_trunk_features(images.pixels))
    true_means = F.normalize(compute_class_means(embeddings, images.labels))

    def compute_error(prototypes):
        return (F.normalize(prototypes.means[:6]) - true_means).norm()

    assert compute_error(state.prototypes) < 0.5 * compute_error(model.state.prototypes)


def test_frozen_method_trains_no_increment(trained_model, train_digits):
    checksums = read_checksums(train_digits(method="frozen"))
    assert checksums["new-1"] == checksums["new-3"]
    assert checksums["base"] == read_checksums(trained_model)["base"]
