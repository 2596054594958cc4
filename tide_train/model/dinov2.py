"""DINOv2 as a trainable module. Importing timm or transformers for it would add seconds to every command."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 14
_HEAD_WIDTH = 64
_EPSILON = 1e-6


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, _EPSILON), nn.LayerNorm(width, _EPSILON)
        self.attend, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale1, self.scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.attend(self.norm1(tokens)).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(heads[0], heads[1], heads[2]).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.scale1, self.merge(attended))
        return torch.addcmul(tokens, self.scale2, self.narrow(F.gelu(self.widen(self.norm2(tokens)))))


def _resized(positions: Tensor, side: int) -> Tensor:
    """positions: (1, patch, channel), of a square grid."""
    if positions.shape[1] == side * side:
        return positions
    table = positions.unflatten(1, (round(positions.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)
    return F.interpolate(table, side, mode="bicubic").flatten(2).transpose(1, 2)


class Dinov2(nn.Module):
    """The transformer, for square pictures. Its positions are stored for `side` by `side` patches."""

    def __init__(self, width: int, depth: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.project = nn.Conv2d(3, width, PATCH, PATCH)
        self.first = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, side * side, width))
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, pixels: Tensor) -> Tensor:
        """pixels: (batch, 3, height, width) float, normalised. Returns (batch, 1 + patch, channel), CLS first."""
        grid = self.project(pixels)
        patches = grid.flatten(2).transpose(1, 2) + _resized(self.positions, grid.shape[2])
        return self.norm(self.blocks(torch.cat([self.first.expand(len(pixels), -1, -1), patches], 1)))

    def load_published(self, weights: Mapping[str, Tensor]) -> None:
        """Load a `facebook/dinov2-*` checkpoint, with its positions resized as transformers resizes them."""
        positions = weights["embeddings.position_embeddings"]
        state = {
            "first": weights["embeddings.cls_token"] + positions[:, :1],
            "positions": _resized(positions[:, 1:], self.side).contiguous(),
        }
        layers = {"project": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
        for index in range(len(self.blocks)):
            ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
            state |= {f"{ours}.scale{n}": weights[f"{theirs}.layer_scale{n}.lambda1"] for n in (1, 2)}
            layers |= {
                f"{ours}.norm1": [f"{theirs}.norm1"],
                f"{ours}.norm2": [f"{theirs}.norm2"],
                f"{ours}.attend": [f"{theirs}.attention.attention.{name}" for name in ("query", "key", "value")],
                f"{ours}.merge": [f"{theirs}.attention.output.dense"],
                f"{ours}.widen": [f"{theirs}.mlp.fc1"],
                f"{ours}.narrow": [f"{theirs}.mlp.fc2"],
            }
        for ours, parts in layers.items():
            for kind in ("weight", "bias"):
                state[f"{ours}.{kind}"] = torch.cat([weights[f"{part}.{kind}"] for part in parts])
        self.load_state_dict(state)
