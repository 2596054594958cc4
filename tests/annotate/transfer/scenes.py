"""Pictures of rectangular parts, with planted features."""

import numpy as np
import torch
from PIL import Image

from tide_annotate.transfer.interface import Embedded, Support
from tide_schema.format.records import MAP_SIZE, Mark

CONCEPTS = ["head", "body", "tail"]
COLOURS = {"head": (220, 40, 40), "body": (40, 200, 40), "tail": (40, 40, 220), "eye": (250, 250, 0)}


def scene(seed, parts=CONCEPTS, shape=(14, 14), channels=48):
    """A picture and its true masks. The parts lie in bands, in a random order; an eye lies within the head."""
    random = np.random.default_rng(seed)
    meanings = np.random.default_rng(0).normal(size=(5, channels))
    grid = meanings[4] + 0.4 * random.normal(size=(*shape, channels))
    pixels, cells = np.full((*shape, 3), 128, np.uint8), {}
    for name, band in zip(CONCEPTS, random.permutation(3), strict=True):
        top, left = band * shape[0] // 3, random.integers(shape[1] // 2)
        cells[name] = np.zeros(shape, bool)
        cells[name][top : top + shape[0] // 4 + 1, left : left + shape[1] // 2] = True
        if name == "head":
            cells["eye"] = np.zeros(shape, bool)
            cells["eye"][top + 1 : top + 3, left + 1 : left + 3] = True
    for index, (name, colour) in enumerate(COLOURS.items()):
        if name in parts:
            grid[cells[name]] += meanings[index] - (name != "eye") * meanings[4]
            pixels[cells[name]] = colour
    picture = Image.fromarray(pixels).resize((shape[1] * 9, shape[0] * 9), Image.NEAREST)
    masks = {name: np.array(Image.fromarray(cells[name]).resize((MAP_SIZE, MAP_SIZE))) for name in parts}
    return Embedded(picture, torch.from_numpy(grid).float()), masks


def support(seed, marked=None, mark=Mark, **options):
    query, masks = scene(seed, **options)
    return Support(query, {name: mark(masks[name]) for name in (masks if marked is None else marked)})


def sample(count=6, **options):
    return [scene(100 + seed, **options)[0] for seed in range(count)]


def point(mask):
    """A mark far smaller than a patch."""
    y, x = np.argwhere(mask).mean(0).astype(int) + 3
    dot = np.zeros_like(mask)
    dot[y : y + 2, x : x + 2] = True
    return Mark(dot, "points")


def iou(first, second):
    return (first & second).sum() / (first | second).sum()
