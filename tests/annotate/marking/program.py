"""`tide-annotate` with no model: colour features, and a segmenter that takes the patch of one colour under a click."""

import sys

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.annotate.doubles import use_colour_features
from tide_annotate import cli
from tide_annotate.marking import builds, sam
from tide_annotate.marking.outline import Proposal

PROGRAM = [sys.executable, "-m", "tests.annotate.marking.program"]
COLOURS = {"cap": (220, 30, 30), "base": (30, 60, 220), "leaf": (20, 170, 40), "pot": (240, 210, 20)}
PARTS = {"gizmo": ("cap", "base"), "widget": ("leaf", "pot")}
ODD = "gizmo/005.png"
"""It has a patch of nearly the colour of a cap, and no cap."""


class Patches:
    def __init__(self, device):
        pass

    def embed(self, picture):
        pixels = np.asarray(picture.resize((224, 224), Image.Resampling.NEAREST))

        def propose(gestures):
            x, y = np.mean([gestures[0].at, gestures[0].corner or gestures[0].at], axis=0) * 223
            patches = ndimage.label((pixels == pixels[round(y), round(x)]).all(axis=2))[0]
            return [Proposal(patches == patches[round(y), round(x)], 1)]

        return propose


def use_stand_ins(patch=setattr):
    use_colour_features(patch)
    patch(sam, "Sam", Patches)
    patch(builds, "PROGRAM", PROGRAM)


def centre(key, part):
    """Where a part is, as fractions of the picture's size. Each is a quarter of the picture wide and high."""
    label, name = key.split("/")[-2:]
    return (int(name[:3]) % 5 + 2) / 8, (2 + 4 * PARTS[label].index(part)) / 8


def write_things(folder, count=6):
    for label, parts in PARTS.items():
        (folder / label).mkdir(parents=True)
        for index in range(count):
            key, picture = f"{label}/{index:03}.png", Image.new("RGB", (320, 240), (200 + index,) * 3)
            for part in parts:
                x, y = np.multiply(centre(key, part), picture.size)
                colour = (220, 60, 60) if (key, part) == (ODD, "cap") else COLOURS[part]
                ImageDraw.Draw(picture).rectangle((x - 40, y - 30, x + 39, y + 29), colour)
            picture.save(folder / key)
    return folder


if __name__ == "__main__":
    use_stand_ins()
    cli.main()
