"""Decide from evidence whether a part is in a picture."""

from collections.abc import Callable, Sequence

import torch

from tide_annotate.transfer.interface import Support

_PEAK_SHARE = 0.004
_LIKELY = 0.3
"""The head's probabilities count towards a part's area from this one up."""
_EXTENT_WEIGHT = 0.7
_NEEDED, _REAL_SUPPORTS = (0.2, 0.5), (6, 10)
"""The evidence that a part needs grows with the real support images, mirrors included. A few may all be unlike it."""
_NEEDED_OF_MANY, _MANY_SUPPORTS = 0.45, 20
"""From this many real support images on, the evidence decides alone, since the sample would hide rare parts."""
_NEEDED_ALONE = 0.85
"""The evidence that a part needs where the sample seems to lack it."""
_LACKING, _SHOWN = 0.64, 0.74
"""The upper quartile of the evidence in a sample that seems to lack a part, and in one that shows it."""
_SAMPLE_EXTENT_WEIGHT = 0.35
_PEAK_ALONE = 1.35
"""How much more the sample's peaks count for a concept that the head has too little to learn from."""
_DRAWN_ALLOWANCE = 0.25
"""What is added to the sample's evidence for a concept that drawings show, and at most one real picture.

A small part's evidence from drawings is weak even where it is plain, and must not be lost to a whole class for that.
"""
_ABOVE_DENIED = 1.25
"""A part needs this many times the evidence on the support images that a person says lack it."""
_RIDGE_SHARE, _RIDGE_SHARE_OF_POINTS = 0.5, 0.35
"""A visible part's ridge peak reaches this share of the upper quartile in the sample."""


def peak(scores: torch.Tensor) -> torch.Tensor:
    """(concept,) float32: the mean of the few highest of an image's (concept, patch) scores."""
    return scores.topk(max(1, round(_PEAK_SHARE * scores.shape[1])))[0].mean(1)


def measure(
    detector: torch.Tensor, probabilities: torch.Tensor, ridge: torch.Tensor, area: torch.Tensor
) -> torch.Tensor:
    """(3, concept) float32, from an image's (concept, patch) scores: the detector's peak, extent and ridge's peak.

    The extent, in [0, 1], is the side of what the head finds over that of a mark of (concept,) `area`.
    """
    extent = ((probabilities * (probabilities > _LIKELY)).mean(1) / area).clamp(max=1).sqrt()
    return torch.stack([peak(detector), extent, peak(ridge)])


def evidence(measures: torch.Tensor, presence: torch.Tensor) -> torch.Tensor:
    """(concept,) float32, which reaches 1 for a visible part, from what `measure` and `calibrate` gave."""
    weighted = measures * presence
    return torch.where(presence[2] > 0, weighted[:2].sum(0).minimum(weighted[2]), weighted[:2].sum(0))


def calibrate(
    concepts: Sequence[str], supports: Sequence[Support], on_supports: torch.Tensor, on_sample: torch.Tensor
) -> torch.Tensor:
    """(3, concept) float32: the weights of an image's measures.

    on_supports, on_sample: (image, 3, concept) float32 on the CPU, from `measure`. The sample may be empty.
    """

    def count(test: Callable[[Support, str], bool]) -> torch.Tensor:
        return torch.tensor([sum(test(support, concept) for support in supports) for concept in concepts])

    outlines = count(lambda support, name: name in support.marks and support.marks[name].kind != "points")
    # A correction to one part tells little about the others.
    real = count(lambda support, name: not support.drawn and (name in support.marks or len(support.marks) > 1))
    # One picture and its mirror image, or points, may be too little for the head to find the part anywhere.
    use_head, gain = outlines > 2, 1.0
    needed, ridge_weight = torch.full((len(concepts),), _NEEDED[1]), torch.zeros(len(concepts))
    if len(on_sample):
        peaks, extents, ridge = on_sample.quantile(0.75, 0)
        use_head |= (outlines > 0) & (extents > _SHOWN)
        # A change of domain weakens every concept. The more there are, the less likely that all are absent instead.
        gain = float(peaks.max().clamp(0.4 + 0.4 / len(concepts), 1))
        shown = torch.where(use_head, (peaks / gain).lerp(extents, _SAMPLE_EXTENT_WEIGHT), _PEAK_ALONE * peaks / gain)
        shown += _DRAWN_ALLOWANCE * (real <= 2) * (count(lambda one, name: one.drawn and name in one.marks) > 0)
        needed = _NEEDED[0] + (_NEEDED[1] - _NEEDED[0]) * _ramp(real, *_REAL_SUPPORTS)
        needed += (_NEEDED_ALONE - needed) * _ramp(shown, _SHOWN, _LACKING)
        ridge_weight = 1 / (torch.where(outlines > 0, _RIDGE_SHARE, _RIDGE_SHARE_OF_POINTS) * ridge).clamp(min=1e-6)
    many = (real >= _MANY_SUPPORTS) & use_head
    needed, ridge_weight = needed.masked_fill(many, _NEEDED_OF_MANY), ridge_weight.masked_fill(many, 0)
    weights = torch.stack([(1 - _EXTENT_WEIGHT * use_head) / gain, _EXTENT_WEIGHT * use_head])
    denied = torch.tensor([[concept in support.absent for concept in concepts] for support in supports])
    false = ((on_supports[:, :2] * weights).sum(1) * denied).sum(0) / denied.sum(0).clamp(min=1)
    needed = needed.maximum((_ABOVE_DENIED * false).clamp(max=_NEEDED_ALONE))
    return torch.cat([weights / needed, ridge_weight[None]])


def _ramp(values: torch.Tensor, start: float, end: float) -> torch.Tensor:
    """0 up to `start` and 1 from `end`, with a straight line between."""
    return ((values - start) / (end - start)).clamp(0, 1)
