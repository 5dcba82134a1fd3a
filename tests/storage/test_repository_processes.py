"""Commits by real processes that are killed, exceed a file size limit, or run concurrently."""

import multiprocessing
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import torch

import composite
from composite.cli.main import main
from composite.errors import ModelError
from composite.storage.manifest import read_manifest
from composite.storage.run import Run
from composite.storage.tensor_files import verify_files
from support import PROJECT_DIRECTORY
from support.images import CLASS_NAMES, write_dataset

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires signals and RLIMIT_FSIZE")


@pytest.fixture(autouse=True)
def _importable_module(monkeypatch):
    """A child process imports this module by its name, which is relative to the project."""
    monkeypatch.syspath_prepend(PROJECT_DIRECTORY)


def run_command(
    arguments, directory, cache_directory, kill_step=None, max_file_size=None, barrier=None
):
    """Run in the child. It is killed at call `kill_step` of fsync, replace and unlink together."""
    import resource

    os.chdir(directory)
    os.environ["XDG_CACHE_HOME"] = cache_directory
    torch.set_num_threads(1)
    steps = count(1)

    def add_kill_point(function):
        def call_or_kill(*args, **kwargs):
            if next(steps) == kill_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return call_or_kill

    os.fsync, os.replace, os.unlink = map(add_kill_point, (os.fsync, os.replace, os.unlink))
    if max_file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    if barrier:
        save = Run.save
        Run.save = lambda *args, **kwargs: (barrier.wait(60), save(*args, **kwargs))
    main(list(map(str, arguments)))
    sys.exit(0)


def start_command(*arguments, **faults):
    """The fork server imports torch once, so that each child starts quickly."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["composite.pipeline.entry", "composite.cli.main", "timm"])
    directories = str(Path.cwd()), os.environ["XDG_CACHE_HOME"]
    process = context.Process(target=run_command, args=(arguments, *directories), kwargs=faults)
    process.start()
    return process


def wait_for_exit(process):
    process.join(120)
    return process.exitcode


@pytest.mark.parametrize(
    "arguments", [["add", "new"], ["remove", "fig", "--purge"], ["undo"], ["rename", "fig", "figs"]]
)
def test_edit_is_atomic_when_killed_at_any_step(photo_model, arguments):
    write_dataset("new", {"kale": 3})
    photo_model.remove("jam")
    photo_model.save()
    outcomes = []
    for step in count(1):
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree(photo_model.directory, "copy")
        exit_code = wait_for_exit(start_command(*arguments, "--model", "copy", kill_step=step))
        reloaded = composite.load("copy")
        outcomes.append((reloaded.counts, [(e.action, e.is_current) for e in reloaded.history()]))
        for name, checksum in read_manifest(Path("copy")).list_retained_files():
            verify_files(Path("copy"), {name: checksum})
        reloaded.remove("bean")
        reloaded.save()  # no stale lock or partial file blocks it
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
    assert outcomes[0][0] == photo_model.counts != outcomes[-1][0]
    assert all(outcome in (outcomes[0], outcomes[-1]) for outcome in outcomes)


def test_killed_train_is_not_discovered_and_can_be_rerun(run_cli, photo_model, weights_path):
    write_dataset("new", {"kale": 2})
    arguments = ["train", "--dataset", "new", "--backbone", weights_path, "--model", "runs/new"]
    assert wait_for_exit(start_command(*arguments, kill_step=10)) == -signal.SIGKILL
    assert len(list(Path("runs/new").glob("*.safetensors"))) > 1
    assert composite.load().directory == photo_model.directory
    with pytest.raises(ModelError):
        composite.load("runs/new")
    run_cli(*arguments)
    assert composite.load().classes == ["kale"]


def test_add_preserves_old_version_after_partial_write(photo_model):
    write_dataset("new", {"kale": 3})
    before = sorted(photo_model.directory.iterdir())
    assert wait_for_exit(start_command("add", "new", max_file_size=100_000)) == 1
    assert sorted(photo_model.directory.iterdir()) == before
    assert composite.load().counts == photo_model.counts


def test_concurrent_adds_commit_exactly_one(photo_model):
    names = ["kale", "leek"]
    write_dataset("new", dict.fromkeys(names, 3))
    barrier = multiprocessing.get_context("forkserver").Barrier(2)
    processes = [start_command("add", f"new/{name}", barrier=barrier) for name in names]
    exit_codes = list(map(wait_for_exit, processes))
    assert sorted(exit_codes) == [0, 1]
    assert sorted(composite.load().classes) == sorted([*CLASS_NAMES, names[exit_codes.index(0)]])
