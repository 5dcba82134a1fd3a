"""An image decodes to the same pixels from every file format and in-memory type."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import png
import pytest
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps

from composite.data import decoder
from composite.data.decoder import NamedFile, decode_image
from composite.errors import DataError

RGB_PIXELS = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
GRAY_PIXELS = RGB_PIXELS[:, :, 0]
ROTATE_CLOCKWISE = 6  # an EXIF orientation


def decode_pixels(image, size=8):
    return decode_image(image, size).pixels


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tif", "a.webp", "a.ppm"])
def test_decode_preserves_pixels_of_lossless_format(name):
    Image.fromarray(RGB_PIXELS).save(name, lossless=True)
    assert np.array_equal(decode_pixels(name), RGB_PIXELS)


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(RGB_PIXELS),
        Image.fromarray(RGB_PIXELS).convert("CMYK"),
        RGB_PIXELS,
        RGB_PIXELS / 255,
        RGB_PIXELS.astype(np.int64),
        RGB_PIXELS.astype(np.uint16) * 257,
        torch.tensor(RGB_PIXELS).permute(2, 0, 1),
        torch.tensor(RGB_PIXELS).permute(2, 0, 1) / 255,
    ],
)
def test_decode_preserves_pixels_of_in_memory_image(image):
    assert np.array_equal(decode_pixels(image), RGB_PIXELS)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_decode_scales_16_bit_gray_without_clipping(name):
    Image.fromarray(GRAY_PIXELS.astype(np.uint16) * 257).save(name)
    assert np.array_equal(decode_pixels(name), np.dstack([GRAY_PIXELS] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_decode_applies_exif_orientation(name):
    exif = create_exif(ROTATE_CLOCKWISE)
    Image.fromarray(np.rot90(RGB_PIXELS)).save(name, exif=exif, lossless=True)
    assert np.array_equal(decode_pixels(name), RGB_PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_matches_pillow_exif_transpose(orientation):
    Image.fromarray(RGB_PIXELS[:5]).save("a.jpg", exif=create_exif(orientation))
    with Image.open("a.jpg") as image:
        expected = ImageOps.exif_transpose(image)
    assert np.array_equal(decode_pixels("a.jpg"), decode_pixels(np.array(expected)))
    assert decode_image("a.jpg", 8).aspect_ratio == expected.width / expected.height


@pytest.mark.parametrize("name", ["a.JPG", "a.webp", "a.avif", "a.HEIC", "a.png", "a.tif"])
def test_decode_is_consistent_across_formats_for_large_rotated_image(name):
    decoder.list_formats()  # registers the HEIC encoder too
    image = Image.fromarray(RGB_PIXELS).resize((1500, 1100), Image.Resampling.BICUBIC)
    image.transpose(Image.Transpose.ROTATE_90).save(
        name, exif=create_exif(ROTATE_CLOCKWISE).tobytes(), quality=95 if name != "a.tif" else None
    )
    expected = np.array(image.resize((32, 32), Image.Resampling.BICUBIC))
    assert np.abs(decode_pixels(name, 32).astype(int) - expected).mean() < 2


def test_decode_error_suggests_heic_extra_when_not_installed(monkeypatch):
    decoder.list_formats()  # registers the HEIC encoder too
    Image.fromarray(RGB_PIXELS).save("a.heic")
    monkeypatch.setattr(decoder, "list_formats", lambda: ("JPEG", "PNG", "AVIF"))
    with pytest.raises(DataError, match=r"a\.heic .* formats: JPEG, PNG, AVIF\. .* extra `heic`"):
        decode_pixels("a.heic")


def test_decode_error_omits_heic_extra_when_installed():
    Path("a.heic").write_text("not an image")
    with pytest.raises(DataError, match=r"a\.heic is corrupt, .* formats: JPEG, .*, HEIF\.$"):
        decode_pixels("a.heic")


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize(
    ("channel_count", "bit_depth"),
    [*((1, bits) for bits in (1, 2, 4)), *((n, bits) for n in (1, 2, 3, 4) for bits in (8, 16))],
)
def test_decode_applies_transparency_of_every_png_type(channel_count, bit_depth, interlace):
    max_value, has_alpha = 2**bit_depth - 1, channel_count % 2 == 0
    values = np.random.default_rng(0).integers(max_value + 1, size=(8, 8, channel_count))
    values[0, 0] = max_value // 3
    color_key = None if has_alpha else tuple(values[0, 0].tolist())
    options = {"greyscale": channel_count < 3, "alpha": has_alpha, "bitdepth": bit_depth}
    writer = png.Writer(8, 8, interlace=interlace, transparent=color_key, **options)
    with Path("a.png").open("wb") as file:
        writer.write(file, values.reshape(8, -1).tolist())
    color = values[:, :, : channel_count - has_alpha] / max_value
    if has_alpha:
        alpha = values[:, :, -1:] / max_value
    else:
        alpha = (values != color_key).any(2, keepdims=True)
    assert np.abs(decode_pixels("a.png") - 255 * (alpha * color + 1 - alpha)).max() <= 2


def test_decode_applies_color_profile():
    """The profile is sRGB with red and blue swapped, so it cancels the swap of the channels."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for old, new in [(b"rXYZ", b"----"), (b"bXYZ", b"rXYZ"), (b"----", b"bXYZ")]:
        profile = profile.replace(old, new)
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.fromarray(RGB_PIXELS[:, :, ::-1]).save("a.png", icc_profile=profile)
    assert np.abs(decode_pixels("a.png").astype(int) - RGB_PIXELS).max() <= 2
    Image.fromarray(RGB_PIXELS).save("b.png", icc_profile=b"corrupt")
    assert np.array_equal(decode_pixels("b.png"), RGB_PIXELS)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_decode_rejects_header_above_pixel_limit(side):
    Image.new("L", (1, 1)).save("a.png")
    content = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    Path("a.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(DataError, match="limit of 250 megapixels"):
        decode_pixels("a.png")


@pytest.mark.filterwarnings("error")
def test_decode_accepts_200_megapixels():
    Image.new("L", (16_320, 12_256), 77).save("a.jpg")
    assert (decode_pixels("a.jpg") == 77).all()


def test_decode_maps_transparent_pixels_to_white():
    alpha = np.where(GRAY_PIXELS < 128, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([RGB_PIXELS, alpha])).save("a.png")
    assert np.array_equal(decode_pixels("a.png"), np.where(alpha[:, :, None], RGB_PIXELS, 255))


def test_decode_resizes_wide_image_without_cropping():
    pixels = np.zeros((40, 400, 3), np.uint8)
    pixels[:, :100] = 255
    assert decode_pixels(pixels)[0, [0, -1], 0].tolist() == [255, 0]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (RGB_PIXELS.astype(np.float32), "from 0 to 1"),
        (np.full((8, 8), np.nan), "from 0 to 1"),
        (RGB_PIXELS.transpose(2, 0, 1), r"shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "shape"),
    ],
)
def test_decode_rejects_ambiguous_array(image, message):
    with pytest.raises(DataError, match=message):
        decode_pixels(image)


