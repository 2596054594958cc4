"""A set's drawn exemplars as further training pictures. They belong to no domain, so any source may use them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tide_schema import AnnotationSet
from tide_schema.format import Exemplar
from tide_schema.images import ImageFile
from tide_train.data.views import MIRRORED, PLAIN, WHOLE, Box, ImageView, pool_maps


@dataclass(frozen=True, eq=False)
class DrawnExample:
    """A drawing as drawn, or mirrored. `weight` is what it counts for, where an image counts for 1."""

    view: ImageView
    label: int
    weight: float
    exemplar: Exemplar

    @property
    def sha256(self) -> str:
        return self.exemplar.sha256

    def maps(self, concepts: Sequence[str], slots: int, side: int, box: Box = WHOLE) -> tuple[np.ndarray, np.ndarray]:
        """As `Example.maps`. The `box` is cut out before any mirroring."""
        maps, marks = np.zeros((slots, side, side), np.float32), self.exemplar.marks
        for slot, name in enumerate(concepts):
            if name in marks:
                maps[slot] = pool_maps(marks[name].mask[None], side, box)[0]
        return maps[..., ::-1] if self.view.augmentation == MIRRORED else maps, np.asarray(maps.any((1, 2)))


def read_drawings(
    annotations: AnnotationSet,
    classes: Sequence[str],
    images: Counter[int],
    share: float,
    mapped: Mapping[str, set[str]],
) -> list[DrawnExample]:
    """The drawings of `classes`, weighted to make up `share` of each class, whose `images` are counted by label.

    A drawing that serves several classes, as a family's does, shows none of them in particular, and is left out. So is
    one whose concepts are not `mapped` in the source's images of its class: it is in the set for a target's sake.
    If that leaves a class with none, none are used: whatever looks drawn would go to the classes that have some.
    """
    if not share:
        return []
    in_family = {entry.name for entry in annotations.classes if entry.family}
    owners, drawn = defaultdict(set), defaultdict(list)
    generated = [exemplar for exemplar in annotations.exemplars if exemplar.source == "generated"]
    for exemplar in generated:
        owners[exemplar.sha256].add(exemplar.label)
    for exemplar in generated:
        if (
            len(owners[exemplar.sha256]) == 1
            and exemplar.label not in in_family
            and exemplar.marks.keys() <= mapped.get(exemplar.label, set())
        ):
            drawn[exemplar.label].append(exemplar)
    if not all(drawn[name] for name in classes):
        return []
    drawings = []
    for label, name in enumerate(classes):
        for exemplar in drawn[name]:
            file = ImageFile(exemplar.key, "", name, None, memoryview(exemplar.picture or b"").tobytes)
            weight = share / (1 - share) * images[label] / (2 * len(drawn[name]))
            drawings += [
                DrawnExample(ImageView(file, PLAIN, way), label, weight, exemplar) for way in (PLAIN, MIRRORED)
            ]
    return drawings
