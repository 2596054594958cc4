"""`diff`: what changed between two sets."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tide_schema.errors import TideError, listed
from tide_schema.format import Annotation, AnnotationSet, Domain, Exemplar, ImageRecord, open_set
from tide_schema.runtime import progress


@dataclass
class Movement:
    """How one concept's maps differ in one domain, over the images that both sets hold in its class.

    `compared` counts the maps in both sets, and `changed` those of them that differ, of which some `appeared` or
    `vanished`. `added` and `removed` count those in one set alone.
    """

    compared: int = 0
    changed: int = 0
    appeared: int = 0
    vanished: int = 0
    added: int = 0
    removed: int = 0
    lost_overlap: float = 0
    furthest: tuple[float, str] = (1, "")
    """The least IoU, and that image's key."""

    @property
    def iou(self) -> float:
        """The mean intersection over union of the compared maps. Two empty maps score 1."""
        return 1 - self.lost_overlap / max(self.compared, 1)

    def compare(self, old: np.ndarray | None, new: np.ndarray | None, key: str) -> None:
        """Count one image's two (height, width) bool maps; None stands for not annotated."""
        if old is None or new is None:
            self.added += old is None
            self.removed += new is None
            return
        self.compared += 1
        if differing := np.count_nonzero(old ^ new):
            before, after = np.count_nonzero(old), np.count_nonzero(new)
            lost = float(2 * differing / (before + after + differing))
            self.changed += 1
            self.appeared += not before
            self.vanished += not after
            self.lost_overlap += lost
            self.furthest = min(self.furthest, (1 - lost, key))

    def __str__(self) -> str:
        parts = [f"mean IoU {self.iou:.3f}, {self.changed:,} of {self.compared:,} changed"] * bool(self.changed)
        counts = {
            "now visible": self.appeared,
            "no longer visible": self.vanished,
            "newly annotated": self.added,
            "no longer annotated": self.removed,
        }
        parts += [f"{count:,} {what}" for what, count in counts.items() if count]
        return ", ".join(parts) + (f"; furthest: {self.furthest[1]!r}" if self.changed else "")


@dataclass(frozen=True)
class Difference:
    """The changes from `old` to `new`.

    images: the keys under `added`, `removed`, `changed` (other bytes), `renamed` and `relabelled`.
    maps: by domain, class and concept, those with any change, the furthest moved first.
    """

    old: str
    new: str
    same: bool
    """Whether the two have one content id."""
    settings: list[str] = field(default_factory=list)
    concepts: list[str] = field(default_factory=list)
    exemplars: list[str] = field(default_factory=list)
    images: dict[str, list[str]] = field(default_factory=dict)
    maps: dict[tuple[str, str, str], Movement] = field(default_factory=dict)
    compared: int = 0
    """The number of maps that both sets have."""

    @property
    def iou(self) -> float:
        """The mean intersection over union of all compared maps."""
        return 1 - sum(moved.lost_overlap for moved in self.maps.values()) / max(self.compared, 1)

    def __str__(self) -> str:
        lines = [f"{self.old} and {self.new} have the same content." if self.same else f"{self.old} -> {self.new}"]
        lines += [f"Settings:{listed(self.settings, 40)}"] * bool(self.settings)
        if self.same:
            return "\n".join(lines)
        lines.append(f"Concepts:{listed(self.concepts, 100) or ' unchanged'}")
        lines.append(f"Exemplars:{listed(self.exemplars, 40) or ' unchanged'}")
        lines += [f"Images {how}: {len(keys):,}{listed([*map(repr, keys)])}" for how, keys in self.images.items()]
        lines += ["Images: unchanged"] * (not self.images)
        changed = sum(moved.changed for moved in self.maps.values())
        mean = f", mean IoU {self.iou:.3f}" if changed else ""
        rows = [f"{f'{domain}/{label}/{name}'!r}: {moved}" for (domain, label, name), moved in self.maps.items()]
        return "\n".join(
            [*lines, f"Maps: {changed:,} of the {self.compared:,} in both changed{mean}{listed(rows, 40)}"]
        )


def diff(old: str | Path | AnnotationSet, new: str | Path | AnnotationSet) -> Difference:
    """Compare two sets, each a folder or a Hub version. A domain whose files are the same is not read."""
    a, b = open_set(old), open_set(new)
    settings = list(_changed_settings(a, b))
    if a.manifest.content_id == b.manifest.content_id:
        return Difference(a.ref, b.ref, True, settings)
    if a.manifest.map_size != b.manifest.map_size:
        raise TideError(f"Maps of {a.manifest.map_size} and of {b.manifest.map_size} pixels cannot be compared.")

    images: dict[str, list[str]] = defaultdict(list)
    maps: dict[tuple[str, str, str], Movement] = defaultdict(Movement)
    before, after = ({domain.name: domain for domain in found.manifest.domains} for found in (a, b))
    compared = 0
    for name in sorted(before | after):
        if name in before and name in after and _hashes(a, before[name]) == _hashes(b, after[name]):
            compared += after[name].maps
            continue
        rows_a, rows_b = (found.domain(name).images if name in found.domains else [] for found in (a, b))
        pairs = _pair(rows_a, rows_b, images)
        with progress(f"Comparing {name}", len(pairs)) as advance:
            for row_a, row_b in pairs:
                _compare(a.domain(name)[row_a], b.domain(name)[row_b], maps)
                advance(1)
    compared += sum(moved.compared for moved in maps.values())
    moved = {place: m for place, m in maps.items() if m.changed or m.added or m.removed}
    moved = dict(sorted(moved.items(), key=lambda item: (item[1].iou, item[0])))
    concepts, exemplars = list(_changed_concepts(a, b)), list(_changed_exemplars(a, b))
    return Difference(a.ref, b.ref, False, settings, concepts, exemplars, dict(images), moved, compared)


