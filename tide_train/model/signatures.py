"""A classifier made of parts: a locator finds each part, and each class's signature judges what was found."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.model.concepts import number_concepts, pool, to_peak
from tide_train.model.moments import Moments
from tide_train.recipes import Decision
from tide_vision import Tokens

_SCALE = 30  # Brings cosines to about the range of logits, which calibration then adjusts.
_OBJECT_SHARE = 0.25


class Evidence(NamedTuple):
    """What speaks for each class.

    contributions: (batch, class, slot + 1), that of each of the class's parts and, last, of the whole picture.
    distances: (batch, class, slot) in [0, 2], from each part to its signature. Padding adds 0, at a distance of 1.
    """

    contributions: Tensor
    distances: Tensor

    @property
    def scores(self) -> Tensor:
        """(batch, class), which decide before any correction."""
        return self.contributions.sum(2)


class Means(nn.Module):
    """Mean unit vectors, and the metric to compare with them in.

    centre: (channel,). means: (mean, channel), less the centre. whitening: (channel, channel).
    """

    def __init__(self, count: int, channels: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(channels))
        self.means = nn.Buffer(torch.zeros(count, channels))
        self.whitening = nn.Buffer(torch.eye(channels))

    def centred(self, vectors: Tensor) -> Tensor:
        """(..., channel): unit vectors less the centre."""
        return F.normalize(vectors, dim=-1) - self.centre

    def whitened(self, centred: Tensor) -> Tensor:
        """(..., channel): unit vectors in which the directions that vary within a mean count less."""
        return F.normalize(centred @ self.whitening, dim=-1)

    def fill(self, moments: Moments, centre: Tensor, shrinkage: float) -> None:
        """Take the means of some moments, and whiten by their covariance."""
        values, axes = torch.linalg.eigh(moments.covariance(centre, shrinkage))
        self.centre.copy_(centre)
        self.means.copy_(moments.means - centre)
        self.whitening.copy_(axes * values.clamp(min=1e-6).rsqrt() @ axes.T)


class Signatures(nn.Module):
    """Scores classes by their parts, on any backbone's features. It is fitted in one pass, with no gradient steps.

        signatures = Signatures([["snout", "ears"], ["trunk", "tusks", "ears"]], channels=384)
        for patches, labels, maps in batches:
            signatures.update(patches, labels, maps)
        signatures.compute()
        scores = signatures(patches).scores  # Gradients reach the patches.

    `concepts` names each class's parts, and a class without any has the main object as its one part. The classes
    of one of `families` share a locator for each part. Features are `Tokens`, or patches of (batch, patch, channel).

    locators: (locator, channel). parts: a signature for each part of each class. wholes: one for each class.
    """

    def __init__(
        self,
        concepts: Sequence[Sequence[str]],
        channels: int,
        families: Sequence[str | None] = (),
        decision: Decision | None = None,
    ) -> None:
        super().__init__()
        self.decision = decision or Decision()
        parts = [names or [""] for names in concepts]
        located, signed = number_concepts(parts, families), number_concepts(parts)
        self.locator_of = nn.Buffer(located.row_of, persistent=False)
        self.signature_of = nn.Buffer(signed.row_of, persistent=False)
        self.scored = nn.Buffer(signed.filled, persistent=False)
        self.filled = nn.Buffer(number_concepts(concepts).filled, persistent=False)
        self.locators = nn.Buffer(torch.zeros(len(located.names), channels))
        self.parts, self.wholes = Means(len(signed.names), channels), Means(len(concepts), channels)
        self._seen: _Seen | None = None

    def forward(self, features: Tokens | Tensor) -> Evidence:
        """Each locator takes a weighted mean of the patches, which is compared with each signature of its part."""
        parts, wholes, decision = self.parts, self.wholes, self.decision
        patches = parts.centred(_patches(features))
        found = parts.whitened(self._attention(self.locators, patches) @ patches)
        cosines = (found[:, self.locator_of] * parts.whitened(parts.means)[self.signature_of]).sum(3)
        by_part = decision.concepts * cosines * self.scored / self.scored.sum(1, keepdim=True)
        by_whole = wholes.whitened(wholes.centred(_whole(features))) @ wholes.whitened(wholes.means).T
        rest = decision.centroid * by_whole + (by_part * ~self.filled).sum(2)
        contributions = _SCALE * torch.cat([by_part * self.filled, rest[..., None]], 2)
        return Evidence(contributions, (1 - cosines * self.filled).clamp(0, 2))

    def locate(self, features: Tokens | Tensor, labels: Tensor) -> Tensor:
        """The weights that the parts of each image's class are read with: (batch, slot, patch), with a peak of 1."""
        attention = self._attention(self.locators[self.locator_of[labels]], self.parts.centred(_patches(features)))
        return to_peak(attention) * self.filled[labels][..., None]

    def _attention(self, locators: Tensor, centred: Tensor) -> Tensor:
        return (locators @ F.normalize(centred, dim=2).mT / self.decision.temperature).softmax(2)

    @torch.no_grad()
    def update(self, features: Tokens | Tensor, labels: Tensor, maps: Tensor, weights: Tensor | None = None) -> None:
        """Learn from a batch. labels: (batch,) long. maps: (batch, slot, patch) in [0, 1]. weights: (batch,)."""
        (classes, channels), patches = self.wholes.means.shape, F.normalize(_patches(features).float(), dim=2)
        if self._seen is None:
            self._seen = _Seen(*(Moments(count, channels) for count in (len(self.parts.means), classes, classes, 1)))
        seen, weights = self._seen, patches.new_ones(len(labels)) if weights is None else weights
        wholes = F.normalize(_whole(features).float(), dim=1)
        stand_ins = self.scored[labels, :, None] & _main_object(patches, wholes)[:, None]
        maps = maps.float().where(self.filled[labels, :, None], stand_ins.float())
        image, slot = maps.any(2).nonzero().T
        seen.parts.add(pool(patches, maps)[image, slot], self.signature_of[labels[image], slot], weights[image])
        seen.wholes.add(wholes, labels, weights)
        seen.mean_patches.add(patches.mean(1), labels, weights)
        each = weights.repeat_interleave(patches.shape[1])
        seen.patches.add(patches.flatten(0, 1), torch.zeros_like(each, dtype=torch.long), each)

    def compute(self) -> None:
        """Set the signatures and the locators from all that `update` saw since the last call."""
        if (seen := self._seen) is None:
            raise RuntimeError("There is nothing to compute the signatures from. Call `update` first.")
        shrinkage, centre = self.decision.shrinkage, seen.mean_patches.means.mean(0)
        self.parts.fill(seen.parts, centre, shrinkage)
        self.wholes.fill(seen.wholes, seen.wholes.means.mean(0), shrinkage)
        # Ridge regression from patches to maps: the least-squares answer to equation 3, scaled to respond with 1 to
        # the mean patch under the maps.
        under_maps = torch.zeros(self.locators.shape, dtype=torch.float64).index_add_(
            0, self.locator_of[self.scored].cpu(), (seen.parts.means - centre) * seen.parts.weights
        )
        under_maps = F.normalize(under_maps, dim=1)
        locators = torch.linalg.solve(seen.patches.covariance(centre, shrinkage), under_maps.T).T
        self.locators.copy_(locators / (locators * under_maps).sum(1, keepdim=True).clamp(min=1e-9))
        self._seen = None


class _Seen(NamedTuple):
    parts: Moments
    wholes: Moments
    mean_patches: Moments
    patches: Moments


def _main_object(patches: Tensor, wholes: Tensor) -> Tensor:
    """(batch, patch) bool: the patches most like their picture's own feature. The mean of all is mostly background."""
    likeness = (patches @ wholes[..., None])[..., 0]
    return likeness >= likeness.quantile(1 - _OBJECT_SHARE, 1, keepdim=True)


def _patches(features: Tokens | Tensor) -> Tensor:
    return features.patches if isinstance(features, Tokens) else features


def _whole(features: Tokens | Tensor) -> Tensor:
    """(batch, channel): the CLS token, or else the mean patch."""
    return features.token if isinstance(features, Tokens) and features.token.shape[1] else _patches(features).mean(1)
