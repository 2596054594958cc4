"""Fit the matcher for each group and stream the group's images through it."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice

import numpy as np
from PIL import Image, ImageOps

from tide_annotate.building.groups import Group, Task
from tide_annotate.building.saved import SavedBatches
from tide_annotate.building.survey import Item
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Embedded, Features, Match, Matcher, Support
from tide_schema.errors import TideError
from tide_schema.format import Exemplar, Mark
from tide_schema.images import UnreadableImage, load_picture
from tide_schema.runtime import log, map_ahead, progress

_LONGEST_SIDE = 1024
"""No features look closer than this, so larger pictures are shrunk as they are read."""


def working_picture(data: bytes) -> Image.Image:
    """Decode a picture, no larger than the features need."""
    picture = load_picture(data, at_least=_LONGEST_SIDE * 3 // 4)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


class Annotator:
    """Computes and saves batches of maps. Each picture's features are computed once."""

    def __init__(self, features: Features, matcher: Matcher, batches: SavedBatches) -> None:
        self._features, self._matcher, self._batches = features, matcher, batches
        self._exemplar_views: dict[tuple[str, bool], Embedded] = {}

    def run(self, tasks: Sequence[Task]) -> None:
        """Do the tasks, which are in the order of class and then domain."""
        with progress("Annotating", sum(len(rows) for _, rows in tasks)) as advance:
            for _, of_class in groupby(tasks, lambda task: task[0].label):
                self._exemplar_views.clear()
                for _, of_group in groupby(of_class, lambda task: task[0].domain):
                    groups, runs = zip(*of_group, strict=True)
                    self._annotate(groups[0], runs, advance)

    def _annotate(self, group: Group, runs: Sequence[range], advance: Callable[[int], None]) -> None:
        guides, marked = self._guides(group)
        views = {digest: view for (digest, mirrored), view in self._exemplar_views.items() if not mirrored}
        sample = group.sample(self._matcher.sample_size)
        fresh = [item for item in sample if item[1].sha256 not in views]
        described = self._features.describe(list(map_ahead(_read, fresh)), group.phrase) if fresh else []
        views |= {record.sha256: view for (_, record), view in zip(fresh, described, strict=True)}
        match = self._matcher.fit(group.concepts, guides, [views[record.sha256] for _, record in sample])

        unseen = (group.items[row] for rows in runs for row in rows if group.items[row][1].sha256 not in views)
        pictures = map_ahead(_read, unseen, ahead=max(map(len, runs)))
        for rows in runs:
            digests = [group.items[row][1].sha256 for row in rows]
            batch = list(islice(pictures, sum(digest not in views for digest in digests)))
            new = iter(self._features.describe(batch, group.phrase) if batch else [])
            matches = match([views.get(digest) or next(new) for digest in digests])
            matches = [_with_marks(m, group, marked.get(d, {})) for m, d in zip(matches, digests, strict=True)]
            masks, confidence = np.stack([m.masks for m in matches]), np.stack([m.confidence for m in matches])
            self._batches.save(group, rows, masks, confidence)
            advance(len(rows))

    def _guides(self, group: Group) -> tuple[list[Support], dict[str, dict[str, Mark]]]:
        """The exemplars, checked against each other, with their mirror images; and their marks by hash."""
        views = self._views(group.exemplars, group.phrase, mirrored=False)
        guides = [Support(view, exemplar.marks) for view, exemplar in zip(views, group.exemplars, strict=True)]
        kept = cross_check(group.concepts, guides, strict=False).kept
        shown = {e.sha256: _reconciled(e, marks) for e, marks in zip(group.exemplars, kept, strict=True)}
        guides = [Support(view, marks) for view, marks in zip(views, kept, strict=True) if marks]
        if self._matcher.mirrors:
            for view, marks in zip(self._views(group.exemplars, group.phrase, mirrored=True), kept, strict=True):
                if marks:
                    guides.append(Support(view, {c: replace(m, mask=m.mask[:, ::-1].copy()) for c, m in marks.items()}))
        return guides, shown

    def _views(self, exemplars: Sequence[Exemplar], phrase: str, mirrored: bool) -> list[Embedded]:
        if fresh := [e for e in exemplars if (e.sha256, mirrored) not in self._exemplar_views]:
            pictures = [working_picture(exemplar.picture or b"") for exemplar in fresh]
            views = self._features.describe(list(map(ImageOps.mirror, pictures)) if mirrored else pictures, phrase)
            self._exemplar_views |= {(e.sha256, mirrored): view for e, view in zip(fresh, views, strict=True)}
        return [self._exemplar_views[exemplar.sha256, mirrored] for exemplar in exemplars]


def _reconciled(exemplar: Exemplar, kept: Mapping[str, Mark]) -> dict[str, Mark]:
    """Report what the check did. A mark that teaches nothing still stands for its own picture."""
    names = {id(mark): name for name, mark in kept.items()}
    for concept, mark in exemplar.marks.items():
        if (name := names.get(id(mark))) != concept:
            verdict = f"it is read as {name!r}" if name else "no other image learns from it"
            log.warning(f"Other exemplars contradict the mark {concept!r} on {exemplar.key}, so {verdict}.")
    return {concept: mark for concept, mark in exemplar.marks.items() if id(mark) not in names} | dict(kept)


def _read(item: Item) -> Image.Image:
    file, record = item
    try:
        if hashlib.sha256(data := file.read()).hexdigest() == record.sha256:
            return working_picture(data)
    except UnreadableImage:
        pass
    raise TideError(f"{record.key} changed during the build. Run the build again; finished work is kept.")


def _with_marks(match: Match, group: Group, marks: Mapping[str, Mark]) -> Match:
    """Where the image is itself an exemplar, an outlined part is its own map."""
    masks, confidence = match.masks.copy(), match.confidence.copy()
    for index, concept in enumerate(group.concepts):
        if concept in marks and marks[concept].kind == "mask":
            masks[index], confidence[index] = marks[concept].mask, 1
    return Match(masks, confidence)
