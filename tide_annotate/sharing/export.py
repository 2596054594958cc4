"""`export`: write a set's maps as COCO, at each image's own size."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from tide_schema.errors import TideError
from tide_schema.format import AnnotationSet, DomainMaps, open_set
from tide_schema.runtime import as_list, progress, writing

Json = dict[str, Any]
Categories = dict[str, dict[str, int]]
"""Each concept's category id, by class and concept."""

_START = b'{"info":{"description":"tide-annotate export"'
_END = b',"checksum":"%s"}\n'
_END_BYTES = len(_END % (b"0" * 64))


@dataclass(frozen=True)
class Exported:
    """A written export."""

    path: Path
    images: int
    annotations: int
    categories: int

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return (
            f"Wrote {self.path}: {self.images:,} images, {self.annotations:,} masks and {self.categories:,} categories."
        )


def export(
    annotations: str | Path | AnnotationSet,
    *,
    format: str = "coco",
    out: str | Path | None = None,
    domain: str | Sequence[str] = (),
) -> Exported:
    """Write the maps of all domains, or of those named, to one COCO file. It needs no image.

    A category is a concept, and its supercategory the class. Each visible concept is an RLE annotation. An image
    lists the other concepts of its class in `neg_category_ids` if they are not visible, and else in
    `not_annotated_category_ids`. Only an earlier export that is unchanged is ever replaced.
    """
    if format.lower() != "coco":
        raise TideError(f"There is no export format {format!r}. The one format is coco.")
    found = open_set(annotations)
    names = as_list(domain)
    chosen = {found.domain_entry(name).name for name in names} or set(found.domains)
    if not chosen:
        raise TideError(f"{found.ref} holds exemplars and no maps. Build its maps first.")
    manifest, repo = found.manifest, found.ref.rpartition("/")[2].partition("@")[0]
    path = Path(out or f"{found.folder.resolve() if found.folder else f'{repo}-{manifest.version}'}.coco.json")
    _check_replaceable(path)

    domains = [found.domain(name) for name in found.domains if name in chosen]
    pairs = [(entry.name, concept) for entry in found.classes for concept in entry.concepts]
    categories: Categories = {entry.name: {} for entry in found.classes}
    for number, (label, concept) in enumerate(pairs, 1):
        categories[label][concept] = number
    head = {
        "info": {"description": "tide-annotate export", "dataset": manifest.dataset.name}
        | manifest.model_dump(include={"version", "content_id", "license"}),
        "categories": [{"id": categories[c][name], "name": name, "supercategory": c} for c, name in pairs],
    }
    _write(path, head, {"images": _images(domains, categories), "annotations": _annotations(domains, categories)})
    visible = sum(maps.visible for maps in domains)
    return Exported(path, sum(map(len, domains)), visible, len(pairs))


def _images(domains: list[DomainMaps], categories: Categories) -> Iterator[Json]:
    rows = (
        row
        for maps in domains
        for row in zip(maps.images, maps.table["concepts"].to_pylist(), maps.table["present"].to_pylist(), strict=True)
    )
    for number, (image, concepts, present) in enumerate(rows, 1):
        ids, record = categories[image.label], asdict(image)
        yield {
            "id": number,
            "file_name": record.pop("key"),
            **record,
            "neg_category_ids": [ids[name] for name, seen in zip(concepts, present, strict=True) if not seen],
            "not_annotated_category_ids": [ids[name] for name in ids if name not in concepts],
        }


def _annotations(domains: list[DomainMaps], categories: Categories) -> Iterator[Json]:
    count = 0
    with progress("Exporting", sum(map(len, domains))) as advance:
        for number, row in enumerate((row for maps in domains for row in maps), 1):
            for concept, mask, confidence in zip(row.concepts, row.masks, row.confidence.tolist(), strict=True):
                if mask.any():
                    count += 1
                    runs = stretched_runs(mask, row.image.width, row.image.height)
                    yield {
                        "id": count,
                        "image_id": number,
                        "category_id": categories[row.image.label][concept],
                        "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
                        "area": int(rle.area(runs)),
                        "bbox": rle.toBbox(runs).tolist(),
                        "iscrowd": 0,
                        "confidence": round(confidence, 6),
                    }
            advance(1)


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


def _check_replaceable(path: Path) -> None:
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
        _check_replaceable(path)
