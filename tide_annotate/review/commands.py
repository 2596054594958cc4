"""The commands that carry a review on: the one that corrects a set, and the build that takes the new marks."""

import os
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from tide_annotate.building.gather import has_bundled_marks
from tide_annotate.bundled import LIBRARY_DRAWINGS
from tide_annotate.marks.sources import BuildFiles, remembered_sources
from tide_annotate.vocabulary.families import WHOLE_DATASET
from tide_schema.errors import listed
from tide_schema.format import AnnotationSet
from tide_schema.images import Listing
from tide_schema.runtime import log, remembered_images
from tide_vision import DEFAULT_BACKBONE, describe_backbone


def mark_command(annotations: AnnotationSet, data: str | Path | None) -> str:
    """The `mark` command for a set. Its paths are relative, since a gallery may be passed on."""
    info, sources = annotations.manifest.dataset, remembered_sources(annotations)
    images = data or next(iter(remembered_images(annotations.manifest.content_id)), None)
    marks = [path for path in sources.marks if Path(path).is_dir()] if sources else []
    words = [info.name]
    if images:
        words = [_relative(images)] if info.kind == "folder" else [info.name, "--data", _relative(images)]
    words += ["--out", _relative(marks[-1])] if marks else []
    words += ["--set", _relative(annotations.folder)] if annotations.folder else []
    return shlex.join(["tide-annotate", "mark", *words])


def _relative(path: str | Path) -> str:
    whole = Path(path).resolve()
    # The dot keeps a folder named `pacs` from being read as the built-in dataset.
    return f".{os.sep}{os.path.relpath(whole)}" if whole.anchor == Path.cwd().anchor else str(whole)


def build_arguments(
    listing: Listing, annotations: AnnotationSet | None, domains: list[str], folder: Path
) -> dict[str, Any]:
    """The arguments of the `build` that adds the marks in `folder`, which is the last of its `marks`.

    For a set it covers the same images, from the same sources.
    """
    arguments: dict[str, Any] = {"dataset": listing.info.name, "data": listing.folder}
    if listing.info.kind == "folder":
        arguments = {"dataset": listing.folder}
    if annotations:
        arguments["share_marks"] = annotations.classes[0].family == WHOLE_DATASET
        domains = [name for name in listing.domains if name in annotations.domains]
    arguments["domain"] = domains if domains != listing.domains else []
    marks = []
    if annotations:
        sources, provenance = _sources(annotations, folder), annotations.manifest.provenance
        features, usual = provenance.features, "dift" if provenance.quality == "paper" else "dinov2"
        default, drawn = describe_backbone(DEFAULT_BACKBONE).repo, LIBRARY_DRAWINGS in provenance.exemplars
        marks = list(map(Path, sources.marks))
        arguments |= {
            "limit": _limit(listing, annotations),
            "concepts": sources.concepts and Path(sources.concepts),
            "exemplars_from": sources.exemplars_from,
            "quality": provenance.quality != "best" and provenance.quality,
            "features": features and features.name in {"dinov2", "dift"} - {usual} and features.name,
            "backbone": features and features.name != "dift" and features.model != default and features.model,
            "generator": has_bundled_marks(listing) and drawn and "svg",
            "out": annotations.folder,
        }
    return {name: value for name, value in arguments.items() if value} | {"marks": [*marks, folder]}


def build_words(arguments: dict[str, Any]) -> list[str]:
    """The command line, after the program's name, that gives `build` these arguments."""
    words = ["build", str(arguments["dataset"])]
    for name, value in arguments.items():
        for each in () if name == "dataset" else value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    return words


def _limit(listing: Listing, annotations: AnnotationSet) -> int | None:
    """The `--limit` that leaves as many images of each class and domain as the set has, if any were left out."""
    unreadable = {entry.key for entry in annotations.manifest.skipped}
    held = Counter((file.domain, file.label) for file in listing.files if file.key not in unreadable)
    built = Counter((r.domain, r.label) for name in annotations.domains for r in annotations.domain(name).images)
    limit = max(built.values(), default=0)
    cut = [count for group, count in built.items() if count < held[group]]
    return limit if set(cut) == {limit} else None


def _sources(annotations: AnnotationSet, folder: Path) -> BuildFiles:
    """What the build must read besides `folder`: the user's files and not the set, which holds deleted marks too."""
    sources = remembered_sources(annotations)
    if sources and sources.exemplars_from != str(annotations.folder and annotations.folder.resolve()):
        others = [path for path in sources.marks if not Path(path).is_relative_to(folder.resolve())]
        if gone := [path for path in others if not Path(path).exists()]:
            log.warning(f"The command leaves out these marks of the set, which are no longer there:{listed(gone)}")
        return replace(sources, marks=[path for path in others if path not in gone])
    marked = [
        e.key
        for e in annotations.exemplars
        if e.absent or any(mark.made_by.startswith("user") for mark in e.marks.values())
    ]
    stages = [*annotations.manifest.provenance.exemplars, *(entry.source for entry in annotations.classes)]
    if (
        annotations.folder
        and all(stage.name in ("marks", "bundled", "library", "none") for stage in stages)
        and all((folder / key).exists() or (folder / key).with_suffix(".json").exists() for key in marked)
    ):
        return BuildFiles([], None, None)
    if marked:
        log.warning(
            "This machine does not know which files the set was built from, so the command takes the set's marks from "
            "the set. To drop deleted marks, replace --exemplars-from with your own --marks and --concepts."
        )
    return BuildFiles([], None, annotations.ref)
