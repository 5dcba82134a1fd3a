import json
import shutil
from pathlib import Path

import pytest
import timm
from safetensors.torch import save_file

import composite
from composite.errors import DataError, ModelError
from composite.settings.overrides import merge_settings
from support.images import CLASS_NAMES, generate_images, write_dataset

QUERIES = [image for name in CLASS_NAMES for image in generate_images(name, 1, start=50)]


def test_retraining_grown_model_equals_training_on_all_images(photo_model, train_photos):
    expected = photo_model.predict(QUERIES)
    first_name, *other_names = photo_model.classes
    model = train_photos({first_name: 10})
    report = model.add({name: f"photos/{name}" for name in other_names})
    assert any("composite retrain" in note for note in report.notes)
    shutil.rmtree("photos")
    shutil.rmtree("dataset")
    model.retrain()
    assert model.predict(QUERIES) == expected
    assert not any("retrain" in note for note in model.add("kiwi", QUERIES[0] // 2).notes)


def test_new_backbone_keeps_edits_and_is_one_undoable_change(photo_model, run_cli):
    save_file(timm.create_model("test_resnet").state_dict(), "test_resnet.safetensors")
    photo_model.rename("apple", "pear")
    photo_model.remove_photos("photos/bean/0.png")
    photo_model.add_unknown(generate_images("rock", 2))
    photo_model.save()
    expected = photo_model.predict(QUERIES)
    result = json.loads(
        run_cli("retrain", "--backbone", "test_resnet.safetensors", "--json").stdout
    )
    model = composite.load()
    assert result["learned"]["added"] == model.counts == photo_model.counts
    assert model.run.record.settings.network.backbone == "timm/test_resnet"
    assert model.state.negative_hashes == photo_model.state.negative_hashes
    assert model.photos_of("pear") == photo_model.photos_of("pear")
    assert model.remove_photos("photos/apple/1.png") == 1
    assert composite.undo(model.directory).predict(QUERIES) == expected


def test_missing_images_are_named_and_found_by_content(photo_model):
    state, cache = photo_model.state, photo_model.image_cache
    hashes = state.graph.content_hashes[state.graph.labels == photo_model.classes.index("fig")]
    cache.delete_images(hashes[:2].tolist())
    cache.get_copy_path(int(hashes[2])).write_bytes(b"corrupt")
    with pytest.raises(DataError, match=r"3 images are not in .* belong to fig \(3\)\. Give"):
        photo_model.retrain()
    assert photo_model.state is state
    write_dataset("elsewhere", {"fig": 3, "rock": 2})
    Path("elsewhere/fig").rename("elsewhere/unsorted")
    assert photo_model.retrain(dataset="elsewhere").added == photo_model.counts
    assert photo_model.counts == dict.fromkeys(CLASS_NAMES, 10)
    photo_model.save()
    assert cache.list_hashes() == set(state.graph.content_hashes.tolist())


def test_benchmark_model_cannot_retrain(model):
    with pytest.raises(ModelError, match="trained on photos"):
        model.retrain()


def test_released_model_gets_fine_tuning_from_original_files(photo_model):
    settings = photo_model.run.record.settings
    legacy = {"base.tuning.blocks": 0, "space.select": False, "space.calibration_floor": 1}
    photo_model.run.update_record(settings=merge_settings(settings, legacy), has_legacy_hashes=True)
    shutil.rmtree("cache")
    photo_model.retrain(dataset="photos")
    assert photo_model.run.record.settings == settings
    assert not photo_model.run.record.has_legacy_hashes


def test_purge_says_that_weights_retain_removed_images(photo_model, run_cli):
    assert "8 removed images helped to fine-tune" in run_cli("remove", "fig", "--purge").stdout
    output = run_cli("retrain").stdout
    assert "Retrained " in output
    assert "Added" not in output
    assert "fine-tune" not in run_cli("remove", "--purge").stdout
    assert len(list(photo_model.directory.glob("base.*"))) == 1
