"""Check a class's generated exemplars against each other. A person's marks are never checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tide_annotate.transfer.interface import Support
from tide_annotate.transfer.regression import Equations, centre_of, descriptors
from tide_annotate.transfer.targets import PatchLabels
from tide_schema.format import Mark
from tide_vision import image_pool

_PENALTY = 15.0
_AGREE = 0.5
"""Two marks agree from this likeness up."""


@dataclass(frozen=True)
class Agreement:
    """kept: the marks that stand, for each support image.

    scores: for each concept that several support images mark, the mean over its marks of the likeness to the closest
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


def _likeness(concepts: Sequence[str], supports: Sequence[Support]) -> torch.Tensor:
    """(support, concept, support, concept) float32 in [0, 1]: how well each of two marks finds the other.

    A mark finds another as far as the scores learnt from it, averaged under the other, reach their peak in
    that picture. Missing marks, and two marks on one picture, get 0.
    """
    with image_pool() as pool:
        centre = centre_of([support.image for support in supports])
        rivals = torch.zeros(len(concepts), len(concepts), dtype=torch.bool, device=centre.device)
        patches = pool.each(lambda support: descriptors(support.image.grid, centre), supports)
        targets = pool.each(lambda support: PatchLabels.of(concepts, support, rivals).targets, supports)

        def learn(index: int) -> torch.Tensor:
            gram = patches[index].T @ patches[index]
            return Equations(gram[None], targets[index] @ patches[index]).solve(_PENALTY)

        weights = torch.cat(pool.each(learn, range(len(supports))))

        def found(index: int) -> torch.Tensor:
            scores = patches[index] @ weights.T
            under = targets[index] @ scores / targets[index].sum(1, keepdim=True).clamp(min=1e-6)
            return (under / scores.amax(0).clamp(min=1e-6)).clamp(0, 1)

        one_way = torch.cat(pool.each(found, range(len(supports)))).cpu()
    both_ways = ((one_way + one_way.T) / 2).reshape(len(supports), len(concepts), len(supports), len(concepts))
    return both_ways * (1 - torch.eye(len(supports)))[:, None, :, None]
