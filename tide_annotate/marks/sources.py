"""A note in the cache of the files that a set was built from, since the set itself must hold no local path."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from tide_schema.format import AnnotationSet
from tide_schema.runtime.cache import cache_folder, keep_in_cache


@dataclass(frozen=True)
class BuildFiles:
    """The values of a build's `--marks`, `--concepts` and `--exemplars-from`."""

    marks: list[str]
    concepts: str | None
    exemplars_from: str | None


def remember_sources(
    annotations: AnnotationSet, marks: Iterable[Path], concepts: Path | None, exemplars_from: str | Path | None
) -> None:
    """Note what `annotations` was built from, so that `suggest` can print a command that reads those files again."""
    if exemplars_from and Path(exemplars_from).is_dir():
        exemplars_from = Path(exemplars_from).resolve()
    sources = BuildFiles(
        [str(path.resolve()) for path in marks],
        str(concepts.resolve()) if concepts else None,
        str(exemplars_from) if exemplars_from else None,
    )
    keep_in_cache(_note(annotations), json.dumps(asdict(sources)))


def remembered_sources(annotations: AnnotationSet) -> BuildFiles | None:
    """What this machine built `annotations` from, if that is known."""
    try:
        return BuildFiles(**json.loads(_note(annotations).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _note(annotations: AnnotationSet) -> Path:
    return cache_folder("locations") / f"{annotations.manifest.content_id}.json"
