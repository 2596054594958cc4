"""Concept files and marks, as people save them."""

import base64
import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as rle

from tests.annotate.doubles import save_labelme, shape
from tests.sets import encoded, write_sample_folder
from tide_annotate.building.inputs import gather_inputs
from tide_annotate.vocabulary import files
from tide_schema import TideError
from tide_schema.images import sample
from tide_schema.images.sources import list_images

KEY = "cartoon/car/001.png"
SQUARE = np.zeros((224, 224), bool)
SQUARE[20:60, 100:180] = True
CORNERS = [[100, 20], [180, 20], [180, 60], [100, 60]]


@pytest.fixture
def data(tmp_path):
    return write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car", "fish"], count=2)


def gather(data, *marks, concepts=None):
    if concepts is not None:
        (data.parent / "concepts.yaml").write_bytes(concepts if isinstance(concepts, bytes) else concepts.encode())
    return gather_inputs(list_images(data), concepts and data.parent / "concepts.yaml", marks, None)


def coco(data, name=KEY, category=("wheel", "car"), size=(224, 224), **annotation):
    content = {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 0, **dict(zip(("name", "supercategory"), category, strict=False))}],
        "annotations": [{"image_id": 1, "category_id": 0, **(annotation or {"bbox": [100, 20, 80, 40]})}],
    }
    (data.parent / "marks.json").write_text(json.dumps(content))
    return data.parent / "marks.json"


def only_mark(inputs, key=KEY, source="dataset"):
    (exemplar,) = inputs.exemplars
    assert (exemplar.key, exemplar.source, list(exemplar.marks)) == (key, source, ["wheel"])
    return exemplar.marks["wheel"]


RUNS = rle.encode(np.asfortranarray(SQUARE.astype(np.uint8)))
COUNTS = np.diff([0, *np.flatnonzero(np.diff(SQUARE.T.ravel())) + 1, SQUARE.size]).tolist()


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        ({"segmentation": [np.ravel(CORNERS).tolist()], "bbox": [0, 0, 1, 1]}, "mask"),
        ({"segmentation": {"size": [224, 224], "counts": COUNTS}}, "mask"),
        ({"segmentation": {"size": [224, 224], "counts": RUNS["counts"].decode()}}, "mask"),
        ({"segmentation": [], "bbox": [100, 20, 80, 40]}, "box"),
    ],
)
def test_coco_forms(data, annotation, kind):
    mark = only_mark(gather(data, coco(data, **annotation)))
    assert mark.kind == kind and np.array_equal(mark.mask, SQUARE)


@pytest.mark.parametrize(
    "category", [("wheel",), ("wheel", ""), ("wheel", "none"), ("wheel", "parts"), (" Wheel ", "CAR")]
)
@pytest.mark.parametrize("name", [KEY, r"C:\Users\me\Cartoon\Car\001.PNG"])
def test_coco_names(data, category, name):
    assert np.array_equal(only_mark(gather(data, coco(data, name, category))).mask, SQUARE)


def test_marks_made_on_a_larger_copy_are_scaled(data):
    assert np.array_equal(only_mark(gather(data, coco(data, size=(448, 448), bbox=[200, 40, 160, 80]))).mask, SQUARE)


@pytest.mark.parametrize(
    ("drawn", "kind", "area"),
    [
        (shape("wheel", CORNERS), "mask", 3200),
        (shape("wheel", [[180, 60], [100, 20]], "rectangle"), "box", 3200),
        (shape("wheel", [[140, 40], [140, 60]], "circle"), "mask", 1257),
        (shape("wheel", [[140, 40]], "point"), "points", 30),
        (shape("wheel", [[120, 40], [160, 40]], "line"), "points", 280),
        (shape("wheel", [[140.1, 40.1], [140.4, 40.1], [140.4, 40.4]]), "mask", 1),
        (
            shape(
                "wheel",
                [[100, 20], [179, 59]],
                "mask",
                mask=base64.b64encode(encoded(Image.new("L", (80, 40), 1))).decode(),
            ),
            "mask",
            3200,
        ),
    ],
)
def test_labelme_shapes(data, drawn, kind, area):
    mark = only_mark(gather(data, save_labelme(data.parent / "m.json", [drawn], KEY)))
    assert mark.kind == kind and mark.mask.sum() == pytest.approx(area, rel=0.15)
    assert np.argwhere(mark.mask).mean(0) == pytest.approx([40, 140], abs=1)


def test_labelme_pictures_are_found_however_they_were_saved(data, tmp_path):
    embedded = base64.b64encode(encoded(Image.open(data / KEY), "JPEG")).decode()
    shutil.copy(data / KEY, tmp_path / "renamed.png")
    for image, more in [
        (r"..\data\cartoon\car\001.png", {}),
        ("../renamed.png", {}),
        (r"D:\gone\001.png", {"imageData": embedded}),
    ]:
        path = save_labelme(tmp_path / "marks" / "m.json", [shape("wheel", CORNERS)], image, **more)
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n")
        assert np.array_equal(only_mark(gather(data, path.parent)).mask, SQUARE)


