"""The one image loader of both halves, and the fingerprint that recognises a re-encoded copy."""

import hashlib
import io
import struct
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tide_schema.errors import TideError
from tide_schema.images.depth import load_samples, to_8_bits
from tide_schema.images.metadata import without_metadata

MAX_PIXELS = 120_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
    | {".avif", ".heic", ".heif", ".hif"}
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also writes every tag again, and fails on one that is mistyped."""
_FINGERPRINT_TOLERANCE = 0.625


class UnreadableImage(TideError):
    """The bytes are not a whole image within the pixel limit."""


@dataclass(frozen=True)
class Identity:
    """What a set keeps of a picture. `width` and `height` are the upright picture's."""

    sha256: str
    fingerprint: str
    width: int
    height: int


def load_picture(data: bytes, at_least: int | None = None) -> Image.Image:
    """Decode to upright 8-bit RGB, with transparency on white.

    With `at_least`, a large JPEG is decoded faster at a fraction of its size, keeping both sides that long.
    """
    return _decode(data, at_least)[0]


def identify(data: bytes) -> Identity:
    """Hash, fingerprint and measure a picture. Raises `UnreadableImage` for a damaged one."""
    picture, (width, height) = _decode(data, at_least=96)
    return Identity(hashlib.sha256(data).hexdigest(), _fingerprint(picture), width, height)


def same_picture(fingerprint: str, other: str) -> bool:
    """Whether two fingerprints are close enough to confirm a resized or re-encoded copy."""
    gaps = [abs(int(a, 16) - int(b, 16)) for a, b in zip(fingerprint, other, strict=True)]
    return sum(gaps) <= _FINGERPRINT_TOLERANCE * len(gaps)


def _fingerprint(picture: Image.Image) -> str:
    cells = np.asarray(picture.convert("L").convert("F").resize((8, 8), Image.Resampling.BILINEAR))
    levels = np.rint(15 * (cells - cells.min()) / max(float(np.ptp(cells)), 2))
    return "".join(f"{level:x}" for level in levels.astype(int).ravel().tolist())


def _decode(data: bytes, at_least: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """The upright picture, and its size when it is decoded whole."""
    formats = _formats(data)
    try:
        try:
            return _read(data, formats, at_least)
        except (OSError, SyntaxError, ValueError, IndexError, struct.error):
            pixels, exif = without_metadata(data)
            if pixels == data:
                raise
            return _read(pixels, formats, at_least, exif)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        if data.startswith((b"II*\0", b"MM\0*")):
            raise UnreadableImage("a TIFF that is damaged, or whose samples are not read; save it as PNG") from error
        raise UnreadableImage(f"not an image in one of the formats {', '.join(_FORMATS)}, HEIC") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds on a damaged file.
        raise UnreadableImage(f"damaged: {error}") from error


def _formats(data: bytes) -> tuple[str, ...]:
    """The formats to try. The HEIC plugin is loaded only for a file that needs it."""
    if data[4:8] != b"ftyp" or b"avi" in data[8:32]:
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _read(
    data: bytes, formats: tuple[str, ...], at_least: int | None, exif: bytes = b""
) -> tuple[Image.Image, tuple[int, int]]:
    picture: Image.Image = Image.open(io.BytesIO(data), formats=formats)
    width, height = picture.size
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if at_least and picture.format != "HEIF":  # A HEIC's draft is its thumbnail, which says nothing of damage.
        picture.draft(None, (at_least, at_least))
    drafted = picture.size != (width, height)
    samples = load_samples(picture, data)
    if exif:
        picture.info["exif"] = exif
    orientation = _orientation(picture)
    picture = _as_rgb(picture if samples is None else to_8_bits(samples))
    if orientation in _TO_UPRIGHT:
        picture = picture.transpose(_TO_UPRIGHT[orientation])
    whole = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    return picture, whole if drafted else picture.size


def _orientation(picture: Image.Image) -> int:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (OSError, SyntaxError, ValueError, TypeError, struct.error):
        return 1


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB")
    picture.info = {}  # Its orientation must not be applied again, nor its metadata copied into a thumbnail.
    return picture
