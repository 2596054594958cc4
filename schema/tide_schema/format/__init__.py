"""The format of a set: its metadata and records, and its reader, writer and validator."""

from tide_schema.format import layout, tables
from tide_schema.format.files import file_sha256, parse_manifest
from tide_schema.format.metadata import (
    FORMAT_NAME,
    ConceptList,
    DatasetInfo,
    Domain,
    Manifest,
    Provenance,
    Sha256,
    Skipped,
    Stage,
    json_id,
)
from tide_schema.format.reader import AnnotationSet, DomainMaps, open_set
from tide_schema.format.records import MAP_SIZE, Annotation, Exemplar, ImageRecord, Mark, MarkKind
from tide_schema.format.staging import claim
from tide_schema.format.validation import validate
from tide_schema.format.writer import SetWriter

__all__ = [
    "FORMAT_NAME",
    "MAP_SIZE",
    "Annotation",
    "AnnotationSet",
    "ConceptList",
    "DatasetInfo",
    "Domain",
    "DomainMaps",
    "Exemplar",
    "ImageRecord",
    "Manifest",
    "Mark",
    "MarkKind",
    "Provenance",
    "SetWriter",
    "Sha256",
    "Skipped",
    "Stage",
    "claim",
    "file_sha256",
    "json_id",
    "layout",
    "open_set",
    "parse_manifest",
    "tables",
    "validate",
]
