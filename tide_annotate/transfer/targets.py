"""What marks say about each patch of a guide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import torch
import torch.nn.functional as F

from tide_annotate.transfer.edges import follow_edges
from tide_annotate.transfer.interface import Support
from tide_annotate.transfer.regression import Equations

_OVERLAP = 0.25
"""Two concepts nest when they share this much of the smaller."""
_LEVELS = {"points": 0.5, "box": 0.75}
"""A coarse mark stands for the patches that reach this share of the mean score under it."""
_EDGE_STEPS = 5


def coverage(mask: np.ndarray, grid: torch.Tensor) -> torch.Tensor:
    """(patch,) float32 in [0, 1]: the share of each of a grid's patches that a mask covers."""
    pixels = torch.from_numpy(mask.astype(np.float32))
    return F.adaptive_avg_pool2d(pixels[None], (grid.shape[0], grid.shape[1])).flatten().to(grid.device)


def rivals(concepts: Sequence[str], guides: Sequence[Support]) -> torch.Tensor:
    """(concept, concept) bool: the pairs that are marked together and lie apart, unlike an eye and a head.

    Points say nothing of this: those on a head may well miss the eye.
    """
    areas = [{name: mark.mask for name, mark in g.marks.items() if mark.kind != "points"} for g in guides]
    apart = torch.zeros(len(concepts), len(concepts), dtype=torch.bool)
    for (row, first), (column, second) in permutations(enumerate(concepts), 2):
        pairs = [(masks[first], masks[second]) for masks in areas if first in masks and second in masks]
        shared = sum(np.count_nonzero(a & b) for a, b in pairs)
        smaller = sum(min(np.count_nonzero(a), np.count_nonzero(b)) for a, b in pairs)
        apart[row, column] = bool(shared < _OVERLAP * smaller)
    return apart.to(guides[0].view.grid.device)


def beats_rivals(scores: torch.Tensor, apart: torch.Tensor) -> torch.Tensor:
    """(concept, patch) bool: where a concept's score is positive and none of its rivals' is higher."""
    return torch.stack([(scores * row[:, None]).amax(0) for row in apart]) < scores


@dataclass(frozen=True)
class PatchLabels:
    """One guide, patch by patch.

    patches: (patch, channel) float32 descriptors.
    shares: (concept, patch) float32 in [0, 1]; even a mark smaller than a patch reaches 1.
    known: (concept, patch) bool. A concept left unmarked is known only under the marks of its rivals.
    """

    guide: Support
    patches: torch.Tensor
    shares: torch.Tensor
    known: torch.Tensor

    @classmethod
    def of(cls, concepts: Sequence[str], guide: Support, patches: torch.Tensor, apart: torch.Tensor) -> "PatchLabels":
        """Read a guide's marks as they stand."""
        shares = patches.new_zeros(len(concepts), len(patches))
        for index, concept in enumerate(concepts):
            if concept in guide.marks:
                shares[index] = coverage(guide.marks[concept].mask, guide.view.grid)
        most = shares.amax(1, keepdim=True)
        return cls(guide, patches, shares / most.clamp(min=1e-6), (most > 0) | (apart.float() @ shares > 0.5))

    def equations(self) -> Equations:
        """The least-squares problems that the guide poses."""
        return Equations.of(self.patches, self.shares, self.known)

    def outlined(self, concepts: Sequence[str], weights: torch.Tensor) -> "PatchLabels":
        """Grow points, and shrink boxes, to the region that (concept, channel) `weights` score highly."""
        view, marks = self.guide.view, self.guide.marks
        shape = (view.grid.shape[0], view.grid.shape[1])
        scores = follow_edges((weights @ self.patches.T).unflatten(1, shape), view.picture, _EDGE_STEPS)
        scores = F.adaptive_avg_pool2d(scores.cpu(), shape).flatten(1).to(self.shares.device)
        shares = self.shares.clone()
        for index, concept in enumerate(concepts):
            if concept in marks and (kind := marks[concept].kind) != "mask":
                share, score = shares[index], scores[index]
                region = score >= _LEVELS[kind] * (score @ share / share.sum()).clamp(min=1e-6)
                shares[index] = share.maximum(region.float()) if kind == "points" else share * region
        return replace(self, shares=shares)
