"""`tide-annotate show`: a gallery and contact sheets, for judging a set by eye."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.review.commands import mark_command
from tide_annotate.review.folder import replacing_review
from tide_annotate.review.gallery import write_gallery
from tide_annotate.review.sheets import plan_sheets, write_sheets
from tide_annotate.review.tiles import Entry, Loader, ShownExemplar, concept_colours, read_entries
from tide_schema import AnnotationSet, open_set
from tide_schema.errors import TideError
from tide_schema.format import layout
from tide_schema.images import exemplar_pictures, find_images
from tide_schema.runtime import log, remembered_images

MOST_IMAGES = 100_000
"""The most images on one page."""


@dataclass(frozen=True)
class Shown:
    """What `show` wrote. `sheets` starts with the overview; the counts are those of the page."""

    folder: Path
    page: Path
    sheets: list[Path]
    images: int
    exemplars: int

    def __str__(self) -> str:
        more = f" (and {len(self.sheets) - 1} more beside it)" if self.sheets[1:] else ""
        return (
            f"Gallery of {self.images:,} images and {self.exemplars:,} exemplars: {self.page.as_uri()}\n"
            f"Contact sheet: {self.sheets[0]}{more}"
        )


def _folder(annotation_set: AnnotationSet, data: str | Path | None, out: str | Path | None) -> Path:
    home = annotation_set.folder and annotation_set.folder.resolve()
    default = f"{home or annotation_set.ref.partition('@')[0].rpartition('/')[2]}-review"
    folder = Path(out or default).resolve()
    for parent in (folder, *folder.parents):
        if (parent / layout.MANIFEST).is_file() and (parent / layout.CONCEPTS).is_file():
            raise TideError(
                f"{folder} is in a set, and a set must hold none of the dataset's images. "
                "Choose another folder with --out."
            )
    for images in [Path(data).resolve()] if data else remembered_images(annotation_set.manifest.content_id):
        if folder.is_relative_to(images):
            raise TideError(
                f"{folder} is in the dataset's folder, where the next build would take the contact sheets "
                "for its images. Choose another folder with --out."
            )
    return folder


def _exemplars(annotation_set: AnnotationSet, data: str | Path | None, has_maps: bool) -> list[ShownExemplar]:
    try:
        pictures = exemplar_pictures(annotation_set, data)
    except TideError as error:
        if has_maps or data:
            raise
        log.warning("Exemplars from the dataset are shown on grey. %s", error)
        pictures = [exemplar.picture for exemplar in annotation_set.exemplars]
    classes = {label.name: label for label in annotation_set.classes}
    return [
        ShownExemplar(exemplar, classes[exemplar.label], picture, annotation_set.manifest.map_size)
        for exemplar, picture in zip(annotation_set.exemplars, pictures, strict=True)
    ]


def _least_confident(entries: list[Entry], limit: int) -> list[Entry]:
    groups = defaultdict[tuple[str, str], list[Entry]](list)
    for entry in entries:
        groups[entry.domain, entry.label.name].append(entry)
    kept = {
        entry.key
        for group in groups.values()
        for entry in heapq.nsmallest(limit, group, key=lambda entry: (entry.score is None, entry.score or 0))
    }
    return [entry for entry in entries if entry.key in kept]


def show(
    annotations: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    limit: int | None = None,
) -> Shown:
    """Write a self-contained HTML gallery and PNG contact sheets of a set's exemplars and maps.

    Args:
        annotations: The set: a folder, `user/repo` or `user/repo@version`.
        data: A copy of the dataset's images. It can be left out on the machine that built the set.
        out: The folder to write to. By default `<set>-review`, beside a local set or in the current folder.
        limit: Keep only this many images of each class and domain on the page, the least confident.
            The contact sheets still choose among all.
    """
    if limit is not None and limit < 1:
        raise TideError(f"--limit is {limit}; give 1 or more, or leave it out to show every image.")
    annotation_set = open_set(annotations)
    folder = _folder(annotation_set, data, out)
    manifest = annotation_set.manifest
    entries = read_entries(annotation_set) if any(domain.maps for domain in manifest.domains) else []
    if not entries and not annotation_set.exemplars:
        raise TideError(f"{annotations} has no maps and no exemplars to show. Build it with --marks.")
    on_page = _least_confident(entries, limit) if limit else entries
    if len(on_page) > MOST_IMAGES:
        fits = max(1, MOST_IMAGES // len({(entry.domain, entry.label.name) for entry in entries}))
        raise TideError(
            f"One page holds at most {MOST_IMAGES:,} images, and this one would have {len(on_page):,}. "
            f"Pass --limit {fits} to keep the least confident of each class and domain."
        )
    exemplars = _exemplars(annotation_set, data, bool(entries))
    sheets = plan_sheets(annotation_set, exemplars, entries)
    on_sheets = [item for *_, plan in sheets for _, items in plan for item in items if isinstance(item, Entry)]
    records = {entry.key: entry.maps.images[entry.row] for entry in (*on_page, *on_sheets)}
    found = find_images(annotation_set, list(records.values()), data) if records else []
    loaders: dict[str, Loader] = {key: file.load for key, file in zip(records, found, strict=True)}
    with replacing_review(folder) as staging:
        write_sheets(staging, sheets, loaders, concept_colours(annotation_set.classes))
        write_gallery(
            staging / "index.html", annotation_set, exemplars, on_page, loaders, mark_command(annotation_set, data)
        )
    return Shown(folder, folder / "index.html", [folder / name for name, *_ in sheets], len(on_page), len(exemplars))
