"""Signatures from one pass over the source, in memory that does not grow with it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tide_train.model.network import Network, pool
from tide_train.model.signatures import Means, Signatures, whole
from tide_vision import Tokens


class Moments:
    """Sums of vectors by group, and of their products over all groups."""

    def __init__(self, groups: int, channels: int) -> None:
        self._counts = torch.zeros(groups, 1, dtype=torch.float64)
        self._sums = torch.zeros(groups, channels, dtype=torch.float64)
        self._products = torch.zeros(channels, channels, dtype=torch.float64)

    def add(self, vectors: Tensor, groups: Tensor) -> None:
        """vectors: (vector, channel). groups: (vector,) long."""
        vectors, groups = vectors.cpu().double(), groups.cpu()
        self._counts.index_add_(0, groups, torch.ones_like(vectors[:, :1]))
        self._sums.index_add_(0, groups, vectors)
        self._products += vectors.T @ vectors

    @property
    def means(self) -> Tensor:
        """(group, channel); 0 for a group with no vector."""
        return self._sums / self._counts.clamp(min=1)

    def fill(self, target: Means, centre: Tensor, shrinkage: float) -> None:
        """Set the means, and whiten by the covariance within groups, shrunk towards the identity."""
        within, channels = self._products - self._sums.T @ self.means, len(self._products)
        freedom = float((self._counts - 1).clamp(min=0).sum())
        # From fewer vectors than channels, the covariance is mostly noise.
        trust = (1 - shrinkage) * min(1, freedom / channels)
        shape = within / within.diagonal().mean().clamp(min=1e-9)
        values, axes = torch.linalg.eigh(trust * shape + (1 - trust) * torch.eye(channels))
        target.centre.copy_(centre)
        target.means.copy_(self.means - centre)
        target.whitening.copy_(axes * values.clamp(min=1e-6).rsqrt() @ axes.T)


class SignatureMoments:
    """Gathers what `Signatures` holds of the source."""

    def __init__(self, network: Network, signatures: Signatures) -> None:
        self._network, self._signatures = network, signatures
        self._concepts = Moments(*signatures.concepts.shape)
        if signatures.decision:
            self._parts = Moments(*signatures.parts.means.shape)
            self._wholes, self._patches = (Moments(*signatures.wholes.means.shape) for _ in range(2))
            self._row_of = signatures.scored.flatten().cumsum(0).view_as(signatures.scored) - 1

    def add(self, features: Tokens, labels: Tensor, maps: Tensor) -> None:
        """labels: (batch,) long. maps: (batch, slot, patch) in [0, 1]."""
        network, present = self._network, maps.any(2)
        self._concepts.add(network.concept_features(features, maps)[present], network.concept_of[labels][present])
        if self._signatures.decision:
            patches, maps = F.normalize(features.patches, dim=2), maps.clone()
            maps[~network.filled[labels, 0], 0] = 1
            present = maps.any(2)
            self._parts.add(pool(patches, maps)[present], self._row_of[labels][present])
            self._wholes.add(F.normalize(whole(features), dim=1), labels)
            self._patches.add(patches.mean(1), labels)

    def fill(self) -> None:
        """Set the signatures. Parts are centred on the mean patch, background included."""
        signatures = self._signatures
        signatures.concepts.copy_(self._concepts.means)
        if decision := signatures.decision:
            self._parts.fill(signatures.parts, self._patches.means.mean(0), decision.shrinkage)
            self._wholes.fill(signatures.wholes, self._wholes.means.mean(0), decision.shrinkage)