@pytest.mark.parametrize("byte_count", [0, 10, 100])
def test_decode_error_names_truncated_file(byte_count):
    path = Path("truncated.png")
    Image.fromarray(RGB_PIXELS).save(path)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(DataError, match=r"truncated\.png"):
        decode_pixels(path)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.jpg"])
@pytest.mark.parametrize(
    "exif",
    [b"not a TIFF header", b"II", b"II*\0", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff\1"],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_decode_ignores_malformed_exif(name, exif):
    Image.fromarray(RGB_PIXELS).save(name, lossless=True)
    expected = decode_pixels(name)
    Image.fromarray(RGB_PIXELS).save(name, exif=b"Exif\0\0" + exif, lossless=True)
    assert np.array_equal(decode_pixels(name), expected)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.jpg"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_decode_survives_any_corrupt_exif_byte(name):
    exif = create_exif(1).tobytes()
    for index in range(6, len(exif)):
        for value in (0, 255):
            corrupt = exif[:index] + bytes([value]) + exif[index + 1 :]
            Image.new("L", (8, 8), 77).save(name, exif=corrupt, lossless=True)
            assert (decode_pixels(name) == 77).all()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_content_hash_of_large_jpeg_is_equal_for_every_interface(mode):
    image = Image.fromarray(RGB_PIXELS).resize((1100, 800)).convert(mode)
    if mode == "CMYK":
        image = Image.merge(mode, [*image.split()[:3], image.getchannel(0).rotate(90)])
    image.save("a.jpg")
    with Image.open("a.jpg") as opened:
        copy = opened.convert("RGB")
        copy.save("a.bmp")
        pixels, file = np.array(copy), NamedFile(None, io.BytesIO(Path("a.jpg").read_bytes()))
        tensor = torch.tensor(pixels).permute(2, 0, 1) / 255
        sources = [opened, copy, copy.convert("RGBA"), "a.bmp", file, pixels, tensor]
        hashes = {decode_image(source, 32).content_hash for source in sources}
    assert hashes == {decode_image("a.jpg", 32).content_hash}
    assert decode_image("a.jpg", 32, "fast").content_hash not in hashes
