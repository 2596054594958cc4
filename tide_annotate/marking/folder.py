"""The folder of marks: a LabelMe file for each marked image, beside a copy of the image."""

import hashlib
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from tide_annotate.drawings.files import split_drawings
from tide_annotate.marking.labelme import Content, Part, move_part, new_file, read_part, write_part
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.labelme import read_labelme
from tide_annotate.marks.locate import Locator
from tide_annotate.marks.shapes import MarkedPicture
from tide_annotate.review.suggest import copy_path
from tide_schema.errors import TideError
from tide_schema.images import Finder, ImageFile, Listing, identify
from tide_schema.names import lookup
from tide_schema.runtime import writing


class Conflict(TideError):
    """The file has changed since the page read it."""


@dataclass(frozen=True)
class _File:
    """`revision` is the hash of the file's bytes, or empty if there is no file yet."""

    path: Path
    revision: str
    content: Content
    marked: MarkedPicture
    size: tuple[int, int]


class MarkFolder:
    """Reads and edits the LabelMe files in `path`. The caller lets one thread in at a time.

    `others` are the build's other marks. `marked` has the keys of the images with marks that can be edited here,
    `elsewhere` the files that mark any other image, and `foreign` the folder's files that are only read.
    """

    def __init__(self, path: Path, listing: Listing, others: Sequence[Path]) -> None:
        self.path = path
        self.marked: set[str] = set()
        self.elsewhere: dict[str, Path] = {}
        self._files: dict[str, Path] = {}
        self._images = {file.key: file for file in listing.files}
        foreign, locator, last = dict.fromkeys(split_drawings([path])[0]), Locator(listing, Finder(listing.files)), None
        # Faults in the files are left for the builder's own reading to report.
        pictures = read_marks([path], [], blank=True) + read_marks(split_drawings(others)[1], [])
        for marked in pictures:
            if marked.file != last:
                locator.start_file([each.name for each in pictures if each.file == marked.file])
            key, last = self._key_of(marked, locator, listing), marked.file
            inside, is_labelme = marked.file.is_relative_to(path), not marked.optional
            if key and inside and is_labelme and key not in self._files:
                self._files[key] = marked.file
                self.marked |= {key} if marked.shapes else set()
            elif marked.shapes:
                self.elsewhere |= {key: marked.file} if key else {}
                foreign |= {marked.file: None} if inside else {}
        self.foreign = list(foreign)

    def files(self, classes: Collection[str] | None = None) -> list[Path]:
        """The editable files that have marks: all, or those of some classes."""
        return [self._files[k] for k in sorted(self.marked) if classes is None or self._images[k].label in classes]

    def read(self, image: ImageFile, concepts: Sequence[str]) -> tuple[str, list[Part]]:
        """The revision of an image's file, and what it says of each concept."""
        file = self._open(image)
        return file.revision, [read_part(concept, file.marked.shapes, file.size, concepts) for concept in concepts]

    def write(self, image: ImageFile, revision: str, parts: Sequence[Part], concepts: Sequence[str]) -> str:
        """Replace some concepts' marks if the file is still at `revision`, and give its new revision."""
        if image.key in self.elsewhere:
            raise TideError(f"This picture is marked in {self.elsewhere[image.key]}, so change its marks there.")
        file = self._open(image)
        if file.revision != revision:
            raise Conflict("This picture was changed in another tab or program, so your last change was not saved.")
        for part in parts:
            write_part(file.content, part, file.size, concepts)
        if not file.revision:
            with writing(file.path.with_name(file.content["imagePath"]), durable=True) as copy:
                copy.write(image.read())
        return self._save(image, file)

    def move_part(self, classes: Collection[str], old: str | None, new: str | None, concepts: Sequence[str]) -> None:
        """Rename, set aside or bring back a concept's marks in all files of some classes."""
        images = [image for key in self._files if (image := self._images[key]).label in classes]
        for image, file in [(image, self._open(image)) for image in images]:
            before = deepcopy(file.content)
            move_part(file.content, old, new, concepts)
            if file.content != before:
                self._save(image, file)

    def _key_of(self, marked: MarkedPicture, locator: Locator, listing: Listing) -> str | None:
        with suppress(TideError, OSError):
            content = _picture(marked)
            # A copy that lies at its key is found without reading the whole dataset.
            if isinstance(marked.picture, Path) and marked.picture.is_relative_to(self.path):
                image = self._images.get(marked.picture.relative_to(self.path).as_posix())
                if image and image.read() == content:
                    return image.key
            names = {shape.label for shape in marked.shapes if shape.label and shape.form != "absent"}
            classes = listing.classes if names else []
            image = locator.original(marked, content, {label for name in names if (label := lookup(name, classes))})
            return image.key if image else None
        return None

    def _open(self, image: ImageFile) -> _File:
        picture = image.read()
        found = identify(picture)
        size = found.width, found.height
        if (path := self._files.get(image.key)) and path.exists():
            return _parse(path, size)
        copy = copy_path(self.path, image.key, picture)
        if copy.exists() and copy.read_bytes() != picture:
            raise TideError(f"{copy} is another picture than {image.key}. Move it and its marks away.")
        # `a.jpg` and `a.png` cannot both have `a.json`.
        for path in (copy.with_suffix(".json"), copy.with_name(f"{copy.name}.json")):
            if not path.exists():
                return _File(path, "", new_file(copy.name, size), MarkedPicture(path, copy.name, []), size)
            if (file := _parse(path, size)).marked.picture == copy:
                return file
        raise TideError(f"{path} holds the marks of another picture than {image.key}. Rename it.")

    def _save(self, image: ImageFile, file: _File) -> str:
        data = json.dumps(file.content).encode()
        with writing(file.path, durable=True) as opened:
            opened.write(data)
        self._files[image.key] = file.path
        has_marks = read_labelme(file.content, file.path, [])[0].shapes
        self.marked = self.marked | {image.key} if has_marks else self.marked - {image.key}
        return hashlib.sha256(data).hexdigest()


def _parse(path: Path, size: tuple[int, int]) -> _File:
    data = path.read_bytes()
    try:
        (marked,) = read_labelme(content := json.loads(data), path, [])
    except ValueError as error:
        raise TideError(f"{path} is not a LabelMe file that can be read. Repair it, or move it away.") from error
    if not marked.size and (copy := _picture(marked)):
        size = (found := identify(copy)).width, found.height
    return _File(path, hashlib.sha256(data).hexdigest(), content, marked, marked.size or size)


def _picture(marked: MarkedPicture) -> bytes | None:
    return marked.picture.read_bytes() if isinstance(marked.picture, Path) else marked.picture
