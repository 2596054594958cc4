"""Build sets from a few marks, and score their maps against parts labelled by people.

    python benchmarks/quality.py DATA [--row NAME]... [--sets DIR] [--rebuild] [--device D]

DATA holds cars/, birds/ and parts/, as docs/scoring.md describes. A row's set is kept in DIR (out/quality), and a
rerun only scores it unless --rebuild is given. Settings are tuned on the even-numbered images, so each figure is given
for the odd, the even and all. Results are printed, and appended to results/quality.jsonl.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image
from scipy import ndimage

from tide_annotate import build
from tide_annotate.marks.shapes import Shape, draw_mark
from tide_annotate.scoring.measures import Outcome, compare, summarise
from tide_annotate.scoring.score import outcomes
from tide_schema import SetWriter, open_set
from tide_schema.format import MAP_SIZE, Annotation, Exemplar, Mark

HERE, SQUARE = Path(__file__).parent, (MAP_SIZE, MAP_SIZE)
THREE = "exemplars/three.json"
ROWS: dict[str, tuple[str, str | Path, dict[str, Any]]] = {
    "cars-5": ("cars", "five.json", {}),
    "cars-30": ("cars", "thirty.json", {}),
    "parts": ("parts", THREE, {}),
    "parts-drawings": ("parts", HERE.resolve() / "drawings", {}),
    "birds": ("birds", "three.json", {"share_marks": True}),
    "parts-lacking": ("parts", THREE, {}),
    "parts-fast": ("parts", THREE, {"quality": "fast"}),
    "parts-paper": ("parts", THREE, {"quality": "paper", "features": "dinov2"}),
    "parts-one": ("parts", "exemplars/one.json", {}),
    "parts-boxes": ("parts", THREE, {}),
    "parts-points": ("parts", THREE, {}),
}
"""Each row's dataset, marks and options of `build`."""


def rows_of(annotations: Path) -> Iterator[Annotation]:
    found = open_set(annotations)
    return (row for domain in found.domains for row in found.domain(domain))


def map_of(row: Annotation, concept: str) -> np.ndarray:
    return row.masks[row.concepts.index(concept)] if concept in row.concepts else np.zeros(SQUARE, bool)


def part_names(parts: Path) -> dict[str, list[str]]:
    return json.loads((parts / "truth" / "parts.json").read_bytes())


def true_labels(parts: Path, label: str, stem: str, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.open(parts / "truth" / label / f"{stem}.png").resize(size, Image.Resampling.NEAREST))


def part_outcomes(annotations: Path, parts: Path) -> list[Outcome]:
    """A part with no true pixels may be merely unlabelled, so only `visible_iou` and `recall` can be measured."""
    names, found = part_names(parts), []
    for row in rows_of(annotations):
        label = row.image.label
        labels = true_labels(parts, label, Path(row.image.key).stem, SQUARE)
        for number, part in enumerate(names[label], 1):
            if (true := labels == number).any():
                found.append(compare(row.image, f"{label}/{part}", map_of(row, part), Mark(true)))
    return found


