"""Our matcher: ridge regression, which needs few marks, and an MLP head, which gains from many."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import torch

from tide_annotate.transfer.head import head_logits, train_head
from tide_annotate.transfer.interface import Embedded, Support
from tide_annotate.transfer.model import LEVEL, TINY, PartModel, steadiness
from tide_annotate.transfer.presence import calibrate, measure, peak
from tide_annotate.transfer.regression import Equations, centre_of, descriptors, principal_components
from tide_annotate.transfer.targets import PatchLabels, balanced_draw, find_rivals
from tide_schema.format import Stage
from tide_vision import ImagePool, image_pool

_REVISION = "1"
"""Raise it with any change to the maps that the settings do not show, or a resumed build would mix them."""
_BASIS_PATCHES = 2500
"""How many patches of the support images, and how many of the sample, the principal components come from."""
_STEADY = 0.2
"""A map of the sample that is less steady than this is learnt from only in part, or a rare part would drift."""


@dataclass(frozen=True)
class Hybrid:
    """Fits a `PartModel`. docs/matching.md gives the method."""

    sample_size: int = 64
    mirrors: bool = True
    components: int = 256
    support_penalty: float = 15.0
    """The ridge penalty on the marks alone."""
    sample_penalty: float = 1.0
    """The ridge penalty once the sample has joined them."""
    sample_weight: float = 0.6
    """The weight of the whole sample against that of the support images."""
    rounds: int = 4
    """How often the ridge is refitted to its own maps of the sample."""
    base_steps: int = 60
    """The head's training steps, to which each support image adds `steps_per_support`, up to `most_steps`."""
    steps_per_support: int = 6
    most_steps: int = 300
    head_share_per_mark: float = 0.05
    """What each support image with a concept adds to the head's weight against the ridge, up to `most_head_share`."""
    most_head_share: float = 0.8

    @property
    def stage(self) -> Stage:
        """The name and every setting that shapes the maps."""
        return Stage(name="ridge-and-head", revision=_REVISION, settings=asdict(self))

    def fit(self, concepts: Sequence[str], supports: Sequence[Support], sample: Sequence[Embedded]) -> PartModel:
        """Learn `concepts`, each of which is marked on at least one support image. Deterministic."""
        with image_pool() as pool:
            rivals = find_rivals(concepts, (support.marks for support in supports)).to(supports[0].image.grid.device)
            labels = pool.each(lambda support: PatchLabels.of(concepts, support, rivals), supports)
            labels = [one for one in labels if one.known.any()]
            images = [one.support.image for one in labels]
            centre = centre_of([*images, *sample])
            basis = principal_components(_typical_features(labels, sample), centre, self.components)
            described = pool.each(lambda image: descriptors(image.grid, centre, basis), [*images, *sample])
            patches, unmarked = described[: len(images)], described[len(images) :]

            labels, equations = self._outline(concepts, labels, patches, pool)
            targets = torch.cat([one.targets for one in labels], 1)
            known = torch.cat([one.known for one in labels], 1)
            marked = torch.stack([one.targets.amax(1) > 0 for one in labels])
            count = marked.sum(0).clamp(min=1)

            detector = equations.solve(self.support_penalty)
            ridge = self._self_train(equations, detector, known.sum(1), unmarked, pool)
            strength = (torch.stack([peak(detector @ x.T) for x in patches]) * marked).sum(0) / count
            detector = detector / strength.clamp(min=TINY)[:, None]

            steps = min(self.base_steps + self.steps_per_support * len(labels), self.most_steps)
            hidden, output = train_head(torch.cat(patches), targets, known, rivals, steps)
            share = (self.head_share_per_mark * count).clamp(max=self.most_head_share)
            area = (torch.stack([one.targets.mean(1) for one in labels]).sum(0) / count).clamp(min=TINY)

            def measured(x: torch.Tensor) -> torch.Tensor:
                return measure(detector @ x.T, head_logits(x, hidden, output, rivals).sigmoid(), ridge @ x.T, area)

            measures = torch.stack(pool.each(measured, described)).cpu().tensor_split([len(labels)])
            presence = calibrate(concepts, [one.support for one in labels], *measures).to(centre.device)
        return PartModel(centre, basis, ridge, detector, hidden, output, rivals, share, area, presence)

    def _outline(
        self, concepts: Sequence[str], labels: Sequence[PatchLabels], patches: Sequence[torch.Tensor], pool: ImagePool
    ) -> tuple[list[PatchLabels], Equations]:
        """The labels with their boxes shrunk, and the ridge's equations, for which points are also grown.

        The head learns points as they are, which keeps a map centred where people point.
        """
        rows = range(len(labels))
        rough = pool.total(lambda i: Equations.of(patches[i], labels[i].targets, labels[i].known), rows)
        weights = rough.solve(self.support_penalty)
        scores = pool.each(lambda x: weights @ x.T, patches)
        shrunk = pool.each(lambda i: labels[i].outlined(concepts, scores[i], "box"), rows)
        moments = pool.total(lambda i: shrunk[i].outlined(concepts, scores[i], "points").targets @ patches[i], rows)
        return shrunk, Equations(rough.grams, moments)

    def _self_train(
        self,
        marks: Equations,
        weights: torch.Tensor,
        known: torch.Tensor,
        sample: Sequence[torch.Tensor],
        pool: ImagePool,
    ) -> torch.Tensor:
        """Refit the ridge's `weights` to the marks, with their (concept,) `known` patches, and its own maps."""
        if not sample:
            return weights
        trust = (self.sample_weight * known / sum(map(len, sample))).clamp(max=1)[:, None]
        grams = trust[..., None] * pool.total(lambda patches: patches.T @ patches, sample)
        for _ in range(self.rounds):
            scores = pool.each(weights.matmul, [patches.T for patches in sample])
            floor = torch.stack([one.amax(1) for one in scores]).quantile(0.75, 0) / 2
            moments = pool.total(partial(_own_moments, floor), list(zip(scores, sample, strict=True)))
            weights = (marks + Equations(grams, trust * moments)).solve(self.sample_penalty)
        return weights


def _typical_features(labels: Sequence[PatchLabels], sample: Sequence[Embedded]) -> torch.Tensor:
    """(patch, channel) float32: a seeded draw from every picture, in which small parts are well represented."""
    generator, drawn = torch.Generator().manual_seed(0), []
    for one in labels:
        rows = balanced_draw(one.targets.cpu(), 1 + _BASIS_PATCHES // len(labels), 0.5, generator)
        drawn.append(one.support.image.grid.flatten(0, 1)[rows])
    for features in (image.grid.flatten(0, 1) for image in sample):
        drawn.append(features[torch.randperm(len(features), generator=generator)[: 1 + _BASIS_PATCHES // len(sample)]])
    return torch.cat(drawn)


def _own_moments(floor: torch.Tensor, scored: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    """(concept, component + 1) float32: the sum of the descriptors in the ridge's own maps of an image."""
    scores, patches = scored
    cut = LEVEL * scores.amax(1).maximum(floor)[:, None]
    belief = (steadiness(scores, cut) / _STEADY).clamp(max=1)
    return (belief[:, None] * (scores > cut)) @ patches
