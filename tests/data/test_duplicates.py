"""Detection of resized and re-encoded copies."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from composite.data.decoder import decode_image
from composite.data.duplicates import THUMBNAIL_SIZE, find_copy_groups


def stack_thumbnails(images):
    arrays = [decode_image(image, THUMBNAIL_SIZE).pixels for image in images]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)


def encode_jpeg(image, quality):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


@pytest.mark.parametrize(
    "copy_image",
    [
        lambda image: image,
        lambda image: encode_jpeg(image, 60),
        lambda image: image.resize((90, 90)),
        lambda image: encode_jpeg(image.resize((400, 400)), 75),
    ],
)
def test_copies_share_group(copy_image):
    pixels = load_sample_image("china.jpg")
    images = [Image.fromarray(pixels[150:350, x : x + 200]) for x in range(0, 400, 20)]
    groups = find_copy_groups(stack_thumbnails(images), stack_thumbnails(map(copy_image, images)))
    assert [group.tolist() for group in groups] == [list(range(20))] * 2


@pytest.mark.parametrize(("scale", "margin"), [(15, 0), (1, 0), (15, 4)])
def test_distinct_digits_on_black_are_not_copies(scale, margin):
    digits = np.pad(load_digits().images * scale, [(0, 0), (margin, margin), (margin, margin)])
    pixels = torch.from_numpy(digits).byte()[:, None].expand(-1, 3, -1, -1)
    assert find_copy_groups(pixels)[0].tolist() == list(range(len(digits)))


def test_colors_of_equal_luma_are_not_copies():
    images = [Image.new("RGB", (8, 8), color) for color in [(196, 0, 0), (0, 100, 0)]]
    assert find_copy_groups(stack_thumbnails(images))[0].tolist() == [0, 1]


def test_many_copies_form_one_group():
    image = torch.randint(200, (1, 3, 32, 32), dtype=torch.uint8)
    noisy = image + torch.randint(4, (200, 3, 32, 32), dtype=torch.uint8)
    groups = find_copy_groups(image.expand(50, -1, -1, -1), noisy)
    assert torch.cat(groups).tolist() == [0] * 250


def test_single_image_and_empty_set():
    pixels = torch.zeros((1, 3, 8, 8), dtype=torch.uint8)
    assert [group.tolist() for group in find_copy_groups(pixels, pixels[:0])] == [[0], []]
