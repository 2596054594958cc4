"""Open an annotation set."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tide_schema.errors import FormatError, TideError
from tide_schema.format import layout, tables
from tide_schema.format.files import Fetch, SetFiles, parse, parse_manifest
from tide_schema.format.maps import MapReader
from tide_schema.format.metadata import ConceptList, Concepts, Domain
from tide_schema.format.records import Annotation, Exemplar, ImageRecord
from tide_schema.hub.snapshots import VERSION, open_snapshot
from tide_schema.names import lookup


class DomainMaps:
    """One domain's annotations, by row number. `table` holds every column but the masks.

    `visible` counts the maps that are not empty.
    """

    def __init__(self, files: SetFiles, domain: Domain) -> None:
        path = f"{domain.folder}/{layout.IMAGES}"
        self.table: pa.Table = files.parquet(path, tables.IMAGES).read(tables.IMAGES.names)
        concepts, present, confidence = (
            self.table[name].combine_chunks() for name in ("concepts", "present", "confidence")
        )
        if (len(self.table), len(concepts.values)) != (domain.images, domain.maps):
            raise FormatError("counts", f"{path} does not hold the manifest's numbers of images and maps.")
        if not concepts.offsets == present.offsets == confidence.offsets:
            raise FormatError("parallel-lists", f"In {path}, concepts, present and confidence differ in length.")
        names = concepts.values.dictionary_encode()
        self._concepts = np.array(names.dictionary.to_pylist(), object)[np.asarray(names.indices)]
        self._starts = np.asarray(concepts.offsets)
        self.visible: int = present.values.true_count
        self._confidence = np.asarray(confidence.values)
        self.maps = MapReader(files, f"{domain.folder}/{layout.MAPS}", domain.maps)

    @cached_property
    def images(self) -> list[ImageRecord]:
        """Each row's image, without reading a map."""
        columns = (self.table[field.name].to_pylist() for field in fields(ImageRecord))
        return [ImageRecord(*values) for values in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, row: int) -> Annotation:
        row = range(len(self))[row]
        start, stop = self._starts[row : row + 2].tolist()
        concepts, confidence = tuple(self._concepts[start:stop]), self._confidence[start:stop].copy()
        return Annotation(self.images[row], concepts, self.maps.read(start, stop), confidence)

    def __iter__(self) -> Iterator[Annotation]:
        return map(self.__getitem__, range(len(self)))


class AnnotationSet:
    """A set, read lazily: each data file is fetched and verified when it is first needed.

    `ref` opens the same set again. `folder` is None for a set on the Hub, and `commit` for one on disk.
    """

    def __init__(self, ref: str, fetch: Fetch, folder: Path | None = None, commit: str | None = None) -> None:
        self.ref, self.folder, self.commit = ref, folder, commit
        self.manifest = parse_manifest(fetch(layout.MANIFEST).read_bytes())
        self.files = SetFiles(self.manifest, fetch)
        self._opened: dict[str, DomainMaps] = {}

    @property
    def domains(self) -> list[str]:
        """The domains' names."""
        return [domain.name for domain in self.manifest.domains]

    @cached_property
    def classes(self) -> list[ConceptList]:
        """Every class with its concepts, in label order."""
        text = self.files.verified(layout.CONCEPTS).read_bytes()
        return parse(Concepts, text, layout.CONCEPTS, "concepts").classes

    @cached_property
    def exemplars(self) -> list[Exemplar]:
        """Every exemplar, with its picture if the set holds it."""
        own = {row["sha256"]: row["image"]["bytes"] for row in self._rows(layout.OWN_PICTURES, tables.OWN_PICTURES)}
        rows = self._rows(layout.EXEMPLARS, tables.EXEMPLARS)
        try:
            return [tables.row_exemplar(row, own) for row in rows]
        except (OSError, TypeError, ValueError) as error:
            raise FormatError("exemplar", f"{layout.EXEMPLARS} has a row whose marks cannot be read.") from error

    def domain_entry(self, name: str) -> Domain:
        """The manifest's entry for a domain, under any spelling of its name."""
        found = lookup(name, self.domains)
        if found is None:
            raise TideError(f"The set has no domain {name!r}. It has: {', '.join(self.domains) or 'no maps yet'}.")
        return self.manifest.domains[self.domains.index(found)]

    def domain(self, name: str) -> DomainMaps:
        """One domain's annotations. No other domain's files are touched."""
        entry = self.domain_entry(name)
        if entry.name not in self._opened:
            self._opened[entry.name] = DomainMaps(self.files, entry)
        return self._opened[entry.name]

    def _rows(self, path: str, schema: pa.Schema) -> list[tables.Row]:
        return self.files.parquet(path, schema).read().to_pylist() if self.files.has(path) else []


def open_set(ref: str | Path | AnnotationSet) -> AnnotationSet:
    """Open the set in a folder or, if there is no such folder, `USER/REPO` or `USER/REPO@VERSION` on the Hub."""
    if isinstance(ref, AnnotationSet):
        return ref
    folder = Path(ref).absolute()
    if (folder / layout.MANIFEST).is_file():
        return AnnotationSet(str(folder), partial(Path, folder), folder)
    if (folder / layout.WORK).is_dir():
        raise FormatError("manifest", f"{ref} is half built. Run the same build command again to finish it.")
    if folder.exists():
        raise FormatError("manifest", f"{ref} is not an annotation set: {layout.MANIFEST} is missing.")
    snapshot = open_snapshot(ref, "dataset", layout.MANIFEST)
    version = str(ref).partition("@")[2]
    pinned = f"{snapshot.repo}@{version if VERSION.fullmatch(version) else snapshot.commit}"
    return AnnotationSet(pinned, snapshot, commit=snapshot.commit)
