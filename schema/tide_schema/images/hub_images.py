"""List the images of a dataset on the Hugging Face Hub.

A listing is cached, so a dataset that was read once needs neither the network nor `datasets` again.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa

from tide_schema.errors import TideError
from tide_schema.format.metadata import DatasetInfo, json_id
from tide_schema.format.records import Split
from tide_schema.images.hub_rows import HubRow, hub_errors, parquet_schema, read_row_groups
from tide_schema.images.listing import ImageFile, Listing
from tide_schema.images.splits import split_of
from tide_schema.names import canonical, lookup
from tide_schema.runtime.cache import cache_folder, keep_in_cache, mark_used, trim_cache
from tide_schema.runtime.threads import map_ahead

CACHED_DATASETS = 8
"""The cache keeps this many of the most recently used datasets."""

_INDEX = "index-2.json"
"""A saved listing. Raise the number whenever rows are named or split differently."""

_Row = tuple[str, str, str, str, HubRow]
"""The Hub's split, the domain, the class, the file name if any, and where the bytes are."""


@dataclass(frozen=True)
class Subset:
    """Some classes and domains of a Parquet dataset. `numbered_domains` names a `domain` column of bare integers."""

    classes: list[str]
    domains: list[str]
    numbered_domains: list[str]


def list_hub_dataset(repo: str, info: DatasetInfo, subset: Subset | None = None) -> Listing:
    """List a dataset with the columns `image`, `label` and, if it has several domains, `domain`.

    Of a `subset`, only the names are fetched now, and each row group's images when one of them is first read.
    """
    prefix = json_id([repo, subset and asdict(subset)])[:16]
    with hub_errors(repo):
        revision = info.revision or _newest_revision(repo, prefix)
        folder = cache_folder("datasets") / f"{prefix}-{revision}"
        if not (files := _cached(folder)):
            rows = _subset_rows(repo, revision, subset, folder) if subset else _all_rows(repo, revision)
            if not (files := _named(repo, list(rows))):
                raise TideError(f"{repo} has no labelled images. Give a copy on disk with --data.")
            _save(files, folder)
    mark_used(folder)
    trim_cache(folder.parent, most_entries=CACHED_DATASETS)
    return Listing(info.model_copy(update={"revision": revision}), files)


def _newest_revision(repo: str, prefix: str) -> str:
    """The Hub's newest commit or, when the Hub does not answer, the last one used here."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HTTPError, RepositoryNotFoundError

    try:
        return str(HfApi().dataset_info(repo, timeout=10).sha)
    except (OSError, HTTPError) as error:
        cached = [index.parent for index in cache_folder("datasets").glob(f"{prefix}-*/{_INDEX}")]
        if isinstance(error, RepositoryNotFoundError) or not cached:
            raise
        return max(cached, key=lambda folder: folder.stat().st_mtime).name.partition("-")[2]


def _all_rows(repo: str, revision: str) -> Iterator[_Row]:
    import datasets

    for split, rows in datasets.load_dataset(repo, revision=revision).items():
        _check_columns(repo, rows.features)
        for file in (entry["filename"] for entry in rows.cache_files):
            table = pa.ipc.open_stream(pa.memory_map(file)).read_all()
            one_domain = [canonical(repo.rpartition("/")[2])] * len(table)
            domains = _names(table, "domain", rows.features) if "domain" in rows.features else one_domain
            columns = domains, _names(table, "label", rows.features), _paths(table)
            for row, (domain, label, path) in enumerate(zip(*columns, strict=True)):
                if domain and label:
                    yield str(split), domain, label, path, HubRow(file, row)


def _subset_rows(repo: str, revision: str, subset: Subset, folder: Path) -> Iterator[_Row]:
    import datasets

    builder = datasets.load_dataset_builder(repo, revision=revision)
    urls = {url: str(split) for split, urls in builder.config.data_files.items() for url in urls}
    features = builder.info.features or datasets.Features.from_arrow_schema(parquet_schema(next(iter(urls))))
    _check_columns(repo, features, "domain")
    if features["domain"].dtype != "string" and not hasattr(features["domain"], "names"):
        features = features | {"domain": datasets.ClassLabel(names=subset.numbered_domains)}
    wanted = {
        column: [number for number, name in enumerate(features[column].names) if lookup(name, known)]
        for column, known in (("label", subset.classes), ("domain", subset.domains))
        if hasattr(features[column], "names")
    }
    for url, group, table in read_row_groups(list(urls), wanted):
        file = str(folder / f"{json_id([url, group])[:16]}.arrow")
        columns = _names(table, "domain", features), _names(table, "label", features), _paths(table)
        for row, (domain, label, path) in enumerate(zip(*columns, strict=True)):
            if domain in subset.domains and label in subset.classes:
                yield urls[url], domain, label, path, HubRow(file, row, url, group)


def _check_columns(repo: str, features: Any, *also: str) -> None:
    if missing := {"image", "label", *also} - set(features):
        raise TideError(f"{repo} has no column {min(missing)!r}; it has {', '.join(features)}.")
    if type(features["image"]).__name__ != "Image":
        raise TideError(f"The column 'image' of {repo} holds no images. Give a copy on disk with --data.")


def _names(table: pa.Table, column: str, features: Any) -> list[str | None]:
    """A column's canonical names; None where a row is unlabelled."""
    names, values = getattr(features[column], "names", None), table[column].to_pylist()
    if pa.types.is_nested(table[column].type):
        raise TideError(f"The column {column!r} must hold one name or number for each image, not a list.")
    spelt = {value: canonical(names[value] if names else str(value)) for value in set(values) - {None, -1}}
    return [spelt.get(value) for value in values]


