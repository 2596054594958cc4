"""Read LabelMe marks: polygons, rectangles, circles, points, lines and masks. A shape's label is the concept.

A picture's flag such as `no wheel`, when it is ticked, says that the concept is not in the picture.
A shape's `made_by` is kept with its mark.
"""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, FiniteFloat, PositiveInt

from tide_annotate.marks.locate import labelme_picture
from tide_annotate.marks.shapes import Form, MarkedPicture, Shape, warn_skipped
from tide_schema.images import UnreadableImage, load_picture

ABSENT = re.compile(r"no[\s_-]+(.+)", re.IGNORECASE)
_FORMS: dict[str, Form] = {
    "polygon": "polygon",
    "oriented_rectangle": "rotated box",
    "rotation": "rotated box",
    "rectangle": "rectangle",
    "circle": "circle",
    "point": "points",
    "points": "points",
    "line": "line",
    "linestrip": "line",
    "mask": "raster",
}


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    mask: Base64Bytes | None = None
    made_by: Any = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str
    imageData: Base64Bytes | None = None
    imageWidth: PositiveInt | None = None
    imageHeight: PositiveInt | None = None
    flags: dict[str, Any] | list[Any] | None = None


def read_labelme(content: Any, file: Path, problems: list[str]) -> list[MarkedPicture]:
    """The picture of a parsed LabelMe file, with or without marks."""
    saved = _File.model_validate(content)
    shapes, empty = [], []
    for number, shape in enumerate(saved.shapes, 1):
        where = f"{file}, shape {number} ({shape.label!r})"
        try:
            if (drawn := _shape(shape)).has_area:
                shapes.append(replace(drawn, made_by=shape.made_by) if isinstance(shape.made_by, str) else drawn)
            else:
                empty.append(where)
        except (ValueError, UnreadableImage) as error:
            problems.append(f"{where}: {error}")
    warn_skipped("shapes with no area", empty)
    for flag, ticked in saved.flags.items() if isinstance(saved.flags, dict) else ():
        if ticked is True and (denied := ABSENT.fullmatch(flag.strip())):
            shapes.append(Shape(denied[1], None, "absent"))
    size = (saved.imageWidth, saved.imageHeight) if saved.imageWidth and saved.imageHeight else None
    name = PureWindowsPath(saved.imagePath).as_posix()
    picture = labelme_picture(file, name) or saved.imageData or None
    return [MarkedPicture(file, name, shapes, size, picture)]


def _shape(shape: _Shape) -> Shape:
    form, count = _FORMS.get(shape.shape_type or "polygon"), len(shape.points)
    if form is None:
        raise ValueError(f"the shape type {shape.shape_type!r} is not one of {', '.join(_FORMS)}")
    if form == "circle" and count > 2:
        raise ValueError(f"a circle cannot have {count} points")
    if form != "raster" or not count:
        return Shape(shape.label, None, form, shape.points)
    raster = load_picture(shape.mask or b"").convert("L").point(lambda level: 255 * (level > 0))
    (left, top), (right, bottom) = shape.points[0], shape.points[-1]
    return Shape(shape.label, None, form, [(left, top), (right + 1, bottom + 1)], raster if raster.getbbox() else None)
