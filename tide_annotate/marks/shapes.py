"""What a marking tool drew, and how it becomes a map."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import dist
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from tide_schema.errors import listed
from tide_schema.format import MAP_SIZE, Mark, MarkKind
from tide_schema.runtime import log

Form = Literal["polygon", "rectangle", "rotated box", "circle", "points", "line", "raster", "absent"]
Point = tuple[float, float]

_KINDS: dict[Form, MarkKind] = {"rectangle": "box", "rotated box": "box", "points": "points", "line": "points"}
_POINT_RADIUS = 3
_SUPERSAMPLING = 4
_CANVAS = _SUPERSAMPLING * MAP_SIZE


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """One shape, in the marked picture's pixels. `label` is the class, where the file names it.

    A rectangle has two corners, a rotated box four, and a circle its centre and a point of its rim. A `raster` is a
    grey picture, white on the part, that fills the rectangle of `points`, or the whole picture if there are none.
    It may be given as a call, so that it is decoded only if it is drawn. The form `absent` says that the
    concept is not in the picture.
    """

    concept: str
    label: str | None
    form: Form
    points: Sequence[Point] | np.ndarray = ()
    raster: Image.Image | Callable[[], Image.Image] | None = None
    made_by: str | None = None

    @property
    def has_area(self) -> bool:
        """False for what a stray click leaves, such as a flat box or a polygon whose corners lie on one line."""
        if self.form == "raster":
            return self.raster is not None
        if self.form in ("points", "line") or not len(self.points):
            return len(self.points) > 0
        steps = np.subtract(self.points, self.points[0])
        if self.form == "circle":
            return bool(steps.any())
        if self.form == "rectangle":
            return bool(steps.any(axis=0).all())
        x, y = steps[np.abs(steps).sum(axis=1).argmax()]
        return bool(np.abs(steps @ (y, -x)).max() > 1e-9)


@dataclass(frozen=True)
class MarkedPicture:
    """The shapes on one picture, and what their `file` says of that picture. `name` is a POSIX path.

    `picture` is the picture's path or its embedded bytes, if it came with the marks. `optional` is true in a file
    that may cover more images than the dataset holds. `vocabulary` has the names that could have been marked on the
    picture, if the file lists them.
    """

    file: Path
    name: str
    shapes: list[Shape]
    size: tuple[int, int] | None = None
    picture: Path | bytes | None = None
    sha256: str | None = None
    fingerprint: str | None = None
    optional: bool = False
    vocabulary: frozenset[str] | None = None


class DrawnMark(Mark):
    """A mark that keeps one bit a cell, so that a whole dataset's marks fit in memory.

    `points` are those of its points and lines, as fractions of the picture's width and height.
    """

    def __init__(self, mask: np.ndarray, kind: MarkKind, made_by: str, points: Sequence[Point] = ()) -> None:
        super().__init__(mask, kind, made_by)
        self.points = points

    @property
    def mask(self) -> np.ndarray:
        return np.unpackbits(vars(self)["bits"], axis=1).view(bool)

    @mask.setter
    def mask(self, mask: np.ndarray) -> None:
        vars(self)["bits"] = np.packbits(mask, axis=1)


def full_names(parts: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each class and concept: the concept's, or `class/concept` where several share that."""
    counts = Counter(concept for _, concept in parts)
    return [f"{label}/{concept}" if label and counts[concept] > 1 else concept for label, concept in parts]


def warn_skipped(what: str, names: list[str]) -> None:
    """Name the first few of the things that were left out, and count them."""
    if names:
        log.warning(f"Skipped {what} ({len(names):,}):{listed(names)}")


def draw_mark(
    shapes: Sequence[Shape], size: tuple[int, int], made_by: str, outside: list[Shape] | None = None
) -> Mark | None:
    """The union of one concept's shapes on a picture of `size`; None if they all lie outside it.

    Each shape that does is added to `outside`. `made_by` stands for any shape that does not name its own maker.
    """
    mask, kinds = np.zeros((MAP_SIZE, MAP_SIZE), bool), set()
    for shape in shapes:
        cells, cover = _cover(shape, size)
        if cover.any():
            # A shape too small to half cover any cell keeps the cells that it covers most.
            mask[cells] |= cover >= min(cover.max(), 128)
            kinds.add(_KINDS.get(shape.form, "mask"))
        elif outside is not None:
            outside.append(shape)
    kind: MarkKind = "points" if "points" in kinds else "box" if "box" in kinds else "mask"
    points = [(x / size[0], y / size[1]) for s in shapes if _KINDS.get(s.form) == "points" for x, y in s.points]
    makers = ", ".join(sorted({shape.made_by or made_by for shape in shapes}))
    return DrawnMark(mask, kind, makers, points) if kinds else None


def _cover(shape: Shape, size: tuple[int, int]) -> tuple[tuple[slice, slice], np.ndarray]:
    """The map's cells around a shape, and how much of each it covers, from 0 to 255."""
    scale = _CANVAS / np.array(size)
    radius = _POINT_RADIUS * _SUPERSAMPLING
    # Far outside the picture, only the side matters.
    points = np.reshape(shape.points if len(shape.points) else [(0, 0), size], (-1, 2))
    points = (points * scale).clip(-4 * _CANVAS, 5 * _CANVAS)
    if shape.form == "circle":
        reach = np.minimum(dist(*shape.points) * scale, 8 * _CANVAS)
        points = np.array([points[0] - reach, points[0] + reach])
    first = ((points.min(axis=0) - radius) // _SUPERSAMPLING - 1).clip(0, MAP_SIZE - 1).astype(int)
    last = ((points.max(axis=0) + radius) // _SUPERSAMPLING + 2).clip(1, MAP_SIZE).astype(int)
    points -= first * _SUPERSAMPLING
    canvas = Image.new("L", ((last - first) * _SUPERSAMPLING).tolist())
    pen = ImageDraw.Draw(canvas)
    box = [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
    if shape.raster is not None:
        left, top, right, bottom = map(round, box)
        raster = shape.raster() if callable(shape.raster) else shape.raster
        canvas.paste(raster.resize((max(right - left, 1), max(bottom - top, 1)), Image.Resampling.BOX), (left, top))
    elif shape.form in ("polygon", "rotated box"):
        pen.polygon(points.ravel().tolist(), fill=255)
    elif shape.form == "rectangle":
        pen.rectangle(box, fill=255)
    elif shape.form == "circle":
        pen.ellipse(box, fill=255)
    else:
        if shape.form == "line":
            pen.line(points.ravel().tolist(), fill=255, width=2 * radius)
        for point in points.tolist():
            pen.circle(point, radius, fill=255)
    return (slice(first[1], last[1]), slice(first[0], last[0])), np.asarray(canvas.reduce(_SUPERSAMPLING))
