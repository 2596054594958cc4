"""The one image loader of both halves, and the fingerprint that recognises a re-encoded copy."""

import hashlib
import io
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tide_schema.errors import TideError

MAX_PIXELS = 120_000_000
# HEIC is listed so that such files are reported as unreadable, not passed over.
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "webp",
        "bmp",
        "gif",
        "tif",
        "tiff",
        "ppm",
        "pgm",
        "avif",
        "heic",
        "heif",
    ]
)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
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
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels"
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        width, height = picture.size
        if width * height > MAX_PIXELS:
            raise UnreadableImage(too_large)
        if at_least:
            picture.draft(None, (at_least, at_least))
        drafted = picture.size != (width, height)
        if drafted and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        ImageOps.exif_transpose(picture, in_place=True)
        return _as_rgb(picture), (width, height) if drafted else picture.size
    except Image.DecompressionBombError as error:
        raise UnreadableImage(too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"not an image in one of the formats {', '.join(_FORMATS)}") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImage(f"damaged: {error}") from error


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode[0] in "IF":
        # Pillow clips deep samples instead of scaling them.
        full_scale = 1 if picture.mode == "F" else 65535
        levels = np.rint(np.asarray(picture, dtype=np.float32) * (255 / full_scale))
        picture = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
