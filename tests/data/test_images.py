"""Enumeration of the images in an argument or a directory."""

import io
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from composite.data.decoder import ImageRegion
from composite.data.images import iterate_images, iterate_inputs
from composite.errors import DataError


def test_iterate_images_yields_only_visible_images_in_order():
    for name in ["b.JPG", "a/c.png", "a/notes.txt", ".hidden.png", "__MACOSX/b.JPG", "Thumbs.db"]:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).touch()
    Path("photos/a/parent").symlink_to("..")
    assert list(iterate_images("photos")) == [Path("photos/a/c.png"), Path("photos/b.JPG")]


def test_iterate_images_visits_symlink_cycle_once():
    for name, target in ["ab", "ba"]:
        Path(name).mkdir()
        Path(name, "x.png").touch()
        Path(name, "link").symlink_to(f"../{target}")
    assert list(iterate_images("a")) == [Path("a/link/x.png"), Path("a/x.png")]


def test_iterate_images_copies_whole_file_object():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.png", b"content")
    with zipfile.ZipFile("a.zip") as archive, archive.open("a.png") as file:
        file.read(3)
        images = list(iterate_images([file, file]))
    assert [(image.name, image.file.read()) for image in images] == [("a.png", b"content")] * 2


def test_iterate_images_reads_unseekable_stream():
    reader, writer = os.pipe()
    os.write(writer, b"content")
    os.close(writer)
    with os.fdopen(reader, "rb") as file:
        (image,) = iterate_images(file)
    assert (image.name, image.file.read()) == (None, b"content")


def test_iterate_images_rejects_file_that_is_not_readable_as_bytes():
    Path("a.png").write_bytes(b"\x89PNG")
    closed = io.BytesIO()
    closed.close()
    with (
        Path("a.png").open() as text,
        Path("b.png").open("wb") as write_only,
        tempfile.NamedTemporaryFile("w+") as wrapped_text,
    ):
        for file in (text, write_only, wrapped_text, closed, io.StringIO("a")):
            with pytest.raises(DataError, match="must be open for reading in binary mode"):
                list(iterate_images(file))


@pytest.mark.parametrize("dtype", [str, object])
@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_iterate_images_reads_array_of_paths(dtype, shape):
    paths = np.array(["a.png", "b.png#xywh=1,2,3,4"], dtype).reshape(shape)
    assert list(iterate_images(paths)) == ["a.png", ImageRegion(Path("b.png"), (1, 2, 3, 4))]


def test_iterate_images_reads_cells_of_data_frame():
    class DataFrame(list):
        def to_numpy(self):
            return np.array([["a.png"], ["b.png"]], object)

    assert list(iterate_images(DataFrame(["path"]))) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("value", "message"),
    [(None, "not NoneType"), ({"a.png": 1}, "not dict"), ([[1, 2]], "not int. For feature")],
)
def test_iterate_images_error_names_invalid_type(value, message):
    with pytest.raises(DataError, match=message):
        list(iterate_images(value))


def test_iterate_inputs_rejects_vectors_of_other_width():
    assert [row.pixels.tolist() for row in iterate_inputs(torch.eye(2), 2)] == [[1, 0], [0, 1]]
    with pytest.raises(DataError, match="Expected vectors of 3 features; got 2"):
        iterate_inputs(torch.eye(2), 3)
