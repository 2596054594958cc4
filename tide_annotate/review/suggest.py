"""`suggest`: choose the images that are worth marking, and copy them out for LabelMe."""

import io
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from tide_annotate.building.survey import chosen_domains
from tide_annotate.building.workers import Workers
from tide_annotate.review.commands import build_arguments, build_words
from tide_annotate.vocabulary.families import first_classes
from tide_schema.errors import TideError, listed
from tide_schema.format import FORMAT_NAME, AnnotationSet, json_id, layout, open_set
from tide_schema.images import SUFFIXES, ImageFile, Listing, UnreadableImage, dataset_of, find_images, list_images
from tide_schema.runtime import as_list, map_ahead, progress

_POOL = 16
"""How many images are compared for each one that is chosen."""


@dataclass(frozen=True)
class Suggested:
    """The copies in `folder`, and the command that builds from their marks."""

    folder: Path
    images: list[Path]
    command: str

    def __str__(self) -> str:
        return (
            f"Copied {len(self.images):,} images to {self.folder}. Mark their parts, labelled by name:\n"
            f"  labelme {shlex.quote(str(self.folder))}\nThen: {self.command}"
        )


def suggest(
    dataset: str | Path,
    *,
    out: str | Path,
    data: str | Path | None = None,
    domain: str | Sequence[str] = (),
    count: int = 3,
    device: str | None = None,
) -> Suggested:
    """Copy `count` images of each class and domain into `out`, keeping whatever is there.

    For a dataset they are typical and varied; for a set, the unmarked images that it annotated least confidently.
    A set's family counts as one class.
    Images of a test split are never chosen.
    """
    if count < 1:
        raise TideError("--count must be at least 1.")
    annotations, folder = _as_set(dataset), Path(out)
    listing = dataset_of(annotations, data) if annotations else list_images(dataset, data)
    check_outside(listing, folder)
    domains = chosen_domains(listing, as_list(domain))
    files = _worst(annotations, domains, count, data) if annotations else _typical(listing, domains, count, device)

    copies = {copy_path(folder, file.key, content): content for file in files if (content := file.read())}
    if taken := [str(path) for path, content in copies.items() if path.exists() and path.read_bytes() != content]:
        raise TideError(f"Other pictures already have these names. Choose another --out:{listed(taken)}")
    for path, content in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    words = build_words(build_arguments(listing, annotations, domains, folder))
    return Suggested(folder, list(copies), shlex.join(["tide-annotate", *words]))


def check_outside(listing: Listing, folder: Path) -> None:
    """Refuse a folder for copies of the dataset's images if it is inside the dataset."""
    if listing.folder and folder.resolve().is_relative_to(listing.folder.resolve()):
        raise TideError(
            f"{folder} is inside the dataset, where the copies would be read as a class. Choose another --out."
        )


def _as_set(dataset: str | Path) -> AnnotationSet | None:
    path = Path(dataset)
    if path.is_dir():
        manifest = path / layout.MANIFEST
        return open_set(path) if manifest.is_file() and FORMAT_NAME.encode() in manifest.read_bytes() else None
    try:
        return open_set(dataset) if "/" in str(dataset) else None
    except TideError:
        if "@" in str(dataset):
            raise
        return None


def _worst(annotations: AnnotationSet, domains: list[str], count: int, data: str | Path | None) -> list[ImageFile]:
    marked, ranked = {exemplar.sha256 for exemplar in annotations.exemplars}, defaultdict(list)
    first = first_classes({entry.name: entry for entry in annotations.classes})
    for name in (name for name in annotations.domains if name in domains):
        maps = annotations.domain(name)
        for record, confidence in zip(maps.images, maps.table["confidence"].to_pylist(), strict=True):
            if record.sha256 not in marked and record.split != "test":
                ranked[name, first[record.label]].append(
                    (sum(confidence) / max(len(confidence), 1), record.key, record)
                )
    records = [record for group in ranked.values() for *_, record in sorted(group)[:count]]
    return find_images(annotations, records, data)


def _typical(listing: Listing, domains: list[str], count: int, device: str | None) -> list[ImageFile]:
    from tide_annotate.transfer.backbone import BackboneFeatures

    features = BackboneFeatures(Workers().device(device), patches=(64, 64), layers=(12,))
    groups, chosen = defaultdict(list), []
    for file in listing.files:
        if file.domain in domains and file.split != "test":
            groups[file.domain, file.label].append(file)
    with progress("Comparing images", len(groups)) as advance:
        for (_, label), group in groups.items():
            shuffled = sorted(group, key=lambda file: json_id(file.key))
            if pool := list(islice(filter(None, map_ahead(_thumbnail, shuffled, ahead=4)), _POOL * count)):
                views = features.describe([picture for _, picture in pool], label)
                vectors = np.stack([view.grid.mean((0, 1)).cpu().numpy() for view in views])
                chosen += [pool[index][0] for index in representatives(vectors, count)]
            advance(1)
    return chosen


def representatives(vectors: np.ndarray, count: int) -> list[int]:
    """Rows of (image, channel) `vectors`, each in turn the one that leaves all rows nearest to a chosen one."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    likeness, nearest = unit @ unit.T, np.full(len(unit), -1.0)
    chosen: list[int] = []
    for _ in range(min(count, len(unit))):
        totals = np.maximum(likeness, nearest).sum(axis=1)
        totals[chosen] = -np.inf
        chosen.append(int(totals.argmax()))
        nearest = np.maximum(nearest, likeness[chosen[-1]])
    return chosen


def _thumbnail(file: ImageFile) -> tuple[ImageFile, Image.Image] | None:
    try:
        picture = file.load(at_least=224)
    except UnreadableImage:
        return None
    picture.thumbnail((448, 448))
    return file, picture


def copy_path(folder: Path, key: str, content: bytes) -> Path:
    """Where a copy goes. LabelMe lists only files with a picture's suffix, which a Hub row may lack."""
    path = folder / key
    if not path.resolve().is_relative_to(folder.resolve()):
        raise TideError(f"The image {key!r} would be copied outside {folder}.")
    if path.suffix.lower() in SUFFIXES:
        return path
    return path.with_name(f"{path.name}.{Image.open(io.BytesIO(content)).format}".lower())
