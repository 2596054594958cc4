"""The seam between the builder and the sources that generate exemplars: SVG drawings and Stable Diffusion."""

from dataclasses import dataclass, field
from typing import Protocol

from tide_schema.format import Exemplar, Stage


@dataclass(frozen=True)
class Generated:
    """Exemplars with their pictures, and how a set records their sources. A picture may have kept no mark."""

    exemplars: list[Exemplar]
    stages: list[Stage]
    agreement: dict[str, dict[str, float]] = field(default_factory=dict)
    """By class and concept, how well the exemplars agree with each other, where that was measured."""
    unsuited: set[tuple[str, str]] = field(default_factory=set)
    """The classes and domains whose images show something else than these exemplars do."""
    faults: dict[str, str] = field(default_factory=dict)
    """By class, why it has no exemplars."""
    failure: str | None = None
    """Why the transfer is not worth running, if it is not."""


class Generator(Protocol):
    """A source of exemplars. Making one reports the faults that can be found with no long work."""

    def run(self) -> Generated:
        """Generate what the set being replaced does not hold already."""
