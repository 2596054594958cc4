"""COCO as marking tools and public datasets give it, and pictures that are copies of the dataset's."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.annotate.doubles import save_labelme, shape
from tests.sets import write_sample_folder
from tide_annotate.marks.files import read_marks
from tide_annotate.marks.resolve import MarkResolver
from tide_schema.images import Finder, list_images, sample

KEY = "cartoon/car/001.png"
RING = [100, 20, 180, 20, 180, 60, 100, 60]
SQUARE = np.zeros((224, 224), bool)
SQUARE[20:60, 100:180] = True
ROBOFLOW = "001_png.rf.0a1b2c3d4e5f60718293a4b5c6d7e8f9.jpg"
OWN = sample.draw("shaded", "car", 5)[0]


@pytest.fixture
def data(tmp_path):
    return write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car", "fish"], count=2)


def save_coco(path, names=(KEY,), annotations=({"segmentation": [RING]},), categories=({"name": "wheel"},), side=224):
    """Each annotation is on every picture, unless it has an `image_id`."""
    content = {
        "images": [{"id": n, "file_name": name, "width": side, "height": side} for n, name in enumerate(names)],
        "categories": [{"id": n, **category} for n, category in enumerate(categories)],
        "annotations": [
            {"image_id": n, "category_id": 0, **annotation}
            for annotation in annotations
            for n in range(1 if "image_id" in annotation else len(names))
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def resolve(data, *paths):
    listing, problems = list_images(data), []
    exemplars = MarkResolver(listing, Finder(listing.files), {}, problems).exemplars(read_marks(paths, problems))
    return exemplars, "\n".join(problems)


def marks_of(data, *paths, key=KEY, source="dataset"):
    exemplars, problems = resolve(data, *paths)
    assert not problems
    assert [(exemplar.key, exemplar.source) for exemplar in exemplars] == [(key, source)]
    return exemplars[0].marks


@pytest.mark.parametrize("project", ["toy-parts", "fish", "wheel"])
def test_roboflow(data, tmp_path, project):
    save(Image.open(data / KEY).resize((448, 448)), tmp_path / "export/train" / ROBOFLOW)
    categories = [{"name": project, "supercategory": "none"}, {"name": "wheel", "supercategory": project}]
    wheel = {"category_id": 1, "segmentation": [[2 * value for value in RING]]}
    file = save_coco(tmp_path / "export/train/_annotations.coco.json", [ROBOFLOW], [wheel], categories, 448)
    save_coco(tmp_path / "export/valid/_annotations.coco.json", [], [], categories)
    for path in (file, tmp_path / "export"):
        assert np.array_equal(marks_of(data, path)["wheel"].mask, SQUARE)


def test_a_stretched_copy_marks_the_original(data, tmp_path):
    OWN.resize((448, 224)).save(data / "sketch/car/wide.png")
    save(OWN, tmp_path / "export/square.jpg")
    marks = marks_of(data, save_coco(tmp_path / "export/a.json", ["square.jpg"]), key="sketch/car/wide.png")
    assert np.array_equal(marks["wheel"].mask, SQUARE)


def test_roboflows_augmented_copy_is_not_the_users_own(data, tmp_path, caplog):
    flipped = ROBOFLOW.replace("0a", "ff")
    save(Image.open(data / KEY), tmp_path / "car" / ROBOFLOW)
    save(ImageOps.flip(Image.open(data / KEY)), tmp_path / "car" / flipped)
    assert marks_of(data, save_coco(tmp_path / "car/a.json", [ROBOFLOW, flipped]))
    assert flipped in caplog.text and "augmentation" in caplog.text


@pytest.mark.parametrize(
    ("file", "name", "picture"),
    [
        ("annotations/instances_default.json", "car/own.png", "images/default/car/own.png"),
        ("annotations/person_keypoints_my_set.json", "car/own.png", "images/my_set/car/own.png"),
        ("annotations/instances_default.json", "car/own.png", "images/car/own.png"),
        ("annotations/instances_train2017.json", "own.png", "train2017/own.png"),
        ("result.json", r"..\..\label-studio\media\upload\4\cb0618f6-own.png", "images/cb0618f6-own.png"),
        ("result.json", r"images\1/cb0618f6-own.png", "images/cb0618f6-own.png"),
    ],
)
def test_an_exports_own_pictures_are_found(data, tmp_path, file, name, picture):
    save(OWN, tmp_path / "export" / picture)
    path = save_coco(tmp_path / "export" / file, [name], categories=[{"name": "car/wheel"}])
    for given in (path, tmp_path / "export"):
        assert list(marks_of(data, given, key=f"car/{picture.split('/')[-1]}", source="own")) == ["wheel"]


@pytest.mark.parametrize(
    "name",
    [
        "/data/upload/4/cb0618f6-my_car.png",
        "images/cb0618f6__my car.png",
        "/data/local-files/?d=sketch%5Ccar%5Cmy%20car.png",
        ROBOFLOW.replace("001", "my-car"),
    ],
)
def test_a_tools_name_for_a_picture_finds_it_in_the_dataset(data, tmp_path, name):
    OWN.save(data / "sketch/car/my car.png")
    assert marks_of(data, save_coco(tmp_path / "result.json", [name]), key="sketch/car/my car.png")


@pytest.mark.parametrize(("name", "visible"), [("car", 2), ("vehicle", 2), ("default", 1)])
def test_keypoints_are_concepts(data, tmp_path, name, visible):
    category = {"name": name, "keypoints": ["wheel", "wheel", "lamp", "door", "mirror"]}
    points = [40, 160, visible, 180, 160, visible, 200, 120, visible, 0, 0, 0, 90, 90, visible - 1]
    whole = {"bbox": [10, 10, 200, 200], "segmentation": [RING]}
    annotations = [{"keypoints": points, **whole}, {"keypoints": [0] * 15, **whole}]
    marks = marks_of(data, save_coco(tmp_path / "a.json", annotations=annotations, categories=[category]))
    assert {name: mark.kind for name, mark in marks.items()} == {"wheel": "points", "lamp": "points"}
    assert marks["wheel"].mask[160, [40, 110, 180]].tolist() == [True, False, True]
    assert np.argwhere(marks["lamp"].mask).mean(0) == pytest.approx([120, 200], abs=1)


def test_real_keypoints(shared_data):
    exemplars, problems = resolve(shared_data / "birds/images", shared_data / "birds/three.json")
    assert not problems and len({exemplar.label for exemplar in exemplars}) == 3
    assert all(set(exemplar.marks) == {"beak", "crown", "breast", "wing", "tail", "leg"} for exemplar in exemplars)


def test_a_rotated_box_turns_clockwise_about_its_centre(data, tmp_path):
    box = {"segmentation": [], "bbox": [50, 95, 100, 10], "attributes": {"occluded": False, "rotation": 45.0}}
    mark = marks_of(data, save_coco(tmp_path / "a.json", annotations=[box]))["wheel"]
    assert mark.kind == "box" and mark.mask.sum() == pytest.approx(1000, rel=0.1)
    assert mark.mask[130, 130] and mark.mask[70, 70] and not mark.mask[70, 130]


@pytest.mark.parametrize(
    "empty",
    [
        {"segmentation": [], "bbox": [0, 0, 0, 0]},
        {"bbox": [5, 5, 0, 90]},
        {"segmentation": [[]], "bbox": []},
        {"segmentation": [[5, 5]], "bbox": [5, 5, 1, 1]},
        {"segmentation": [RING, [5, 5]]},
        {"segmentation": [[5, 5, 9, 9, 50, 50]]},
        {"segmentation": {"size": [224, 224], "counts": [224 * 224]}},
        {"segmentation": {"size": [224, 224], "counts": []}},
        {"bbox": [500, 500, 5, 5]},
        {},
    ],
)
def test_a_coco_shape_with_no_area_is_skipped_and_named(data, tmp_path, caplog, empty):
    mark = marks_of(data, save_coco(tmp_path / "a.json", annotations=[{"segmentation": [RING]}, empty]))["wheel"]
    assert mark.kind == "mask" and np.array_equal(mark.mask, SQUARE)
    assert "a.json" in caplog.text and "'wheel'" in caplog.text and KEY in caplog.text


@pytest.mark.parametrize(
    ("points", "kind"),
    [
        ([], "polygon"),
        ([[5, 5]], "polygon"),
        ([[5, 5], [50, 50]], "polygon"),
        ([[5, 5], [5, 50]], "rectangle"),
        ([[5, 5]], "rectangle"),
        ([[5, 5], [5, 5]], "circle"),
    ],
)
def test_a_labelme_shape_with_no_area_is_skipped_and_named(data, tmp_path, caplog, points, kind):
    shapes = [shape("wheel", np.reshape(RING, (4, 2)).tolist()), shape("wheel", points, kind)]
    mark = marks_of(data, save_labelme(tmp_path / "a.json", shapes, KEY))["wheel"]
    assert mark.kind == "mask" and np.array_equal(mark.mask, SQUARE) and "shape 2" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"), [("a.txt", b"0 0.5 0.5 0.1 0.1\n"), ("a.png", b"\x89PNG\r\n\x1a\n\0"), ("a.json", b"[]")]
)
def test_other_formats_are_told_what_is_read(data, tmp_path, name, content):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / name).write_bytes(content)
    for path in (tmp_path / "labels", tmp_path / "labels" / name):
        assert all(word in resolve(data, path)[1] for word in ("COCO", "LabelMe", "SVG", "YOLO"))


def test_a_whole_datasets_file_gives_what_serves(data, tmp_path, caplog):
    names = [KEY, "cartoon/car/777.png", "cartoon/boat/001.png", "photo/car/001.png", "boat/b.png", "test/car/t.png"]
    save(OWN, tmp_path / "boat/b.png")
    save(ImageOps.flip(OWN), tmp_path / "test/car/t.png")
    categories = [{"name": n, "supercategory": c} for n, c in [("wheel", "car"), ("mast", "boat"), ("fin", "fish")]]
    pairs = [(0, 0), (0, 1), (0, 2), (1, 0), (2, 1), (3, 0), (4, 1), (5, 0)]
    annotations = [{"image_id": i, "category_id": c, "bbox": [100, 20 + 10 * i, 80, 40]} for i, c in pairs]
    marks = marks_of(data, save_coco(tmp_path / "all.json", names, annotations, categories))
    assert list(marks) == ["wheel"] and np.array_equal(marks["wheel"].mask, SQUARE)
    assert all(name in caplog.text for name in names)


def test_two_pictures_of_one_name_are_not_merged(data, tmp_path):
    file = save_coco(tmp_path / "a.json", ["day/car/001.png", "night/car/001.png"])
    assert "could both be" in resolve(data / "cartoon", file)[1]


def test_a_file_of_which_nothing_serves_is_refused(data, tmp_path):
    assert "no such image" in resolve(data, save_coco(tmp_path / "a.json", ["other.png"]))[1]


def test_very_many_annotations(data, tmp_path):
    file = save_coco(tmp_path / "a.json", [KEY, *(f"{n}.png" for n in range(1000))], [{"bbox": [100, 20, 80, 40]}] * 51)
    assert np.array_equal(marks_of(data, file)["wheel"].mask, SQUARE)


def test_marks_are_kept_small(data, tmp_path):
    categories = [{"name": f"part {n}"} for n in range(200)]
    annotations = [{"category_id": n, "segmentation": [RING]} for n in range(200)]
    file = save_coco(tmp_path / "a.json", annotations=annotations, categories=categories)
    tracemalloc.start()
    marks = marks_of(data, file)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(marks) == 200 and used < 200 * SQUARE.nbytes / 3


@pytest.mark.parametrize("key", [KEY, "sketch/car/000.png"])
def test_a_renamed_copy_gets_its_originals_domain(data, tmp_path, key):
    shutil.copy(data / "sketch/car/001.png", data / "sketch/car/mine.png")
    save(Image.open(data / key).resize((150, 150)), tmp_path / "car/mine.jpg")
    file = save_labelme(tmp_path / "car/mine.json", [shape("wheel", [[9, 9]], "point")], "mine.jpg")
    (exemplar,), _ = resolve(data, file)
    assert (exemplar.source, exemplar.key, exemplar.domain) == ("dataset", key, key.split("/")[0])


def test_a_labelme_file_in_another_encoding(data, tmp_path):
    content = {"shapes": [shape("车轮", [[9, 9]], "point")], "imagePath": KEY}
    (tmp_path / "a.json").write_bytes(json.dumps(content, ensure_ascii=False).encode("gbk"))
    assert "save it as UTF-8" in resolve(data, tmp_path / "a.json")[1]
