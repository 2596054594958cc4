"""A trained run, loaded and ready to classify."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from weakref import WeakKeyDictionary

import torch
from PIL import Image
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_schema.images import ImageFile
from tide_train.data.encoder import Encoder
from tide_train.data.views import ImageView
from tide_train.inference.masking import Explanation, Masked, correct_by_masking, explain_class
from tide_train.inference.reranking import recheck, weigh
from tide_train.model.files import load_network, load_signatures
from tide_train.results import Correction
from tide_train.runs import Run, open_run
from tide_vision import Tokens, choose_device, inference_precision

_ROUNDING = 1e-3
_encoders: "WeakKeyDictionary[Classifier, tuple[object, Encoder]]" = WeakKeyDictionary()
"""Kept apart from the modules, since weights packed for 8 bits can be neither copied nor pickled."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """One image's classes, without the batch axis: before correction, after it, and in each round of Algorithm 1.

    `confidence` is the calibrated probability of the final class; `softmax` is the class head's own of it.
    """

    first: Explanation
    final: Explanation
    rounds: list[Explanation]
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
        """Class scores before correction, (batch, class).

        pixels: (batch, 3, image_size, image_size), as in torchvision: uint8 from 0 to 255, or float from 0 to 1.
        """
        return self.signatures.evidence(self.network, self.network.backbone(_from_0_to_255(pixels))).scores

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
        """The verdicts on one batch of upright pictures of any size."""
        if not pictures:
            return []
        views, encoder = [ImageView(_as_file(picture)) for picture in pictures], self.encoder(cached=False)
        return self.judge(encoder, views, encoder.encode(views), check_correction(correction))

    @torch.no_grad()
    def judge(
        self, encoder: Encoder, views: Sequence[ImageView], features: Tokens, correction: Correction
    ) -> list[Verdict]:
        """The verdicts on a batch of views, given their features. A correction may look at some of them again."""
        network, signatures = self.network, self.signatures
        evidence = signatures.evidence(network, features)
        if correction == "safe" and signatures.corrects:
            weighed = recheck(network, signatures, encoder, views, evidence)
        else:
            weighed = weigh(network, signatures, evidence)
        distances = signatures.saliency_distances(network, features) if correction == "paper" else weighed.distances
        first = explain_class(network, features, evidence.scores.argmax(1), distances)
        final = (
            first if weighed.labels.equal(first.labels) else explain_class(network, features, weighed.labels, distances)
        )
        outcome = Masked(weighed.flagged & (correction == "safe"), [[] for _ in views], [None for _ in views])
        if correction == "paper":

            def pixels_of(rows: list[int]) -> Tensor:
                return encoder.pixels([views[row] for row in rows])

            outcome = correct_by_masking(
                network, signatures, self.info.recipe.masking, features, first, pixels_of, encoder.run
            )
        finals = [explanation or final.take(row) for row, explanation in enumerate(outcome.accepted)]
        labels = torch.stack([explanation.labels for explanation in finals])[:, None]
        confidence = weighed.chances.gather(1, labels)[:, 0].tolist()
        softmax = network.class_logits(features).softmax(1).gather(1, labels)[:, 0].tolist()
        return [
            Verdict(first.take(row), finals[row], outcome.rounds[row], doubted, confidence[row], softmax[row])
            for row, doubted in enumerate(outcome.flagged.tolist())
        ]


def _from_0_to_255(pixels: Tensor) -> Tensor:
    if pixels.ndim != 4 or pixels.shape[1] not in (1, 3):
        raise TideError(
            f"Pixels must be (batch, 3, height, width), not {tuple(pixels.shape)}. Use `unsqueeze` or `permute`."
        )
    if pixels.dtype == torch.uint8:
        return pixels
    full = 1 if pixels.is_floating_point() else 255
    if not ((pixels >= -_ROUNDING) & (pixels <= full + _ROUNDING)).all():
        raise TideError(
            f"Pixels must be uint8 from 0 to 255 or floats from 0 to 1, and these are {pixels.dtype} from "
            f"{pixels.min().item():.3g} to {pixels.max().item():.3g}. Divide floats by 255, clamp them after a "
            "bicubic resize, and leave out Normalize: the model normalises its own input."
        )
    return pixels.float() * (255 / full)


def _as_file(picture: Image.Image) -> ImageFile:
    """Deep samples and transparency are kept, for the one image loader to treat as it treats a file's."""
    content = io.BytesIO()
    mode = picture.mode if picture.mode[0] in "IF" else "RGBA" if picture.has_transparency_data else "RGB"
    picture.convert(mode).save(content, "TIFF", compression="raw")
    return ImageFile("picture", "", "", None, content.getvalue)


def from_pretrained(ref: str | Path | Run, *, device: str | None = None) -> Classifier:
    """Load the run in a folder, or the Hub model `USER/REPO`. A folder needs no network and no model cache."""
    return Classifier(open_run(ref), choose_device(device))
