"""The safe correction: look again at a doubted image, and weigh each class's score with how its concepts verify."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tide_train.data.encoder import Encoder
from tide_train.data.views import CLOSER, MIRRORED, UPSIDE_DOWN, ImageView
from tide_train.model.decider import Decider
from tide_train.model.network import Network
from tide_train.model.signatures import Evidence

CANDIDATES = 5


def verification(first: Tensor, distances: Tensor, filled: Tensor) -> Tensor:
    """How much nearer each class's concepts are to their signatures than those of the `first` class.

    first: (batch,) long. distances: (batch, class, slot). filled: (class, slot) bool.
    Returns (batch, class), which is 0 wherever either class has no concepts to compare.
    """
    checkable, means = filled.any(1), (distances * filled).sum(2) / filled.sum(1).clamp(min=1)
    return (means.gather(1, first[:, None]) - means) * (checkable & checkable[first, None])


def probabilities(scores: Tensor, verified: Tensor, calibration: Tensor) -> Tensor:
    """(batch, class), from scores and verifications of that shape."""
    return (calibration[0] * scores + calibration[1] * verified).softmax(1)


def rerank(first: Tensor, chances: Tensor, verified: Tensor, odds: float = 1) -> Tensor:
    """(batch,) long: the likeliest of the few likeliest classes that verify better and beat the odds, else `first`."""
    best = chances.topk(min(CANDIDATES, chances.shape[1]))[1]
    rivals = torch.zeros_like(chances, dtype=torch.bool).scatter(1, best, True) & (verified > 0)
    rivals &= chances > odds * chances.gather(1, first[:, None])
    return chances.where(rivals.scatter(1, first[:, None], True), -1).argmax(1)


class Rechecked(NamedTuple):
    """labels: (batch,) long. flagged: (batch,) bool. chances: (batch, class), if the picture is of any class."""

    labels: Tensor
    flagged: Tensor
    chances: Tensor
    evidence: Evidence


def weigh(network: Network, decider: Decider, evidence: Evidence) -> Rechecked:
    """The first class, and whether it is doubted."""
    first = evidence.scores.argmax(1)
    verified = verification(first, evidence.distances, network.filled)
    chances = probabilities(evidence.scores, verified, decider.calibration)
    own, rival = chances.gather(1, first[:, None])[:, 0], chances.scatter(1, first[:, None], 0).amax(1)
    return Rechecked(first, own < decider.recheck.doubt * (own + rival), chances, evidence)


def recheck(
    network: Network, decider: Decider, encoder: Encoder, views: Sequence[ImageView], evidence: Evidence
) -> Rechecked:
    """Correct a batch, given the `evidence` of its `views` as they are."""
    before, settings = weigh(network, decider, evidence), decider.recheck
    rows = before.flagged.nonzero()[:, 0]
    if not len(rows):
        return before
    weights = {MIRRORED: settings.mirrored, CLOSER: settings.closer, UPSIDE_DOWN: -settings.upside_down}
    contributions, distances = evidence.contributions[rows], evidence.distances[rows]
    for augmentation, weight in weights.items():
        if weight:
            again = [views[row]._replace(augmentation=augmentation) for row in rows.tolist()]
            seen = decider.evidence(network, encoder.encode(again))
            contributions, distances = contributions + weight * seen.contributions, distances + weight * seen.distances
    total = 1 + sum(weights.values())
    mean, first = Evidence(contributions / total, (distances / total).clamp(0, 2)), before.labels[rows]
    verified = verification(first, mean.distances, network.filled)
    chances = probabilities(mean.scores, verified, decider.calibration)
    return Rechecked(
        before.labels.index_copy(0, rows, rerank(first, chances, verified, settings.odds)),
        before.flagged,
        before.chances.index_copy(0, rows, chances),
        Evidence(*(old.index_copy(0, rows, new) for old, new in zip(evidence, mean, strict=True))),
    )
