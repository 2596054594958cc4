"""What is kept of the source after training: how classes are scored and explained, and how far to trust that."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.concepts import pool, to_peak
from tide_train.model.network import Network
from tide_train.model.signatures import Evidence, Signatures
from tide_train.recipes import Recipe
from tide_vision import Tokens

_CERTAIN = 30.0  # Its sigmoid is 1 in float32.


class Explanation(NamedTuple):
    """A class for each image of a batch, and why.

    labels: (batch,) long. Of those classes: `contributions` and `distances` as in `Evidence`, the parts' maps,
    (batch, slot, patch) in [0, 1], and the `parts` under them, (batch, slot, channel).
    hidden: (batch, height, width) bool, or None if Algorithm 1 hid nothing.
    """

    labels: Tensor
    contributions: Tensor
    distances: Tensor
    maps: Tensor
    parts: Tensor
    hidden: Tensor | None = None

    def take(self, rows: Tensor | int) -> "Explanation":
        """Some of the batch, or one image without the batch axis."""
        hidden = None if self.hidden is None else self.hidden[rows]
        return Explanation(
            self.labels[rows], self.contributions[rows], self.distances[rows], self.maps[rows], self.parts[rows], hidden
        )


class Decider(nn.Module):
    """Scores classes by their signatures, by the network's class head, or by both, as the recipe's `decision` says.

    concepts: (concept, channel), equation 6 as the paper has it. Only a network with heads has them.
    calibration: (2,), the weights of a class's score and of its verification in the confidence.
    recognition: (2,), the slope and offset from the best score to the log-odds that a picture is of any known class.
    corrects: () bool, false if the safe correction did harm on held-out images.
    """

    def __init__(self, network: Network, recipe: Recipe, families: Sequence[str | None] = ()) -> None:
        super().__init__()
        self.recheck, decision, channels = recipe.recheck, recipe.decision, network.backbone.channels
        self.signatures = Signatures(network.concepts, channels, families, decision) if decision else None
        self.by_parts = decision is not None and (decision.concepts > 0 or not network.heads)
        if network.heads:
            self.concepts = nn.Buffer(torch.zeros(network.concept_head.weight.shape))
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0]))
        self.recognition = nn.Buffer(torch.tensor([0.0, _CERTAIN]))
        self.corrects = nn.Buffer(torch.tensor(False))
        self.to(network.filled.device)

    def evidence(self, network: Network, features: Tokens) -> Evidence:
        """Without a `decision`, the class head gives the scores, and Algorithm 1 the distances."""
        if self.signatures is None:
            return Evidence(network.class_contributions(features), self.paper_distances(network, features))
        contributions, distances = self.signatures(features)
        if weight := self.signatures.decision.head:
            head = network.class_contributions(features)
            if self.by_parts:  # The maps are the locators', so the head's own say nothing of those parts.
                head = F.pad(head.sum(2, keepdim=True), (distances.shape[2], 0))
            contributions = contributions + weight * head
        return Evidence(contributions, distances)

    def known(self, scores: Tensor) -> Tensor:
        """(batch,): the chance that a picture is of any of the classes. scores: (batch, class)."""
        return (self.recognition[0] * scores.amax(1) + self.recognition[1]).sigmoid()

    def maps(self, network: Network, features: Tokens, labels: Tensor) -> Tensor:
        """Where the parts of each image's class are read from. Returns (batch, slot, patch) in [0, 1]; padding is 0."""
        if self.signatures is not None and self.by_parts:
            return self.signatures.locate(features, labels)
        return network.concept_saliency(features, labels)

    def explain(self, network: Network, features: Tokens, labels: Tensor, evidence: Evidence) -> Explanation:
        """The explanation of one class of each image."""
        rows, maps = torch.arange(len(labels)), self.maps(network, features, labels)
        contributions, distances = evidence.contributions[rows, labels], evidence.distances[rows, labels]
        return Explanation(labels, contributions, distances, maps, pool(features.patches, maps))

    def paper_distances(self, network: Network, features: Tokens, unmasked: Tokens | None = None) -> Tensor:
        """Lines 4 and 5 of Algorithm 1, for every class. Returns (batch, class, slot) in [0, 2]; padding is 1.

        In lines 14 and 15, a masked picture's `features` give the saliency, and the `unmasked` ones are pooled.
        """
        if not network.heads:
            return self.evidence(network, features).distances
        found = network.concept_features(unmasked or features, network.every_saliency(features))
        distances = (1 - F.cosine_similarity(found, self.concepts, dim=2)).clamp(0, 2)
        return distances[:, network.concept_of].where(network.filled, 1)

    def class_saliency(self, network: Network, features: Tokens, labels: Tensor) -> Tensor:
        """What Algorithm 1 hides: the class head's Grad-CAM, or else the class's parts. Returns (batch, patch)."""
        if network.heads:
            return network.class_saliency(features, labels)
        return to_peak(self.maps(network, features, labels).amax(1))
