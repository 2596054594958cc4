"""The features and matcher behind each `--quality`."""

import torch

from tide_annotate.transfer.dinov2 import Dinov2
from tide_annotate.transfer.interface import Features, Matcher
from tide_annotate.transfer.nearest import Nearest
from tide_annotate.transfer.ridge import Ridge
from tide_schema.errors import TideError


def choose(quality: str, features: str | None, device: torch.device) -> tuple[Features, Matcher]:
    """A quality's features and matcher. `features` defaults to DIFT for `paper`, else to DINOv2."""
    presets: dict[str, tuple[Features, Matcher]] = {
        "fast": (Dinov2(device, patches=(300, 300), layers=(11,)), Ridge(edge_steps=6)),
        "best": (Dinov2(device, patches=(530, 1024), layers=(9, 12)), Ridge()),
        "paper": (Dinov2(device, patches=(1024, 1024), layers=(12,)), Nearest()),
    }
    if quality not in presets:
        raise TideError(f"There is no quality {quality!r}. Choose fast, best or paper.")
    if features not in {None, "dinov2", "dift"}:
        raise TideError(f"There are no features {features!r}. Choose dinov2 or dift.")
    dinov2, matcher = presets[quality]
    if features == "dift" or (features is None and quality == "paper"):
        from tide_annotate.diffusion.dift import Dift

        return Dift(device), matcher
    return dinov2, matcher
