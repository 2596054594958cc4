"""Edge-aware upsampling, which lets a map follow outlines finer than a patch."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tide_schema.format import MAP_SIZE

SIDE = MAP_SIZE // 2
_REACH = (1, 3)
_TOLERANCE = 0.1
"""The difference in colour that counts as an edge, as a share of the mean difference around the pixel."""
_NOISE = 0.002


def follow_edges(scores: torch.Tensor, picture: Image.Image, steps: int) -> torch.Tensor:
    """Upsample scores, then average each pixel `steps` times with those neighbours that share its colour.

    This is a form of pixel-adaptive mask refinement.
    scores: (concept, height, width) float32. Returns (concept, SIDE, SIDE) float32.
    """
    small = np.array(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3))
    colours = torch.from_numpy(small).to(scores.device).permute(2, 0, 1).contiguous() / 255
    contrast = torch.stack(_neighbours(colours)).sub_(colours).abs_().mean(1)
    weights = torch.softmax(contrast / -(_TOLERANCE * contrast.mean(0) + _NOISE), 0).unbind()
    scores = F.interpolate(scores.contiguous()[None], SIDE, mode="bicubic")[0]
    for _ in range(steps):
        neighbours, scores = _neighbours(scores), torch.zeros_like(scores)
        for weight, neighbour in zip(weights, neighbours, strict=True):
            scores.addcmul_(weight, neighbour)
    return scores


def _neighbours(planes: torch.Tensor) -> list[torch.Tensor]:
    """The planes shifted in each of eight directions, by each distance in reach."""
    margin = max(_REACH)
    padded = F.pad(planes, (margin,) * 4, mode="replicate")
    return [
        padded[:, margin + down : margin + down + SIDE, margin + right : margin + right + SIDE]
        for distance in _REACH
        for down in (-distance, 0, distance)
        for right in (-distance, 0, distance)
        if down or right
    ]