def _paths(table: pa.Table) -> list[str]:
    """Each row's file name; empty where it has none."""
    flat = table.flatten()
    columns = [flat[name].to_pylist() for name in ("image_path", "image.path") if name in flat.column_names]
    return [PureWindowsPath(next(filter(None, paths), "")).name for paths in zip(*columns, strict=True)]


def _split(repo: str, name: str, domain: str, only: bool) -> Split | None:
    """What a row's split on the Hub is for. `only` says that the dataset has no other split."""
    split = split_of(name)
    if only:  # The Hub calls a dataset's only split `train`.
        return split if split == "test" else None
    if split is None and not lookup(name, [domain]):
        raise TideError(
            f"{repo} has a split {name!r}, whose name does not say whether it may be trained on. Save the images "
            "that you want as train/<class>/<image> and test/<class>/<image>, and give that folder with --data."
        )
    return split


def _named(repo: str, rows: list[_Row]) -> list[ImageFile]:
    """Give each row its key. One with no file name, or that shares it, is named by its hash."""
    only = len({row[0] for row in rows}) == 1
    files = []
    for name, domain, label, path, origin in rows:
        split = _split(repo, name, domain, only)
        files.append(
            ImageFile(f"{'/'.join(filter(None, (domain, split, label)))}/{path}", domain, label, split, origin)
        )
    counts = Counter(file.key for file in files)
    nameless = [at for at, file in enumerate(files) if file.key.endswith("/") or counts[file.key] > 1]
    copies: Counter[str] = Counter()
    for at, digest in zip(nameless, map_ahead(lambda at: files[at].sha256(), nameless), strict=True):
        key = f"{files[at].key.rpartition('/')[0]}/{digest}"
        copies[key] += 1
        files[at] = replace(files[at], key=key if copies[key] == 1 else f"{key}-{copies[key]}")
    return sorted(files, key=lambda file: file.key)


def _save(files: list[ImageFile], folder: Path) -> None:
    entries = [[file.key, file.domain, file.label, file.split, file.origin] for file in files]
    keep_in_cache(folder / _INDEX, json.dumps(entries, default=astuple))


def _cached(folder: Path) -> list[ImageFile]:
    """The saved listing, unless it or a file of the `datasets` cache that it points to is gone."""
    try:
        saved = json.loads((folder / _INDEX).read_bytes())
    except (OSError, ValueError):
        return []
    origins = [HubRow(*entry.pop()) for entry in saved]
    if not all(Path(file).exists() for file in {origin.file for origin in origins if not origin.url}):
        return []
    return [
        ImageFile(key, domain, label, split, at) for (key, domain, label, split), at in zip(saved, origins, strict=True)
    ]
