"""Marks that say "this part is not here", marks that name a family, and folders that name a split."""

import json
from dataclasses import replace

import pytest

from tests.annotate.doubles import save_labelme, shape
from tests.annotate.test_marks import CORNERS, KEY, coco, gather
from tests.schema.tiny import SNOUT, exemplar, picture, write_images, write_tiny_set
from tests.sets import write_sample_folder
from tide_annotate import diff, show
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_schema import TideError, validate
from tide_schema.images import Finder, list_images


@pytest.fixture
def data(tmp_path):
    return write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car", "fish"], count=2)


def said(inputs):
    return {e.key: (list(e.marks), e.absent) for e in inputs.exemplars}


def test_coco_denies_categories(data):
    content = json.loads((path := coco(data)).read_bytes())
    content["categories"] += [
        {"id": 1, "name": "spoiler", "supercategory": "car"},
        {"id": 2, "name": "wheel", "supercategory": "fish"},
    ]
    content["images"][0]["neg_category_ids"] = [0, 1, 99]
    content["images"] += [
        {"id": 2, "file_name": "sketch/car/000.png", "neg_category_ids": [0, 1]},
        {"id": 3, "file_name": "sketch/car/001.png", "neg_category_ids": [2]},
    ]
    path.write_text(json.dumps(content))
    inputs = gather(data, path)
    assert said(inputs) == {KEY: (["wheel"], ()), "sketch/car/000.png": ([], ("wheel",))}
    assert inputs.lists["car"].concepts == ["wheel"]


def test_labelme_denies_by_ticked_flags(data, caplog):
    flags = {"No_Door": True, "no roof": False, "no wheel": True, "no dor": True, "blurred": True}
    path = save_labelme(data.parent / "a.json", [], KEY, flags=flags)
    concepts = "car: [wheel, roof, door]"
    assert said(gather(data, path, concepts=concepts)) == {KEY: ([], ("wheel", "door"))}
    assert "no concept 'dor' (nearest: 'door')" in caplog.text
    drawn = save_labelme(data.parent / "b.json", [shape("wheel", CORNERS)], KEY)
    assert said(gather(data, drawn, path, concepts=concepts)) == {KEY: (["wheel"], ("door",))}


def test_absences_are_stored_compared_and_shown(tmp_path):
    plain, empty = exemplar("photo/dog/both.png", snout=SNOUT), exemplar("dog/mine.png", "own")
    denied = [replace(plain, absent=("tail",)), replace(empty, absent=("snout", "tail"))]
    old, new = write_tiny_set(tmp_path / "old", exemplars=[plain]), write_tiny_set(tmp_path / "new", exemplars=denied)
    assert validate(new).exemplars == 2 and [e.absent for e in new.exemplars] == [("tail",), ("snout", "tail")]
    assert "added 'no tail'" in str(diff(old, new)) and "['no snout', 'no tail']" in str(diff(old, new))
    assert "marks: only absences" in show(new, data=write_images(tmp_path / "data")).page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "label", "family", "expected"),
    [
        ("cartoon/fish/000.png", "thing/eye", "thing", "fish"),
        ("fish/mine.png", "thing/eye", "thing", "fish"),
        ("mine.png", "thing/eye", "thing", "car"),
        ("mine.png", "eye", "thing", "car"),
        ("cartoon/fish/000.png", "anything/eye", "*", "fish"),
    ],
)
def test_a_mark_may_name_a_family(data, name, label, family, expected):
    if "mine" in name:
        (data.parent / name).parent.mkdir(exist_ok=True)
        (data.parent / name).write_bytes(picture(name))
    path, listing, problems = (
        save_labelme(data.parent / "a.json", [shape(label, [[5, 5]], "point")], name),
        list_images(data),
        [],
    )
    resolver = MarkResolver(listing, Finder(listing.files), {}, problems, {family: ["car", "fish"]})
    assert [(e.label, list(e.marks)) for e in resolver.exemplars(read_marks([path], problems))] == [(expected, ["eye"])]


def test_a_family_does_not_take_an_image_of_another_class(data):
    path, listing, problems = coco(data, category=("fin", "animal")), list_images(data), []
    MarkResolver(listing, Finder(listing.files), {}, problems, {"animal": ["fish"]}).exemplars(read_marks([path], []))
    assert "marked as 'animal', but the image is in the class 'car'" in problems[0]


def test_a_folder_of_test_images_gives_no_own_picture_but_a_class_so_named_does(data):
    for domain in data.iterdir():
        (domain / "fish").rename(domain / "test_tube")

    def mark(name):
        (data.parent / name).parent.mkdir(parents=True)
        (data.parent / name).write_bytes(picture(name))
        return gather(data, save_labelme(data.parent / "a.json", [shape("rim", [[5, 5]], "point")], name))

    assert said(mark("test_tube/mine.png")) == {"test_tube/mine.png": (["rim"], ())}
    with pytest.raises(TideError, match="folder of a test split"):
        mark("test_images/car/mine.png")
