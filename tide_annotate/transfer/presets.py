"""The features and matcher behind each `--quality`."""

import torch

from tide_annotate.transfer.backbone import BackboneFeatures
from tide_annotate.transfer.interface import Features, Matcher
from tide_annotate.transfer.nearest import Nearest
from tide_annotate.transfer.ridge import Ridge
from tide_schema.errors import TideError


def choose(
    quality: str, features: str | None, device: torch.device, backbone: str | None = None
) -> tuple[Features, Matcher]:
    """A quality's features and matcher. The features are the ViT `backbone`'s, but `paper` defaults to DIFT's."""
    presets: dict[str, tuple[Features, Matcher]] = {
        "fast": (BackboneFeatures(device, backbone, patches=(300, 300), layers=(11,)), Ridge(edge_steps=6)),
        "best": (BackboneFeatures(device, backbone, patches=(530, 1024), layers=(9, 12)), Ridge()),
        "paper": (BackboneFeatures(device, backbone, patches=(1024, 1024), layers=(12,)), Nearest()),
    }
    if quality not in presets:
        raise TideError(f"There is no quality {quality!r}. Choose fast, best or paper.")
    if features not in {None, "dinov2", "dift"}:
        raise TideError(f"There are no features {features!r}. Choose dinov2 or dift.")
    if features == "dift" and backbone:
        raise TideError("DIFT's features come from a diffusion model. Leave out --backbone or --features.")
    vit, matcher = presets[quality]
    if features == "dift" or (quality == "paper" and not (features or backbone)):
        from tide_annotate.diffusion.dift import Dift

        return Dift(device), matcher
    return vit, matcher
