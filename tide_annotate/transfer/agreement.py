"""Check a class's exemplars against each other through the features."""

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
_UNLIKE = 0.2
_MARGIN = 0.15


@dataclass(frozen=True)
class Agreement:
    """kept: the marks that stand, for each guide.

    scores: for each concept that several guides mark, the mean over its marks of the likeness to the closest
    other, in [0, 1].
    """

    kept: list[dict[str, Mark]]
    scores: dict[str, float]


def cross_check(concepts: Sequence[str], guides: Sequence[Support], strict: bool = True) -> Agreement:
    """Drop the marks that other guides contradict. Pass no mirror images, which would vouch for anything.

    If `strict`, a mark stands only if another of its concept agrees with it, so a concept may lose them all.
    Otherwise it falls only to marks that agree with each other, a concept keeps some, and names that were
    swapped on a guide are put back. A concept's only mark is not scored, and is never dropped on its own account.
    """
    if len(guides) < 2 or not concepts:
        return Agreement([dict(guide.marks) for guide in guides], {})
    likeness = _likeness(concepts, guides)
    marked = torch.tensor([[concept in guide.marks for concept in concepts] for guide in guides])
    closest = likeness.amax(2).diagonal(dim1=1, dim2=2)
    dropped = closest < _AGREE if strict else _contradicted(likeness, closest, marked)
    dropped &= marked.sum(0) > 1
    names = [{index: index for index in row.nonzero().flatten().tolist()} for row in marked & ~dropped]
    if not strict:
        mended = [
            (_unswapped(likeness[number].amax(1), marked[number]) if dropped[number].any() else {}) or own
            for number, own in enumerate(names)
        ]
        if len({new for own in mended for new in own.values()}) == marked.any(0).sum():
            names = mended
    return Agreement(
        [
            {concepts[new]: guide.marks[concepts[old]] for old, new in own.items()}
            for guide, own in zip(guides, names, strict=True)
        ],
        {
            concept: float(column[holders].mean())
            for concept, column, holders in zip(concepts, closest.T, marked.T, strict=True)
            if holders.sum() > 1
        },
    )


def _unswapped(likeness: torch.Tensor, marked: torch.Tensor) -> dict[int, int]:
    """Each mark's right concept, if one guide's names were only mixed up; else nothing.

    likeness: (mark, concept), to the closest mark of that concept on another guide. marked: (concept,) bool.
    """
    left, names = likeness.clone(), {}
    while left.max() >= _AGREE:
        old, new = divmod(int(left.argmax()), len(left))
        names[old] = new
        left[old, :] = left[:, new] = 0
    used = set(marked.nonzero().flatten().tolist())
    unplaced, unused = used - names.keys(), used - set(names.values())
    if len(unplaced) == len(unused) == 1 and len(names) > 1:
        # The others have changed places among themselves, which leaves one name for the last mark.
        names[unplaced.pop()] = unused.pop()
    return names if sum(old != new for old, new in names.items()) > 1 else {}


def _contradicted(likeness: torch.Tensor, closest: torch.Tensor, marked: torch.Tensor) -> torch.Tensor:
    """(guide, concept) bool: the marks that are clearly wrong. `closest` is each one's likeness to its namesakes."""
    first, second = likeness.topk(2, dim=2)[0].amax(3).unbind(2)
    # Two other guides agree that the concept is something else, or that this place is another concept.
    elsewhere = (closest < _UNLIKE) & (closest.amax(0) >= _AGREE)
    misnamed = (closest < _AGREE) & (second >= (closest + _MARGIN).clamp(min=_AGREE))
    wrong = marked & (elsewhere | misnamed)
    # Mistakes come together, so a guide that holds one loses the benefit of the doubt.
    wrong |= marked & wrong.any(1, keepdim=True) & ((closest < _AGREE) | (first > closest))
    return wrong & (marked & ~wrong).any(0)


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
