"""A fitted matcher, which turns a query's features into maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from tide_annotate.transfer.edges import follow_edges
from tide_annotate.transfer.head import head_logits
from tide_annotate.transfer.interface import Embedded, Match
from tide_annotate.transfer.presence import evidence, measure
from tide_annotate.transfer.regression import descriptors
from tide_schema.format import MAP_SIZE
from tide_vision import image_pool

LEVEL = 0.5
"""A map holds what scores above this share of the image's peak..."""
_HIGHEST_CUT = 0.4
"""...and everything above this score."""
_SMOOTHING = 0.5
_TEMPERATURE = 0.1
_EDGE_STEPS = 6
TINY = 1e-6


@dataclass(frozen=True)
class PartModel:
    """Every field is a tensor on the working device, and float32 but for `rivals`.

    centre: (channel,), and basis: (channel, component), which give the descriptors.
    ridge: (concept, component + 1), fitted to the marks and the sample. It says where a part is.
    detector: (concept, component + 1), fitted to the marks alone and scaled to a mean peak of 1 on them.
    hidden, output and rivals: the head, as `head_logits` takes it.
    head_share: (concept,) in [0, 1], the head's weight against the ridge.
    area: (concept,), the mean share of a support image that a mark covers.
    presence: (3, concept), from `calibrate`.
    """

    centre: torch.Tensor
    basis: torch.Tensor
    ridge: torch.Tensor
    detector: torch.Tensor
    hidden: torch.Tensor
    output: torch.Tensor
    rivals: torch.Tensor
    head_share: torch.Tensor
    area: torch.Tensor
    presence: torch.Tensor

    def __call__(self, queries: Sequence[Embedded]) -> list[Match]:
        """The maps of each query, which do not depend on the others."""
        with image_pool() as pool:
            return pool.each(self._match, queries)

    def _match(self, query: Embedded) -> Match:
        patches = descriptors(query.grid, self.centre, self.basis)
        likely = head_logits(patches, self.hidden, self.output, self.rivals).sigmoid()
        ridge = self.ridge @ patches.T
        strength = evidence(measure(self.detector @ patches.T, likely, ridge, self.area), self.presence)

        share = self.head_share[:, None]
        scores = ridge.lerp(likely, share)
        scores = scores.lerp(_among_like_patches(scores, patches), _SMOOTHING * (1 - share))
        fine = follow_edges(scores.unflatten(1, query.grid.shape[:2]), query.picture, _EDGE_STEPS)
        cut = (LEVEL * fine.amax((1, 2), keepdim=True)).clamp(TINY, _HIGHEST_CUT)
        masks = (F.interpolate(fine[None], MAP_SIZE, mode="bilinear")[0] > cut) & (strength >= 1)[:, None, None]
        # The power brings the confidence near the IoU to expect.
        confidence = torch.where(masks.flatten(1).any(1), steadiness(fine, cut) ** 0.7, 1 - strength)
        return Match(masks.cpu().numpy(), confidence.clamp(0, 1).cpu().numpy())


def steadiness(scores: torch.Tensor, cut: torch.Tensor) -> torch.Tensor:
    """(concept,) float32 in [0, 1]: a map's area at a higher cut over that at a lower. Right maps are steady."""
    inner, outer = ((scores > factor * cut).flatten(1).sum(1) for factor in (1.4, 0.6))
    return inner / outer.clamp(min=1)


def _among_like_patches(scores: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
    """(concept, patch) float32: each patch's scores averaged over the image's patches that are most like it."""
    directions = F.normalize(patches[:, :-1], dim=1)
    return scores @ torch.softmax(directions / _TEMPERATURE @ directions.T, 1).T
