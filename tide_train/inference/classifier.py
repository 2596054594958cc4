"""A trained run, loaded and ready to classify."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from weakref import WeakKeyDictionary

import torch
from PIL import Image
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_train.data.encoder import Encoder
from tide_train.data.views import ImageView
from tide_train.inference.masking import Masked, correct_by_masking, paper_evidence
from tide_train.inference.pictures import as_files, from_0_to_255
from tide_train.inference.reranking import recheck, weigh
from tide_train.model.decider import Explanation
from tide_train.model.files import load_decider, load_network
from tide_train.results import Correction
from tide_train.runs import Run, open_run
from tide_vision import Tokens, choose_device, inference_precision

WHOLE = "(whole picture)"
_encoders: "WeakKeyDictionary[Classifier, tuple[object, Encoder]]" = WeakKeyDictionary()
"""Kept apart from the modules, since weights packed for 8 bits can be neither copied nor pickled."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """One image's classes, without the batch axis: before correction, after it, and in each round of Algorithm 1.

    `rival` is the best-scoring other class. `confidence` is the calibrated probability of the final class, `unknown`
    that of no known class, and `softmax` any class head's own of the final class.
    """

    first: Explanation
    final: Explanation
    rival: Explanation
    rounds: list[Explanation]
    flagged: bool
    confidence: float
    unknown: float
    softmax: float | None

    @property
    def corrected(self) -> bool:
        return bool(self.first.labels != self.final.labels)


def check_correction(name: str) -> Correction:
    """The name, if it is a correction's."""
    for known in get_args(Correction):
        if name == known:
            return known
    raise TideError(f"There is no correction {name!r}. Choose safe, paper or none.")


class Classifier(nn.Module):
    """A run's network and signatures. `classes` names the labels, and `concepts` each class's slots."""

    def __init__(self, run: Run, device: torch.device) -> None:
        super().__init__()
        self.run, self.info = run, run.info
        self.network = load_network(run, device)
        self.decider = load_decider(run, self.network)
        self.classes = [entry.name for entry in run.info.classes]
        self.concepts = [entry.kept for entry in run.info.classes]
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Class scores before correction, (batch, class).

        pixels: (batch, 3, image_size, image_size), as in torchvision: uint8 from 0 to 255, or float from 0 to 1.
        """
        if pixels.ndim != 4 or pixels.shape[1] not in (1, 3):
            raise TideError(
                f"Pixels must be (batch, 3, height, width), not {tuple(pixels.shape)}. Use `unsqueeze` or `permute`."
            )
        return self.decider.evidence(self.network, self.network.backbone(from_0_to_255(pixels))).scores

    def encoder(self, cached: bool) -> Encoder:
        """An encoder of this backbone, which is made again once the weights change or move. Only frozen ones cache."""
        backbone, recipe = self.network.backbone, self.info.recipe
        if cached and recipe.frozen:
            return Encoder(backbone, recipe.image_size, cached=True)
        weights = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in backbone.parameters()]
        state = weights, inference_precision(backbone.info, backbone.mean.device)
        if self not in _encoders or _encoders[self][0] != state:
            _encoders[self] = state, Encoder(backbone, recipe.image_size, cached=False)
        return _encoders[self][1]

    @torch.no_grad()
    def classify(self, pictures: Sequence[Image.Image], correction: str = "safe") -> list[Verdict]:
        """The verdicts on one batch of pictures of any size."""
        if not pictures:
            return []
        views, encoder = list(map(ImageView, as_files(pictures))), self.encoder(cached=False)
        return self.judge(encoder, views, encoder.encode(views), check_correction(correction))

    @torch.no_grad()
    def judge(
        self,
        encoder: Encoder,
        views: Sequence[ImageView],
        features: Tokens,
        correction: Correction,
        truth: Sequence[str] = (),
    ) -> list[Verdict]:
        """The verdicts on a batch of views, given their features. A correction may look at some of them again.

        The `truth` changes no answer. Where it differs from the final class, it is the rival.
        """
        network, decider = self.network, self.decider
        evidence = decider.evidence(network, features)
        if correction == "safe" and decider.corrects:
            weighed = recheck(network, decider, encoder, views, evidence)
        else:
            weighed = weigh(network, decider, evidence)
        shown = paper_evidence(network, decider, features) if correction == "paper" else weighed.evidence
        first = final = decider.explain(network, features, evidence.scores.argmax(1), shown)
        if not weighed.labels.equal(first.labels):
            final = decider.explain(network, features, weighed.labels, shown)
        outcome = Masked(weighed.flagged & (correction == "safe"), [[] for _ in views], [None for _ in views])
        if correction == "paper":

            def pixels_of(rows: list[int]) -> Tensor:
                return encoder.pixels([views[row] for row in rows])

            outcome = correct_by_masking(
                network, decider, self.info.recipe.masking, features, first, pixels_of, encoder.run
            )
        finals = [explanation or final.take(row) for row, explanation in enumerate(outcome.accepted)]
        labels = torch.stack([explanation.labels for explanation in finals])[:, None]
        contenders = weighed.evidence.scores.clone()
        for row, name in enumerate(truth):
            if name in self.classes:
                contenders[row, self.classes.index(name)] = torch.inf
        rival = decider.explain(network, features, contenders.scatter(1, labels, -torch.inf).argmax(1), shown)
        known = decider.known(weighed.evidence.scores)
        confidence, unknown = (known * weighed.chances.gather(1, labels)[:, 0]).tolist(), (1 - known).tolist()
        softmax = network.class_logits(features).softmax(1).gather(1, labels)[:, 0].tolist() if network.heads else []
        return [
            Verdict(
                first=first.take(row),
                final=finals[row],
                rival=rival.take(row),
                rounds=outcome.rounds[row],
                flagged=doubted,
                confidence=confidence[row],
                unknown=unknown[row],
                softmax=softmax[row] if softmax else None,
            )
            for row, doubted in enumerate(outcome.flagged.tolist())
        ]

    def contributions(self, explanation: Explanation) -> dict[str, float]:
        """The terms of one image's score by name: each part's, and then `WHOLE`'s."""
        *parts, whole = explanation.contributions.tolist()
        return dict(zip(self.concepts[explanation.labels], parts, strict=False)) | {WHOLE: whole}

    def separation(self, verdict: Verdict) -> tuple[str, float]:
        """The part on which the final class leads its rival most, and by how much. Without parts, it is `WHOLE`.

        A part is set against the rival's part of that name. Those that the rival lacks share its other parts' sum.
        """
        ours, theirs = self.contributions(verdict.final), self.contributions(verdict.rival)
        others = sum(value for name, value in theirs.items() if name not in ours)
        unmatched = max(1, len(ours.keys() - theirs.keys()))
        leads = {name: value - theirs.get(name, others / unmatched) for name, value in ours.items()}
        return max(leads.items(), key=lambda lead: (lead[0] != WHOLE, lead[1]))


def from_pretrained(ref: str | Path | Run, *, device: str | None = None) -> Classifier:
    """Load the run in a folder, or the Hub model `USER/REPO`. A folder needs no network and no model cache."""
    return Classifier(open_run(ref), choose_device(device))
