"""Trace a map as polygons, one list of them for each instance of the part."""

import numpy as np
from contourpy import contour_generator

from tide_annotate.marks.shapes import Shape, draw_mark

_INSET = 0.125
"""How far an outline lies inside the map's edge, in cells, since whoever fills a polygon fills its outline too."""
_NUDGE = 1 / 32
"""Keeps corners off the grid on which marks are drawn, so that rounding them changes nothing."""
_SPECK = 0.05
"""A piece under this share of the largest one's area is no instance of its own."""


def instances(mask: np.ndarray) -> list[list[np.ndarray]]:
    """The separate pieces of a (side, side) bool mask, largest first. Each speck follows the piece nearest to it.

    A polygon is (corner, 2): x and y as fractions of the picture's width and height. Read as marks, the polygons
    give the same mask again.
    """
    found = _traced(mask, 1)
    shapes = [Shape("", None, "polygon", ring) for pieces in found for ring in pieces]
    if (again := draw_mark(shapes, (1, 1), "")) and (again.mask != mask).any():
        # Cutting the cells' corners can close a pinhole. On a finer grid they are cut less, for more points.
        return _traced(mask, 3)
    return found


def _traced(mask: np.ndarray, zoom: int) -> list[list[np.ndarray]]:
    mask = mask.repeat(zoom, axis=0).repeat(zoom, axis=1)
    traced = contour_generator(z=np.pad(mask, 1).astype(float), fill_type="OuterOffset").filled(0.5 + zoom * _INSET, 2)
    rings = [_without_holes(np.split(points, starts[1:-1])) for points, starts in zip(*traced, strict=True)]
    rings.sort(key=area, reverse=True)
    found = [[ring] for ring in rings if area(ring) >= _SPECK * area(rings[0])]
    for speck in rings[len(found) :]:
        min(found, key=lambda pieces: np.abs(pieces[0] - speck[0]).sum(axis=1).min()).append(speck)
    return [[(_corners(ring) - 0.5 + zoom * _NUDGE) / len(mask) for ring in pieces] for pieces in found]


def area(ring: np.ndarray) -> float:
    """The area inside a polygon."""
    x, y = ring.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _without_holes(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon for an outline and its holes, which the formats lack: it walks to each hole, round it and back."""
    outline, *holes = (ring[:-1] for ring in rings)
    # From left to right, so that no walk crosses a hole that is still to come.
    for hole in sorted(holes, key=lambda hole: hole[:, 0].min()):
        hole = np.roll(hole, -hole[:, 0].argmin(), axis=0)
        distances = np.where(outline[:, 0] <= hole[0, 0], np.hypot(*(outline - hole[0]).T), np.inf)
        door = distances.argmin()
        outline = np.concatenate([outline[: door + 1], hole, hole[:1], outline[door:]])
    return outline


def _corners(ring: np.ndarray) -> np.ndarray:
    """The points at which a polygon turns."""
    before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    straight = np.isclose(before[:, 0] * after[:, 1], before[:, 1] * after[:, 0]) & ((before * after).sum(axis=1) > 0)
    return ring[~straight]
