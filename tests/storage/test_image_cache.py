import numpy as np
import pytest
from PIL import Image

from composite.data.decoder import DecodedImage, decode_image
from composite.storage import image_cache
from composite.storage.image_cache import ImageCache, encode_copy, encode_thumbnail

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)


@pytest.mark.parametrize("aspect_ratio", [1, 4 / 3, 0.5625, 1000, 0.001])
def test_copy_keeps_identity_and_thumbnail(aspect_ratio):
    image, cache = DecodedImage(PIXELS[0], aspect_ratio), ImageCache("model")
    cache.write_images({image.content_hash: encode_copy(image)})
    path = cache.get_copy_path(image.content_hash)
    assert decode_image(path, 32).content_hash == image.content_hash
    assert cache.read_thumbnail(image.content_hash) == encode_thumbnail(image)
    with Image.open(path) as copy:
        assert copy.info.keys() == {"dpi"}
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_images_above_size_limit_get_thumbnails_only(monkeypatch):
    copies, cache = [encode_copy(DecodedImage(pixels)) for pixels in PIXELS], ImageCache("model")
    monkeypatch.setattr(image_cache, "MAX_COPY_BYTES", 2.5 * len(copies[0]))
    cache.write_images({0: copies[0]})
    cache.write_images({1: copies[1], 2: copies[2]})
    assert [cache.get_copy_path(index).exists() for index in range(3)] == [True, True, False]
    assert cache.read_thumbnail(2) == encode_thumbnail(DecodedImage(PIXELS[2]))
    cache.delete_images(cache.list_hashes())
    assert not any(cache.directory.iterdir())
