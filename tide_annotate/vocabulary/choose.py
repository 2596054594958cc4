"""Take each class's concepts from the first source that has them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from tide_annotate.bundled import bundled_file, bundled_stage
from tide_annotate.vocabulary.files import concept_list, read_concepts
from tide_schema.format import AnnotationSet, ConceptList, DatasetInfo, Exemplar, Stage
from tide_schema.images import Listing, sample
from tide_schema.names import lookup


def bundled_lists(dataset: DatasetInfo, classes: Collection[str], problems: list[str]) -> dict[str, ConceptList]:
    """By class, the lists that ship with the package."""
    if not (stage := bundled_stage(dataset)):
        return {}
    if dataset.name == "sample":
        return {label: concept_list(label, names, stage) for label, names in sample.CONCEPTS.items()}
    return read_concepts(bundled_file(dataset, "concepts.yaml"), classes, stage, problems, only_these=False)


def given_lists(
    listing: Listing, file: Path | None, earlier: AnnotationSet | None, problems: list[str]
) -> dict[str, ConceptList]:
    """By class, the list in the user's file, else in the earlier set, else the bundled one."""
    classes = listing.classes
    lists = bundled_lists(listing.info, classes, problems)
    for entry in earlier.classes if earlier else []:
        if entry.concepts and (label := lookup(entry.name, classes)):
            lists[label] = entry.model_copy(update={"name": label})
    if file:
        lists |= read_concepts(file, classes, Stage(name="file", made_by="user"), problems)
    return {label: lists[label] for label in classes if label in lists}


def marked_lists(exemplars: Iterable[Exemplar]) -> dict[str, ConceptList]:
    """By class, the names in its marks, in alphabetical order."""
    names, makers = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for exemplar in exemplars:
        names[exemplar.label] |= exemplar.marks.keys()
        makers[exemplar.label] |= {mark.made_by for mark in exemplar.marks.values()}
    return {
        label: concept_list(label, sorted(names[label]), Stage(name="marks", made_by=", ".join(sorted(makers[label]))))
        for label in names
    }
