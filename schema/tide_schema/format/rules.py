"""The format's rules for classes, rows and exemplars, which the writer and the validator both apply."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import get_args

import numpy as np

from tide_schema.errors import FormatError
from tide_schema.format.metadata import ConceptList
from tide_schema.format.records import Annotation, Exemplar, ImageRecord, MarkKind, Split

_HEX64 = re.compile(r"[0-9a-f]{64}")


class Rules:
    """Checks the records of one set."""

    def __init__(self, classes: Sequence[ConceptList], map_size: int) -> None:
        self._concepts = {entry.name: entry.concepts for entry in classes}
        self._plane = (map_size, map_size)
        self._keys: set[str] = set()
        if len(self._concepts) != len(classes) or any(len(set(c)) != len(c) for c in self._concepts.values()):
            raise FormatError("unique-names", "A class, or a concept within a class, is listed twice.")

    def check_annotation(self, annotation: Annotation) -> None:
        """Check one row, and that its key is new."""
        image, count = annotation.image, len(annotation.concepts)
        self._check_image(image, annotation.concepts)
        if image.key in self._keys:
            raise FormatError("unique-key", f"Two rows have the key {image.key!r}.")
        self._keys.add(image.key)
        if image.split not in (None, *get_args(Split)):
            raise FormatError("row", f"{image.key!r} has the split {image.split!r}, not train, val or test.")
        if annotation.masks.shape != (count, *self._plane) or annotation.masks.dtype != np.bool_:
            raise FormatError("row", f"{image.key!r} needs {count} bool masks of shape {self._plane}.")
        if annotation.confidence.shape != (count,) or not all(0 <= c <= 1 for c in annotation.confidence.tolist()):
            raise FormatError("confidence", f"{image.key!r} needs a confidence from 0 to 1 for each concept.")

    def check_exemplar(self, exemplar: Exemplar) -> None:
        """Check an exemplar's names, marks and picture."""
        self._check_image(exemplar, exemplar.marks)
        marks, picture = exemplar.marks.values(), exemplar.picture
        stored = {"dataset": picture is None, "generated": picture is not None, "own": True}
        if not stored.get(exemplar.source) or (picture and hashlib.sha256(picture).hexdigest() != exemplar.sha256):
            raise FormatError(
                "exemplar-picture",
                f"The exemplar {exemplar.key!r} must hold the picture with its hash if it is generated, "
                "and no picture if it is from the dataset.",
            )
        if not all(m.mask.shape == self._plane and m.mask.any() and m.kind in get_args(MarkKind) for m in marks):
            raise FormatError("exemplar", f"The exemplar {exemplar.key!r} has an empty or malformed mark.")
        unmarked = (concept for concept in self._concepts[exemplar.label] if concept not in exemplar.marks)
        if not all(concept in unmarked for concept in exemplar.absent):
            raise FormatError(
                "exemplar-absent",
                f"The absent concepts of {exemplar.key!r} are not unmarked ones of {exemplar.label!r}, in their order.",
            )

    def _check_image(self, image: ImageRecord | Exemplar, concepts: Iterable[str]) -> None:
        if not image.key or {"", ".", ".."}.intersection(image.key.split("/")):
            raise FormatError("row", f"The key {image.key!r} is not a relative path.")
        hashes = (_HEX64.fullmatch(value or "") for value in (image.sha256, image.fingerprint))
        if not all(hashes) or min(image.width or 0, image.height or 0) < 1:
            raise FormatError("row", f"{image.key!r} has a malformed hash, fingerprint or size.")
        if image.label not in self._concepts:
            raise FormatError("known-class", f"{image.key!r} has the unlisted class {image.label!r}.")
        remaining = iter(self._concepts[image.label])
        if not all(concept in remaining for concept in concepts):
            raise FormatError(
                "known-concept",
                f"The concepts of {image.key!r} are not those of {image.label!r}, in their order.",
            )
