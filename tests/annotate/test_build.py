"""The builder's bookkeeping, on features that need no model."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.annotate.doubles import mark_sample_image, rows, save_labelme, shape
from tests.sets import sample_truth, write_sample_folder
from tide_annotate import build
from tide_annotate.building import groups
from tide_annotate.building.saved import SavedBatches
from tide_annotate.transfer.hybrid import Hybrid
from tide_schema import TideError, open_set, validate
from tide_schema.images import sample

pytestmark = pytest.mark.usefixtures("colour_features")
ROOT = Path(__file__).parents[2]


@pytest.fixture
def job(tmp_path):
    """Two classes in two domains, one image of each marked."""
    data = write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car", "fish"], count=4)
    for path in data.glob("*/*/000.png"):
        mark_sample_image(tmp_path / "marks", path.relative_to(data).as_posix())
    return {"dataset": data, "marks": tmp_path / "marks", "out": tmp_path / "set"}


def content(built):
    return validate(built).content_id


def test_a_set_holds_no_dataset_image_and_no_local_path(job, tmp_path):
    built = build(**job)
    assert (built.images, built.maps, built.computed) == (16, 48, 16) and "tide-annotate show" in str(built)
    found = open_set(job["out"])
    assert [(e.source, e.picture) for e in found.exemplars] == [("dataset", None)] * 4
    assert found.classes[0].concepts == ["door", "wheel", "window"] and found.classes[0].source.name == "marks"
    assert not any(os.fsencode(tmp_path) in p.read_bytes() for p in job["out"].rglob("*") if p.is_file())


def test_each_picture_is_described_once(job, colour_features):
    build(**job)
    mirrored_exemplars = 4
    assert len(colour_features) <= 16 + mirrored_exemplars


def test_a_rebuild_redoes_only_the_changed_class(job, colour_features, tmp_path):
    first, before = content(build(**job)), rows(job["out"])
    colour_features.clear()
    assert (content(build(**job)), colour_features) == (first, [])

    mark_sample_image(job["marks"], "sketch/fish/001.png")
    assert build(**job).computed == 4 and set(colour_features) == {"fish"}
    assert {key[:11] for key, row in rows(job["out"]).items() if row != before[key]} == {"sketch/fish"}
    assert content(job["out"]) == content(build(**job | {"out": tmp_path / "fresh"}))

    colour_features.clear()
    (tmp_path / "concepts.yaml").write_text("car: [wheel, window, door]")
    assert build(**job, concepts=tmp_path / "concepts.yaml").computed == 8 and set(colour_features) == {"car"}


def test_a_damaged_earlier_set_is_not_reused(job):
    first = content(build(**job))
    (job["out"] / "domains/sketch/maps.zarr/c/0/0/0").write_bytes(b"")
    built = build(**job)
    assert (built.computed, content(built)) == (8, first)


def test_a_domains_maps_owe_nothing_to_another_domain(job, tmp_path):
    both = rows(build(**job))
    shutil.rmtree(job["dataset"] / "cartoon")
    shutil.rmtree(job["marks"] / "cartoon")
    alone = rows(build(**job | {"out": tmp_path / "alone"}))
    assert len(alone) == 8 and alone.items() <= both.items()


def test_a_test_split_shapes_no_training_map(job, tmp_path):
    for path in list(job["dataset"].glob("*/*/*.png")):
        os.renames(path, path.parents[1] / ("test" if path.stem > "000" else "train") / path.parent.name / path.name)
    before = {key: row for key, row in rows(build(**job)).items() if "/train/" in key}
    for path in job["dataset"].glob("*/test/*/*.png"):
        Image.open(path).rotate(90).save(path)
    assert len(before) == 4 and before.items() <= rows(build(**job)).items()
    limited = open_set(build(**job, limit=2, overwrite=True)).domain("sketch").images
    assert sorted(record.split for record in limited) == ["test", "test", "train", "train"]


def test_marks_are_borrowed_only_where_a_domain_has_none_and_that_is_recorded(job):
    mark_sample_image(job["marks"], "sketch/car/000.png", only=["wheel"])
    built = build(**job)
    assert {d.name: d.borrowed for d in open_set(built).manifest.domains} == {
        "cartoon": {},
        "sketch": {"car": ["door", "window"]},
    }
    assert "sketch/car: door, window" in str(built)


def test_an_unmarked_class_has_rows_with_no_concepts(job):
    for folder in job["marks"].glob("*/fish"):
        shutil.rmtree(folder)
    built = build(**job)
    assert rows(built)["sketch/fish/001.png"][0] == () and "no concepts" in str(built)


def test_a_users_mark_adds_to_the_bundled_ones_and_becomes_that_images_map(tmp_path):
    options = {"domain": "sketch", "limit": 3, "out": tmp_path / "set"}
    before = {e.content_id for e in open_set(build("sample", **options)).exemplars}
    outline = [shape("Wheel", [[0, 0], [50, 0], [50, 10], [0, 10]])]
    built = build("sample", marks=save_labelme(tmp_path / "m.json", outline, "sketch/car/002.png"), **options)
    assert len({e.content_id for e in open_set(built).exemplars} ^ before) == 1 and built.computed == 3
    marked = open_set(built).domain("sketch")[2]
    assert marked.masks[0, :10, :50].sum() == marked.masks[0].sum() == 500


def test_an_own_picture_is_kept_apart(job, tmp_path):
    path = save_labelme(job["marks"] / "car" / "mine.json", [shape("wheel", [[9, 9]], "point")], "mine.png")
    sample.draw("shaded", "car", 0)[0].save(path.with_suffix(".png"))
    found = open_set(build(**job))
    assert [name for name, entry in found.manifest.files.items() if entry.private] == ["own-pictures.parquet"]
    assert [e.picture for e in found.exemplars if e.source == "own"] == [path.with_suffix(".png").read_bytes()]
    (job["out"] / "own-pictures.parquet").unlink()
    assert validate(job["out"]).exemplars == 5


def test_unreadable_files_and_duplicates_are_reported_and_change_no_map(job, tmp_path):
    clean = rows(build(**job | {"out": tmp_path / "clean"}))
    car = job["dataset"] / "cartoon" / "car"
    (car / "00 cut.png").write_bytes((car / "001.png").read_bytes()[:500])
    (car / "gone.jpg").symlink_to("nowhere")
    built = build(**job)
    assert rows(built) == clean and "00 cut.png: damaged" in str(built)
    assert [s.key for s in open_set(built).manifest.skipped] == ["cartoon/car/00 cut.png", "cartoon/car/gone.jpg"]
    assert build(**job, limit=2, overwrite=True).images == 8

    shutil.copy(car / "001.png", job["dataset"] / "sketch/fish/twin.png")
    assert build(**job).duplicates == [["cartoon/car/001.png", "sketch/fish/twin.png"]]


@pytest.mark.parametrize("earlier", [False, True])
def test_a_full_disk_loses_neither_the_work_nor_the_earlier_set(job, tmp_path, monkeypatch, earlier):
    whole = content(build(**job | {"out": tmp_path / "whole"}))
    before = content(build(**job, limit=2)) if earlier else None
    save, room = SavedBatches.save, iter([True, True, False])

    def filling(*arguments):
        if not next(room):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(SavedBatches, "save", filling)
        build(**job)
    if earlier:
        assert content(job["out"]) == before
    else:
        with pytest.raises(TideError, match="half built"):
            open_set(job["out"])
    resumed = build(**job)
    assert (resumed.computed, content(resumed)) == (8, whole) and not (job["out"] / ".tide-work").exists()


WORKER = """
import os, signal, sys
from tests.annotate.doubles import use_colour_features
from tide_annotate.building.saved import SavedBatches
from tide_annotate.cli import main

