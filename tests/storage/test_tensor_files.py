"""Archive blocks, which stay on disk and are verified at each read."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import composite
from composite.errors import ModelError
from support import SAVED_MODELS_DIRECTORY
from support.images import generate_images


@pytest.fixture
def archived_model():
    return composite.load(shutil.copytree(SAVED_MODELS_DIRECTORY / "format-2-archive", "model"))


@pytest.fixture
def block_path(archived_model):
    (path,) = archived_model.directory.glob("block-0.*")
    return path


def corrupt_file(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    ("apply_fault", "message"), [(corrupt_file, "is corrupt"), (Path.unlink, "Cannot read")]
)
def test_block_is_verified_at_each_read(archived_model, block_path, apply_fault, message):
    block = archived_model.state.exemplars.archive.blocks[0]
    assert block.read_features().equal(load_file(block_path)["shared"])
    apply_fault(block_path)
    with pytest.raises(ModelError, match=message) as error:
        block.read_features()
    assert block_path.name in str(error.value)


def test_predict_reads_no_block(archived_model, test_images):
    expected = archived_model.predict(test_images.pixels[:2])
    for path in archived_model.directory.glob("block-*"):
        path.unlink()
    assert archived_model.predict(test_images.pixels[:2]) == expected


def test_save_rejects_block_corrupted_after_load(archived_model, block_path):
    corrupt_file(block_path)
    with pytest.raises(ModelError, match=f"{block_path.name} is corrupt"):
        archived_model.save("copy")
    assert not Path("copy/model.json").exists()


def test_block_is_read_from_new_directory_after_save(archived_model):
    block = archived_model.state.exemplars.archive.blocks[0]
    expected = block.read_features()
    archived_model.save("copy")
    shutil.rmtree("model")
    assert block.read_features().equal(expected)


@pytest.mark.parametrize("apply_fault", [corrupt_file, lambda path: path.write_bytes(b"")])
def test_edit_never_saves_damaged_block_under_valid_checksum(archived_model, apply_fault):
    blocks = {path: path.read_bytes() for path in archived_model.directory.glob("block-*")}
    for path in blocks:
        apply_fault(path)
    with pytest.raises(ModelError, match="is corrupt"):
        archived_model.remove("apple")
    with pytest.raises(ModelError, match="is corrupt"):
        archived_model.add("fig", generate_images("fig", 1, 100))
    archived_model.rename("fig", "figs")  # reads no block
    archived_model.save(purge=True)
    with pytest.raises(ModelError, match=r"block-0.* is corrupt"):
        composite.load("model")
    for path, content in blocks.items():
        path.write_bytes(content)
    assert composite.load("model").counts == {"apple": 15, "bean": 15, "date": 15, "figs": 15}
