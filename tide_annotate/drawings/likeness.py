"""Check that a class's images show what its drawings do: a `mouse` may be an animal, and a `keyboard` a piano.

Run as a module, it writes the library's prototypes, which must follow any change to the library's drawings.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

from tide_annotate.bundled import FOLDER, LibraryClass, library_classes
from tide_annotate.drawings.render import render
from tide_schema.format import Exemplar, json_id
from tide_schema.images import ImageFile, UnreadableImage, load_picture
from tide_schema.runtime import progress
from tide_vision import DEFAULT_BACKBONE, Inference, image_pool, load_backbone

PROTOTYPES = FOLDER / "prototypes.safetensors"
IMAGES = 8
"""The most images of a class and domain that are compared."""
MOST_CLOSER = 5
"""The images may be closer to this many of the library's classes than to their own drawings."""

_FIRST = 3
_SIDE = 224


class Prototypes:
    """Sums up pictures in one vector, always by DINOv2-S, whatever backbone the maps come from."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._network = Inference(load_backbone(DEFAULT_BACKBONE, _SIDE).to(device))

    def embed(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        """(picture, channel) float32: the direction of each picture's CLS token, beside that of its mean patch."""

        def one(picture: Image.Image) -> torch.Tensor:
            pixels = torch.from_numpy(np.array(picture.resize((_SIDE, _SIDE))))
            patches, token = self._network(pixels.permute(2, 0, 1)[None])
            return F.normalize(torch.cat([token, patches.mean(1)])).flatten().cpu()

        with image_pool(self._device) as pool:
            return torch.stack(pool.each(one, pictures))

    def of(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        """(channel,) float32 of unit length: the pictures' mean."""
        return F.normalize(self.embed(pictures).mean(0), dim=0)

    def of_library(self, entry: LibraryClass) -> torch.Tensor:
        """The prototype of a library class's drawings."""
        return self.of([load_picture(render(path.read_bytes()).picture) for path in entry.drawings])


def unsuited_groups(
    drawings: Mapping[str, Sequence[Exemplar]],
    groups: Mapping[tuple[str, str], Sequence[ImageFile]],
    device: torch.device,
) -> set[tuple[str, str]]:
    """The classes and domains whose images are more like many of the library's classes than like their own drawings.

    A rank and not a distance, since any cartoon is near every drawing, and any photo far from them. Each domain is
    judged by its own images, outside any test split, so that no other can shape its maps.
    """
    prototypes, own, unsuited = Prototypes(device), {}, set()
    library = torch.stack(list(load_file(PROTOTYPES).values())).float()
    with progress("Comparing drawings with images", len(groups)) as advance:
        for (label, domain), files in groups.items():
            if label not in own:
                own[label] = prototypes.of([load_picture(drawing.picture or b"") for drawing in drawings[label]])
            pictures = _readable([file for file in files if file.split != "test"] or files)
            images, closer = torch.zeros(0, library.shape[1]), 0
            # Most classes are settled by their first few images, which are then closest to their own drawings.
            for count in (_FIRST, IMAGES - _FIRST):
                if (closer or not len(images)) and (more := list(islice(pictures, count))):
                    images = torch.cat([images, prototypes.embed(more)])
                    closer = int((library @ images.mean(0) > own[label] @ images.mean(0)).sum())
            if closer > MOST_CLOSER:
                unsuited.add((label, domain))
            advance(1)
    return unsuited


def _readable(files: Sequence[ImageFile]) -> Iterator[Image.Image]:
    """The pictures in a fixed random order."""
    for file in sorted(files, key=lambda file: json_id(file.key)):
        with suppress(UnreadableImage):
            yield file.load(_SIDE)


if __name__ == "__main__":
    on_cpu = Prototypes(torch.device("cpu"))
    save_file({entry.name: on_cpu.of_library(entry).half() for entry in library_classes()}, PROTOTYPES)
