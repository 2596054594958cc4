"""The exports that are folders of images with a label file for each: LabelMe and YOLO segmentation."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from tide_annotate.marks.shapes import full_names, warn_skipped
from tide_annotate.sharing.categories import Categories, distinct
from tide_annotate.sharing.outlines import instances
from tide_schema.errors import TideError
from tide_schema.format import Annotation, DomainMaps
from tide_schema.images import ImageFile, identify
from tide_schema.runtime.atomic import write_file


def write_labelme(
    folder: Path, rows: Iterable[Annotation], files: Sequence[ImageFile], names: Sequence[str]
) -> tuple[int, int]:
    """Write each image with its LabelMe file beside it, and count the images and the instances."""
    count = 0
    for row, file, name in zip(rows, files, _with_distinct_stems(names), strict=True):
        # The file at hand may be a resized copy of the image that was annotated.
        picture = identify(content := file.read())
        size = picture.width, picture.height
        found = [(c, pieces) for c, mask in zip(row.concepts, row.masks, strict=True) for pieces in instances(mask)]
        shapes = [
            {
                "label": concept,
                "points": (ring * size).round(3).tolist(),
                "group_id": number,
                "shape_type": "polygon",
                "flags": {},
            }
            for number, (concept, pieces) in enumerate(found, 1)
            for ring in pieces
        ]
        saved = {
            "version": "5.0.0",
            "flags": {f"no {c}": not seen for c, seen in zip(row.concepts, row.present.tolist(), strict=True)},
            "shapes": shapes,
            "imagePath": name.name,
            "imageData": None,
            "imageWidth": size[0],
            "imageHeight": size[1],
        }
        write_file(folder / name, content)
        write_file(folder / name.with_suffix(".json"), json.dumps(saved))
        count += len(found)
    return len(files), count


def write_yolo(
    folder: Path,
    rows: Iterable[Annotation],
    files: Sequence[ImageFile],
    names: Sequence[str],
    categories: Categories,
    domains: Sequence[DomainMaps],
) -> tuple[int, int]:
    """Write `data.yaml` and each split's `images` and `labels`, and count the images and the instances.

    YOLO reads a missing label as background, so an image is left out if others have a map that it lacks.
    """
    numbers = {category: number for number, category in enumerate(distinct(categories))}
    annotated = {
        categories[image.label][concept]
        for maps in domains
        for image, concepts in zip(maps.images, maps.table["concepts"].to_pylist(), strict=True)
        for concept in concepts
    }
    flat = [PurePosixPath(name).name for name in names]
    if len({name.casefold() for name in flat}) < len(flat):
        flat = [name.replace("/", "_") for name in names]
    splits, incomplete, count = set(), [], 0
    for row, file, name in zip(rows, files, _with_distinct_stems(flat), strict=True):
        own = categories[row.image.label]
        if not row.concepts or any(own[concept] in annotated for concept in own.keys() - row.concepts):
            incomplete.append(row.image.key)
            continue
        lines = [
            f"{numbers[own[concept]]} {' '.join(f'{value:.5f}' for value in np.ravel(pieces[0]))}\n"
            for concept, mask in zip(row.concepts, row.masks, strict=True)
            for pieces in instances(mask)
        ]
        splits.add(split := row.image.split or "train")
        write_file(folder / split / "images" / name, file.read())
        write_file(folder / split / "labels" / name.with_suffix(".txt"), "".join(lines))
        count += len(lines)
    if not splits:
        raise TideError("No image has maps of all its concepts, and YOLO cannot say so. Export as coco or labelme.")
    warn_skipped("images with concepts that are not annotated", incomplete)
    paths = {split: f"{split}/images" for split in sorted(splits)}
    if "train" in paths:
        # Ultralytics insists on a validation split, and the test split must not choose a checkpoint.
        paths.setdefault("val", paths["train"])
    titles = full_names([(category.supercategory, category.name) for category in numbers])
    write_file(folder / "data.yaml", yaml.safe_dump(paths | {"names": dict(enumerate(titles))}, sort_keys=False))
    return len(files) - len(incomplete), count


def _with_distinct_stems(names: Iterable[str]) -> Iterable[PurePosixPath]:
    """A label file is named after its image's stem, so `a.png` after `a.jpg` becomes `a_.png`."""
    taken = set()
    for name in map(PurePosixPath, names):
        while (stem := str(name.with_suffix("")).casefold()) in taken:
            name = name.with_stem(f"{name.stem}_")
        taken.add(stem)
        yield name
