"""Backbones: DINOv2, and timm's CNNs. Each turns pictures into a square grid of features."""

from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_train.model.dinov2 import PATCH, Dinov2
from tide_train.model.winograd import speed_up
from tide_train.runs import BackboneInfo


class _Size(NamedTuple):
    width: int
    depth: int
    revision: str


_DINOV2 = {
    "dinov2-small": _Size(384, 12, "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": _Size(768, 12, "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
}
# torchvision's ResNet-18 weights are the usual ones in this literature, and not timm's default.
_TIMM_WEIGHTS = {"resnet18": "resnet18.tv_in1k", "resnet50": "resnet50.a1_in1k"}
_CHOICES = f"Use {', '.join([*_DINOV2, *_TIMM_WEIGHTS])}, or the name of another CNN in timm."


class Features(NamedTuple):
    """patches: (batch, patch, channel) float, row by row. token: (batch, channel) CLS, with no channels for a CNN."""

    patches: Tensor
    token: Tensor

    def take(self, rows: Tensor | slice) -> "Features":
        """Some of the batch."""
        return Features(self.patches[rows], self.token[rows])


class Backbone(nn.Module):
    """A network with its own normalisation, on a grid of `side` by `side` patches of `channels` each."""

    def __init__(self, info: BackboneInfo, image_size: int) -> None:
        super().__init__()
        self.info = info
        self.body: nn.Module
        if size := _DINOV2.get(info.architecture):
            if image_size % PATCH:
                raise TideError(f"DINOv2 needs an image_size that is a multiple of {PATCH}, not {image_size}.")
            self.side, self.channels, self.token_channels = image_size // PATCH, size.width, size.width
            self.body = Dinov2(size.width, size.depth, self.side)
        else:
            self.body, self.side, self.channels = _cnn(info.architecture, image_size)
            self.token_channels = 0
        self.mean = nn.Buffer(255 * torch.tensor(info.mean)[:, None, None], persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(info.std)[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Features:
        """pixels: (batch, 3, height, width), from 0 to 255. The features are float32."""
        pixels = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if self.token_channels:
            tokens = self.body(pixels).float()
            return Features(tokens[:, 1:], tokens[:, 0])
        patches = self.body.forward_features(pixels).float().flatten(2).transpose(1, 2)  # type: ignore[operator]
        return Features(patches, patches.new_zeros(len(patches), 0))


def new_backbone(name: str, image_size: int, pretrained: bool) -> Backbone:
    """The backbone that training starts from. Its weights are downloaded once."""
    backbone = Backbone(_describe(name, pretrained), image_size)
    if not pretrained:
        return backbone
    try:
        if isinstance(backbone.body, Dinov2):
            from huggingface_hub import hf_hub_download

            file = hf_hub_download(str(backbone.info.repo), "model.safetensors", revision=backbone.info.revision)
            backbone.body.load_published(load_file(file))
        else:
            import timm

            published = timm.create_model(_TIMM_WEIGHTS.get(name, name), pretrained=True, num_classes=0)
            backbone.body.load_state_dict(published.state_dict())
    except (OSError, RuntimeError) as error:
        raise TideError(
            f"Could not load the weights of {backbone.info.repo}: {error}\n"
            "Go online once, or copy a Hugging Face cache that holds them and set HF_HOME to it."
        ) from error
    return backbone


def _describe(name: str, pretrained: bool) -> BackboneInfo:
    if size := _DINOV2.get(name):
        return BackboneInfo(
            architecture=name,
            repo=f"facebook/{name}" if pretrained else None,
            revision=size.revision if pretrained else None,
            license="apache-2.0",
            mean=(0.485, 0.456, 0.406),
            std=(0.229, 0.224, 0.225),
        )
    import timm

    try:
        config = timm.get_pretrained_cfg(_TIMM_WEIGHTS.get(name, name), allow_unregistered=False)
    except RuntimeError as error:
        raise TideError(f"There is no backbone {name!r}. {_CHOICES}") from error
    return BackboneInfo(
        architecture=config.architecture,
        repo=(config.hf_hub_id or name) if pretrained else None,
        license=config.license,
        mean=config.mean,
        std=config.std,
    )


def _cnn(architecture: str, image_size: int) -> tuple[nn.Module, int, int]:
    """A timm model with random weights, the side of its grid, and its channels."""
    import timm

    # timm would also take a Hub id or a path, and the name may come from a stranger's run.
    if architecture not in timm.list_models():
        raise TideError(f"There is no backbone {architecture!r}. {_CHOICES}")
    body = timm.create_model(architecture, num_classes=0).eval()
    try:
        with torch.no_grad():
            shape = body.forward_features(torch.zeros(1, 3, image_size, image_size)).shape
    except (AssertionError, RuntimeError) as error:
        raise TideError(f"{architecture} does not take an image_size of {image_size}: {error}") from error
    if len(shape) != 4 or shape[1] != body.num_features:
        raise TideError(f"{architecture} is not a CNN. {_CHOICES}")
    speed_up(body)
    return body.to(memory_format=torch.channels_last), shape[2], shape[1]
