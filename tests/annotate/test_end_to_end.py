"""The commands, with the real DINOv2."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.annotate.doubles import mark_sample_image
from tests.sets import sample_truth, write_sample_folder
from tide_annotate import build, bundled, suggest
from tide_annotate.building.inputs import gather_inputs
from tide_annotate.review.suggest import representatives
from tide_schema import TideError, open_set, validate
from tide_schema.images.sources import list_images

BIN = Path(sys.executable).parent


def run(*arguments, **options):
    return subprocess.run([BIN / "tide-annotate", *map(str, arguments)], capture_output=True, text=True, **options)


def test_the_samples_maps_lie_on_its_parts(tmp_path):
    done = run("build", "sample", "--limit", 4, "--domain", "shaded", "--domain", "sketch", "--out", tmp_path / "set")
    assert done.returncode == 0 and "Next: tide-annotate show" in done.stdout, done.stderr
    assert "Valid: 32 images" in run("validate", tmp_path / "set").stdout
    found = open_set(tmp_path / "set")
    marked = {exemplar.key for exemplar in found.exemplars}
    for domain in found.domains:
        pairs = [
            (mask, sample_truth(a.image.key)[concept])
            for a in found.domain(domain)
            if a.image.key not in marked
            for concept, mask in zip(a.concepts, a.masks, strict=True)
        ]
        assert np.mean([(mask & true).sum() / (mask | true).sum() for mask, true in pairs if true.any()]) > 0.6


def test_help_loads_no_heavy_library():
    done = subprocess.run([sys.executable, "-X", "importtime", BIN / "tide-annotate", "--help"], capture_output=True)
    loaded = {line.rpartition(b"|")[2].strip() for line in done.stderr.splitlines()}
    assert b"typer" in loaded and not loaded & {b"torch", b"numpy", b"pyarrow", b"pydantic"}


def test_a_mistake_is_a_short_message(tmp_path):
    done = run("validate", tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and "manifest.json" in done.stderr


def test_suggest_mark_build_and_mark_the_worst(tmp_path):
    data, marks = write_sample_folder(tmp_path / "my data", ["cartoon"], ["car", "fish"], count=4), tmp_path / "marks"
    (data / "cartoon/car/empty.jpg").touch()
    first = suggest(data, out=marks, count=1)
    assert [path.parent.name for path in first.images] == ["car", "fish"] and f"'{data}'" in str(first)
    for path in first.images:
        mark_sample_image(marks, path.relative_to(marks).as_posix())
    built = build(data, marks=marks, out=tmp_path / "set", quality="fast")

    worst = suggest(built.path, out=marks, count=1).images[0].relative_to(marks).as_posix()
    cars = [a for a in open_set(built.path).domain("cartoon") if a.image.label == "car"]
    unmarked = [a for a in cars if marks / a.image.key not in first.images]
    assert worst == min(unmarked, key=lambda a: a.confidence.mean()).image.key
    mark_sample_image(marks, worst)
    assert build(data, marks=marks, exemplars_from=built.path, out=built.path, quality="fast").computed == 4

    with pytest.raises(TideError, match="inside the dataset"):
        suggest(data, out=data / "marks")
    first.images[0].write_bytes(b"mine")
    with pytest.raises(TideError, match="already have these names"):
        suggest(data, out=marks, count=1)


def test_representatives_are_typical_then_varied():
    vectors = np.array([[1, 0.2, 0], [1, 0, 0], [1, -0.2, 0], [0, 0, 1], [1, 0, 0.01], [0, 0.1, 1]])
    first, second = representatives(vectors, 2)
    assert first in (1, 4) and second in (3, 5)


def test_bundled_pacs_marks_cover_every_class_and_domain():
    coco = json.loads((Path(bundled.__file__).parent / "pacs" / "marks.json").read_bytes())
    counts = Counter(image["file_name"].rpartition("/")[0] for image in coco["images"])
    assert len(counts) == 28 and min(counts.values()) >= 2
    assert all(len(image["sha256"]) == len(image["fingerprint"]) == 64 for image in coco["images"])


def test_real_pacs(shared_data, tmp_path):
    inputs = gather_inputs(list_images("pacs", shared_data / "pacs-sample"), None, [], None)
    assert all(3 <= len(entry.concepts) <= 5 for entry in inputs.lists.values())
    marked = {(e.domain, e.label, concept) for e in inputs.exemplars for concept in e.marks}
    assert len(marked) == 4 * sum(len(entry.concepts) for entry in inputs.lists.values())

    built = build("pacs", data=shared_data / "pacs-sample", domain="photo", limit=1, quality="fast", out=tmp_path)
    assert validate(built.path).images == 7 and built.visible > built.maps / 2
    made = {(e.label, e.source, m.made_by) for e in open_set(built.path).exemplars for m in e.marks.values()}
    kinds = ("dataset", "model-labelled"), ("generated", "model-drawn")
    assert made == {(label, *kind) for label in inputs.lists for kind in kinds}
