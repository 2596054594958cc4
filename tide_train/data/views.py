"""Pictures as square arrays, and their views: changes of style, and the test-time augmentations.

A picture here is (height, width, 3) uint8 RGB.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from tide_schema.images import ImageFile

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the picture."""

WHOLE: Box = (0, 0, 1, 1)
PLAIN = "plain"
UNSEEN = ("pencil", "two-tone", "negative", "pixelate")
"""Views that no recipe can train on. They stand in for an unknown domain during calibration."""
MIRRORED, CLOSER, UPSIDE_DOWN = "mirrored", "closer", "upside-down"
"""The test-time augmentations. Unlike a change of style, they move a picture's parts."""
_EDGE_SIDE = 224


class ImageView(NamedTuple):
    """An image as a backbone is to see it: in a style, and then with a test-time augmentation."""

    file: ImageFile
    style: str = PLAIN
    augmentation: str = PLAIN

    def render(self, size: int, patch: int) -> np.ndarray:
        """A square of `size`, or for `CLOSER` a larger one whose side is a multiple of `patch`."""
        if self.augmentation == CLOSER:
            size = patch * round(11 / 8 * size / patch)
        return restyle(restyle(square(self.file.load(size), size), self.style), self.augmentation)


def square(picture: Image.Image, size: int, box: Box = WHOLE) -> np.ndarray:
    """A region of a picture, stretched to a square as the maps are."""
    return np.array(picture.resize((size, size), Image.Resampling.BICUBIC, _in_pixels(box, picture)))


def pool_maps(masks: np.ndarray, side: int, box: Box = WHOLE) -> np.ndarray:
    """The share of each patch that a map covers. masks: (map, size, size) bool. Returns (map, side, side)."""
    count, size = masks.shape[:2]
    if box == WHOLE and size % side == 0:
        rows = masks.reshape(count, side, size // side, size).sum(2, np.uint16)
        return rows.reshape(count, side, side, size // side).mean(3, np.float32) / (size // side)
    pooled = np.zeros((count, side, side), np.float32)
    for index, mask in enumerate(masks):
        picture = Image.fromarray(mask.astype(np.float32))
        pooled[index] = np.asarray(picture.resize((side, side), Image.Resampling.BOX, _in_pixels(box, picture)))
    return pooled


def restyle(pixels: np.ndarray, view: str, random: Generator | None = None) -> np.ndarray:
    """A picture in a view. `random` draws a training view's strength; without it, the result is always the same."""
    styled = _FIXED[view](pixels) if view in _FIXED else _DRAWN[view](pixels, random or np.random.default_rng(0))
    return styled if styled.ndim == 3 else np.repeat(styled[..., None], 3, 2)


def _in_pixels(box: Box, picture: Image.Image) -> Box:
    return box[0] * picture.width, box[1] * picture.height, box[2] * picture.width, box[3] * picture.height


def _blur(pixels: np.ndarray, share: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), share * len(pixels))


def _grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def _quantise(pixels: np.ndarray, random: Generator) -> np.ndarray:
    levels = int(random.integers(2, 6))
    return (pixels.astype(np.uint16) * levels // 256 * (255 // (levels - 1))).astype(np.uint8)


def _canny(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Dark lines on white. The thresholds follow the picture's own contrast, so that none comes out blank."""
    resized = cv2.resize(pixels, (_EDGE_SIDE, _EDGE_SIDE), interpolation=cv2.INTER_CUBIC)
    smooth = _blur(resized, random.uniform(0.004, 0.012))
    across, down = cv2.Sobel(smooth, cv2.CV_16S, 1, 0), cv2.Sobel(smooth, cv2.CV_16S, 0, 1)
    strong = max(20, float(np.quantile((np.abs(across) + np.abs(down))[::4, ::4].max(2), random.uniform(0.8, 0.96))))
    thickness = int(random.integers(1, 3))
    edges = cv2.dilate(cv2.Canny(across, down, 0.4 * strong, strong), np.ones((thickness, thickness), np.uint8))
    return 255 - cv2.resize(edges, pixels.shape[:2], interpolation=cv2.INTER_AREA)


def _ink(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """The paper's three changes in one: blurred, quantised, and with the edges drawn on top."""
    flat = _quantise(cv2.medianBlur(pixels, 2 * round(random.uniform(0.006, 0.026) * len(pixels)) + 1), random)
    return (flat * (_canny(pixels, random)[..., None] / 255)).astype(np.uint8)


def _pencil(pixels: np.ndarray) -> np.ndarray:
    grey = _grey(pixels)
    return cv2.divide(grey, np.maximum(_blur(grey, 0.02), 1), scale=255)


def _two_tone(pixels: np.ndarray) -> np.ndarray:
    return cv2.threshold(_grey(pixels), 0, 255, cv2.THRESH_OTSU)[1]


def _pixelate(pixels: np.ndarray) -> np.ndarray:
    small = cv2.resize(pixels, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, pixels.shape[:2], interpolation=cv2.INTER_NEAREST)


_DRAWN: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "quantise": _quantise,
    "blur": lambda pixels, random: _blur(pixels, random.uniform(0.005, 0.02)),
    "canny": _canny,
    "ink": _ink,
}
_FIXED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    PLAIN: np.asarray,
    "pencil": _pencil,
    "two-tone": _two_tone,
    "negative": np.invert,
    "pixelate": _pixelate,
    MIRRORED: np.fliplr,
    CLOSER: np.fliplr,
    UPSIDE_DOWN: np.flipud,
}
