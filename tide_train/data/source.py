"""The source domains' images, divided into those to train on and those held out. No other domain is read."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tide_schema import AnnotationSet, TideError
from tide_schema.format import DomainMaps, ImageRecord, json_id
from tide_schema.images import ImageFile, find_images
from tide_train.data.drawings import DrawnExample, read_drawings
from tide_train.data.views import WHOLE, Box, ImageView, pool_maps
from tide_train.recipes import Recipe

_FEWEST_TO_HOLD_OUT = 5


@dataclass(frozen=True, eq=False)
class Example:
    """An annotated image. `label` numbers its class among the model's."""

    file: ImageFile
    label: int
    domain: DomainMaps
    row: int
    weight = 1.0

    @property
    def view(self) -> ImageView:
        return ImageView(self.file)

    @property
    def record(self) -> ImageRecord:
        return self.domain.images[self.row]

    @property
    def sha256(self) -> str:
        return self.record.sha256

    def maps(self, concepts: Sequence[str], slots: int, side: int, box: Box = WHOLE) -> tuple[np.ndarray, np.ndarray]:
        """The concepts' maps, (slot, side, side) float32 in [0, 1], and which are annotated, (slot,) bool."""
        maps, annotated = np.zeros((slots, side, side), np.float32), np.zeros(slots, bool)
        if concepts:
            annotation = self.domain[self.row]
            annotated[: len(concepts)] = [name in annotation.concepts for name in concepts]
            rows = [annotation.concepts.index(name) for name in concepts if name in annotation.concepts]
            maps[annotated] = pool_maps(annotation.masks[rows], side, box)
        return maps, annotated


TrainingPicture = Example | DrawnExample


def labels_and_maps(
    examples: Sequence[TrainingPicture], concepts: Sequence[Sequence[str]], side: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Labels, (batch,) long, and the maps of each class's `concepts`, (batch, slot, patch) float32 in [0, 1]."""
    slots = max(1, *map(len, concepts))
    maps = np.stack([example.maps(concepts[example.label], slots, side)[0] for example in examples])
    labels = torch.tensor([example.label for example in examples], device=device)
    return labels, torch.from_numpy(maps).flatten(2).to(device)


@dataclass(frozen=True)
class Source:
    """`concepts` has every concept of each of `classes`, which are those with a training image."""

    domains: list[str]
    classes: list[str]
    concepts: list[list[str]]
    families: list[str | None]
    missing_classes: list[str]
    train: list[Example]
    held_out: list[Example]
    drawings: list[DrawnExample]

    @property
    def pictures(self) -> list[TrainingPicture]:
        """All that is trained on and signed."""
        return [*self.train, *self.drawings]

    @property
    def split_id(self) -> str:
        return json_id([[[each.record.sha256, each.label] for each in part] for part in (self.train, self.held_out)])


def split_of(annotations: AnnotationSet, image: ImageRecord | ImageFile) -> str | None:
    """An image's split. VLCS's are pooled, as in DomainBed."""
    return None if annotations.manifest.dataset.name == "vlcs" else image.split


def count_own_exemplars(annotations: AnnotationSet) -> int:
    """How many of the user's own pictures are exemplars. They belong to no domain, and guide the maps of all."""
    return len({exemplar.sha256 for exemplar in annotations.exemplars if exemplar.source == "own"})


def read_source(
    annotations: AnnotationSet, domains: Sequence[str], data: str | Path | None, recipe: Recipe, seed: int = 0
) -> Source:
    """Find the images and divide them. Their hashes say which are held out, and the seed only which others are used."""
    tables = {name: annotations.domain(name) for name in domains}
    groups = defaultdict(list)
    for name, table in tables.items():
        for row, record in enumerate(table.images):
            if split_of(annotations, record) != "test":
                groups[name, record.label].append((record, row))
    train, held_out = [], []
    for group in groups.values():
        group.sort(key=lambda entry: (entry[0].sha256, entry[0].key))
        kept = _for_training([record for record, _ in group], annotations, recipe.held_out)
        usable = [entry for entry in group if entry[0].sha256 in kept]
        count = min(len(usable), recipe.images_per_class or len(usable))
        train += [usable[(seed * count + place) % len(usable)] for place in range(count)]
        held_out += [entry for entry in group if entry[0].sha256 not in kept]
    if not train:
        raise TideError(
            f"{', '.join(domains)} has only test images, which are never trained on. Choose another source."
        )

    seen = {record.label for record, _ in train}
    classes = [entry for entry in annotations.classes if entry.name in seen]
    numbers = {entry.name: number for number, entry in enumerate(classes)}
    files = find_images(annotations, [record for record, _ in train + held_out], data)
    examples = [
        Example(file, numbers[record.label], tables[record.domain], row)
        for file, (record, row) in zip(files, train + held_out, strict=True)
    ]
    mapped = defaultdict[str, set[str]](set)
    for table in tables.values():
        for row in table.table.select(["label", "concepts"]).to_pylist():
            mapped[row["label"]].update(row["concepts"])
    share = recipe.drawings if recipe.decision or recipe.trains else 0
    counts = Counter(example.label for example in examples[: len(train)])
    return Source(
        domains=list(domains),
        classes=list(numbers),
        concepts=[entry.concepts for entry in classes],
        families=[entry.family for entry in classes],
        missing_classes=[entry.name for entry in annotations.classes if entry.name not in seen],
        train=examples[: len(train)],
        held_out=examples[len(train) :],
        drawings=read_drawings(annotations, list(numbers), counts, share, mapped),
    )


def _for_training(records: list[ImageRecord], annotations: AnnotationSet, share: float) -> set[str]:
    """The hashes to train on, of one class in one domain. Copies of a file fall on one side."""
    hashes = list(dict.fromkeys(record.sha256 for record in records))
    own = {record.sha256 for record in records if split_of(annotations, record) != "val"}
    if 0 < len(own) < len(hashes):
        return own
    held = max(1, round(share * len(hashes))) if share and len(hashes) >= _FEWEST_TO_HOLD_OUT else 0
    return set(hashes[held:])
