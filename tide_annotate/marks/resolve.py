"""Turn drawings into exemplars: find each one's picture, class and concepts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from tide_annotate.marks.shapes import MarkedPicture, Shape, draw_mark
from tide_schema.errors import TideError
from tide_schema.format import ConceptList, Exemplar
from tide_schema.images import SPLITS, Finder, ImageFile, Listing, Wanted, identify
from tide_schema.names import canonical, concept_name, fold, lookup, nearest

_HINTS = 20
_KEYS_COMPARED = 5000


def dataset_exemplar(file: ImageFile) -> Exemplar:
    """An unmarked exemplar that refers to an image of the dataset, with its picture at hand."""
    picture = file.read()
    identity = vars(identify(picture))
    return Exemplar(file.label, "dataset", file.key, **identity, marks={}, domain=file.domain, picture=picture)


class MarkResolver:
    """Resolves a user's drawings against a dataset and the concept lists that are already fixed."""

    def __init__(self, listing: Listing, finder: Finder, lists: Mapping[str, ConceptList], problems: list[str]) -> None:
        self._finder, self._lists, self._problems = finder, lists, problems
        self._classes, self._domains = listing.classes, listing.domains
        self._spellings: dict[tuple[str, str], str] = {}

    def exemplars(self, drawings: Iterable[MarkedPicture]) -> list[Exemplar]:
        """One exemplar for each marked picture and class. What is wrong goes to `problems`."""
        found: dict[tuple[str, str | None, str], Exemplar] = {}
        for drawing in drawings:
            try:
                for exemplar in self._resolve(drawing):
                    earlier = found.setdefault(identity := (exemplar.label, exemplar.domain, exemplar.sha256), exemplar)
                    found[identity] = self._joined(earlier, exemplar)
            except TideError as error:
                self._problems.append(f"{drawing.file}: {drawing.name}: {error}")
        return list(found.values())

    def _resolve(self, drawing: MarkedPicture) -> list[Exemplar]:
        shapes = [self._with_class(shape) for shape in drawing.shapes]
        picture = self._picture(drawing, {shape.label for shape in shapes if shape.label})
        size = _checked_size(drawing, picture)
        grouped: dict[str, dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        for shape in shapes:
            label = shape.label or picture.label or self._guess_class(drawing, shapes)
            if picture.label and label != picture.label:
                raise TideError(f"marked as {label!r}, but the image is in the class {picture.label!r}")
            if concept := self._concept(drawing, label, shape.concept):
                grouped[label][concept].append(shape)
        exemplars = []
        for label, concepts in grouped.items():
            drawn = {concept: draw_mark(parts, size, "user") for concept, parts in concepts.items()}
            if outside := [concept for concept, mark in drawn.items() if mark is None]:
                raise TideError(f"the mark of {outside[0]!r} is empty or lies outside the picture")
            key = picture.key if picture.label else f"{label}/{picture.key}"
            exemplars.append(replace(picture, label=label, key=key, marks={c: m for c, m in drawn.items() if m}))
        return exemplars

    def _with_class(self, shape: Shape) -> Shape:
        """Spell the shape's class as the dataset does. A name may carry its class, as in `dog/snout`."""
        if shape.label:
            if label := lookup(shape.label, self._classes):
                return replace(shape, label=label)
            raise TideError(f"the dataset has no class {shape.label!r}{nearest(shape.label, self._classes)}")
        prefix, *concept = re.split("[/:]", shape.concept, maxsplit=1)
        if concept and (label := lookup(prefix, self._classes)):
            return replace(shape, label=label, concept=concept[0])
        return shape

    def _concept(self, drawing: MarkedPicture, label: str, name: str) -> str | None:
        if label not in self._lists and concept_name(name):
            return self._spellings.setdefault((label, fold(name)), concept_name(name))
        known = self._lists[label].concepts if label in self._lists else []
        concept = lookup(name, known)
        if concept is None:
            hint = nearest(name, known)
            self._problems.append(f"{drawing.file}: the class {label!r} has no concept {name!r}{hint}")
        return concept

    def _picture(self, drawing: MarkedPicture, labels: set[str]) -> Exemplar:
        """The marked picture as an exemplar with no marks. The user's own has no label yet."""
        name, folder = PurePosixPath(drawing.name), drawing.file.parent
        beside = [path for path in (folder / name, folder / "images" / name) if path.is_file()]
        # A bare name beside the file is trusted only when the file is that one picture's.
        beside += [path for path in [folder / name.name] if path.stem == drawing.file.stem and path.is_file()]
        picture = beside[0].read_bytes() if beside else drawing.embedded
        if picture:
            found = identify(picture)
            key = "/".join([*map(canonical, (folder.absolute() / name).parts[-4:-1]), name.name])
            files = self._finder.find(Wanted(key, found.sha256, found.fingerprint))
            if not files:
                return Exemplar(**vars(found), label="", source="own", key=name.name, marks={}, picture=picture)
        elif drawing.sha256 and drawing.fingerprint:
            files = self._finder.find(Wanted(drawing.name, drawing.sha256, drawing.fingerprint))
        else:
            files = [file for file in self._finder.named_like(name.name) if self._fits(file, name.parts[:-1])]
        files = [file for file in files if file.label in labels] or files
        files = [file for file in files if file.key.endswith(f"/{name.name}")] or files
        if not files:
            raise TideError(f"no such image beside the marks or in the dataset{self._nearest_key(name, labels)}")
        if len(files) > 1 and len({(file.domain, file.label, file.sha256()) for file in files}) > 1:
            raise TideError(f"could be {files[0].key} or {files[1].key}; give its folders in its name")
        return dataset_exemplar(files[0])

    def _nearest_key(self, name: PurePosixPath, labels: set[str]) -> str:
        """A hint, from the class's images if that is known. Comparing keys is slow, so only the first few get one."""
        if len(self._problems) >= _HINTS:
            return ""
        classes = labels or {lookup(name.parent.name, self._classes)} - {None}
        keys = [file.key for file in self._finder.files if not classes or file.label in classes]
        return nearest("/".join(name.parts[-3:]), keys[:_KEYS_COMPARED])

    def _fits(self, file: ImageFile, folders: tuple[str, ...]) -> bool:
        """Whether the last folders of a path name no other class, domain or split than the file's."""
        own = {file.label, file.domain, file.split}
        for folder in folders[-file.key.count("/") :]:
            named = {lookup(folder, self._classes), lookup(folder, self._domains)}
            named |= {SPLITS.get(canonical(folder))} if file.split else set()
            if (named := named - {None}) and not named & own:
                return False
        return True

    def _guess_class(self, drawing: MarkedPicture, shapes: list[Shape]) -> str:
        """The class of the user's own picture: its folder's, or the only one that fits its concepts."""
        if label := lookup((drawing.file.absolute().parent / drawing.name).parent.name, self._classes):
            return label
        fitting = [
            label
            for label in self._classes
            if label not in self._lists or all(lookup(shape.concept, self._lists[label].concepts) for shape in shapes)
        ]
        if len(fitting) == 1 or len(self._classes) == 1:
            return (fitting or self._classes)[0]
        raise TideError(
            "not an image of the dataset, so its class is unknown; keep it in a folder named after its class, "
            "or name its marks as in `dog/snout`"
        )

    @staticmethod
    def _joined(earlier: Exemplar, later: Exemplar) -> Exemplar:
        for concept in earlier.marks.keys() & later.marks.keys():
            if (earlier.marks[concept].mask != later.marks[concept].mask).any():
                raise TideError(f"{concept!r} is marked differently on this picture in another file; keep one")
        return replace(earlier, marks=earlier.marks | later.marks)


def _checked_size(drawing: MarkedPicture, picture: Exemplar) -> tuple[int, int]:
    """The size that the coordinates refer to, which must have the upright picture's proportions."""
    width, height = drawing.size or (picture.width, picture.height)
    if abs(width * picture.height / (height * picture.width) - 1) > 0.05:
        raise TideError(
            f"marked at {width} x {height}, but the upright picture is {picture.width} x {picture.height}; "
            "if it has an EXIF rotation, mark it in a tool that applies it"
        )
    return width, height
