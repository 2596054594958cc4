"""Read the concepts and exemplars that a build is given. Every fault in them is reported before a model loads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tide_annotate.building.gather import bundled_exemplars, earlier_exemplars, merged
from tide_annotate.drawings.files import read_drawings, split_drawings
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_annotate.vocabulary.choose import given_lists, marked_lists
from tide_annotate.vocabulary.families import families_in, first_classes, one_family
from tide_annotate.vocabulary.files import MAX_CONCEPTS
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Stage
from tide_schema.images import Finder, Listing
from tide_schema.names import lookup


@dataclass(frozen=True)
class Inputs:
    """Concept lists by class, the exemplars as they were `given`, with their pictures at hand, and their sources."""

    lists: dict[str, ConceptList]
    given: list[Exemplar]
    stages: list[Stage]

    @cached_property
    def exemplars(self) -> list[Exemplar]:
        """One for each picture, with what it says of the concepts in `lists`. Completed lists may keep more of it."""
        return merged(self.given, self.lists)

    @property
    def marked(self) -> dict[str, set[str]]:
        """By class, the concepts that some exemplar marks. A family's are under its first class."""
        marked, first = defaultdict[str, set[str]](set), first_classes(self.lists)
        for exemplar in self.exemplars:
            marked[first[exemplar.label]] |= exemplar.marks.keys()
        return marked


def gather_inputs(
    listing: Listing,
    concepts: Path | None,
    marks: Sequence[Path],
    earlier: AnnotationSet | None,
    bundled: bool = True,
    share_marks: bool = False,
) -> Inputs:
    """What the user's files, an earlier set and the `bundled` marks give. A class may be left with no list."""
    problems: list[str] = []
    finder, (svgs, mark_files) = Finder(listing.files), split_drawings(marks)
    lists = given_lists(listing, concepts, earlier, problems)
    if share_marks and earlier and not lists:
        lists = {entry.name: entry for entry in earlier.classes}
    lists = one_family(lists, listing.classes) if share_marks else lists
    families = {"*": listing.classes} if share_marks else families_in(lists)
    marked = MarkResolver(listing, finder, lists, problems, families).exemplars(read_marks(mark_files, problems))
    drawn = read_drawings(svgs, listing.classes, lists, problems, families)
    lists = marked_lists([*marked, *drawn]) | lists
    lists = one_family(lists, listing.classes) if share_marks else lists
    for label, entry in lists.items():
        if len(entry.concepts) > MAX_CONCEPTS:
            problems.append(f"{label!r} has more than the limit of {MAX_CONCEPTS} concepts")
    base, stages = list[Exemplar](), list[Stage]()
    if earlier:
        base, stages = earlier_exemplars(earlier, _labels_here(earlier, listing.classes, share_marks), finder)
    elif bundled:
        base, stages = bundled_exemplars(listing, finder, problems)
    if problems:
        raise TideError(f"The concepts and marks need fixing:{listed(list(dict.fromkeys(problems)), most=100)}")
    makers = sorted({mark.made_by for exemplar in drawn for mark in exemplar.marks.values()})
    sources = [Stage(name="marks", made_by="user")] if marked else []
    sources += [Stage(name="drawings", made_by=maker) for maker in makers]
    stages += [stage for stage in sources if stage not in stages]
    return Inputs(lists, [*base, *marked, *drawn], stages)


def _labels_here(earlier: AnnotationSet, classes: list[str], share_marks: bool) -> dict[str, str]:
    """For each of an earlier set's classes that can serve here, the class that takes its exemplars."""
    same = {entry.name: label for entry in earlier.classes if (label := lookup(entry.name, classes))}
    relative = {entry.family: same[entry.name] for entry in earlier.classes if entry.family and entry.name in same}
    rest = classes[0] if share_marks else None
    found = {entry.name: same.get(entry.name) or relative.get(entry.family or "", rest) for entry in earlier.classes}
    return {name: label for name, label in found.items() if label}
