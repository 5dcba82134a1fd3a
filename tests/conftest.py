import os
import shutil

import numpy as np
import pytest
import timm
import torch
from click.testing import CliRunner
from safetensors.torch import save_file
from threadpoolctl import threadpool_limits

import composite
from composite.cli.main import main
from composite.data.dataset import Dataset
from support import SHORT_SCHEDULE
from support.images import CLASS_NAMES, write_dataset

os.environ.setdefault("COMPOSITE_DEVICE", "cpu")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already occupy the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    """Give each test its own working, data and cache directories, and a fixed seed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMPOSITE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Run the test once on each device that this machine has."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    monkeypatch.setenv("COMPOSITE_DEVICE", request.param)
    return request.param


@pytest.fixture(scope="session")
def digits():
    return Dataset("digits")


@pytest.fixture(scope="session")
def train_images(digits):
    return digits.train.read_images(8)


@pytest.fixture(scope="session")
def test_images(digits):
    return digits.read_evaluation_images(digits.create_split(None, 0, validate=False), 8)


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """A read-only digits model. Tests that edit one use `model` or `model_directory`."""
    directory = tmp_path_factory.mktemp("trained")
    return composite.train("digits", model=directory, settings=SHORT_SCHEDULE, verbose=False)


@pytest.fixture
def model_directory(trained_model, tmp_path):
    return shutil.copytree(trained_model.directory, tmp_path / "runs" / "digits-1")


@pytest.fixture
def model(model_directory):
    return composite.load(model_directory)


@pytest.fixture
def train_digits():
    def train(settings=None, **options):
        settings = SHORT_SCHEDULE | (settings or {})
        return composite.train("digits", settings=settings, verbose=False, **options)

    return train


@pytest.fixture(scope="session")
def weights_path(tmp_path_factory):
    """Random weights of a tiny timm transformer, which needs no download."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "test_vit.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), path)
    return path


@pytest.fixture(scope="session")
def photo_options(weights_path):
    return {"backbone": str(weights_path), "settings": {"image_size": 64}}


@pytest.fixture(scope="session")
def photo_workspace(tmp_path_factory, photo_options):
    """A read-only directory: photos/ with ten images per class, and their model/ and cache/."""
    root = tmp_path_factory.mktemp("workspace")
    write_dataset(root / "photos", dict.fromkeys(CLASS_NAMES, 10))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        composite.train(root / "photos", model=root / "model", verbose=False, **photo_options)
    shutil.rmtree(next(root.glob("cache/**/copies")))  # else a purge keeps this model's thumbnails
    return root


@pytest.fixture
def photo_model(photo_workspace):
    """The model in runs/photos, after copying `photo_workspace` to the working directory."""
    for source, target in [("photos", "photos"), ("cache", "cache"), ("model", "runs/photos")]:
        shutil.copytree(photo_workspace / source, target)
    return composite.load("runs/photos")


@pytest.fixture
def train_photos(photo_options):
    """A function that writes dataset/ with these image counts by class, and trains on it."""

    def train(counts, settings=None):
        shutil.rmtree("dataset", ignore_errors=True)
        write_dataset("dataset", counts)
        options = photo_options | {"settings": photo_options["settings"] | (settings or {})}
        return composite.train("dataset", verbose=False, **options)

    return train


@pytest.fixture
def run_cli():
    """A function that runs a command in this process, and asserts its exit `status`."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code in np.atleast_1d(status), result.output
        return result

    return run