def _hashes(found: AnnotationSet, domain: Domain) -> dict[str, str]:
    return {path: f.sha256 for path, f in found.manifest.files.items() if path.startswith(f"{domain.folder}/")}


def _changed_settings(a: AnnotationSet, b: AnnotationSet) -> Iterator[str]:
    members = {"version": True, "license": True, "dataset": {"name", "revision"}, "provenance": True}
    before, after = (dict(_leaves(found.manifest.model_dump(include=members))) for found in (a, b))  # type: ignore[arg-type]
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name.removeprefix('.provenance')[1:]}: {before.get(name)!r} -> {after.get(name)!r}"


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, f"{name}.{key}")
    else:
        yield name, value


def _changed_concepts(a: AnnotationSet, b: AnnotationSet) -> Iterator[str]:
    before, after = ({entry.name: entry for entry in found.classes} for found in (a, b))
    for label in sorted(before | after):
        old, new = before.get(label), after.get(label)
        if old is None or new is None:
            yield f"{label!r}: class {'added' if new else 'removed'}, with {(after | before)[label].concepts}"
        elif old.content_id != new.content_id:
            changes = _added_and_removed(old.concepts, new.concepts) or ["reordered"]
            yield f"{label!r}: {', '.join(changes)} (list {old.content_id[:12]} -> {new.content_id[:12]})"


def _changed_exemplars(a: AnnotationSet, b: AnnotationSet) -> Iterator[str]:
    def by_picture(exemplars: list[Exemplar]) -> dict[tuple[str, str, str], Exemplar]:
        return {(e.label, e.domain or "", e.sha256): e for e in exemplars}

    before, after = by_picture(a.exemplars), by_picture(b.exemplars)
    for picture, exemplar in sorted((before | after).items()):
        old, new = before.get(picture), after.get(picture)
        if old is None or new is None:
            yield f"{exemplar.key!r}: {'added' if new else 'removed'}, with {_marked(exemplar)}"
        elif old.content_id != new.content_id:
            redrawn = [
                f"redrew {name!r}"
                for name, mark in new.marks.items()
                if (was := old.marks.get(name)) and (was.kind != mark.kind or (was.mask != mark.mask).any())
            ]
            yield f"{exemplar.key!r}: {', '.join([*_added_and_removed(_marked(old), _marked(new)), *redrawn])}"


def _marked(exemplar: Exemplar) -> list[str]:
    return [*exemplar.marks, *(f"no {concept}" for concept in exemplar.absent)]


def _added_and_removed(old: list[str], new: list[str]) -> list[str]:
    return [f"added {n!r}" for n in new if n not in old] + [f"removed {n!r}" for n in old if n not in new]


def _pair(old: list[ImageRecord], new: list[ImageRecord], changes: dict[str, list[str]]) -> list[tuple[int, int]]:
    """The rows of one image in one class: by key, else by a hash that is unambiguous. Fills in `changes`."""
    rows, kept = {image.key: row for row, image in enumerate(old)}, {image.key for image in new}
    left = {row: image for row, image in enumerate(old) if image.key not in kept}
    counts = Counter(image.sha256 for image in left.values())
    by_hash = {image.sha256: row for row, image in left.items() if counts[image.sha256] == 1}
    pairs = []
    for row, image in enumerate(new):
        earlier = rows[image.key] if image.key in rows else by_hash.pop(image.sha256, None)
        if earlier is None:
            changes["added"].append(image.key)
            continue
        left.pop(earlier, None)
        if old[earlier].label != image.label:
            changes["relabelled"].append(image.key)
            continue
        pairs.append((earlier, row))
        if old[earlier].key != image.key:
            changes["renamed"].append(image.key)
        elif old[earlier].sha256 != image.sha256:
            changes["changed"].append(image.key)
    for image in left.values():
        changes["removed"].append(image.key)
    return pairs


def _compare(old: Annotation, new: Annotation, maps: dict[tuple[str, str, str], Movement]) -> None:
    before, after = (dict(zip(row.concepts, row.masks, strict=True)) for row in (old, new))
    for concept in before | after:
        maps[new.image.domain, new.image.label, concept].compare(before.get(concept), after.get(concept), new.image.key)
