"""Backbones: ViTs and CNNs from any source, behind one interface."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_schema.hub import downloading
from tide_vision import dinov2
from tide_vision.catalogue import CHOICES, DINOV2, BackboneInfo, describe_backbone, is_folder, plain_settings

_MOST_EXTRA_TOKENS = 17  # A CLS token and 16 registers.


class Tokens(NamedTuple):
    """patches: (batch, patch, channel) float, row by row. token: (batch, channel), the CLS token, or (batch, 0)."""

    patches: Tensor
    token: Tensor

    def take(self, rows: Tensor | slice) -> "Tokens":
        """Some of the batch."""
        return Tokens(self.patches[rows], self.token[rows])


class Backbone(nn.Module):
    """A network with its own normalisation. At the size that it was built for, its grid is `side` by `side`.

    A ViT has `depth` blocks, and takes any picture whose sides are multiples of `patch`. For a CNN, both are 0.
    """

    body: Any
    side: int
    channels: int
    token_channels: int
    patch = depth = 0
    _has_token = True

    def __init__(self, info: BackboneInfo) -> None:
        super().__init__()
        self.info = info
        self.mean = nn.Buffer(255 * torch.tensor(info.mean)[:, None, None], persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(info.std)[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Tokens:
        """pixels: (batch, 3, height, width), from 0 to 255 in any dtype. The tokens are float32, without registers."""
        output = self._output(self._normalised(pixels)).float()
        if not self.patch:
            return Tokens(output.flatten(2).transpose(1, 2), output.new_zeros(len(output), 0))
        patches = self._patches(output, pixels)
        return Tokens(patches, output[:, 0] if self._has_token and output.shape != patches.shape else output[:, 0, :0])

    def hidden_states(self, pixels: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """A ViT's patches after each of the blocks `layers`, which rise from 1: (batch, patch, channel) float32."""
        return [self._patches(state, pixels).float() for state in self._states(self._normalised(pixels), layers)]

    def _normalised(self, pixels: Tensor) -> Tensor:
        # Channels-last is faster, but on MPS it gave batch normalisation wrong gradients until mid-2026.
        layout = torch.contiguous_format if pixels.device.type == "mps" else torch.channels_last
        return ((pixels - self.mean) / self.std).contiguous(memory_format=layout)

    def _patches(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        extra = tokens.shape[1] - (pixels.shape[2] // self.patch) * (pixels.shape[3] // self.patch)
        if tokens.ndim != 3 or not 0 <= extra <= _MOST_EXTRA_TOKENS:
            raise TideError(f"{self.info.architecture} is neither a plain ViT nor a CNN. {CHOICES}")
        return tokens[:, extra:]

    @torch.no_grad()
    def _measure(self, image_size: int) -> None:
        """Learn the shape of the output from a blank picture. A ViT's is oblong, to see that any grid will do."""
        size = (5 * self.patch, 6 * self.patch) if self.patch else (image_size, image_size)
        try:
            patches, token = self.eval()(torch.zeros(1, 3, *size))
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise TideError(f"{self.info.architecture} does not take pictures of {size} pixels: {error}") from error
        self.side = image_size // self.patch if self.patch else round(patches.shape[1] ** 0.5)
        self.channels, self.token_channels = patches.shape[2], token.shape[1]

    def _output(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def _states(self, pixels: Tensor, layers: Sequence[int]) -> Sequence[Tensor]:
        raise NotImplementedError

    def load_pretrained(self, name: str) -> None:
        """Take the weights that `name` stands for, which are downloaded once."""
        raise NotImplementedError


class _Pinned(Backbone):
    patch, depth = dinov2.PATCH, dinov2.DEPTH

    def __init__(self, info: BackboneInfo, image_size: int | None, empty: bool) -> None:
        super().__init__(info)
        size = DINOV2[info.architecture]
        self.side = image_size // self.patch if image_size else dinov2.PUBLISHED_SIDE
        self.channels = self.token_channels = size.width
        with torch.device("meta") if empty else nullcontext():
            self.body = dinov2.Dinov2(size.width, size.registers, self.side)

    def _output(self, pixels: Tensor) -> Tensor:
        return self.body(pixels)

    def _states(self, pixels: Tensor, layers: Sequence[int]) -> Sequence[Tensor]:
        states = islice(self.body.after_each_block(pixels), max(layers))
        return [state for layer, state in enumerate(states, 1) if layer in layers]

    def load_pretrained(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        # The revision is a commit, so a cached file is used without asking the Hub.
        file = hf_hub_download(str(self.info.repo), "model.safetensors", revision=self.info.revision)
        self.body.load_published(load_file(file))


class _Timm(Backbone):
    def __init__(self, info: BackboneInfo, image_size: int) -> None:
        import timm

        super().__init__(info)
        # Not `create_model`, which would also take a Hub id or a path: the name may come from a stranger's run.
        if not timm.is_model(info.architecture):
            raise TideError(f"There is no backbone {info.architecture!r}. {CHOICES}")
        create, settings = timm.model_entrypoint(info.architecture), info.config | {"num_classes": 0}
        self.body = create(pretrained=False, **settings)
        if hasattr(self.body, "dynamic_img_size"):
            self.body = create(pretrained=False, **settings | {"dynamic_img_size": True})
            self.patch, self.depth = self.body.patch_embed.patch_size[0], len(self.body.blocks)
            self._has_token = self.body.cls_token is not None
        self._measure(image_size)

    def _output(self, pixels: Tensor) -> Tensor:
        output = self.body.forward_features(pixels)
        if not self.patch and (output.ndim != 4 or output.shape[1] != self.body.num_features):
            raise TideError(f"{self.info.architecture} is neither a plain ViT nor a CNN. {CHOICES}")
        return output

    def _states(self, pixels: Tensor, layers: Sequence[int]) -> Sequence[Tensor]:
        indices = [layer - 1 for layer in layers]
        return self.body.forward_intermediates(
            pixels, indices, stop_early=True, output_fmt="NLC", intermediates_only=True
        )

    def load_pretrained(self, name: str) -> None:
        import timm

        at_commit, options = f"{self.info.repo}@{self.info.revision}", {}
        if is_folder(name):
            name = f"local-dir:{name}"
        elif "/" in (name := name.removeprefix("timm/")):
            name = f"hf-hub:{at_commit}"
        elif self.info.revision:
            options = {"hf_hub_id": at_commit}
        published = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=options, num_classes=0)
        self.body.load_state_dict(published.state_dict())


class _Transformers(Backbone):
    def __init__(self, info: BackboneInfo, image_size: int) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__(info)
        # MAE shuffles its patches, and timm's wrappers would load whatever a stranger's run names.
        if info.architecture == "vit_mae" or "timm" in info.architecture:
            raise TideError(f"{info.architecture} is not supported from transformers. Use its name in timm.")
        config = AutoConfig.for_model(info.architecture, **plain_settings(info.config))
        self.body = AutoModel.from_config(config)
        if hasattr(config, "patch_size") and hasattr(config, "num_attention_heads"):
            self.patch, self.depth = config.patch_size, config.num_hidden_layers
        optional = "interpolate_pos_encoding"
        self._options = {optional: True} if optional in inspect.signature(self.body.forward).parameters else {}
        self._measure(image_size)

    def _output(self, pixels: Tensor) -> Tensor:
        return self.body(pixel_values=pixels, **self._options).last_hidden_state

    def _states(self, pixels: Tensor, layers: Sequence[int]) -> Sequence[Tensor]:
        states = self.body(pixel_values=pixels, output_hidden_states=True, **self._options).hidden_states
        return [states[layer] for layer in layers]

    def load_pretrained(self, name: str) -> None:
        where, revision = (name, None) if is_folder(name) else (self.info.repo, self.info.revision)
        self.body, report = type(self.body).from_pretrained(
            where, revision=revision, config=self.body.config, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise TideError(f"They lack {missing[0]}.")


def build_backbone(info: BackboneInfo, image_size: int | None, *, empty: bool = False) -> Backbone:
    """A backbone with random weights, for squares of `image_size`, or for pictures of many sizes if that is None.

    An `empty` one may have no weights at all, until they are loaded with `assign=True`.
    """
    backbone: Backbone
    if info.architecture in DINOV2:
        backbone = _Pinned(info, image_size, empty)
    else:
        try:
            backbone = {"timm": _Timm, "transformers": _Transformers}[info.library](info, image_size or 224)
        except (TypeError, ValueError) as error:
            reason = str(error).splitlines()[0][:200]
            raise TideError(f"{info.library} cannot build {info.architecture} ({reason}). {CHOICES}") from error
    if image_size and backbone.patch and image_size % backbone.patch:
        raise TideError(
            f"{info.architecture} needs an image_size that is a multiple of {backbone.patch}, not {image_size}."
        )
    return backbone.eval()


def load_backbone(name: str, image_size: int | None = None, pretrained: bool = True) -> Backbone:
    """The backbone of any name that `describe_backbone` takes, on the CPU and in float32."""
    backbone = build_backbone(describe_backbone(name, pretrained), image_size, empty=pretrained)
    if not pretrained:
        return backbone
    repo, local = str(backbone.info.repo), is_folder(name)
    try:
        with nullcontext() if local else downloading(repo):
            backbone.load_pretrained(name)
    except (OSError, RuntimeError, SafetensorError, TideError) as error:
        offline = "To work offline, copy a Hugging Face cache that holds them and set HF_HOME to it."
        cure = "Save the model again." if local else offline
        raise TideError(f"Could not load the weights of {repo}: {error}\n{cure}") from error
    return backbone
