"""Maps that need not be computed again: those of the set being replaced, and those that a stopped build saved."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tide_annotate.building.groups import Group
from tide_schema.errors import FormatError, TideError
from tide_schema.format import MAP_SIZE, Annotation, layout, open_set
from tide_schema.runtime import writing


class SavedBatches:
    """Finished batches in the set's work folder, a file each, named by group digest and rows."""

    def __init__(self, out: Path) -> None:
        self._folder = out / layout.WORK / "maps"

    def saved(self, group: Group) -> list[range]:
        """The rows of each of the group's files, in order."""
        names = (path.stem.split("-") for path in (self._folder / group.digest).glob("*.npz"))
        return sorted((range(int(start), int(stop)) for start, stop in names), key=lambda rows: rows.start)

    def missing(self, group: Group, size: int) -> list[range]:
        """The rows that no file covers, in runs of at most `size`."""
        runs, done = [], 0
        for rows in [*self.saved(group), range(len(group.items), len(group.items))]:
            runs += [range(at, min(at + size, rows.start)) for at in range(done, rows.start, size)]
            done = max(done, rows.stop)
        return runs

    def save(self, group: Group, rows: range, masks: np.ndarray, confidence: np.ndarray) -> None:
        """masks: (image, concept, height, width) bool. confidence: (image, concept) float32."""
        with writing(self._path(group, rows), durable=True) as file:
            np.savez_compressed(file, masks=np.packbits(masks, axis=-1), confidence=confidence)

    def annotations(self, group: Group) -> Iterator[Annotation]:
        """The group's rows, all of which must have been saved."""
        if not group.concepts:
            nothing = np.zeros((0, MAP_SIZE, MAP_SIZE), bool), np.zeros(0, np.float32)
            yield from (Annotation(record, (), *nothing) for _, record in group.items)
            return
        if self.missing(group, len(group.items)):
            raise TideError(f"Some maps of {group.domain}/{group.label} were not saved. Run the build again.")
        for rows in self.saved(group):
            with np.load(self._path(group, rows)) as batch:
                masks, confidence = np.unpackbits(batch["masks"], axis=-1).view(bool), batch["confidence"]
            for row, *maps in zip(rows, masks, confidence, strict=True):
                yield Annotation(group.items[row][1], group.concepts, *maps)

    def _path(self, group: Group, rows: range) -> Path:
        return self._folder / group.digest / f"{rows.start}-{rows.stop}.npz"


class EarlierMaps:
    """The groups that the set already in `out` holds, undamaged, from the same inputs."""

    def __init__(self, out: Path, groups: Sequence[Group]) -> None:
        self._rows: dict[str, list[int]] = {}
        if not (out / layout.MANIFEST).exists():
            return
        self._set = open_set(out)
        for domain in self._set.manifest.domains:
            same = [g for g in groups if g.domain == domain.name and domain.inputs.get(g.label) == g.digest]
            if not same:
                continue
            try:
                maps = self._set.domain(domain.name)
                maps.maps.verify()
            except FormatError:
                continue
            rows = defaultdict(list)
            for row, label in enumerate(maps.table["label"].to_pylist()):
                rows[label].append(row)
            self._rows |= {group.digest: rows[group.label] for group in same}

    def __contains__(self, group: Group) -> bool:
        return group.digest in self._rows

    def annotations(self, group: Group) -> Iterator[Annotation]:
        """The group's rows."""
        maps = self._set.domain(group.domain)
        for row, (_, record) in zip(self._rows[group.digest], group.items, strict=True):
            yield replace(maps[row], image=record)


def clear_work(out: Path) -> None:
    """Delete what an unfinished build saved, once the set is written."""
    for path in (out / layout.WORK).iterdir():
        shutil.rmtree(path)
