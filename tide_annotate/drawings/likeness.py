"""Check that a class's images show the thing that its drawings do: `mouse` may be an animal, and `keyboard` a piano."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tide_annotate.transfer.parallel import image_pool
from tide_schema.format import Exemplar, json_id
from tide_schema.images import ImageFile, UnreadableImage, load_picture
from tide_schema.runtime import progress
from tide_vision import DEFAULT_BACKBONE, Inference, load_backbone

LEAST_LIKENESS = 0.2
IMAGES = 8

_SIDE = 224


class Likeness:
    """Compares whole pictures by the cosine of their CLS tokens in DINOv2-S, whatever backbone the maps come from."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._network = Inference(load_backbone(DEFAULT_BACKBONE, _SIDE).to(device))

    def embed(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        """(picture, channel) float32 unit vectors."""

        def one(picture: Image.Image) -> torch.Tensor:
            pixels = torch.from_numpy(np.array(picture.resize((_SIDE, _SIDE))))
            return self._network(pixels.permute(2, 0, 1)[None]).token.cpu()

        with image_pool(self._device) as pool:
            return F.normalize(torch.cat(pool.each(one, pictures)))

    @staticmethod
    def between(images: torch.Tensor, drawings: torch.Tensor) -> float:
        """The cosine of the embedded images' mean with the drawings' mean."""
        return float(F.cosine_similarity(images.mean(0), drawings.mean(0), dim=0))


def unsuited_groups(
    drawings: Mapping[str, Sequence[Exemplar]],
    groups: Mapping[tuple[str, str], Sequence[ImageFile]],
    device: torch.device,
) -> set[tuple[str, str]]:
    """The classes and domains whose images are unlike the class's drawings.

    Each domain is judged by its own images, outside any test split, so that no other can shape its maps.
    """
    likeness, embedded, unsuited = Likeness(device), {}, set()
    with progress("Comparing drawings with images", len(groups)) as advance:
        for (label, domain), files in groups.items():
            if label not in embedded:
                embedded[label] = likeness.embed([load_picture(drawing.picture or b"") for drawing in drawings[label]])
            pictures = list(islice(_readable([file for file in files if file.split != "test"] or files), IMAGES))
            if pictures and likeness.between(likeness.embed(pictures), embedded[label]) < LEAST_LIKENESS:
                unsuited.add((label, domain))
            advance(1)
    return unsuited


def _readable(files: Sequence[ImageFile]) -> Iterator[Image.Image]:
    """The pictures in a fixed random order."""
    for file in sorted(files, key=lambda file: json_id(file.key)):
        with suppress(UnreadableImage):
            yield file.load(_SIDE)
