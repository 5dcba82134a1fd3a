from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import composite
from composite.data.sources import ImageSource
from composite.losses.relation import compute_relation_loss
from composite.space.features import extract_features
from composite.state.cross_validation import sample_reference_rows
from support.images import CLASS_NAMES, generate_images, write_dataset

COUNTS = dict.fromkeys(CLASS_NAMES, 5)


def get_feature_parts(model):
    """Return the stored frozen features and those of the tail, of the first view."""
    width = model.state.embedder.base_branch.pooled_width
    return model.state.graph.trunk_features[:, 0].float().tensor_split([width], 1)


def test_training_changes_tail_and_keeps_pretrained_blocks(photo_model, weights_path):
    backbone, pretrained = photo_model.state.embedder.trunk[0], load_file(weights_path)
    expected = pretrained["blocks.5.mlp.fc1.weight"].bfloat16().float()
    assert backbone.network.blocks[5].mlp.fc1.weight.float().cpu().equal(expected)
    assert (backbone.tail.blocks[2].mlp.fc1.weight.cpu() - expected).abs().max() > 1e-3


def test_features_from_cached_tokens_equal_those_from_images(photo_model):
    paths = [
        path for name in photo_model.classes for path in sorted(Path("photos", name).iterdir())
    ]
    batches = extract_features(photo_model.state.embedder, ImageSource(paths), training_views=True)
    expected = torch.cat([batch.trunk_features for batch in batches])
    torch.testing.assert_close(photo_model.state.graph.trunk_features, expected, atol=0.01, rtol=0)


def test_references_exclude_trained_images_even_after_readding(photo_model):
    def list_reference_hashes():
        state = photo_model.state
        return set(state.graph.content_hashes[sample_reference_rows(state)].tolist())

    trained, references = photo_model.state.embedder.tail.trained_hashes, list_reference_hashes()
    assert (len(trained), len(references)) == (80, 20)
    assert references.isdisjoint(trained.tolist())
    photo_model.remove("apple")
    photo_model.add("apple", "photos/apple")
    assert list_reference_hashes() == references


def test_accuracy_on_random_labels_is_not_inflated(photo_options):
    images = list(np.random.default_rng(0).integers(0, 256, (150, 16, 16, 3), np.uint8))
    tuning = {"epochs": 40, "patch_fraction": 1, "optimiser.rate": 3e-3, "loss.terms.relation": 0}
    space = {"backbone_weight": 0.1, "zoom": 0}
    settings = photo_options["settings"] | {"base.tuning": tuning, "space": space}
    classes = {str(label): images[label::5] for label in range(5)}
    model = composite.train(classes, **photo_options | {"settings": settings}, verbose=False)
    labels = [prediction["label"] for prediction in model.predict(images, unknown_rate=0)]
    assert np.mean(np.array(labels, int) == np.arange(150) % 5) > 0.75  # memorized
    assert composite.evaluate(model).accuracy < 45  # chance is 20


def test_erl_keeps_relations_of_pretrained_features(train_photos):
    def measure_relation_change(weight):
        model = train_photos(COUNTS, {"base.tuning.loss.terms.relation": weight})
        frozen, tuned = get_feature_parts(model)
        class_token, _, patch_mean = frozen.chunk(3, 1)
        return compute_relation_loss(torch.cat([class_token, patch_mean], 1), tuned)

    assert measure_relation_change(1000) < 0.5 * measure_relation_change(0)


def test_token_cache_limit_bounds_trained_images(train_photos):
    model = train_photos(dict.fromkeys(CLASS_NAMES, 40), {"base.tuning.cache_megabytes": 1})
    bytes_per_image = 2 * 17 * 64 * 2  # views, tokens, width, float16
    assert len(model.state.embedder.tail.trained_hashes) == 10**6 // bytes_per_image // 10 * 10
    assert sum(model.counts.values()) == 400


@pytest.mark.parametrize("counts", [{"apple": 5, "bean": 5}, {"apple": 60}])
def test_too_few_images_or_classes_are_not_fine_tuned(train_photos, counts):
    assert train_photos(counts).state.embedder.tail is None


def test_unreadable_and_repeated_files_are_not_trained_on(photo_options):
    write_dataset("dataset", dict.fromkeys(CLASS_NAMES, 10))
    Path("dataset/apple/0.png").write_bytes(b"not an image")
    Path("dataset/apple/9.png").write_bytes(Path("dataset/apple/8.png").read_bytes())
    model = composite.train("dataset", verbose=False, **photo_options)
    assert (model.counts["apple"], len(model.state.embedder.tail.trained_hashes)) == (8, 78)
    assert [Path(file.path).name for file in model.report.unreadable] == ["0.png"]


def test_convolutional_model_is_fine_tuned_and_reloads():
    save_file(timm.create_model("test_resnet").state_dict(), "test_resnet.safetensors")
    classes = {name: generate_images(name, 5) for name in CLASS_NAMES}
    options = {"backbone": "test_resnet.safetensors", "settings": {"image_size": 64}}
    model, queries = (
        composite.train(classes, verbose=False, **options),
        generate_images("fig", 3, 9),
    )
    backbone = model.state.embedder.trunk[0]
    tuned, frozen = backbone.tail.blocks[0].state_dict(), backbone.network.layer4.state_dict()
    changed = {key.rpartition(".")[2] for key in frozen if not tuned[key].equal(frozen[key])}
    assert changed == {"weight", "bias"}  # and no batch norm statistics
    assert composite.load().predict(queries) == model.predict(queries)


def test_benchmark_fine_tunes_and_records_selected_space(weights_path):
    settings = {"image_size": 32, "base.embedded": 20, "base.tuning.epochs": 5}
    options = {"backbone": str(weights_path), "settings": settings, "verbose": False}
    model = composite.train("digits", **options)
    loaded = composite.train("digits", model=model.directory, resume=True, **options)
    assert len(loaded.state.embedder.tail.trained_hashes) == 6 * 16
    assert loaded.state.embedder.space == model.state.embedder.space
    result, _ = composite.benchmark("digits", "erdil-star", draws=1, **options).methods
    assert result.draws[0].scores.accuracy == pytest.approx(
        composite.evaluate(loaded).accuracy, abs=1
    )


def test_fine_tuning_in_bfloat16_reloads_unchanged(train_photos, monkeypatch):
    monkeypatch.setenv("COMPOSITE_PRECISION", "bfloat16")
    model, queries = (
        train_photos(COUNTS, {"base.tuning.max_steps": 4}),
        generate_images("fig", 5, 9),
    )
    assert model.state.embedder.tail.blocks[0].mlp.fc1.weight.dtype == torch.bfloat16
    assert composite.load(model.directory).predict(queries) == model.predict(queries)
    assert model.retrain().added == COUNTS
    assert {prediction["matches"][0]["label"] for prediction in model.predict(queries)} == {"fig"}
