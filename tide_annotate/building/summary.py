"""What a build made, and what the user should know of it."""

import shlex
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from tide_annotate.building.groups import MAX_SUPPORT, on_test_image
from tide_annotate.building.plan import Plan
from tide_annotate.building.request import Request
from tide_annotate.building.sources import ways_to_cover
from tide_annotate.vocabulary.families import first_classes
from tide_schema.errors import listed
from tide_schema.format import ConceptList, Skipped, open_set
from tide_schema.images import BENCHMARKS, Benchmark, Listing


@dataclass(frozen=True)
class Built:
    """A finished build. `computed` counts the images that this run annotated; the rest were kept from before.

    One that stopped after the exemplars has no images. `out` differs from `path` if it left the maps there alone.
    """

    path: Path
    images: int
    maps: int
    visible: int
    computed: int
    seconds: float
    skipped: list[Skipped]
    duplicates: list[list[str]]
    notes: list[str]
    exemplars: int
    out: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        quoted = shlex.quote(str(self.path))
        if not self.images:
            lines = [f"Wrote {self.exemplars:,} exemplars and no maps to {self.path}.", *self.notes]
            if self.path != self.out:
                lines.insert(1, f"The set in {self.out} is unchanged. The next build there takes these exemplars.")
                quoted += f" --out {shlex.quote(f'{self.out.resolve()}-review')}"
            return "\n".join([*lines, f"Next: tide-annotate show {quoted}"])
        lines = [
            f"Built {self.path} in {timedelta(seconds=round(self.seconds))}: {self.images:,} images "
            f"({self.computed:,} annotated in this run) with {self.maps:,} maps, {self.visible:,} of them visible.",
            *self.notes,
        ]
        if self.skipped:
            reasons = [f"{entry.key}: {entry.reason}" for entry in self.skipped]
            lines.append(f"Skipped {len(reasons):,} files, all listed in manifest.json:{listed(reasons)}")
        if self.duplicates:
            copies = [" = ".join(keys) for keys in self.duplicates]
            lines.append(f"{len(copies):,} images have duplicates in another class or domain:{listed(copies)}")
        return "\n".join([*lines, f"Next: tide-annotate show {quoted}"])


def summarise(path: Path, request: Request, plan: Plan, computed: int, seconds: float) -> Built:
    """Describe the set just written to `path`."""
    written, survey, listing = open_set(path), plan.survey, request.listing
    domains = written.manifest.domains
    visible = sum(written.domain(d.name).visible for d in domains)
    first = first_classes({entry.name: entry for entry in plan.classes})
    marked = {(first[exemplar.label], concept) for exemplar in plan.exemplars for concept in exemplar.marks}
    classes = [entry for entry in plan.classes if first[entry.name] == entry.name]
    uncovered = {
        "Classes with no concepts": [entry.name for entry in classes if not entry.concepts],
        "Concepts with no exemplar, left not annotated": [
            f"{entry.family or entry.name}: {', '.join(missing)}"
            for entry in classes
            if (missing := [concept for concept in entry.concepts if (entry.name, concept) not in marked])
        ],
        "Classes that were not drawn": [f"{label}: {reason}" for label, reason in plan.faults.items()],
    }
    notes = [f"{title}:{listed(items, 100)}" for title, items in uncovered.items() if items]
    notes += [ways_to_cover(request)] if notes else []
    if request.marks and uncovered["Classes with no concepts"]:
        notes.append("  If the classes all have the same parts, add --share-marks, and your marks will serve them all.")
    findings = {
        "Marked test images, from which no training or validation image's map is learnt": [
            exemplar.key for exemplar in plan.exemplars if on_test_image(exemplar)
        ],
        "Your own pictures, which served every domain, so results from the set will say so": [
            exemplar.key for exemplar in plan.exemplars if exemplar.source == "own"
        ],
        f"The matcher learnt from {MAX_SUPPORT} marked pictures of these, and the others keep their marks": [
            f"{group.domain}/{group.label}: {group.spare:,} more" for group in plan.groups if group.spare
        ],
        "Maps drawn from another domain's marks, so not strictly single-source (mark them there too)": [
            f"{domain.name}/{label}: {', '.join(concepts)}"
            for domain in domains
            for label, concepts in domain.borrowed.items()
        ],
        "Counts that differ from the published ones": _count_differences(listing),
    }
    notes += [f"{title}:{listed(items)}" for title, items in findings.items() if items]
    if scores := [_agreement(entry, marked) for entry in classes if entry.agreement]:
        notes.insert(0, f"Agreement between each concept's drawn exemplars, from 0 to 1:{listed(scores, len(scores))}")
    if unsplit := _unsplit_domains(listing):
        notes.append(
            f"No train and test splits in {', '.join(unsplit)}, so results will not compare with published ones. "
            "Put DomainNet's <domain>_train.txt and <domain>_test.txt beside the domains' folders or in splits/."
        )
    notes += [plan.failure] if plan.failure else []
    images, maps = sum(d.images for d in domains), sum(d.maps for d in domains)
    remarks = survey.skipped, survey.duplicates, notes
    return Built(path, images, maps, visible, computed, seconds, *remarks, len(plan.exemplars), request.out)


def _agreement(entry: ConceptList, marked: set[tuple[str, str]]) -> str:
    scores = (
        f"{concept} {score:.2f}{'' if (entry.name, concept) in marked else ' (failed)'}"
        for concept, score in entry.agreement.items()
    )
    return f"{entry.name}: {', '.join(scores)}"


def _benchmark(listing: Listing) -> Benchmark | None:
    return BENCHMARKS.get(listing.info.name) if listing.info.kind == "builtin" else None


def _count_differences(listing: Listing) -> list[str]:
    if not (benchmark := _benchmark(listing)):
        return []
    found, classes, published = Counter(file.domain for file in listing.files), len(listing.classes), benchmark.counts
    return [
        *(
            f"{name}: {found[name]:,} images, not {count:,}"
            for name, count in published.items()
            if found[name] != count
        ),
        *([f"{classes:,} classes, not {len(benchmark.classes):,}"] if classes != len(benchmark.classes) else []),
    ]


def _unsplit_domains(listing: Listing) -> list[str]:
    has_splits = (benchmark := _benchmark(listing)) and benchmark.subset
    return sorted({file.domain for file in listing.files if has_splits and file.split is None})
