"""What both halves need from torch: backbones by name, their fastest precision, devices and threads."""

from typing import TYPE_CHECKING

from tide_schema.runtime import lazy_exports
from tide_vision.catalogue import DEFAULT_BACKBONE, BackboneInfo, describe_backbone, public_name

if TYPE_CHECKING:
    from tide_vision.backbones import Backbone, Tokens, build_backbone, load_backbone
    from tide_vision.devices import choose_device, describe_hardware
    from tide_vision.parallel import ImagePool, image_pool
    from tide_vision.precision import Inference, autocast, inference_precision, training_precision
else:
    __getattr__ = lazy_exports(
        dict.fromkeys(["Backbone", "Tokens", "build_backbone", "load_backbone"], "tide_vision.backbones")
        | dict.fromkeys(["choose_device", "describe_hardware"], "tide_vision.devices")
        | dict.fromkeys(["ImagePool", "image_pool"], "tide_vision.parallel")
        | dict.fromkeys(["Inference", "autocast", "inference_precision", "training_precision"], "tide_vision.precision")
    )

__all__ = [
    "DEFAULT_BACKBONE",
    "Backbone",
    "BackboneInfo",
    "ImagePool",
    "Inference",
    "Tokens",
    "autocast",
    "build_backbone",
    "choose_device",
    "describe_backbone",
    "describe_hardware",
    "image_pool",
    "inference_precision",
    "load_backbone",
    "public_name",
    "training_precision",
]
