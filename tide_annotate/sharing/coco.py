"""The export as one COCO file, with an RLE for each visible concept or with polygons for each instance."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from tide_annotate.sharing.categories import Categories, distinct
from tide_annotate.sharing.outlines import area, instances
from tide_schema.errors import TideError
from tide_schema.format import Annotation, DomainMaps, Manifest
from tide_schema.runtime import writing

Json = dict[str, Any]

_START = b'{"info":{"description":"tide-annotate export"'
_END = b',"checksum":"%s"}\n'
_END_BYTES = len(_END % (b"0" * 64))


def write_coco(
    path: Path,
    manifest: Manifest,
    domains: Sequence[DomainMaps],
    rows: Iterable[Annotation],
    names: Sequence[str],
    categories: Categories,
    polygons: bool,
) -> int:
    """Write the `rows` of `domains` under their file `names`, and count the annotations.

    An image lists the concepts of its class that are not visible in `neg_category_ids`, and those that have no map
    in `not_annotated_category_ids`.
    """
    head = {
        "info": {"description": "tide-annotate export", "dataset": manifest.dataset.name}
        | manifest.model_dump(include={"version", "content_id", "license"}),
        "categories": [asdict(category) for category in distinct(categories)],
    }
    ids = count(1)
    annotations = (
        {"id": next(ids), "image_id": number, "category_id": categories[row.image.label][concept].id}
        | outline
        | {"iscrowd": 0, "confidence": round(confidence, 6)}
        for number, row in enumerate(rows, 1)
        for concept, mask, confidence in zip(row.concepts, row.masks, row.confidence.tolist(), strict=True)
        if mask.any()
        for outline in (_polygons if polygons else _runs)(mask, row.image.width, row.image.height)
    )
    _write(path, head, {"images": _images(domains, names, categories), "annotations": annotations})
    return next(ids) - 1


def _images(domains: Sequence[DomainMaps], names: Sequence[str], categories: Categories) -> Iterator[Json]:
    rows = (
        row
        for maps in domains
        for row in zip(maps.images, maps.table["concepts"].to_pylist(), maps.table["present"].to_pylist(), strict=True)
    )
    for number, (name, (image, concepts, present)) in enumerate(zip(names, rows, strict=True), 1):
        own = categories[image.label]
        yield {
            "id": number,
            "file_name": name,
            **{field: value for field, value in asdict(image).items() if field != "key"},
            "neg_category_ids": [own[c].id for c, seen in zip(concepts, present, strict=True) if not seen],
            "not_annotated_category_ids": [own[c].id for c in own if c not in concepts],
        }


def _polygons(mask: np.ndarray, width: int, height: int) -> Iterator[Json]:
    for pieces in instances(mask):
        rings = [(ring * (width, height)).round(3) for ring in pieces]
        corners = np.concatenate(rings)
        yield {
            "segmentation": [ring.ravel().tolist() for ring in rings],
            "area": round(sum(map(area, rings)), 3),
            "bbox": [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).round(3).tolist()],
        }


def _runs(mask: np.ndarray, width: int, height: int) -> Iterator[Json]:
    runs = stretched_runs(mask, width, height)
    yield {
        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
        "area": int(rle.area(runs)),
        "bbox": rle.toBbox(runs).tolist(),
    }


def stretched_runs(mask: np.ndarray, width: int, height: int) -> Json:
    """COCO's RLE of a (side, side) bool mask as Pillow's NEAREST resizes it, without making the large mask."""
    rows, tops = _bands(len(mask), height)
    # COCO's runs go down each column. One cell stands for all the pixels of a column that copy one row of the mask.
    cells = mask[rows].T.copy()[_sources(len(mask), width)].ravel()
    changes = np.flatnonzero(cells[1:] != cells[:-1]) + 1
    column, band = np.divmod(changes, len(rows))
    edges = np.concatenate([[0, 0] if cells[0] else [0], column * height + tops[band], [width * height]])
    return rle.frPyObjects({"size": [height, width], "counts": np.diff(edges).tolist()}, height, width)


@lru_cache(4096)
def _sources(side: int, length: int) -> np.ndarray:
    """(length,) int32: which of `side` pixels each resized pixel copies."""
    ramp = Image.fromarray(np.arange(side, dtype=np.int32)[None])
    return np.asarray(ramp.resize((length, 1), Image.Resampling.NEAREST))[0]


@lru_cache(4096)
def _bands(side: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that are copied at all, and where the copies of each begin."""
    return np.unique(_sources(side, length), return_index=True)


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but an unchanged export."""
    if not os.path.lexists(path):
        return
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            content = _START + file.read() if file.read(len(_START)) == _START else b""
        if content.endswith(_END % hashlib.sha256(memoryview(content)[:-_END_BYTES]).hexdigest().encode()):
            return
    raise TideError(
        f"{path} exists and is not an unchanged export, so it is left as it is. Name another file with --out."
    )


def _write(path: Path, head: Json, lists: dict[str, Iterable[Json]]) -> None:
    """Write the file in flat memory, ending in its own checksum, and only then put it in place."""
    encode = json.JSONEncoder(separators=(",", ":")).encode

    def pieces() -> Iterator[str]:
        yield encode(head)[:-1]
        for name, items in lists.items():
            yield f',\n"{name}":['
            yield from (f"{',' if number else ''}\n{encode(item)}" for number, item in enumerate(items))
            yield "]"

    digest = hashlib.sha256()
    with writing(path) as file:
        for piece in map(str.encode, pieces()):
            digest.update(piece)
            file.write(piece)
        file.write(_END % digest.hexdigest().encode())
        check_replaceable(path)
