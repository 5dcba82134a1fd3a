"""Directory names that describe structure."""

import pytest

from composite.data.directory_names import find_paired_splits, get_split, is_generic_name


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", ["train", "Training", "train_set", "trainset", "TrainImages", "train2017"]),
        ("val", ["val", "valid", "Validation Data", "dev", "eval", "images_evaluation"]),
        ("test", ["TEST", "test1", "testing_data", "hold-out"]),
        ("unlabeled", ["unlabelled", "pred", "prediction"]),
        (None, ["train_station", "contest", "invalid", "train_test", "data", "12", ""]),
    ],
)
def test_get_split(split, names):
    assert [get_split(name) for name in names] == [split] * len(names)


def test_find_paired_splits_requires_partner_for_qualified_name():
    names = ["seg_train", "seg_test", "bullet_train", "test_tube", "val", "cat"]
    assert find_paired_splits(names) == {"seg_train": "train", "seg_test": "test", "val": "val"}


def test_is_generic_name():
    generic = ["images", "more-photos", "new photos", "batch-a", "2024-05-01", "100CANON", "fold2"]
    specific = ["apple", "new", "fresh", "camera", "roll", "shoot", "1990", "7", "茄子"]
    assert list(filter(is_generic_name, generic + specific)) == generic
