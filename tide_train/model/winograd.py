"""3 by 3 convolutions in a quarter of the products (Lavin and Gray, 2016), which torch lacks on a CPU.

A `tile` is 6 by 6 inputs that give 4 by 4 outputs. Transformed, it is 36 `point`s, each a plain matrix product.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_TO_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_TO_KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_INPUT, _KERNEL, _OUTPUT = (torch.kron(each, each) for each in (_TO_INPUT, _TO_KERNEL, _TO_OUTPUT))
_TILES = 256  # At a time, to stay in the cache.
_FEWEST_PIXELS = 512  # Below this, transforming the kernel costs more than it saves.


def _points(matrix: Tensor, tiles: Tensor) -> Tensor:
    """tiles: (row, column, ..., channel). Returns (point, tile, channel)."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(len(matrix), -1, tiles.shape[-1])


def _tiles(grid: Tensor, size: int) -> Tensor:
    """grid: (batch, height, width, channel). Returns a view, (size, size, batch, tile row, tile column, channel)."""
    return grid.unfold(1, size, 4).unfold(2, size, 4).permute(4, 5, 0, 1, 2, 3)


class _Convolve(torch.autograd.Function):
    """On (batch, height, width, channel), with sides that are multiples of 4."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor) -> Tensor:
        kernel = _points(_KERNEL, weight.permute(2, 3, 0, 1))
        result = grid.new_empty(*grid.shape[:3], len(weight))
        ctx.images = max(1, 16 * _TILES // (grid.shape[1] * grid.shape[2]))
        for some, out in zip(grid.split(ctx.images), result.split(ctx.images), strict=True):
            points, place = _points(_INPUT, _tiles(F.pad(some, (0, 0, 1, 1, 1, 1)), 6)), _tiles(out, 4)
            place.copy_(_points(_OUTPUT, points @ kernel.mT).view(place.shape))
        ctx.save_for_backward(grid, kernel)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, Tensor]:
        grid, kernel = ctx.saved_tensors
        by_kernel, by_grid = torch.zeros_like(kernel), torch.empty_like(grid)
        for some, slope, out in zip(*(each.split(ctx.images) for each in (grid, slopes, by_grid)), strict=True):
            padded, by_point = F.pad(some, (0, 0, 1, 1, 1, 1)), _points(_OUTPUT.T, _tiles(slope, 4))
            place = _tiles(padded, 6)
            by_kernel.baddbmm_(by_point.mT, _points(_INPUT, place))
            by_tile = _points(_INPUT.T, by_point @ kernel).view(place.shape)
            padded.zero_()
            # Tiles overlap, but these quarters of them do not.
            for rows in (slice(4), slice(4, 6)):
                for columns in (slice(4), slice(4, 6)):
                    place[rows, columns] += by_tile[rows, columns]
            out.copy_(padded[:, 1:-1, 1:-1])
        return by_grid, _points(_KERNEL.T, by_kernel).unflatten(0, (3, 3)).permute(2, 3, 0, 1)


class _Conv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        batch, _, height, width = input.shape
        special = torch.is_autocast_enabled("cpu") or torch.jit.is_tracing() or torch.compiler.is_compiling()
        if special or not input.is_cpu or input.dtype != torch.float32 or batch * height * width < _FEWEST_PIXELS:
            return super().forward(input)
        grid = input.permute(0, 2, 3, 1)
        if height % 4 or width % 4:
            grid = F.pad(grid, (0, 0, 0, -width % 4, 0, -height % 4))
        return _Convolve.apply(grid, self.weight)[:, :height, :width].permute(0, 3, 1, 2)


def speed_up(network: nn.Module) -> None:
    """Use it in every plain 3 by 3 convolution. The weights and their names stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.padding_mode == "zeros":
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.in_channels >= 64:
                layer.__class__ = _Conv
