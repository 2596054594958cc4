"""Read the concepts and exemplars that a build is given. Every fault in them is reported before a model loads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.building.gather import bundled_exemplars, earlier_exemplars, merged
from tide_annotate.drawings.files import read_drawings, split_drawings
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_annotate.vocabulary.choose import given_lists, marked_lists
from tide_annotate.vocabulary.files import MAX_CONCEPTS
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Stage
from tide_schema.images import Finder, Listing


@dataclass(frozen=True)
class Inputs:
    """Concept lists by class, exemplars with their pictures at hand, and the exemplars' sources."""

    lists: dict[str, ConceptList]
    exemplars: list[Exemplar]
    stages: list[Stage]

    @property
    def marked(self) -> dict[str, set[str]]:
        """By class, the concepts that some exemplar marks."""
        marked = defaultdict[str, set[str]](set)
        for exemplar in self.exemplars:
            marked[exemplar.label] |= exemplar.marks.keys()
        return marked


def gather_inputs(
    listing: Listing, concepts: Path | None, marks: Sequence[Path], earlier: AnnotationSet | None, bundled: bool = True
) -> Inputs:
    """What the user's files, an earlier set and the `bundled` marks give. A class may be left with no list."""
    problems: list[str] = []
    finder, (svgs, mark_files) = Finder(listing.files), split_drawings(marks)
    lists = given_lists(listing, concepts, earlier, problems)
    marked = MarkResolver(listing, finder, lists, problems).exemplars(read_marks(mark_files, problems))
    drawn = read_drawings(svgs, listing.classes, lists, problems)
    lists = marked_lists([*marked, *drawn]) | lists
    for label, entry in lists.items():
        if len(entry.concepts) > MAX_CONCEPTS:
            problems.append(f"{label!r} has more than the limit of {MAX_CONCEPTS} concepts")
    base, stages = list[Exemplar](), list[Stage]()
    if earlier:
        base, stages = earlier_exemplars(earlier, listing, finder)
    elif bundled:
        base, stages = bundled_exemplars(listing, finder, problems)
    if problems:
        raise TideError(f"The concepts and marks need fixing:{listed(list(dict.fromkeys(problems)), most=100)}")
    makers = sorted({mark.made_by for exemplar in drawn for mark in exemplar.marks.values()})
    sources = [Stage(name="marks", made_by="user")] if marked else []
    sources += [Stage(name="drawings", made_by=maker) for maker in makers]
    stages += [stage for stage in sources if stage not in stages]
    return Inputs(lists, merged([*base, *marked, *drawn], lists), stages)
