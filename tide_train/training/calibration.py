"""Fit the confidence, and decide whether to trust the safe correction, on held-out source images alone."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tide_train.data.encoder import Encoder
from tide_train.data.source import Example
from tide_train.data.views import PLAIN, UNSEEN, ImageView
from tide_train.inference.reranking import recheck, verification
from tide_train.model.decider import Decider
from tide_train.model.network import Network
from tide_train.model.signatures import Evidence

_MOST_IMAGES = 300
_MOST_VIEWS = 200
_SCORE_WEIGHTS = 2 ** torch.linspace(-3, 2, 21)
_VERIFICATION_WEIGHTS = torch.cat([torch.zeros(1), 2 ** torch.linspace(-1, 7, 17)])
_SLOPES = 2 ** torch.linspace(-5, 1, 25)
_ODDS_OF_KNOWN = 9  # Before it is seen, a picture is taken to be of a known class nine times in ten.


@torch.no_grad()
def calibrate(network: Network, decider: Decider, encoder: Encoder, held_out: Sequence[Example]) -> None:
    """Set the calibration from images as they are and in views that training did not use."""
    examples = sorted(held_out, key=lambda example: example.record.sha256)[:_MOST_IMAGES]
    if not examples:
        return
    turns = range(len(UNSEEN))
    styled = [(each, UNSEEN[(n + turn) % len(UNSEEN)]) for turn in turns for n, each in enumerate(examples)]
    chosen = [(each, PLAIN) for each in examples] + styled[:_MOST_VIEWS]
    views = [ImageView(each.file, style) for each, style in chosen]
    labels = torch.tensor([each.label for each, _ in chosen])
    batches = [decider.evidence(network, features) for _, features in encoder.stream(views, "Calibrating")]
    contributions, distances = (torch.cat(column) for column in zip(*batches, strict=True))
    scores = Evidence(contributions, distances).scores
    first = scores.argmax(1)
    verified = verification(first, distances, network.filled).cpu()
    if decider.by_parts:
        verified.zero_()  # The scores hold it already, so a second weight would only fit noise.
        decider.recognition.copy_(fit_recognition(scores.cpu(), labels))
    decider.calibration.copy_(fit_weights(scores.cpu(), verified, labels))
    if not network.filled.any():
        return
    after = []
    for start in range(0, len(views), encoder.batch_size):
        rows = slice(start, start + encoder.batch_size)
        after.append(
            recheck(network, decider, encoder, views[rows], Evidence(contributions[rows], distances[rows])).labels
        )
    decider.corrects.fill_(not harms(first.cpu(), torch.cat(after).cpu(), labels))


def fit_weights(scores: Tensor, verified: Tensor, labels: Tensor) -> Tensor:
    """The likeliest two weights. scores, verified: (image, class). labels: (image,).

    The labels are smoothed by about one image's worth, so that a few easy images cannot prove certainty.
    """
    grid, smoothing = torch.cartesian_prod(_SCORE_WEIGHTS, _VERIFICATION_WEIGHTS), 1 / (len(labels) + 2)
    losses = [F.cross_entropy(a * scores + b * verified, labels, label_smoothing=smoothing) for a, b in grid]
    return grid[torch.stack(losses).argmin()]


def fit_recognition(scores: Tensor, labels: Tensor) -> Tensor:
    """The slope and offset from a picture's best score to the log-odds that it is of a known class.

    No picture of another thing is needed: with its own class struck out, each image is one. scores: (image, class).
    """
    best = torch.cat([scores.amax(1), scores.scatter(1, labels[:, None], -torch.inf).amax(1)])
    known = torch.tensor([len(labels) + 1, 1]).repeat_interleave(len(labels)) / (len(labels) + 2)
    slope, middle = torch.cartesian_prod(_SLOPES, torch.linspace(best.min(), best.max(), 60)).T
    logits = slope[:, None] * (best - middle[:, None])
    likeliest = F.binary_cross_entropy_with_logits(logits, known.expand_as(logits), reduction="none").mean(1).argmin()
    return torch.stack([slope, math.log(_ODDS_OF_KNOWN) - slope * middle])[:, likeliest]


def harms(before: Tensor, after: Tensor, labels: Tensor) -> bool:
    """A sign test: whether a correction breaks more images than it fixes, by more than two standard errors."""
    fixed, broken = (
        int(((before != labels) & (after == labels)).sum()),
        int(((before == labels) & (after != labels)).sum()),
    )
    return broken - fixed > 2 * math.sqrt(fixed + broken)
