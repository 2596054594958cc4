"""The `sample` dataset: four kinds of object in three styles, drawn by code with exact part masks.

An object is a stack of polygons around the origin, with y downwards. Its colours are drawn at random in
the same way for every class and part, so only shape tells them apart.
"""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tide_schema.format.records import MAP_SIZE

CONCEPTS: dict[str, tuple[str, ...]] = {
    "car": ("wheel", "window", "door"),
    "fish": ("head", "fin", "tail"),
    "flower": ("blossom", "leaf", "pot"),
    "house": ("roof", "window", "door"),
}
DOMAINS: tuple[str, ...] = ("cartoon", "shaded", "sketch")
IMAGES_PER_CLASS = 8
REVISION = "1"
"""Raised whenever the drawing changes."""

# Every fourth image lacks one of these parts. The object is still itself without it.
_DISPENSABLE = {
    "car": ("door",),
    "fish": ("fin",),
    "flower": ("leaf", "pot"),
    "house": ("window", "door"),
}
_CANVAS = 2 * MAP_SIZE  # Drawn large and reduced, for smooth edges.

Colour = tuple[int, ...]


@dataclass(frozen=True)
class _Shape:
    """points: (point, 2) x and y. Shapes of one `paint` share a colour; one with none is an open line."""

    points: np.ndarray
    part: str | None = None
    paint: str | None = None


def _path(*xy: float) -> np.ndarray:
    return np.array(xy, dtype=float).reshape(-1, 2)


def _box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return _path(left, top, right, top, right, bottom, left, bottom)


def _oval(x: float, y: float, rx: float, ry: float, start: float = 0, stop: float = 360) -> np.ndarray:
    angles = np.radians(np.linspace(start, stop, 25))
    return np.column_stack([x + rx * np.cos(angles), y + ry * np.sin(angles)])


