"""What marks say about each patch of a support image."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from tide_annotate.transfer.edges import follow_edges
from tide_annotate.transfer.interface import Support
from tide_schema.format import Mark

_OVERLAP = 0.25
"""Two concepts nest when they share this much of the smaller."""
_LIKE_SIZE = 0.25
"""Two concepts are of like size when the smaller has this share of the larger's area."""
_LEVELS = {"points": 0.5, "box": 0.75}
"""A coarse mark stands for the patches that reach this share of the mean score under it."""
_EDGE_STEPS = 5


def coverage(mask: np.ndarray, grid: torch.Tensor) -> torch.Tensor:
    """(patch,) float32 in [0, 1]: the share of each of a grid's patches that a mask covers."""
    pixels = torch.from_numpy(mask.astype(np.float32))
    return F.adaptive_avg_pool2d(pixels[None], (grid.shape[0], grid.shape[1])).flatten().to(grid.device)


def find_rivals(concepts: Sequence[str], pictures: Iterable[Mapping[str, Mark]]) -> torch.Tensor:
    """(concept, concept) bool on the CPU: the pairs that cannot share a patch, unlike an eye and a head.

    Concepts that are outlined together are rivals if they lie apart. Those that never are, such as a front and a back
    light, are rivals if they are of like size. Points say nothing of this: those on a head may well miss the eye.
    """
    shared, smaller = torch.zeros(2, len(concepts), len(concepts))
    total, count = torch.zeros(2, len(concepts))
    for marks in pictures:
        if rows := [row for row, name in enumerate(concepts) if name in marks and marks[name].kind != "points"]:
            masks = torch.from_numpy(np.stack([marks[concepts[row]].mask for row in rows])).flatten(1).float()
            areas, pairs = masks.sum(1), (torch.tensor(rows)[:, None], torch.tensor(rows))
            shared[pairs] += masks @ masks.T
            smaller[pairs] += areas.minimum(areas[:, None])
            total[rows] += areas
            count[rows] += 1
    size = total / count.clamp(min=1)
    alike = size.minimum(size[:, None]) > _LIKE_SIZE * size.maximum(size[:, None])
    return torch.where(smaller > 0, shared < _OVERLAP * smaller, alike)


@dataclass(frozen=True)
class PatchLabels:
    """One support image, patch by patch.

    targets: (concept, patch) float32 in [0, 1]; even a mark smaller than a patch reaches 1.
    known: (concept, patch) bool. A concept that is neither marked nor absent is known only under its rivals' marks.
    """

    support: Support
    targets: torch.Tensor
    known: torch.Tensor

    @classmethod
    def of(cls, concepts: Sequence[str], support: Support, rivals: torch.Tensor) -> "PatchLabels":
        """Read a support image's marks as they stand."""
        grid = support.image.grid
        targets = grid.new_zeros(len(concepts), grid.shape[0] * grid.shape[1])
        stated = torch.tensor([name in support.marks or name in support.absent for name in concepts])
        for index, concept in enumerate(concepts):
            if concept in support.marks:
                targets[index] = coverage(support.marks[concept].mask, grid)
        known = stated.to(grid.device)[:, None] | (rivals.float() @ targets > 0.5)
        return cls(support, targets / targets.amax(1, keepdim=True).clamp(min=1e-6), known)

    def outlined(self, concepts: Sequence[str], scores: torch.Tensor, kind: str) -> "PatchLabels":
        """Grow the marks of `kind` "points", or shrink those of "box", to where (concept, patch) scores are high."""
        image, marks = self.support.image, self.support.marks
        rows = [row for row, name in enumerate(concepts) if name in marks and marks[name].kind == kind]
        if not rows:
            return self
        shape, marked = (image.grid.shape[0], image.grid.shape[1]), self.targets[rows]
        scores = follow_edges(scores[rows].unflatten(1, shape), image.picture, _EDGE_STEPS)
        scores = F.adaptive_avg_pool2d(scores.cpu(), shape).flatten(1).to(marked.device)
        under = (scores * marked).sum(1, keepdim=True) / marked.sum(1, keepdim=True)
        region = (scores >= _LEVELS[kind] * under.clamp(min=1e-6)).float()
        targets = self.targets.clone()
        targets[rows] = marked.maximum(region) if kind == "points" else marked * region
        return replace(self, targets=targets)


def balanced_draw(targets: torch.Tensor, count: int, power: float, generator: torch.Generator) -> torch.Tensor:
    """(count,) int64: random patches, a concept's or the background's weighted by its area to the minus `power`.

    targets: (concept, patch) float32 in [0, 1], on the CPU.
    """
    classes = torch.cat([targets, (1 - targets.sum(0, keepdim=True)).clamp(min=0)])
    return torch.multinomial(classes.sum(1).clamp(min=1) ** -power @ classes, count, True, generator=generator)
