"""Settle a build's concepts and exemplars. Every fault in the user's files is reported before a model loads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.building.gather import bundled_exemplars, earlier_exemplars, merged
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_annotate.vocabulary.choose import given_lists, marked_lists
from tide_annotate.vocabulary.files import MAX_CONCEPTS
from tide_schema.errors import TideError, listed
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Stage
from tide_schema.images import Finder, Listing

MAX_EXEMPLARS = 100
"""For each class and domain."""


@dataclass(frozen=True)
class Inputs:
    """Concept lists by class, exemplars with their pictures at hand, and the exemplars' sources."""

    lists: dict[str, ConceptList]
    exemplars: list[Exemplar]
    stages: list[Stage]


def gather_inputs(
    listing: Listing, concepts: Path | None, marks: Sequence[Path], earlier: AnnotationSet | None
) -> Inputs:
    """What the user's files, an earlier set and the bundled material give. A class may be left with no list."""
    problems: list[str] = []
    finder = Finder(listing.files)
    lists = given_lists(listing, concepts, earlier, problems)
    marked = MarkResolver(listing, finder, lists, problems).exemplars(read_marks(marks, problems))
    lists = marked_lists(marked) | lists
    for (label, _), count in Counter((exemplar.label, exemplar.domain) for exemplar in marked).items():
        if count > MAX_EXEMPLARS:
            problems.append(f"{label!r} is marked on {count:,} pictures of a domain; the limit is {MAX_EXEMPLARS}")
        if len(lists[label].concepts) > MAX_CONCEPTS:
            problems.append(f"{label!r} has more than the limit of {MAX_CONCEPTS} concepts")
    base, stages = (
        earlier_exemplars(earlier, listing, finder) if earlier else bundled_exemplars(listing, finder, problems)
    )
    if problems:
        raise TideError(f"The concepts and marks need fixing:{listed(list(dict.fromkeys(problems)), most=100)}")
    if marked and (stage := Stage(name="marks", made_by="user")) not in stages:
        stages = [*stages, stage]
    return Inputs(lists, merged([*base, *marked], lists), stages)
