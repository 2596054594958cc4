"""A set joined with its images, by index, for any training code."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict, get_args

import numpy as np
from PIL import Image

from tide_schema.errors import TideError
from tide_schema.format.reader import AnnotationSet, open_set
from tide_schema.format.records import MAP_SIZE, Split
from tide_schema.images.join import find_images
from tide_schema.runtime.arguments import as_list
from tide_schema.runtime.console import log


class Item(TypedDict):
    """One image. Slot `i` is the `i`-th concept of its class, and every item has as many slots as the largest class."""

    key: str
    image: np.ndarray
    """(3, height, width) uint8, upright RGB."""
    label: int
    """An index into `AnnotatedImages.classes`."""
    concepts: np.ndarray
    """(slot,) int64: indices into `AnnotatedImages.concepts`, and -1 past the class's last."""
    masks: np.ndarray
    """(slot, height, width) bool."""
    annotated: np.ndarray
    """(slot,) bool. Where it is false the mask says nothing: leave that slot out of every loss."""
    present: np.ndarray
    """(slot,) bool. A concept is not visible where it is `annotated` and not `present`."""
    confidence: np.ndarray
    """(slot,) float32 in [0, 1]; 0 where not annotated."""


class AnnotatedImages:
    """A map-style dataset of `Item`s, which torch's default `DataLoader` can batch. It needs no torch itself.

    annotations: a set's folder, `USER/REPO` or `USER/REPO@VERSION`.
    domain: one domain or several. It may be left out if the set has only one. No other domain is downloaded.
    data: the images on disk; see `find_images`.
    split: `train`, `val` or `test`. By default every image that is not in a test split.
    size: the side of the square that images and masks are stretched to. With None each keeps the image's own size.
    transform: applied to each item.
    """

    def __init__(
        self,
        annotations: str | Path | AnnotationSet,
        domain: str | Sequence[str] = (),
        *,
        data: str | Path | None = None,
        split: Split | None = None,
        size: int | None = MAP_SIZE,
        transform: Callable[[Item], Any] | None = None,
    ) -> None:
        if size is not None and size < 1:
            raise TideError(f"size is {size}. Give a number of pixels, or None for each image's own size.")
        if split not in (None, *get_args(Split)):
            raise TideError(f"There is no split {split!r}. Give train, val or test; a domain goes in `domain`.")
        found = open_set(annotations)
        names = as_list(domain)
        if not names and len(found.domains) != 1:
            raise TideError(f"Name the domain to load. The set has: {', '.join(found.domains) or 'no maps yet'}.")
        entries = {entry.name: entry for entry in map(found.domain_entry, names or found.domains)}

        self.size, self.transform = size, transform
        self.classes = [entry.name for entry in found.classes]
        self.concepts = [(entry.name, concept) for entry in found.classes for concept in entry.concepts]
        """Every concept, as its class and its name."""
        self._labels = {name: label for label, name in enumerate(self.classes)}
        self._slots = {entry.name: entry.concepts for entry in found.classes}
        self._first = np.cumsum([0, *map(len, self._slots.values())])
        self._width = max(map(len, self._slots.values()))

        self._rows = [
            (maps, row)
            for maps in map(found.domain, entries)
            for row, image in enumerate(maps.images)
            if (image.split == split if split else image.split != "test")
        ]
        if not self._rows:
            wanted = f"in the split {split!r}" if split else "outside its test split"
            raise TideError(f"The set has no image of {', '.join(entries)} {wanted}. Choose another `split`.")
        self._files = find_images(found, [maps.images[row] for maps, row in self._rows], data)
        for name, entry in entries.items():
            # Fetched and verified now, so that no worker downloads and a fault shows before training starts.
            found.domain(name).maps.verify()
            if entry.borrowed:
                log.warning("Some maps of %s come from another domain's marks: it is not strictly single-source.", name)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        maps, row = self._rows[index]
        annotation, picture = maps[row], self._files[index].load(self.size)
        if self.size:
            picture = picture.resize((self.size, self.size), Image.Resampling.BILINEAR)
        label, slots = self._labels[annotation.image.label], self._slots[annotation.image.label]
        item = Item(
            key=annotation.image.key,
            image=np.asarray(picture).transpose(2, 0, 1).copy(),
            label=label,
            concepts=np.full(self._width, -1, np.int64),
            masks=np.zeros((self._width, picture.height, picture.width), bool),
            annotated=np.zeros(self._width, bool),
            present=np.zeros(self._width, bool),
            confidence=np.zeros(self._width, np.float32),
        )
        item["concepts"][: len(slots)] = range(*self._first[label : label + 2])
        filled = [slots.index(concept) for concept in annotation.concepts]
        item["annotated"][filled] = True
        item["present"][filled] = annotation.present
        item["confidence"][filled] = annotation.confidence
        for slot, mask in zip(filled, annotation.masks, strict=True):
            item["masks"][slot] = mask if mask.shape[::-1] == picture.size else _stretched(mask, picture.size)
        return self.transform(item) if self.transform else item


def _stretched(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(mask.view(np.uint8)).resize(size, Image.Resampling.NEAREST))
