"""Recognise a resized or re-encoded copy of a dataset's image by its pixels."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from tide_schema.images.listing import ImageFile
from tide_schema.images.pictures import UnreadableImage, load_picture
from tide_schema.runtime.console import progress
from tide_schema.runtime.threads import map_ahead

_THUMBNAIL_SIDE = 16
_THUMBNAIL_TOLERANCE = 32
_CANDIDATES = 16
_LOCAL_TOLERANCE = 30
_OVERALL_TOLERANCE = 0.4


class CopyIndex:
    """Thumbnails of `files`, made when first needed, pick the candidates, and `difference` decides."""

    def __init__(self, files: Sequence[ImageFile]) -> None:
        self._files = files
        self._rows = {file.key: row for row, file in enumerate(files)}
        self._thumbnails = np.zeros((len(files), _THUMBNAIL_SIDE, _THUMBNAIL_SIDE), np.uint8)
        self._unread = np.ones(len(files), bool)

    def originals(self, picture: bytes, among: Sequence[ImageFile] | None = None) -> list[ImageFile]:
        """The file that `picture` is a copy of, if any; several if they are equally like it."""
        rows = np.arange(len(self._files)) if among is None else np.array([self._rows[f.key] for f in among], int)
        if not len(rows):
            return []
        self._read(rows[self._unread[rows]])
        copy = load_picture(picture, at_least=1024)
        wanted = _thumbnail(copy)
        for line in range(_THUMBNAIL_SIDE):
            rows = rows[np.abs(self._thumbnails[rows, line] - wanted[line]).max(axis=1) <= _THUMBNAIL_TOLERANCE]
        distances = np.abs(self._thumbnails[rows] - wanted).sum(axis=(1, 2))
        differences = {}
        for row in rows[np.argsort(distances, kind="stable")[:_CANDIDATES]]:
            if original := _load(self._files[row], at_least=1024):
                differences[self._files[row]] = difference(copy, original)
        least = min([1, *differences.values()])
        return [file for file, found in differences.items() if found == least]

    def _read(self, rows: np.ndarray) -> None:
        def read(row: int) -> None:
            if picture := _load(self._files[row], at_least=192):
                self._thumbnails[row] = _thumbnail(picture)

        if len(rows):
            with progress("Looking for the marked pictures in the dataset", len(rows)) as advance:
                for _ in map_ahead(read, rows):
                    advance(1)
            self._unread[rows] = False


def difference(first: Image.Image, second: Image.Image) -> float:
    """How much two pictures differ when stretched to one size. A copy stays under 1.

    Two shots of one scene differ only in one place, and two faint sketches by little anywhere, so the largest
    local gap counts, and so does the overall gap compared with the pictures' own variation.
    """
    # Each cell averages enough pixels to hide resampling and compression, which is coarser for colour.
    size = np.clip(np.minimum(first.size, second.size) // 6, 4, 48)
    one, other = (_shrunk(picture.convert("L").convert("F"), size) for picture in (first, second))
    colours = [_shrunk(picture, np.maximum(size // 4, 2)) for picture in (first, second)]
    local = max(np.abs(one - other).max(), np.abs(colours[0] - colours[1]).max())
    overall = (one - other).std() / max(one.std(), other.std(), 0.1)
    return float(max(local / _LOCAL_TOLERANCE, overall / _OVERALL_TOLERANCE))


def _shrunk(picture: Image.Image, size: np.ndarray) -> np.ndarray:
    return np.asarray(picture.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR), np.float32)


def _thumbnail(picture: Image.Image) -> np.ndarray:
    return _shrunk(picture.convert("L"), np.full(2, _THUMBNAIL_SIDE)).astype(np.int16)


def _load(file: ImageFile, at_least: int) -> Image.Image | None:
    try:
        return file.load(at_least)
    except UnreadableImage:
        return None
