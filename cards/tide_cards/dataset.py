"""The card of an annotation set."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tide_cards.rendering import render
from tide_schema.format import AnnotationSet, DatasetInfo, Domain, Manifest, layout, tables
from tide_schema.images import BENCHMARKS, Benchmark


@dataclass
class Coverage:
    """How many maps there could be, how many there are, and how many of those are not empty."""

    possible: int = 0
    annotated: int = 0
    visible: int = 0

    def shares(self) -> list[str]:
        """The shares that are present, not visible and not annotated."""
        counts = self.visible, self.annotated - self.visible, self.possible - self.annotated
        return [_share(count, self.possible) for count in counts]


def dataset_card(annotations: AnnotationSet, repo: str | None = None) -> str:
    """The set's `README.md`. With `repo`, its snippets load the set's version from there and not from a folder."""
    manifest = annotations.manifest
    by_domain: dict[str, Coverage] = defaultdict(Coverage)
    by_concept: dict[tuple[str, str], Coverage] = defaultdict(Coverage)
    images: Counter[str] = Counter()
    # A family has one block of rows, under its first class.
    families = defaultdict(list)
    for entry in annotations.classes:
        families[entry.family or (entry.name,)].append(entry.name)
    members = {names[0]: names for names in families.values()}
    first = {name: names[0] for names in families.values() for name in names}
    for domain in manifest.domains:
        labels, maps = _counts(annotations, domain)
        images.update(labels)
        for entry in annotations.classes:
            for concept in entry.concepts:
                annotated, visible = maps.get((entry.name, concept), (0, 0))
                for coverage in (by_domain[domain.name], by_concept[first[entry.name], concept]):
                    coverage.possible += labels.get(entry.name, 0)
                    coverage.annotated += annotated
                    coverage.visible += visible

    exemplars = []
    if layout.EXEMPLARS in manifest.files:
        file = annotations.files.parquet(layout.EXEMPLARS, tables.EXEMPLARS)
        exemplars = file.read(["label", "source", "concepts", "made_by"]).to_pylist()
    benchmark = BENCHMARKS.get(manifest.dataset.name) if manifest.dataset.kind == "builtin" else None
    provenance = manifest.provenance
    stages = [("Concepts", entry.source) for entry in annotations.classes if entry.concepts]
    stages += [("Exemplars", stage) for stage in provenance.exemplars]
    stages += [("Features", provenance.features)] if provenance.features else []
    stages += [("Matcher", provenance.matcher)] if provenance.matcher else []
    return render(
        "dataset.md.jinja",
        _front_matter(manifest),
        manifest=manifest,
        repo=repo,
        classes=annotations.classes,
        members=members,
        images=images,
        by_domain=by_domain,
        by_concept=by_concept,
        marks=Counter((first[row["label"]], concept) for row in exemplars for concept in row["concepts"]),
        makers=Counter(maker for row in exemplars for maker in row["made_by"]),
        sources=Counter(row["source"] for row in exemplars),
        own_pictures=annotations.files.has(layout.OWN_PICTURES),
        stages={(role, stage.model_dump_json()): (role, stage) for role, stage in stages}.values(),
        images_repo=_images_repo(manifest.dataset, benchmark),
        published=sum(benchmark.counts.values()) if benchmark else None,
    )


def _counts(
    annotations: AnnotationSet, domain: Domain
) -> tuple[dict[str, int], dict[tuple[str, str], tuple[int, int]]]:
    """The number of images of each class, and the numbers of maps and of visible maps of each concept."""
    table = annotations.domain(domain.name).table
    labels, concepts, present = (table[name].combine_chunks() for name in ("label", "concepts", "present"))
    maps = pa.table(
        {"label": labels.take(pc.list_parent_indices(concepts)), "concept": concepts.values, "present": present.values}
    )
    groups = maps.group_by(["label", "concept"]).aggregate([("present", "count"), ("present", "sum")]).to_pylist()
    return (
        {row["values"]: row["counts"] for row in labels.value_counts().to_pylist()},
        {(row["label"], row["concept"]): (row["present_count"], row["present_sum"]) for row in groups},
    )


def _share(count: int, total: int) -> str:
    if not total:
        return "-"
    share = f"{count / total:.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(share, share) if 0 < count < total else share


def _images_repo(dataset: DatasetInfo, benchmark: Benchmark | None) -> str | None:
    """The Hub dataset that the images were read from, if they were."""
    if benchmark and dataset.revision:
        return benchmark.repo
    return dataset.name if dataset.kind == "hub" and dataset.revision else None


def _front_matter(manifest: Manifest) -> dict[str, object]:
    images = sum(domain.images for domain in manifest.domains)
    sizes = ["n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M"]
    return {
        "pretty_name": f"TIDE part concepts for {manifest.dataset.name}",
        "license": manifest.license,
        "annotations_creators": ["machine-generated"],
        "task_categories": ["image-classification", "image-segmentation"],
        "size_categories": [sizes[max(len(str(images)) - 3, 0)]],
        "tags": ["tide", "domain-generalization", "part-concepts"],
        "configs": layout.dataset_configs(manifest),
    }
