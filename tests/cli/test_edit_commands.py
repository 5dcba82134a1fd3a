"""The commands add, remove, rename, relabel and merge, on a model of photos."""

import json
import shutil
from pathlib import Path

import pytest

from composite.storage.manifest import read_manifest
from support.images import CLASS_NAMES, write_dataset


@pytest.fixture
def run_json(run_cli):
    """A function that runs a command with --json, and parses its output."""
    return lambda *arguments: json.loads(run_cli(*arguments, "--json").stdout)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def count_thumbnails():
    return len(list(Path("cache").rglob("*.png")))


@pytest.mark.parametrize(
    "command",
    [
        ["add", "new"],
        ["add", "new/kale"],
        ["add", "--name", "fig", "new/kale/0.png", "new/kale/1.png"],
        ["remove", "fig", "jam"],
        ["remove", "--photo", "photos/fig/0.png"],
        ["rename", "fig", "dried fig"],
        ["relabel", "--to", "jam", "photos/fig/0.png"],
        ["merge", "fig", "jam", "--into", "fruit"],
    ],
)
def test_undo_restores_files_after_one_edit(run_cli, run_json, photo_model, command):
    write_dataset("new", {"kale": 5})
    original, original_counts = read_manifest(photo_model.directory), run_json("info")["photos"]
    run_cli(*command)
    assert run_json("info")["photos"] != original_counts
    if command[0] == "add":
        assert "nothing changed" in run_cli(*command).stdout
    run_cli("undo")
    assert read_manifest(photo_model.directory).snapshots == original.snapshots
    assert run_json("info")["photos"] == original_counts
    assert "nothing to undo" in run_cli("undo", status=1).stderr


def test_purge_deletes_data_of_current_and_earlier_removals(run_cli, run_json, photo_model):
    assert count_thumbnails() == 100
    run_cli("remove", "grape")
    run_cli("remove", "apple", "--purge")
    assert count_thumbnails() == 80
    assert not run_json("info")["can_undo"]
    assert "nothing to undo" in run_cli("undo", status=1).stderr
    files = read_files(photo_model.directory)
    assert len([name for name in files if name.startswith("graph")]) == 1
    assert b"apple" not in files["model.json"]
    assert b"grape" not in files["model.json"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("add photos/fig/0.png", "--name"),
        ("add absent", "no directory or label file absent"),
        ("add --name kale absent.png", "no file or directory absent.png"),
        ("add --name kale empty", "no images for 'kale'"),
        ("remove", "Give a class name"),
        ("remove fig kale", "no class 'kale'"),
        ("remove fig --photo photos/fig/0.png", "not both"),
        ("rename fig jam", "already"),
        ("relabel --to Jam photos/fig/0.png", "only by case"),
        ("relabel --to jam 0123456789abcdef", "0123456789abcdef is not among"),
        ("relabel --to jam empty", "no images to move"),
        ("merge fig kale --into jam", "no class 'kale'"),
        ("merge fig --into fig", "one other class"),
        ("photos kale", "no class 'kale'"),
        ("redo", "nothing to redo"),
        ("undo --steps 0", "--steps"),
        ("eval --dataset empty", "no images"),
        ("eval --dataset photos --report absent/page.html", "--report"),
        ("predict photos --unknown-rate 5", "--unknown-rate"),
        ("train --resume", "no benchmark"),
    ],
)
def test_invalid_command_fails_without_writing(run_cli, photo_model, command, message):
    Path("empty").mkdir()
    original_files = read_files(photo_model.directory)
    result = run_cli(*command.split(), status=(1, 2))
    assert message in result.stderr
    assert read_files(photo_model.directory) == original_files
    assert [path.name for path in Path("runs").iterdir()] == ["photos"]


def test_remove_requires_model_option_with_several_models(run_cli, run_json, photo_model):
    shutil.copytree(photo_model.directory, "runs/other")
    assert "Select one with --model" in run_cli("remove", "fig", status=1).stderr
    result = run_json("remove", "fig", "--model", "runs/other")
    assert len(result["classes"]) == len(CLASS_NAMES) - 1


def test_remove_reports_removed_images_and_emptied_class(run_cli, run_json, photo_model):
    command = ["remove", "--photo", "photos/fig", "--photo", "photos/jam/0.png"]
    expected = ["Removed 1 of the 10 images of jam", "Removed fig, which has no image left"]
    assert sorted(run_cli(*command).stdout.splitlines()) == expected
    run_cli("undo")
    result = run_json(*command)
    assert (result["removed"], result["removed_classes"]) == ({"fig": 10, "jam": 1}, ["fig"])
