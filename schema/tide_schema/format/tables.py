"""The columns of a set's Parquet files, and how records become rows and back."""

import io
import json
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from tide_schema.format.metadata import ConceptList
from tide_schema.format.records import Exemplar, Mark

Row = dict[str, Any]

_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
_PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SIZE = {"width": pa.int32(), "height": pa.int32()}
_IMAGE = {"key": _TEXT, "sha256": _TEXT, "fingerprint": _TEXT, "domain": _TEXT, "label": _TEXT}
_VERDICTS = {"present": pa.list_(pa.bool_()), "confidence": pa.list_(pa.float32())}


def _schema(columns: dict[str, pa.DataType]) -> pa.Schema:
    """A schema with the note that makes `datasets` decode its picture columns."""
    notes = {_PICTURE: {"_type": "Image"}, pa.list_(_PICTURE): [{"_type": "Image"}]}
    features = {name: notes[kind] for name, kind in columns.items() if kind in notes}
    return pa.schema(columns, {"huggingface": json.dumps({"info": {"features": features}})} if features else None)


IMAGES = _schema({**_IMAGE, "split": _TEXT, **_SIZE, "concepts": _TEXTS, **_VERDICTS})
MAPS = _schema({**_IMAGE, "split": _TEXT, **_SIZE, "concepts": _TEXTS, "masks": pa.list_(_PICTURE), **_VERDICTS})
CONCEPTS = _schema(
    {
        **dict.fromkeys(("label", "phrase"), _TEXT),
        "concepts": _TEXTS,
        "agreement": pa.list_(pa.float64()),
        **dict.fromkeys(("source", "made_by", "content_id"), _TEXT),
    }
)
EXEMPLARS = _schema(
    {
        **_IMAGE,
        "source": _TEXT,
        **_SIZE,
        "concepts": _TEXTS,
        "masks": pa.list_(_PICTURE),
        "kinds": _TEXTS,
        "made_by": _TEXTS,
        "image": _PICTURE,
        "prompt": _TEXT,
        "seed": pa.int64(),
    }
)
EXEMPLARS_WITH_ABSENT = EXEMPLARS.append(pa.field("absent", _TEXTS))
"""What is written. A reader must do without the last column."""
OWN_PICTURES = _schema({"sha256": _TEXT, "image": _PICTURE})

_EXEMPLAR_FIELDS = (*_IMAGE, "source", *_SIZE, "prompt", "seed")


def mask_cell(mask: np.ndarray) -> Row:
    """A (height, width) bool mask as a 1-bit PNG in a picture column.

    A PNG's rows are the packed bits, each after a zero byte. Going through Pillow would take most of a write's time.
    """
    height, width = mask.shape
    rows = np.zeros((height, 1 + width // 8), np.uint8)
    rows[:, 1:] = np.packbits(mask, axis=-1)
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 3), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return {"bytes": b"\x89PNG\r\n\x1a\n" + b"".join(framed), "path": None}


def cell_mask(cell: Row) -> np.ndarray:
    """The inverse of `mask_cell`."""
    return np.asarray(Image.open(io.BytesIO(cell["bytes"]), formats=["PNG"])) != 0


def concept_rows(classes: Iterable[ConceptList]) -> list[Row]:
    """One row for each class."""
    return [
        {
            "label": entry.name,
            "phrase": entry.phrase,
            "concepts": entry.concepts,
            "agreement": [entry.agreement.get(concept) for concept in entry.concepts],
            "source": entry.source.name,
            "made_by": entry.source.made_by,
            "content_id": entry.content_id,
        }
        for entry in classes
    ]


def exemplar_row(exemplar: Exemplar) -> Row:
    """An exemplar's row, which holds its picture only if that was generated."""
    marks = exemplar.marks.values()
    return {name: getattr(exemplar, name) for name in _EXEMPLAR_FIELDS} | {
        "concepts": list(exemplar.marks),
        "masks": [mask_cell(mark.mask) for mark in marks],
        "kinds": [mark.kind for mark in marks],
        "made_by": [mark.made_by for mark in marks],
        "absent": list(exemplar.absent),
        "image": {"bytes": exemplar.picture} if exemplar.source == "generated" else None,
    }


def row_exemplar(row: Row, own_pictures: Mapping[str, bytes]) -> Exemplar:
    """The inverse of `exemplar_row`."""
    parts = zip(row["concepts"], row["masks"], row["kinds"], row["made_by"], strict=True)
    own = own_pictures.get(row["sha256"]) if row["source"] == "own" else None
    return Exemplar(
        **{name: row[name] for name in _EXEMPLAR_FIELDS},
        marks={concept: Mark(cell_mask(cell), kind, made_by) for concept, cell, kind, made_by in parts},
        picture=row["image"]["bytes"] if row["image"] else own,
        absent=tuple(row.get("absent") or ()),
    )


def own_picture_rows(exemplars: Sequence[Exemplar]) -> list[Row]:
    """One row for each of the user's own pictures."""
    pictures = {e.sha256: e.picture for e in exemplars if e.source == "own" and e.picture}
    return [{"sha256": digest, "image": {"bytes": picture}} for digest, picture in pictures.items()]
