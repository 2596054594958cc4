"""Score the maps against part masks drawn by people.

    python benchmarks/quality.py PARTS [--quality best] [--quality fast] [--quality paper] [--device D]

PARTS holds images/, truth/ and exemplars/{one,three}.json. Every quality runs on DINOv2, so `paper` is the
nearest-neighbour row. `best` also runs with coarse marks and with parts cropped out. Settings were tuned
on the even-numbered images, so each figure is given for the even, the odd and all. Results are printed, and appended
to results/quality.jsonl.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import Image
from scipy import ndimage
from scipy.stats import spearmanr

from tide_annotate.marks.coco import read_coco
from tide_annotate.marks.shapes import Shape, draw_mark
from tide_annotate.transfer.interface import Embedded, Features, Matcher
from tide_annotate.transfer.presets import choose
from tide_annotate.transfer.support import SupportImages
from tide_schema.format import Exemplar
from tide_schema.format.records import MAP_SIZE, Mark
from tide_schema.images import identify
from tide_schema.images.pictures import load_picture
from tide_schema.runtime.console import progress

SQUARE = (MAP_SIZE, MAP_SIZE)
Marks = dict[Path, dict[str, Mark]]


@dataclass(frozen=True)
class Case:
    """A picture with its (part, MAP_SIZE, MAP_SIZE) true masks, or with the index of the part cropped out."""

    number: int
    view: Embedded
    truth: np.ndarray | None = None
    cropped_out: int | None = None


@dataclass(frozen=True)
class Outcome:
    """One map. `iou` is None if the part was cropped out."""

    part: tuple[str, str]
    number: int
    iou: float | None
    present: bool
    confidence: float


def read_marks(file: Path, label: str) -> Marks:
    marks: Marks = {}
    for drawing in read_coco(json.loads(file.read_bytes()), file, []):
        for concept in dict.fromkeys(shape.concept for shape in drawing.shapes if shape.label == label):
            shapes = [shape for shape in drawing.shapes if shape.concept == concept]
            marks.setdefault(file.parent / drawing.name, {})[concept] = draw_mark(shapes, drawing.size, "user")
    return marks


def as_exemplar(path: Path, marks: dict[str, Mark]) -> Exemplar:
    picture = path.read_bytes()
    return Exemplar(path.parent.name, "own", path.name, **vars(identify(picture)), marks=marks, picture=picture)


def as_points(mask: np.ndarray, random: np.random.Generator) -> list[Shape]:
    """Three random points, at least three pixels inside the part if it is that thick."""
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    inside = np.argwhere(depth >= min(3, depth.max()))[:, ::-1] + 0.5
    return [Shape("", None, "points", random.choice(inside, 3).tolist())]


def as_boxes(mask: np.ndarray, _: np.random.Generator) -> list[Shape]:
    """A box around each piece of the part."""
    pieces = ndimage.find_objects(ndimage.label(mask)[0])
    return [Shape("", None, "rectangle", [(x.start, y.start), (x.stop, y.stop)]) for y, x in pieces]


def variants(three: Marks) -> Iterator[tuple[str, Marks]]:
    """The marks made coarse."""
    for name, coarsen in (("points", as_points), ("boxes", as_boxes)):
        random = np.random.default_rng(0)
        yield (
            name,
            {
                path: {concept: draw_mark(coarsen(mark.mask, random), SQUARE, "user") for concept, mark in own.items()}
                for path, own in three.items()
            },
        )


def crop_out(picture: Image.Image, labels: Image.Image, number: int) -> tuple[int, Image.Image] | None:
    """One part, taken in turn, and the largest side of the picture without it, if that is 30% of the picture."""
    width, height = picture.size
    options = []
    for part, found in enumerate(ndimage.find_objects(np.asarray(labels.resize(picture.size, Image.NEAREST)))):
        if found:
            y, x = found
            sides = (
                (0, 0, width, y.start),
                (0, y.stop, width, height),
                (0, 0, x.start, height),
                (x.stop, 0, width, height),
            )
            crop = max(map(picture.crop, sides), key=lambda side: side.width * side.height)
            if crop.width * crop.height >= 0.3 * width * height:
                options.append((part, crop))
    return options[number // 2 % len(options)] if options else None


class Trial:
    """One class, described once and matched under several conditions."""

    def __init__(self, parts: Path, label: str, concepts: list[str], features: Features, matcher: Matcher) -> None:
        self._parts, self._label, self._concepts = parts, label, concepts
        self._features, self._matcher = features, matcher
        self._support = SupportImages(features, label, matcher.mirrors)
        paths = sorted((parts / "images" / label).iterdir())
        views = features.describe([load_picture(path.read_bytes()) for path in paths], label)
        self._labels = [Image.open(parts / "truth" / label / f"{path.stem}.png") for path in paths]
        ids = np.arange(1, len(concepts) + 1)[:, None, None]
        self._whole = [
            Case(int(path.stem), view, np.asarray(labels.resize(SQUARE, Image.NEAREST)) == ids)
            for path, view, labels in zip(paths, views, self._labels, strict=True)
        ]

    def run(self, thorough: bool) -> Iterator[tuple[str, list[Outcome]]]:
        one, three = (read_marks(self._parts / "exemplars" / f"{n}.json", self._label) for n in ("one", "three"))
        crops = self._crops() if thorough else []
        yield "three exemplars", self._match(three, self._whole, self._whole + crops)
        yield "one exemplar", self._match(one, self._whole, self._whole + crops)
        if not thorough:
            return
        for name, marks in variants(three):
            yield name, self._match(marks, self._whole, self._whole)
        mixed = sorted(self._whole + crops, key=lambda case: case.number)
        yield "half the sample cropped", self._match(three, mixed, mixed)
        for part in {case.cropped_out for case in crops}:
            lacking = [case for case in crops if case.cropped_out == part]
            yield "the whole sample lacks the part", self._match(three, lacking, lacking)

    def _crops(self) -> list[Case]:
        found = {
            case.number: crop
            for case, labels in zip(self._whole, self._labels, strict=True)
            if (crop := crop_out(case.view.picture, labels, case.number))
        }
        views = self._features.describe([picture for _, picture in found.values()], self._label)
        return [Case(number, view, cropped_out=found[number][0]) for number, view in zip(found, views, strict=True)]

    def _match(self, marks: Marks, sample: Sequence[Case], cases: Sequence[Case]) -> list[Outcome]:
        guides = self._support.of([as_exemplar(path, own) for path, own in marks.items()])
        marked = [concept for concept in self._concepts if any(concept in guide.marks for guide in guides)]
        match = self._matcher.fit(marked, guides, [case.view for case in sample[: self._matcher.sample_size]])
        outcomes = []
        for case, found in zip(cases, match([case.view for case in cases]), strict=True):
            maps = dict(zip(marked, zip(found.masks, found.confidence, strict=True), strict=True))
            for index, concept in enumerate(self._concepts):
                mask, confidence = maps.get(concept, (np.zeros(SQUARE, bool), np.nan))
                if case.truth is not None and (true := case.truth[index]).any():
                    iou = (mask & true).sum() / (mask | true).sum()
                elif case.cropped_out == index:
                    iou = None
                else:
                    continue
                outcomes.append(Outcome((self._label, concept), case.number, iou, mask.any(), confidence))
        return outcomes


def figures(outcomes: list[Outcome]) -> dict[str, float]:
    """A part with no mark scores an IoU of 0, and is left out of the other figures."""
    ious = defaultdict(list)
    for outcome in outcomes:
        if outcome.iou is not None:
            ious[outcome.part].append(outcome.iou)
    annotated = [outcome for outcome in outcomes if not np.isnan(outcome.confidence)]
    result = {}
    if visible := [outcome for outcome in annotated if outcome.iou is not None]:
        result["miou"] = round(100 * np.mean([np.mean(values) for values in ious.values()]), 1)
        result["called_present"] = round(np.mean([outcome.present for outcome in visible]), 3)
        result["spearman"] = round(spearmanr([(outcome.iou, outcome.confidence) for outcome in visible])[0], 2)
    if cropped := [not outcome.present for outcome in annotated if outcome.iou is None]:
        result["called_absent"] = round(np.mean(cropped), 3)
    return result


def main(parts: Path, quality: Annotated[list[str] | None, typer.Option()] = None, device: str = "cpu") -> None:
    classes = json.loads((parts / "truth" / "parts.json").read_bytes())
    for name in quality or ("best", "fast", "paper"):
        features, matcher = choose(name, torch.device(device))
        conditions = defaultdict(list)
        with progress(f"Classes at {name}", len(classes)) as advance:
            for label, concepts in classes.items():
                for condition, outcomes in Trial(parts, label, concepts, features, matcher).run(name == "best"):
                    conditions[condition] += outcomes
                advance(1)
        for condition, outcomes in conditions.items():
            result = {
                "quality": name,
                "condition": condition,
                "all": figures(outcomes),
                "even": figures([outcome for outcome in outcomes if outcome.number % 2 == 0]),
                "odd": figures([outcome for outcome in outcomes if outcome.number % 2 == 1]),
                "device": device,
                "features": features.stage.settings,
            }
            print(line := json.dumps(result), flush=True)
            with (Path(__file__).parent / "results" / "quality.jsonl").open("a") as results:
                print(line, file=results)


if __name__ == "__main__":
    typer.run(main)
