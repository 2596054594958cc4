"""Render a drawing to a picture and the masks of its parts."""

import base64
import io
import json
import subprocess
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tide_annotate.drawings.svg import BadDrawing, parse_svg
from tide_schema.format import MAP_SIZE, Exemplar, Mark
from tide_schema.images import identify
from tide_schema.names import lookup

MODEL_DRAWN = "model-drawn"
SIDE = 224
MAX_SECONDS = 20

_OPAQUE, _FAINT = 128, 16

# Filters, masks and patterns can multiply the work without end, so resvg runs in a process that can be stopped.
_RENDERER = """
import base64, contextlib, json, sys, resvg_py
with contextlib.suppress(ImportError, ValueError):
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
try:
    for svg, options in json.load(sys.stdin):
        print(base64.b64encode(resvg_py.svg_to_bytes(svg, skip_system_fonts=True, dpi=96, **options)).decode())
except ValueError as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class Drawing:
    """source: the SVG file. picture: a PNG. masks: by part, (MAP_SIZE, MAP_SIZE) bool; empty if it is all hidden."""

    source: bytes
    picture: bytes
    masks: dict[str, np.ndarray]
    made_by: str

    def parts_among(self, concepts: Collection[str]) -> dict[str, str]:
        """For each of its parts that is a spelling of one of `concepts`, that concept."""
        return {part: concept for concept in concepts for part in self.masks if lookup(part, concepts) == concept}

    def marks(self, parts: Mapping[str, str]) -> dict[str, Mark]:
        """The marks of those `parts` that show, each under the concept that `parts` gives it."""
        masks: dict[str, np.ndarray] = {}
        for part, concept in parts.items():
            if part in self.masks and self.masks[part].any():
                masks[concept] = masks.get(concept, False) | self.masks[part]
        return {concept: Mark(mask, "mask", self.made_by) for concept, mask in masks.items()}

    def exemplar(self, label: str, name: str, parts: Mapping[str, str], prompt: str | None = None) -> Exemplar:
        """The drawing as an exemplar of a class."""
        key, identity, marks = f"{label}/drawing-{name}.png", vars(identify(self.picture)), self.marks(parts)
        return Exemplar(label, "generated", key, **identity, marks=marks, prompt=prompt, picture=self.picture)


def render(data: bytes) -> Drawing:
    """Render an SVG file. A part's mask is what shows of it: a later shape hides it, unless that is mostly clear."""
    svg = parse_svg(data)
    size = {"width": SIDE, "height": SIDE}
    picture, *layers = _rasterise(
        [(svg.whole, size | {"background": "white"}), *((text, size) for _, text in svg.layers)]
    )
    parts = list(dict.fromkeys(part for part, _ in svg.layers if part))
    owner = np.full((MAP_SIZE, MAP_SIZE), -1)
    for (part, _), layer in zip(svg.layers, layers, strict=True):
        alpha = np.asarray(Image.open(io.BytesIO(layer)).getchannel("A").resize(owner.shape, Image.Resampling.BOX))
        owner[alpha >= _OPAQUE] = parts.index(part) if part else -1
        if part:
            owner[_inside(alpha >= _FAINT) & (owner < 0)] = parts.index(part)
    masks = {part: owner == index for index, part in enumerate(parts)}
    return Drawing(data, picture, masks, (svg.made_by or "user")[:100])


def _inside(mask: np.ndarray) -> np.ndarray:
    """A mask without its rim, so that a clear part such as a lens counts, but a shape's soft edge does not."""
    padded = np.pad(mask, 1, mode="edge")
    return mask & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]


def _rasterise(jobs: list[tuple[str, Mapping[str, object]]]) -> list[bytes]:
    command = [sys.executable, "-P", "-c", _RENDERER]
    try:
        done = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise BadDrawing(f"it takes longer than the limit of {MAX_SECONDS} seconds to render") from None
    if done.returncode:
        raise BadDrawing(f"it cannot be rendered: {' '.join(done.stderr.decode(errors='replace').split())[-200:]}")
    return [base64.b64decode(line) for line in done.stdout.split()]
