"""Versions, conflicts and per-photo edits, through the Python API."""

import random
from dataclasses import replace

import numpy as np
import pytest

import composite
from composite import ConflictError
from composite.errors import DataError, ModelError
from composite.model.model import Model
from composite.storage.history import MAX_UNDO_STEPS
from support.images import generate_images

SETTINGS = {"increment.steps": 0, "base.adapter_steps": 0, "space.select": False}


def generate_vectors(seed, count=4):
    generator = np.random.default_rng(seed)
    return 3 * generator.normal(size=16) + generator.normal(size=(count, 16))


@pytest.fixture
def vector_model():
    classes = {name: generate_vectors(seed) for seed, name in enumerate("abcd")}
    options = {"backbone": "identity", "settings": SETTINGS, "verbose": False}
    return composite.train(classes, model="model", **options)


def get_labels(model):
    return {photo.id: photo.label for photo in model.list_photos()}


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_match_stack_of_label_tables(vector_model, seed):
    model, generator = vector_model, random.Random(seed)
    stack, index = [get_labels(model)], 0
    for step in range(30):
        labels, version, new_name = dict(stack[index]), model.version, f"class {step}"
        photo_id = generator.choice(sorted(labels))
        name, other = labels[photo_id], generator.choice([*model.classes, new_name])
        action = generator.choice(["rename", "relabel", "merge", "remove", "add", "restore"])
        if action == "restore" and len(stack) > 1:
            target = generator.choice([i for i in range(len(stack)) if i != index])
            (model.undo if target < index else model.redo)(abs(target - index))
            index = target
        else:
            if action == "rename":
                model.rename(name, new_name)
                labels = {i: new_name if n == name else n for i, n in labels.items()}
            elif action == "merge" and other != name:
                model.merge([name], into=other)
                labels = {i: other if n == name else n for i, n in labels.items()}
            elif action == "relabel" and other != name:
                model.relabel([photo_id], to=other)
                labels[photo_id] = other
            elif action == "remove":
                model.remove_photos(photo_id)
                del labels[photo_id]
            else:
                model.add(other, generate_vectors(10 + step))
                labels = dict.fromkeys(get_labels(model), other) | labels
            model.save()
            stack, index = [*stack[: index + 1], labels], index + 1
        assert model.version != version
        assert get_labels(model) == stack[index]
        names = list(stack[index].values())
        assert model.counts == {name: names.count(name) for name in names}
        entries = composite.history("model")
        assert entries == model.history()
        assert [e.is_current for e in entries] == [i == index for i in range(len(stack))]
        assert [e.is_undone for e in entries] == [i > index for i in range(len(stack))]
    assert get_labels(composite.load("model")) == stack[index]


def test_oldest_versions_expire_and_train_stays_listed(vector_model):
    for step in range(MAX_UNDO_STEPS + 3):
        vector_model.rename(vector_model.classes[0], f"name {step}")
        vector_model.save()
    entries = vector_model.history()
    assert entries[0].action == "train"
    assert [entry.is_restorable for entry in entries] == [False] * 3 + [True] * 21
    assert len(list(vector_model.directory.glob("record.*"))) == MAX_UNDO_STEPS
    assert len(list(vector_model.directory.glob("graph.*"))) == 1
    with pytest.raises(ModelError, match="the most is 20"):
        vector_model.undo(21)
    assert composite.undo("model", 20).classes[0] == "name 2"
    assert composite.redo("model", 20).classes[0] == "name 22"


def test_unsaved_edits_form_one_version(vector_model):
    vector_model.rename("a", "e")
    version = vector_model.version
    vector_model.remove("b", expected_version=version)
    entry, version = vector_model.history()[-1], vector_model.version
    assert entry.description == "Renamed a to e; Removed b, with 4 images"
    assert (entry.version, entry.action, entry.classes) == (version, "edit", ("a", "e", "b"))
    vector_model.undo()
    assert vector_model.classes == list("abcd")
    vector_model.redo()
    assert (vector_model.classes, vector_model.version) == (list("ecd"), version)


def test_undo_of_edits_that_cancel_out_keeps_earlier_change(vector_model):
    vector_model.remove("d")
    vector_model.save()
    vector_model.rename("a", "e")
    vector_model.rename("e", "a")
    vector_model.undo()
    assert vector_model.classes == composite.load("model").classes == list("abc")


