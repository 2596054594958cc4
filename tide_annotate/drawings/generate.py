"""Drawings as a build's exemplars: the library's where it has the parts, and else a language model's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tide_annotate.bundled import LIBRARY_DRAWINGS, LibraryClass, library_class
from tide_annotate.drawings.asking import ask_drawings
from tide_annotate.drawings.prompt import TEMPLATE, drawing_prompt
from tide_annotate.drawings.render import MODEL_DRAWN, render
from tide_annotate.exemplars import Generated
from tide_annotate.language_model import answer_source, answered_by
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Stage
from tide_schema.images import ImageFile
from tide_schema.runtime import map_ahead, progress

if TYPE_CHECKING:
    import torch


def known_class(entry: ConceptList) -> LibraryClass | None:
    """The library's class for a concept list, by its phrase or else its name."""
    return library_class(entry.phrase) or library_class(entry.family or entry.name)


@dataclass(frozen=True)
class DrawingGenerator:
    """Exemplars for `lists`. The language model draws only the classes with a concept that nothing else covers.

    `marked` names, by class, the concepts that the user has marked. A language model's drawings in the `replaced` sets
    are used again. The drawings of a class are checked against its `images`, if any are given.
    """

    lists: Sequence[ConceptList]
    marked: Mapping[str, Collection[str]]
    replaced: Sequence[AnnotationSet]
    images: Sequence[ImageFile]
    model: str | None
    device: Callable[[], "torch.device"]

    def run(self) -> Generated:
        """Render the library's drawings, ask for the rest, and check them all against the images."""
        found: dict[str, list[tuple[Exemplar, Stage]]] = defaultdict(list)
        with progress("Rendering drawings", len(self.lists)) as advance:
            for entry, exemplars in zip(self.lists, map_ahead(_from_library, self.lists), strict=True):
                found[entry.name] += [(exemplar, LIBRARY_DRAWINGS) for exemplar in exemplars]
                advance(1)
        wanted = []
        for entry in self.lists:
            covered = [self.marked.get(entry.name, ()), *(exemplar.marks for exemplar, _ in found[entry.name])]
            if kept := self._kept(entry):
                found[entry.name] += kept
            elif set(entry.concepts).difference(*covered):
                wanted.append(entry)
        answers = ask_drawings(wanted, self.model, self.device)
        for entry in wanted:
            prompt = drawing_prompt(entry.phrase, entry.concepts)
            for number, drawing in enumerate(answers.values.get(entry.name, ()), 1):
                drawing = replace(drawing, made_by=MODEL_DRAWN)
                exemplar = drawing.exemplar(entry.name, f"answer-{number}", drawing.parts_among(entry.concepts), prompt)
                source = answer_source(MODEL_DRAWN, answers.models[entry.name], self.model, TEMPLATE)
                found[entry.name].append((exemplar, source))

        unsuited, unused = self._compare({label: [e for e, _ in pairs] for label, pairs in found.items() if pairs})
        used = [pair for label, pairs in found.items() if label not in unused for pair in pairs]
        stages = {stage.model_dump_json(): stage for _, stage in used}
        faults = {label: f"the language model's drawings failed: {why}" for label, why in answers.failures.items()}
        return Generated([exemplar for exemplar, _ in used], list(stages.values()), unsuited=unsuited, faults=faults)

    def _kept(self, entry: ConceptList) -> list[tuple[Exemplar, Stage]]:
        prompt = drawing_prompt(entry.phrase, entry.concepts)
        for replaced in self.replaced:
            exemplars = [e for e in replaced.exemplars if (e.label, e.prompt) == (entry.name, prompt)]
            sources = [stage for stage in replaced.manifest.provenance.exemplars if answered_by(stage, self.model)]
            if exemplars and sources:
                return [(exemplar, sources[0]) for exemplar in sorted(exemplars, key=lambda exemplar: exemplar.key)]
        return []

    def _compare(self, drawn: Mapping[str, list[Exemplar]]) -> tuple[set[tuple[str, str]], set[str]]:
        """The classes and domains that the drawings do not suit, and the classes of which they suit no domain."""
        groups = defaultdict(list)
        trusted = {entry.name for entry in self.lists if (known := known_class(entry)) and not known.checked}
        for file in self.images:
            if file.label in drawn and file.label not in trusted:
                groups[file.label, file.domain].append(file)
        if not groups:
            return set(), set()
        from tide_annotate.drawings.likeness import unsuited_groups

        unsuited = unsuited_groups(drawn, groups, self.device())
        return unsuited, {label for label, _ in unsuited} - {label for label, _ in groups.keys() - unsuited}


def _from_library(entry: ConceptList) -> list[Exemplar]:
    if not ((known := known_class(entry)) and (parts := known.parts_among(entry.concepts))):
        return []
    exemplars = (render(path.read_bytes()).exemplar(entry.name, path.stem, parts) for path in known.drawings)
    return [exemplar for exemplar in exemplars if exemplar.marks]
