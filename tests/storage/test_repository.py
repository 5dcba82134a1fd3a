"""The model directory: its manifest, its integrity checks and its atomic commits."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors
import torch

import composite
from composite.errors import ModelError
from composite.storage.history import History, Version
from composite.storage.manifest import Snapshot
from composite.storage.repository import commit_version
from composite.storage.tensor_groups import read_version, write_groups

GROUP_NAMES = ["split", "base", "graph", "new-1", "classes-3"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_model_directory_contains_manifest_and_safetensors(trained_model):
    manifest_path = trained_model.directory / "model.json"
    manifest = json.loads(manifest_path.read_text())
    for path in set(trained_model.directory.iterdir()) - {
        manifest_path,
        manifest_path.with_name("log.jsonl"),
    }:
        assert path.suffix == ".safetensors"
        assert safetensors.deserialize(path.read_bytes())
    assert manifest["format"] == 3
    assert (manifest["settings"]["seed"], manifest["settings"]["base"]["epochs"]) == (0, 4)
    assert manifest["split_hash"] == trained_model.run.split.compute_hash()
    assert torch.__version__.startswith(manifest["packages"]["torch"])


def test_load_preserves_predictions_after_move(trained_model, model_directory, test_images):
    moved = composite.load(shutil.move(model_directory, "my mödel [1]"))
    assert moved.predict(test_images.pixels[:9]) == trained_model.predict(test_images.pixels[:9])


@pytest.mark.parametrize("pattern", ["model.json", *(f"{name}.*" for name in GROUP_NAMES)])
@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "bit-flip", "swapped"])
def test_load_error_names_corrupt_file(model_directory, pattern, fault):
    (path,) = model_directory.glob(pattern)
    content = path.read_bytes()
    path.unlink()
    corrupt_contents = {
        "empty": b"",
        "truncated": content[:-20],
        "bit-flip": content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        "swapped": next(model_directory.glob("new-2.*")).read_bytes(),
    }
    if fault != "missing":
        path.write_bytes(corrupt_contents[fault])
    with pytest.raises(ModelError, match=path.name):
        composite.load()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "format version 99"), ({"validation": True}, "was edited")],
)
def test_load_rejects_edited_manifest(model_directory, change, message):
    path = model_directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ModelError, match=rf"model\.json.*{message}"):
        composite.load(model_directory)


def test_load_accepts_manifest_with_bom_and_crlf(model_directory):
    path = model_directory / "model.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert len(composite.load(model_directory).classes) == 10


@pytest.mark.parametrize("max_write_count", range(5))
def test_save_preserves_old_version_when_disk_is_full(
    model, model_directory, monkeypatch, max_write_count
):
    """The save writes three tensor files, the old version's record, then the manifest."""
    before, fsync, partial_files = read_files(model_directory), os.fsync, []

    def simulate_full_disk(descriptor):
        partial_files.extend(model_directory.glob(".partial"))
        if len(partial_files) > max_write_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    model.add("blank", torch.zeros(2, 3, 8, 8))
    monkeypatch.setattr(os, "fsync", simulate_full_disk)
    with pytest.raises(ModelError, match="No space left"):
        model.save()
    assert read_files(model_directory) == before


def test_purge_reports_undeletable_files(model, model_directory, monkeypatch):
    old_paths, unlink = set(model_directory.glob("*.safetensors")), Path.unlink

    def simulate_denied_unlink(path, **options):
        if path in old_paths:
            raise PermissionError(errno.EACCES, "Permission denied")
        unlink(path, **options)

    model.remove(model.classes[0])
    monkeypatch.setattr(Path, "unlink", simulate_denied_unlink)
    with pytest.raises(ModelError, match="The change is saved") as error:
        model.save(purge=True)
    monkeypatch.setattr(Path, "unlink", unlink)
    reloaded = composite.load(model_directory)
    assert reloaded.classes == model.classes
    reloaded.save(purge=True)
    deleted_on_retry = {path for path in old_paths if not path.exists()}
    assert deleted_on_retry
    assert deleted_on_retry == {path for path in old_paths if path.name in str(error.value)}


def test_save_rejects_stale_model(model_directory):
    first, second = composite.load(model_directory), composite.load(model_directory)
    first.remove("0")
    first.save()
    second.remove("1")
    with pytest.raises(ModelError, match="Another process changed"):
        second.save()
    assert composite.load(model_directory).classes == first.classes


def test_commit_version_loses_no_update_with_concurrent_writers():
    directory = Path("counter")

    def commit_value(value, history, parent):
        groups = {"counter": {"value": value}}
        commit_version(
            directory, lambda: Snapshot({}, write_groups(directory, groups)), history, parent=parent
        )

    commit_value(torch.tensor(0), History([Version("train", "")], 0), None)

    def try_increment(_):
        manifest, groups = read_version(directory)
        history = manifest.history.append_changes([Version("add", "")])
        try:
            commit_value(groups["counter"]["value"] + 1, history, manifest.checksum)
        except ModelError as error:
            assert "Another process" in str(error)
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        commit_count = sum(pool.map(try_increment, range(60)))
    manifest, groups = read_version(directory)
    assert groups["counter"]["value"] == commit_count == manifest.history.index


def test_train_and_save_reject_nonempty_directory(trained_model, model, train_digits):
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("keep")
    messages = {trained_model.directory: "never overwritten", Path("notes"): "not an empty"}
    for directory, message in messages.items():
        before = read_files(directory)
        with pytest.raises(ModelError, match=message):
            train_digits(model=directory)
        with pytest.raises(ModelError, match=message):
            model.save(directory)
        assert read_files(directory) == before
