"""Check a class's generated exemplars against each other. A person's marks are never checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tide_annotate.transfer.interface import Support
from tide_annotate.transfer.parallel import image_pool
from tide_annotate.transfer.regression import Equations, centre_of, descriptors
from tide_annotate.transfer.targets import PatchLabels
from tide_schema.format import Mark

_PENALTY = 15.0
_AGREE = 0.5
"""Two marks agree from this likeness up."""


@dataclass(frozen=True)
class Agreement:
    """kept: the marks that stand, for each guide.

    scores: for each concept that several guides mark, the mean over its marks of the likeness to the closest
    other, in [0, 1].
    """

    kept: list[dict[str, Mark]]
    scores: dict[str, float]


def cross_check(concepts: Sequence[str], supports: Sequence[Support]) -> Agreement:
    """Keep the marks that agree with a mark of the same concept on another support image.

    A concept's only mark has nothing to agree with, so it is dropped and not scored. Pass no mirror images, which
    would vouch for anything.
    """
    if len(supports) < 2 or not concepts:
        return Agreement([{} for _ in supports], {})
    marked = torch.tensor([[concept in support.marks for concept in concepts] for support in supports])
    closest = _likeness(concepts, supports).amax(2).diagonal(dim1=1, dim2=2)
    return Agreement(
        [
            {concept: support.marks[concept] for concept, agrees in zip(concepts, row, strict=True) if agrees}
            for support, row in zip(supports, marked & (closest >= _AGREE), strict=True)
        ],
        {
            concept: float(column[holders].mean())
            for concept, column, holders in zip(concepts, closest.T, marked.T, strict=True)
            if holders.sum() > 1
        },
    )


def _likeness(concepts: Sequence[str], guides: Sequence[Support]) -> torch.Tensor:
    """(guide, concept, guide, concept) float32 in [0, 1]: how well each of two marks finds the other.

    A mark finds another as far as the scores learnt from it, averaged under the other, reach their peak in
    that picture. Missing marks, and two marks on one guide, get 0.
    """
    with image_pool() as pool:
        centre = centre_of([guide.view for guide in guides])
        apart = torch.zeros(len(concepts), len(concepts), dtype=torch.bool, device=centre.device)
        lessons = pool.each(lambda g: PatchLabels.of(concepts, g, descriptors(g.view, centre), apart), guides)

        def learn(lesson: PatchLabels) -> torch.Tensor:
            gram = lesson.patches.T @ lesson.patches
            return Equations(gram[None], lesson.shares @ lesson.patches).solve(_PENALTY)

        weights = torch.cat(pool.each(learn, lessons))

        def found(lesson: PatchLabels) -> torch.Tensor:
            scores = lesson.patches @ weights.T
            under = lesson.shares @ scores / lesson.shares.sum(1, keepdim=True).clamp(min=1e-6)
            return (under / scores.amax(0).clamp(min=1e-6)).clamp(0, 1)

        one_way = torch.cat(pool.each(found, lessons)).cpu()
    both_ways = ((one_way + one_way.T) / 2).reshape(len(guides), len(concepts), len(guides), len(concepts))
    return both_ways * (1 - torch.eye(len(guides)))[:, None, :, None]
