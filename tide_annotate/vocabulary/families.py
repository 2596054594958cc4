"""Families: several classes with the same parts, whose exemplars serve them all."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from tide_annotate.vocabulary.files import concept_list
from tide_schema.format import ConceptList

WHOLE_DATASET = "all classes"
"""The name of the family that `--share-marks` makes."""


def families_in(lists: Mapping[str, ConceptList]) -> dict[str, list[str]]:
    """Each family's classes, in order."""
    families = defaultdict(list)
    for label in sorted(lists):
        if family := lists[label].family:
            families[family].append(label)
    return dict(families)


def first_classes(lists: Mapping[str, ConceptList]) -> dict[str, str]:
    """For each class, the first class of its family, which stands for them all. A class with no family is its own."""
    first = {label: members[0] for members in families_in(lists).values() for label in members}
    return {label: first.get(label, label) for label in lists}


def one_family(lists: Mapping[str, ConceptList], classes: Collection[str]) -> dict[str, ConceptList]:
    """Lists that give every class all the concepts of `lists`."""
    given = [entry for entry in lists.values() if entry.concepts]
    if not given:
        return dict(lists)
    names, phrases = [concept for entry in given for concept in entry.concepts], {entry.phrase for entry in given}
    phrase = given[0].phrase if len(phrases) == 1 else "object"
    return {label: concept_list(label, names, given[0].source, phrase, WHOLE_DATASET) for label in classes}
