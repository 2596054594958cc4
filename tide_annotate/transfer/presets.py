"""The features and matcher behind each `--quality`."""

import torch

from tide_annotate.transfer.backbone import BackboneFeatures
from tide_annotate.transfer.hybrid import Hybrid
from tide_annotate.transfer.interface import Features, Matcher
from tide_annotate.transfer.nearest import Nearest


def choose(quality: str, device: torch.device, backbone: str | None = None) -> tuple[Features, Matcher]:
    """A quality's matcher, and its features from the ViT `backbone`."""
    presets: dict[str, tuple[Features, Matcher]] = {
        "fast": (BackboneFeatures(device, backbone, patches=(300, 300), layers=(11,)), Hybrid()),
        "best": (BackboneFeatures(device, backbone, patches=(530, 1024), layers=(9, 12)), Hybrid()),
        "paper": (BackboneFeatures(device, backbone, patches=(1024, 1024), layers=(12,)), Nearest()),
    }
    return presets[quality]
