"""Our matcher: ridge regression on the guides, taught further by the class's own images."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import torch
import torch.nn.functional as F

from tide_annotate.transfer.edges import follow_edges
from tide_annotate.transfer.interface import Embedded, Match, Support
from tide_annotate.transfer.parallel import ImagePool, image_pool
from tide_annotate.transfer.regression import Equations, centre_of, descriptors
from tide_annotate.transfer.targets import PatchLabels, beats_rivals, rivals
from tide_schema.format import MAP_SIZE, Stage

_REVISION = "1"
"""Raise it with any change to the maps that the settings do not show, or a resumed build would mix them."""
_PEAK_SHARE = 0.006
_TINY = 1e-6


@dataclass(frozen=True)
class _Model:
    """centre: (channel,). weights: (concept, channel + 1). usual: (concept,), a visible part's strength."""

    centre: torch.Tensor
    weights: torch.Tensor
    usual: torch.Tensor

    def scores(self, view: Embedded) -> torch.Tensor:
        return self.weights @ descriptors(view, self.centre).T


@dataclass(frozen=True)
class Ridge:
    """A linear score for each concept, cut at a share of its peak after following the picture's edges."""

    sample_size: int = 64
    mirrors: bool = True
    rounds: int = 5
    """How often the scores are refitted to their own maps of the sample."""
    edge_steps: int = 10
    guide_penalty: float = 15.0
    """The ridge penalty on the guides alone."""
    sample_penalty: float = 1.0
    """The ridge penalty once the sample has joined them."""
    sample_weight: float = 0.6
    """The weight of the whole sample against that of the guides."""
    steady: float = 0.2
    """A sample's map less steady than this is learnt from only in part, or a rare part would drift."""
    level: float = 0.5
    """A map holds what scores above this share of the image's peak..."""
    highest_cut: float = 0.4
    """...and everything above this score."""
    visible: float = 0.6
    """A part is visible where its strength reaches this share of its usual strength."""
    least_usual: float = 0.7
    """The usual strength is at least this share of that on the guides, in case the sample lacks the part."""

    @property
    def stage(self) -> Stage:
        """The name and every setting that shapes the maps."""
        return Stage(name="ridge", revision=_REVISION, settings=asdict(self))

    def fit(
        self, concepts: Sequence[str], guides: Sequence[Support], sample: Sequence[Embedded]
    ) -> Callable[[Sequence[Embedded]], list[Match]]:
        """Learn `concepts`, each of which is marked on at least one guide. Deterministic."""
        with image_pool() as pool:
            model = self._learn(concepts, guides, sample, pool)

        def match(views: Sequence[Embedded]) -> list[Match]:
            with image_pool() as pool:
                return pool.each(partial(self._match, model), views)

        return match

    def _learn(
        self, concepts: Sequence[str], guides: Sequence[Support], sample: Sequence[Embedded], pool: ImagePool
    ) -> _Model:
        centre = centre_of([*sample, *(guide.view for guide in guides)])
        apart = rivals(concepts, guides)
        lessons = pool.each(lambda g: PatchLabels.of(concepts, g, descriptors(g.view, centre), apart), guides)
        taught = pool.total(PatchLabels.equations, lessons)
        if any(mark.kind != "mask" for guide in guides for mark in guide.marks.values()):
            rough = taught.solve(self.guide_penalty)
            lessons = pool.each(lambda lesson: lesson.outlined(concepts, rough), lessons)
            taught = Equations(taught.grams, pool.total(lambda one: one.shares @ one.patches, lessons))

        def calibrated(weights: torch.Tensor) -> _Model:
            usual = self.least_usual * _marked_strength(weights, lessons)
            if sample:
                strengths = pool.each(lambda view: _strength(weights @ descriptors(view, centre).T), sample)
                usual = usual.maximum(torch.stack(strengths).quantile(0.75, 0))
            return _Model(centre, weights, usual.clamp(min=_TINY))

        model = calibrated(taught.solve(self.guide_penalty))
        if not sample:
            return model
        size = sum(view.grid.shape[0] * view.grid.shape[1] for view in sample)
        known = torch.cat([lesson.known for lesson in lessons], 1).sum(1, keepdim=True)
        trust = (self.sample_weight * known / size).clamp(max=1)
        grams = trust[..., None] * pool.total(lambda view: (x := descriptors(view, centre)).T @ x, sample)
        for _ in range(self.rounds):
            moments = trust * pool.total(partial(self._own_moments, model, apart), sample)
            model = calibrated((taught + Equations(grams, moments)).solve(self.sample_penalty))
        return model

    def _own_moments(self, model: _Model, apart: torch.Tensor, view: Embedded) -> torch.Tensor:
        """(concept, channel + 1) float32: the sum of the descriptors in the model's own maps of an image."""
        patches = descriptors(view, model.centre)
        scores = model.weights @ patches.T
        cut = self.level * scores.amax(1).maximum(model.usual / 2)[:, None]
        belief = (_steadiness(scores, cut) / self.steady).clamp(max=1)
        return (belief[:, None] * ((scores > cut) & beats_rivals(scores, apart))) @ patches

    def _match(self, model: _Model, view: Embedded) -> Match:
        scores = model.scores(view)
        evidence = _strength(scores) / (self.visible * model.usual)
        fine = follow_edges(scores.unflatten(1, view.grid.shape[:2]), view.picture, self.edge_steps)
        cut = (self.level * fine.amax((1, 2), keepdim=True)).clamp(_TINY, self.highest_cut)
        masks = F.interpolate(fine[None], MAP_SIZE, mode="bilinear")[0] > cut
        masks &= (evidence >= 1)[:, None, None]
        # The power brings the confidence near the IoU to expect.
        confidence = torch.where(masks.flatten(1).any(1), _steadiness(fine, cut) ** 0.7, 1 - evidence)
        return Match(masks.cpu().numpy(), confidence.clamp(0, 1).cpu().numpy())


def _strength(scores: torch.Tensor) -> torch.Tensor:
    """(concept,) float32: the mean of the few highest of an image's (concept, patch) scores."""
    return scores.topk(max(1, round(_PEAK_SHARE * scores.shape[1])))[0].mean(1)


def _steadiness(scores: torch.Tensor, cut: torch.Tensor) -> torch.Tensor:
    """(concept,) float32 in [0, 1]: a map's area at a higher cut over that at a lower. Right maps are steady."""
    inner, outer = ((scores > factor * cut).flatten(1).sum(1) for factor in (1.4, 0.6))
    return inner / outer.clamp(min=1)


def _marked_strength(weights: torch.Tensor, lessons: Sequence[PatchLabels]) -> torch.Tensor:
    """(concept,) float32: the mean strength on the guides where each concept is marked."""
    marked = torch.stack([lesson.shares.amax(1) > 0 for lesson in lessons])
    strengths = torch.stack([_strength(weights @ lesson.patches.T) for lesson in lessons])
    return (strengths * marked).sum(0) / marked.sum(0).clamp(min=1)
