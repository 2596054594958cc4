"""Compact patch descriptors, and ridge regression from them to concepts."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from tide_annotate.transfer.interface import Embedded


def centre_of(images: Sequence[Embedded]) -> torch.Tensor:
    """(channel,) float32: the mean feature, with every picture counting alike."""
    return torch.stack([image.grid.mean((0, 1)) for image in images]).mean(0)


def descriptors(features: torch.Tensor, centre: torch.Tensor, basis: torch.Tensor | None = None) -> torch.Tensor:
    """(patch, component + 1) float32: each feature's direction from the centre, and a 1 for the intercept.

    features: (..., channel) float32. basis: (channel, component) float32, onto which the directions are projected.
    """
    directions = F.normalize(features.flatten(0, -2) - centre, dim=1)
    return F.pad(directions if basis is None else directions @ basis, (0, 1), value=1)


def principal_components(features: torch.Tensor, centre: torch.Tensor, most: int) -> torch.Tensor:
    """(channel, component) float32: the axes along which the directions of (patch, channel) features vary most."""
    directions = descriptors(features, centre)[:, :-1]
    return torch.linalg.eigh((directions.T @ directions).cpu())[1][:, -most:].contiguous().to(centre.device)


@dataclass(frozen=True)
class Equations:
    """The normal equations of one least-squares problem for each concept.

    grams: (concept, component, component) float32. moments: (concept, component) float32.
    """

    grams: torch.Tensor
    moments: torch.Tensor

    @classmethod
    def of(cls, patches: torch.Tensor, targets: torch.Tensor, known: torch.Tensor) -> "Equations":
        """For (patch, component) descriptors and (concept, patch) targets, of which the `known` count."""
        whole = patches.T @ patches
        grams = [whole if row.all() else (some := patches[row]).T @ some for row in known]
        return cls(torch.stack(grams), (targets * known) @ patches)

    def __add__(self, other: "Equations") -> "Equations":
        return Equations(self.grams + other.grams, self.moments + other.moments)

    def solve(self, penalty: float) -> torch.Tensor:
        """(concept, component) float32: the weights with the least squared error plus `penalty` on their size."""
        grams = self.grams.cpu() + penalty * torch.eye(self.grams.shape[1])
        weights = torch.cholesky_solve(self.moments.cpu()[..., None], torch.linalg.cholesky(grams))
        return weights[..., 0].to(self.moments.device)
