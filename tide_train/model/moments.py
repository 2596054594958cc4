"""Means and covariances from one pass, in memory that does not grow with it."""

import torch
import torch.nn.functional as F
from torch import Tensor

_STYLE_VARIANCE = 1000


class Moments:
    """Weighted sums of vectors by group, and of their products over all groups."""

    def __init__(self, groups: int, channels: int) -> None:
        self.weights = torch.zeros(groups, 1, dtype=torch.float64)
        self._sums = torch.zeros(groups, channels, dtype=torch.float64)
        self._products = torch.zeros(channels, channels, dtype=torch.float64)
        self._count = 0

    def add(self, vectors: Tensor, groups: Tensor, weights: Tensor) -> None:
        """vectors: (vector, channel). groups: (vector,) long. weights: (vector,)."""
        weighted, groups = vectors * weights[:, None], groups.cpu()
        self.weights.index_add_(0, groups, weights[:, None].cpu().double())
        self._sums.index_add_(0, groups, weighted.cpu().double())
        self._products += (weighted.T @ vectors).cpu()
        self._count += len(vectors)

    @property
    def means(self) -> Tensor:
        """(group, channel); 0 for a group with no vector."""
        return self._sums / self.weights.clamp(min=1e-12)

    def covariance(self, centre: Tensor, shrinkage: float) -> Tensor:
        """(channel, channel): the covariance within groups, scaled to a mean variance of 1 and shrunk to the identity.

        The direction of the `centre` is the source's own style, which differs elsewhere, so it gets a vast variance.
        """
        within, channels = self._products - self._sums.T @ self.means, len(self._products)
        # From fewer vectors than channels, the covariance is mostly noise.
        trust = (1 - shrinkage) * min(1, (self._count - int(self.weights.count_nonzero())) / channels)
        style = F.normalize(centre, dim=0)
        spread = trust * within / within.diagonal().mean().clamp(min=1e-4) + (1 - trust) * torch.eye(channels)
        return spread + (1 - shrinkage) * _STYLE_VARIANCE * style.outer(style)