@pytest.mark.parametrize(
    ("folder", "label", "concepts"),
    [("Car", "wheel", None), ("x", "car/wheel", None), ("x", "wheel", "car: [wheel]\nfish: [fin]")],
)
def test_the_class_of_an_own_picture(data, tmp_path, folder, label, concepts):
    path = save_labelme(tmp_path / folder / "mine.json", [shape(label, CORNERS)], "mine.png")
    sample.draw("shaded", "car", 5)[0].save(path.with_suffix(".png"))
    assert only_mark(gather(data, path, concepts=concepts), "car/mine.png", "own").mask.any()


def test_marks_follow_the_upright_image(data):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (224, 448)).save(data / "cartoon/car/turned.jpg", exif=exif)
    marks = coco(data, "turned.jpg", size=(448, 224), bbox=[200, 20, 160, 40])
    assert np.array_equal(only_mark(gather(data, marks), "cartoon/car/turned.jpg").mask, SQUARE)
    with pytest.raises(TideError, match="EXIF"):
        gather(data, coco(data, "turned.jpg", size=(224, 448)))


@pytest.mark.parametrize(
    "text",
    [
        b"car: [no, '007', Wing Mirror]\n",
        b"\xef\xbb\xbfCar:\r\n  - no\r\n  - 007\r\n  - wing  mirror\r\n  - Wing_Mirror\r\n",
        b"car: no, 007, wing mirror\nfish:\n",
        b"car: no; 007; wing mirror",
        "car: [no\uff0c007\u3001wing mirror]".encode(),
        "CAR : {Concepts: [NO, 007, wing mirror]}".encode("utf-16"),
    ],
)
def test_concept_files(data, text):
    assert gather(data, concepts=text).lists["car"].concepts == ["no", "007", "wing mirror"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("car: [a]\nCar: [b]", "line 2: the class 'car' is listed twice"),
        ("car: [a", "concepts.yaml"),
        ("car: [车轮]".encode("gbk"), "save it as UTF-8"),
        ("car: [rétroviseur]".encode("cp1252"), "save it as UTF-8"),
        ("car:\n\t- wheel", "line 2: .*plain spaces"),
        ("- car", "not a mapping"),
        ("car: {parts: [a]}", "needs `concepts`"),
        ("car: [[a]]", "where a name should"),
        ("#" * files.MAX_BYTES + "\n", "limit"),
        (f"car: {list(range(65))}", "limit of 64"),
    ],
    ids=range(10),
)
def test_faulty_concept_files(data, text, cause):
    with pytest.raises(TideError, match=cause):
        gather(data, concepts=text)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "001.png"}, "could be cartoon/car/001.png or sketch/car/001.png"),
        ({"category": ("wheel", "fish")}, "marked as 'fish', but the image is in the class 'car'"),
        ({"bbox": [500, 500, 5, 5]}, "outside the picture"),
        ({"bbox": [0, 0, float("nan"), 5]}, "finite"),
        ({"segmentation": {"size": [224, 224], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [224, 224], "counts": RUNS["counts"].decode()[:-4]}}, "RLE"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": "01"}}, "limit"),
        ({"segmentation": [[1, 1, 9, None, 9, 9]]}, "segmentation.0.3: Input should be a valid number"),
        ({"area": 1}, "holds no marks"),
        ({"bbox": [0.4, 0.1, 0.3, 0.2]}, "fractions"),
        ({"bbox": [100, 20, 80, 40, 0.5]}, "attributes.rotation"),
    ],
)
def test_faulty_marks(data, options, cause):
    with pytest.raises(TideError, match=cause):
        gather(data, coco(data, **options))


def test_all_problems_come_together_with_the_nearest_names(data, tmp_path):
    save_labelme(tmp_path / "marks" / "a.json", [shape("weel", CORNERS)], KEY)
    save_labelme(tmp_path / "marks" / "b.json", [shape("wheel", CORNERS)], "cartoon/car/0011.png")
    (tmp_path / "marks" / "c.json").write_text("{")
    with pytest.raises(TideError) as raised:
        marks = tmp_path / "marks", coco(data, category=("weel", "car")), tmp_path / "gone.json"
        gather(data, *marks, concepts="car: [wheel, door]\nfsh: [fin]")
    for cause in [
        "no class 'fsh' (nearest: 'fish')",
        "no concept 'weel' (nearest: 'wheel')",
        f"(nearest: '{KEY}')",
        "c.json: not JSON",
        "marks.json: the class 'car' has no concept 'weel'",
        "gone.json: No such file",
    ]:
        assert cause in str(raised.value)
