"""Chooses what goes on the contact sheets. Images are taken in the order of their keys' hashes, so the
choice knows nothing of the maps' quality and is the same after a rebuild."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from tide_annotate.review.drawing import Cell, Row, draw_sheet
from tide_annotate.review.tiles import Colour, Entry, Loader, ShownExemplar
from tide_schema.format import AnnotationSet, ConceptList
from tide_schema.runtime import progress

ROWS = 10
IMAGES_A_ROW = 8
EXEMPLARS_A_ROW = 2

T = TypeVar("T")
Plan = list[tuple[ConceptList, Sequence[ShownExemplar | Entry | None]]]
"""One sheet's rows, before any pixel is read."""


def _chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _padded(items: Sequence[T], size: int) -> list[T | None]:
    return [*items[:size], *[None] * (size - len(items))]


def _series(stem: str, title: str, pages: Sequence[Plan]) -> Iterator[tuple[str, str, Plan]]:
    for number, page in enumerate(pages, 1):
        name = f"{stem}.png" if number == 1 else f"{stem}-{number}.png"
        yield name, title if len(pages) == 1 else f"{title} (page {number} of {len(pages)})", page


def plan_sheets(
    annotation_set: AnnotationSet, exemplars: Sequence[ShownExemplar], entries: Sequence[Entry]
) -> list[tuple[str, str, Plan]]:
    """Each sheet's file name, title and rows. The overview is first."""
    images = defaultdict[tuple[str, str], list[Entry]](list)
    # An exemplar's own maps would flatter the matcher, so it is taken last.
    known = {each.exemplar.key for each in exemplars}
    for entry in sorted(entries, key=lambda e: (e.key in known, hashlib.sha256(e.key.encode()).digest())):
        images[entry.domain, entry.label.name].append(entry)
    marked = defaultdict[str, list[ShownExemplar]](list)
    for each in exemplars:
        marked[each.label.name].append(each)

    def pages(domains: Sequence[str]) -> list[Plan]:
        rows: Plan = []
        for label in annotation_set.classes:
            share = IMAGES_A_ROW // len(domains)
            cells = [cell for domain in domains for cell in _padded(images[domain, label.name], share)]
            guides = sorted(marked[label.name], key=lambda each: each.exemplar.domain not in (*domains, None))
            if any(cells):
                rows.append((label, [*_padded(guides, EXEMPLARS_A_ROW if exemplars else 0), *cells]))
        return [list(page) for page in _chunks(rows, ROWS)]

    name = annotation_set.manifest.dataset.name
    rows: Plan = [
        (label, cells)
        for label in annotation_set.classes
        for cells in _chunks(marked[label.name], EXEMPLARS_A_ROW + IMAGES_A_ROW)
    ]
    exemplar_pages = [list(page) for page in _chunks(rows, ROWS)]
    if not entries:
        return list(_series("contact-sheet", f"{name}: exemplars", exemplar_pages))
    overview = [page for domains in _chunks(annotation_set.domains, IMAGES_A_ROW) for page in pages(domains)]
    sheets = [
        *_series("contact-sheet", name, overview),
        *_series("exemplars", f"{name}: exemplars", exemplar_pages),
    ]
    for domain in annotation_set.manifest.domains:
        stem = f"domain-{PurePosixPath(domain.folder).name}"
        sheets += _series(stem, f"{name}: {domain.name}", pages([domain.name]))
    return sheets


def _cell(item: ShownExemplar | Entry, loaders: dict[str, Loader]) -> Cell:
    if isinstance(item, Entry):
        caption = f"{item.domain} · {PurePosixPath(item.key).name}"
        return Cell(item.tile(loaders[item.key]), item.present, caption, item.score)
    exemplar = item.exemplar
    caption = f"{exemplar.domain or exemplar.source} · {PurePosixPath(exemplar.key).name}"
    return Cell(item.tile(), item.present, caption, framed=True)


def write_sheets(
    folder: Path, sheets: Sequence[tuple[str, str, Plan]], loaders: dict[str, Loader], colours: dict[str, Colour]
) -> None:
    """Draws the planned sheets into `folder`. `loaders` has each entry's picture, by key."""
    with progress("Contact sheets", len(sheets)) as advance:
        for name, title, plan in sheets:
            rows = [
                Row(
                    label,
                    [colours[c] for c in label.concepts],
                    [_cell(item, loaders) if item else None for item in items],
                )
                for label, items in plan
            ]
            draw_sheet(folder / name, title, rows)
            advance(1)