use_colour_features()
save = SavedBatches.save

def save_and_die(*arguments):
    save(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

if os.environ.get("RANK", "0") == os.environ.get("KILL_RANK"):
    SavedBatches.save = save_and_die
main()
"""


def launch(job, launcher=(), **environment):
    (script := job["out"].with_name("worker.py")).write_text(WORKER)
    command = [sys.executable, *launcher, script, "build", job["dataset"], "--marks", job["marks"], "--out", job["out"]]
    return subprocess.run(command, capture_output=True, env=os.environ | environment | {"PYTHONPATH": str(ROOT)})


def test_a_killed_build_resumes_to_the_same_set(job, tmp_path):
    assert launch(job, KILL_RANK="0").returncode == -signal.SIGKILL
    resumed = build(**job)
    assert (resumed.computed, content(resumed)) == (12, content(build(**job | {"out": tmp_path / "whole"})))


def test_two_processes_make_the_same_set_and_a_rerun_finishes_a_killed_ones_share(job, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    assert launch(job, torchrun, KILL_RANK="1", **loopback).returncode != 0
    assert not (job["out"] / "manifest.json").exists()
    assert (done := launch(job, torchrun, **loopback)).returncode == 0, done.stderr.decode()
    assert done.stdout.count(b"Next:") == 1
    assert content(job["out"]) == content(build(**job | {"out": tmp_path / "alone"}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"domain": "photo"}, "It has: cartoon, sketch"),
        ({"limit": 0}, "at least 1"),
        ({"quality": "good"}, "fast, best, paper"),
        ({"device": "abacus"}, "cannot be used"),
        ({"generator": "crayon"}, "svg, diffusion"),
        ({"features": "clip"}, "dinov2, dift"),
        ({"features": "dift", "backbone": "dinov2-base"}, "Leave out"),
    ],
)
def test_mistakes(job, options, cause, colour_features):
    with pytest.raises(TideError, match=cause):
        build(**job | options)
    assert not colour_features and not job["out"].exists()


def test_the_default_folder_never_replaces_another_build(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    del job["out"]
    assert [build(**job).path.name, build(**job, limit=1).path.name] == ["data-tide", "data-limit1-tide"]
    assert build(**job).computed == 0
    with pytest.raises(TideError, match="--overwrite"):
        build(
            **job | {"dataset": shutil.copytree(job["dataset"], tmp_path / "other/data", ignore=lambda *_: ["003.png"])}
        )


@pytest.mark.parametrize("part", [{"domain": "sketch"}, {"limit": 1}, {"domain": "sketch", "limit": 1}])
def test_a_build_that_would_lose_images_needs_overwrite(job, part):
    whole = content(build(**job))
    with pytest.raises(TideError, match=r"(?s)would be lost.*--overwrite"):
        build(**job, **part)
    assert content(job["out"]) == whole
    assert build(**job, **part, overwrite=True).images < 16 == build(**job).images


def test_a_renamed_image_is_no_loss(job):
    build(**job)
    (job["dataset"] / "sketch/car/003.png").rename(job["dataset"] / "sketch/car/new.png")
    assert "sketch/car/new.png" in rows(build(**job))


def outline(folder, key, names):
    """A LabelMe file with a polygon on each true part's box, under the name that `names` gives it."""
    shapes = []
    for part, name in names.items():
        xy = np.argwhere(sample_truth(key)[part])[:, ::-1]
        (left, top), (right, bottom) = xy.min(0).tolist(), xy.max(0).tolist()
        shapes.append(shape(name, [[left, top], [right, top], [right, bottom], [left, bottom]]))
    return save_labelme((folder / key).with_suffix(".json"), shapes, key)


def test_a_mark_that_the_others_contradict_is_still_the_truth(job, monkeypatch):
    right = {"wheel": "wheel", "window": "window"}
    for number, names in enumerate([right, right, right, {"wheel": "window", "window": "wheel"}]):
        outline(job["marks"], f"cartoon/car/00{number}.png", names)
    learnt, fit = [], Hybrid.fit
    monkeypatch.setattr(Hybrid, "fit", lambda self, c, s, v: learnt.extend(s) or fit(self, c, s, v))
    found = open_set(build(**job, domain="cartoon"))
    taught = {(name, mark.mask.tobytes()) for support in learnt for name, mark in support.marks.items()}
    maps = {a.image.key: dict(zip(a.concepts, a.masks, strict=True)) for a in found.domain("cartoon")}
    marks = [(e.key, *pair) for e in found.exemplars if e.key.startswith("cartoon/car") for pair in e.marks.items()]
    assert len(marks) == 8
    for key, name, mark in marks:
        assert (maps[key][name] == mark.mask).all() and (name, mark.mask.tobytes()) in taught


def test_a_box_or_a_point_is_never_called_not_visible_on_its_own_picture(job):
    corners = [shape("wheel", [[0, 0], [6, 6]], "rectangle"), shape("door", [[220, 3]], "point")]
    save_labelme(job["marks"] / "cartoon/car/001.json", corners, "cartoon/car/001.png")
    marked = open_set(build(**job)).domain("cartoon")[1]
    maps = dict(zip(marked.concepts, marked.masks, strict=True))
    assert maps["wheel"][:7, :7].sum() == maps["wheel"].sum() > 0 and maps["door"][3, 220]


def test_a_mark_on_a_test_image_is_its_map_and_shapes_no_other(job):
    for path in list(job["dataset"].glob("*/*/*.png")):
        os.renames(path, path.parents[1] / ("test" if path.stem > "001" else "train") / path.parent.name / path.name)
    before = rows(build(**job))
    outline(job["marks"], "cartoon/car/003.png", {"window": "wheel"})
    built = build(**job)
    assert {key for key, row in rows(built).items() if row != before[key]} == {"cartoon/test/car/003.png"}
    assert "Marked test images" in str(built)


def test_more_marks_than_the_matcher_takes_are_kept_and_a_rare_concept_is_learnt(job, monkeypatch):
    monkeypatch.setattr(groups, "MAX_SUPPORT", 3)
    for number in range(4):
        outline(
            job["marks"],
            f"cartoon/car/00{number}.png",
            {"wheel": "wheel", **({"window": "door"} if number == 3 else {})},
        )
    built = build(**job)
    cars = [a for a in open_set(built).domain("cartoon") if a.image.label == "car"]
    assert "cartoon/car: 2 more" in str(built) and [a.confidence[a.concepts.index("wheel")] for a in cars] == [1] * 4
    assert all("door" in a.concepts for a in cars)


def test_the_summary_and_the_card_say_when_own_pictures_served(job):
    path = save_labelme(job["marks"] / "car" / "mine.json", [shape("wheel", [[9, 9]], "point")], "mine.png")
    sample.draw("shaded", "car", 9)[0].save(path.with_suffix(".png"))
    assert "served every domain" in str(build(**job))
    assert "served every domain" in (job["out"] / "README.md").read_text()


def test_no_other_part_is_drawn_over_an_outline(job):
    outline(job["marks"], "cartoon/car/000.png", {"wheel": "wheel", "window": "window"})
    outline(job["marks"], "cartoon/car/002.png", {"wheel": "wheel", "window": "window"})
    outline(job["marks"], "cartoon/car/001.png", {"window": "wheel"})
    marked = open_set(build(**job, domain="cartoon")).domain("cartoon")[1]
    maps = dict(zip(marked.concepts, marked.masks, strict=True))
    assert maps["wheel"].any() and not (maps["wheel"] & maps["window"]).any()
