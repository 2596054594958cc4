"""DINOv2's forward pass, so that the default backbones need neither timm nor transformers, whose imports take seconds.

A stored run holds these tensors under these names.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 14
DEPTH = 12
PUBLISHED_SIDE = 37
_HEAD_WIDTH = 64
_EPSILON = 1e-6
_LOGITS_AT_ONCE = 2**20
_gelu_ = torch.ops.aten.gelu_  # In place: on a CPU, fresh memory of that size costs more than the function.


def _attention(heads: Tensor) -> Tensor:
    """heads: (3, batch, head, token, channel), the queries, keys and values. Returns the last four axes."""
    if heads.requires_grad or not (heads.is_cpu and torch.is_autocast_enabled("cpu")):
        return F.scaled_dot_product_attention(heads[0], heads[1], heads[2])
    # In bfloat16 on a CPU, plain products take half the time of the fused kernel, if they stay in the core's cache.
    heads = heads.to(torch.get_autocast_dtype("cpu"), memory_format=torch.contiguous_format)
    heads[0].mul_(_HEAD_WIDTH**-0.5)
    groups = heads.flatten(1, 2).split(max(1, _LOGITS_AT_ONCE // heads.shape[3] ** 2), 1)
    return torch.cat([(query @ key.mT).softmax(2) @ value for query, key, value in groups]).view_as(heads[0])


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, _EPSILON), nn.LayerNorm(width, _EPSILON)
        self.attend, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale1, self.scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.attend(self.norm1(tokens)).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        tokens = torch.addcmul(tokens, self.scale1, self.merge(_attention(heads).transpose(1, 2).flatten(2)))
        wide = self.widen(self.norm2(tokens))
        return torch.addcmul(tokens, self.scale2, self.narrow(F.gelu(wide) if wide.requires_grad else _gelu_(wide)))

    def fold(self) -> None:
        for norm, linear in ((self.norm1, self.attend), (self.norm2, self.widen)):
            linear.bias.add_(linear.weight @ norm.bias)
            linear.weight.mul_(norm.weight)
            norm.reset_parameters()
        for scale, linear in ((self.scale1, self.merge), (self.scale2, self.narrow)):
            linear.weight.mul_(scale[:, None])
            linear.bias.mul_(scale)
            scale.fill_(1)


class Dinov2(nn.Module):
    """The transformer. Its positions are stored for `side` by `side` patches, and resized for any other grid."""

    def __init__(self, width: int, registers: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.project = nn.Conv2d(3, width, PATCH, PATCH)
        self.first = nn.Parameter(torch.zeros(1, 1 + registers, width))  # The CLS token, then any registers.
        self.positions = nn.Parameter(torch.zeros(1, side * side, width))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(DEPTH))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, pixels: Tensor) -> Tensor:
        """pixels: (batch, 3, height, width) float, normalised. Returns (batch, token, channel), with patches last."""
        for tokens in self.after_each_block(pixels):  # noqa: B007
            pass
        return self.norm(tokens)

    def after_each_block(self, pixels: Tensor) -> Iterator[Tensor]:
        """The tokens after each block, which runs only once they are asked for."""
        cells = pixels.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).permute(0, 2, 3, 4, 5, 1)
        kernel = self.project.weight.permute(0, 2, 3, 1).flatten(1)
        patches = F.linear(cells.flatten(3).flatten(1, 2), kernel, self.project.bias)
        tokens = torch.cat([self.first.expand(len(pixels), -1, -1), patches + self._positions(*cells.shape[1:3])], 1)
        for block in self.blocks:
            yield (tokens := block(tokens))

    @torch.no_grad()
    def fold(self) -> None:
        """Prepare for inference alone. The norms' and layer scales' factors move into the linear layers."""
        for block in self.blocks:
            block.fold()  # type: ignore[operator]
        self._positions = lru_cache(64)(self._positions)  # type: ignore[method-assign]

    def _positions(self, rows: int, columns: int) -> Tensor:
        return self._resized(self.positions, rows, columns)

    def _resized(self, positions: Tensor, rows: int, columns: int) -> Tensor:
        """As transformers does it, which smooths only for the models with registers."""
        table = positions.unflatten(1, (round(positions.shape[1] ** 0.5), -1)).permute(0, 3, 1, 2)
        if table.shape[2:] == (rows, columns):
            return positions
        resized = F.interpolate(table, (rows, columns), mode="bicubic", antialias=self.first.shape[1] > 1)
        return resized.flatten(2).transpose(1, 2)

    def load_published(self, weights: Mapping[str, Tensor]) -> None:
        """Take the tensors of a `facebook/dinov2-*` checkpoint."""
        positions = weights["embeddings.position_embeddings"]
        registers = weights.get("embeddings.register_tokens", positions[:, :0])
        state = {
            "first": torch.cat([weights["embeddings.cls_token"] + positions[:, :1], registers], 1),
            "positions": self._resized(positions[:, 1:], self.side, self.side).contiguous(),
        }
        layers = {"project": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
        for index in range(DEPTH):
            ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
            state |= {f"{ours}.scale{n}": weights[f"{theirs}.layer_scale{n}.lambda1"].clone() for n in (1, 2)}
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
        self.load_state_dict(state, assign=True)
