"""The arguments of `build`, checked, and the stages that they choose."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tide_annotate.building.workers import Workers
from tide_schema.errors import TideError
from tide_schema.images import Listing

if TYPE_CHECKING:
    from tide_annotate.transfer.interface import Features, Matcher

CHOICES = {"quality": ("fast", "best", "paper"), "features": ("dinov2", "dift"), "generator": ("svg", "diffusion")}
LIMITS = {"candidates": 32, "steps": 500}


@dataclass(frozen=True)
class Request:
    """See `build` for each one's meaning."""

    listing: Listing
    out: Path
    domains: list[str]
    limit: int | None
    concepts: Path | None
    marks: list[Path]
    share_marks: bool
    exemplars_from: str | Path | None
    generator: str | None
    features: str | None
    backbone: str | None
    quality: str
    language_model: str | None
    diffusion_model: str | Path | None
    candidates: int | None
    steps: int | None
    exemplars_only: bool
    redraw: list[str]
    overwrite: bool
    device: str | None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise TideError(f"--{name} is one of {', '.join(choices)}, not {value!r}.")
        for name, most in LIMITS.items():
            if (value := getattr(self, name)) is not None and not 1 <= value <= most:
                raise TideError(f"--{name} is from 1 to {most}, not {value}.")
        if self.features == "dift" and self.backbone:
            raise TideError("DIFT's features come from a diffusion model. Leave out --backbone or --features.")
        if self.generator == "svg" and (self.candidates or self.steps or self.redraw):
            raise TideError(
                "--candidates, --steps and --redraw are for --generator diffusion. "
                "To change SVG drawings, edit the files that `tide-annotate draw` writes."
            )

    @property
    def asks_for_diffusion(self) -> bool:
        """Whether an option of the paper's pipeline is given."""
        options = self.diffusion_model, self.candidates, self.steps, self.redraw
        return any(options) or self.quality == "paper" or self.features == "dift"

    @property
    def dataset_argument(self) -> str:
        """The dataset as a command line names it."""
        info, folder = self.listing.info, self.listing.folder
        quoted = shlex.quote(str(folder or info.name))
        return f"{info.name} --data {quoted}" if folder and info.kind == "builtin" else quoted

    def transfer(self, workers: Workers) -> tuple["Features", "Matcher"]:
        """The features and the matcher, with no weights loaded yet."""
        # Imported late, so that a mistake in the input is reported without waiting for torch.
        from tide_annotate.transfer import presets

        features, matcher = presets.choose(self.quality, device := workers.device(self.device), self.backbone)
        if self.features == "dift" or (self.quality == "paper" and not (self.features or self.backbone)):
            from tide_annotate.diffusion.dift import Dift

            features = Dift(device, self.diffusion_model)
        return features, matcher
