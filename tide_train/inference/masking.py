"""Algorithm 1: while no concept verifies, hide what the class was read from and look again."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tide_train.model.decider import Decider, Explanation
from tide_train.model.network import Network
from tide_train.model.signatures import Evidence
from tide_train.recipes import Masking
from tide_vision import Tokens


class Masked(NamedTuple):
    """flagged: (batch,) bool. By image, `rounds` has the explanation of each round, and `accepted` any that stands."""

    flagged: Tensor
    rounds: list[list[Explanation]]
    accepted: list[Explanation | None]


def paper_evidence(network: Network, decider: Decider, features: Tokens, unmasked: Tokens | None = None) -> Evidence:
    """The scores, with the distances of Algorithm 1."""
    distances = decider.paper_distances(network, features, unmasked)
    return decider.evidence(network, features)._replace(distances=distances)


def correct_by_masking(
    network: Network,
    decider: Decider,
    settings: Masking,
    features: Tokens,
    first: Explanation,
    pixels_of: Callable[[list[int]], Tensor],
    encode: Callable[[Tensor], Tokens],
) -> Masked:
    """Correct a batch. `pixels_of` gives rows as (row, 3, height, width) uint8, and `encode` runs the backbone."""

    def verifies(explanation: Explanation) -> Tensor:
        return ((explanation.distances <= settings.delta) & network.filled[explanation.labels]).any(1)

    flagged = ~verifies(first) & network.filled[first.labels].any(1)
    result = Masked(flagged, [[] for _ in flagged], [None for _ in flagged])
    if not flagged.any():
        return result
    rows, backbone = flagged.nonzero()[:, 0], network.backbone
    pixels = pixels_of(rows.tolist()).to(rows.device)
    hidden = torch.zeros_like(pixels[:, 0], dtype=torch.bool)
    saliency = decider.class_saliency(network, features.take(rows), first.labels[rows])
    for number in range(settings.rounds):
        grid = saliency.unflatten(1, (1, backbone.side, backbone.side))
        region = F.interpolate(grid, pixels.shape[2:], mode="bilinear")[:, 0] >= settings.threshold
        # With nothing more to hide, every later round would repeat the last.
        going = (region & ~hidden).flatten(1).any(1) | (number == 0)
        rows, pixels, hidden = rows[going], pixels[going], (hidden | region)[going]
        if not len(rows):
            break
        # The mean colour is what the network sees as zero.
        seen = encode(torch.where(hidden[:, None], backbone.mean, pixels))
        evidence = paper_evidence(network, decider, seen, features.take(rows))
        labels = evidence.scores.argmax(1)
        explanation = decider.explain(network, seen, labels, evidence)._replace(hidden=hidden)
        verified = verifies(explanation)
        for index, (row, stands) in enumerate(zip(rows.tolist(), verified.tolist(), strict=True)):
            result.rounds[row].append(explanation.take(index))
            result.accepted[row] = explanation.take(index) if stands else None
        if verified.all():
            break
        saliency = decider.class_saliency(network, seen, labels)[~verified]
        rows, pixels, hidden = rows[~verified], pixels[~verified], hidden[~verified]
    return result
