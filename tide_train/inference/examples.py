"""The training images whose parts are nearest to a picture's. A run holds none, so they are read from the dataset."""

from functools import cache, cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from tide_schema import AnnotationSet, TideError
from tide_schema.runtime import log
from tide_train.data.encoder import Encoder
from tide_train.data.origin import data_of, set_of, source_of
from tide_train.data.source import Example, labels_and_maps
from tide_train.inference.classifier import Classifier
from tide_train.model.concepts import pool
from tide_train.model.decider import Explanation

_MOST_IMAGES = 100
_CROP = 0.35


class TrainingExamples:
    """Without `annotations`, it uses the run's set if that is a folder on this machine, and else finds nothing."""

    def __init__(
        self, model: Classifier, annotations: AnnotationSet | None = None, data: str | Path | None = None
    ) -> None:
        self._model, self._annotations, self._data = model, annotations, data
        self._of_class = cache(self._read_class)

    def nearest(self, explanation: Explanation, slot: int, count: int) -> list[Image.Image]:
        """Square crops of the class's training images, around the parts that are most like this one."""
        if not self._examples:
            return []
        examples, parts, peaks = self._of_class(int(explanation.labels))
        shown = parts[:, slot].any(1).nonzero()[:, 0]
        likeness = F.cosine_similarity(parts[shown, slot], explanation.parts[slot], dim=1)
        rows = shown[likeness.argsort(descending=True)[:count]].tolist()
        return [self._crop(examples[row], int(peaks[row, slot])) for row in rows]

    @cached_property
    def _examples(self) -> list[Example]:
        run = self._model.run
        if not (self._annotations or run.locations.set):
            return []
        try:
            return source_of(run, set_of(run, self._annotations), data_of(run, self._data)).train
        except TideError as error:
            log.info(f"The explanations show no training examples, since those are not at hand: {error}")
            return []

    @cached_property
    def encoder(self) -> Encoder:
        return self._model.encoder(cached=True)

    @torch.no_grad()
    def _read_class(self, label: int) -> tuple[list[Example], Tensor, Tensor]:
        """Its images, their parts, (image, slot, channel) and 0 if not visible, and the patch of each one's peak."""
        model, parts, peaks = self._model, [], []
        examples = [example for example in self._examples if example.label == label][:_MOST_IMAGES]
        for rows, features in self.encoder.stream([each.view for each in examples], "Reading training examples"):
            side, device = model.network.backbone.side, self.encoder.device
            labels, truth = labels_and_maps(examples[rows], model.concepts, side, device)
            maps = model.decider.maps(model.network, features, labels) * truth.any(2, keepdim=True)
            parts.append(pool(features.patches, maps))
            peaks.append(maps.argmax(2))
        return examples, torch.cat(parts), torch.cat(peaks)

    def _crop(self, example: Example, patch: int) -> Image.Image:
        picture, side = example.file.load(224), self._model.network.backbone.side
        length = max(1, min(round(_CROP * max(picture.size)), *picture.size))
        left, top = (
            min(max(round((cell + 0.5) / side * size - length / 2), 0), size - length)
            for cell, size in zip((patch % side, patch // side), picture.size, strict=True)
        )
        return picture.crop((left, top, left + length, top + length))
