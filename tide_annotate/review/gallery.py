"""Writes the gallery: one HTML file that needs nothing else.

A small index comes first, so that the page works while the rest is read. It has one item for each exemplar
and then each image: [key, domain, class, states, values, score, about]. `states` and `values` follow the
class's concepts. A state is 0 for unknown, 1 for not visible and 2 for visible; a value is an image's
confidence or an exemplar's kind of mark. Only exemplars have an `about`.

The items' [WebP thumbnail, deflated mask bits] follow in blocks, both in base64.
"""

import base64
import hashlib
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from tide_annotate.review.folder import SIGNATURE
from tide_annotate.review.tiles import TINT, Entry, Loader, ShownExemplar, Tile, concept_colours
from tide_schema.format import AnnotationSet
from tide_schema.runtime import map_ahead, progress

BLOCK_SIZE = 32
_EXEMPLAR_SIDE = 448
_STATES = {None: 0, False: 1, True: 2}


def thumbnail_side(images: int) -> int:
    """Thumbnails shrink as a set grows, to keep the file's size in bounds."""
    return 512 if images <= 600 else 256 if images <= 2_000 else 176 if images <= 15_000 else 128


def _encode(tiles: list[tuple[Tile, int]]) -> list[list[str]]:
    block = []
    for tile, side in tiles:
        picture, thumbnail = io.BytesIO(), tile.load(side)
        thumbnail.thumbnail((side, side), Image.Resampling.BILINEAR)
        thumbnail.save(picture, "WEBP", quality=60, method=1)
        masks = zlib.compress(np.packbits(tile.masks).tobytes())
        block.append([base64.b64encode(part).decode() for part in (picture.getvalue(), masks)])
    return block


def _blocks(tiles: Iterator[tuple[Tile, int]], advance: Callable[[int], None]) -> Iterator[list[list[str]]]:
    batches = iter(lambda: list(islice(tiles, BLOCK_SIZE)), [])
    for block in map_ahead(_encode, batches, ahead=8):
        advance(len(block))
        yield block


def _about(marked: ShownExemplar) -> str:
    exemplar = marked.exemplar
    makers = ", ".join(sorted({mark.made_by for mark in exemplar.marks.values()}))
    facts = [
        "picture not found" if marked.picture is None else None,
        {"dataset": None, "generated": "generated", "own": "own picture"}[exemplar.source],
        f"marks: {makers or ('only absences' if exemplar.absent else 'none')}",
        exemplar.prompt,
    ]
    return " · ".join(filter(None, facts))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _index(annotation_set: AnnotationSet, exemplars: Sequence[ShownExemplar], entries: Sequence[Entry]) -> dict:
    classes = annotation_set.classes
    labels = {label.name: number for number, label in enumerate(classes)}
    # An exemplar can come from a domain that the set does not annotate.
    names = [*annotation_set.domains, *filter(None, (marked.exemplar.domain for marked in exemplars))]
    domains: dict[str | None, int] = {name: number for number, name in enumerate(dict.fromkeys(names))}
    items: list[list[Any]] = []
    for marked in exemplars:
        exemplar = marked.exemplar
        marks = [exemplar.marks.get(concept) for concept in marked.label.concepts]
        states, kinds = (
            [_STATES[present] for present in marked.present],
            [mark and mark.kind for mark in marks],
        )
        place = [exemplar.key, domains.get(exemplar.domain), labels[exemplar.label]]
        items.append([*place, states, kinds, None, _about(marked)])
    for entry in entries:
        states = [_STATES[present] for present in entry.present]
        place = [entry.key, domains[entry.domain], labels[entry.label.name]]
        items.append([*place, states, [_rounded(value) for value in entry.confidence], _rounded(entry.score)])
    return {
        "domains": list(domains),
        "classes": [{"name": label.name, "concepts": label.concepts, "family": label.family} for label in classes],
        "colours": list(concept_colours(classes).items()),
        "borrowed": [
            [domains[domain.name], labels[label], concepts]
            for domain in annotation_set.manifest.domains
            for label, concepts in domain.borrowed.items()
        ],
        "tint": TINT,
        "mapSize": annotation_set.manifest.map_size,
        "blockSize": BLOCK_SIZE,
        "exemplars": len(exemplars),
        "items": items,
    }


def _notes(annotation_set: AnnotationSet, shown: int) -> list[str]:
    manifest = annotation_set.manifest
    total = sum(domain.images for domain in manifest.domains)
    notes = []
    if not shown:
        notes.append("This set has no maps yet, so only its exemplars are shown.")
    elif shown < total:
        notes.append(f"Only the least confident of each class and domain are here: {shown:,} of {total:,} images.")
    if borrowers := [domain.name for domain in manifest.domains if domain.borrowed]:
        notes.append(f"Some maps in {', '.join(borrowers)} were drawn from another domain's marks.")
    if manifest.skipped:
        notes.append(f"Unreadable files left out of the set: {len(manifest.skipped):,}. manifest.json lists them.")
    return notes


def _text(*names: str) -> str:
    return "\n".join((files(__package__) / name).read_text("utf-8") for name in names)


def write_gallery(
    path: Path,
    annotation_set: AnnotationSet,
    exemplars: Sequence[ShownExemplar],
    entries: Sequence[Entry],
    loaders: dict[str, Loader],
    command: str,
) -> None:
    """Streams the page to `path`. `loaders` has each entry's picture, by key. `command` corrects the set."""
    template, style, script = _text("page.html"), _text("common.css", "page.css"), _text("common.js", "page.js")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    manifest, side = annotation_set.manifest, thumbnail_side(len(entries))
    tiles = chain(
        ((marked.tile(), _EXEMPLAR_SIDE) for marked in exemplars),
        ((entry.tile(loaders[entry.key]), side) for entry in entries),
    )
    with (
        progress("Gallery", len(exemplars) + len(entries)) as advance,
        path.open("wb") as file,
    ):
        page = environment.from_string(template).stream(
            signature=SIGNATURE,
            title=manifest.dataset.name,
            summary=f"set {manifest.version or manifest.content_id[:12]}",
            notes=_notes(annotation_set, len(entries)),
            command=command,
            style=style,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            index=_index(annotation_set, exemplars, entries),
            blocks=_blocks(tiles, advance),
        )
        page.dump(file, "utf-8")
