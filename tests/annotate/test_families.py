"""Families of classes, and marks that say that a part is absent, in the builder."""

import json
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from tests.annotate.doubles import mark_sample_image, rows
from tests.sets import write_sample_folder
from tide_annotate import build, draw, suggest
from tide_annotate.cli import app
from tide_annotate.transfer import presets
from tide_schema import TideError, open_set, validate

pytestmark = pytest.mark.usefixtures("colour_features")
MAKES = ["coupe", "estate", "saloon"]


@pytest.fixture
def job(tmp_path):
    """Three classes of cars and one of fish, with one car marked."""
    drawn = write_sample_folder(tmp_path / "drawn", ["cartoon"], ["car", "fish"], count=6) / "cartoon"
    shutil.copytree(drawn / "fish", tmp_path / "data" / "fish")
    for number, path in enumerate(sorted((drawn / "car").iterdir())):
        (tmp_path / "data" / MAKES[number % 3]).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / "data" / MAKES[number % 3])
    marks = mark_sample_image(tmp_path / "marks", "cartoon/car/001.png")
    marks.write_text(marks.read_text().replace("cartoon/car/", "estate/"))
    return {"dataset": tmp_path / "data", "marks": tmp_path / "marks", "out": tmp_path / "set"}


def with_file(job, text):
    (path := job["out"].with_name("concepts.yaml")).write_text(text)
    return job | {"concepts": path}


@pytest.mark.parametrize("classes", ["[coupe, Estate, saloon]", '"*"'])
def test_one_matcher_serves_a_family(job, classes, monkeypatch):
    matcher, fits = type(presets.choose()[1]), []
    fit = matcher.fit
    monkeypatch.setattr(matcher, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    job = with_file(job, f"Vehicle: {{classes: {classes}, concepts: [wheel, window, door]}}\nfish: []")
    built = build(**job)
    validate(built)
    assert (built.maps, len(fits)) == (18, 1) and "no exemplar" not in str(built) and build(**job).computed == 0
    assert [entry.family for entry in open_set(built).classes] == ["vehicle", "vehicle", None, "vehicle"]
    card = (job["out"] / "README.md").read_text()
    assert card.count("| wheel | 1 |") == 1 and "has 3 classes" in card


def test_share_marks_makes_the_dataset_one_family(job, tmp_path):
    assert "--share-marks" in str(build(**job))
    shutil.rmtree(job["dataset"] / "fish")
    built = build(**job, share_marks=True, overwrite=True)
    assert {row[0] for row in rows(built).values()} == {("door", "wheel", "window")}
    again = suggest(built.path, out=job["marks"], count=2)
    assert len(again.images) == 2
    assert "(0 annotated in this run)" in CliRunner().invoke(app, shlex.split(again.command)[1:]).stdout

    shutil.copytree(job["dataset"] / "coupe", tmp_path / "others" / "van")
    assert build(tmp_path / "others", exemplars_from=built.path, share_marks=True, out=tmp_path / "vans").maps == 6
    with pytest.raises(TideError, match="needs parts to share"):
        build(tmp_path / "others", share_marks=True, out=tmp_path / "vans")


def test_a_familys_drawings_lie_in_one_folder(job, tmp_path):
    job = with_file(job, 'car: {classes: "*", concepts: [wheel, window]}\nfish: []')
    drawn = draw(job["dataset"], concepts=job["concepts"], out=tmp_path / "drawings")
    assert list(drawn.files) == ["car"]
    built = build(**job | {"marks": drawn.path})
    assert built.maps == 12 and len(open_set(built).exemplars) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {classes: [coupe], concepts: [wheel]}\ncoupe: [door]", "'coupe' is listed twice"),
        ("a: {classes: [cupe], concepts: [wheel]}", "nearest: 'coupe'"),
        ('a: {classes: "*", concepts: [x]}\nb: {classes: "*", concepts: [y]}', "only one can take the rest"),
        ("a: {classes: [coupe], concepts: [x]}\nA: {classes: [estate], concepts: [y]}", "family 'A' is listed twice"),
        ("a: {classes: [], concepts: [x]}", "has no classes"),
        ("a:\n  classes: *\n  concepts: [x]", "in quotes"),
    ],
)
def test_faulty_families(job, text, cause):
    with pytest.raises(TideError, match=cause):
        build(**with_file(job, text))


def test_a_part_that_is_marked_absent_is_stored_and_is_not_drawn_there(job):
    coco = {
        "images": [{"id": 1, "file_name": "estate/004.png", "neg_category_ids": [7]}],
        "categories": [{"id": 7, "name": "wheel"}],
        "annotations": [],
    }
    assert open_set(build(**job)).domain("data")[3].present[1]
    (job["marks"] / "absent.json").write_text(json.dumps(coco))
    found = open_set(build(**job))
    row = found.domain("data")[3]
    assert (row.image.key, row.concepts[1], row.present[1], row.confidence[1]) == ("estate/004.png", "wheel", False, 1)
    assert [e.absent for e in found.exemplars if not e.marks] == [("wheel",)]
    assert rows(build(job["dataset"], exemplars_from=job["out"], out=job["out"].with_name("again"))) == rows(job["out"])
