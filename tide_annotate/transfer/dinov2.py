"""DINOv2 patch features."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from tide_annotate.transfer.interface import Embedded
from tide_annotate.transfer.parallel import image_pool
from tide_annotate.transfer.vit import PATCH, Precision, Vit, fastest_precision
from tide_schema.errors import TideError
from tide_schema.format import Stage

MODEL = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_GPU_BATCH = 64


class Dinov2:
    """Tokens of DINOv2-S after each of `layers`, on a grid that keeps the picture's proportions.

    A picture gets as many patches as it would enlarged `zoom` times, but no fewer than `patches[0]` and no
    more than `patches[1]`. `precision` defaults to the device's fastest.
    """

    def __init__(
        self,
        device: torch.device,
        *,
        patches: tuple[int, int],
        layers: Sequence[int],
        zoom: float = 1.4,
        precision: Precision | None = None,
    ) -> None:
        self._device = device
        self._patches = patches
        self._layers = tuple(layers)
        self._zoom = zoom
        self._precision = precision or fastest_precision(device)

    @property
    def stage(self) -> Stage:
        """The model, revision and every setting that shapes the grids. Loads no weights."""
        return Stage(
            name="dinov2",
            model=MODEL,
            revision=REVISION,
            settings={
                "patches": list(self._patches),
                "layers": list(self._layers),
                "zoom": self._zoom,
                "precision": self._precision,
            },
        )

    def grid_shape(self, picture: Image.Image) -> tuple[int, int]:
        """The rows and columns of a picture's grid."""
        fewest, most = self._patches
        count = min(max(picture.width * picture.height * (self._zoom / PATCH) ** 2, fewest), most)
        ratio = min(max(picture.size) / min(picture.size), 4)
        short = max(1, round(math.sqrt(count / ratio)))
        long = int(count / short)
        return (long, short) if picture.height > picture.width else (short, long)

    def describe(self, pictures: Sequence[Image.Image], phrase: str) -> list[Embedded]:
        """Describe pictures. DINOv2 has no use for the `phrase`."""
        if not pictures:
            return []
        with image_pool() as pool:
            vit = self._vit
            if self._device.type == "cpu":
                grids = pool.each(lambda picture: vit([self._pixels(picture)])[0], pictures)
            else:
                grids = []
                for start in range(0, len(pictures), _GPU_BATCH):
                    grids += vit(pool.each(self._pixels, pictures[start : start + _GPU_BATCH]), self._patches[1])
        return [Embedded(picture, grid) for picture, grid in zip(pictures, grids, strict=True)]

    def _pixels(self, picture: Image.Image) -> torch.Tensor:
        rows, columns = self.grid_shape(picture)
        resized = picture.resize((columns * PATCH, rows * PATCH), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized))

    @cached_property
    def _vit(self) -> Vit:
        weights = {name: tensor.to(self._device) for name, tensor in load_file(_weights_file()).items()}
        return Vit(weights, self._layers, self._precision)


def _weights_file() -> str:
    from huggingface_hub import hf_hub_download

    try:
        # The revision is a commit, so a cached file is used without asking the Hub.
        return hf_hub_download(MODEL, "model.safetensors", revision=REVISION)
    except OSError as error:
        raise TideError(
            f"Could not download {MODEL} (88 MB): {error}\n"
            f"Go online once, or copy a Hugging Face cache that holds revision {REVISION} and set HF_HOME to it."
        ) from error