def _turned(points: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def _rounded(points: np.ndarray, cut: float = 0.2) -> np.ndarray:
    """Chaikin's corner cutting, twice."""
    for share in (cut, 0.25):
        step = np.roll(points, -1, axis=0) - points
        points = np.stack([points + share * step, points + (1 - share) * step], axis=1).reshape(-1, 2)
    return points


def _car(rng: Random) -> list[_Shape]:
    top, low, radius = -rng.uniform(0.52, 0.68), rng.uniform(0.4, 0.48), rng.uniform(0.24, 0.29)
    back, front, slope = -rng.uniform(0.7, 0.92), rng.uniform(0.55, 0.68), rng.uniform(0.12, 0.28)
    pillar = rng.uniform(-0.3, -0.2)
    cabin = _path(back, 0, back + slope, top, front - 0.32, top, front, 0)
    rear = _path(back + 0.13, -0.14, back + slope + 0.06, top + 0.08, pillar, top + 0.08, pillar, -0.14)
    fore = _path(pillar + 0.07, -0.14, pillar + 0.07, top + 0.08, front - 0.38, top + 0.08, front - 0.17, -0.14)
    shapes = [
        _Shape(_rounded(cabin, 0.08), None, "body"),
        _Shape(_rounded(_path(-1, -0.14, 0.55, -0.14, 1, 0, 1, low, -1, low), 0.1), None, "body"),
        _Shape(rear, "window", "glass"),
        _Shape(fore, "window", "glass"),
        _Shape(_rounded(_box(pillar, -0.09, 0.32, low - 0.06), 0.08), "door", "door"),
        _Shape(_box(pillar + 0.07, 0, pillar + 0.23, 0.05), "door", "trim"),
        _Shape(_oval(0.91, 0.1, 0.07, 0.07), None, "trim"),
    ]
    for x in (-0.61, 0.62):
        shapes.append(_Shape(_oval(x, low, radius, radius), "wheel", "tyre"))
        shapes.append(_Shape(_oval(x, low, radius * 0.58, radius * 0.58), "wheel", "trim"))
        spoke = _path(-0.58, 0, 0.58, 0) * radius
        shapes += [_Shape(_turned(spoke, angle) + _path(x, low), "wheel") for angle in (20, 80, 140)]
    return shapes


def _fish(rng: Random) -> list[_Shape]:
    girth, fin, spread = rng.uniform(0.34, 0.5), rng.uniform(0.3, 0.42), rng.uniform(0.38, 0.55)
    tail = _path(-0.4, 0, -1.15, -spread, -rng.uniform(0.92, 1.12), 0, -1.15, spread)
    shapes = [_Shape(_rounded(tail, 0.1), "tail", "tail")]
    shapes += [_Shape(_path(-0.6, 0, -0.96, y * spread), "tail") for y in (-0.55, -0.2, 0.2, 0.55)]
    for side, height in ((-1, girth + fin), (1, girth + fin * 0.75)):
        blade = _path(0.45, 0.6 * girth, 0.15, height - 0.06, -0.35, height, -0.22, 0.5 * girth) * (1, side)
        shapes.append(_Shape(_rounded(blade, 0.12), "fin", "fin"))
        shapes += [_Shape(_path(x + 0.2, 0, x, side * (height - 0.1)), "fin") for x in (-0.2, -0.05, 0.1)]
    shapes.append(_Shape(_oval(0.12, 0, 0.8, girth), None, "body"))
    for x, rows in ((-0.3, (0,)), (-0.1, (-0.3, 0.3)), (0.1, (-0.55, 0, 0.55))):
        shapes += [_Shape(_oval(x, y * girth, 0.08, 0.22 * girth, 90, 270)) for y in rows]
    gill = _oval(0.12 + 0.8 * np.cos(np.radians(70)), 0, 0.14, girth * np.sin(np.radians(70)), 90, 270)
    return [
        *shapes,
        _Shape(np.vstack([_oval(0.12, 0, 0.8, girth, -70, 70), gill]), "head", "head"),
        _Shape(_oval(0.6, -0.25 * girth, 0.1, 0.1), "head", "eye"),
        _Shape(_oval(0.62, -0.25 * girth, 0.04, 0.04), "head", "pupil"),
        _Shape(_path(0.89, 0.2 * girth, 0.76, 0.36 * girth, 0.64, 0.3 * girth), "head"),
    ]


def _flower(rng: Random) -> list[_Shape]:
    reach, petals, wide = rng.uniform(0.42, 0.54), 6 + int(rng.uniform(0, 4)), rng.uniform(0.3, 0.4)
    x, y = rng.uniform(-0.18, 0.18), -0.6
    shapes = [_Shape(_path(x - 0.03, y, x + 0.03, y, 0.03, 0.2, 0.03, 0.8, -0.03, 0.8, -0.03, 0.2), None, "stem")]
    along = np.linspace(0, 1, 10)
    edge = np.column_stack([along, 0.24 * np.sin(np.pi * along)])
    for side in (-1, 1):
        length, lift, root = rng.uniform(0.62, 0.8), -rng.uniform(12, 32), (0, rng.uniform(0.26, 0.36))
        for points, paint in ((np.vstack([edge, edge[::-1] * (1, -1)]), "leaf"), (_path(0, 0, 0.8, 0), None)):
            shapes.append(_Shape(_turned(points * length, lift) * (side, 1) + root, "leaf", paint))
    petal = _oval(0.58, 0, 0.42, 1.7 / petals) * reach
    shapes += [_Shape(_turned(petal, 360 * n / petals) + _path(x, y), "blossom", "petal") for n in range(petals)]
    return [
        *shapes,
        _Shape(_oval(x, y, 0.33 * reach, 0.33 * reach), "blossom", "heart"),
        _Shape(_path(-wide, 0.6, wide, 0.6, 0.7 * wide, 1.1, -0.7 * wide, 1.1), "pot", "pot"),
        _Shape(_box(-wide - 0.05, 0.52, wide + 0.05, 0.66), "pot", "pot"),
    ]


def _house(rng: Random) -> list[_Shape]:
    wide, floor, peak = rng.uniform(0.78, 0.95), rng.uniform(0.85, 1.05), rng.uniform(0.55, 0.8)
    eaves, ridge = wide + 0.15, rng.uniform(0, 0.55)
    shapes = [
        _Shape(_box(-wide, 0, wide, floor), None, "wall"),
        _Shape(_box(0.45, -peak - 0.05, 0.65, -0.1), None, "wall"),
        _Shape(_path(-eaves, 0, -ridge, -peak, ridge, -peak, eaves, 0), "roof", "roof"),
    ]
    for share in (0.25, 0.5, 0.75):
        x = eaves + share * (ridge - eaves)
        shapes.append(_Shape(_path(-x, -share * peak, x, -share * peak), "roof"))
    pane, top = rng.uniform(0.18, 0.22), rng.uniform(0.14, 0.24)
    door, *windows = np.roll([-0.64 * wide, 0, 0.64 * wide], int(rng.uniform(0, 2)) * 2)
    for x in windows:
        shapes += [
            _Shape(_box(x - pane, top, x + pane, top + 2.3 * pane), "window", "glass"),
            _Shape(_path(x, top, x, top + 2.3 * pane), "window"),
            _Shape(_path(x - pane, top + 1.15 * pane, x + pane, top + 1.15 * pane), "window"),
        ]
    arch = _oval(door, top + 0.2, 0.22, rng.uniform(0, 0.2), 180, 360)
    return [
        *shapes,
        _Shape(np.vstack([arch, _path(door + 0.22, floor, door - 0.22, floor)]), "door", "door"),
        _Shape(_oval(door + 0.12, floor - 0.3, 0.035, 0.035), "door", "knob"),
    ]


_OBJECTS: dict[str, Callable[[Random], list[_Shape]]] = {
    "car": _car,
    "fish": _fish,
    "flower": _flower,
    "house": _house,
}


def _posed(shapes: list[_Shape], rng: Random) -> list[_Shape]:
    """The shapes mirrored, stretched, turned and placed wholly on the canvas, in its pixels."""
    mirror = 1 if rng.random() < 0.5 else -1
    pose = _turned(np.diag([mirror, rng.uniform(0.9, 1.15)]), rng.uniform(-16, 16))
    points = np.vstack([shape.points for shape in shapes]) @ pose
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    scale = rng.uniform(0.74, 0.94) * _CANVAS / extent.max()
    shift = (_CANVAS - scale * extent) * (rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8)) - scale * low
    return [replace(shape, points=scale * shape.points @ pose + shift) for shape in shapes]


