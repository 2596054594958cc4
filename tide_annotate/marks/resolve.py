"""Turn marked pictures into exemplars: find each one's picture, class and concepts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
    """Resolves a user's marks against a dataset and the concept lists that are already fixed.

    `families` gives each family's classes by its name. The name `*` stands for any name that is not a class's.
    """

    def __init__(
        self,
        listing: Listing,
        finder: Finder,
        lists: Mapping[str, ConceptList],
        problems: list[str],
        families: Mapping[str, Sequence[str]] = {},
    ) -> None:
        self._lists, self._problems = lists, problems
        self._families = {name: classes for name, classes in families.items() if classes}
        self._classes, self._locator = listing.classes, Locator(listing, finder)
        self._class_named = cache(partial(lookup, known=self._classes))
        self._nearest_class = cache(partial(nearest, known=self._classes))
        self._listed = {fold(concept) for entry in lists.values() for concept in entry.concepts}
        self._concepts: dict[tuple[Path, str, str], str | None] = {}
        self._spellings: dict[tuple[str, str], str] = {}
        self._skipped: dict[str, list[str]] = defaultdict(list)

    def exemplars(self, pictures: Iterable[MarkedPicture], keep_pictures: bool = True) -> list[Exemplar]:
        """One exemplar for each marked picture and class. What is wrong goes to `problems`.

        A concept that has a shape on a picture is not absent there, whatever else is said. For a class with no fixed
        list, `absent` may hold names that are no concepts, in any order.

        A COCO file's marks on other images or classes than the dataset's are skipped and named, unless nothing is left.
        """
        files = defaultdict(list)
        for marked in pictures:
            files[marked.file].append(marked)
        found: dict[tuple[str, str | None, str], Exemplar] = {}
        with progress("Reading marks", sum(map(len, files.values()))) as advance:
            for together in files.values():
                self._locator.start_file([marked.name for marked in together])
                for marked in self._without_groupings(together):
                    try:
                        for new in self._resolve(marked):
                            identity = (new.label, new.domain, new.sha256)
                            joined = self._joined(found[identity], new) if identity in found else new
                            found[identity] = joined if keep_pictures else replace(joined, picture=None)
                    except TideError as error:
                        skip = marked.optional and isinstance(error, NotInDataset)
                        notes = self._skipped["marked pictures"] if skip else self._problems
                        notes.append(f"{marked.file}: {marked.name}: {error}")
                    advance(1)
        for what, notes in self._skipped.items():
            if found:
                warn_skipped(what, list(dict.fromkeys(notes)))
            else:
                self._problems += notes
        self._skipped.clear()
        return list(found.values())

    def _without_groupings(self, pictures: list[MarkedPicture]) -> list[MarkedPicture]:
        """One file's pictures, less its supercategories if those are not classes but groups, such as `vehicle`."""
        stated = {
            shape.label for marked in pictures for shape in marked.shapes if shape.label and shape.form != "absent"
        }
        folders = {fold(PurePosixPath(marked.name).parent.name) for marked in pictures}
        stated = stated or {shape.label for marked in pictures for shape in marked.shapes if shape.label}
        if not stated or any(self._classes_named(label) or fold(label) in folders for label in stated):
            return pictures
        return [replace(p, shapes=[replace(shape, label=None) for shape in p.shapes]) for p in pictures]

    def _resolve(self, marked: MarkedPicture) -> list[Exemplar]:
        shapes = [self._with_class(shape) for shape in marked.shapes]
        stated = {shape.label: self._classes_named(shape.label) for shape in shapes if shape.label}
        # A file may deny the parts of every other class, so absences say nothing of the picture's own.
        drawn = [shape for shape in shapes if shape.form != "absent"]
        picture, size = self._picture(marked, {c for shape in drawn if shape.label for c in stated[shape.label]})
        unlabelled = [shape for shape in drawn or shapes if not shape.label]
        folder = self._class_named((marked.file.absolute().parent / marked.name).parent.name) or ""
        default = picture.label or folder or (self._guess_class(unlabelled) if unlabelled else "")
        grouped: dict[str, dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        for shape in drawn:
            name = shape.label or default
            classes = stated.get(name, [default])
            if not classes:
                self._skip_class(marked, f"the dataset has no class {name!r}{self._nearest_class(name)}")
            elif picture.label and picture.label not in classes:
                self._skip_class(marked, f"marked as {name!r}, but the image is in the class {picture.label!r}")
            else:
                label = picture.label or (folder if folder in classes else classes[0])
                if concept := self._concept(marked, label, shape.concept):
                    grouped[label][concept].append(shape)
        exemplars = []
        outside: list[Shape] = []
        for label in list(grouped) or filter(None, [default]):
            marks = {
                c: mark for c, parts in grouped[label].items() if (mark := draw_mark(parts, size, "user", outside))
            }
            denied = [s for s in shapes if s.form == "absent" and (not s.label or label in stated[s.label])]
            absent = tuple(concept for concept in self._absent(marked, label, denied) if concept not in marks)
            if marks or absent:
                key = picture.key if picture.label else f"{label}/{picture.key}"
                exemplars.append(replace(picture, label=label, key=key, marks=marks, absent=absent))
        for shape in outside:
            note = f"{marked.file}: {marked.name}: a shape of {shape.concept!r} lies outside the picture"
            self._skipped["shapes"].append(note)
        return exemplars

    def _absent(self, marked: MarkedPicture, label: str, shapes: list[Shape]) -> list[str]:
        """The concepts that `shapes` deny. A name that the class lacks is no fault: flags have other uses too."""
        if label not in self._lists:
            return list({fold(shape.concept): concept_name(shape.concept) for shape in shapes}.values())
        known = self._lists[label].concepts
        found = {shape.concept: lookup(shape.concept, known) for shape in shapes}
        self._skipped["absences"] += [
            f"{marked.file}: the class {label!r} has no concept {name!r}{nearest(name, known)}"
            for name, concept in found.items()
            if not concept and not marked.optional
        ]
        return [concept for concept in known if concept in found.values()]

    def _skip_class(self, marked: MarkedPicture, reason: str) -> None:
        notes = self._skipped["marks of other classes"] if marked.optional else self._problems
        notes.append(f"{marked.file}: {marked.name}: {reason}")

    def _classes_named(self, name: str) -> Sequence[str]:
        """The classes that a name stands for: a family's, or the one of that name."""
        if family := lookup(name, self._families):
            return self._families[family]
        return [label] if (label := self._class_named(name)) else self._families.get("*", [])

    def _with_class(self, shape: Shape) -> Shape:
        """Spell the shape's class as the dataset does. A name may carry its class or family, as in `dog/snout`."""
        if shape.label:
            return replace(shape, label=self._class_named(shape.label) or shape.label)
        prefix, *concept = re.split("[/:]", shape.concept, maxsplit=1)
        if concept and self._classes_named(prefix) and fold(shape.concept) not in self._listed:
            return replace(shape, label=self._class_named(prefix) or prefix, concept=concept[0])
        return shape

    def _concept(self, marked: MarkedPicture, label: str, name: str) -> str | None:
        if label not in self._lists and concept_name(name):
            return self._spellings.setdefault((label, fold(name)), concept_name(name))
        if (asked := (marked.file, label, name)) not in self._concepts:
            known = self._lists[label].concepts if label in self._lists else []
            self._concepts[asked] = lookup(name, known)
            if self._concepts[asked] is None:
                hint = nearest(name, known)
                self._problems.append(f"{marked.file}: the class {label!r} has no concept {name!r}{hint}")
        return self._concepts[asked]

    def _picture(self, marked: MarkedPicture, labels: set[str]) -> tuple[Exemplar, tuple[int, int]]:
        """The marked picture as an exemplar with no marks, and the size that the coordinates refer to.

        The user's own picture has no label yet.
        """
        content = _read(marked.picture) if isinstance(marked.picture, Path) else marked.picture
        file = self._locator.original(marked, content, labels)
        original = dataset_exemplar(file) if file else None
        if original and content in (None, original.picture):
            return original, _checked_size(marked, original)
        name = PurePosixPath(marked.name).name
        own = Exemplar(**vars(identify(content or b"")), label="", source="own", key=name, marks={}, picture=content)
        # A copy may be stretched, as maps are, so the coordinates are checked against the copy.
        return original or own, _checked_size(marked, own)

    def _guess_class(self, shapes: list[Shape]) -> str:
        """The only class that fits the concepts on the user's own picture, or the first of the only family."""
        fitting = [
            label
            for label in self._classes
            if label not in self._lists or all(lookup(shape.concept, self._lists[label].concepts) for shape in shapes)
        ]
        if len(fitting) == 1 or len(self._classes) == 1:
            return (fitting or self._classes)[0]
        for classes in self._families.values():
            if set(fitting or self._classes) <= set(classes):
                return classes[0]
        raise NotInDataset(
            "not an image of the dataset, so its class is unknown; keep it in a folder named after its class, "
            "or name its marks as in `dog/snout`"
        )

    @staticmethod
    def _joined(earlier: Exemplar, later: Exemplar) -> Exemplar:
        for concept in earlier.marks.keys() & later.marks.keys():
            if (earlier.marks[concept].mask != later.marks[concept].mask).any():
                raise TideError(f"{concept!r} is marked differently on this picture in another file; keep one")
        marks = earlier.marks | later.marks
        absent = tuple(concept for concept in dict.fromkeys(earlier.absent + later.absent) if concept not in marks)
        return replace(earlier, marks=marks, absent=absent)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise TideError(f"cannot be opened: {error.strerror}") from error


def _checked_size(marked: MarkedPicture, picture: Exemplar) -> tuple[int, int]:
    """The size that the coordinates refer to, which must have the upright picture's proportions."""
    width, height = marked.size or (picture.width, picture.height)
    drawn = [shape for shape in marked.shapes if shape.form != "absent"]
    if drawn and abs(width * picture.height / (height * picture.width) - 1) > 0.05:
        raise TideError(
            f"marked at {width} x {height}, but the upright picture is {picture.width} x {picture.height}; "
            "if it has an EXIF rotation, mark it in a tool that applies it, and if the tool resized it, "
            "keep the exported pictures with the marks"
        )
    if drawn and all(len(shape.points) and np.max(shape.points) <= 1 for shape in drawn):
        raise TideError("its coordinates are fractions of the picture's size; give them in pixels")
    return width, height
