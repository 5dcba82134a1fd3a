"""`composite split`, and a directory as a benchmark."""

import json
import shutil
import unicodedata
from itertools import chain
from pathlib import Path

import pytest
from PIL import Image

import composite
from composite.data.dataset import Dataset
from composite.errors import DataError
from support.files import create_files
from support.images import write_dataset

CLASS_NAMES = ["zero", "one digit", unicodedata.normalize("NFD", "zwö"), "三", "four", "five"]
OPTIONS = ["--dataset", "photos", "--splits", "splits", "--config", "digits", "--json"]


def read_lists(directory="splits"):
    return {path.name: path.read_text("utf-8").splitlines() for path in Path(directory).iterdir()}


@pytest.fixture
def digit_files(test_images):
    """Write six classes of 50 images to photos/."""
    for row, (pixels, label) in enumerate(zip(test_images.pixels, test_images.labels, strict=True)):
        if label < 6:
            Path("photos", CLASS_NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[0].numpy()).save(f"photos/{CLASS_NAMES[label]}/{row}.png")


def test_split_writes_seeded_lists_of_requested_sizes(run_cli, digit_files):
    for output_directory, seed in [("splits", 1), ("repeated", 1), ("other", 2)]:
        sizes = ["--base-classes", 3, "--ways", 2, "--shots", 4]
        run_cli("split", "photos", *sizes, "--seed", seed, "--out", output_directory)
    assert read_lists() == read_lists("repeated") != read_lists("other")
    assert {name: len(lines) for name, lines in read_lists().items()} == {
        "session_1.txt": 120,
        "session_2.txt": 8,
        "session_3.txt": 4,
        "test.txt": 60,
    }
    assert "not an empty directory" in run_cli("split", "photos", status=1).stderr


def test_split_lists_work_in_train_eval_and_benchmark(run_cli, digit_files):
    run_cli("split", "photos", "--ways", 1)
    scores = json.loads(run_cli("train", *OPTIONS).stdout)
    assert [session["classes"] for session in scores["sessions"]] == [4, 5, 6]
    assert scores["accuracy"] > 70
    assert set(composite.load().classes) == {unicodedata.normalize("NFC", n) for n in CLASS_NAMES}

    result = run_cli("benchmark", *OPTIONS, "--method", "erdil-star", "--draws", 2)
    first, second = json.loads(result.stdout)["methods"][0]["draws"]
    assert first["scores"]["sessions"] == scores["sessions"]
    assert first["split_hash"] != second["split_hash"]

    shutil.rmtree("splits")
    assert json.loads(run_cli("eval", "--json").stdout) == scores
    next(Path("photos/five").iterdir()).unlink()
    assert "added, removed or renamed" in run_cli("eval", status=1).stderr


def test_split_lists_work_with_timm_backbone(digit_files, photo_options):
    composite.split("photos", ways=1)
    model = composite.train("photos", splits="splits", verbose=False, **photo_options)
    scores = composite.evaluate(model)
    assert [session.classes for session in scores.sessions] == [4, 5, 6]
    assert scores.accuracy > 50
    assert composite.evaluate(composite.load()) == scores
    methods = ["erdil-star", "sdc"]
    result = composite.benchmark("photos", methods, splits="splits", draws=1, **photo_options)
    assert result.methods[0].draws[0].scores == scores


def test_validation_opens_no_test_image(run_cli, digit_files):
    composite.split("photos")
    for name in read_lists()["test.txt"]:
        (path,) = Path("photos").glob(f"*/{Path(name).name}")
        path.write_text("not an image")
    options = [*OPTIONS, "--set", "base.epochs=1"]
    assert ".png is corrupt" in run_cli("train", *options, status=1).stderr
    assert not Path("runs").exists()
    run_cli("benchmark", *options, "--validate", "--method", "frozen")


def test_create_split_rejects_training_image_in_test_list(digit_files):
    composite.split("photos")
    with Path("splits/session_1.txt").open("r", encoding="utf-8") as base_list:
        Path("splits/test.txt").write_text(base_list.readline(), encoding="utf-8")
    with pytest.raises(DataError, match="trains on too"):
        Dataset("photos").create_split("splits", 0, validate=False)


@pytest.mark.parametrize(
    ("directories", "test_directory"), [("Test", "Test"), ("val", "val"), ("val,test", "test")]
)
def test_split_uses_existing_splits(directories, test_directory):
    create_files(f"{{train,{directories}}}/{{a,b,c}}/1.jpg")
    composite.split("tree", shots=1)
    lists = read_lists()
    assert lists.pop("test.txt") == [f"{test_directory}/{name}/1.jpg" for name in "abc"]
    assert sorted(chain(*lists.values())) == [f"train/{name}/1.jpg" for name in "abc"]


def test_split_pools_incomplete_validation_split(run_cli):
    create_files("train/{a,b,c}/{1,2}.jpg", "val/a/3.jpg")
    assert "pooled with train" in run_cli("split", "tree", "--shots", 1).stderr
    assert sorted(name.split("/")[1] for name in read_lists()["test.txt"]) == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_copies_on_one_side(seed):
    write_dataset("photos", dict.fromkeys("abc", 5))
    for path in list(Path("photos").glob("*/*.png")):
        Image.open(path).resize((128, 96)).save(path.with_suffix(".bmp"))
    composite.split("photos", shots=8, seed=seed)
    lists = read_lists()
    test_stems = [name[:-4] for name in lists.pop("test.txt")]
    training_stems = [name[:-4] for name in chain(*lists.values())]
    assert (len(test_stems), len(training_stems)) == (6, 24)
    assert set(test_stems).isdisjoint(training_stems)


def test_split_omits_test_copies_of_training_images(run_cli):
    write_dataset("photos/train", dict.fromkeys("abc", 2))
    write_dataset("photos/test", dict.fromkeys("abc", 2), start=1)
    shutil.copy("photos/train/a/0.png", "photos/test/b/mislabeled.png")
    assert "4 test images are copies" in run_cli("split", "photos", "--shots", 2).stderr
    assert read_lists()["test.txt"] == [f"test/{name}/2.png" for name in "abc"]


@pytest.mark.parametrize(
    ("extra_files", "options", "message"),
    [
        ([], "--shots 2", "has 1 training images, and needs 2"),
        ([], "--base-classes 3", "increments at least one"),
        ([], "--ways 0", "at least 1"),
        (["d/1.jpg"], "", "'d' needs both training and test images"),
        (["unlabeled.jpg"], "", "no class directory"),
        (["a/two\nlines.jpg"], "", "Rename"),
    ],
)
def test_split_reports_cause_of_invalid_request(run_cli, extra_files, options, message):
    create_files("{a,b,c}/{1,2}.jpg", *extra_files)
    assert message in run_cli("split", "tree", "--shots", 1, *options.split(), status=1).stderr
    assert not Path("splits").exists()


def test_train_suggests_split_for_scratch_backbone_without_lists(run_cli, digit_files):
    result = run_cli("train", "--dataset", "photos", "--backbone", "convnet", status=1)
    assert "composite split" in result.stderr