def _wobbled(shape: _Shape, rng: Random) -> _Shape:
    """The shape as an unsteady pen would trace it."""
    ring = np.vstack([shape.points, shape.points[:1]]) if shape.paint else shape.points
    distance = np.r_[0, np.cumsum(np.hypot(*np.diff(ring, axis=0).T))]
    stops = np.union1d(distance, np.arange(0, distance[-1], 12))
    axes = [np.interp(stops, distance, axis) + 1.6 * np.sin(stops / 17 + rng.uniform(0, 7)) for axis in ring.T]
    return replace(shape, points=np.column_stack(axes))


def _colour(rng: Random, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
    return tuple(round(255 * channel) for channel in rgb)


def _noise(rng: Random, cells: int) -> np.ndarray:
    """(height, width) float32 in [-0.5, 0.5], smooth over a cell."""
    coarse = Image.frombytes("L", (cells, cells), rng.randbytes(cells * cells))
    return np.asarray(coarse.resize((MAP_SIZE, MAP_SIZE), Image.Resampling.BICUBIC), np.float32) / 255 - 0.5


def _paint(canvas: Image.Image, shapes: list[_Shape], fill: Callable[[], Colour], ink: Colour, width: int) -> None:
    pen, colours = ImageDraw.Draw(canvas), dict[str, Colour]()
    for shape in shapes:
        xy = shape.points.ravel().tolist()
        if shape.paint:
            pen.polygon(xy, colours.setdefault(shape.paint, fill()))
        pen.line(xy + xy[:2] if shape.paint else xy, ink, width)


def _cartoon(shapes: list[_Shape], rng: Random) -> Image.Image:
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), _colour(rng, (0.03, 0.25), (0.95, 1)))
    _paint(canvas, shapes, lambda: _colour(rng, (0.35, 0.9), (0.8, 1)), (20, 20, 30), 5)
    return canvas.reduce(2)