def write_crops(parts: Path, folder: Path) -> Path:
    """A dataset of <part>/<class>/<image> in which no image shows the part that its domain is named after.

    Each picture gives one crop. Its parts are taken in turn, among those that leave a side of 30% of the picture.
    """
    names = part_names(parts)
    for path in sorted((parts / "images").glob("*/*")):
        picture, label, options = Image.open(path).convert("RGB"), path.parent.name, []
        width, height = picture.size
        spans = ndimage.find_objects(true_labels(parts, label, path.stem, picture.size))
        for part, (y, x) in ((part, span) for part, span in zip(names[label], spans, strict=False) if span):
            sides = (0, 0, width, y.start), (0, y.stop, width, height), (0, 0, x.start, height)
            crop = max(map(picture.crop, (*sides, (x.stop, 0, width, height))), key=lambda side: np.prod(side.size))
            if np.prod(crop.size) >= 0.3 * width * height:
                options.append((part, crop))
        if options:
            part, crop = options[int(path.stem) // 2 % len(options)]
            (folder / part / label).mkdir(parents=True, exist_ok=True)
            crop.save(folder / part / label / f"{path.stem}.png")
    return folder


def lacking_outcomes(annotations: Path) -> list[Outcome]:
    """A part that no exemplar marks has no map, and is left out."""
    cases = ((row, row.image.domain.replace("_", " ")) for row in rows_of(annotations))
    return [compare(row.image, part, map_of(row, part), None) for row, part in cases if part in row.concepts]


def as_points(mask: np.ndarray) -> list[Shape]:
    """Three random points, at least three pixels inside the part if it is that thick."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    inside = np.argwhere(depth >= min(3, depth.max()))[:, ::-1] + 0.5
    return [Shape("", None, "points", np.random.default_rng(0).choice(inside, 3).tolist())]


def as_boxes(mask: np.ndarray) -> list[Shape]:
    """A box around each piece of the part."""
    pieces = ndimage.find_objects(ndimage.label(mask)[0])
    return [Shape("", None, "rectangle", [(x.start, y.start), (x.stop, y.stop)]) for y, x in pieces]


def coarse(shapes: Callable[[np.ndarray], list[Shape]]) -> Callable[[list[Exemplar]], list[Exemplar]]:
    return lambda exemplars: [
        replace(e, marks={c: draw_mark(shapes(mark.mask), SQUARE, "user") for c, mark in e.marks.items()})
        for e in exemplars
    ]


def changed_exemplars(parts: Path, folder: Path, change: Callable[[list[Exemplar]], list[Exemplar]]) -> Path:
    """A set with no maps that holds the three exemplars of each class, with their marks changed."""
    clean = open_set(build(parts / "images", marks=parts / THREE, out=folder / "clean", exemplars_only=True).path)
    header = {"dataset": clean.manifest.dataset, "provenance": clean.manifest.provenance, "classes": clean.classes}
    with SetWriter(folder / "changed", **header, exemplars=change(clean.exemplars)):
        return folder / "changed"


def measure(name: str, data: Path, folder: Path, device: str | None) -> list[Outcome]:
    dataset, marks, options = ROWS[name]
    root, out = data / dataset, folder / "set"
    if not (out / "manifest.json").exists():
        images = write_crops(root, folder / "crops") if name == "parts-lacking" else root / "images"
        shapes = {"parts-boxes": as_boxes, "parts-points": as_points}.get(name)
        source = (
            {"exemplars_from": changed_exemplars(root, folder, coarse(shapes))} if shapes else {"marks": root / marks}
        )
        build(images, out=out, device=device, **source, **options)
    if name == "parts-lacking":
        return lacking_outcomes(out)
    if dataset == "parts":
        return part_outcomes(out, root)
    return outcomes(out, truth=root / "truth.json", data=root / "images")


def figures(name: str, found: list[Outcome]) -> dict[str, float]:
    """The overall figures that the row's truth can measure."""
    measurable = {"absent_drawn"} if name == "parts-lacking" else {"visible_iou", "recall"} if "parts" in name else None
    overall = asdict(summarise(found).overall).items()
    return {key: round(value, 1) for key, value in overall if value is not None and key in (measurable or [key])}


def report(file: str, result: dict[str, Any]) -> None:
    print(line := json.dumps(result), flush=True)
    with (HERE / "results" / file).open("a") as results:
        print(line, file=results)


def main(
    data: Path,
    row: Annotated[list[str] | None, typer.Option(help=f"By default all of: {', '.join(ROWS)}.")] = None,
    sets: Path = Path("out/quality"),
    rebuild: bool = False,
    device: str | None = None,
) -> None:
    if unknown := set(row or ()) - ROWS.keys():
        raise typer.BadParameter(f"There is no row {min(unknown)!r}. The rows are {', '.join(ROWS)}.")
    for name in row or ROWS:
        if rebuild:
            shutil.rmtree(sets / name / "set", ignore_errors=True)
        found = measure(name, data, sets / name, device)
        even, odd = ([o for o in found if int(Path(o.key).stem) % 2 == rest] for rest in (0, 1))
        halves = {half: figures(name, some) for half, some in {"odd": odd, "even": even, "all": found}.items()}
        stages = open_set(sets / name / "set").manifest.provenance
        report("quality.jsonl", {"row": name, **halves, **stages.model_dump(include={"features", "matcher"})})


if __name__ == "__main__":
    typer.run(main)
