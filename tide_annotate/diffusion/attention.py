"""Read where each concept is from a diffusion model's cross-attention."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from tide_annotate.diffusion.prompts import Prompt
from tide_schema.format import MAP_SIZE

READOUT = 1
"""Raise it with any change here that moves a mask, so that saved exemplars are drawn again."""

LEVEL_WEIGHTS = (0.1, 0.2, 0.6, 0.1)
"""The weights of the UNet's resolutions, finest first. At 512 px the third is 16 x 16, which places words best."""

_CONTRAST = 1.5
_THRESHOLD = 0.5
_RIVAL = 0.8


class Attention:
    """Running sums of attention, one for each resolution, so memory does not grow with the steps."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._sums: dict[int, torch.Tensor] = {}
        self._counts: Counter[int] = Counter()

    def add(self, layer: Any, args: tuple[torch.Tensor, ...], kwargs: dict[str, Any]) -> None:
        """A cross-attention layer's pre-hook. The last of the batch is the prompt; with guidance the first is not."""
        words = self._prompt.words
        query = layer.head_to_batch_dim(layer.to_q(args[0][-1:])).float()
        key = layer.head_to_batch_dim(layer.to_k(kwargs["encoder_hidden_states"][-1:, words.start : words.stop]))
        # Among the words alone: the start token would take nearly all of it.
        shares = (query @ key.float().mT * layer.scale).softmax(-1).mean(0)
        cells = len(shares)
        self._sums[cells] = self._sums.get(cells, 0) + shares
        self._counts[cells] += 1

    def maps(self, side: int) -> torch.Tensor:
        """(concept, side, side) float32 in [0, 1]: each concept's share of the attention, for a latent of this side."""
        total, weights = torch.zeros(len(self._prompt.words), side, side), 0.0
        for cells, summed in self._sums.items():
            level = math.isqrt(cells)
            weight = LEVEL_WEIGHTS[min(round(math.log2(side / level)), len(LEVEL_WEIGHTS) - 1)]
            mean = summed.cpu().T.unflatten(1, (level, level)) / self._counts[cells]
            total += weight * F.interpolate(mean[None], side, mode="bilinear")[0]
            weights += weight
        first = self._prompt.words.start
        return torch.stack([total[[at - first for at in own]].sum(0) for own in self._prompt.tokens.values()]) / weights


@contextmanager
def recording(unet: torch.nn.Module, prompt: Prompt) -> Iterator[Attention]:
    """Record the UNet's cross-attention to a prompt, without changing what it computes."""
    attention = Attention(prompt)
    with ExitStack() as hooks:
        for name, layer in unet.named_modules():
            if name.endswith("attn2"):
                hooks.enter_context(layer.register_forward_pre_hook(attention.add, with_kwargs=True))
        yield attention


def binarise(maps: torch.Tensor) -> np.ndarray:
    """(concept, height, width) non-negative attention to (concept, MAP_SIZE, MAP_SIZE) bool masks.

    A pixel is in a mask if it lies halfway from the map's floor to its peak, and no other concept is clearly stronger
    there. A map whose peak barely clears its floor gives an empty mask: scaling it up would invent a part.
    """
    maps = F.interpolate(maps[None].float(), MAP_SIZE, mode="bilinear")[0]
    floor = maps.flatten(1).quantile(0.25, dim=1)[:, None, None]
    peak = maps.amax((1, 2), keepdim=True)
    strength = torch.where(peak > _CONTRAST * floor, (maps - floor) / (peak - floor).clamp(min=1e-12), 0)
    return ((strength > _THRESHOLD) & (strength >= _RIVAL * strength.amax(0))).numpy()
