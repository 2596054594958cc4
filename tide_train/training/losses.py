"""The loss terms of TIDE (Agarwal, Karanam and Gandhi, arXiv:2411.16788), each a mean over the batch.

They are plain functions of tensors, for any training loop: `loss += saliency_loss(saliency, maps, maps.any(2))`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def concept_loss(logits: Tensor, present: Tensor, known: Tensor) -> Tensor:
    """Multi-label cross-entropy. Present and absent concepts weigh a half each, however many classes there are.

    logits: (batch, concept). present, known: (batch, concept) bool; a concept that is not annotated is not known.
    """
    losses = F.binary_cross_entropy_with_logits(logits, present.to(logits.dtype), reduction="none")
    return (_mean(losses, known & present) + _mean(losses, known & ~present)) / 2


def saliency_loss(saliency: Tensor, maps: Tensor, present: Tensor) -> Tensor:
    """Equation 3, over the images with a concept present.

    saliency, maps: (batch, slot, patch) in [0, 1]. present: (batch, slot) bool.
    """
    errors = (saliency - maps).square().sum(2) * present
    return _mean(errors.sum(1) / present.sum(1).clamp(min=1), present.any(1))


def contrast_loss(anchors: Tensor, positives: Tensor, names: Tensor, margin: float) -> Tensor:
    """Equation 5 on unit vectors, over every anchor and every other in the batch that has another name.

    anchors, positives: (part, channel), the same parts in an image and in its view. names: (part,) long.
    """
    anchors, positives = F.normalize(anchors, dim=1), F.normalize(positives, dim=1)
    near = (anchors - positives).norm(dim=1)
    far = (2 - 2 * anchors @ anchors.T).clamp(min=1e-8).sqrt()
    return _mean(F.relu(near[:, None] - far + margin), names[:, None] != names)


def overlap(saliency: Tensor, maps: Tensor) -> Tensor:
    """Equation 1: the share of each map that the saliency covers. Both are (..., patch) in [0, 1]."""
    return torch.minimum(saliency, maps).sum(-1) / maps.sum(-1).clamp(min=1e-12)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    """0 if nothing is counted, and still part of the graph, as distributed training needs."""
    return (values * counted).sum() / counted.sum().clamp(min=1)
