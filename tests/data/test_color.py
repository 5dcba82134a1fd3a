"""Sample formats of gray TIFF files, and nclx color profiles."""

import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from composite.data.color import convert_to_srgb
from composite.data.decoder import decode_image
from composite.errors import DataError

WHITE_IS_ZERO, BLACK_IS_ZERO = 0, 1
SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}


def write_tiff(values, dtype, photometric=BLACK_IS_ZERO, bit_count=None):
    """Write a.tif, whose four rows each have the four `values`."""
    samples = np.array(values * 4, dtype)
    data, order = samples.tobytes(), ">" if samples.dtype.byteorder == ">" else "<"
    if bit_count:
        bits = "".join(f"{value:0{bit_count}b}" for value in samples)
        data = int(bits, 2).to_bytes(len(bits) // 8)
    tags = {256: 4, 257: 4, 258: bit_count or 8 * samples.itemsize, 259: 1, 262: photometric}
    tags |= {273: 8, 278: 4, 279: len(data), 339: SAMPLE_FORMATS[samples.dtype.kind]}
    header = struct.pack(f"{order}2sHI", b"MM" if order == ">" else b"II", 42, 8 + len(data))
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, v) for tag, v in tags.items())
    directory = struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
    Path("a.tif").write_bytes(header + data + directory)


@pytest.mark.parametrize(
    ("values", "dtype", "options"),
    [
        ([0, 5, 10, 15], "u1", {"bit_count": 4}),
        ([0, 1365, 2730, 4095], "u2", {"bit_count": 12}),
        ([0, 21845, 43690, 65535], "u2", {}),
        ([0, 21845, 43690, 65535], ">u2", {}),
        ([0, 10922, 21845, 32767], "i2", {}),
        ([0, 10922, 21845, 32767], ">i2", {}),
        ([0, 85, 170, 255], "i4", {}),
        ([0, 21845, 43690, 65535], "u4", {}),
        ([0, 1 / 3, 2 / 3, 1], "f4", {}),
        ([255, 170, 85, 0], "u1", {"photometric": WHITE_IS_ZERO}),
        ([65535, 43690, 21845, 0], "u2", {"photometric": WHITE_IS_ZERO}),
        ([65535, 43690, 21845, 0], ">u2", {"photometric": WHITE_IS_ZERO}),
        ([1, 2 / 3, 1 / 3, 0], "f4", {"photometric": WHITE_IS_ZERO}),
    ],
)
def test_decode_scales_tiff_by_sample_format(values, dtype, options):
    write_tiff(values, dtype, **options)
    with Image.open("a.tif") as image:
        for source in ("a.tif", image):
            assert decode_image(source, 4).pixels[0, :, 0].tolist() == [0, 85, 170, 255]


def test_decode_scales_signed_8_bit_tiff():
    write_tiff([0, 1, 126, 127], "i1")
    assert decode_image("a.tif", 4).pixels[0, :, 0].tolist() == [0, 2, 253, 255]


@pytest.mark.parametrize(
    ("value", "dtype"), [(-1, "i1"), (-1, "i2"), (70_000, "i4"), (2**32 - 1, "u4"), (2, "f4")]
)
def test_decode_rejects_tiff_without_known_range(value, dtype):
    write_tiff([0, 0, 0, value], dtype)
    with pytest.raises(DataError, match=r"a\.tif cannot be read: .* pixels must be from 0 to"):
        decode_image("a.tif", 4)


def test_decode_keeps_8_bit_range_of_mode_i():
    image = Image.new("L", (4, 4), 200).convert("I")
    assert decode_image(image, 4).pixels[0, 0].tolist() == [200] * 3


def test_decode_scales_dark_16_bit_pgm():
    Image.fromarray(np.full((4, 4), 255, np.uint16)).save("a.pgm")
    assert decode_image("a.pgm", 4).pixels[0, 0].tolist() == [1] * 3


@pytest.mark.parametrize(("primaries", "expected"), [(1, [110, 190, 100]), (12, [77, 192, 87])])
def test_decode_converts_heic_from_nclx_primaries(primaries, expected):
    heif = pillow_heif.from_pillow(Image.new("RGB", (64, 64), (110, 190, 100)))
    lossless = {"quality": -1, "chroma": 444, "matrix_coefficients": 0, "full_range_flag": 1}
    heif.save("a.heic", color_primaries=primaries, transfer_characteristics=13, **lossless)
    assert decode_image("a.heic", 8).pixels[0, 0].tolist() == expected
    assert decode_image("a.heic", 8, "legacy").pixels[0, 0].tolist() == [110, 190, 100]


@pytest.mark.parametrize(
    ("transfer", "signal", "expected"),
    [
        (13, 128, 128),
        (16, 148, 255),  # PQ: 58% is diffuse white, by ITU-R BT.2408
        (16, 97, 100),  # 38% is 26 cd/m², or 13% of that white
        (18, 192, 255),  # HLG: 75% is diffuse white
        (18, 97, 118),  # 38% is an 18% gray card
    ],
)
def test_convert_to_srgb_maps_bt2020_reference_levels(transfer, signal, expected):
    nclx = {"color_primaries": 9, "transfer_characteristics": transfer}
    pixels = convert_to_srgb(Image.new("RGB", (1, 1), (signal,) * 3), {"nclx_profile": nclx})
    assert pixels[0, 0].tolist() == [expected] * 3
