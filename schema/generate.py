"""Write the JSON Schemas and the example sets beside this file. Run it with `make schemas`.

Each invalid case is the valid set with one defect, and is stored as the files that differ.
"""

import hashlib
import io
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tide_schema import SetWriter
from tide_schema.format import layout, tables
from tide_schema.format.files import parse_manifest
from tide_schema.format.metadata import (
    ConceptList,
    Concepts,
    DatasetInfo,
    Manifest,
    Provenance,
    Skipped,
    Stage,
    content_id,
)
from tide_schema.format.records import MAP_SIZE, Annotation, Exemplar, ImageRecord, Mark
from tide_schema.format.writer import list_files
from tide_schema.images.pictures import identify

HERE = Path(__file__).parent
IMAGES, TABLE = (f"domains/photo/{name}" for name in (layout.IMAGES, layout.MAPS_TABLE))
ARRAY, SHARD = (f"domains/photo/{layout.MAPS}/{name}" for name in ("zarr.json", "c/0/0/0"))

Defect = Callable[[Path], object]


def json_schemas() -> dict[str, Any]:
    """Each JSON Schema, by its file's name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{model.__name__.lower()}.schema.json": dialect | model.model_json_schema() for model in (Manifest, Concepts)
    }


def _box(top: int, left: int, side: int) -> np.ndarray:
    mask = np.zeros((MAP_SIZE, MAP_SIZE), bool)
    mask[top : top + side, left : left + side] = True
    return mask


def _picture(turn: int) -> bytes:
    buffer = io.BytesIO()
    Image.linear_gradient("L").resize((12, 8)).rotate(turn).save(buffer, "PNG")
    return buffer.getvalue()


def write_valid(folder: Path) -> None:
    """A set with a visible, a hidden and an unannotated concept, and each kind of exemplar."""
    user = Stage(name="file", made_by="drawn by code")
    classes = [
        ConceptList(name="dog", phrase="dog", concepts=["snout", "tail"], source=user, agreement={"snout": 0.75}),
        ConceptList(name="stone", phrase="stone", concepts=[], source=Stage(name="none")),
    ]
    snout, tail, hidden = _box(10, 21, 30), _box(150, 100, 9), _box(0, 0, 0)
    rows = {
        "photo/train/dog/a.png": {"snout": snout, "tail": tail},
        "photo/test/dog/b.png": {"snout": hidden, "tail": tail},
        "photo/train/stone/a.png": {},
        "sketch/train/dog/a.png": {"snout": snout},
    }
    made: dict[str, Any] = {"label": "dog", "marks": {"snout": Mark(snout, "mask", "drawn by code")}}
    exemplars = [
        Exemplar(**made, **vars(identify(_picture(0))), source="dataset", key=next(iter(rows)), domain="photo"),
        Exemplar(**made, **vars(identify(p := _picture(30))), source="own", key="dog/mine.png", picture=p),
        Exemplar(**made, **vars(identify(p := _picture(60))), source="generated", key="dog/0.png", picture=p, seed=0),
    ]
    with SetWriter(
        folder,
        dataset=DatasetInfo(name="example"),
        classes=classes,
        provenance=Provenance(tool="schema/generate.py"),
        exemplars=exemplars,
        skipped=[Skipped(key="photo/train/dog/cut.png", reason="damaged")],
    ) as writer:
        for number, (key, maps) in enumerate(rows.items()):
            domain, split, label, _ = key.split("/")
            place: dict[str, Any] = {"key": key, "domain": domain, "label": label, "split": split}
            masks = np.array(list(maps.values()), bool).reshape(-1, MAP_SIZE, MAP_SIZE)
            image = ImageRecord(**place, **vars(identify(_picture(90 * number))))
            writer.add(Annotation(image, tuple(maps), masks, np.full(len(maps), 0.5, np.float32)))


def _json(name: str, change: Callable[[Any], object]) -> Defect:
    def edit(folder: Path) -> None:
        content = json.loads((folder / name).read_bytes())
        change(content)
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")

    return edit


def _rows(*names: str, row: int = 0, **values: object) -> Defect:
    def edit(folder: Path) -> None:
        for name in names:
            table = pq.read_table(folder / name)
            rows = table.to_pylist()
            rows[row] |= values
            pq.write_table(pa.Table.from_pylist(rows, table.schema), folder / name)

    return edit


def _marked_and_absent(folder: Path) -> None:
    rows = [row | {"absent": row["concepts"]} for row in pq.read_table(folder / layout.EXEMPLARS).to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows, tables.EXEMPLARS_WITH_ABSENT), folder / layout.EXEMPLARS)


def _bytes(name: str, change: Callable[[bytes], bytes]) -> Defect:
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def _signed(defect: Defect, relist: bool = True) -> Defect:
    """The defect with its hashes made right again, as a faulty writer would leave it."""

    def edit(folder: Path) -> None:
        before = parse_manifest((folder / layout.MANIFEST).read_bytes()).content_id
        defect(folder)
        if relist:
            files = {path: entry.model_dump() for path, entry in list_files(folder).items()}
            _json(layout.MANIFEST, lambda manifest: manifest.update(files=files))(folder)
        _json(layout.MANIFEST, lambda manifest: manifest.update(content_id=content_id(manifest)))(folder)
        after = json.loads((folder / layout.MANIFEST).read_bytes())["content_id"]
        _bytes(layout.CARD, lambda card: card.replace(before.encode(), after.encode()))(folder)

    return edit


def _manifest(change: Callable[[Any], object]) -> Defect:
    return _signed(_json(layout.MANIFEST, change), relist=False)


OUTSIDE = {"../outside": {"sha256": hashlib.sha256().hexdigest(), "size": 0}}
DEFECTS: dict[str, Defect] = {
    "manifest--no-map-size": _manifest(lambda m: m.pop("map_size")),
    "format-version--newer": _manifest(lambda m: m.update(format_version=999)),
    "path--outside-the-folder": _manifest(lambda m: m["files"].update(OUTSIDE)),
    "content-id--edited-manifest": _json(layout.MANIFEST, lambda m: m["dataset"].update(name="other")),
    "file-listed--unlisted-shard": _manifest(lambda m: m["files"].pop(SHARD)),
    "file-missing--no-shard": lambda folder: (folder / SHARD).unlink(),
    "file-size--truncated-shard": _bytes(SHARD, lambda shard: shard[:100]),
    "file-hash--flipped-bit": _bytes(SHARD, lambda shard: bytes([shard[0] ^ 1]) + shard[1:]),
    "concepts--no-phrase": _signed(_json(layout.CONCEPTS, lambda c: c["classes"][0].pop("phrase"))),
    "unique-names--concept-twice": _signed(
        _json(layout.CONCEPTS, lambda c: c["classes"][0]["concepts"].append("tail"))
    ),
    "columns--no-sha256": _signed(lambda f: pq.write_table(pq.read_table(f / IMAGES).drop(["sha256"]), f / IMAGES)),
    "counts--too-many-images": _manifest(lambda m: m["domains"][0].update(images=9)),
    "parallel-lists--short-present": _signed(_rows(IMAGES, TABLE, present=[True])),
    "unique-key--repeated": _signed(_rows(IMAGES, TABLE, key="photo/test/dog/b.png")),
    "row--absolute-key": _signed(_rows(IMAGES, TABLE, key="/dog/a.png")),
    "known-class--unlisted": _signed(_rows(IMAGES, TABLE, label="cat")),
    "known-concept--out-of-order": _signed(_rows(IMAGES, TABLE, concepts=["tail", "snout"])),
    "confidence--above-one": _signed(_rows(IMAGES, TABLE, confidence=[0.5, 1.5])),
    "present--empty-map": _signed(_rows(IMAGES, TABLE, row=1, present=[True, True])),
    "array--wrong-shape": _signed(_json(ARRAY, lambda array: array.update(shape=[3, MAP_SIZE, MAP_SIZE // 8]))),
    "chunk--left-out": _signed(_bytes(SHARD, lambda shard: b"\xff" * len(shard))),
    "derived--other-mask": _signed(_rows(TABLE, masks=[tables.mask_cell(_box(1, 1, 5))] * 2)),
    "exemplar--empty-mark": _signed(_rows(layout.EXEMPLARS, masks=[tables.mask_cell(_box(0, 0, 0))])),
    "exemplar-absent--also-marked": _signed(_marked_and_absent),
    "exemplar-picture--dataset-image-stored": _signed(_rows(layout.EXEMPLARS, image={"bytes": _picture(0)})),
    "card--no-configs": _bytes(layout.CARD, lambda _: b"# A set\n"),
}


def write_invalid(valid: Path, folder: Path) -> None:
    """For each defect, the files that differ from the valid set. An empty `NAME.deleted` stands for no `NAME`."""
    for name, defect in DEFECTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            defect(broken := Path(shutil.copytree(valid, Path(scratch) / "set")))
            for path in (path.relative_to(valid) for path in valid.rglob("*") if path.is_file()):
                content = (broken / path).read_bytes() if (broken / path).exists() else None
                if content != (valid / path).read_bytes():
                    target = folder / name / (f"{path}.deleted" if content is None else path)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content or b"")


if __name__ == "__main__":
    for file, schema in json_schemas().items():
        (HERE / file).write_text(json.dumps(schema, indent=1) + "\n")
    # A valid case is written once and then kept: it proves that stored sets still open.
    if not (example := HERE / "cases" / "valid" / "version-1").exists():
        write_valid(example)
    shutil.rmtree(HERE / "cases" / "invalid", ignore_errors=True)
    write_invalid(example, HERE / "cases" / "invalid")
