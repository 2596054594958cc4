"""A set's manifest, and its data files, each checked against the manifest before it is used."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from tide_schema.errors import FormatError, listed
from tide_schema.format import layout
from tide_schema.format.metadata import FORMAT_NAME, FORMAT_VERSION, Manifest, content_id

Fetch = Callable[[str], Path]
"""Gives the local file for a path in a set, downloading it if need be. The file may not exist."""

Model = TypeVar("Model", bound=BaseModel)

_CURE = "Copy or download the set again, or rebuild it."


def parse(model: type[Model], text: bytes, name: str, rule: str) -> Model:
    """Read one of a set's JSON files into its model."""
    try:
        return model.model_validate_json(text, strict=True)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise FormatError(rule, f"{name} does not follow its schema:{listed(faults)}") from error


def parse_manifest(text: bytes) -> Manifest:
    """Read `manifest.json`, refusing a newer format, a changed content and a path that leaves the set."""
    try:
        raw = json.loads(text)
    except ValueError as error:
        raise FormatError("manifest", f"{layout.MANIFEST} is not JSON ({error}). {_CURE}") from error
    if not isinstance(raw, dict) or raw.get("format") != FORMAT_NAME:
        raise FormatError("manifest", f"{layout.MANIFEST} is not the manifest of a TIDE annotation set.")
    if isinstance(version := raw.get("format_version"), int) and version > FORMAT_VERSION:
        raise FormatError(
            "format-version",
            f"{layout.MANIFEST} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade TIDE to open the set.",
        )
    manifest = parse(Manifest, text, layout.MANIFEST, "manifest")
    for path in manifest.files:
        if not layout.SAFE_PATH.fullmatch(path):
            raise FormatError("path", f"{layout.MANIFEST} lists {path!r}, which is outside the set's folder.")
    if content_id(raw) != manifest.content_id:
        raise FormatError("content-id", f"{layout.MANIFEST} was altered after it was written. {_CURE}")
    return manifest


class SetFiles:
    """Reads data files, each verified the first time."""

    def __init__(self, manifest: Manifest, fetch: Fetch) -> None:
        self.manifest = manifest
        self.fetch = fetch
        self._contents: dict[str, bytes] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_contents": {}}

    def has(self, path: str) -> bool:
        """Whether the set has a file that it need not have."""
        entry = self.manifest.files.get(path)
        return entry is not None and (not entry.private or self.fetch(path).exists())

    def verified(self, path: str) -> Path:
        """The local file, checked now."""
        entry = self.manifest.files.get(path)
        if entry is None:
            raise FormatError("file-listed", f"{layout.MANIFEST} does not list {path}. {_CURE}")
        local = self.fetch(path)
        if not local.is_file():
            raise FormatError("file-missing", f"{path} is missing from the set. {_CURE}")
        if (size := local.stat().st_size) != entry.size:
            cause = "truncated" if size < entry.size else "altered"
            raise FormatError("file-size", f"{path} is {cause}: {size:,} bytes, not {entry.size:,}. {_CURE}")
        if file_sha256(local) != entry.sha256:
            raise FormatError("file-hash", f"{path} is altered: its SHA-256 is not the manifest's. {_CURE}")
        return local

    def content(self, path: str) -> bytes:
        """The file's bytes, kept in memory. They are not mapped, since Windows cannot replace a mapped file."""
        if path not in self._contents:
            self._contents[path] = self.verified(path).read_bytes()
        return self._contents[path]

    def parquet(self, path: str, schema: pa.Schema) -> pq.ParquetFile:
        """A Parquet file that has at least the columns of `schema`."""
        try:
            file = pq.ParquetFile(self.verified(path))
        except pa.ArrowInvalid as error:
            raise FormatError("columns", f"{path} is not a Parquet file.") from error
        found = {column.name: column.type for column in file.schema_arrow}
        for column in schema:
            if found.get(column.name) != column.type:
                raise FormatError("columns", f"{path} has no column {column.name!r} of type {column.type}.")
        return file


def file_sha256(path: Path) -> str:
    """The hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
