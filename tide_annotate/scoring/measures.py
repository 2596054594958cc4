"""How one map compares with the truth, and the figures of many such comparisons."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import fmean
from typing import Any

import numpy as np
from scipy import ndimage

from tide_schema.format import ImageRecord, Mark, MarkKind

POINTING_REACH = 0.05
"""How near a map must be centred to a true point, as a share of the image's longer side."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One part in one image. `truth` is the kind of its true mark, or None if the part is not visible.

    `overlap` and `union` count cells of the map. `hit` says whether the map points at a true point.
    """

    key: str
    part: str
    truth: MarkKind | None
    drawn: bool
    overlap: int
    union: int
    hit: bool


@dataclass(frozen=True)
class Figures:
    """Percentages, each None where the truth gives no way to measure it. See docs/scoring.md."""

    iou: float | None
    visible_iou: float | None
    pointing: float | None
    precision: float | None
    recall: float | None
    absent_drawn: float | None


@dataclass(frozen=True)
class Score:
    """The figures of each part, and overall, on so many images."""

    images: int
    overall: Figures
    parts: dict[str, Figures]

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        columns = [field.name for field in fields(Figures) if getattr(self.overall, field.name) is not None]
        table = [["part", *(name.replace("_", " ").replace("iou", "IoU") for name in columns)]]
        for part, figures in [*self.parts.items(), ("overall", self.overall)]:
            values = (getattr(figures, name) for name in columns)
            table.append([part, *("-" if value is None else f"{value:.1f}" for value in values)])
        first = max(len(row[0]) for row in table)
        lines = ["".join([row[0].ljust(first), *(cell.rjust(14) for cell in row[1:])]) for row in table]
        return "\n".join([*lines, f"Percentages over {self.images:,} images. Exemplars are left out."])


def compare(image: ImageRecord, part: str, mask: np.ndarray, truth: Mark | None) -> Outcome:
    """Compare a (side, side) bool map with the part's true mark, or with None if the part is not visible."""
    true = truth.mask if truth else np.zeros_like(mask)
    hit = _points_at(mask, getattr(truth, "points", ()), np.array([image.width, image.height]))
    overlap, union = int(np.count_nonzero(mask & true)), int(np.count_nonzero(mask | true))
    return Outcome(image.key, part, truth.kind if truth else None, bool(mask.any()), overlap, union, hit)


def summarise(outcomes: Sequence[Outcome]) -> Score:
    """Overall, IoU and pointing are means over the parts, and presence is counted over all outcomes."""
    by_part = defaultdict(list)
    for outcome in outcomes:
        by_part[outcome.part].append(outcome)
    outlined = any(outcome.truth == "mask" for outcome in outcomes)
    parts = {part: _figures(by_part[part], outlined) for part in sorted(by_part)}
    means = [[getattr(figures, name) for figures in parts.values()] for name in ("iou", "visible_iou", "pointing")]
    iou, visible_iou, pointing = (_mean(value for value in values if value is not None) for values in means)
    return Score(len({o.key for o in outcomes}), Figures(iou, visible_iou, pointing, *_presence(outcomes)), parts)


def _figures(outcomes: list[Outcome], outlined: bool) -> Figures:
    """The figures of one part. One that is never visible has an IoU only if other parts are `outlined`."""
    masks = [outcome for outcome in outcomes if outcome.truth == "mask"]
    union = sum(outcome.union for outcome in outcomes if outcome.truth in ("mask", None))
    has_iou = masks or (outlined and union and not any(outcome.truth for outcome in outcomes))
    return Figures(
        100 * sum(outcome.overlap for outcome in masks) / union if has_iou else None,
        _mean(100 * outcome.overlap / outcome.union for outcome in masks),
        _mean(100 * outcome.hit for outcome in outcomes if outcome.truth == "points"),
        *_presence(outcomes),
    )


def _presence(outcomes: Sequence[Outcome]) -> tuple[float | None, float | None, float | None]:
    """Precision, recall, and the share of absent parts that are drawn."""
    return (
        _mean(100 * bool(outcome.truth) for outcome in outcomes if outcome.drawn),
        _mean(100 * outcome.drawn for outcome in outcomes if outcome.truth),
        _mean(100 * outcome.drawn for outcome in outcomes if not outcome.truth),
    )


def _mean(values: Iterable[float]) -> float | None:
    return fmean(found) if (found := list(values)) else None


def _points_at(mask: np.ndarray, points: Sequence[tuple[float, float]], size: np.ndarray) -> bool:
    """Whether the map's largest piece is centred near one of `points`, which are fractions of `size`."""
    if not points or not mask.any():
        return False
    pieces, _ = ndimage.label(mask)
    largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    centre = (np.argwhere(largest).mean(axis=0)[::-1] + 0.5) / len(mask)
    return bool(np.linalg.norm((points - centre) * size, axis=1).min() <= POINTING_REACH * size.max())
