"""What is being marked: a dataset, its folder of marks, and the build that they make together."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tide_annotate.building.gather import has_bundled_marks
from tide_annotate.building.request import Request
from tide_annotate.building.sources import Sources, choose_sources
from tide_annotate.building.workers import Workers
from tide_annotate.marking.folder import MarkFolder
from tide_annotate.marking.labelme import Part
from tide_annotate.review.commands import build_arguments
from tide_annotate.vocabulary.files import concept_list
from tide_schema.errors import TideError
from tide_schema.format import ConceptList, Stage, layout, open_set
from tide_schema.images import ImageFile, Listing

CONCEPT_FILE = "concepts.yaml"

# Given no concept file and no marks, the builder would ask a language model for every class.
_NO_CONCEPTS = Path(__file__).with_name("no-concepts.yaml")


class NotFound(TideError):
    """No such image, class or domain can be marked."""


class Workspace:
    """`images` are those that may be marked, by key: none is of a test split. `lists` has the classes' concepts.

    Hold `lock` to use `folder`. `edited` is the time of the last change to the marks or the concepts.
    """

    def __init__(self, listing: Listing, marks: Path, annotations: Path, device: str | None) -> None:
        earlier = open_set(annotations) if (annotations / layout.MANIFEST).exists() else None
        self.listing, self.set_folder, self.lock, self.edited = listing, annotations, threading.RLock(), 0.0
        self._arguments = build_arguments(listing, earlier, listing.domains, marks)
        self._arguments.update({"out": annotations, **({"device": device} if device else {})})
        self._others = self._arguments.pop("marks")[:-1]
        self.domains: list[str] = self._arguments.get("domain") or listing.domains
        self.images = {f.key: f for f in listing.files if f.split != "test" and f.domain in self.domains}
        if not self.images:
            raise TideError("Every image of this dataset is in a test split, and those must not be marked.")
        self.classes = listing.classes
        self._groups = defaultdict[tuple[str, str], list[ImageFile]](list)
        for file in listing.files:
            self._groups[file.label, file.domain].append(file)
        self.folder = MarkFolder(marks, listing, self._others)

        # The builder looks for each marked picture in all of its listing. It gets one with just those pictures, and
        # one image for each class, domain and split, so that its answers are the same and come at once.
        self._needed = set({(f.label, f.domain, f.split): f.key for f in listing.files}.values())
        self._needed |= self.folder.elsewhere.keys()
        refers = has_bundled_marks(listing) or "exemplars_from" in self._arguments
        request = self.request(self.build_arguments()["marks"])
        inputs = choose_sources(replace(request, listing=listing) if refers else request, Workers()).inputs
        self._needed |= {exemplar.key for exemplar in inputs.exemplars}
        self.lists = inputs.lists

    @property
    def concept_file(self) -> Path | None:
        """The folder's own concept file, or else the one that the set was built from."""
        own = self.folder.path / CONCEPT_FILE
        return own if own.exists() else self._arguments.get("concepts")

    def build_arguments(self) -> dict[str, Any]:
        """The arguments of the `build` that takes what has been marked so far."""
        concepts = {"concepts": self.concept_file} if self.concept_file else {}
        own = [self.folder.path] if self.folder.marked or self.folder.foreign else []
        return self._arguments | concepts | {"marks": [*self._others, *own]}

    def request(self, marks: Sequence[Path] = ()) -> Request:
        """That build's request, with these `marks`, for a listing of little more than the marked pictures."""
        keys = self._needed | self.folder.marked
        listing = replace(self.listing, files=[file for file in self.listing.files if file.key in keys])
        usual: dict[str, Any] = {"quality": "best", "redraw": [], "domains": self.domains}
        given = usual | self._arguments | {"listing": listing, "marks": list(marks)}
        given["concepts"] = self.concept_file or _NO_CONCEPTS
        return Request(**{field.name: given.get(field.name) for field in fields(Request)})  # type: ignore[arg-type]

    def sources(self, classes: Collection[str] | None = None, concepts: Path | None = None) -> Sources:
        """What the build would go on. The folder's marks on other than `classes` are not read."""
        with self.lock:
            request = self.request([*self._others, *self.folder.foreign, *self.folder.files(classes)])
        return choose_sources(replace(request, concepts=concepts or request.concepts), Workers())

    def entry(self, label: str) -> ConceptList:
        """A class's list, which may be empty."""
        if label not in self.classes:
            raise NotFound(f"The dataset has no class {label!r}.")
        return self.lists.get(label) or concept_list(label, [], Stage(name="none"))

    def members(self, label: str) -> tuple[str, ...]:
        """The classes of a class's family, in order, or else the class alone."""
        family = self.entry(label).family
        return (
            tuple(sorted(name for name, entry in self.lists.items() if entry.family == family)) if family else (label,)
        )

    def files(self, classes: Sequence[str], domain: str) -> list[ImageFile]:
        """All images of some classes in a domain, with those of a test split."""
        return [file for label in classes for file in self._groups.get((label, domain), ())]

    def image(self, key: str) -> ImageFile:
        """The image of that key, if it may be marked."""
        if key not in self.images:
            raise NotFound(f"{key!r} is no image that can be marked. It is not in the dataset, or in a test split.")
        return self.images[key]

    def read(self, key: str) -> tuple[str, list[Part]]:
        """An image's revision and parts."""
        with self.lock:
            return self.folder.read(image := self.image(key), self.entry(image.label).concepts)

    def write(self, key: str, revision: str, parts: Sequence[Part]) -> str:
        """Save some of an image's parts, and give its new revision."""
        with self.lock:
            image = self.image(key)
            concepts = self.entry(image.label).concepts
            for part in parts:
                if part.name not in concepts:
                    raise TideError(f"{image.label!r} has no part {part.name!r}. It may have been renamed elsewhere.")
            revision, self.edited = self.folder.write(image, revision, parts, concepts), time.monotonic()
            return revision
