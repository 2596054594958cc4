"""Bring samples of more than 8 bits, and floats, to the 8 bits that show the picture."""

import io
import re
import sys

import numpy as np
from PIL import Image

_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 31, 32)))
_OVERSHOOT = 0.1
"""How far past black and white a float may lie, as it does after resizing or sharpening."""
_LEAST_CONTRAST = 1 / 16


def to_8_bits(samples: np.ndarray) -> Image.Image:
    """Scale (height, width) or (height, width, 3) samples by the smallest usual range that holds them.

    Files do not say how much of their sample type they use: a 12-bit camera writes 16-bit samples. Those that
    fit no usual range, or would be almost flat in it, are stretched from their lowest value to their highest.
    """
    slack = _OVERSHOOT if samples.dtype.kind == "f" else 0
    finite = samples[np.isfinite(samples)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    black, white = 0.0, float(next((white for white in _WHITES if high <= white * (1 + slack)), high))
    if high > low and (low < -slack * high or high - low < _LEAST_CONTRAST * white):
        black, white = low, high
    levels = np.nan_to_num((samples.astype(np.float32) - black) * (255 / (white - black)))
    return Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8))


def load_samples(picture: Image.Image, data: bytes) -> np.ndarray | None:
    """Load a picture that was opened from `data`, and give its samples if Pillow's 8 bits would not show it."""
    deep_colour = "RGB" in picture.mode and any(";16" in str(tile.args) for tile in getattr(picture, "tile", []))
    picture.load()
    if picture.mode[0] in "IF":
        samples, tags = np.asarray(picture), getattr(picture, "tag_v2", None)
        unsigned = picture.mode == "I" and tags is not None and tags.get(339, (1,)) == (1,)  # TIFF's SampleFormat.
        return samples.view(np.uint32) if unsigned else samples
    # Pillow keeps only the high byte of 16-bit colour, in which 10 to 14 bits leave almost nothing.
    if deep_colour and (high := np.asarray(picture))[..., :3].max() < 64 and (high[..., 3:] == high[0, 0, 3:]).all():
        return (high.astype(np.uint16) << 8 | _low_bytes(data))[..., :3]  # Any alpha is the same everywhere.
    return None


def _low_bytes(data: bytes) -> np.ndarray:
    """Decode again in the opposite byte order."""
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(args: str | tuple) -> str | tuple:
        if isinstance(args, tuple):
            return (swapped(args[0]), *args[1:])
        return re.sub("(?<=;16)[BLN]", lambda order: opposite[order[0]], args)

    picture = Image.open(io.BytesIO(data))
    picture.tile = [tile._replace(args=swapped(tile.args or "")) for tile in picture.tile]
    return np.asarray(picture)
