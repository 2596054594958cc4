"""What the writer takes and the reader gives: images, their maps, and exemplars.

Every mask is a (MAP_SIZE, MAP_SIZE) bool array over the whole upright image, stretched to a square.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

MAP_SIZE = 224

MarkKind = Literal["mask", "box", "points"]
Split = Literal["train", "val", "test"]


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """Names one image of a dataset without holding it. `width` and `height` are the upright image's."""

    key: str
    sha256: str
    fingerprint: str
    domain: str
    label: str
    split: Split | None
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class Annotation:
    """One image's maps. A concept of its class that `concepts` lacks is not annotated.

    masks: (concept, height, width) bool; empty where the concept is not visible.
    confidence: (concept,) float32 in [0, 1].
    """

    image: ImageRecord
    concepts: tuple[str, ...]
    masks: np.ndarray
    confidence: np.ndarray

    @property
    def present(self) -> np.ndarray:
        """(concept,) bool: whether each concept is visible."""
        return np.asarray(self.masks.any(axis=(1, 2)))


@dataclass(frozen=True, eq=False)
class Mark:
    """Where one concept is on an exemplar; never empty.

    A `mask` follows the part's outline, a `box` lies around the part, and `points` are small discs inside it.
    `made_by` says who or what placed it.
    """

    mask: np.ndarray
    kind: MarkKind = "mask"
    made_by: str = "user"


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A picture with marks. The concepts in `absent` are marked as not visible there, and any other is unknown.

    `source` says where the picture is: an image of the `dataset` is only referred to, a `generated` one is
    stored, and the user's `own` is stored apart and published only on request. Only the first has a `domain`.
    """

    label: str
    source: Literal["dataset", "generated", "own"]
    key: str
    sha256: str
    fingerprint: str
    width: int
    height: int
    marks: dict[str, Mark]
    domain: str | None = None
    prompt: str | None = None
    seed: int | None = None
    picture: bytes | None = field(default=None, repr=False)
    absent: tuple[str, ...] = ()

    @property
    def diffused(self) -> bool:
        """Whether a diffusion model drew it. No other picture has a seed."""
        return self.seed is not None

    @cached_property
    def content_id(self) -> str:
        """Changes when the picture, a mark or an absence does."""
        digest = hashlib.sha256(self.sha256.encode())
        for concept, mark in sorted(self.marks.items()):
            digest.update(f"\0{concept}\0{mark.kind}\0".encode() + np.packbits(mark.mask).tobytes())
        for concept in sorted(self.absent):
            digest.update(f"\0{concept}\0absent\0".encode())
        return digest.hexdigest()