def _sketch(shapes: list[_Shape], rng: Random) -> Image.Image:
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), "white")
    _paint(canvas, shapes, lambda: (255, 255, 255), (round(rng.uniform(0, 70)),) * 3, 3)
    return canvas.reduce(2)


def _shaded(shapes: list[_Shape], rng: Random) -> Image.Image:
    scene = Image.new("RGB", (MAP_SIZE, MAP_SIZE), _colour(rng, (0.1, 0.4), (0.5, 0.9)))
    for _ in range(28):
        outline = _oval(0, 0, 1, 1) if rng.random() < 0.5 else _box(-1, -1, 1, 1)
        litter = _turned(outline * (rng.uniform(6, 45), rng.uniform(2, 16)), rng.uniform(0, 180))
        litter += (rng.uniform(0, MAP_SIZE), rng.uniform(0, MAP_SIZE))
        ImageDraw.Draw(scene).polygon(litter.ravel().tolist(), _colour(rng, (0.1, 0.5), (0.3, 0.9)))
    scene = scene.filter(ImageFilter.BoxBlur(1.2))
    canvas = Image.new("RGBA", (_CANVAS, _CANVAS))
    _paint(canvas, shapes, lambda: _colour(rng, (0.25, 0.85), (0.5, 1)), (45, 40, 40), 2)
    body = canvas.reduce(2)
    relief = body.getchannel("A").filter(ImageFilter.GaussianBlur(6))
    scene.paste("black", (5, 7), relief.point(lambda level: level * 2 // 3))
    scene.paste(body, mask=body)
    down, across = np.gradient(np.asarray(relief, np.float32) / 255)
    slope = (across * rng.uniform(-7, 7) + down * 6) * (np.asarray(body.getchannel("A")) > 0)
    light = 1 + slope + 0.4 * _noise(rng, 4) + 0.16 * _noise(rng, 40) + 0.16 * _noise(rng, 150)
    return Image.fromarray((np.asarray(scene) * light[..., None]).clip(0, 255).astype(np.uint8))


_STYLES = {"cartoon": _cartoon, "shaded": _shaded, "sketch": _sketch}


def key(domain: str, label: str, index: int) -> str:
    """The image's path in the dataset."""
    return f"{domain}/{label}/{index:03d}.png"


def draw(domain: str, label: str, index: int) -> tuple[Image.Image, dict[str, np.ndarray]]:
    """One RGB picture and, by concept, its (height, width) bool mask; empty where the part is missing.

    Any index works. Images 3, 7, 11 and so on lack one part, and the others show all.
    """
    rng = Random(key(domain, label, index))
    shapes = _OBJECTS[label](rng)
    if index % 4 == 3:
        missing = rng.choice(_DISPENSABLE[label])
        shapes = [shape for shape in shapes if shape.part != missing]
    shapes = _posed(shapes, rng)
    if domain == "sketch":
        shapes = [_wobbled(shape, rng) for shape in shapes]
    numbers = {part: number for number, part in enumerate((None, *CONCEPTS[label]))}
    parts = Image.new("L", (_CANVAS, _CANVAS))
    for shape in shapes:
        if shape.paint:
            ImageDraw.Draw(parts).polygon(shape.points.ravel().tolist(), numbers[shape.part])
    grid = np.asarray(parts)[::2, ::2]
    return _STYLES[domain](shapes, rng), {concept: grid == numbers[concept] for concept in CONCEPTS[label]}
