"""Every registered method, and the properties that distinguish them."""

import pytest
from torch.testing import assert_close

import composite
from composite.settings.overrides import read_config
from composite.space.prototypes import compute_class_means
from composite.trainers.methods import METHODS
from composite.trainers.resolver import resolve_settings
from composite.trainers.terms import TERMS


@pytest.mark.parametrize("method", METHODS)
def test_method_trains_and_reloads(train_digits, method):
    model = train_digits(method=method)
    scores = composite.evaluate(model)
    assert scores.sessions[0].accuracy > 85
    assert scores.sessions[-1].novel > 10
    assert scores.sessions[-1].base > 60 or method == "finetune"
    reloaded = composite.load(model.directory)
    assert composite.evaluate(reloaded) == scores
    assert bool(reloaded.state.gas) == (method == "topic")


@pytest.mark.parametrize("dataset", ["cifar100", "mini-imagenet", "cub200"])
def test_paper_config_disables_extensions_for_every_method(dataset):
    for method in METHODS:
        settings = resolve_settings(dataset, read_config("paper"), {"method": method})
        space = settings.space
        assert not (space.whiten or space.mirror or space.calibration)
        assert settings.network.backbone.startswith("resnet")
        assert settings.image_size == {"cifar100": 32, "mini-imagenet": 84, "cub200": 256}[dataset]
        assert (settings.network.shared_stages == 0) == (method in ("finetune", "joint"))
        assert (settings.memory.per_class == 0) == (
            method in ("finetune", "sdc", "fsc", "cec", "fact", "teen")
        )


def test_finetune_trains_all_weights_and_stores_no_exemplars(train_digits):
    run = train_digits(method="finetune").run
    first, last = run.classifiers[0], run.classifiers[-1]
    before, after = (classifier.embedder.new_branch.state_dict() for classifier in (first, last))
    unchanged = [name for name in before if before[name].equal(after[name])]
    assert unchanged == ["head.scale", "head.mean_direction"]
    assert len(last.embedder.trunk) == len(run.state.graph.labels) == 0
    assert not last.proxies[:6].equal(first.proxies)


def test_joint_stores_every_image(train_digits):
    run = train_digits(method="joint").run
    assert len(run.state.graph.labels) == sum(map(len, run.split.sessions))


def test_icarl_prototypes_equal_exemplar_means(train_digits):
    state = train_digits(method="icarl").state
    embeddings = state.embedder.embed_features(state.graph.trunk_features)
    assert_close(state.prototypes.means, compute_class_means(embeddings, state.graph.labels))


def test_lucir_has_signed_features_and_learned_scale(train_digits, test_images):
    embedder = train_digits(method="lucir").state.embedder
    assert embedder.compute_trunk_features(test_images.pixels).min() < 0
    assert embedder.new_branch.head.scale > embedder.base_branch.head.scale > 1


def test_erl_uses_every_exemplar_when_graph_sample_is_all(train_digits, monkeypatch):
    exemplar_counts, relation_term = set(), TERMS["relation"]

    def record_exemplar_count(step, loss):
        exemplar_counts.add(len(step.exemplars))
        return relation_term(step, loss)

    monkeypatch.setitem(TERMS, "relation", record_exemplar_count)
    train_digits({"increment.graph_sample": "all", "base.loss.terms.relation": 0}, method="erl")
    assert exemplar_counts == {120, 130}
