"""Images as they come."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.sets import encoded
from tide_schema.images import sample
from tide_schema.images.pictures import UnreadableImage, identify, load_picture, same_picture

PICTURE = sample.draw("cartoon", "car", 0)[0].resize((240, 200))


def gap(picture, expected):
    assert (picture.mode, picture.size) == ("RGB", expected.size)
    return np.abs(np.asarray(picture, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("picture", "format"),
    [
        (PICTURE.convert("L"), "PNG"),
        (PICTURE.quantize(), "PNG"),
        (PICTURE.quantize(), "GIF"),
        (PICTURE.convert("CMYK"), "JPEG"),
        (PICTURE, "WEBP"),
        (PICTURE, "AVIF"),
        (PICTURE.convert("1"), "TIFF"),
    ],
)
def test_modes_and_formats(picture, format):
    assert gap(load_picture(encoded(picture, format)), picture) < 4


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_are_scaled_not_clipped(format):
    grey = PICTURE.convert("L")
    assert gap(load_picture(encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), format)), grey) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_white(mode):
    drawing = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    drawing.putpixel((1, 1), (0, 0, 0, 255))
    loaded = load_picture(encoded(drawing.convert(mode)))
    assert (loaded.getpixel((0, 0)), loaded.getpixel((1, 1))) == ((255, 255, 255), (0, 0, 0))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), format, exif=exif)
    assert gap(load_picture(data), PICTURE) < 4
    found = identify(data)
    assert (found.width, found.height) == PICTURE.size
    assert same_picture(found.fingerprint, identify(encoded(PICTURE)).fingerprint)


@pytest.mark.parametrize("data", [b"", b"<html>", encoded(PICTURE)[:-900], encoded(PICTURE, "JPEG")[:-900]], ids=len)
def test_damage_is_refused(data):
    with pytest.raises(UnreadableImage):
        identify(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png = encoded(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnreadableImage, match="limit of 120,000,000 pixels"):
        load_picture(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


@pytest.mark.parametrize("domain", sample.DOMAINS)
def test_fingerprints_confirm_copies_and_no_other_picture(domain):
    pictures = [sample.draw(domain, "car", index)[0] for index in range(5)]
    originals = [identify(encoded(picture)).fingerprint for picture in pictures]
    copies = [identify(encoded(picture.resize((150, 120)), "JPEG")).fingerprint for picture in pictures]
    assert np.array_equal([[same_picture(a, b) for a in originals] for b in copies], np.eye(5))


GREY = np.asarray(ImageOps.autocontrast(PICTURE.convert("L")))
SIDEWAYS = PICTURE.transpose(Image.Transpose.ROTATE_90)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("uint16", 0, white) for white in (255, 1023, 4095, 16383)),
        ("uint16", 29000, 31000),
        *(("int32", 0, white) for white in (255, 65535, 2**24 - 1, 2**31 - 1)),
        ("int32", -1000, 3000),
        *(("float32", 0, white) for white in (0.001, 1, 1.01, 4, 255, 65535)),
        ("float32", -1, 1),
    ],
)
def test_deep_samples_read_as_the_picture_they_show(dtype, black, white):
    samples = (black + GREY / 255 * (white - black)).astype(dtype)
    assert gap(load_picture(encoded(Image.fromarray(samples), "TIFF")), Image.fromarray(GREY)) < 2


def test_a_dim_picture_stays_dim_and_a_missing_sample_is_black():
    samples = (GREY // 2).astype("float32")
    samples[0, 0] = np.nan
    expected = Image.fromarray(np.nan_to_num(samples).astype("uint8"))
    assert gap(load_picture(encoded(Image.fromarray(samples), "TIFF")), expected) == 0


def chunk(kind, content, checksum=None):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum or zlib.crc32(kind + content))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(("mode", "colour_type"), [("RGB", 2), ("RGBA", 6)])
def test_deep_colour(bits, mode, colour_type):
    rows = (np.asarray(PICTURE.convert(mode), "uint16") << bits - 8).astype(">u2")
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *PICTURE.size, 16, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    assert gap(load_picture(encoded(PICTURE)[:8] + header + pixels + chunk(b"IEND", b"")), PICTURE) < 1


def exif_with(*entries):
    """EXIF that turns the picture upright, with other entries of (tag, type, count, value)."""
    entries = sorted([(274, 3, 1, b"\6"), *entries])
    packed = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + packed + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "entries",
    [
        [(282, 2, 3, b"72")],
        [(282, 2, 2, b"7"), (296, 3, 1, b"\2")],
        [(271, 11, 1, b"\0\0\0?")],
        [(34665, 4, 1, b"\xff\xff\xff")],
    ],
)
def test_a_mistyped_exif_tag_leaves_the_picture_upright(format, entries):
    data = encoded(SIDEWAYS, format, exif=exif_with(*entries))
    assert gap(load_picture(data), PICTURE) < 4
    assert (identify(data).width, identify(data).height) == PICTURE.size


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_that_is_no_exif_is_ignored(format):
    assert gap(load_picture(encoded(PICTURE, format, exif=b"Exif\0\0nonsense")), PICTURE) < 4


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"zTXt", b"xmp\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"iCCP", b"icc\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"tEXt", b"Title\0car", checksum=1),
        chunk(b"pHYs", b"\0"),
    ],
    ids=lambda metadata: metadata[4:8].decode(),
)
def test_bad_or_large_png_metadata_is_ignored(metadata, at):
    png = encoded(SIDEWAYS, exif=exif_with())
    assert gap(load_picture(png[:at] + metadata + png[at:]), PICTURE) == 0


@pytest.mark.parametrize("segment", [b"\xe2\0\x0eICC_PROFILE\0", b"\xe0\0\x06JFIF"])
def test_bad_jpeg_metadata_is_ignored(segment):
    jpeg = encoded(SIDEWAYS, "JPEG", exif=exif_with())
    assert gap(load_picture(jpeg[:2] + b"\xff" + segment + jpeg[2:]), PICTURE) < 4


def test_heic_is_read_upright():
    pillow_heif.from_pillow(SIDEWAYS).save(buffer := io.BytesIO(), quality=90, exif=exif_with())
    assert gap(load_picture(buffer.getvalue()), PICTURE) < 4
    with pytest.raises(UnreadableImage):
        identify(buffer.getvalue()[:-900])
