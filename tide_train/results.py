"""What an evaluation holds: `evaluation.json`. Every share is from 0 to 1."""

from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from tide_train.text import percent, table

Correction = Literal["safe", "paper", "none"]
Part = Literal["all", "design", "report"]


def describe_subset(part: Part, limit: int | None) -> str:
    """Which images of each target were used."""
    whole = {"all": "all images", "design": "the design fifth", "report": "the four fifths kept for reporting"}[part]
    return f"a fixed {limit:,} at most of {whole}" if limit else whole


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class ClassResult(_Model):
    """One class's accuracy, before and after correction."""

    images: int
    before: float
    after: float


class DomainResult(_Model):
    """One domain's figures. A source is measured on images that training did not see."""

    domain: str
    role: Literal["source", "target"]
    images: int
    before: float
    after: float
    flagged: float
    fixed: float
    broken: float
    auroc: float | None
    """How well the confidence tells hits from errors; None without both."""
    softmax_auroc: float | None
    """The same for the softmax of the class head."""
    overlap: float | None
    """Equation 1 between the true class's concept saliency and its maps; None without maps."""
    iou: float | None
    classes: dict[str, ClassResult]
    unreadable: list[str] = []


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
            shares = map(percent, (result.before, result.after, result.flagged, result.fixed, result.broken))
            scores = ("-" if score is None else f"{score:.2f}" for score in (result.auroc, result.overlap, result.iou))
            rows.append([name, f"{result.images:,}", *shares, *scores])
        if self.targets:
            rows.append(["Mean of targets", "", percent(self.before), percent(self.after), *[""] * 6])
        return rows

    def __str__(self) -> str:
        heading = f"Accuracy (%) before and after correction {self.correction!r}"
        return "\n".join([heading, table(self.rows()), *self.notes])
