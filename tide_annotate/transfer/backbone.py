"""Patch features from a ViT, by default DINOv2-S."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tide_annotate.transfer.interface import Embedded
from tide_schema.errors import TideError
from tide_schema.format import Stage
from tide_vision import DEFAULT_BACKBONE, Inference, describe_backbone, image_pool, inference_precision, load_backbone

_GPU_BATCH = 64
_REFERENCE_DEPTH = 12


class BackboneFeatures:
    """A ViT's patches after each of `layers`, standardised, on a grid that keeps the picture's proportions.

    `layers` count from 1 in a ViT of 12 blocks, and are scaled to any other depth. A picture gets as many patches as
    it would enlarged `zoom` times, but no fewer than `patches[0]` and no more than `patches[1]`.
    """

    save_every = 32

    def __init__(
        self,
        device: torch.device,
        backbone: str | None = None,
        *,
        patches: tuple[int, int],
        layers: Sequence[int],
        zoom: float = 1.4,
    ) -> None:
        self._device, self._name = device, backbone or DEFAULT_BACKBONE
        self._patches, self._layers, self._zoom = patches, tuple(layers), zoom

    @cached_property
    def stage(self) -> Stage:
        """The model, revision and every setting that shapes the grids. Loads no weights."""
        info = describe_backbone(self._name)
        return Stage(
            name="dinov2" if "dinov2" in info.architecture else "vit",
            model=info.repo,
            revision=info.revision,
            settings={
                "patches": list(self._patches),
                "layers": list(self._layers),
                "zoom": self._zoom,
                "precision": inference_precision(info, self._device),
            },
        )

    def check(self) -> None:
        """Load a backbone that the user named, to see that it is a ViT with weights."""
        if self._name != DEFAULT_BACKBONE:
            _ = self._vit

    def grid_shape(self, picture: Image.Image, patch: int) -> tuple[int, int]:
        """The rows and columns of a picture's grid, for patches of `patch` pixels."""
        fewest, most = self._patches
        count = min(max(picture.width * picture.height * (self._zoom / patch) ** 2, fewest), most)
        ratio = min(max(picture.size) / min(picture.size), 4)
        short = max(1, round(math.sqrt(count / ratio)))
        long = int(count / short)
        return (long, short) if picture.height > picture.width else (short, long)

    def describe(self, pictures: Sequence[Image.Image], phrase: str) -> list[Embedded]:
        """Describe pictures. A ViT has no use for the `phrase`."""
        if not pictures:
            return []
        with image_pool(self._device) as pool:
            patch = self._vit.backbone.patch
            if self._device.type == "cpu":
                grids = pool.each(lambda picture: self._grids([self._pixels(picture, patch)])[0], pictures)
            else:
                grids = self._in_batches(pool.each(lambda picture: self._pixels(picture, patch), pictures))
        return [Embedded(picture, grid) for picture, grid in zip(pictures, grids, strict=True)]

    def _pixels(self, picture: Image.Image, patch: int) -> np.ndarray:
        rows, columns = self.grid_shape(picture, patch)
        return np.asarray(picture.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC))

    def _in_batches(self, pictures: Sequence[np.ndarray]) -> list[torch.Tensor]:
        by_shape, grids = defaultdict(list), dict[int, torch.Tensor]()
        for index, picture in enumerate(pictures):
            by_shape[picture.shape].append(index)
        for indices in by_shape.values():
            for start in range(0, len(indices), _GPU_BATCH):
                batch = indices[start : start + _GPU_BATCH]
                grids.update(zip(batch, self._grids([pictures[index] for index in batch]), strict=True))
        return [grids[index] for index in range(len(pictures))]

    def _grids(self, pictures: Sequence[np.ndarray]) -> torch.Tensor:
        """(picture, row, column, channel) float32, from pictures of one shape."""
        backbone, pixels = self._vit.backbone, torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)
        layers = sorted({math.ceil(layer * backbone.depth / _REFERENCE_DEPTH) for layer in self._layers})
        states = [F.layer_norm(state, state.shape[2:], eps=1e-6) for state in self._vit.hidden_states(pixels, layers)]
        return torch.cat(states, 2).unflatten(1, (pixels.shape[2] // backbone.patch, -1))

    @cached_property
    def _vit(self) -> Inference:
        backbone = load_backbone(self._name)
        if not backbone.patch:
            raise TideError(f"{self._name} is a CNN, whose grid is too coarse for maps. Use a ViT, or the default.")
        return Inference(backbone.to(self._device), exact_start=False)
