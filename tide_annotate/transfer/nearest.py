"""The paper's matcher: each marked exemplar patch goes to the patch most like it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F

from tide_annotate.transfer.interface import Embedded, Match, Support
from tide_annotate.transfer.targets import coverage
from tide_schema.format import MAP_SIZE, Stage
from tide_vision import image_pool


class Nearest:
    """Nearest neighbours by cosine. It finds every concept in every image: it cannot say "not visible".

    The confidence is the mean cosine of the matches.
    """

    stage = Stage(name="nearest-neighbour")
    sample_size = 0
    mirrors = False

    def fit(
        self, concepts: Sequence[str], supports: Sequence[Support], sample: Sequence[Embedded]
    ) -> Callable[[Sequence[Embedded]], list[Match]]:
        """Collect each concept's marked patches."""
        marked = [
            torch.cat([_marked(support, concept) for support in supports if concept in support.marks])
            for concept in concepts
        ]

        def match(queries: Sequence[Embedded]) -> list[Match]:
            with image_pool() as pool:
                return pool.each(partial(_match, marked), queries)

        return match


def _marked(support: Support, concept: str) -> torch.Tensor:
    """(patch, channel) unit descriptors of the patches half covered by a mark, or else most covered."""
    covered = coverage(support.marks[concept].mask, support.image.grid)
    return F.normalize(support.image.grid.flatten(0, 1)[covered >= covered.max().clamp(max=0.5)], dim=1)


def _match(marked: Sequence[torch.Tensor], query: Embedded) -> Match:
    patches = F.normalize(query.grid.flatten(0, 1), dim=1)
    hits, confidence = torch.zeros(len(marked), len(patches)), torch.zeros(len(marked))
    for index, concept in enumerate(marked):
        cosine, nearest = (concept @ patches.T).max(1)
        hits[index, nearest.cpu()] = 1
        confidence[index] = cosine.mean().clamp(0, 1).item()
    masks = F.interpolate(hits.unflatten(1, query.grid.shape[:2])[None], MAP_SIZE, mode="nearest-exact")[0]
    return Match(masks.bool().numpy(), confidence.numpy())
