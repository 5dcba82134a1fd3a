"""Normalization of class names, and their matching to the classes of a model."""

import pytest

from composite.data.class_names import (
    assign_class_names,
    compute_origins,
    find_case_variant,
    match_class_names,
    normalize_class_name,
    validate_class_name,
)
from composite.errors import DataError, SettingsError

PLANTS = {"healthy": ("apple", "healthy"), "blight": ("tomato", "blight")}


@pytest.mark.parametrize(
    "name",
    [
        *(" red café\t", "red\xa0café", "\ufeffred café", "red caf\xadé", "red cafe\u0301"),
        *("red café\u200b", "\u200ered café\u2060 ", "red café\u200d", "red café\u3164"),
    ],
)
def test_normalize_class_name_removes_invisible_differences(name):
    assert normalize_class_name(name) == "red café"


def test_joiner_is_stored_but_ignored_in_matching():
    assert normalize_class_name("a\u200db") == "a\u200db"
    assert match_class_names(["ab", "c\ufe0f", "c"], ["a\u200db"]) == ["a\u200db", *["c\ufe0f"] * 2]


def test_match_class_names_keeps_existing_names_that_look_equal():
    assert match_class_names(["fig ", "fig"], ["fig", "fig "]) == ["fig ", "fig"]


@pytest.mark.parametrize("name", ["", " ", "\u200b", "\ufe0f", 3, None])
def test_validate_class_name_rejects_empty_name(name):
    with pytest.raises(SettingsError, match="non-empty string"):
        validate_class_name(name)


@pytest.mark.parametrize(
    ("names", "known_names", "expected"),
    [
        (["Lemon"], ["lemon"], ("Lemon", "lemon")),
        (["a"], ["A", "B"], ("a", "A")),
        (["STRASSE"], ["straße"], ("STRASSE", "straße")),
        (["a"], ["A", "a"], None),
        (["A", "a"], ["A"], None),
        (["lime"], ["lemon"], None),
    ],
)
def test_find_case_variant(names, known_names, expected):
    assert find_case_variant(names, known_names) == expected


@pytest.mark.parametrize(
    ("paths", "parent_name", "expected"),
    [
        (["pepper/healthy"], "additions", ["pepper/healthy"]),
        (["apple/healthy", "pepper/healthy"], "additions", ["healthy", "pepper/healthy"]),
        (["plants/apple/healthy"], "additions", ["healthy"]),
        (["healthy"], "apple", ["healthy"]),
        (["healthy"], "more-photos", ["healthy"]),
        (["healthy"], "week2", ["healthy"]),
        (["healthy", "blight"], "garden", ["healthy", "blight"]),
        (["pepper/spot"], "additions", ["spot"]),
    ],
)
def test_assign_class_names_compares_parent_directories(paths, parent_name, expected):
    class_paths = [tuple(path.split("/")) for path in paths]
    assert assign_class_names(class_paths, PLANTS, parent_name, strict=True) == expected


def test_assign_class_names_rejects_root_with_other_parent_name():
    with pytest.raises(DataError, match="came from apple/healthy, and these images are in pepper/"):
        assign_class_names([("healthy",)], PLANTS, "pepper", strict=True)


def test_compute_origins_omits_shared_and_generic_ancestors():
    paths = {"a": ("plants", "apple", "images", "a"), "b": ("plants", "fresh", "b")}
    assert compute_origins(paths) == {"a": ("apple", "a"), "b": ("fresh", "b")}
    assert compute_origins({"a": ("a",), "b": ("photos", "b")}) == {}
