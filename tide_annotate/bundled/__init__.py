"""What ships with the package: a library of classes with their parts and drawings, and PACS's marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from tide_schema.format import ConceptList, Stage
from tide_schema.names import fold, lookup

FOLDER = Path(__file__).parent

# Raise a revision whenever its lists, drawings or marks change.
LIBRARY_CONCEPTS = Stage(name="library", made_by="model-labelled", revision="1")
LIBRARY_DRAWINGS = Stage(name="library", made_by="model-drawn", revision="1")
PACS_MARKS = Stage(name="bundled", made_by="model-labelled", revision="1")


@dataclass(frozen=True)
class LibraryClass:
    """A class of the library. One that is not `checked` serves a dataset's class with no look at its images."""

    name: str
    phrase: str
    concepts: list[str]
    synonyms: Sequence[str] = ()
    checked: bool = True

    @property
    def drawings(self) -> list[Path]:
        """Its SVG files."""
        return sorted((FOLDER / "drawings" / self.name).glob("*.svg"))

    def concept_list(self, label: str) -> ConceptList:
        """Its concepts, for a dataset's class of this label."""
        return ConceptList(name=label, phrase=self.phrase, concepts=self.concepts, source=LIBRARY_CONCEPTS)

    def parts_among(self, concepts: list[str]) -> dict[str, str]:
        """For each of its parts that `concepts` has, in the singular or the plural, that concept, in their order."""
        return {
            part: concept
            for concept in concepts
            for part in self.concepts
            if _forms(part) & _forms(concept) and lookup(part, concepts) in (None, concept)
        }


def library_classes() -> list[LibraryClass]:
    """Every class of the library."""
    entries = yaml.safe_load((FOLDER / "library.yaml").read_bytes())
    return [LibraryClass(name, **{"phrase": name.replace("_", " "), **entry}) for name, entry in entries.items()]


def library_class(name: str) -> LibraryClass | None:
    """The library's class that a name stands for, if it has one."""
    return next(filter(None, map(_by_name().get, [*sorted(_forms(name)), f"{fold(name)}s"])), None)


def _forms(name: str) -> set[str]:
    """A name's spellings with and without the ending of a regular plural."""
    folded = fold(name)
    stems = {folded.removesuffix("s"), folded.removesuffix("es") if folded.endswith(("ses", "hes", "xes")) else folded}
    return {folded, *stems, *([folded.removesuffix("ies") + "y"] if folded.endswith("ies") else [])}


@cache
def _by_name() -> dict[str, LibraryClass]:
    return {fold(name): entry for entry in library_classes() for name in (entry.name, entry.phrase, *entry.synonyms)}
