"""What is kept of the source after training: the signatures, and how far to trust them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.network import Network, to_peak
from tide_train.recipes import Recipe
from tide_vision import Tokens

_SCALE = 30  # Brings cosines to about the range of logits, which calibration then adjusts.


class Evidence(NamedTuple):
    """scores: (batch, class), which decide before any correction. distances: (batch, class, slot) in [0, 2]."""

    scores: Tensor
    distances: Tensor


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


def whole(features: Tokens) -> Tensor:
    """(batch, channel): the CLS token, or else the mean patch."""
    return features.token if features.token.shape[1] else features.patches.mean(1)


class Signatures(nn.Module):
    """The source's mean features, which score and verify an image's classes.

    concepts: (concept, channel), equation 6 as the paper has it, for Algorithm 1.
    parts, wholes: for a recipe with a `decision`, a mean for each slot that is `scored`, (class, slot) bool, and for
        each class. A class without concepts has the whole picture as its one part.
    calibration: (2,), the weights of a class's score and of its verification in the confidence.
    corrects: () bool, false if the safe correction did harm on held-out images.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.decision, self.recheck = recipe.decision, recipe.recheck
        self.concepts = nn.Buffer(torch.zeros_like(network.concept_head.weight))
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0]))
        self.corrects = nn.Buffer(torch.tensor(False))
        if self.decision:
            self.scored = nn.Buffer(network.filled.clone(), persistent=False)
            self.scored[:, 0] = True
            self.parts = Means(int(self.scored.sum()), network.backbone.channels)
            self.wholes = Means(len(self.scored), network.backbone.channels)
        self.to(self.concepts.device)

    def evidence(self, network: Network, features: Tokens) -> Evidence:
        """Each class looks for its own parts, and is scored on what it finds. The distance of padding is 1.

        Without a `decision`, the class head gives the scores, and Algorithm 1 the distances.
        """
        logits, decision = network.class_logits(features), self.decision
        if decision is None:
            return Evidence(logits, self.saliency_distances(network, features))
        parts, wholes = self.parts, self.wholes
        patches = parts.centred(features.patches)
        likeness = F.normalize(parts.means, dim=1) @ F.normalize(patches, dim=2).mT
        found = (likeness / decision.temperature).softmax(2) @ patches
        cosines = logits.new_zeros(len(logits), *self.scored.shape)
        cosines[:, self.scored] = (parts.whitened(found) * parts.whitened(parts.means)).sum(2)
        by_parts = cosines.sum(2) / self.scored.sum(1)
        by_whole = wholes.whitened(wholes.centred(whole(features))) @ wholes.whitened(wholes.means).T
        scores = _SCALE * (decision.concepts * by_parts + decision.centroid * by_whole) + decision.head * logits
        return Evidence(scores, (1 - cosines).clamp(0, 2).where(network.filled, 1))

    def saliency_distances(self, network: Network, features: Tokens) -> Tensor:
        """Lines 4 and 5 of Algorithm 1, for every class. Returns (batch, class, slot) in [0, 2]; padding is 1."""
        found = network.concept_features(features, to_peak(network.concept_head.weight @ features.patches.mT))
        distances = (1 - F.cosine_similarity(found, self.concepts, dim=2)).clamp(0, 2)
        return distances[:, network.concept_of].where(network.filled, 1)
