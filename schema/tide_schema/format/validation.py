"""Check a whole set against every rule of the format."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from tide_schema.errors import FormatError
from tide_schema.format import layout, tables
from tide_schema.format.metadata import Domain
from tide_schema.format.reader import AnnotationSet, DomainMaps, open_set
from tide_schema.format.rules import Rules
from tide_schema.runtime.console import progress


@dataclass(frozen=True)
class Validated:
    """What a valid set holds."""

    content_id: str
    domains: int
    classes: int
    images: int
    maps: int
    exemplars: int

    def __str__(self) -> str:
        return (
            f"Valid: {self.images:,} images with {self.maps:,} maps, in {self.classes} classes and "
            f"{self.domains} domains, and {self.exemplars} exemplars. Content {self.content_id[:12]}."
        )


def validate(annotations: str | Path | AnnotationSet) -> Validated:
    """Read all of a set. Raises `FormatError`, which names the file and the rule, at the first fault."""
    found = open_set(annotations)
    manifest = found.manifest
    for path in filter(found.files.has, manifest.files):
        found.files.verified(path)
    rules = Rules(found.classes, manifest.map_size)
    for name in ("name", "split", "folder"):
        if len({getattr(domain, name) for domain in manifest.domains}) < len(manifest.domains):
            raise FormatError("unique-names", f"Two domains in {layout.MANIFEST} have the same {name}.")
    for exemplar in found.exemplars:
        rules.check_exemplar(exemplar)
    rows = found.files.parquet(layout.CONCEPTS_TABLE, tables.CONCEPTS).read(tables.CONCEPTS.names).to_pylist()
    if rows != tables.concept_rows(found.classes):
        raise FormatError("derived", f"{layout.CONCEPTS_TABLE} differs from {layout.CONCEPTS}.")
    images, maps = sum(d.images for d in manifest.domains), sum(d.maps for d in manifest.domains)
    with progress("Validating", images) as advance:
        for domain in manifest.domains:
            for _ in _checked_rows(found, domain, rules):
                advance(1)
    _check_card(found)
    return Validated(manifest.content_id, len(found.domains), len(found.classes), images, maps, len(found.exemplars))


def _checked_rows(found: AnnotationSet, domain: Domain, rules: Rules) -> Iterator[None]:
    path = f"{domain.folder}/{layout.MAPS_TABLE}"
    # Not `found.domain`, which would keep every domain's rows in memory.
    annotations = DomainMaps(found.files, domain)
    copy = found.files.parquet(path, tables.MAPS)
    if copy.metadata.num_rows != len(annotations):
        raise FormatError("derived", f"{path} does not have a row for each image.")
    first = 0
    for batch in copy.iter_batches(1024):
        originals = annotations.table.slice(first, len(batch)).select(tables.IMAGES.names)
        rows = batch.select(["masks", "present"]).to_pylist()
        for annotation, row in zip(map(annotations.__getitem__, range(first, first + len(batch))), rows, strict=True):
            key = annotation.image.key
            rules.check_annotation(annotation)
            if annotation.image.domain != domain.name:
                raise FormatError("row", f"{key!r} is in {domain.folder} but names another domain.")
            if annotation.present.tolist() != row["present"]:
                raise FormatError("present", f"For {key!r}, present does not say which maps are non-empty.")
            if not _same_masks(row["masks"], annotation.masks):
                raise FormatError("derived", f"The masks of {key!r} in {path} differ from the zarr's.")
            yield
        if batch.select(tables.IMAGES.names).to_pydict() != originals.to_pydict():
            raise FormatError("derived", f"{path} differs from {layout.IMAGES} beside it.")
        first += len(batch)


def _same_masks(cells: list[tables.Row], masks: np.ndarray) -> bool:
    try:
        # Encoding is several times quicker than decoding, and settles it unless another program wrote the PNG.
        return all(
            cell == tables.mask_cell(mask) or np.array_equal(tables.cell_mask(cell), mask)
            for cell, mask in zip(cells, masks, strict=True)
        )
    except (OSError, TypeError, ValueError):
        return False


def _check_card(found: AnnotationSet) -> None:
    try:
        text = found.files.fetch(layout.CARD).read_text(encoding="utf-8-sig")
        configs = next(yaml.safe_load_all(text))["configs"]
    except (OSError, ValueError, yaml.YAMLError, StopIteration, KeyError, TypeError):
        configs = None
    if configs != layout.dataset_configs(found.manifest):
        raise FormatError(
            "card",
            f"{layout.CARD} is missing, or its `configs` are not this set's, so `load_dataset` would go wrong.",
        )
