"""What a marking tool drew, and how it becomes a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import dist
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from tide_schema.format import MAP_SIZE, Mark, MarkKind

Form = Literal["polygon", "rectangle", "circle", "points", "line", "raster"]
Point = tuple[float, float]

_KINDS: dict[Form, MarkKind] = {"rectangle": "box", "points": "points", "line": "points"}
_POINT_RADIUS = 3
_CANVAS = 4 * MAP_SIZE


@dataclass(frozen=True)
class Shape:
    """One shape, in the marked picture's pixels. `label` is the class, where the file names it.

    A rectangle has two corners, and a circle its centre and a point of its rim. A `raster` is a grey picture,
    white on the part, that fills the rectangle of `points`, or the whole picture if there are none.
    """

    concept: str
    label: str | None
    form: Form
    points: Sequence[Point] = ()
    raster: Image.Image | None = None


@dataclass(frozen=True)
class MarkedPicture:
    """The shapes on one picture, and what their `file` says of that picture. `name` is a POSIX path."""

    file: Path
    name: str
    shapes: list[Shape]
    size: tuple[int, int] | None = None
    embedded: bytes | None = None
    sha256: str | None = None
    fingerprint: str | None = None


def draw_mark(shapes: Sequence[Shape], size: tuple[int, int], made_by: str) -> Mark | None:
    """The union of one concept's shapes on a picture of `size`; None if they all lie outside it."""
    mask = np.zeros((MAP_SIZE, MAP_SIZE), bool)
    for shape in shapes:
        cover = np.asarray(_paint(shape, size).reduce(_CANVAS // MAP_SIZE))
        # A shape too small to half cover any cell keeps the cells that it covers most.
        mask |= cover >= np.clip(cover.max(), 1, 128)
    kinds = {_KINDS.get(shape.form, "mask") for shape in shapes}
    kind: MarkKind = "points" if "points" in kinds else "box" if "box" in kinds else "mask"
    return Mark(mask, kind, made_by) if mask.any() else None


def _paint(shape: Shape, size: tuple[int, int]) -> Image.Image:
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(canvas)
    scale = _CANVAS / np.array(size)
    radius = _POINT_RADIUS * _CANVAS // MAP_SIZE
    # Far outside the picture, only the side matters.
    points = (np.reshape(shape.points or [(0, 0), size], (-1, 2)) * scale).clip(-4 * _CANVAS, 5 * _CANVAS)
    box = [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
    if shape.raster is not None:
        left, top, right, bottom = map(round, box)
        fitted = shape.raster.resize((max(right - left, 1), max(bottom - top, 1)), Image.Resampling.BOX)
        canvas.paste(fitted, (left, top))
    elif shape.form == "polygon":
        pen.polygon(points.ravel().tolist(), fill=255)
    elif shape.form == "rectangle":
        pen.rectangle(box, fill=255)
    elif shape.form == "circle":
        reach = np.minimum(dist(*shape.points) * scale, 8 * _CANVAS)
        pen.ellipse([*(points[0] - reach).tolist(), *(points[0] + reach).tolist()], fill=255)
    else:
        if shape.form == "line":
            pen.line(points.ravel().tolist(), fill=255, width=2 * radius)
        for point in points.tolist():
            pen.circle(point, radius, fill=255)
    return canvas
