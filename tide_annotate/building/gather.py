"""Collect the exemplars that need no model: an earlier set's or the bundled ones, and the user's on top."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from tide_annotate.bundled import FOLDER, PACS_MARKS
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import dataset_exemplar
from tide_annotate.marks.shapes import draw_mark
from tide_annotate.vocabulary.choose import SAMPLE_MARKS
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Mark, Stage
from tide_schema.images import Finder, ImageFile, Listing, Wanted, dataset_of, sample
from tide_schema.names import lookup
from tide_schema.runtime import log

_SAMPLE_EXEMPLARS = 2


def has_bundled_marks(listing: Listing) -> bool:
    """Whether marks on the dataset's own images ship with the package."""
    return listing.info.kind == "builtin" and listing.info.name in ("pacs", "sample")


def bundled_exemplars(listing: Listing, finder: Finder, problems: list[str]) -> tuple[list[Exemplar], list[Stage]]:
    """The bundled marks whose images this copy of the dataset has, and their source."""
    if not has_bundled_marks(listing):
        return [], []
    stage, path = SAMPLE_MARKS if listing.info.name == "sample" else PACS_MARKS, FOLDER / "pacs" / "marks.json"
    made_by, exemplars = stage.made_by or "", []
    if listing.info.name == "sample":
        for file in listing.files:
            for index in range(_SAMPLE_EXEMPLARS):
                if file.key == sample.key(file.domain, file.label, index):
                    truth = sample.draw(file.domain, file.label, index)[1]
                    marks = {concept: Mark(mask, "mask", made_by) for concept, mask in truth.items()}
                    exemplars.append(replace(dataset_exemplar(file), marks=marks))
        return exemplars, [stage]

    pictures = read_marks([path], problems)
    for picture in pictures:
        for file in finder.find(Wanted(picture.name, picture.sha256 or "", picture.fingerprint or ""))[:1]:
            exemplar, by_concept = dataset_exemplar(file), attrgetter("concept")
            size = picture.size or (exemplar.width, exemplar.height)
            concepts = groupby(sorted(picture.shapes, key=by_concept), by_concept)
            marks = {c: mark for c, shapes in concepts if (mark := draw_mark(list(shapes), size, made_by))}
            exemplars.append(replace(exemplar, marks=marks))
    if missing := len(pictures) - len(exemplars):
        log.warning(f"{missing} of the {len(pictures)} images with bundled marks are not in this copy of the dataset.")
    return exemplars, [stage]


def earlier_exemplars(
    earlier: AnnotationSet, labels: Mapping[str, str], finder: Finder
) -> tuple[list[Exemplar], list[Stage]]:
    """An earlier set's exemplars with their pictures, and their sources. `labels` gives its classes' names here."""
    exemplars, missing = [], []
    elsewhere: Finder | None = None
    for exemplar in earlier.exemplars:
        if (label := labels.get(exemplar.label)) is None:
            continue
        if exemplar.source == "dataset" and not finder.find(exemplar):
            elsewhere = elsewhere or Finder(_original_files(earlier))
            exemplar = replace(exemplar, picture=next((file.read() for file in elsewhere.find(exemplar)), None))
        if exemplar.source != "generated" and (here := finder.find(exemplar)):
            exemplar = replace(dataset_exemplar(here[0]), marks=exemplar.marks, absent=exemplar.absent)
        if exemplar.picture is None:
            missing.append(exemplar.key)
        exemplars.append(replace(exemplar, label=label))
    if missing:
        raise TideError(
            f"{earlier.ref} only refers to the pictures of {len(missing)} exemplars, and they are not on this machine. "
            f"Add them to the dataset, or use --marks instead:{listed(missing)}"
        )
    reused = Stage(name="earlier-set", revision=earlier.manifest.content_id)
    return exemplars, [*(s for s in earlier.manifest.provenance.exemplars if s.name != reused.name), reused]


def _original_files(earlier: AnnotationSet) -> list[ImageFile]:
    try:
        return dataset_of(earlier).files
    except TideError:
        return []


def merged(exemplars: Iterable[Exemplar], lists: Mapping[str, ConceptList]) -> list[Exemplar]:
    """One exemplar a picture, in a fixed order, with its marks of listed concepts; the later mark wins."""
    found: dict[tuple[str, str, str], Exemplar] = {}
    for exemplar in exemplars:
        concepts = lists[exemplar.label].concepts if exemplar.label in lists else []
        identity = (exemplar.label, exemplar.domain or "", exemplar.sha256)
        said = _said(found[identity], concepts) if identity in found else {}
        said |= _said(exemplar, concepts)
        marks = {concept: mark for concept in concepts if (mark := said.get(concept))}
        absent = tuple(concept for concept in concepts if concept in said and concept not in marks)
        found[identity] = replace(exemplar, marks=marks, absent=absent)
    return [exemplar for _, exemplar in sorted(found.items()) if exemplar.marks or exemplar.absent]


def _said(exemplar: Exemplar, concepts: list[str]) -> dict[str | None, Mark | None]:
    """By concept as `concepts` spells it, an exemplar's mark, or None if it is marked as absent."""
    return {lookup(name, concepts): exemplar.marks.get(name) for name in (*exemplar.absent, *exemplar.marks)}
