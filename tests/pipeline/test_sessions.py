"""Complete training runs on the digits: determinism, network variants and resumption."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import composite
from composite.errors import ModelError, SettingsError
from composite.pipeline import entry
from composite.storage.repository import read_manifest
from composite.storage.run import Run
from composite.trainers.scratch import ScratchTrainer


def read_checksums(model):
    """Return the checksum of each tensor group in the directory of `model`."""
    return read_manifest(model.directory).files


def test_train_is_deterministic_per_seed(trained_model, train_digits):
    torch.manual_seed(123)
    rng_state, expected = torch.get_rng_state(), read_checksums(trained_model)
    assert read_checksums(train_digits()) == expected
    assert torch.get_rng_state().equal(rng_state), "training changed the global generator's state"
    other_checksums = read_checksums(train_digits(seed=1))
    assert all(other_checksums[group] != checksum for group, checksum in expected.items())


def test_train_is_unaffected_by_no_grad(trained_model, train_digits):
    with torch.no_grad():
        assert read_checksums(train_digits()) == read_checksums(trained_model)


@pytest.mark.parametrize(
    "settings",
    [
        {"network.shared_stages": 0},
        {"network.shared_stages": 2, "network.projector": []},
        {"network.projector": []},
        {"network.head": "linear", "network.crop": 0.8, "image_size": 10},
        {"base.loss.terms": {"cosine": 0, "triplet": 1}, "increment.loss.terms.triplet": 1},
        {"base.optimiser": {"name": "sgd", "rate": 0.05}, "increment.optimiser.name": "muon"},
        {"base.augment.rotated": 0.25, "base.small_epochs": 0.5, "space.whiten": False},
    ],
    ids=str,
)
def test_model_trains_and_reloads_with_nondefault_settings(train_digits, settings):
    model = train_digits(settings)
    scores = composite.evaluate(model)
    assert scores.accuracy > 60
    assert composite.evaluate(composite.load(model.directory)) == scores


def test_train_raises_error_on_divergence(train_digits):
    with pytest.raises(SettingsError, match="diverged"):
        train_digits({"base.optimiser": {"name": "sgd", "rate": 1e30, "weight_decay": 1}})


@pytest.mark.parametrize("save_count", range(1, 9))
def test_resume_reproduces_model_after_any_save(
    trained_model, train_digits, monkeypatch, save_count
):
    """A run saves at its start, after each of 4 epochs, and after each of 3 sessions."""
    save, saved_runs = Run.save, []

    def save_and_interrupt(run):
        save(run)
        saved_runs.append(run)
        if len(saved_runs) == save_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save", save_and_interrupt)
        train_digits()
    with pytest.raises(ModelError, match="--resume"):
        composite.load()
    resumed = composite.train(resume=True, verbose=False)
    assert read_checksums(resumed) == read_checksums(trained_model)


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_resume_restores_optimizer_state_and_image_size(train_digits, monkeypatch, optimizer):
    settings = {"base.epochs": 6, "base.small_epochs": 0.7, "base.optimiser.name": optimizer}
    run_epoch = ScratchTrainer.run_epoch

    def stop_at_full_size(trainer, on_progress):
        if trainer.epoch == 4:
            raise KeyboardInterrupt
        run_epoch(trainer, on_progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ScratchTrainer, "run_epoch", stop_at_full_size)
        train_digits(settings)
    resumed = composite.train(resume=True, verbose=False)
    assert read_checksums(resumed) == read_checksums(train_digits(settings))


def test_resume_reproduces_model_after_sigkill(run_cli):
    arguments = ["train", "--dataset", "digits", "--set", "base.epochs=6"]
    arguments += ["--set", "increment.steps=10"]
    process = subprocess.Popen([sys.executable, "-m", "composite", *arguments])
    checkpoints = set()
    while len(checkpoints) < 3 and process.poll() is None:
        checkpoints |= set(Path().glob("runs/*/checkpoint.*"))
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL

    resumed = run_cli(*arguments, "--resume")
    uninterrupted = run_cli(*arguments)

    assert resumed.stdout == uninterrupted.stdout
    expected = read_checksums(composite.load("runs/digits-2"))
    assert read_checksums(composite.load("runs/digits-1")) == expected


@pytest.mark.parametrize(
    ("options", "changed_key"),
    [
        ({"seed": 5}, "seed"),
        ({"dataset": "cifar100"}, "--dataset"),
        ({"validate": True}, "--validate"),
        ({"settings": {"base.epochs": 9}}, "base.epochs"),
    ],
)
def test_resume_rejects_changed_options(model_directory, options, changed_key):
    with pytest.raises(SettingsError, match=f"started with {changed_key}"):
        composite.train(resume=True, **options)


def test_resume_accepts_listed_settings_of_other_method(run_cli):
    listing = run_cli("train", "--list-settings", "--dataset", "digits", "--set", "base.epochs=1")
    Path("all.toml").write_text(listing.stdout)
    command = ["train", "--dataset", "digits", "--config", "all.toml", "--method", "erl"]
    command += ["--set", "increment.steps=1"]
    assert run_cli(*command).stdout == run_cli(*command, "--resume").stdout


@pytest.mark.parametrize(
    ("directory", "error"),
    [
        (None, SettingsError),
        ("new/nested/model", SettingsError),
        ("existing", MemoryError),
        ("existing/model", RuntimeError),
    ],
)
def test_train_leaves_no_directory_after_failure_without_checkpoint(
    train_digits, monkeypatch, directory, error
):
    def raise_error(*_):
        raise error

    Path("existing").mkdir()
    monkeypatch.setattr(entry, "finish_run", raise_error)
    with pytest.raises(error):
        train_digits(model=directory)
    assert list(Path().rglob("*")) == [Path("existing")]
