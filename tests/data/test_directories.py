"""The classes of a layout, for training, evaluation or session lists."""

from pathlib import Path

import pytest

from composite.data.directories import (
    collect_layout,
    describe_layout,
    list_evaluation_classes,
    list_training_classes,
)
from composite.data.layout import read_layout
from composite.errors import DataError
from support.files import create_files


def test_collect_layout_qualifies_duplicate_class_names():
    root = create_files("{fruit,juice}/orange/1.jpg", "fruit/lime/1.jpg", "fruit/notes.txt")
    assert collect_layout(read_layout(root))[0].classes == ("lime", "fruit/orange", "juice/orange")


def test_collect_layout_detects_no_split_with_only_train_directory():
    root = create_files("train/steam/1.jpg", "steam/1.jpg")
    assert collect_layout(read_layout(root))[0].classes == ("steam", "train/steam")


def test_collect_layout_matches_test_classes_to_nested_training_classes():
    images, splits = collect_layout(read_layout(create_files("{trainval,test}/{a,b}/1.jpg")))
    assert (images.classes, images.labels.tolist()) == (("a", "b"), [0, 1, 0, 1])
    assert splits == ["test", "test", "train", "train"]


def test_list_training_classes_matches_known_names():
    root = create_files("{juice,paint}/orange/1.jpg", "fruit/lime/1.jpg")
    known_paths = dict.fromkeys(["fruit/orange", "juice/orange", "lime"], ())
    listing = list_training_classes(read_layout(root), known_paths)
    assert list(listing.files) == ["lime", "juice/orange", "paint/orange"]
    assert listing.describe_merges(known_paths) == [
        "fruit/lime extends the class 'lime', which matches it by name only."
    ]
    with pytest.raises(DataError, match="may be the class"):
        list_training_classes(read_layout(root / "paint"), known_paths)


@pytest.mark.parametrize("other_file", ["test/a/2.jpg", "Testing/unlabeled.jpg", "valid/c/2.jpg"])
def test_list_training_classes_uses_only_train_split(other_file):
    root = create_files("train/{a,b}/1.jpg", "extras/a/1.jpg", "cover.jpg", other_file)
    files = list_training_classes(read_layout(root)).files
    assert files == {name: [Path("tree/train", name, "1.jpg")] for name in "ab"}


def test_list_training_classes_uses_validation_split_without_train_split():
    files = list_training_classes(read_layout(create_files("{val,test}/a/1.jpg"))).files
    assert files == {"a": [Path("tree/val/a/1.jpg")]}


@pytest.mark.parametrize("pattern", ["{1,2}.jpg", "batch-{1,2}/1.jpg", "{,batch-2/}1.jpg"])
def test_directory_without_classes_is_one_added_class(pattern):
    listing = list_training_classes(read_layout(create_files(pattern, root="kiwi")), {"fig": ()})
    assert {name: len(files) for name, files in listing.files.items()} == {"kiwi": 2}


@pytest.mark.parametrize("name", ["test", "train", "images"])
def test_structural_directory_is_added_only_to_existing_class(name):
    layout = read_layout(create_files("1.jpg", root=name))
    assert list(list_training_classes(layout, {name: ()}).files) == [name]
    with pytest.raises(DataError, match="--name"):
        list_training_classes(layout, {"fig": ()})


def test_list_evaluation_classes_rejects_case_variant():
    with pytest.raises(DataError, match="'Fig' in tree differs from the class 'fig' only by case"):
        list_evaluation_classes(read_layout(create_files("Fig/1.jpg")), "train", {"fig": ()})


def test_describe_layout():
    root = create_files("train/a/{1,2,3}.jpg", "train/b/1.jpg", "test/a/1.jpg")
    assert describe_layout(read_layout(root)) == [
        "Read train from tree/train: 4 images in 2 classes, 1 to 3 per class",
        "Read test from tree/test: 1 image in 1 class, 1 per class",
    ]
