"""Take each class's concepts from the first source that has them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from tide_annotate.bundled import FOLDER, PACS_MARKS, library_class
from tide_annotate.vocabulary.files import concept_list, read_concepts
from tide_schema.format import AnnotationSet, ConceptList, DatasetInfo, Exemplar, Stage
from tide_schema.images import Listing, find_benchmark, list_images, sample
from tide_schema.names import lookup

SAMPLE_MARKS = Stage(name="bundled", made_by="drawn by code", revision=sample.REVISION)


def class_names(dataset: str | Path, data: str | Path | None) -> tuple[DatasetInfo, list[str]]:
    """A dataset and its classes. A benchmark's are known without its images."""
    if (benchmark := find_benchmark(dataset)) and data is None:
        return benchmark.info, benchmark.classes
    listing = list_images(dataset, data)
    return listing.info, listing.classes


def bundled_lists(dataset: DatasetInfo, classes: Collection[str]) -> dict[str, ConceptList]:
    """By class, a built-in dataset's lists."""
    if dataset.kind != "builtin":
        return {}
    if dataset.name == "sample":
        return {label: concept_list(label, names, SAMPLE_MARKS) for label, names in sample.CONCEPTS.items()}
    if dataset.name == "pacs":
        return read_concepts(FOLDER / "pacs" / "concepts.yaml", classes, PACS_MARKS, [], only_these=False)
    return library_lists(classes)


def library_lists(classes: Iterable[str]) -> dict[str, ConceptList]:
    """The lists of those classes that the library knows."""
    return {label: known.concept_list(label) for label in classes if (known := library_class(label))}


def given_lists(
    listing: Listing, file: Path | None, earlier: AnnotationSet | None, problems: list[str]
) -> dict[str, ConceptList]:
    """By class, the list in the user's file, else in the earlier set, else the bundled one."""
    classes = listing.classes
    lists = bundled_lists(listing.info, classes)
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
        if not exemplar.marks:
            continue
        names[exemplar.label] |= exemplar.marks.keys()
        makers[exemplar.label] |= {mark.made_by for mark in exemplar.marks.values()}
    return {
        label: concept_list(label, sorted(names[label]), Stage(name="marks", made_by=", ".join(sorted(makers[label]))))
        for label in names
    }
