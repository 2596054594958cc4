"""The exports that other tools correct and train on."""

import json

import numpy as np
import pytest
import supervision as sv
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from tests.annotate.sharing.test_export import resized
from tests.schema.tiny import HIDDEN, ROWS, TAIL, box, picture, write_images, write_tiny_set
from tests.sets import write_sample_set
from tide_annotate import export
from tide_annotate.building.inputs import gather_inputs
from tide_annotate.marks.shapes import Shape, draw_mark
from tide_annotate.marks.sources import remember_sources
from tide_annotate.sharing.outlines import instances
from tide_schema import TideError
from tide_schema.images import list_images

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

RING, SPECK = box(20, 20, 90) & ~box(50, 50, 30), box(200, 10, 2)
MAPS = ROWS | {"photo/dog/both.png": {"snout": RING | box(120, 120, 80) | SPECK, "tail": TAIL}}
MAPS["sketch/dog/none.png"] = {"snout": HIDDEN, "tail": HIDDEN}


@pytest.fixture
def found(tmp_path):
    return write_tiny_set(tmp_path / "pets", MAPS)


@pytest.fixture
def data(tmp_path):
    """The images, in folders that the set spells otherwise."""
    for key in MAPS:
        path = tmp_path / "data" / key.replace("photo/dog", "Photo/Dog").replace("photo/", "Photo/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(key))
    return tmp_path / "data"


@given(st.integers(0, 10_000), st.sampled_from([0.2, 0.6, 0.9]), st.integers(20, 4000), st.integers(20, 4000))
def test_polygons_are_read_as_the_mask_that_they_were_traced_from(seed, density, width, height):
    mask = np.zeros((224, 224), bool)
    mask[:20, -20:] = np.random.default_rng(seed).random((20, 20)) < density
    rings = [(ring * (width, height)).round(3) for pieces in instances(mask) for ring in pieces]
    assert np.array_equal(draw_mark([Shape("", None, "polygon", r) for r in rings], (width, height), "").mask, mask)


@pytest.mark.parametrize(("format", "rle"), [("coco", True), ("coco", False), ("labelme", False)])
def test_an_export_comes_back_as_the_same_marks(tmp_path, format, rle):
    def edit(row):
        if row.image.key.endswith("001.png"):
            row.masks[0] = False
            return row

    found = write_sample_set(tmp_path / "set", edit)
    path = export(found, format=format, rle=rle, domain="sketch").path
    marked = {e.key: e for e in gather_inputs(list_images("sample"), None, [path], None, bundled=False).exemplars}
    assert len(marked) == len(found.domain("sketch")) > 1
    for row in found.domain("sketch"):
        exemplar = marked[row.image.key]
        assert exemplar.absent == row.concepts[:1]
        assert np.array_equal([exemplar.marks[concept].mask for concept in row.concepts[1:]], row.masks[1:])


def check_instances(dataset, names):
    """The picture with two snouts, one with a hole, and a tail."""
    ((_, image, found),) = (item for item in dataset if "both" in item[0])
    labels = np.array([dataset.classes[number] for number in found.class_id])
    assert sorted(labels) == names
    snouts, true = found.mask[labels == "snout"].any(axis=0), MAPS["photo/dog/both.png"]["snout"]
    true = resized(true, *image.shape[1::-1])
    assert (snouts & true).sum() / (snouts | true).sum() > 0.75
    assert not snouts[image.shape[0] * 65 // 224, image.shape[1] * 65 // 224]


def test_coco_has_instances_and_the_users_names_and_ids(data, tmp_path):
    # The sources are remembered by content, so this set must differ from the other tests'.
    found = write_tiny_set(tmp_path / "pets", MAPS, exemplars=[])
    categories = [{"id": 7, "name": "Tail", "supercategory": "animal"}, {"id": 3, "name": "snout"}]
    (marks := tmp_path / "marks.json").write_text(
        json.dumps({"images": [], "annotations": [], "categories": categories})
    )
    remember_sources(found, [marks, tmp_path / "deleted.json"], None, None)
    path = export(found, data=data).path
    coco = COCO(path)
    assert {number: c["name"] for number, c in coco.cats.items()} == {3: "snout", 7: "Tail", 8: "ear"}
    images = {image["file_name"]: image for image in coco.imgs.values()}
    assert images["Photo/Dog/hidden.png"]["neg_category_ids"] == [3]
    pieces = [len(a["segmentation"]) for a in coco.imgToAnns[images["Photo/Dog/both.png"]["id"]]]
    assert sorted(pieces) == [1, 1, 2]
    check_instances(sv.DetectionDataset.from_coco(str(data), str(path), force_masks=True), ["Tail", "snout", "snout"])


def test_labelme_is_read_by_supervision_and_never_replaced(found, data):
    path = export(found, format="labelme", data=data).path
    folder = str(path / "Photo" / "Dog")
    check_instances(sv.DetectionDataset.from_labelme(folder, folder, force_masks=True), ["snout", "snout", "tail"])
    assert json.loads((path / "Photo/Dog/hidden.json").read_bytes())["flags"] == {"no snout": True, "no tail": False}
    with pytest.raises(TideError, match="may hold corrections"):
        export(found, format="labelme", data=data)


def test_yolo_is_read_by_supervision_and_leaves_out_unknowns(found, data):
    exported = export(found, format="yolo", data=data)
    train, config = exported.path / "train", exported.path / "data.yaml"
    dataset = sv.DetectionDataset.from_yolo(str(train / "images"), str(train / "labels"), str(config), force_masks=True)
    check_instances(dataset, ["snout", "snout", "tail"])
    assert exported.images == len(dataset) == 5 and not any("unknown" in path for path in dataset.image_paths)
    assert (train / "labels" / "sketch_dog_none.txt").read_text() == ""


def test_yolo_keeps_the_test_split_apart_and_tells_namesakes_apart(tmp_path):
    rows = {"photo/train/cat/a.png": {"leg": TAIL}, "photo/train/cat/a.jpg": {"leg": TAIL}}
    rows |= {"photo/train/dog/b.png": {"leg": TAIL}, "photo/test/dog/c.png": {"leg": RING}}
    found = write_tiny_set(tmp_path / "set", rows, {"cat": ["leg"], "dog": ["leg"]}, exemplars=[])
    path = export(found, format="yolo", data=write_images(tmp_path / "data", rows)).path
    assert yaml.safe_load((path / "data.yaml").read_text()) == {
        "train": "train/images",
        "val": "train/images",
        "test": "test/images",
        "names": {0: "cat/leg", 1: "dog/leg"},
    }
    assert sorted(p.name for p in (path / "train" / "labels").iterdir()) == ["a.txt", "a_.txt", "b.txt"]
