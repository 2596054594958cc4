"""A picture's parts as the page holds them, and as they stand in a parsed LabelMe file.

An edit touches only the shapes and the flag of its own concept, so the rest of the file stays as its maker left it.
"""

import base64
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tide_annotate.marking.outline import Position
from tide_annotate.marks.labelme import ABSENT
from tide_annotate.marks.shapes import Shape, draw_mark
from tide_annotate.sharing.outlines import instances
from tide_schema.format import MAP_SIZE
from tide_schema.names import fold, lookup

Content = dict[str, Any]
Model = Literal["SAM 2.1 tiny", "the matcher"]

_MODELS: tuple[Model, ...] = ("SAM 2.1 tiny", "the matcher")
_GEOMETRY = {"points", "shape_type", "mask", "group_id", "made_by"}
_REMOVED = "removedParts"


def pack(mask: np.ndarray) -> str | None:
    """A (MAP_SIZE, MAP_SIZE) bool mask as the page takes it: one bit a cell in base64, or None if it is empty."""
    return base64.b64encode(np.packbits(mask).tobytes()).decode() if mask.any() else None


def unpack(text: str | None) -> np.ndarray:
    """The inverse of `pack`."""
    bits = base64.b64decode(text, validate=True) if text else bytes(MAP_SIZE**2 // 8)
    if len(bits) != MAP_SIZE**2 // 8:
        raise ValueError(f"a mask has {MAP_SIZE} x {MAP_SIZE} bits")
    return np.unpackbits(np.frombuffer(bits, np.uint8)).view(bool).reshape(MAP_SIZE, MAP_SIZE)


Packed = Annotated[str | None, AfterValidator(lambda text: pack(unpack(text)))]


class Part(BaseModel):
    """What a person says of one concept on one picture. `models` are those that outlined `mask` for them."""

    model_config = ConfigDict(extra="forbid")

    name: str
    mask: Packed = None
    points: Annotated[list[Position], Field(max_length=10_000)] = []
    boxes: Annotated[list[tuple[Position, Position]], Field(max_length=10_000)] = []
    absent: bool = False
    models: list[Model] = []


def new_file(picture: str, size: tuple[int, int]) -> Content:
    """A file with no marks, for a picture that lies beside it."""
    about = {"imagePath": picture, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    return {"version": "5.0.0", "flags": {}, "shapes": [], **about}


def read_part(name: str, shapes: Sequence[Shape], size: tuple[int, int], concepts: Sequence[str]) -> Part:
    """A concept's marks among a picture's shapes. `concepts`, here and below, are all those of its class."""
    part, outlines = Part(name=name), []
    for shape in (shape for shape in shapes if _means(shape.concept, name, concepts)):
        corners = (np.reshape(shape.points, (-1, 2)) / size).clip(0, 1)
        if shape.form == "absent":
            part.absent = True
        elif shape.form in ("points", "line"):
            part.points += map(tuple, corners.tolist())
        elif shape.form in ("rectangle", "rotated box"):
            part.boxes.append((tuple(corners.min(0).tolist()), tuple(corners.max(0).tolist())))
        else:
            outlines.append(shape)
    if mark := draw_mark(outlines, size, "user"):
        part.mask, part.models = pack(mark.mask), [model for model in _MODELS if model in mark.made_by]
    part.absent &= not (part.mask or part.points or part.boxes)
    return part


def write_part(content: Content, part: Part, size: tuple[int, int], concepts: Sequence[str]) -> None:
    """Replace a concept's marks. The new shapes inherit the old ones' other members, such as a description."""
    common: Content = {"flags": {}}
    for shape in _take(content, part.name, concepts)["shapes"]:
        common |= {name: value for name, value in shape.items() if value and name not in _GEOMETRY}
    models = " and ".join(model for model in _MODELS if model in part.models)
    outlined = {"shape_type": "polygon", "made_by": f"user with {models}" if models else "user"}
    drawn: list[tuple[Any, Content]] = [
        *((ring, outlined) for pieces in (instances(unpack(part.mask)) if part.mask else []) for ring in pieces),
        *(([point], {"shape_type": "point"}) for point in part.points),
        *((box, {"shape_type": "rectangle"}) for box in part.boxes),
    ]
    shapes = [common | {"points": np.multiply(at, size).round(3).tolist(), "group_id": None} | how for at, how in drawn]
    _put(content, part.name, {"shapes": shapes, "absent": part.absent and not shapes})


def move_part(content: Content, old: str | None, new: str | None, concepts: Sequence[str]) -> None:
    """Rename a concept. With no `new` its marks are set aside in the file, and with no `old` they are brought back."""
    removed = content.pop(_REMOVED, {})
    said = _take(content, old, concepts) if old else removed.pop(fold(new or ""), None)
    if old and said and not new and (said["shapes"] or said["absent"]):
        removed[fold(old)] = said
    elif said and new:
        _put(content, new, said)
    if removed:
        content[_REMOVED] = removed


def _means(label: object, concept: str, concepts: Sequence[str]) -> bool:
    """Whether a label names a concept, with or without a class before it as in `dog/snout`."""
    name = lookup(str(label), concepts) or re.split("[/:]", str(label), maxsplit=1)[-1]
    return fold(name) == fold(concept)


def _take(content: Content, concept: str, concepts: Sequence[str]) -> Content:
    means = partial(_means, concept=concept, concepts=concepts)
    shapes = [shape for shape in content["shapes"] if means(shape["label"])]
    content["shapes"] = [shape for shape in content["shapes"] if not means(shape["label"])]
    flags = content["flags"] if isinstance(content.get("flags"), dict) else {}
    denials = [flag for flag in flags if (denied := ABSENT.fullmatch(flag.strip())) and means(denied[1])]
    return {"shapes": shapes, "absent": True in [flags.pop(flag) for flag in denials]}


def _put(content: Content, concept: str, said: Content) -> None:
    content["shapes"] += [shape | {"label": concept} for shape in said["shapes"]]
    if said["absent"]:
        flags = content.get("flags") or {}
        content["flags"] = (flags if isinstance(flags, dict) else dict.fromkeys(flags, True)) | {f"no {concept}": True}
