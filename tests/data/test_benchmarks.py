"""The benchmark loaders, on generated files in each data set's official layout."""

import hashlib
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import CIFAR100

import composite
from composite.data.benchmarks import BENCHMARKS, Benchmark
from composite.data.dataset import Dataset
from composite.errors import DataError, SettingsError
from composite.settings.overrides import read_config
from composite.trainers.resolver import resolve_settings


@pytest.fixture
def cifar_pixels(monkeypatch):
    """Write four images per split, and patch torchvision's checksums to match."""
    directory = Path("data/cifar-100-python")
    directory.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)

    def write_pickle(name, content):
        (directory / name).write_bytes(pickle.dumps(content))
        return hashlib.md5((directory / name).read_bytes()).hexdigest()

    for split in ("train", "test"):
        md5 = write_pickle(split, {"data": pixels.reshape(4, -1), "fine_labels": [1, 0, 0, 1]})
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, md5]])
    md5 = write_pickle("meta", {"fine_label_names": ["ant", "bee"]})
    monkeypatch.setitem(CIFAR100.meta, "md5", md5)
    return pixels


@pytest.mark.parametrize("data_directory", [None, "data", "data/cifar-100-python"])
def test_cifar_loads_training_set_without_test_file(cifar_pixels, data_directory):
    Path("data/cifar-100-python/test").unlink()
    images = Dataset("cifar100", data_directory).train.read_images(32)
    assert np.array_equal(images.pixels.numpy(), cifar_pixels)
    assert [images.class_names[label] for label in images.labels] == ["bee", "ant", "ant", "bee"]


@pytest.mark.parametrize("file_name", ["train", "test", "meta"])
def test_cifar_rejects_corrupt_file_before_training(cifar_pixels, run_cli, file_name):
    Path("session_1.txt").write_text("0\n1\n")
    Path("data/cifar-100-python", file_name).write_bytes(b"truncated")
    message = run_cli("train", "--dataset", "cifar100", "--splits", ".", status=1).stderr
    assert file_name in message
    assert "missing or corrupt" in message
    assert not Path("runs").exists()


def test_cifar_reports_url_and_directory_when_download_fails(run_cli, monkeypatch, tmp_path):
    monkeypatch.setattr(CIFAR100, "url", (tmp_path / "absent.tar.gz").as_uri())
    result = run_cli("train", "--dataset", "cifar100", "--json", status=1)
    assert f"Unpack {CIFAR100.url} in {tmp_path / 'data'}" in result.stderr
    assert result.stdout == ""
    assert not Path("runs").exists()


def test_cifar_rejects_file_as_data_directory():
    Path("data").touch()
    with pytest.raises(DataError, match="--data"):
        Dataset("cifar100", "data").create_split(None, 0, validate=False)


