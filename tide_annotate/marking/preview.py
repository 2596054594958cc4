"""The maps that a build would give some images of one class or family in one domain, by the builder's own code."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from tide_annotate.building.annotate import fit_group, read_item, with_marks
from tide_annotate.building.groups import Group
from tide_annotate.building.plan import complete_plan
from tide_annotate.building.saved import replaced_sets
from tide_annotate.building.sources import Sources
from tide_annotate.building.survey import Item, Survey, survey
from tide_annotate.drawings.generate import DrawingGenerator
from tide_annotate.exemplars import Generated
from tide_annotate.marking.workspace import Workspace
from tide_annotate.review.suggest import representatives
from tide_annotate.transfer.interface import Embedded, Features, Match, Matcher
from tide_annotate.transfer.support import SupportImages
from tide_schema.images import ImageFile, UnreadableImage

STRIP = 10
TYPICAL = 3
"""So many typical pictures are offered before those that the matcher is least sure of."""

_POOL = 24
"""The fewest images that are mapped. The typical ones are chosen among this many."""
_PAUSE = 3
"""The seconds without an edit after which the open picture counts as done."""
_STEP = 4
_HASHED_A_STEP = 500


@dataclass(frozen=True)
class Forecast:
    """The `maps` by key, from one state of the marks. `change` says how far the last picture moved the strip."""

    concepts: tuple[str, ...] = ()
    borrowed: list[str] = field(default_factory=list)
    strip: list[str] = field(default_factory=list)
    maps: dict[str, Match] = field(default_factory=dict)
    change: float | None = None


class Preview:
    """Works in short steps on one thread, so that more urgent work can come between. Any thread may read it."""

    def __init__(
        self, workspace: Workspace, classes: tuple[str, ...], domain: str, features: Features, matcher: Matcher
    ) -> None:
        self._workspace, self._classes, self._domain = workspace, classes, domain
        self._features, self._matcher, self._phrase = features, matcher, workspace.entry(classes[0]).phrase
        self._unhashed, self._hashes = workspace.files(classes, domain), dict[ImageFile, str]()
        self._pool: list[Item] = []
        self._views: dict[str, Embedded] = {}
        self._support = SupportImages(features, self._phrase, matcher.mirrors)
        self._drawn: dict[str, Generated] = {}
        self._group: Group | None = None
        self._typical: list[str] = []
        self._begun: str | None = None
        self._baseline = Forecast()
        self.forecast, self.as_of = Forecast(), -1.0
        """The newest maps, and the workspace's `edited` that they follow."""

    @property
    def progress(self) -> float:
        """The share of the images that the matcher has looked at."""
        return float(np.mean([record.sha256 in self._views for _, record in self._pool] or 0))

    def ranked(self, marked: int) -> list[str] | None:
        """The keys most worth marking once so many are marked, or None if that is not known yet."""
        maps = self.forecast.maps
        unsure = sorted(maps, key=lambda key: maps[key].confidence.mean())
        return (self._typical if marked < TYPICAL else unsure + self._typical) or None

    def step(self, key: str | None, opened: float) -> bool:
        """Do the next bit of work for a person who `opened` the picture `key`. False if there is none."""
        edited = self._workspace.edited
        if not self._pool:
            self._gather()
        elif not self._typical and all(record.sha256 in self._views for _, record in self._pool[:_POOL]):
            first = [record for _, record in self._pool[:_POOL]]
            vectors = np.stack([self._views[record.sha256].grid.mean((0, 1)).cpu().numpy() for record in first])
            self._typical = [first[row].key for row in representatives(vectors, len(first))]
        elif unseen := [item for item in self._pool if item[1].sha256 not in self._views][:_STEP]:
            self._views |= zip([record.sha256 for _, record in unseen], self._describe(unseen), strict=True)
        elif self.as_of != edited and (opened > edited or time.monotonic() > edited + _PAUSE):
            self._refit(key)
            self.as_of = edited
        elif key and key in self._workspace.folder.marked and key != self._begun:
            # The refit will need this picture, and the person is still busy with its other parts.
            file, self._begun = self._workspace.images[key], key
            self._support.embed({file.sha256(): file.read()})
        elif self._group and (items := self._unmapped(self.forecast, key, [r.key for _, r in self._pool])[:_STEP]):
            self.forecast = self._with_maps(self.forecast, self._group, items)
        else:
            return False
        return True

    def _gather(self) -> None:
        """Find the images that the builder's matcher learns from: those with the lowest hashes."""
        limit, size = self._workspace.request().limit, max(self._matcher.sample_size, _POOL)
        files = self._unhashed
        if not limit:
            for file in (file for file in files[:_HASHED_A_STEP] if file.split != "test"):
                with suppress(UnreadableImage):
                    self._hashes[file] = file.sha256()
            self._unhashed = files[_HASHED_A_STEP:]
            if self._unhashed:
                return
            files = sorted(self._hashes, key=self._hashes.__getitem__)[: 2 * size]
        found = survey(replace(self._workspace.listing, files=files), [self._domain], limit)
        items = [item for items in found.groups.values() for item in items if item[1].split != "test"]
        self._pool = sorted(items, key=lambda item: item[1].sha256)[:size]

    def _describe(self, items: list[Item]) -> list[Embedded]:
        return self._features.describe([read_item(item) for item in items], self._phrase)

    def _refit(self, key: str | None) -> None:
        sources, group = self._workspace.sources(self._classes), None
        if (generated := self._generated(sources)).exemplars or sources.inputs.exemplars:
            images = Survey({(self._classes[0], self._domain): self._pool}, [])
            (group,) = complete_plan(self._workspace.request(), sources, generated, images).groups
        if not (group and group.concepts):
            self._group, self.forecast = None, Forecast()
        elif not (self._group and self._group.digest == group.digest):
            self._match = fit_group(self._features, self._matcher, group, self._support, self._views)
            strip = [record.key for _, record in self._pool if record.sha256 not in group.marked][:STRIP]
            forecast = Forecast(group.concepts, group.borrowed, strip)
            forecast = self._with_maps(forecast, group, self._unmapped(forecast, key, strip))
            # A pause within a picture also refits, but the change is told for the picture as a whole.
            if not (self._group and self._group.marked.keys() == group.marked.keys()):
                self._baseline = self.forecast
            self._group, self.forecast = group, replace(forecast, change=_change(self._baseline, forecast))

    def _generated(self, sources: Sources) -> Generated:
        """The drawings that are at hand. Only a build asks a language model or Stable Diffusion for new ones."""
        generator, first = sources.generator, self._classes[0]
        if not isinstance(generator, DrawingGenerator):
            kept = [exemplar for found in replaced_sets(self._workspace.set_folder)[:1] for exemplar in found.exemplars]
            return Generated([e for e in kept if e.diffused and e.label in self._classes], [])
        lists = [entry for entry in generator.lists if entry.name == first]
        if (name := repr(lists)) not in self._drawn:
            files = (
                file for domain in self._workspace.domains for file in self._workspace.files(self._classes, domain)
            )
            images = [replace(file, label=first) for file in files] if generator.images else []
            covered = {entry.name: entry.concepts for entry in lists}
            self._drawn[name] = replace(generator, lists=lists, marked=covered, images=images).run()
        return self._drawn[name]

    def _unmapped(self, forecast: Forecast, key: str | None, others: list[str]) -> list[Item]:
        opened = [self._workspace.images[key]] if key and key not in forecast.maps else []
        wanted = set(others) - forecast.maps.keys() - {key}
        return [(file, file.record()) for file in opened] + [item for item in self._pool if item[1].key in wanted]

    def _with_maps(self, forecast: Forecast, group: Group, items: list[Item]) -> Forecast:
        matches = self._match([self._views.get(item[1].sha256) or self._describe([item])[0] for item in items])
        maps = {
            r.key: with_marks(m, group, group.marked.get(r.sha256)) for (_, r), m in zip(items, matches, strict=True)
        }
        return replace(forecast, maps=forecast.maps | maps)


def _change(before: Forecast, after: Forecast) -> float | None:
    """One less the IoU of two forecasts' maps on the strip."""
    keys = [key for key in after.strip if key in before.maps]
    if not keys or before.concepts != after.concepts:
        return None
    old, new = (np.stack([forecast.maps[key].masks for key in keys]) for forecast in (before, after))
    return float((old ^ new).sum() / max((old | new).sum(), 1))
