"""What the page and the sheets both show: a picture with one map for each concept of its class."""

import colorsys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
from PIL import Image

from tide_schema.format import AnnotationSet, ConceptList, DomainMaps, Exemplar
from tide_schema.images import load_picture

TINT = 105
"""The opacity, out of 255, of a map's inside. Its edge is solid."""

# Okabe and Ito's colours first, which colour-blind readers can tell apart.
_PALETTE = [
    (213, 94, 0),
    (0, 114, 178),
    (0, 158, 115),
    (240, 210, 30),
    (204, 121, 167),
    (86, 180, 233),
    (110, 50, 200),
    (230, 159, 0),
]

Colour = tuple[int, ...]
Loader = Callable[[int], Image.Image]
"""Gives an upright RGB picture, which may be reduced to about the side asked for."""


def concept_colours(classes: Iterable[ConceptList]) -> dict[str, Colour]:
    """Each concept's RGB colour: the same in every class that has it, and unlike the others of those classes."""
    neighbours = defaultdict[str, set[str]](set)
    for label in classes:
        for concept in label.concepts:
            neighbours[concept].update(label.concepts)
    positions: dict[str, int] = {}
    for concept, others in neighbours.items():
        taken = {positions.get(other) for other in others}
        positions[concept] = next(position for position in count() if position not in taken)
    return {concept: _colour(position) for concept, position in positions.items()}


def _colour(position: int) -> Colour:
    if position < len(_PALETTE):
        return _PALETTE[position]
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(position * 0.618 % 1, 0.9, 0.85))


def _fitted(width: int, height: int, side: int) -> tuple[int, int]:
    scale = side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


@dataclass(frozen=True, eq=False)
class Tile:
    """masks: (concept, height, width) bool in the class's order; empty where there is no map."""

    load: Loader
    masks: np.ndarray

    def picture(self, side: int) -> Image.Image:
        """The picture in its own proportions, with `side` as its longer side."""
        picture = self.load(side)
        return picture.resize(_fitted(*picture.size, side), Image.Resampling.BILINEAR, reducing_gap=2)


@dataclass(frozen=True, slots=True)
class Entry:
    """An image of the set, short of its pixels and masks.

    `present` and `confidence` follow the class's concepts, with None for one that is not annotated.
    """

    maps: DomainMaps
    row: int
    key: str
    domain: str
    label: ConceptList
    present: tuple[bool | None, ...]
    confidence: tuple[float | None, ...]

    @property
    def score(self) -> float | None:
        """The mean confidence of its maps, if it has any."""
        known = [value for value in self.confidence if value is not None]
        return sum(known) / len(known) if known else None

    def tile(self, load: Loader) -> Tile:
        annotation = self.maps[self.row]
        masks = dict(zip(annotation.concepts, annotation.masks, strict=True))
        return Tile(load, _stacked(masks, self.label.concepts, annotation.masks.shape[-1]))


def _stacked(masks: dict[str, np.ndarray], concepts: Sequence[str], side: int) -> np.ndarray:
    stack = np.zeros((len(concepts), side, side), bool)
    for concept, mask in masks.items():
        stack[concepts.index(concept)] = mask
    return stack


def read_entries(annotation_set: AnnotationSet) -> list[Entry]:
    """Every image, in the order in which its masks are stored."""
    classes = {label.name: label for label in annotation_set.classes}
    entries = []
    for domain in annotation_set.domains:
        maps = annotation_set.domain(domain)
        columns = [maps.table[name].to_pylist() for name in ("concepts", "present", "confidence")]
        for row, (image, concepts, *values) in enumerate(zip(maps.images, *columns, strict=True)):
            label = classes[image.label]
            present, confidence = (
                tuple(map(dict(zip(concepts, column, strict=True)).get, label.concepts)) for column in values
            )
            entries.append(Entry(maps, row, image.key, domain, label, present, confidence))
    return entries


@dataclass(frozen=True)
class ShownExemplar:
    """An exemplar with its picture's file, if that was found."""

    exemplar: Exemplar
    label: ConceptList
    picture: bytes | None
    map_size: int

    @property
    def present(self) -> list[bool | None]:
        """For each concept of the class, whether it is marked as visible or as absent; None if neither."""
        known = dict.fromkeys(self.exemplar.absent, False) | dict.fromkeys(self.exemplar.marks, True)
        return [known.get(concept) for concept in self.label.concepts]

    def tile(self) -> Tile:
        masks = {concept: mark.mask for concept, mark in self.exemplar.marks.items()}
        load = self._grey if self.picture is None else partial(load_picture, self.picture)
        return Tile(load, _stacked(masks, self.label.concepts, self.map_size))

    def _grey(self, side: int) -> Image.Image:
        return Image.new("RGB", _fitted(self.exemplar.width, self.exemplar.height, side), (176, 176, 176))
