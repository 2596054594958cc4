"""From a person's clicks and boxes to the mask of one part, which may have several pieces."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import ndimage

from tide_schema.format import MAP_SIZE

_SPECK = 0.01

Fraction = Annotated[float, Field(ge=0, le=1)]
Position = tuple[Fraction, Fraction]
"""x and y, as fractions of the picture's width and height."""


class Gesture(BaseModel):
    """A click `at` a place, which `adds` to the part or takes away from it, or a box from there to `corner`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    at: Position
    corner: Position | None = None
    adds: bool = True

    @property
    def box(self) -> list[float] | None:
        """Left, top, right and bottom."""
        return [*map(min, self.at, self.corner), *map(max, self.at, self.corner)] if self.corner else None

    def touches(self, mask: np.ndarray) -> bool:
        """Whether it is a click in a mask."""
        x, y = (min(int(value * MAP_SIZE), MAP_SIZE - 1) for value in self.at)
        return not self.corner and bool(mask[y, x])


class Proposal(NamedTuple):
    """mask: (MAP_SIZE, MAP_SIZE) bool. score: the IoU that the segmenter expects of it."""

    mask: np.ndarray
    score: float


Propose = Callable[[tuple[Gesture, ...]], list[Proposal]]
"""A segmenter's masks, on one picture, for the gestures of one piece. Only the first gesture may be a box."""


def outline(propose: Propose, base: np.ndarray, gestures: Sequence[Gesture]) -> np.ndarray:
    """(MAP_SIZE, MAP_SIZE) bool: the mask `base` after the gestures.

    A click in a piece refines that piece. Any other adding gesture starts a piece, so two wheels take two clicks.
    """
    pieces: dict[tuple[Gesture, ...], np.ndarray] = {}
    for gesture in gestures:
        touched = [prompts for prompts, mask in pieces.items() if gesture.touches(mask)]
        for prompts in touched[-1:] if gesture.adds else touched:
            before, after = pieces.pop(prompts), _best(propose, (*prompts, gesture))
            pieces[*prompts, gesture] = before | after if gesture.adds else before & after
        if gesture.adds and not touched:
            pieces[gesture,] = _best(propose, (gesture,))
        elif not gesture.adds and any(map(gesture.touches, [base, *pieces.values()])):
            # The segmenter kept the place, or never drew it, so what it sees there is cut out.
            cut = _best(propose, (Gesture(at=gesture.at),))
            base, pieces = _without(base, cut), {prompts: _without(mask, cut) for prompts, mask in pieces.items()}
    return np.logical_or.reduce([base, *pieces.values()])


def without_specks(mask: np.ndarray) -> np.ndarray:
    """A mask without the islands and holes that are tiny beside it. Each would be saved as a polygon of its own."""
    smallest = _SPECK * mask.sum()

    def large(cells: np.ndarray) -> np.ndarray:
        islands, _ = ndimage.label(cells)
        return cells & (np.bincount(islands.ravel())[islands] >= smallest)

    return ~large(~large(mask))


def _without(mask: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """A mask less `cut`, and less the fringe that would be left of any island that lies mostly in `cut`."""
    islands, count = ndimage.label(mask)
    lost = np.bincount(islands[cut], minlength=count + 1) > np.bincount(islands.ravel()) / 2
    return mask & ~cut & ~lost[islands]


def _best(propose: Propose, prompts: tuple[Gesture, ...]) -> np.ndarray:
    """Of the proposals that obey the most clicks, the one with the best score.

    A lone click takes the smallest instead, since the whole object often scores best and is never a part.
    """
    clicks = [gesture for gesture in prompts if not gesture.corner]

    def merit(proposal: Proposal) -> tuple[int, float]:
        obeyed = sum(click.touches(proposal.mask) == click.adds for click in clicks)
        return obeyed, -proposal.mask.sum() if len(prompts) == len(clicks) == 1 else proposal.score

    return max(propose(prompts), key=merit).mask
