"""`score`: compare a set's maps with marks that are taken as the truth."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_annotate.marks.shapes import MarkedPicture, Shape, full_names, warn_skipped
from tide_annotate.scoring.measures import Outcome, Score, compare, summarise
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, Exemplar, open_set
from tide_schema.images import Finder, ImageFile, Listing, dataset_of
from tide_schema.images.pictures import same_picture
from tide_schema.names import fold, lookup
from tide_schema.runtime import as_list, log


def score(
    annotations: str | Path | AnnotationSet, *, truth: str | Path | Sequence[str | Path], data: str | Path | None = None
) -> Score:
    """Score a set on the images that `truth` lists, less the set's exemplars.

    truth: COCO or LabelMe files, or folders of them. A part that they do not mark on an image is not visible there.
    data: the dataset's images, if this machine did not build the set and they do not lie with the truth.
    """
    return summarise(outcomes(annotations, truth=truth, data=data))


def outcomes(
    annotations: str | Path | AnnotationSet, *, truth: str | Path | Sequence[str | Path], data: str | Path | None = None
) -> list[Outcome]:
    """What `score` summarises: one outcome for each part in each image."""
    found = open_set(annotations)
    if not found.domains:
        raise TideError(f"{found.ref} holds exemplars and no maps. Build its maps first.")
    pairs = _scored_rows(found, _read_truth(found, [*map(Path, as_list(truth))], data))
    lists = {entry.name: entry for entry in found.classes}
    owners = {label: entry.family or label for label, entry in lists.items()}
    # A part that the truth marks and the set lacks is scored too, as one that is never found.
    parts = {(owners[label], fold(name)): name for label, true, *_ in pairs for name in true.marks}
    parts |= {(owners[label], fold(name)): name for label, entry in lists.items() for name in entry.concepts}
    titles = dict(zip(parts, full_names([(owner, name) for (owner, _), name in parts.items()]), strict=True))
    results, unannotated = [], set()
    for label, true, domain, number in pairs:
        row = found.domain(domain)[number]
        for name in (*true.marks, *true.absent):
            if title := titles.get((owners[label], fold(name))):
                if concept := lookup(name, row.concepts):
                    mask = row.masks[row.concepts.index(concept)]
                elif name in true.marks:
                    mask = np.zeros(row.masks.shape[1:], bool)
                    unannotated.add(title)
                else:
                    continue
                results.append(compare(row.image, title, mask, true.marks.get(name)))
    if unannotated:
        log.warning(f"The set lacks maps of these true parts, which count as missed:{listed(sorted(unannotated))}")
    if not results:
        raise TideError("Nothing can be scored: the truth marks no image of the set but its exemplars.")
    return results


def _read_truth(annotations: AnnotationSet, paths: list[Path], data: str | Path | None) -> list[Exemplar]:
    """The truth's pictures, on each of which every part that could have been marked and is not is absent."""
    problems: list[str] = []
    pictures = read_marks(paths, problems, blank=True)
    names = frozenset(shape.concept for picture in pictures for shape in picture.shapes)
    denied = {name: Shape(name, None, "absent") for name in names.union(*{p.vocabulary or () for p in pictures})}
    pictures = [
        replace(p, optional=True, shapes=[*p.shapes, *map(denied.__getitem__, sorted(_vocabulary(p, names)))])
        for p in pictures
    ]
    truths = []
    if not problems:
        listing = _images(annotations, pictures, data)
        families: dict[str, list[str]] = {}
        for entry in annotations.classes:
            if entry.family:
                families.setdefault(entry.family, []).append(entry.name)
        if [*map(len, families.values())] == [len(annotations.classes)]:
            families["*"] = listing.classes
        resolver = MarkResolver(listing, Finder(listing.files), {}, problems, families)
        truths = resolver.exemplars(pictures, keep_pictures=False)
    if problems:
        raise TideError(f"The truth needs fixing:{listed(list(dict.fromkeys(problems)))}")
    return truths


def _vocabulary(picture: MarkedPicture, everywhere: frozenset[str]) -> frozenset[str]:
    return everywhere if picture.vocabulary is None else picture.vocabulary


def _images(annotations: AnnotationSet, pictures: list[MarkedPicture], data: str | Path | None) -> Listing:
    """The set's dataset or, if this machine does not know it, those of its images that lie with the truth."""
    try:
        return dataset_of(annotations, data)
    except TideError:
        paths = [picture.picture for picture in pictures if isinstance(picture.picture, Path)]
        at_hand = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in paths}
        records = [image for domain in annotations.domains for image in annotations.domain(domain).images]
        files = [
            ImageFile(r.key, r.domain, r.label, r.split, at_hand[r.sha256]) for r in records if r.sha256 in at_hand
        ]
        if data or not files:
            raise
        return Listing(annotations.manifest.dataset, files)


def _scored_rows(annotations: AnnotationSet, truths: list[Exemplar]) -> list[tuple[str, Exemplar, str, int]]:
    """The class, truth, domain and row of each image that is in the set and is no exemplar."""
    exemplars = {exemplar.sha256 for exemplar in annotations.exemplars}
    rows = {
        name: (image, number)
        for domain in annotations.domains
        for number, image in enumerate(annotations.domain(domain).images)
        for name in (image.key, image.sha256)
    }
    pairs, missing = [], []
    for true in truths:
        candidates = (rows[name] for name in (true.key, true.sha256) if name in rows)
        image, number = next((r for r in candidates if same_picture(r[0].fingerprint, true.fingerprint)), (None, 0))
        if image is None:
            missing += [] if true.sha256 in exemplars else [true.key]
        elif image.sha256 not in exemplars:
            pairs.append((image.label, true, image.domain, number))
    warn_skipped("images of the truth that the set lacks", missing)
    return pairs
