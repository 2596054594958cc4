"""The trained network: a backbone, a class head, a concept head, and their saliency maps.

A class's concepts fill its first `slot`s; the other slots are padding.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.recipes import Recipe
from tide_vision import Backbone, Tokens


def to_peak(activation: Tensor) -> Tensor:
    """Grad-CAM's last step. activation: (..., patch). Returns ReLU of it with a peak of 1, or all zeros."""
    positive = F.relu(activation)
    return positive / positive.amax(-1, keepdim=True).clamp(min=1e-6)


def pool(patches: Tensor, maps: Tensor) -> Tensor:
    """Equation 4, divided by the map's sum so that a part's size does not count.

    patches: (batch, patch, channel). maps: (batch, map, patch) in [0, 1]. Returns (batch, map, channel).
    """
    return (maps / maps.sum(2, keepdim=True).clamp(min=1e-6)) @ patches


class Network(nn.Module):
    """`concepts` names each class's concepts, in label order.

    concept_of: (class, slot) long, each slot's row of the concept head. filled: (class, slot) bool.
    name_of: (concept,) long, equal for concepts of one name.
    """

    def __init__(self, backbone: Backbone, concepts: Sequence[Sequence[str]], recipe: Recipe) -> None:
        super().__init__()
        self.backbone, self.concepts, self.frozen = backbone, concepts, recipe.frozen
        self._adapts = not (recipe.frozen or (recipe.fixed_statistics and recipe.pretrained))
        rows: dict[tuple[int | None, str], int] = {}
        concept_of = torch.zeros(len(concepts), max(1, *map(len, concepts)), dtype=torch.long)
        filled = torch.zeros_like(concept_of, dtype=torch.bool)
        for label, names in enumerate(concepts):
            for slot, name in enumerate(names):
                concept_of[label, slot] = rows.setdefault((None if recipe.share_concepts else label, name), len(rows))
                filled[label, slot] = True
        numbers: dict[str, int] = {}
        name_of = [numbers.setdefault(name, len(numbers)) for _, name in rows] or [0]
        self.concept_of = nn.Buffer(concept_of, persistent=False)
        self.filled = nn.Buffer(filled, persistent=False)
        self.name_of = nn.Buffer(torch.tensor(name_of), persistent=False)

        channels = backbone.channels
        self.class_head = nn.Linear(channels + backbone.token_channels, len(concepts))
        self.concept_head = nn.Linear(channels, len(name_of))
        # Large random heads would send noise into pretrained features.
        nn.init.zeros_(self.class_head.weight)
        nn.init.normal_(self.concept_head.weight, std=0.01)
        # A frozen backbone leaves the contrastive loss nothing to shape but this.
        self.embed: nn.Module = nn.Identity()
        if recipe.frozen and recipe.losses.contrast:
            self.embed = linear = nn.Linear(channels, channels)
            nn.init.eye_(linear.weight)
            nn.init.zeros_(linear.bias)
        backbone.requires_grad_(not recipe.frozen)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.backbone.train(mode and self._adapts)
        return self

    def class_logits(self, features: Tokens) -> Tensor:
        """(batch, class), from the mean patch and any CLS token."""
        return self.class_head(torch.cat([features.patches.mean(1), features.token], 1))

    def concept_logits(self, features: Tokens) -> Tensor:
        """(batch, concept)."""
        return self.concept_head(features.patches.mean(1))

    def class_saliency(self, features: Tokens, labels: Tensor) -> Tensor:
        """Grad-CAM of each image's class in `labels` (batch,). Returns (batch, patch) in [0, 1]."""
        weights = self.class_head.weight[labels, : self.backbone.channels]
        return to_peak(weights[:, None] @ features.patches.mT)[:, 0]

    def concept_saliency(self, features: Tokens, labels: Tensor) -> Tensor:
        """Grad-CAM of the concepts of each image's class. Returns (batch, slot, patch) in [0, 1]; padding is 0."""
        weights = F.embedding(self.concept_of[labels], self.concept_head.weight)
        return to_peak(weights @ features.patches.mT) * self.filled[labels, :, None]

    def concept_features(self, features: Tokens, maps: Tensor) -> Tensor:
        """The features under maps of (batch, map, patch). Returns (batch, map, channel), 0 for an empty map."""
        return self.embed(pool(features.patches, maps)) * maps.any(2, keepdim=True)
