"""Layouts, label files and class names, through the commands train, add, eval and split."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import composite
from support.files import create_files
from support.images import generate_image, write_dataset

CLASS_NAMES = ["apple", "bean", "date"]


@pytest.fixture
def run_train(run_cli, weights_path):
    def run(dataset, *options, status=0):
        backbone = ["--backbone", weights_path, "--set", "image_size=32"]
        return run_cli("train", "--dataset", dataset, *backbone, *options, status=status)

    return run


def write_table(path, header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    Path(path).write_text("\n".join(lines), encoding="utf-8")


def write_flat_images(directory, names, indices):
    """Write images without class directories, and return their file names and classes."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    rows = [(f"{name}{index}.png", name, index) for name in names for index in indices]
    for file_name, name, index in rows:
        Image.fromarray(generate_image(name, index)).save(Path(directory, file_name))
    return [row[:2] for row in rows]


def write_split_table(directory, names):
    """Write labels.csv with three training images and two test images per class."""
    rows = [(*row, "train") for row in write_flat_images(directory, names, range(3))]
    rows += [(*row, "test") for row in write_flat_images(directory, names, range(3, 5))]
    write_table(f"{directory}/labels.csv", "path,label,split", rows)
    return f"{directory}/labels.csv"


def test_split_column_applies_to_train_add_and_eval(run_cli, run_train):
    result = run_train(write_split_table("base", CLASS_NAMES), "--json")
    assert result.stderr.splitlines()[:3] == [
        "Read train from base/labels.csv: 9 images in 3 classes, 3 per class",
        "Read test from base/labels.csv: 6 images in 3 classes, 2 per class",
        "Training on 9 images in 3 classes, 3 per class",
    ]
    scores = json.loads(result.stdout)
    assert (scores["photos"], scores["already_learned"], scores["cross_validated"]) == (6, 0, False)
    run_cli("add", "--dataset", write_split_table("more", ["fig"]))
    assert composite.load().counts == dict.fromkeys([*CLASS_NAMES, "fig"], 3)
    scores = json.loads(run_cli("eval", "--dataset", "more/labels.csv", "--json").stdout)
    assert (scores["photos"], scores["already_learned"]) == (2, 0)


def test_one_hot_export_is_trained_and_scored(run_train):
    for split, indices in ("train", range(3)), ("valid", [3]), ("test", [4, 5]):
        rows = write_flat_images(f"export/{split}", CLASS_NAMES, indices)
        rows = [(path, *(int(name == label) for name in CLASS_NAMES)) for path, label in rows]
        write_table(f"export/{split}/_classes.csv", "filename, apple, bean, date", rows)
    assert json.loads(run_train("export", "--json", "--validate").stdout)["photos"] == 3
    assert composite.load().counts == dict.fromkeys(CLASS_NAMES, 3)


def test_metadata_file_extends_model(run_cli, photo_model):
    rows = write_flat_images("hub/train", ["apple", "kiwi"], [20, 21])
    write_table("hub/train/metadata.csv", "file_name,label", rows)
    report = json.loads(run_cli("add", "hub", "--json").stdout)
    assert (report["added"], report["topped_up"]) == ({"kiwi": 2}, {"apple": 2})


def test_crops_equal_separate_images_in_every_command(run_cli, run_train):
    columns = [np.vstack([generate_image(name, i) for i in range(4)]) for name in CLASS_NAMES]
    Image.fromarray(np.hstack(columns)).save("sheet.png")
    rows = [
        ("sheet.png", name, 64 * column, 48 * row, 64, 48)
        for column, name in enumerate(CLASS_NAMES)
        for row in range(4)
    ]
    write_table("crops.csv", "path,label,x,y,width,height", rows)
    run_train("crops.csv")
    write_dataset("photos", dict.fromkeys(CLASS_NAMES, 4))
    for dataset in "photos", "crops.csv":
        scores = json.loads(run_cli("eval", "--dataset", dataset, "--json").stdout)
        assert (scores["photos"], scores["already_learned"]) == (12, 12)
    assert "No image is new" in run_cli("add", "crops.csv").stdout

    run_cli("split", "crops.csv", "--shots", 3)
    assert Path("splits/test.txt").read_text("utf-8").count("sheet.png#xywh=") == 3
    result = run_train("crops.csv", "--splits", "splits", "--method", "frozen")
    assert "Scored images: 3, of which 0 are copies" in result.stderr


def test_split_uses_split_column(run_cli):
    run_cli("split", write_split_table("base", CLASS_NAMES), "--shots", 3)
    expected = [f"{name}{index}.png" for name in CLASS_NAMES for index in (3, 4)]
    assert Path("splits/test.txt").read_text("utf-8").split() == expected


def test_add_separates_classes_with_different_parents(run_cli, run_train):
    write_dataset("plants", {"apple/healthy": 2, "tomato/blight": 2})
    write_dataset("garden", {"pepper/healthy": 3, "apple/healthy": 1}, start=10)
    run_train("plants")
    for path in "garden/pepper", "garden/pepper/healthy":
        assert "came from apple/healthy" in run_cli("add", path, status=1).stderr
    run_cli("add", "garden")
    assert composite.load().counts == {"healthy": 3, "blight": 2, "pepper/healthy": 3}
    scores = json.loads(run_cli("eval", "--dataset", "garden", "--json").stdout)
    image_counts = {name: score["photos"] for name, score in scores["per_class"].items()}
    assert image_counts == {"healthy": 1, "pepper/healthy": 3}


def test_add_handles_name_variants(run_cli, run_train):
    write_dataset("letters", dict.fromkeys("AaB", 2))
    paths = [f"new/{path}" for path, _ in write_flat_images("new", ["x"], range(3))]
    run_train("letters")
    error = run_cli("add", "--name", "b", paths[0], status=1).stderr
    assert "use the name 'B'" in error
    assert "--case-sensitive" in error
    run_cli("add", "--name", "b", paths[0], "--case-sensitive")
    run_cli("add", "--name", " a\u200b", *paths[1:])
    assert composite.load().counts == {"A": 2, "B": 2, "a": 4, "b": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["{train,test}/1.png"], "has no class directories"),
        (["{a,b}/1.png"], "No image can be read"),
        (["{train,test}/{a,b}/1.png"], "No image in tree/test can be read"),
        (["train/{a,b}/1.png", "test/A/1.png"], "only by case"),
        (["train/{a,b}/1.png", "test/{a/,}1.png"], "is in no class directory"),
        (["1.png", ("labels.csv", "path,label\n1.png,a\n2.png,b")], "line 3: there is no file"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--model", "models/new"]])
def test_failed_train_leaves_no_directory(run_train, files, message, options):
    assert message in run_train(create_files(*files), *options, status=1).stderr
    assert not {"runs", "models"} & {path.name for path in Path().iterdir()}


@pytest.mark.parametrize("command", ["add", "eval"])
def test_failed_command_changes_no_file(run_cli, photo_model, command):
    create_files("1.png", ("labels.csv", "path,label\n1.png,apple"))
    paths = sorted(Path("runs").rglob("*"))
    result = run_cli(command, "--dataset", "tree/labels.csv", status=1)
    assert "No image can be read" in result.stderr
    assert sorted(Path("runs").rglob("*")) == paths