def test_stale_edit_conflicts_only_on_changed_classes(vector_model):
    version, other = vector_model.version, composite.load("model")
    options, vectors = {"expected_version": version}, generate_vectors(9)
    moved, removed, untouched = (vector_model.list_photos(name)[0].id for name in "abc")
    other.rename("a", "e")
    other.remove_photos(removed)
    other.save()
    for edit in [
        lambda: vector_model.add("a", vectors, **options),
        lambda: vector_model.add("c", generate_vectors(0), move=True, **options),
        lambda: vector_model.remove("a", **options),
        lambda: vector_model.rename("c", "a", **options),
        lambda: vector_model.merge(["c"], "b", **options),
        lambda: vector_model.relabel(moved, "c", **options),
        lambda: vector_model.relabel(untouched, "a", **options),
        lambda: vector_model.remove_photos(removed, **options),
        lambda: vector_model.undo(**options),
        lambda: vector_model.remove("c", expected_version="another model's"),
    ]:
        with pytest.raises(ConflictError):
            edit()
    vector_model.relabel(untouched, "d", **options)
    vector_model.save()
    assert composite.load("model").counts == {"e": 4, "b": 3, "c": 3, "d": 5}


def test_conflict_is_detected_for_version_that_was_undone_and_replaced(vector_model):
    vector_model.rename("a", "e")
    vector_model.save()
    renamed_version = vector_model.version
    vector_model.undo()
    undone_version = vector_model.version
    vector_model.remove("d")
    vector_model.undo()
    with pytest.raises(ConflictError, match="'e' has changed"):
        vector_model.add("e", generate_vectors(9), expected_version=renamed_version)
    with pytest.raises(ConflictError):  # it would now remove d
        vector_model.redo(expected_version=undone_version)
    vector_model.remove("b", expected_version=renamed_version)


def test_edit_of_copy_leaves_original_unchanged(vector_model):
    history = vector_model.history()
    Model(replace(vector_model.run)).remove("a")
    assert vector_model.history() == history


def test_merge_and_relabel_match_training_on_merged_classes(vector_model):
    relabeled = composite.load("model")
    vector_model.merge(["b", "d"], into="a")
    relabeled.relabel([*generate_vectors(1), *generate_vectors(3)], to="a")
    merged = np.concatenate([generate_vectors(seed) for seed in (0, 1, 3)])
    options = {"backbone": "identity", "settings": SETTINGS, "verbose": False}
    expected = composite.train({"a": merged, "c": generate_vectors(2)}, **options)
    for model in vector_model, relabeled:
        assert model.counts == expected.counts
        assert model.state.prototypes.means == pytest.approx(
            expected.state.prototypes.means, abs=1e-4
        )


def test_merge_weights_benchmark_prototypes_by_image_count(model):
    means, counts = model.state.prototypes.means, model.counts
    total = counts["0"] + counts["9"]
    expected = (counts["0"] * means[0] + counts["9"] * means[9]) / total
    model.merge(["0", "9"], into="round")
    assert (model.classes, model.counts["round"]) == (["round", *"12345678"], total)
    assert model.state.prototypes.means[0] == pytest.approx(expected, abs=1e-6)


def test_diagnose_finds_mislabeled_photo_and_weak_class(vector_model):
    photo_id = vector_model.list_photos("a")[0].id
    vector_model.relabel(photo_id, to="b")
    vector_model.add("single", generate_vectors(9, 1))
    diagnosis = vector_model.diagnose()
    assert [(m.id, m.label, m.looks_like) for m in diagnosis.mislabelled] == [(photo_id, "b", "a")]
    assert [(c.label, c.reason) for c in diagnosis.weak_classes] == [("single", "one_image")]
    vector_model.remove(*vector_model.classes)
    assert not any(vars(vector_model.diagnose()).values())


def test_photo_ids_survive_retrain_which_reports_progress(photo_model):
    photo_model.remove(*photo_model.classes[2:])
    photo_model.add_unknown(generate_images("kale", 1))
    photos, events = photo_model.list_photos(), []
    with pytest.raises(DataError, match='example of "unknown"'):
        photo_model.relabel(photos[-1].id, to="kale")
    photo_model.retrain(on_progress=lambda *event: events.append(event))
    assert photo_model.list_photos() == photos
    assert {("Matching", 0), ("Matching", 1), ("Images", 1)} <= set(events)
    assert photo_model.read_thumbnail(photos[0].id).startswith(b"\xff\xd8")
    with pytest.raises(DataError, match="no image with the ID"):
        photo_model.read_thumbnail("../model")
