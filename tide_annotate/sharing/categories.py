"""Number the concepts for an export, as the user's own COCO marks do where there are some."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.marks.coco import read_categories
from tide_annotate.marks.files import json_files
from tide_annotate.marks.sources import remembered_sources
from tide_schema.format import AnnotationSet, ConceptList
from tide_schema.names import fold


@dataclass(frozen=True)
class Category:
    """A COCO category. Its `supercategory` is a class or a family, or empty if it serves several."""

    id: int
    name: str
    supercategory: str


Categories = dict[str, dict[str, Category]]
"""By class and concept."""


def distinct(categories: Categories) -> list[Category]:
    """Each category once, in the order of the ids."""
    return sorted({c for concepts in categories.values() for c in concepts.values()}, key=lambda c: c.id)


def one_for_each_concept(classes: Sequence[ConceptList]) -> Categories:
    """A category for each concept of each class, numbered from 1."""
    categories: Categories = {entry.name: {} for entry in classes}
    for number, (label, concept) in enumerate(((e.name, concept) for e in classes for concept in e.concepts), 1):
        categories[label][concept] = Category(number, concept, label)
    return categories


def users_categories(annotations: AnnotationSet) -> Categories:
    """The ids and names of the COCO marks that this machine built the set from, and new ids for other concepts.

    The classes of a family share their categories.
    """
    given: dict[tuple[str, str], tuple[int, str]] = {}
    owners = {fold(name) for entry in annotations.classes for name in (entry.name, entry.family) if name}
    used: set[int] = set()
    for number, name, owner in _marked_categories(annotations):
        # Two files may number their categories differently. The first one decides.
        if number not in used:
            given.setdefault((fold(owner) if fold(owner) in owners else "", fold(name)), (number, name))
        used.add(number)
    last = max(used, default=0)
    chosen: dict[str, dict[str, tuple[int, str]]] = {entry.name: {} for entry in annotations.classes}
    served: dict[int, set[str]] = {}
    for entry in annotations.classes:
        owner = entry.family or entry.name
        for concept in entry.concepts:
            keys = [(fold(name), fold(concept)) for name in (entry.name, owner, "")]
            keys += [("", fold(f"{name}/{concept}")) for name in (entry.name, owner)]
            if not (found := next((given[key] for key in keys if key in given), None)):
                last += 1
                found = given[fold(owner), fold(concept)] = last, concept
            chosen[entry.name][concept] = found
            served.setdefault(found[0], set()).add(owner)

    def category(number: int, name: str) -> Category:
        return Category(number, name, min(served[number]) if len(served[number]) == 1 and "/" not in name else "")

    return {label: {c: category(*found) for c, found in concepts.items()} for label, concepts in chosen.items()}


def _marked_categories(annotations: AnnotationSet) -> Iterator[tuple[int, str, str]]:
    sources = remembered_sources(annotations)
    for file in (file for path in (sources.marks if sources else ()) for file in json_files(Path(path))):
        # It may be a LabelMe file or a drawing, or gone since the build.
        with suppress(OSError, ValueError):
            yield from read_categories(json.loads(file.read_bytes()))
