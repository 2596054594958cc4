"""Ridge regression from patch descriptors to concepts."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from tide_annotate.transfer.interface import Embedded


def centre_of(views: Sequence[Embedded]) -> torch.Tensor:
    """(channel,) float32: the mean descriptor, with every picture counting alike."""
    return torch.stack([view.grid.mean((0, 1)) for view in views]).mean(0)


def descriptors(view: Embedded, centre: torch.Tensor) -> torch.Tensor:
    """(patch, channel + 1) float32: each patch's direction from the centre, and a 1 for the intercept."""
    return F.pad(F.normalize(view.grid.flatten(0, 1) - centre, dim=1), (0, 1), value=1)


@dataclass(frozen=True)
class Equations:
    """The normal equations of one least-squares problem for each concept.

    grams: (concept, channel, channel) float32. moments: (concept, channel) float32.
    """

    grams: torch.Tensor
    moments: torch.Tensor

    @classmethod
    def of(cls, patches: torch.Tensor, shares: torch.Tensor, known: torch.Tensor) -> "Equations":
        """For (patch, channel) descriptors and (concept, patch) targets, of which the `known` count."""
        whole = patches.T @ patches
        grams = [whole - patches[~row].T @ patches[~row] for row in known]
        return cls(torch.stack(grams), (shares * known) @ patches)

    def __add__(self, other: "Equations") -> "Equations":
        return Equations(self.grams + other.grams, self.moments + other.moments)

    def solve(self, penalty: float) -> torch.Tensor:
        """(concept, channel) float32: the weights with the least squared error plus `penalty` on their size."""
        grams = self.grams.cpu() + penalty * torch.eye(self.grams.shape[1])
        weights = torch.cholesky_solve(self.moments.cpu()[..., None], torch.linalg.cholesky(grams))
        return weights[..., 0].to(self.moments.device)
