"""The fastest arithmetic that a device has: half precision on a GPU, and 8 bits or bfloat16 on a CPU that gains."""

import copy
import os
import platform
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, cast, get_args

import torch
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_vision.backbones import Backbone, Tokens
from tide_vision.catalogue import BackboneInfo
from tide_vision.dinov2 import Dinov2

Precision = Literal["float32", "bfloat16", "float16", "int8"]

_SETTING = "TIDE_PRECISION"
_IN_FIRST_BLOCK = re.compile(r"\.(blocks|layers?)\.0\.")


def inference_precision(info: BackboneInfo, device: torch.device) -> Precision:
    """`$TIDE_PRECISION`, or else the fastest. Only DINOv2 is known to keep its features in 8 bits."""
    x86 = platform.machine().lower() in {"x86_64", "amd64"}
    has_int8 = device.type == "cpu" and x86 and torch.backends.mkldnn.is_available()
    if asked := _asked():
        if asked == "int8" and not has_int8:
            raise TideError(f"{_SETTING}=int8 needs an x86 CPU as the device. Unset it, or use --device cpu.")
        return asked
    if device.type != "cpu":
        return "float16"
    return "int8" if has_int8 and "dinov2" in info.architecture else training_precision(device)


def training_precision(device: torch.device) -> Precision:
    """The precision to fine-tune in: `$TIDE_PRECISION` unless that is int8, or else the fastest that is safe."""
    if (asked := _asked()) and asked != "int8":
        return asked
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    # Without these instructions, or if oneDNN may not use them, bfloat16 is emulated and far slower than float32.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bfloat16" if device.type == "cpu" and native else "float32"


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager:
    """Mixed precision for the two half precisions, and nothing for the others."""
    return torch.autocast(device.type, getattr(torch, precision)) if precision.endswith("16") else nullcontext()


def _asked() -> Precision | None:
    if (name := os.environ.get(_SETTING) or None) not in (None, *get_args(Precision)):
        raise TideError(f"{_SETTING} must be one of {', '.join(get_args(Precision))}, not {name!r}.")
    return cast(Precision | None, name)


class Inference:
    """Runs a backbone without gradients, in `inference_precision`. Make a new one if the backbone changes or moves.

    Two thirds of the error of 8 bits arise in DINOv2-S's first block, so `exact_start` keeps that in floating point.
    Beside the 8-bit layers of our own DINOv2, other products are in bfloat16 on a CPU that has it.
    """

    def __init__(self, backbone: Backbone, *, exact_start: bool = True) -> None:
        self._device = backbone.mean.device
        self.precision = inference_precision(backbone.info, self._device)
        self.backbone = _quantised(backbone, exact_start) if self.precision == "int8" and backbone.patch else backbone
        ours_in_int8 = self.precision == "int8" and isinstance(backbone.body, Dinov2)
        self._floats = training_precision(self._device) if ours_in_int8 else self.precision

    def __call__(self, pixels: Tensor) -> Tokens:
        """As `Backbone.forward`, from pixels on any device."""
        with torch.no_grad(), autocast(self._device, self._floats):
            return self.backbone(pixels.to(self._device))

    def hidden_states(self, pixels: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """As `Backbone.hidden_states`, from pixels on any device."""
        with torch.no_grad(), autocast(self._device, self._floats):
            return self.backbone.hidden_states(pixels.to(self._device), layers)


class _Int8Linear(nn.Module):
    """A linear layer in integers, with a scale for each output and each token. With `in_place`, it spoils its input."""

    def __init__(self, linear: nn.Linear, in_place: bool) -> None:
        super().__init__()
        weight, self._subtract = linear.weight, Tensor.sub_ if in_place else Tensor.sub
        # Seven bits: AVX2 adds pairs of products in 16 bits, which eight would overflow.
        self._scale = weight.abs().amax(1).clamp(min=1e-12) / 63
        levels = (weight / self._scale[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self._zero = torch.zeros(len(weight), dtype=torch.long)
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        self._sums = levels.sum(1) * self._scale

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2).float()
        low = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - low).clamp(min=1e-12) / 255
        # By way of int16, since torch has no vector code from float to uint8.
        levels = self._subtract(rows, low - step / 2).mul_(step.reciprocal()).to(torch.int16).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._packed, self._scale, self._zero, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self._bias, product, step, out=product).addcmul_(low, self._sums)
        return product.unflatten(0, tokens.shape[:-1])


def _quantised(backbone: Backbone, exact_start: bool) -> Backbone:
    """A copy whose linear layers work in integers."""
    backbone = copy.deepcopy(backbone).requires_grad_(False)
    if ours := isinstance(backbone.body, Dinov2):
        backbone.body.fold()
    for name, layer in list(backbone.named_modules()):
        if type(layer) is nn.Linear and not (exact_start and _IN_FIRST_BLOCK.search(name)):
            backbone.set_submodule(name, _Int8Linear(layer, in_place=ours))
    return backbone
