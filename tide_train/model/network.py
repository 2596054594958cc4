"""The trained network: a backbone and, if the recipe trains any, a class head and a concept head with saliency maps."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.concepts import number_concepts, pool, to_peak
from tide_train.recipes import Recipe
from tide_vision import Backbone, Tokens


class Network(nn.Module):
    """`concepts` names each class's concepts, in label order, and `families` any family of each class.

    concept_of: (class, slot) long, each slot's row of the concept head. filled: (class, slot) bool.
    name_of: (concept,) long, equal for concepts of one name.
    """

    def __init__(
        self,
        backbone: Backbone,
        concepts: Sequence[Sequence[str]],
        recipe: Recipe,
        families: Sequence[str | None] = (),
        heads: bool = True,
    ) -> None:
        super().__init__()
        self.backbone, self.concepts, self.frozen, self.heads = backbone, concepts, recipe.frozen, heads
        self._adapts = not (recipe.frozen or (recipe.fixed_statistics and recipe.pretrained))
        concept_of, filled, names = number_concepts(
            concepts, ["all"] * len(concepts) if recipe.share_concepts else families
        )
        numbers: dict[str, int] = {}
        name_of = [numbers.setdefault(name, len(numbers)) for name in names] or [0]
        self.concept_of = nn.Buffer(concept_of, persistent=False)
        self.filled = nn.Buffer(filled, persistent=False)
        self.name_of = nn.Buffer(torch.tensor(name_of), persistent=False)

        channels = backbone.channels
        if heads:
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

    def class_inputs(self, features: Tokens) -> Tensor:
        """(batch, channel): the mean patch, followed by any CLS token."""
        return torch.cat([features.patches.mean(1), features.token], 1)

    def class_logits(self, features: Tokens) -> Tensor:
        """(batch, class)."""
        return self.class_head(self.class_inputs(features))

    def class_contributions(self, features: Tokens) -> Tensor:
        """(batch, class, slot + 1): what the patches under each concept's saliency add to the logit, then the rest."""
        by_patch = self.class_head.weight[:, : self.backbone.channels] @ features.patches.mT
        saliency = self.every_saliency(features)[:, self.concept_of] * self.filled[..., None]
        parts = (saliency / saliency.sum(2, keepdim=True).clamp(min=1) * by_patch[:, :, None]).mean(3)
        return torch.cat([parts, (self.class_logits(features) - parts.sum(2))[..., None]], 2)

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
        return to_peak(weights @ features.patches.mT) * self.filled[labels][..., None]

    def every_saliency(self, features: Tokens) -> Tensor:
        """Grad-CAM of every concept. Returns (batch, concept, patch) in [0, 1]."""
        return to_peak(self.concept_head.weight @ features.patches.mT)

    def concept_features(self, features: Tokens, maps: Tensor) -> Tensor:
        """The features under maps of (batch, map, patch). Returns (batch, map, channel), 0 for an empty map."""
        return self.embed(pool(features.patches, maps)) * maps.any(2, keepdim=True)
