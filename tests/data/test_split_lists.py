"""Lists of held-out images that ship beside the class directories."""

import pytest

from composite.data.layout import read_layout
from support.files import create_files

CUB_IMAGES = "1 cat/c1.jpg\n2 cat/c2.jpg\n3 dog/d1.jpg\n4 dog/d2.jpg\n"
SPLIT_TABLE = "path,split\ncat/c1.jpg,train\ncat/c2.jpg,test\ndog/d2.jpg,test\n"


def list_held_out_images(*lists):
    layout = read_layout(create_files("images/cat/c{1,2}.jpg", "images/dog/d{1,2}.jpg", *lists))
    layout.splits.pop("train")
    return {split: [e.image.stem for e in entries] for split, entries in layout.splits.items()}


@pytest.mark.parametrize(
    "lists",
    [
        pytest.param([("meta/test.txt", "cat/c2\ndog/d2\n")], id="food_101"),
        pytest.param([("TestImages.txt", "cat\\c2.jpg\r\ndog\\d2.jpg\r\n")], id="mit_indoor"),
        pytest.param([("test_list.txt", "images/cat/c2.jpg 0\nd2.jpg, 1")], id="with_labels"),
        pytest.param(
            [("images.txt", CUB_IMAGES), ("train_test_split.txt", "1 1\n2 0\n3 1\n4 0\n")],
            id="cub_200",
        ),
        pytest.param(
            [("labels/test1.txt", "cat/c2.jpg\ndog/d2.jpg"), ("labels/test2.txt", "cat/c1.jpg")],
            id="dtd",
        ),
        pytest.param(
            [("test.csv", ",Filename,Label,ClassName\n7,cat/c2.jpg,0,cat\n9,dog/d2.jpg,1,dog")],
            id="eurosat",
        ),
        pytest.param([("splits.csv", SPLIT_TABLE)], id="split_column"),
    ],
)
def test_listed_images_are_held_out(lists):
    assert list_held_out_images(*lists) == {"test": ["c2", "d2"]}


def test_validation_list_gives_validation_split():
    lists = ("val.txt", "cat/c1.jpg"), ("test.txt", "dog/d1.jpg")
    assert list_held_out_images(*lists) == {"val": ["c1"], "test": ["d1"]}


@pytest.mark.parametrize(
    "lists",
    [
        [("test.txt", "Notes on the test run")],
        [("prices.csv", "image,price,price\nc1.jpg,1,2")],
        [("splits/test.txt", "cat/c2.jpg"), ("splits/session_1.txt", "cat/c1.jpg")],
    ],
)
def test_unrelated_files_hold_out_nothing(lists):
    assert list_held_out_images(*lists) == {}
