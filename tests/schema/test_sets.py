"""Writing and reading sets."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sets import write_sample_set
from tide_schema import FormatError, SetWriter, TideError, open_set, validate
from tide_schema.format import maps
from tide_schema.format.metadata import ConceptList, DatasetInfo, Provenance, Stage
from tide_schema.format.records import MAP_SIZE, Annotation, Exemplar, ImageRecord, Mark
from tide_schema.format.staging import claim

NAMES = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6)


def writer(folder, concepts=("a", "b"), label="dog", **options):
    classes = [ConceptList(name=label, phrase="x", concepts=list(concepts), source=Stage(name="file"))]
    return SetWriter(folder, dataset=DatasetInfo(name="x"), classes=classes, provenance=Provenance(tool="t"), **options)


def row(number, concepts=("a", "b"), domain="photo", label="dog"):
    random = np.random.default_rng(number)
    masks = np.zeros((len(concepts), MAP_SIZE, MAP_SIZE), bool)
    for mask in masks:
        mask[tuple(random.integers(MAP_SIZE, size=(2, random.integers(3))))] = True
    image = ImageRecord(f"dog/{number}.jpg", f"{number:064x}", "0" * 64, domain, label, None, 5, 7)
    return Annotation(image, tuple(concepts), masks, random.random(len(concepts), np.float32))


def write(folder, rows, **options):
    with writer(folder, **options) as out:
        for annotation in rows:
            out.add(annotation)
    return open_set(folder)


def plain(annotations):
    return [(a.image, a.concepts, a.masks.tobytes(), a.confidence.tolist()) for a in annotations]


@given(st.data(), st.lists(NAMES, unique=True, max_size=4), st.lists(NAMES | st.just("all"), min_size=1), NAMES)
def test_round_trip(data, concepts, domains, label):
    rows = [row(n, [c for c in concepts if data.draw(st.booleans())], d, label) for n, d in enumerate(domains)]
    with tempfile.TemporaryDirectory() as folder:
        found = write(folder, rows, concepts=concepts, label=label)
        assert validate(folder).images == len(rows)
        for domain in set(domains):
            assert plain(found.domain(domain)) == plain(r for r in rows if r.image.domain == domain)


def test_rows_span_shards_and_files_do_not_grow_with_images(tmp_path, monkeypatch):
    few, many = write(tmp_path / "few", [row(0)]), write(tmp_path / "many", map(row, range(300)))
    assert few.manifest.files.keys() == many.manifest.files.keys()
    monkeypatch.setattr(maps, "SHARD_MAPS", 16)
    rows = [row(n, "abc") for n in range(20)]
    found = write(tmp_path / "sharded", rows, concepts="abc").domain("photo")
    assert len(found.maps.shards) == 4
    assert plain(found) == plain(pickle.loads(pickle.dumps(found))) == plain(rows)


def test_a_domain_with_nothing_visible_is_still_stored(tmp_path):
    empty = replace(row(0), masks=np.zeros((2, MAP_SIZE, MAP_SIZE), bool))
    assert "domains/photo/maps.zarr/c/0/0/0" in write(tmp_path, [empty]).manifest.files


@pytest.mark.parametrize("damage", ["missing", "truncated", "altered"])
def test_a_damaged_file_is_refused_by_name(sample_set, tmp_path, damage):
    folder = shutil.copytree(sample_set, tmp_path / "set")
    for name in open_set(folder).manifest.files:
        content = (folder / name).read_bytes()
        (folder / name).unlink()
        if damage != "missing":
            (folder / name).write_bytes(content[:-1] + (b"" if damage == "truncated" else bytes([content[-1] ^ 1])))
        with pytest.raises(FormatError, match=f"{name} is {damage}"):
            validate(folder)
        if not name.endswith(("maps.parquet", "concepts.parquet")):
            found = open_set(folder)
            with pytest.raises(FormatError, match=f"{name} is {damage}"):
                _ = found.classes, found.exemplars, [found.domain(domain)[0] for domain in found.domains]
        (folder / name).write_bytes(content)


def test_a_domain_reads_without_the_others_files(sample_set, tmp_path):
    folder = shutil.copytree(sample_set, tmp_path / "set")
    shutil.rmtree(folder / "domains" / "cartoon")
    assert len(open_set(folder).domain("Sketch")[0].masks) == 3
    with pytest.raises(TideError, match="cartoon, shaded, sketch"):
        open_set(folder).domain("photo")


def test_content_id_follows_content_alone(tmp_path):
    first, again, other = (write(tmp_path / name, [row(n)]) for name, n in (("a", 0), ("b", 0), ("c", 1)))
    assert first.manifest.content_id == again.manifest.content_id != other.manifest.content_id
    manifest = json.loads((tmp_path / "a" / "manifest.json").read_bytes())
    (tmp_path / "a" / "manifest.json").write_text(json.dumps(manifest | {"version": "1.2.3", "created": None}))
    assert validate(tmp_path / "a").content_id == first.manifest.content_id


def test_a_failed_write_leaves_the_earlier_set_and_a_good_one_keeps_other_files(tmp_path):
    before = write(tmp_path, [row(0, domain="old")]).manifest.content_id
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FormatError, match="Two rows"):
        write(tmp_path, [row(1), row(1)])
    assert validate(tmp_path).content_id == before
    assert write(tmp_path, [row(1)]).domains == ["photo"]
    assert (tmp_path / "notes.txt").read_text() == "mine" and not (tmp_path / "domains" / "old").exists()


def test_a_swap_stopped_at_any_step_never_mixes_sets_and_is_finished_by_the_next_writer(tmp_path, monkeypatch):
    ids = {write(tmp_path / str(n), [row(n)]).manifest.content_id for n in (0, 1)}
    rename = os.replace
    for stop in range(12):
        folder, steps = shutil.copytree(tmp_path / "0", tmp_path / f"stop{stop}"), iter(range(stop, -1, -1))

        def dying(source, target, steps=steps):
            if ".zarr" not in str(source) and not next(steps):
                raise KeyboardInterrupt
            return rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "rename", dying)
            patch.setattr(Path, "replace", dying)
            write(folder, [row(1)])
        assert not (folder / "manifest.json").exists() or validate(folder).content_id in ids
        with claim(folder):
            assert validate(folder).content_id in ids


@pytest.mark.parametrize("name", ["README.md", "thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_ours_is_untouched(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(TideError, match="--out"):
        write(tmp_path, [row(0)])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "{}"}


def test_a_second_writer_is_refused(tmp_path):
    with claim(tmp_path), ThreadPoolExecutor() as pool, pytest.raises(TideError, match="Another build"):
        pool.submit(write, tmp_path, [row(0)]).result()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_open_set_holds_no_file_that_windows_would_refuse_to_replace(tmp_path):
    earlier = write(tmp_path, [row(0)]).domain("photo")
    earlier.maps.verify()
    held = [Path("/proc/self/maps").read_text(), *map(os.path.realpath, Path("/proc/self/fd").iterdir())]
    assert str(tmp_path) not in "".join(held)
    write(tmp_path, [row(1)])
    assert plain(earlier) == plain([row(0)])


@pytest.mark.parametrize(("source", "file"), [("generated", "exemplars.parquet"), ("own", "own-pictures.parquet")])
def test_pictures_are_stored_in_row_groups_that_the_hubs_viewer_takes(tmp_path, monkeypatch, source, file):
    monkeypatch.setattr("tide_schema.format.writer._PICTURE_GROUP_BYTES", 250, raising=False)
    marks = {"a": Mark(np.ones((MAP_SIZE, MAP_SIZE), bool))}
    exemplars = [
        Exemplar("dog", source, f"{n}.png", hashlib.sha256(data).hexdigest(), "0" * 64, 5, 7, marks, picture=data)
        for n, data in enumerate(bytes([n]) * 100 for n in range(5))
    ]
    assert len(write(tmp_path, [], exemplars=exemplars).exemplars) == 5
    assert pq.read_metadata(tmp_path / file).num_row_groups == 3


LOAD = """
import json, sys
for name in ("tide_schema", "zarr"):
    sys.modules[name] = None
