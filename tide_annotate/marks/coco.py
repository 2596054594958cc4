"""Read COCO marks: polygons, RLE and boxes. A category's name is the concept and its supercategory the class."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt

from tide_annotate.marks.shapes import MarkedPicture, Shape
from tide_schema.format import MAP_SIZE, Sha256
from tide_schema.images import MAX_PIXELS

MAX_ANNOTATIONS = 50_000


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: NonNegativeInt | None = None
    height: NonNegativeInt | None = None
    sha256: Sha256 | None = None
    fingerprint: Sha256 | None = None


class _Category(_Entry):
    id: str
    name: str
    supercategory: str | None = None


class _Runs(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[NonNegativeInt]


class _Annotation(_Entry):
    image_id: str
    category_id: str
    segmentation: _Runs | list[list[FiniteFloat]] | list[FiniteFloat] | None = None
    bbox: Annotated[list[FiniteFloat], Field(max_length=4)] | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: Annotated[list[_Annotation], Field(max_length=MAX_ANNOTATIONS)]


def read_coco(content: Any, file: Path, problems: list[str]) -> list[MarkedPicture]:
    """The marked pictures of a parsed COCO file."""
    coco = _File.model_validate(content)
    images, categories = {i.id: i for i in coco.images}, {c.id: c for c in coco.categories}
    if len(images) < len(coco.images) or len(categories) < len(coco.categories):
        raise ValueError("two images, or two categories, have the same id")
    shapes: dict[str, list[Shape]] = defaultdict(list)
    for number, annotation in enumerate(coco.annotations, 1):
        try:
            if annotation.image_id not in images:
                raise ValueError(f"no image has the id {annotation.image_id}")
            if annotation.category_id not in categories:
                raise ValueError(f"no category has the id {annotation.category_id}")
            shapes[annotation.image_id] += _shapes(annotation, categories[annotation.category_id])
        except ValueError as error:
            problems.append(f"{file}, annotation {number}: {error}")
    return [
        MarkedPicture(
            file,
            PureWindowsPath(image.file_name).as_posix(),
            shapes[image.id],
            size=(image.width, image.height) if image.width and image.height else None,
            sha256=image.sha256,
            fingerprint=image.fingerprint,
        )
        for image in coco.images
        if shapes[image.id]
    ]


def _shapes(annotation: _Annotation, category: _Category) -> list[Shape]:
    # Tools that have no supercategory to give leave it empty, write "none" or repeat the name.
    stated = (category.supercategory or "").strip()
    names = category.name, None if stated.lower() in ("", "none", category.name.strip().lower()) else stated
    outline: Any = annotation.segmentation
    if isinstance(outline, _Runs):
        return [Shape(*names, "raster", raster=_decode(outline))]
    if outline and outline != [[]]:
        rings = outline if isinstance(outline[0], list) else [outline]
        if any(len(ring) < 4 or len(ring) % 2 for ring in rings):
            raise ValueError("a polygon needs pairs of coordinates for its corners")
        return [Shape(*names, "polygon", list(zip(ring[::2], ring[1::2], strict=True))) for ring in rings]
    if annotation.bbox and len(annotation.bbox) == 4:
        x, y, width, height = annotation.bbox
        return [Shape(*names, "rectangle", [(x, y), (x + width, y + height)])]
    raise ValueError("it has neither a segmentation nor a bbox")


def _decode(runs: _Runs) -> Image.Image:
    height, width = runs.size
    if height * width > MAX_PIXELS:
        raise ValueError(f"its RLE is larger than the limit of {MAX_PIXELS:,} pixels")
    encoded = runs.model_dump()
    if isinstance(runs.counts, list):
        if sum(runs.counts) != height * width:
            raise ValueError("its RLE's counts do not add up to its size")
        encoded = rle.frPyObjects(encoded, height, width)
    mask = rle.decode(encoded)
    # pycocotools leaves the end of the mask undefined when a compressed string is cut short.
    if isinstance(runs.counts, str) and rle.encode(mask)["counts"] != rle.merge([encoded])["counts"]:
        raise ValueError("its compressed RLE does not fit its size")
    # Shrunk at once, so that many masks of large pictures fit in memory, and rounded up, so that none vanishes.
    cover = Image.fromarray(np.ascontiguousarray(mask)).convert("F").resize((MAP_SIZE, MAP_SIZE), Image.Resampling.BOX)
    return Image.fromarray(np.ceil(np.asarray(cover).clip(0, 1) * 255).astype(np.uint8))
