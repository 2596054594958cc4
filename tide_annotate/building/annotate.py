"""Fit the matcher for each group and stream the group's images through it."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import groupby, islice

import numpy as np
from PIL import Image

from tide_annotate.building.groups import Group, Task
from tide_annotate.building.saved import SavedBatches
from tide_annotate.building.survey import Item
from tide_annotate.transfer.interface import Embedded, Features, Match, Matcher, working_picture
from tide_annotate.transfer.support import SupportImages
from tide_schema.errors import TideError
from tide_schema.format import Exemplar
from tide_schema.images import UnreadableImage
from tide_schema.runtime import map_ahead, progress


class Annotator:
    """Computes and saves batches of maps. Each picture's features are computed once."""

    def __init__(self, features: Features, matcher: Matcher, batches: SavedBatches) -> None:
        self._features, self._matcher, self._batches = features, matcher, batches

    def run(self, tasks: Sequence[Task]) -> None:
        """Do the tasks, which are in the order of class and then domain."""
        with progress("Annotating", sum(len(rows) for _, rows in tasks)) as advance:
            for (_, phrase), of_class in groupby(tasks, lambda task: (task[0].label, task[0].phrase)):
                support = SupportImages(self._features, phrase, self._matcher.mirrors)
                for _, of_group in groupby(of_class, lambda task: task[0].domain):
                    groups, runs = zip(*of_group, strict=True)
                    self._annotate(groups[0], support, runs, advance)

    def _annotate(
        self, group: Group, support: SupportImages, runs: Sequence[range], advance: Callable[[int], None]
    ) -> None:
        views: dict[str, Embedded] = {}
        match = fit_group(self._features, self._matcher, group, support, views)

        unseen = (group.items[row] for rows in runs for row in rows if group.items[row][1].sha256 not in views)
        pictures = map_ahead(read_item, unseen, ahead=max(map(len, runs)))
        for rows in runs:
            digests = [group.items[row][1].sha256 for row in rows]
            batch = list(islice(pictures, sum(digest not in views for digest in digests)))
            new = iter(self._features.describe(batch, group.phrase) if batch else [])
            matches = match([views.get(digest) or next(new) for digest in digests])
            matches = [with_marks(m, group, group.marked.get(d)) for m, d in zip(matches, digests, strict=True)]
            masks, confidence = np.stack([m.masks for m in matches]), np.stack([m.confidence for m in matches])
            self._batches.save(group, rows, masks, confidence)
            advance(len(rows))


def fit_group(
    features: Features, matcher: Matcher, group: Group, support: SupportImages, views: dict[str, Embedded]
) -> Callable[[Sequence[Embedded]], list[Match]]:
    """Fit the matcher for a group. `views` has the features at hand by image hash, and gains the new ones."""
    supports = support.of(group.exemplars)
    views |= support.embedded
    sample = group.sample(matcher.sample_size)
    fresh = [item for item in sample if item[1].sha256 not in views]
    described = features.describe(list(map_ahead(read_item, fresh)), group.phrase) if fresh else []
    views |= {record.sha256: view for (_, record), view in zip(fresh, described, strict=True)}
    return matcher.fit(group.concepts, supports, [views[record.sha256] for _, record in sample])


def read_item(item: Item) -> Image.Image:
    """An image's picture, as the features take it."""
    file, record = item
    try:
        if hashlib.sha256(data := file.read()).hexdigest() == record.sha256:
            return working_picture(data)
    except UnreadableImage:
        pass
    raise TideError(f"{record.key} changed during the build. Run the build again; finished work is kept.")


def with_marks(match: Match, group: Group, exemplar: Exemplar | None) -> Match:
    """A mark is the truth for its own picture: an outline is the map, a box bounds it, and points lie in it.

    A part that is not marked is not drawn under its rivals' outlines, nor at all if it was found mostly there.
    """
    if exemplar is None:
        return match
    masks, confidence = match.masks.copy(), match.confidence.copy()
    for index, concept in enumerate(group.concepts):
        if (mark := exemplar.marks.get(concept)) is None:
            free = masks[index].copy()
            for rival in filter(None, map(exemplar.marks.get, group.rivals[concept])):
                free &= ~rival.mask | (rival.kind != "mask")
            masks[index] = free & (2 * free.sum() > masks[index].sum()) & (concept not in exemplar.absent)
            confidence[index] = 1 if concept in exemplar.absent else confidence[index]
        elif mark.kind == "mask":
            masks[index], confidence[index] = mark.mask, 1
        elif mark.kind == "box" and (masks[index] & mark.mask).any():
            masks[index] &= mark.mask
        else:
            confidence[index] *= masks[index].any()
            masks[index] = mark.mask | (masks[index] & (mark.kind == "points"))
    return Match(masks, confidence)
