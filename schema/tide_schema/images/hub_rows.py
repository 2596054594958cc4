"""Read single images of a Hub dataset, fetching no more of a Parquet file than the row groups in use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from tide_schema.errors import TideError
from tide_schema.runtime.atomic import writing
from tide_schema.runtime.console import disk_fault, progress
from tide_schema.runtime.threads import map_ahead

_NAME_COLUMNS = ("image.path", "label", "domain", "image_path")


@dataclass(frozen=True, slots=True)
class HubRow:
    """Call it for the bytes of a row's image in a local Arrow file, which may first be made from a row group."""

    file: str
    row: int
    url: str | None = None
    group: int = 0

    def __call__(self) -> bytes:
        if self.url and not Path(self.file).exists():
            _fetch_images(self.url, self.group, Path(self.file))
        image = _images(self.file)[self.row].as_py() or {}
        return image.get("bytes") or (Path(image["path"]).read_bytes() if image.get("path") else b"")


@contextmanager
def hub_errors(repo: str) -> Iterator[None]:
    """Turn a failure to read from the Hub into an error that names the cure."""
    from huggingface_hub.errors import HTTPError

    try:
        yield
    except (OSError, HTTPError, ValueError, RuntimeError) as error:  # Xet's failures are RuntimeErrors.
        if fault := disk_fault(error):
            raise TideError(fault) from error
        raise TideError(
            f"{repo} is no folder, and could not be read from the Hub: {str(error).strip().partition(chr(10))[0]}\n"
            "Check the name and the connection, or give a copy on disk with --data."
        ) from error


def parquet_schema(url: str) -> pa.Schema:
    """The schema of a Parquet file on the Hub."""
    with _parquet(url) as parquet:
        return parquet.schema_arrow


def read_row_groups(urls: Sequence[str], wanted: Mapping[str, list[int]]) -> Iterator[tuple[str, int, pa.Table]]:
    """The names and labels, without the images, of each row group that may hold a wanted value in every column."""

    def read(url: str) -> list[tuple[str, int, pa.Table]]:
        with _parquet(url) as parquet:
            columns = [column.path for column in parquet.schema if column.path in _NAME_COLUMNS]
            groups = [n for n in range(parquet.num_row_groups) if _may_hold(parquet.metadata.row_group(n), wanted)]
            return [(url, group, parquet.read_row_group(group, columns, use_threads=False)) for group in groups]

    with progress("Listing the dataset", len(urls)) as advance:
        for groups in map_ahead(read, urls):
            yield from groups
            advance(1)


def _may_hold(group: pq.RowGroupMetaData, wanted: Mapping[str, list[int]]) -> bool:
    return all(
        any(column.statistics.min <= value <= column.statistics.max for value in wanted[column.path_in_schema])
        for column in map(group.column, range(group.num_columns))
        if column.path_in_schema in wanted and column.is_stats_set and column.statistics.has_min_max
    )


def _open(url: str) -> IO[bytes]:
    from huggingface_hub import HfFileSystem

    # With no read-ahead, only the byte ranges that pyarrow asks for are fetched.
    return HfFileSystem().open(url, "rb", cache_type="none")


@lru_cache(maxsize=256)
def _footer(url: str, size: int) -> pq.FileMetaData:
    with _open(url) as file:
        return pq.read_metadata(file)


@contextmanager
def _parquet(url: str) -> Iterator[pq.ParquetFile]:
    with _open(url) as file:
        yield pq.ParquetFile(file, metadata=_footer(url, file.seek(0, os.SEEK_END)), pre_buffer=True)


def _fetch_images(url: str, group: int, path: Path) -> None:
    with hub_errors(url), FileLock(path.with_suffix(".lock")):
        if path.exists():
            return
        with _parquet(url) as parquet:
            table = parquet.read_row_group(group, ["image"], use_threads=False)
        with writing(path) as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)


@lru_cache(maxsize=64)
def _images(file: str) -> pa.ChunkedArray:
    with pa.memory_map(file) as mapped:
        return pa.ipc.open_stream(mapped).read_all()["image"]
