"""Concepts that matter (section 3.1.1): those that a plain classifier of the source looks at."""

import math
from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor

from tide_train.data.encoder import Encoder
from tide_train.data.source import Example, Source, labels_and_maps
from tide_train.data.views import ImageView
from tide_train.model.network import Network
from tide_train.recipes import Recipe
from tide_train.runs import ConceptInfo
from tide_train.training.losses import overlap

_DRAWS_PER_CLASS = 4


def selection_steps(recipe: Recipe, classes: int) -> int:
    """The recipe's steps, or more if the classifier would not meet each class a few times in them."""
    return max(recipe.selection.steps, math.ceil(_DRAWS_PER_CLASS * classes / recipe.schedule.batch_size))


@torch.no_grad()
def centre_class_head(classifier: Network) -> None:
    """Remove what all classes' weights share. It changes no probability, but with many classes it drowns saliency."""
    classifier.class_head.weight.sub_(classifier.class_head.weight.mean(0))


@torch.no_grad()
def overlap_sums(
    classifier: Network, encoder: Encoder, examples: Sequence[Example], concepts: Sequence[Sequence[str]]
) -> Tensor:
    """(class, slot, 2): the sum of equation 1 over the images that show a concept, and their number."""
    sums = torch.zeros(len(concepts), max(1, *map(len, concepts)), 2, device=encoder.device)
    for rows, features in encoder.stream([ImageView(example.file) for example in examples], "Weighing concepts"):
        labels, maps = labels_and_maps(examples[rows], concepts, classifier.backbone.side, encoder.device)
        covered = overlap(classifier.class_saliency(features, labels)[:, None], maps)
        sums.index_add_(0, labels, torch.stack([covered, maps.any(2)], 2))
    return sums


def visible_concepts(source: Source) -> list[list[ConceptInfo]]:
    """Without a classifier to judge them, every concept is kept that some training picture shows."""
    unseen = [set(names) for names in source.concepts]
    for picture in source.pictures:
        if names := list(unseen[picture.label]):
            unseen[picture.label] -= set(compress(names, picture.maps(names, len(names), 1)[0].flatten()))
    return [
        [ConceptInfo(name=name, overlap=None, kept=name not in absent) for name in names]
        for names, absent in zip(source.concepts, unseen, strict=True)
    ]


def select_concepts(sums: Tensor, concepts: Sequence[Sequence[str]], threshold: float) -> list[list[ConceptInfo]]:
    """Equation 2 for each class, which keeps at least its best visible concept, and any that tie with it."""
    chosen = []
    for names, slots in zip(concepts, sums.tolist(), strict=True):
        means = {name: total / count for name, (total, count) in zip(names, slots, strict=False) if count}
        best = max(means.values(), default=0)
        kept = {name for name, mean in means.items() if mean > threshold or mean == best}
        chosen.append([ConceptInfo(name=name, overlap=means.get(name), kept=name in kept) for name in names])
    return chosen
