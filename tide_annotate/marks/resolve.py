"""Turn drawings into exemplars: find each one's picture, class and concepts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from tide_annotate.marks.locate import Locator, NotInDataset
from tide_annotate.marks.shapes import MarkedPicture, Shape, draw_mark, warn_skipped
from tide_schema.errors import TideError
from tide_schema.format import ConceptList, Exemplar
from tide_schema.images import Finder, ImageFile, Listing, identify
from tide_schema.names import concept_name, fold, lookup, nearest
from tide_schema.runtime import progress


def dataset_exemplar(file: ImageFile) -> Exemplar:
    """An unmarked exemplar that refers to an image of the dataset, with its picture at hand."""
    picture = file.read()
    identity = vars(identify(picture))
    return Exemplar(file.label, "dataset", file.key, **identity, marks={}, domain=file.domain, picture=picture)


class MarkResolver:
    """Resolves a user's drawings against a dataset and the concept lists that are already fixed."""

    def __init__(self, listing: Listing, finder: Finder, lists: Mapping[str, ConceptList], problems: list[str]) -> None:
        self._lists, self._problems = lists, problems
        self._classes, self._locator = listing.classes, Locator(listing, finder)
        self._class_named = cache(partial(lookup, known=self._classes))
        self._nearest_class = cache(partial(nearest, known=self._classes))
        self._concepts: dict[tuple[Path, str, str], str | None] = {}
        self._spellings: dict[tuple[str, str], str] = {}
        self._skipped: dict[str, list[str]] = defaultdict(list)

    def exemplars(self, drawings: Iterable[MarkedPicture]) -> list[Exemplar]:
        """One exemplar for each marked picture and class. What is wrong goes to `problems`.

        A COCO file's marks on other images or classes than the dataset's are skipped and named, unless nothing is left.
        """
        files = defaultdict(list)
        for drawing in drawings:
            files[drawing.file].append(drawing)
        found: dict[tuple[str, str | None, str], Exemplar] = {}
        with progress("Reading marks", sum(map(len, files.values()))) as advance:
            for together in files.values():
                self._locator.start_file([drawing.name for drawing in together])
                for drawing in self._without_groupings(together):
                    try:
                        for new in self._resolve(drawing):
                            identity = (new.label, new.domain, new.sha256)
                            found[identity] = self._joined(found[identity], new) if identity in found else new
                    except TideError as error:
                        skip = drawing.optional and isinstance(error, NotInDataset)
                        notes = self._skipped["marked pictures"] if skip else self._problems
                        notes.append(f"{drawing.file}: {drawing.name}: {error}")
                    advance(1)
        for what, notes in self._skipped.items():
            if found:
                warn_skipped(what, list(dict.fromkeys(notes)))
            else:
                self._problems += notes
        self._skipped.clear()
        return list(found.values())

    def _without_groupings(self, drawings: list[MarkedPicture]) -> list[MarkedPicture]:
        """One file's drawings, less its supercategories if those are not classes but groups, such as `vehicle`."""
        stated = {shape.label for drawing in drawings for shape in drawing.shapes if shape.label}
        folders = {fold(PurePosixPath(drawing.name).parent.name) for drawing in drawings}
        if not stated or any(self._class_named(label) or fold(label) in folders for label in stated):
            return drawings
        return [replace(d, shapes=[replace(shape, label=None) for shape in d.shapes]) for d in drawings]

    def _resolve(self, drawing: MarkedPicture) -> list[Exemplar]:
        shapes = [self._with_class(shape) for shape in drawing.shapes]
        picture, size = self._picture(drawing, {shape.label for shape in shapes if shape.label})
        unlabelled = [shape for shape in shapes if not shape.label]
        default = picture.label or (self._guess_class(drawing, unlabelled) if unlabelled else "")
        grouped: dict[str, dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        for shape in shapes:
            label = shape.label or default
            if not self._class_named(label):
                self._skip_class(drawing, f"the dataset has no class {label!r}{self._nearest_class(label)}")
            elif picture.label and label != picture.label:
                self._skip_class(drawing, f"marked as {label!r}, but the image is in the class {picture.label!r}")
            elif concept := self._concept(drawing, label, shape.concept):
                grouped[label][concept].append(shape)
        exemplars = []
        outside: list[Shape] = []
        for label, concepts in grouped.items():
            drawn = {concept: draw_mark(parts, size, "user", outside) for concept, parts in concepts.items()}
            if marks := {concept: mark for concept, mark in drawn.items() if mark}:
                key = picture.key if picture.label else f"{label}/{picture.key}"
                exemplars.append(replace(picture, label=label, key=key, marks=marks))
        for shape in outside:
            note = f"{drawing.file}: {drawing.name}: a shape of {shape.concept!r} lies outside the picture"
            self._skipped["shapes"].append(note)
        return exemplars

    def _skip_class(self, drawing: MarkedPicture, reason: str) -> None:
        notes = self._skipped["marks of other classes"] if drawing.optional else self._problems
        notes.append(f"{drawing.file}: {drawing.name}: {reason}")

    def _with_class(self, shape: Shape) -> Shape:
        """Spell the shape's class as the dataset does. A name may carry its class, as in `dog/snout`."""
        if shape.label:
            return replace(shape, label=self._class_named(shape.label) or shape.label)
        prefix, *concept = re.split("[/:]", shape.concept, maxsplit=1)
        if concept and (label := self._class_named(prefix)):
            return replace(shape, label=label, concept=concept[0])
        return shape

    def _concept(self, drawing: MarkedPicture, label: str, name: str) -> str | None:
        if label not in self._lists and concept_name(name):
            return self._spellings.setdefault((label, fold(name)), concept_name(name))
        if (asked := (drawing.file, label, name)) not in self._concepts:
            known = self._lists[label].concepts if label in self._lists else []
            self._concepts[asked] = lookup(name, known)
            if self._concepts[asked] is None:
                hint = nearest(name, known)
                self._problems.append(f"{drawing.file}: the class {label!r} has no concept {name!r}{hint}")
        return self._concepts[asked]

    def _picture(self, drawing: MarkedPicture, labels: set[str]) -> tuple[Exemplar, tuple[int, int]]:
        """The marked picture as an exemplar with no marks, and the size that the coordinates refer to.

        The user's own picture has no label yet.
        """
        content = _read(drawing.picture) if isinstance(drawing.picture, Path) else drawing.picture
        file = self._locator.original(drawing, content, labels)
        original = dataset_exemplar(file) if file else None
        if original and content in (None, original.picture):
            return original, _checked_size(drawing, original)
        name = PurePosixPath(drawing.name).name
        own = Exemplar(**vars(identify(content or b"")), label="", source="own", key=name, marks={}, picture=content)
        # A copy may be stretched, as maps are, so the coordinates are checked against the copy.
        return original or own, _checked_size(drawing, own)

    def _guess_class(self, drawing: MarkedPicture, shapes: list[Shape]) -> str:
        """The class of the user's own picture: its folder's, or the only one that fits its concepts."""
        if label := self._class_named((drawing.file.absolute().parent / drawing.name).parent.name):
            return label
        fitting = [
            label
            for label in self._classes
            if label not in self._lists or all(lookup(shape.concept, self._lists[label].concepts) for shape in shapes)
        ]
        if len(fitting) == 1 or len(self._classes) == 1:
            return (fitting or self._classes)[0]
        raise NotInDataset(
            "not an image of the dataset, so its class is unknown; keep it in a folder named after its class, "
            "or name its marks as in `dog/snout`"
        )

    @staticmethod
    def _joined(earlier: Exemplar, later: Exemplar) -> Exemplar:
        for concept in earlier.marks.keys() & later.marks.keys():
            if (earlier.marks[concept].mask != later.marks[concept].mask).any():
                raise TideError(f"{concept!r} is marked differently on this picture in another file; keep one")
        return replace(earlier, marks=earlier.marks | later.marks)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise TideError(f"cannot be opened: {error.strerror}") from error


def _checked_size(drawing: MarkedPicture, picture: Exemplar) -> tuple[int, int]:
    """The size that the coordinates refer to, which must have the upright picture's proportions."""
    width, height = drawing.size or (picture.width, picture.height)
    if abs(width * picture.height / (height * picture.width) - 1) > 0.05:
        raise TideError(
            f"marked at {width} x {height}, but the upright picture is {picture.width} x {picture.height}; "
            "if it has an EXIF rotation, mark it in a tool that applies it, and if the tool resized it, "
            "keep the exported pictures with the marks"
        )
    if all(len(shape.points) and np.max(shape.points) <= 1 for shape in drawing.shapes):
        raise TideError("its coordinates are fractions of the picture's size; give them in pixels")
    return width, height
