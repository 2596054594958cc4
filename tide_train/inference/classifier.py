"""A trained run, loaded and ready to classify."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import torch
from PIL import Image
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_schema.images import ImageFile
from tide_train.data.encoder import Encoder, Shot
from tide_train.data.views import PLAIN
from tide_train.evaluation.results import Correction
from tide_train.inference.masking import Look, Masked, correct_by_masking, look_at
from tide_train.inference.reranking import recheck, weigh
from tide_train.model.backbones import Features
from tide_train.model.files import load_network, load_signatures
from tide_train.runs import Run, open_run
from tide_vision import choose_device


@dataclass(frozen=True, eq=False)
class Verdict:
    """One image's looks, without the batch axis: before correction, after it, and in each round of Algorithm 1.

    `confidence` is the calibrated probability of the final class; `softmax` is the class head's own of it.
    """

    first: Look
    final: Look
    rounds: list[Look]
    flagged: bool
    confidence: float
    softmax: float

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
        self.signatures = load_signatures(run, self.network)
        self.classes = [entry.name for entry in run.info.classes]
        self.concepts = [entry.kept for entry in run.info.classes]
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """Class scores before correction, (batch, class). pixels: (batch, 3, image_size, image_size), 0 to 255."""
        return self.signatures.scores(self.network, self.network.backbone(pixels))

    def encoder(self, cached: bool) -> Encoder:
        """An encoder of this backbone. Only a frozen one is ever cached."""
        return Encoder(self.network.backbone, self.info.recipe.image_size, cached and self.info.recipe.frozen)

    @torch.no_grad()
    def classify(self, pictures: Sequence[Image.Image], correction: str = "safe") -> list[Verdict]:
        """The verdicts on one batch of upright RGB pictures of any size."""
        if not pictures:
            return []
        shots, encoder = [(_as_file(picture), PLAIN) for picture in pictures], self.encoder(cached=False)
        return self.judge(encoder, shots, encoder.encode(shots), check_correction(correction))

    @torch.no_grad()
    def judge(
        self, encoder: Encoder, shots: Sequence[Shot], features: Features, correction: Correction
    ) -> list[Verdict]:
        """The verdicts on a batch of shots, given their features. A correction may look at some of them again."""
        network, signatures = self.network, self.signatures
        evidence = signatures.evidence(network, features)
        if correction == "safe" and signatures.corrects:
            weighed = recheck(network, signatures, encoder, shots, evidence)
        else:
            weighed = weigh(network, signatures, evidence)
        distances = signatures.distances(network, features) if correction == "paper" else weighed.distances
        first = look_at(network, features, evidence.scores.argmax(1), distances)
        final = first if weighed.labels.equal(first.labels) else look_at(network, features, weighed.labels, distances)
        outcome = Masked(weighed.flagged & (correction == "safe"), [[] for _ in shots], [None for _ in shots])
        if correction == "paper":

            def pixels_of(rows: list[int]) -> Tensor:
                return encoder.pixels([shots[row] for row in rows])

            outcome = correct_by_masking(network, signatures, self.info.recipe.masking, features, first, pixels_of)
        finals = [look or final.take(row) for row, look in enumerate(outcome.accepted)]
        labels = torch.stack([look.labels for look in finals])[:, None]
        confidence = weighed.chances.gather(1, labels)[:, 0].tolist()
        softmax = network.class_logits(features).softmax(1).gather(1, labels)[:, 0].tolist()
        return [
            Verdict(first.take(row), finals[row], outcome.rounds[row], doubted, confidence[row], softmax[row])
            for row, doubted in enumerate(outcome.flagged.tolist())
        ]


def _as_file(picture: Image.Image) -> ImageFile:
    content = io.BytesIO()
    picture.convert("RGB").save(content, "PPM")
    return ImageFile("picture", "", "", None, content.getvalue)


def from_pretrained(ref: str | Path | Run, *, device: str | None = None) -> Classifier:
    """Load the run in a folder, or the Hub model `USER/REPO`. A folder needs no network and no model cache."""
    return Classifier(open_run(ref), choose_device(device))
