"""The commands history, undo, redo and photos, and those that need no torch."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import composite
from composite.storage.manifest import read_manifest
from support import SAVED_MODELS_DIRECTORY

COMMANDS_WITHOUT_TORCH = """
import sys
from composite.cli.main import main
for command in "info", "rename 0 zero", "undo", "redo", "history":
    main(command.split(), standalone_mode=False)
print(sorted({"torch", "numpy", "faiss", "pydantic"} & set(sys.modules)))
"""


def test_commands_import_no_large_library(model_directory):
    command = [sys.executable, "-c", COMMANDS_WITHOUT_TORCH]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-2].endswith("current  Renamed 0 to zero")
    assert lines[-1] == "[]"


def test_steps_move_through_edits_by_photo_id(run_cli, photo_model):
    shutil.rmtree("photos")
    first, second, *_ = json.loads(run_cli("photos", "fig", "--json").stdout)
    assert Path(first["file"]).is_file()
    run_cli("relabel", "--to", "jam", first["id"])
    run_cli("remove", "--photo", second["id"])
    run_cli("merge", "fig", "--into", "jam")
    assert f"{first['id']}\tjam\t" in run_cli("photos").stdout
    assert "Merged fig into jam" in run_cli("undo", "--steps", 3).stdout
    assert "the most is 3" in run_cli("redo", "--steps", 4, status=1).stderr
    assert "Removed 1 image from fig" in run_cli("redo", "--steps", 2).stdout

    entries = json.loads(run_cli("history", "--json").stdout)
    assert [entry["action"] for entry in entries] == ["train", "relabel", "remove", "merge"]
    assert [line[21:] for line in run_cli("history").stdout.splitlines()] == [
        "undo 2   Trained the model",
        "undo 1   Moved 1 image from fig to jam",
        "current  Removed 1 image from fig",
        "redo 1   Merged fig into jam",
    ]
    assert composite.load().counts == photo_model.counts | {"fig": 8, "jam": 11}
    run_cli("remove", "--purge")
    assert [entry.action for entry in composite.history()] == ["purge"]
    assert not list(photo_model.directory.glob("record.*"))


@pytest.mark.parametrize("name", ["format-2-gas", "format-2-archive"])
def test_rename_command_matches_model_rename(run_cli, name, monkeypatch):
    monkeypatch.setenv("COMPOSITE_PRECISION", "float32")
    for directory in "command", "method":
        shutil.copytree(SAVED_MODELS_DIRECTORY / name, directory)
    old_name = (model := composite.load("method")).classes[1]
    model.rename(old_name, "renamed")
    model.save()
    run_cli("rename", old_name, "renamed", "--model", "command")
    assert read_manifest(Path("command")).files == read_manifest(Path("method")).files
    record, exclude = composite.load("command").run.record, {"sessions"}
    assert record.model_dump(exclude=exclude) == model.run.record.model_dump(exclude=exclude)
    assert record.sessions == (tuple(model.classes),)


@pytest.mark.parametrize("name", ["format-1", "format-1-photos", "format-2-unshared"])
def test_old_format_gets_info_and_history(run_cli, name):
    model = composite.load(shutil.copytree(SAVED_MODELS_DIRECTORY / name, "runs/old"))
    info, entries = json.loads(run_cli("info", "--json").stdout), model.history()
    assert (info["photos"], info["dimensions"]) == (model.counts, model.index.d)
    assert [entry.action for entry in entries] == ["train"] + ["edit"] * ("unshared" in name)
    run_cli("rename", model.classes[0], "renamed")
    assert composite.load().classes[0] == "renamed"
    composite.undo("runs/old", len(entries))
    assert composite.redo("runs/old", len(entries)).classes[0] == "renamed"
