"""Models with an archive. The graph and block sizes are lowered, so that 100 images need one."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import composite
from composite.data.decoder import decode_image
from composite.errors import ModelError
from composite.memory import archive, store
from composite.space.calibration import apply_few_shot_offset
from composite.space.prototypes import compute_class_means
from composite.state import cross_validation, scenes
from composite.state.policies import ArchivePolicy
from composite.storage.repository import read_manifest
from support import SAVED_MODELS_DIRECTORY
from support.images import CLASS_NAMES, generate_image, generate_images, write_dataset

MAX_GRAPH_SIZE = 40
MAX_BLOCK_SIZE = 25


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(store, "MAX_GRAPH_SIZE", MAX_GRAPH_SIZE)
    monkeypatch.setattr(archive, "MAX_BLOCK_SIZE", MAX_BLOCK_SIZE)


@pytest.fixture
def large_model(photo_workspace, photo_options):
    """A model in large/, with 40 samples in its graph and 60 in three archive blocks."""
    dataset = photo_workspace / "photos"
    return composite.train(dataset, model="large", verbose=False, **photo_options)


def assert_consistent(model, expected_counts, tolerance=1e-4):
    """Assert that the store has `expected_counts` samples, whose means are the prototypes."""
    state, exemplars, total = model.state, model.state.exemplars, sum(expected_counts.values())
    assert model.counts == expected_counts
    assert len(state.graph.labels) <= MAX_GRAPH_SIZE
    assert bool(exemplars.archive) == (total > MAX_GRAPH_SIZE)
    assert len(exemplars.content_hashes.unique()) == total
    features = exemplars.read_features(torch.ones_like(exemplars.labels, dtype=torch.bool))
    means = compute_class_means(state.embedder.embed_features(features), exemplars.labels)
    assert_close(state.prototypes.means, means, atol=tolerance, rtol=0)
    assert len(state.classifier.proxies) == len(expected_counts)


def test_train_includes_samples_outside_working_set(large_model):
    assert_consistent(large_model, dict.fromkeys(CLASS_NAMES, 10))
    assert large_model.report.added == dict.fromkeys(CLASS_NAMES, 10)
    assert "40 of the 100 images were checked" in large_model.report.notes[-1]
    predictions = composite.load("large").predict([generate_image(n, 100) for n in CLASS_NAMES])
    assert [p["matches"][0]["label"] for p in predictions] == CLASS_NAMES
    assert all(len(large_model.photos_of(name)) == 6 for name in CLASS_NAMES)


@pytest.mark.parametrize("seed", range(3))
def test_prototypes_equal_sample_means_after_random_edits(large_model, seed):
    model, generator = large_model, random.Random(seed)
    indices = {name: list(range(10)) for name in CLASS_NAMES}
    for step in range(1, 9):
        name = generator.choice(list(indices))
        edit = generator.choice(["extend class", "add class", "remove image", "remove classes"])
        if edit in ("extend class", "add class"):
            name = name if edit == "extend class" else f"new {step}"
            count = generator.choice([1, 5, 50])
            model.add(name, generate_images(name, count, 100 * step))
            indices.setdefault(name, []).extend(range(100 * step, 100 * step + count))
        elif edit == "remove image" and len(indices[name]) > 1:
            index = indices[name].pop(generator.randrange(len(indices[name])))
            model.remove_photos(generate_image(name, index))
        elif removed_names := generator.sample(list(indices), len(indices) // 2):
            model.remove(*removed_names)
            indices = {name: rows for name, rows in indices.items() if name not in removed_names}
        model.save()
        model = composite.load("large")
        assert_consistent(model, {name: len(rows) for name, rows in indices.items()})


def test_add_preserves_prototypes_and_full_blocks_and_skips_archived_duplicates(large_model):
    model, old_files = composite.load("large"), read_manifest(Path("large")).files
    old_means = model.state.prototypes.means
    duplicates = {name: generate_images(name, 1) for name in CLASS_NAMES}
    report = model.add({"kiwi": generate_images("kiwi", 5)} | duplicates)
    model.save()
    assert (report.added, report.topped_up, len(report.duplicates)) == ({"kiwi": 5}, {}, 10)
    assert "too large" in report.update.reason
    assert model.state.prototypes.means[:10].equal(old_means)
    new_files = read_manifest(Path("large")).files
    assert all(new_files[group] == old_files[group] for group in ("block-0", "block-1"))
    assert composite.undo("large").counts == large_model.counts


def test_purge_deletes_removed_features_from_all_files(large_model):
    exemplars = large_model.state.exemplars
    label = int(exemplars.archive.labels[0])
    vector = exemplars.read_features(exemplars.labels == label)[0].numpy().tobytes()
    assert any(vector in path.read_bytes() for path in Path("large").iterdir())
    large_model.remove(large_model.classes[label])
    large_model.save(purge=True)
    assert not any(vector in path.read_bytes() for path in Path("large").iterdir())


def test_later_blocks_stay_readable_after_first_block_is_purged(large_model, photo_workspace):
    """Removing block 0 renames the files of the others, and a purge deletes the old files."""
    model = composite.load("large")
    paths = photo_workspace.glob("photos/*/*.png")
    paths_by_hash = {decode_image(path, model.image_size).content_hash: path for path in paths}
    archived_hashes = model.state.exemplars.archive.content_hashes.tolist()
    archived_paths = [paths_by_hash[content_hash] for content_hash in archived_hashes]
    assert list(map(len, model.state.exemplars.archive.blocks)) == [25, 25, 10]

    assert model.remove_photos(archived_paths[:MAX_BLOCK_SIZE]) == MAX_BLOCK_SIZE
    model.save(purge=True)
    model.save(purge=True)
    assert model.remove_photos(archived_paths[-1]) == 1
    model.save(purge=True)

    assert list(map(len, model.state.exemplars.archive.blocks)) == [25, 9]
    assert len(list(Path("large").glob("block-*"))) == 2
    removed_paths = [*archived_paths[:MAX_BLOCK_SIZE], archived_paths[-1]]
    expected_counts = Counter(large_model.counts) - Counter(p.parent.name for p in removed_paths)
    assert_consistent(model, expected_counts)
    assert_consistent(composite.load("large"), expected_counts)


def test_save_copies_blocks_and_load_reports_corrupt_block(large_model):
    composite.load("large").save("copy")
    assert_consistent(composite.load("copy"), large_model.counts)
    (block_path,) = Path("copy").glob("block-1.*")
    block_path.write_bytes(block_path.read_bytes()[:-1] + b"\xff")
    with pytest.raises(ModelError, match=rf"{block_path.name} is corrupt"):
        composite.load("copy")


def test_holdout_similarities_match_state_after_removal(large_model, monkeypatch):
    monkeypatch.setattr(scenes, "_SCENE_DISTANCE", -1)
    state, rows = large_model.state, torch.tensor([0, 1, 15])

    result = cross_validation.evaluate_holdout(state, rows)

    reduced = ArchivePolicy().remove_samples(state, torch.isin(torch.arange(100), rows))
    features = reduced.embedder.select_query_views(state.graph.trunk_features[rows])
    prototypes = replace(reduced.prototypes, concentration=result.concentration)
    vectors = apply_few_shot_offset(prototypes, 1, 4).build_index_vectors()
    similarities = reduced.embedder.compute_queries(features) @ vectors.T
    assert_close(result.true_class_similarities, similarities[range(3), result.labels])
    negatives = similarities.scatter(1, result.labels[:, None], -torch.inf)
    assert_close(result.negative_similarities, negatives.sort(descending=True).values)


def test_mistakes_page_shows_thumbnails_of_archived_samples(large_model):
    write_dataset("test", {"fig": 2, "jam": 2}, 100)
    Path("test/fig/100.png").rename("test/jam/mislabeled.png")
    assert composite.evaluate_folder(large_model, "test", page="page.html").accuracy == 75
    assert Path("page.html").read_text(encoding="utf-8").count("data:image/jpeg") >= 3


def test_load_restores_archive_from_format_2():
    model = composite.load(SAVED_MODELS_DIRECTORY / "format-2-archive")
    names = ["apple", "bean", "date", "fig"]
    assert_consistent(model, dict.fromkeys(names, 15), tolerance=0.02)  # saved in float32
    predictions = model.predict([generate_image(name, 99) for name in names])
    assert [p["matches"][0]["label"] for p in predictions] == names


def test_relabel_and_merge_update_archived_prototypes(large_model):
    photo_ids = [photo.id for photo in large_model.list_photos("fig")[:7]]
    large_model.relabel(photo_ids, to="kale")
    large_model.merge(["apple", "jam"], into="bean")
    expected = dict.fromkeys(set(CLASS_NAMES) - {"apple", "jam"}, 10)
    assert_consistent(large_model, expected | {"fig": 3, "kale": 7, "bean": 30})
    assert not large_model.diagnose().weak_classes


def test_old_accuracy_matches_cross_validation_before_add(large_model):
    previous = large_model.state
    rows = cross_validation.sample_reference_rows(previous)
    name = large_model.classes[previous.graph.labels[0]]
    near_copies = [image ^ 1 for image in generate_images(name, 2, 2)]  # the holdout fold
    change = large_model.add("rival", near_copies).old_classes
    assert change.lost, "the new class took no image"
    assert change.before == cross_validation.cross_validate(previous, rows).accuracy
