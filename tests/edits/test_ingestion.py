"""Duplicate and unreadable images in `add`."""

from pathlib import Path

import pytest

from composite.errors import DataError
from support.images import generate_images, write_dataset


def test_add_keeps_state_when_all_images_are_duplicates(photo_model):
    photo_model.add("kale", generate_images("kale", 5))
    state = photo_model.state
    write_dataset("duplicates", {"kale": 5})
    report = photo_model.add("duplicates")
    assert photo_model.state is state
    assert [duplicate.skipped for duplicate in report.duplicates] == [True] * 5


def test_add_reports_and_skips_corrupt_files(photo_model):
    write_dataset("new", {"kale": 3, "leek": 1})
    for name in ("kale/0.png", "leek/0.png"):
        Path("new", name).write_text("not an image")
    report = photo_model.add("new")
    assert report.added == {"kale": 2}
    assert [Path(file.path).parent.name for file in report.unreadable] == ["kale", "leek"]
    assert "'leek' was skipped" in report.notes[0]
    with pytest.raises(DataError, match="No image can be read"):
        photo_model.add("leek", "new/leek")
