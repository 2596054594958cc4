"""What is kept of the source after training: the signatures, and how far to trust them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.backbones import Features
from tide_train.model.network import Network, to_peak
from tide_train.model.prototypes import Prototypes
from tide_train.recipes import Recipe


class Evidence(NamedTuple):
    """scores: (batch, class), which decide before any correction. distances: (batch, class, slot) in [0, 2]."""

    scores: Tensor
    distances: Tensor


class Signatures(nn.Module):
    """concepts: (concept, channel), equation 6.

    calibration: (2,), the weights of a class's score and of its verification in the confidence.
    corrects: () bool, false if the safe correction did harm on held-out images.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.concepts = nn.Buffer(torch.zeros_like(network.concept_head.weight))
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0]))
        self.corrects = nn.Buffer(torch.tensor(False))
        self.prototypes = Prototypes(network, recipe.decision) if recipe.decision else None
        self.recheck = recipe.recheck
        self.to(self.concepts.device)

    def scores(self, network: Network, features: Features) -> Tensor:
        """(batch, class): what decides the class before any correction."""
        logits = network.class_logits(features)
        return logits if self.prototypes is None else self.prototypes(features, logits)[0]

    def evidence(self, network: Network, features: Features) -> Evidence:
        """The scores, and the distances that the confidence and the safe correction rest on. Padding is 1."""
        if self.prototypes is None or not self.prototypes.decision.verifies:
            return Evidence(self.scores(network, features), self.distances(network, features))
        scores, cosines = self.prototypes(features, network.class_logits(features))
        return Evidence(scores, (1 - cosines).clamp(0, 2).where(network.filled, 1))

    def distances(self, network: Network, features: Features) -> Tensor:
        """Lines 4 and 5 of Algorithm 1, for every class. Returns (batch, class, slot) in [0, 2]; padding is 1."""
        found = network.concept_features(features, to_peak(network.concept_head.weight @ features.patches.mT))
        distances = (1 - F.cosine_similarity(found, self.concepts, dim=2)).clamp(0, 2)
        return distances[:, network.concept_of].where(network.filled, 1)