import datasets, numpy
maps = datasets.load_dataset(sys.argv[1], "maps")
rows = {name: len(datasets.load_dataset(sys.argv[1], name, split="train")) for name in ("concepts", "exemplars")}
masks = [numpy.asarray(mask) for row in maps["sketch"] for mask in row["masks"]]
numpy.save(sys.argv[2], masks)
print(json.dumps(rows | {split: len(table) for split, table in maps.items()}))
"""


def test_load_dataset_alone_reads_the_same_masks_and_sees_a_rebuild(tmp_path):
    def load():
        command = [sys.executable, "-c", LOAD, tmp_path / "set", tmp_path / "masks.npy"]
        done = subprocess.run(command, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1", "USE_TORCH": "0"})
        assert done.returncode == 0, done.stderr.decode()
        ours = np.concatenate([annotation.masks for annotation in open_set(tmp_path / "set").domain("sketch")])
        assert np.array_equal(np.load(tmp_path / "masks.npy"), ours)
        return json.loads(done.stdout)

    write_sample_set(tmp_path / "set")
    assert load() == {"concepts": 4, "exemplars": 12, "cartoon": 32, "shaded": 32, "sketch": 32}
    write_sample_set(tmp_path / "set", lambda a: replace(a, masks=~a.masks) if a.image.label == "car" else None)
    assert load()["sketch"] == 8