def test_digits_splits_cover_all_images(train_images, test_images):
    assert test_images.labels.bincount().tolist() == [50] * 10
    assert len(train_images.labels) == 1797 - 500
    assert train_images.pixels.max() == 255


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_image(path, label):
    """Write an image whose red channel is 60 * `label`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (30, 20), (60 * label, 90, 200 - 60 * label)).save(path)


def write_mini_imagenet():
    """Write 4 classes of 3 training images and 1 test image. Return names and list entries."""
    root, classes = Path("data/miniimagenet"), ["n04", "n01", "n03", "n02"]
    for split, indices in {"train": (0, 1, 2), "test": (3,)}.items():
        rows = [f"{name}0{index}.jpg,{name}" for name in classes for index in indices]
        write_lines(root / f"split/{split}.csv", ["filename,label", *rows])
    for label, name in enumerate(classes):
        for index in range(4):
            write_image(root / f"images/{name}0{index}.jpg", label)
    return classes, [f"MINI-ImageNet/train/{c}/{c}0{i}.jpg" for c in classes for i in range(3)]


def write_cub200():
    """As `write_mini_imagenet`, in the layout of CUB-200."""
    root, classes = Path("data/CUB_200_2011"), ["001.Auk", "002.Crow", "003.Gull", "004.Wren"]
    files = [f"{name}/{name[4:]}_{index}.jpg" for name in classes for index in range(4)]
    for row, file in enumerate(files):
        write_image(root / "images" / file, row // 4)
    columns = {
        "classes": classes,
        "images": files,
        "image_class_labels": [row // 4 + 1 for row in range(16)],
        "train_test_split": [int(row % 4 > 0) for row in range(16)],
    }
    for name, values in columns.items():
        write_lines(root / f"{name}.txt", [f"{i} {value}" for i, value in enumerate(values, 1)])
    return classes, [f"CUB_200_2011/images/{file}" for row, file in enumerate(files) if row % 4]


@pytest.mark.parametrize("separator", ["/", "\\"])
@pytest.mark.parametrize(
    ("name", "write_dataset"), [("mini-imagenet", write_mini_imagenet), ("cub200", write_cub200)]
)
def test_file_benchmark_trains_from_session_lists(name, write_dataset, separator):
    classes, lines = write_dataset()
    for number, rows in enumerate([lines[:6], lines[6:8] + lines[9:11]], 1):
        write_lines(f"lists/session_{number}.txt", [line.replace("/", separator) for line in rows])
    settings = {"image_size": 16, "base.epochs": 2, "increment.steps": 2}

    model = composite.train(name, splits="lists", backbone="convnet-tiny", settings=settings)

    assert model.classes == classes
    dataset = Dataset(name)
    base, shots = dataset.read_sessions(model.run.split, 8)
    test = dataset.read_evaluation_images(model.run.split, 8)
    for images, labels in [(base, [0, 0, 0, 1, 1, 1]), (shots, [2, 2, 3, 3]), (test, [0, 1, 2, 3])]:
        assert [classes.index(images.class_names[label]) for label in images.labels] == labels
        assert (images.pixels[:, 0, 0, 0] / 60).round().tolist() == labels
    assert [session.classes for session in composite.evaluate(model).sessions] == [2, 4]


def test_file_benchmark_rejects_test_image_in_session_list():
    _, lines = write_cub200()
    write_lines("lists/session_1.txt", [*lines[:6], "CUB_200_2011/images/001.Auk/Auk_0.jpg"])
    with pytest.raises(DataError, match=r"line 7: .*Auk_0.jpg' is not a training image"):
        composite.train("cub200", splits="lists")


@pytest.mark.parametrize(("name", "file"), [("mini-imagenet", "train.csv"), ("cub200", ".tgz")])
def test_file_benchmark_reports_expected_layout_when_missing(run_cli, name, file, tmp_path):
    message = run_cli("train", "--dataset", name, status=1).stderr
    assert file in message
    assert str(tmp_path / "data") in message


@pytest.mark.parametrize("name", BENCHMARKS)
def test_copied_benchmark_keeps_recipe_and_config_tables(name, monkeypatch):
    original = BENCHMARKS[name]
    copies = {
        "replaced": replace(original, shots=1),
        "wrapped": replace(original, load=partial(original.load)),
        "rebuilt": Benchmark(original.load, base_classes=4, ways=2, shots=1),
    }
    for copy_name, copy in copies.items():
        monkeypatch.setitem(BENCHMARKS, copy_name, copy)
        for config in {}, read_config("paper"):
            assert resolve_settings(copy_name, config) == resolve_settings(name, config)


def test_copy_of_custom_benchmark_applies_original_table_then_its_own(monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "custom", Benchmark(lambda *_: None, 4, ways=2, shots=5))
    monkeypatch.setitem(BENCHMARKS, "copy", replace(BENCHMARKS["custom"], shots=1))
    config = {"for": {"copy": {"seed": 2}, "custom": {"seed": 1, "base.epochs": 3}}}
    results = [resolve_settings(name, config) for name in ("custom", "copy")]
    assert [(settings.seed, settings.base.epochs) for settings in results] == [(1, 3), (2, 3)]


def test_benchmark_with_unknown_recipe_is_rejected(monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "copy", replace(BENCHMARKS["digits"], recipe="digit"))
    with pytest.raises(SettingsError, match="no recipe 'digit'"):
        resolve_settings("copy")
