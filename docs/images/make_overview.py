"""Make the README's first picture from a real build: python docs/images/make_overview.py

The exemplars are the library's drawings, and the images are other drawings, with no masks given.
"""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from PIL import Image

import tide_annotate
from tide_annotate.drawings.render import render
from tide_schema import open_set
from tide_schema.images import load_picture

HERE = Path(__file__).parent
UNSEEN = HERE.parents[1] / "benchmarks" / "drawings"
CLASSES = ("car", "chair")
COLOURS = ("#e6194b", "#0082ff", "#2eb24a", "#ffb000")


def panel(axes: Axes, picture: Image.Image, masks: dict[str, np.ndarray], concepts: list[str]) -> None:
    """A picture, greyed under its maps if it has any."""
    pixels = np.asarray(picture.resize((224, 224))) / 255
    if masks:
        pixels = 0.35 + 0.65 * np.repeat(pixels.mean(2, keepdims=True), 3, 2)
    for concept, mask in masks.items():
        pixels[mask] = 0.35 * pixels[mask] + 0.65 * np.array(to_rgb(COLOURS[concepts.index(concept)]))
    axes.imshow(pixels)
    axes.set_axis_off()


def main(folder: Path) -> None:
    for label in CLASSES:
        (folder / "images" / label).mkdir(parents=True)
        for path in sorted((UNSEEN / label).glob("*.svg")):
            (folder / "images" / label / f"{path.stem}.png").write_bytes(render(path.read_bytes()).picture)
    built = open_set(tide_annotate.build(folder / "images", out=folder / "set"))
    figure = plt.figure(figsize=(12, 2.9), layout="constrained")
    titles = ("In: images, with class names", "TIDE's own drawing, with its parts", "Out: a map of every part")
    blocks = figure.subfigures(1, 3, width_ratios=(3, 2, 3.8), wspace=0.12)
    given, drawn, made = (block.subplots(len(CLASSES), count) for block, count in zip(blocks, (3, 2, 3), strict=True))
    for block, title in zip(blocks, titles, strict=True):
        block.suptitle(title)
    for row, entry in enumerate(built.classes):
        exemplar = next(exemplar for exemplar in built.exemplars if exemplar.label == entry.name)
        picture, marks = load_picture(exemplar.picture), {name: mark.mask for name, mark in exemplar.marks.items()}
        panel(drawn[row, 0], picture, {}, entry.concepts)
        panel(drawn[row, 1], picture, marks, entry.concepts)
        annotations = [found for found in built.domain("images") if found.image.label == entry.name]
        for column, found in enumerate(annotations[1:]):
            picture = Image.open(folder / "images" / found.image.key).convert("RGB")
            panel(given[row, column], picture, {}, entry.concepts)
            panel(made[row, column], picture, dict(zip(found.concepts, found.masks, strict=True)), entry.concepts)
        key = [Patch(color=colour, label=concept) for concept, colour in zip(entry.concepts, COLOURS, strict=False)]
        made[row, -1].legend(handles=key, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(HERE / "overview.jpg", dpi=120, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
