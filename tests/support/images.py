"""Synthetic images: one tiled pattern per class, which a random backbone can separate."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

CLASS_NAMES = [
    *("apple", "bean", "café au lait", "date", "茄子"),
    *("fig", "grape", "=hop", "<ice>", "jam"),
]


def generate_image(name, index):
    """Return sample `index` of the class `name`, as a (48, 64, 3) uint8 array."""
    seed = zlib.crc32(name.encode())
    pattern = np.random.default_rng(seed).normal(0, 40, (4, 4, 3))
    generator = np.random.default_rng([seed, index])
    tile = 128 + pattern + generator.normal(0, 25, pattern.shape)
    pixels = np.tile(tile.repeat(3, 0).repeat(4, 1), (4, 4, 1))
    return (pixels + generator.normal(0, 8, pixels.shape)).clip(0, 250).astype(np.uint8)


def generate_images(name, count, start=0):
    return [generate_image(name, index) for index in range(start, start + count)]


def write_dataset(root, counts, start=0):
    """Write `root`/NAME/INDEX.png for each class name and image count in `counts`."""
    for name, count in counts.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for index in range(start, start + count):
            Image.fromarray(generate_image(name, index)).save(Path(root, name, f"{index}.png"))


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()
