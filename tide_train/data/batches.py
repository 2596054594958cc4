"""Training batches. Each depends only on the seed and its step, which is what lets a run resume exactly."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tide_schema.runtime import map_ahead
from tide_train.data.encoder import Encoder, as_batch
from tide_train.data.parts import rank
from tide_train.data.source import TrainingPicture
from tide_train.data.views import WHOLE, Box, ImageView, restyle, square
from tide_train.model.network import Network
from tide_train.recipes import Recipe
from tide_vision import Tokens

_SMALLEST_CROP = 0.7


class Batch(NamedTuple):
    """`inputs` holds the images and then, if the recipe has views, the same images in their views.

    inputs: (image, 3, height, width) uint8, or a frozen backbone's features.
    labels: (batch,) long. maps: (batch, slot, patch) float32 in [0, 1]. annotated: (batch, slot) bool.
    """

    inputs: Tensor | Tokens
    labels: Tensor
    maps: Tensor
    annotated: Tensor


def fixed_views(examples: Sequence[TrainingPicture], views: Sequence[str]) -> list[ImageView]:
    """What a frozen backbone sees: each image, then each in the one view that its hash picks."""
    styled = [each.view._replace(style=views[rank(each.sha256) % len(views)]) for each in examples] if views else []
    return [each.view for each in examples] + styled


class BatchLoader:
    """One process's share of each step's images. Only a frozen backbone has an `encoder`, and gives features."""

    def __init__(
        self,
        examples: Sequence[TrainingPicture],
        network: Network,
        encoder: Encoder | None,
        recipe: Recipe,
        seed: int,
        process: int = 0,
        processes: int = 1,
    ) -> None:
        self._examples, self._network, self._encoder, self._recipe = examples, network, encoder, recipe
        self._seed, self._device = seed, network.filled.device
        self._places = range(process, recipe.schedule.batch_size, processes)
        self._order = lru_cache(4)(self._epoch)
        self._whole_maps = lru_cache(2**15)(self._maps)

    def __getitem__(self, step: int) -> Batch:
        draws = [step * self._recipe.schedule.batch_size + place for place in self._places]
        size = len(self._examples)
        examples = [self._examples[self._order(draw // size)[draw % size]] for draw in draws]
        inputs: Tensor | Tokens
        if self._encoder:
            inputs = self._encoder.encode(fixed_views(examples, self._recipe.views))
            truths = [self._whole_maps(example, WHOLE) for example in examples]
        else:
            drawn = [self._augmented(*pair) for pair in zip(examples, draws, strict=True)]
            by_view = zip(*(pictures for pictures, _ in drawn), strict=True)
            inputs = as_batch([picture for view in by_view for picture in view]).to(self._device)
            truths = [truth for _, truth in drawn]
        maps, annotated = (torch.from_numpy(np.stack(column)) for column in zip(*truths, strict=True))
        labels = torch.tensor([example.label for example in examples])
        return Batch(inputs, *(tensor.to(self._device) for tensor in (labels, maps.flatten(2), annotated)))

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        """The batches of these steps. A GPU's are prepared ahead on threads; on a CPU those would only compete."""
        if self._device.type != "cuda":
            return map(self.__getitem__, range(start, stop))
        return map_ahead(self.__getitem__, range(start, stop), ahead=16)

    def _epoch(self, number: int) -> np.ndarray:
        random, size = np.random.default_rng([self._seed, 0, number]), len(self._examples)
        weights = np.array([example.weight for example in self._examples])
        if self._recipe.schedule.balanced:
            labels = np.array([example.label for example in self._examples])
            weights /= np.bincount(labels, weights)[labels]
        elif (weights == 1).all():
            return random.permutation(size)
        return random.choice(size, size, p=weights / weights.sum())

    def _maps(self, example: TrainingPicture, box: Box) -> tuple[np.ndarray, np.ndarray]:
        network = self._network
        return example.maps(network.concepts[example.label], network.filled.shape[1], network.backbone.side, box)

    def _augmented(self, example: TrainingPicture, draw: int) -> tuple[list[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """A random crop, perhaps mirrored, and its view. The maps move with it."""
        random, size, views = np.random.default_rng([self._seed, 1, draw]), self._recipe.image_size, self._recipe.views
        width, height = random.uniform(_SMALLEST_CROP, 1, 2).tolist()
        left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
        box = (left, top, min(left + width, 1), min(top + height, 1))
        picture = example.view.file.load(math.ceil(size / _SMALLEST_CROP))
        pixels = np.ascontiguousarray(restyle(square(picture, size, box), example.view.augmentation))
        maps, annotated = self._maps(example, box)
        if random.random() < 0.5:
            pixels, maps = pixels[:, ::-1].copy(), maps[..., ::-1]
        styled = [restyle(pixels, views[random.integers(len(views))], random)] if views else []
        return [pixels, *styled], (maps, annotated)
