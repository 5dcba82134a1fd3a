"""Large tensors, which are stored in chunks that versions share."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import composite
from composite.errors import ModelError
from composite.storage import chunking
from composite.storage.tensor_groups import read_groups, write_groups


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunking, "MEAN_CHUNK_BYTES", 2048)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_chunks_round_trip_and_survive_row_edits(dtype):
    rows = (255 * torch.rand(2000, 2, 16)).to(dtype)
    edited = torch.cat([rows[:3], rows[4:900], rows[:1], rows[900:], rows[:2]])
    versions = []
    for tensor in rows, edited:
        groups = {"graph": {"a": tensor, "b": torch.zeros(500, 4), "labels": torch.arange(5)}}
        versions.append(files := write_groups(Path.cwd(), groups))
        assert_close(read_groups(Path.cwd(), files), groups, rtol=0, atol=0)
    old, new = (set(files.values()) for files in versions)
    assert len(old) > 15
    assert len(new - old) <= 7


def test_commands_handle_chunked_model(model, run_cli, test_images):
    model.save("copy")
    expected = model.predict(test_images.pixels[:3])
    run_cli("rename", "9", "nine", "--model", "copy")
    assert "nine (5)" in run_cli("info", "--model", "copy").stdout
    assert composite.load("copy").embed(test_images.pixels[:3]).shape == (3, model.index.d)
    assert composite.undo("copy").predict(test_images.pixels[:3]) == expected
    (path := next(Path("copy").glob("chunk.*"))).write_bytes(b"")
    with pytest.raises(ModelError, match=path.name):
        composite.load("copy")
