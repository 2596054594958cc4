"""What an evaluation holds: `evaluation.json`. Every share is from 0 to 1."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, computed_field

from tide_train.text import percent, table

Correction = Literal["safe", "paper", "none"]
Part = Literal["all", "design", "report"]
When = Literal["before", "after"]

_Z = 1.96


class Accuracy(NamedTuple):
    """A share of right answers, with the ends of its 95% interval."""

    share: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.share)} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def wilson(share: float, images: int) -> Accuracy:
    """Wilson's score interval."""
    spread = _Z**2 / images
    centre, half = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return Accuracy(share, max(0, (centre - half) / (1 + spread)), min(1, (centre + half) / (1 + spread)))


def mean_accuracy(results: Sequence["DomainResult"], when: When) -> Accuracy:
    """The mean over results. Those of one domain share their images, so their errors add up and do not average out."""
    below: Counter[str] = Counter()
    above: Counter[str] = Counter()
    for result in results:
        share, low, high = result.accuracy(when)
        below.update({result.domain: (share - low) / len(results)})
        above.update({result.domain: (high - share) / len(results)})
    mean = fmean(getattr(result, when) for result in results)
    return Accuracy(mean, mean - math.hypot(*below.values()), mean + math.hypot(*above.values()))


def describe_subset(part: Part, limit: int | None) -> str:
    """Which images of each target were used."""
    whole = {"all": "all images", "design": "the design fifth", "report": "the four fifths kept for reporting"}[part]
    return f"a fixed {limit:,} at most of {whole}" if limit else whole


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class ClassResult(_Model):
    """The accuracy on some images, before and after correction."""

    images: int
    before: float
    after: float

    def accuracy(self, when: When = "after") -> Accuracy:
        return wilson(getattr(self, when), self.images)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `after`."""
        return self.accuracy()[1:]


class DomainResult(ClassResult):
    """One domain's figures. A source is measured on images that training did not see."""

    domain: str
    role: Literal["source", "target"]
    flagged: float
    fixed: float
    broken: float
    auroc: float | None
    """How well the confidence tells hits from errors; None without both."""
    softmax_auroc: float | None
    """The same for the softmax of the class head, if there is one."""
    overlap: float | None
    """Equation 1 between the true class's concept saliency and its maps; None without maps."""
    iou: float | None
    classes: dict[str, ClassResult]
    confusions: dict[str, dict[str, int]] = {}
    """By true class, how many images were given each wrong class."""
    unreadable: list[str] = []

    @property
    def errors(self) -> list[tuple[str, str, int]]:
        """Each true class, wrong class and count, commonest first."""
        found = [(truth, *answer) for truth, answers in self.confusions.items() for answer in answers.items()]
        return sorted(found, key=lambda error: -error[2])


class Evaluation(_Model):
    """A run's figures, with the settings that they were measured under."""

    correction: Correction
    part: Part
    limit: int | None
    whole: bool = True
    """False if only some domains were asked for."""
    domains: list[DomainResult]
    notes: list[str]

    @property
    def targets(self) -> list[DomainResult]:
        return [result for result in self.domains if result.role == "target"]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def before(self) -> float | None:
        """The mean accuracy over the targets before correction; None if there are none."""
        return fmean(result.before for result in self.targets) if self.targets else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def after(self) -> float | None:
        """The same after correction."""
        return fmean(result.after for result in self.targets) if self.targets else None

    def rows(self) -> list[list[str]]:
        """A header, a row for each domain, and the targets' mean."""
        rows = [["Domain", "Images", "Before", "After", "Flagged", "Fixed", "Broken", "AUROC", "Overlap", "IoU"]]
        for result in self.domains:
            name = result.domain if result.role == "target" else f"{result.domain} (held out)"
            shares = map(percent, (result.flagged, result.fixed, result.broken))
            scores = ("-" if score is None else f"{score:.2f}" for score in (result.auroc, result.overlap, result.iou))
            rows.append([name, f"{result.images:,}", *_before_and_after([result]), *shares, *scores])
        if self.targets:
            images = sum(result.images for result in self.targets)
            rows.append(["Mean of targets", f"{images:,}", *_before_and_after(self.targets), *[""] * 6])
        return rows

    def __str__(self) -> str:
        heading = f"Accuracy (%) before and after correction {self.correction!r}, with 95% intervals"
        return "\n".join([heading, table(self.rows()), *self.notes])


def _before_and_after(results: Sequence[DomainResult]) -> list[str]:
    return [str(mean_accuracy(results, "before")), str(mean_accuracy(results, "after"))]
