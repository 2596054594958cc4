"""Read LabelMe marks: polygons, rectangles, circles, points, lines and masks. A shape's label is the concept."""

from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

from tide_annotate.marks.shapes import Form, MarkedPicture, Shape
from tide_schema.images import UnreadableImage, load_picture

_FORMS: dict[str, Form] = {
    "polygon": "polygon",
    "oriented_rectangle": "polygon",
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
    points: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=1)]
    shape_type: str | None = None
    mask: Base64Bytes | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str
    imageData: Base64Bytes | None = None
    imageWidth: PositiveInt | None = None
    imageHeight: PositiveInt | None = None


def read_labelme(content: Any, file: Path, problems: list[str]) -> list[MarkedPicture]:
    """The marked picture of a parsed LabelMe file, unless it has no shape."""
    saved = _File.model_validate(content)
    shapes = []
    for number, shape in enumerate(saved.shapes, 1):
        try:
            shapes.append(_shape(shape))
        except (ValueError, UnreadableImage) as error:
            problems.append(f"{file}, shape {number} ({shape.label!r}): {error}")
    size = (saved.imageWidth, saved.imageHeight) if saved.imageWidth and saved.imageHeight else None
    name = PureWindowsPath(saved.imagePath).as_posix()
    return [MarkedPicture(file, name, shapes, size, saved.imageData or None)] if shapes else []


def _shape(shape: _Shape) -> Shape:
    form, count = _FORMS.get(shape.shape_type or "polygon"), len(shape.points)
    if form is None:
        raise ValueError(f"the shape type {shape.shape_type!r} is not one of {', '.join(_FORMS)}")
    if (form != "points" and count < 2) or (form == "circle" and count != 2):
        raise ValueError(f"a {shape.shape_type or form} cannot have {count} points")
    if form != "raster":
        return Shape(shape.label, None, form, shape.points)
    raster = load_picture(shape.mask or b"").convert("L").point(lambda level: 255 * (level > 0))
    (left, top), (right, bottom) = shape.points[0], shape.points[-1]
    return Shape(shape.label, None, form, [(left, top), (right + 1, bottom + 1)], raster)
