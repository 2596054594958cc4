"""`export`: write a set's maps for other tools, at each image's own size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.sharing.categories import distinct, one_for_each_concept, users_categories
from tide_annotate.sharing.coco import check_replaceable, write_coco
from tide_annotate.sharing.folders import write_labelme, write_yolo
from tide_schema.errors import TideError
from tide_schema.format import Annotation, AnnotationSet, DomainMaps, ImageRecord, open_set
from tide_schema.images import ImageFile, dataset_of, find_images
from tide_schema.runtime import as_list, progress, remembered_images, replacing

FORMATS = ("coco", "labelme", "yolo")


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
    rle: bool = False,
    out: str | Path | None = None,
    domain: str | Sequence[str] = (),
    data: str | Path | None = None,
) -> Exported:
    """Write the maps of all domains, or of those named.

    format: `coco` is one file, and `labelme` and `yolo` are folders with copies of the images. Each holds a polygon
        for each instance of a part, under the user's own file names.
    rle: give COCO one RLE mask for each visible concept instead, under the set's keys.
    out: only an earlier COCO export that is unchanged is ever replaced.
    data: the dataset's images, if this machine did not build the set.
    """
    if (format := format.lower()) not in FORMATS:
        raise TideError(f"There is no export format {format!r}. The formats are {', '.join(FORMATS)}.")
    if rle and format != "coco":
        raise TideError(f"--rle is for --format coco, since {format} holds only polygons.")
    found = open_set(annotations)
    chosen = {found.domain_entry(name).name for name in as_list(domain)} or set(found.domains)
    if not chosen:
        raise TideError(f"{found.ref} holds exemplars and no maps. Build its maps first.")
    repo = found.ref.rpartition("/")[2].partition("@")[0]
    stem = found.folder.resolve() if found.folder else f"{repo}-{found.manifest.version}"
    path = Path(out or (f"{stem}.coco.json" if format == "coco" else f"{stem}-{format}"))
    (check_replaceable if format == "coco" else _check_empty)(path)

    domains = [found.domain(name) for name in found.domains if name in chosen]
    records = [image for maps in domains for image in maps.images]
    categories = one_for_each_concept(found.classes) if rle else users_categories(found)
    files, names = list[ImageFile](), [record.key for record in records]
    # COCO holds no image, so it does without the user's spelling of the names if the images are not on this machine.
    if format != "coco" or (not rle and (data or remembered_images(found.manifest.content_id))):
        files, names = _users_files(found, records, data)
    if format == "coco":
        counts = len(records), write_coco(path, found.manifest, domains, _rows(domains), names, categories, not rle)
    else:
        with replacing(path, []) as folder:
            if format == "labelme":
                counts = write_labelme(folder, _rows(domains), files, names)
            else:
                counts = write_yolo(folder, _rows(domains), files, names, categories, domains)
            _check_empty(path)
    return Exported(path, *counts, len(distinct(categories)))


def _rows(domains: list[DomainMaps]) -> Iterator[Annotation]:
    with progress("Exporting", sum(map(len, domains))) as advance:
        for row in (row for maps in domains for row in maps):
            yield row
            advance(1)


def _users_files(
    annotations: AnnotationSet, records: list[ImageRecord], data: str | Path | None
) -> tuple[list[ImageFile], list[str]]:
    """Each record's file, and its path in the dataset's folder as the user spells it."""
    files, root = find_images(annotations, records, data), dataset_of(annotations, data).folder
    return files, [
        file.origin.relative_to(root).as_posix()
        if root and isinstance(file.origin, Path) and file.origin.is_relative_to(root)
        else file.key
        for file in files
    ]


def _check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir())):
        raise TideError(f"{folder} exists and may hold corrections, so it is left as it is. Name another with --out.")
