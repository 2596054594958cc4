"""Write an annotation set."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tide_schema.format import layout, tables
from tide_schema.format.files import file_sha256
from tide_schema.format.maps import MapWriter
from tide_schema.format.metadata import (
    FORMAT_NAME,
    FORMAT_VERSION,
    ConceptList,
    Concepts,
    DatasetInfo,
    Domain,
    FileEntry,
    Manifest,
    Provenance,
    Skipped,
    content_id,
)
from tide_schema.format.reader import AnnotationSet, open_set
from tide_schema.format.records import MAP_SIZE, Annotation, Exemplar, ImageRecord
from tide_schema.format.rules import Rules
from tide_schema.format.staging import claim
from tide_schema.runtime.replace import replacing

_ROW_GROUP = 2048
_PICTURE_GROUP_BYTES = 64_000_000  # The Hub's viewer refuses a row group of more than 300 MB.
_IMAGE_FIELDS = [field.name for field in fields(ImageRecord)]


def bare_card(annotations: AnnotationSet) -> str:
    """The least card that `load_dataset` needs."""
    return f"---\n{yaml.safe_dump({'configs': layout.dataset_configs(annotations.manifest)})}---\n"


class SetWriter:
    """A context manager that writes a set, in flat memory, and puts it in `folder` only if the block succeeds.

    Before the block ends, `borrowed` and `inputs` may be filled in by domain; see `Domain`.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        dataset: DatasetInfo,
        classes: Sequence[ConceptList],
        provenance: Provenance,
        exemplars: Sequence[Exemplar] = (),
        skipped: Sequence[Skipped] = (),
        card: Callable[[AnnotationSet], str] = bare_card,
    ) -> None:
        self.borrowed: dict[str, dict[str, list[str]]] = {}
        self.inputs: dict[str, dict[str, str]] = {}
        self._folder, self._classes, self._exemplars, self._card = (
            Path(folder),
            list(classes),
            exemplars,
            card,
        )
        self._header: dict[str, Any] = {
            "dataset": dataset,
            "provenance": provenance,
            "skipped": list(skipped),
        }
        self._rules = Rules(classes, MAP_SIZE)
        self._domains: dict[str, _DomainWriter] = {}
        for exemplar in exemplars:
            self._rules.check_exemplar(exemplar)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(claim(self._folder))
            self._new = stack.enter_context(replacing(self._folder, layout.TOP_LEVEL))
            stack.push(self._finish)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    def add(self, annotation: Annotation) -> None:
        """Append one image's row to its domain."""
        self._rules.check_annotation(annotation)
        name = annotation.image.domain
        if name not in self._domains:
            split, folder = layout.place_domain(name, [writer.split for writer in self._domains.values()])
            self._domains[name] = _DomainWriter(self._new, name, split, folder)
        self._domains[name].add(annotation)

    def _finish(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            return
        domains = [
            writer.close(self.borrowed.get(name, {}), self.inputs.get(name, {}))
            for name, writer in sorted(self._domains.items())
        ]
        _write_json(self._new / layout.CONCEPTS, Concepts(classes=self._classes).model_dump(mode="json"))
        for name, rows, schema in [
            (layout.CONCEPTS_TABLE, tables.concept_rows(self._classes), tables.CONCEPTS),
            (layout.EXEMPLARS, [tables.exemplar_row(e) for e in self._exemplars], tables.EXEMPLARS_WITH_ABSENT),
            (layout.OWN_PICTURES, tables.own_picture_rows(self._exemplars), tables.OWN_PICTURES),
        ]:
            if rows:
                largest = max(len((row.get("image") or {}).get("bytes", b"")) for row in rows)
                group = min(_ROW_GROUP, max(_PICTURE_GROUP_BYTES // (largest or 1), 1))
                pq.write_table(pa.Table.from_pylist(rows, schema), self._new / name, group, compression="zstd")
        manifest = Manifest(
            format=FORMAT_NAME,
            format_version=FORMAT_VERSION,
            content_id="0" * 64,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            map_size=MAP_SIZE,
            domains=domains,
            files=list_files(self._new),
            **self._header,
        ).model_dump(mode="json")
        _write_json(self._new / layout.MANIFEST, manifest | {"content_id": content_id(manifest)})
        (self._new / layout.CARD).write_text(self._card(open_set(self._new)), encoding="utf-8")


def list_files(folder: Path) -> dict[str, FileEntry]:
    """The manifest's entries for the data files in a folder that holds nothing but a set."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: FileEntry(sha256=file_sha256(path), size=path.stat().st_size, private=name == layout.OWN_PICTURES)
        for name, path in sorted(paths.items())
        if name not in (layout.MANIFEST, layout.CARD)
    }


def _write_json(path: Path, value: Any) -> None:
    path.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


class _DomainWriter:
    def __init__(self, root: Path, name: str, split: str, folder: str) -> None:
        self.name, self.split, self.folder = name, split, folder
        self._maps = MapWriter(root / folder / layout.MAPS, MAP_SIZE)
        self._tables = [
            pq.ParquetWriter(root / folder / file, schema, compression="zstd")
            for file, schema in ((layout.IMAGES, tables.IMAGES), (layout.MAPS_TABLE, tables.MAPS))
        ]
        self._rows: list[tables.Row] = []
        self._count = 0

    def add(self, annotation: Annotation) -> None:
        self._maps.add(annotation.masks)
        self._rows.append(
            {name: getattr(annotation.image, name) for name in _IMAGE_FIELDS}
            | {
                "concepts": annotation.concepts,
                "masks": [tables.mask_cell(mask) for mask in annotation.masks],
                "present": annotation.present.tolist(),
                "confidence": annotation.confidence.tolist(),
            }
        )
        self._count += 1
        if len(self._rows) == _ROW_GROUP:
            self._flush()

    def close(self, borrowed: dict[str, list[str]], inputs: dict[str, str]) -> Domain:
        if self._rows:
            self._flush()
        for table in self._tables:
            table.close()
        place = {"name": self.name, "split": self.split, "folder": self.folder}
        return Domain(**place, images=self._count, maps=self._maps.close(), borrowed=borrowed, inputs=inputs)

    def _flush(self) -> None:
        for table in self._tables:
            table.write_table(pa.Table.from_pylist(self._rows, table.schema))
        self._rows.clear()
