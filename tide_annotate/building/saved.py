"""What is already in a build's folder: the set being replaced, and the work that a stopped build saved."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tide_annotate.building.groups import Group
from tide_annotate.building.survey import Survey
from tide_schema.errors import FormatError, TideError, listed
from tide_schema.format import MAP_SIZE, Annotation, AnnotationSet, layout, open_set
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
            same = [g for g in groups if g.domain == domain.name and domain.inputs.get(g.labels[0]) == g.digest]
            if not same:
                continue
            try:
                maps = self._set.domain(domain.name)
                maps.maps.verify()
            except FormatError:
                continue
            rows = {key: row for row, key in enumerate(maps.table["key"].to_pylist())}
            self._rows |= {group.digest: [rows[record.key] for _, record in group.items] for group in same}

    def __contains__(self, group: Group) -> bool:
        return group.digest in self._rows

    def annotations(self, group: Group) -> Iterator[Annotation]:
        """The group's rows."""
        maps = self._set.domain(group.domain)
        for row, (_, record) in zip(self._rows[group.digest], group.items, strict=True):
            yield replace(maps[row], image=record)


def preview_folder(out: Path) -> Path:
    """Where a build that stops after the exemplars puts them if the set in `out` has maps to lose."""
    return out / layout.WORK / "exemplars"


def generator_folder(out: Path) -> Path:
    """Where a generator may save its work until the exemplars are in a set."""
    return out / layout.WORK / "drawn"


def replaced_sets(out: Path) -> list[AnnotationSet]:
    """The sets that a build into `out` replaces, newest first, less any whose concepts or exemplars are damaged."""
    found = []
    for folder in (preview_folder(out), out):
        if (folder / layout.MANIFEST).exists():
            with suppress(FormatError):
                annotations = open_set(folder)
                _ = annotations.classes, annotations.exemplars
                found.append(annotations)
    return found


def check_nothing_is_lost(out: Path, images: Survey) -> None:
    """Refuse to replace a set that has images which this build lacks, under their name or any other."""
    if not (out / layout.MANIFEST).exists():
        return
    kept = {name for items in images.groups.values() for _, record in items for name in (record.key, record.sha256)}
    replaced, lost = open_set(out), []
    for domain in replaced.domains:
        with suppress(FormatError):
            lost += [image.key for image in replaced.domain(domain).images if not {image.key, image.sha256} & kept]
    if lost:
        raise TideError(
            f"The set in {out} has {len(lost):,} images that this build leaves out, and they would be lost:"
            f"{listed(lost, 3)}\nChoose another --out, or add --overwrite to replace that set."
        )


def clear_work(out: Path) -> None:
    """Delete what an unfinished build saved, once the set is written."""
    for path in (out / layout.WORK).iterdir():
        shutil.rmtree(path)
