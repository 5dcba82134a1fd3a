"""Storage of data sets that do not fit in memory."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from composite.data import pixel_store
from composite.errors import DataError
from composite.storage.repository import read_manifest


def test_memory_mapped_pixels_train_identical_model(train_digits, monkeypatch):
    settings = {"image_size": 12, "base.epochs": 2}  # resizing sends every image to the store
    in_memory = train_digits(settings)
    monkeypatch.setattr(pixel_store, "MAX_BYTES_IN_MEMORY", 0)
    on_disk = train_digits(settings)
    assert read_manifest(on_disk.directory).files == read_manifest(in_memory.directory).files
    assert list(Path("cache/composite").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's RLIMIT_DATA")
def test_store_pixels_handles_data_above_process_memory_limit():
    script = """
import resource, numpy, psutil, torch
from composite.data import pixel_store
torch.set_num_threads(1)
pixel_store.MAX_BYTES_IN_MEMORY = 2**20
limit = psutil.Process().memory_info().data + 100 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
images = (numpy.full((256, 256, 3), row % 251, numpy.uint8) for row in range(1200))
pixels = pixel_store.store_pixels(images, 1200, 256)
print(pixels.nbytes > 200 * 2**20, pixels[torch.tensor([1199, 7])].amin((1, 2, 3)).tolist())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == f"True [{1199 % 251}, 7]", result.stderr


def test_store_pixels_checks_disk_space_before_reading(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    with pytest.raises(DataError, match=r"need 150\.5 GB .* 1\.0 GB free"):
        pixel_store.store_pixels(map(pytest.fail, ["an image was read"]), 10**6, 224)
