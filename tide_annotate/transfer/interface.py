"""The seams of the transfer stage: features describe pictures, and a matcher turns descriptions into maps."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from tide_schema.format import Mark, Stage
from tide_schema.images import load_picture

_LONGEST_SIDE = 1024
"""No features look closer than this, so larger pictures are shrunk as they are read."""


def working_picture(data: bytes) -> Image.Image:
    """Decode a picture, no larger than the features need."""
    picture = load_picture(data, at_least=_LONGEST_SIDE * 3 // 4)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


@dataclass(frozen=True)
class Embedded:
    """A picture with its features.

    picture: upright RGB, at any size.
    grid: (height, width, channel) float32 descriptors that cover the whole picture, on the working device.
    """

    picture: Image.Image
    grid: torch.Tensor


@dataclass(frozen=True)
class Support:
    """An exemplar as a matcher sees it.

    marks: may be empty. A concept that it lacks is unknown there, not background.
    absent: the concepts that a person says are not in the picture.
    drawn: whether the picture is a drawing or a generated image, and so says little of how real ones vary.
    """

    image: Embedded
    marks: Mapping[str, Mark]
    absent: Collection[str] = ()
    drawn: bool = False


@dataclass(frozen=True)
class Match:
    """One image's maps, in the order of the concepts that the matcher was fitted on.

    masks: (concept, MAP_SIZE, MAP_SIZE) bool; an empty mask says that the concept is not visible.
    confidence: (concept,) float32 in [0, 1]: how far to trust each mask, empty or not.
    """

    masks: np.ndarray
    confidence: np.ndarray


class Features(Protocol):
    """Descriptors of pictures. A picture's grid does not depend on the pictures beside it."""

    @property
    def stage(self) -> Stage:
        """The model, revision and every setting that shapes the grids. Loads no weights."""

    @property
    def save_every(self) -> int:
        """How many images a build annotates between saves, which is the most that a kill can lose."""

    def check(self) -> None:
        """Fail now, before any long work, if the model cannot serve."""

    def describe(self, pictures: Sequence[Image.Image], phrase: str) -> list[Embedded]:
        """Describe pictures of the class called `phrase`."""


class Matcher(Protocol):
    """Maps for the images of one class in one domain."""

    @property
    def stage(self) -> Stage:
        """The name and every setting that shapes the maps."""

    @property
    def sample_size(self) -> int:
        """The most unmarked images that `fit` learns from."""

    @property
    def mirrors(self) -> bool:
        """Whether the support images should include each exemplar's mirror image."""

    def fit(
        self, concepts: Sequence[str], supports: Sequence[Support], sample: Sequence[Embedded]
    ) -> Callable[[Sequence[Embedded]], list[Match]]:
        """Learn `concepts`, each of which is marked on at least one support image. Deterministic."""
