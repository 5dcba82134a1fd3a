"""Format 2 models that the released code saved in float32."""

import shutil
from pathlib import Path

import pytest

import composite
from composite.storage.repository import read_manifest
from composite.trainers.scratch import ScratchTrainer
from support import SAVED_MODELS_DIRECTORY


@pytest.fixture(autouse=True)
def _float32_precision(monkeypatch):
    monkeypatch.setenv("COMPOSITE_PRECISION", "float32")


def copy_saved_model(name):
    return shutil.copytree(SAVED_MODELS_DIRECTORY / name, Path(name))


def assert_accuracies(model, expected):
    """Allow one percentage point, because rounding differs between CPUs."""
    actual = [session.accuracy for session in composite.evaluate(model).sessions]
    assert actual == pytest.approx(expected, abs=1)


def test_load_restores_gas_from_format_2():
    model = composite.load(copy_saved_model("format-2-gas"))
    assert model.run.record.settings.method == "topic"
    assert model.state.gas.centers.shape == (24, 8)
    assert_accuracies(model, [98.0, 94.25, 78.8])


def test_undo_restores_previous_version_from_format_2_without_shared_stages():
    model = composite.load(copy_saved_model("format-2-unshared"))
    assert len(model.state.embedder.trunk) == 0
    assert model.classes == list("012345689")
    assert_accuracies(model, [93.11])

    restored = composite.undo(model.directory)

    assert restored.classes == list("0123456789")
    assert_accuracies(restored, [99.0, 98.5, 92.4])


def test_resume_continues_from_format_2_checkpoint(monkeypatch):
    epochs, run_epoch = [], ScratchTrainer.run_epoch

    def record_epoch(trainer, on_progress):
        epochs.append(trainer.epoch)
        run_epoch(trainer, on_progress)

    monkeypatch.setattr(ScratchTrainer, "run_epoch", record_epoch)
    directory = copy_saved_model("format-2-checkpoint")

    model = composite.train(model=directory, resume=True, verbose=False)

    assert epochs == [3]
    assert_accuracies(model, [99.0, 98.5, 92.4])


@pytest.mark.parametrize("name", ["format-2-archive", "format-2-gas", "format-2-unshared"])
def test_save_reproduces_format_2_checksums(name):
    composite.load(copy_saved_model(name)).save("copy")
    assert read_manifest(Path("copy")).files == read_manifest(SAVED_MODELS_DIRECTORY / name).files
