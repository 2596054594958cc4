"""Images as they come."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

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
