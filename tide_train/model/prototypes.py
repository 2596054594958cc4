"""The class score of a recipe with a `decision`: each class looks for its own parts, and is scored on what it finds."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.backbones import Features
from tide_train.model.network import Network
from tide_train.recipes import Decision

_SCALE = 30  # Brings cosines to about the range of logits, which calibration then adjusts.


class Means(nn.Module):
    """Mean unit vectors, and the metric to compare with them in.

    centre: (channel,). means: (mean, channel), less the centre. whitening: (channel, channel).
    """

    def __init__(self, count: int, channels: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(channels))
        self.means = nn.Buffer(torch.zeros(count, channels))
        self.whitening = nn.Buffer(torch.eye(channels))

    def centred(self, vectors: Tensor) -> Tensor:
        """(..., channel): unit vectors less the centre."""
        return F.normalize(vectors, dim=-1) - self.centre

    def whitened(self, centred: Tensor) -> Tensor:
        """(..., channel): unit vectors in which the directions that vary within a mean count less."""
        return F.normalize(centred @ self.whitening, dim=-1)


def whole(features: Features) -> Tensor:
    """(batch, channel): the CLS token, or else the mean patch."""
    return features.token if features.token.shape[1] else features.patches.mean(1)


class Prototypes(nn.Module):
    """`wholes` has a mean for each class, and `parts` one for each slot that is `scored`, (class, slot) bool.

    A class without concepts has the whole picture as its one part.
    """

    def __init__(self, network: Network, decision: Decision) -> None:
        super().__init__()
        self.decision = decision
        self.scored = nn.Buffer(network.filled.clone(), persistent=False)
        self.scored[:, 0] = True
        self.parts = Means(int(self.scored.sum()), network.backbone.channels)
        self.wholes = Means(len(self.scored), network.backbone.channels)

    def forward(self, features: Features, logits: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, class) scores, given the class head's logits, and each part's cosine, (batch, class, slot)."""
        parts, wholes, decision = self.parts, self.wholes, self.decision
        patches = parts.centred(features.patches)
        likeness = F.normalize(parts.means, dim=1) @ F.normalize(patches, dim=2).mT
        found = (likeness / decision.temperature).softmax(2) @ patches
        by_slot = logits.new_zeros(len(logits), *self.scored.shape)
        by_slot[:, self.scored] = (parts.whitened(found) * parts.whitened(parts.means)).sum(2)
        by_parts = by_slot.sum(2) / self.scored.sum(1)
        by_whole = wholes.whitened(wholes.centred(whole(features))) @ wholes.whitened(wholes.means).T
        return _SCALE * (decision.concepts * by_parts + decision.centroid * by_whole) + decision.head * logits, by_slot
