"""Read COCO marks: polygons, RLE, boxes and keypoints.

A category's name is the concept and its supercategory the class. If it has keypoints, those are the concepts.
An image's `neg_category_ids` are the categories that it does not show.
"""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle
from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, PositiveInt, ValidationError

from tide_annotate.marks.locate import coco_pictures, posix_name
from tide_annotate.marks.shapes import MarkedPicture, Shape, warn_skipped
from tide_schema.errors import TideError
from tide_schema.format import MAP_SIZE, Sha256
from tide_schema.images import MAX_PIXELS
from tide_schema.names import fold

MAX_ANNOTATIONS = 1_000_000

# What tools write where they have no class to give.
_NO_CLASS = ("", "none", "default")


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    width: NonNegativeInt | None = None
    height: NonNegativeInt | None = None
    sha256: Sha256 | None = None
    fingerprint: Sha256 | None = None
    neg_category_ids: list[str] | None = None
    not_annotated_category_ids: list[str] | None = None


class _Category(_Entry):
    id: str
    name: str
    supercategory: str | None = None
    keypoints: list[str] | None = None

    @property
    def concepts(self) -> list[str]:
        return self.keypoints or [self.name]


class _Runs(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[NonNegativeInt]


class _Attributes(BaseModel):
    rotation: FiniteFloat | None = None


class _Annotation(_Entry):
    image_id: str
    category_id: str
    segmentation: _Runs | list[list[FiniteFloat]] | list[FiniteFloat] | None = None
    bbox: list[FiniteFloat] | None = None
    keypoints: list[FiniteFloat] | None = None
    attributes: _Attributes | list[Any] | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    # Checked one at a time, so that a large file is not held twice.
    annotations: list[Any]


def first_fault(error: ValidationError) -> str:
    """Where a file first departs from its format, and how."""
    faults = error.errors()
    # A member that may take several forms has a fault for each. The deepest is that of the form that was meant.
    fault = max((f for f in faults if f["loc"][:1] == faults[0]["loc"][:1]), key=lambda f: len(f["loc"]))
    place = ".".join(step for step in map(str, fault["loc"]) if step[:1].isalnum() and "[" not in step)
    return f"{place}: {fault['msg']}".removeprefix(": ")


def read_coco(content: Any, file: Path, problems: list[str]) -> list[MarkedPicture]:
    """The pictures of a parsed COCO file, with or without marks."""
    coco = _File.model_validate(content)
    if len(coco.annotations) > MAX_ANNOTATIONS:
        raise ValueError(f"more than the limit of {MAX_ANNOTATIONS:,} annotations")
    names, categories = {i.id: posix_name(i.file_name) for i in coco.images}, {c.id: c for c in coco.categories}
    if len(names) < len(coco.images) or len(categories) < len(coco.categories):
        raise ValueError("two images, or two categories, have the same id")
    labels, visible = _classes(coco.categories), _visible_flag(coco.annotations)
    shapes: dict[str, list[Shape]] = defaultdict(list)
    empty = []
    for number, entry in enumerate(coco.annotations, 1):
        try:
            annotation = _Annotation.model_validate(entry)
            if (name := names.get(annotation.image_id)) is None:
                raise ValueError(f"no image has the id {annotation.image_id}")
            if (category := categories.get(annotation.category_id)) is None:
                raise ValueError(f"no category has the id {annotation.category_id}")
            found = _shapes(annotation, category, labels[category.id], visible)
        except ValueError as error:
            fault = first_fault(error) if isinstance(error, ValidationError) else error
            problems.append(f"{file}, annotation {number}: {fault}")
            continue
        kept = [shape for shape in found if shape.has_area]
        shapes[annotation.image_id] += kept
        if not kept or len(kept) < len(found):
            empty.append(f"{file}, {'a piece of ' if kept else ''}annotation {number} ({category.name!r} on {name})")
    warn_skipped("shapes with no area or no visible point", empty)
    unlisted = []
    for image in coco.images:
        for denied in image.neg_category_ids or ():
            if denied in categories:
                shapes[image.id] += [Shape(name, labels[denied], "absent") for name in categories[denied].concepts]
            else:
                unlisted.append(f"{file}: {names[image.id]}: no category has the id {denied}")
    warn_skipped("entries of neg_category_ids", unlisted)

    @cache
    def vocabulary(*unknown: str) -> frozenset[str]:
        return frozenset(name for key in categories.keys() - unknown for name in categories[key].concepts)

    pictures = coco_pictures(file, list(names.values()))
    return [
        MarkedPicture(
            file,
            names[image.id],
            shapes[image.id],
            size=(image.width, image.height) if image.width and image.height else None,
            picture=pictures.get(names[image.id]),
            sha256=image.sha256,
            fingerprint=image.fingerprint,
            optional=True,
            vocabulary=vocabulary(*image.not_annotated_category_ids or ()),
        )
        for image in coco.images
    ]


def read_categories(content: Any) -> list[tuple[int, str, str]]:
    """The id, name and stated class of each category of a parsed COCO file that is itself a concept."""
    categories = _File.model_validate(content).categories
    labels = _classes(categories)
    return [(int(c.id), c.name, labels[c.id] or "") for c in categories if not c.keypoints]


def _classes(categories: list[_Category]) -> dict[str, str | None]:
    """By category id, the class that the file states."""
    groups = {category.supercategory for category in categories if not category.keypoints}
    # Roboflow adds a category named after the project, and makes it every other category's supercategory.
    projects = {category.name for category in categories if category.supercategory == "none"}
    classes = {}
    for category in categories:
        stated = category.supercategory or ""
        if stated in projects or fold(stated) == fold(category.name):
            stated = ""
        if category.keypoints and not (stated and stated in groups):
            stated = category.name
        classes[category.id] = None if stated.strip().lower() in _NO_CLASS else stated.strip()
    return classes


def _visible_flag(annotations: list[Any]) -> int:
    """COCO flags a hidden keypoint with 1 and a visible one with 2, but a file with only 0 and 1 means 1 as visible."""
    lists = (entry.get("keypoints") for entry in annotations if isinstance(entry, dict))
    return 2 if any(isinstance(values, list) and 2 in values[2::3] for values in lists) else 1


def _shapes(annotation: _Annotation, category: _Category, label: str | None, visible: int) -> list[Shape]:
    outline: Any = annotation.segmentation
    outline = None if outline == [[]] else outline
    # Beside named keypoints, an outline or a box is the whole object's.
    if category.keypoints or (annotation.keypoints and not outline):
        values = annotation.keypoints or []
        concepts = category.keypoints or [category.name] * (len(values) // 3)
        if values and len(values) != 3 * len(concepts):
            raise ValueError(f"it has {len(values)} numbers for {len(concepts)} keypoints, which need three each")
        points = zip(concepts, values[::3], values[1::3], values[2::3], strict=False)
        return [Shape(concept, label, "points", [(x, y)]) for concept, x, y, flag in points if flag >= visible]
    if isinstance(outline, _Runs):
        filled = any(outline.counts[1::2]) if isinstance(outline.counts, list) else rle.area(outline.model_dump())
        return [Shape(category.name, label, "raster", raster=partial(_decode, outline))] if filled else []
    if outline:
        rings = outline if isinstance(outline[0], list) else [outline]
        if any(len(ring) % 2 for ring in rings):
            raise ValueError("a polygon needs pairs of coordinates for its corners")
        return [Shape(category.name, label, "polygon", np.reshape(ring, (-1, 2))) for ring in rings]
    if not annotation.bbox:
        return []
    if len(annotation.bbox) != 4:
        raise ValueError("a bbox is x, y, width and height; an angle goes in attributes.rotation, in degrees")
    x, y, width, height = annotation.bbox
    if not (degrees := getattr(annotation.attributes, "rotation", None)):
        return [Shape(category.name, label, "rectangle", [(x, y), (x + width, y + height)])]
    # CVAT gives the box before its turn, which is clockwise about its centre.
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, height / 2) @ [[cos, sin], [-sin, cos]]
    return [Shape(category.name, label, "rotated box", corners + np.array([x + width / 2, y + height / 2]))]


def _decode(runs: _Runs) -> Image.Image:
    height, width = runs.size
    if height * width > MAX_PIXELS:
        raise TideError(f"an RLE is larger than the limit of {MAX_PIXELS:,} pixels")
    encoded = runs.model_dump()
    if isinstance(runs.counts, list):
        if sum(runs.counts) != height * width:
            raise TideError("an RLE's counts do not add up to its size")
        encoded = rle.frPyObjects(encoded, height, width)
    try:
        mask = rle.decode(encoded)
    except ValueError as error:
        raise TideError("a compressed RLE does not fit its size") from error
    # pycocotools leaves the end of the mask undefined when a compressed string is cut short.
    if isinstance(runs.counts, str) and rle.encode(mask)["counts"] != rle.merge([encoded])["counts"]:
        raise TideError("a compressed RLE does not fit its size")
    # Rounded up, so that no mask vanishes.
    cover = Image.fromarray(np.ascontiguousarray(mask)).convert("F").resize((MAP_SIZE, MAP_SIZE), Image.Resampling.BOX)
    return Image.fromarray(np.ceil(np.asarray(cover).clip(0, 1) * 255).astype(np.uint8))
