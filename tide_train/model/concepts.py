"""Concepts as tensors. A class's concepts fill its first `slot`s, and the other slots are padding."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Numbering(NamedTuple):
    """row_of: (class, slot) long, each slot's concept. filled: (class, slot) bool. names: each concept's name."""

    row_of: Tensor
    filled: Tensor
    names: list[str]


def number_concepts(concepts: Sequence[Sequence[str]], families: Sequence[Hashable] = ()) -> Numbering:
    """Number each class's `concepts`. Among the classes of one family, those of one name are one concept."""
    rows: dict[tuple[Hashable, str], int] = {}
    row_of = torch.zeros(len(concepts), max(1, *map(len, concepts)), dtype=torch.long)
    filled = torch.zeros_like(row_of, dtype=torch.bool)
    for label, names in enumerate(concepts):
        owner = (families[label] if families else None) or label
        for slot, name in enumerate(names):
            row_of[label, slot], filled[label, slot] = rows.setdefault((owner, name), len(rows)), True
    return Numbering(row_of, filled, [name for _, name in rows])


def to_peak(activation: Tensor) -> Tensor:
    """Grad-CAM's last step. activation: (..., patch). Returns ReLU of it with a peak of 1, or all zeros."""
    positive = F.relu(activation)
    return positive / positive.amax(-1, keepdim=True).clamp(min=1e-6)


def pool(patches: Tensor, maps: Tensor) -> Tensor:
    """Equation 4, divided by the map's sum so that a part's size does not count.

    patches: (batch, patch, channel). maps: (batch, map, patch) in [0, 1]. Returns (batch, map, channel).
    """
    return (maps / maps.sum(2, keepdim=True).clamp(min=1e-6)) @ patches
