"""`score`, on a set whose figures can be worked out on paper."""

import json

import pytest
from typer.testing import CliRunner

from tests.annotate.doubles import save_labelme, shape
from tests.schema.tiny import HIDDEN, box, exemplar, write_images, write_tiny_set
from tide_annotate import score
from tide_annotate.cli import app
from tide_schema import TideError

LEFT, RIGHT = box(0, 0, 112), box(0, 112, 112)
ROWS = {
    "photo/dog/exemplar.png": {"snout": RIGHT, "tail": RIGHT},
    "photo/dog/right.png": {"snout": LEFT, "tail": RIGHT},
    "photo/dog/half.png": {"snout": LEFT | RIGHT, "tail": HIDDEN},
    "photo/dog/blank.png": {"snout": LEFT, "tail": HIDDEN},
}
TRUTH = {"exemplar": {"snout": 0}, "right": {"snout": 0, "tail": 112}, "half": {"snout": 0, "tail": 0}, "blank": {}}
"""The left edge of each true square."""


@pytest.fixture
def found(tmp_path):
    write_images(tmp_path / "data", ROWS)
    return write_tiny_set(tmp_path / "set", ROWS, exemplars=[exemplar("photo/dog/exemplar.png", snout=LEFT)])


def size_of(found, name):
    return next((i.width, i.height) for i in found.domain("photo").images if name in i.key)


def corners(found, name, left):
    width, height = size_of(found, name)
    return [
        [x * width / 224, y * height / 224] for x, y in [(left, 0), (left + 112, 0), (left + 112, 112), (left, 112)]
    ]


def save_coco(found, categories, annotations, **more):
    images = [{"id": name, "file_name": f"data/photo/dog/{name}.png", **more.get(name, {})} for name in TRUTH]
    path = found.folder.with_name("truth.json")
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    return path


def outlines(found, names=("snout", "tail"), **more):
    annotations = [
        {"image_id": name, "category_id": part, "segmentation": [[v for xy in corners(found, name, x) for v in xy]]}
        for name, parts in TRUTH.items()
        for part, x in parts.items()
    ]
    categories = [{"id": part, "name": name} for part, name in zip(("snout", "tail"), names, strict=True)]
    return save_coco(found, categories, annotations, **more)


def test_outlines_in_either_format(found, tmp_path):
    for name, parts in TRUTH.items():
        shapes = [shape(part, corners(found, name, left)) for part, left in parts.items()]
        save_labelme(tmp_path / "labelme" / f"{name}.json", shapes, f"{name}.png")
    result = score(found, truth=outlines(found))
    assert result == score(found, truth=tmp_path / "labelme", data=tmp_path / "data")
    assert result.images == 3
    assert list(vars(result.parts["snout"]).values()) == [50, 75, None, pytest.approx(200 / 3), 100, 100]
    assert list(vars(result.parts["tail"]).values()) == [50, 50, None, 100, 50, 0]
    assert list(vars(result.overall).values()) == [50, 62.5, None, 75, 75, 50]


def test_keypoints_give_pointing(found):
    def points(name, *places):
        width, height = size_of(found, name)
        values = [value for x, y, flag in places for value in (x * width, y * height, flag)]
        return {"image_id": name, "category_id": 1, "keypoints": values}

    annotations = [
        points("right", (0.26, 0.26, 2), (0.1, 0.9, 2), (0.75, 0.25, 2)),
        points("half", (0.25, 0.25, 2), (0.5, 0.5, 1), (0, 0, 0)),
    ]
    truth = save_coco(found, [{"id": 1, "name": "animal", "keypoints": ["snout", "tail", "tail"]}], annotations)
    result = score(found, truth=truth)
    assert [figures.pointing for figures in (*result.parts.values(), result.overall)] == [50, 100, 75]
    assert result.overall.iou is None and "IoU" not in str(result)


def test_a_part_that_the_set_lacks_is_missed_and_one_that_the_truth_lacks_is_not_scored(found):
    result = score(found, truth=outlines(found, names=("Snout", "paw")))
    assert {part: (f.iou, f.recall) for part, f in result.parts.items()} == {"paw": (0, 0), "snout": (50, 100)}


def test_what_the_truth_did_not_annotate_is_not_absent(found):
    truth = outlines(found, blank={"not_annotated_category_ids": ["snout"]})
    assert score(found, truth=truth).parts["snout"].precision == 100


def test_the_command_prints_a_table_or_json(found):
    command = ["score", str(found.folder), "--truth", str(outlines(found))]
    assert CliRunner().invoke(app, command).stdout.splitlines()[3].split()[:3] == ["overall", "50.0", "62.5"]
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["parts"]["tail"]["recall"] == 50


def test_mistakes_are_explained(found, tmp_path):
    with pytest.raises(TideError, match="No such file"):
        score(found, truth=tmp_path / "missing.json")
    only = save_labelme(tmp_path / "one.json", [shape("snout", corners(found, "exemplar", 0))], "exemplar.png")
    with pytest.raises(TideError, match="--data"):
        score(found, truth=only)
    with pytest.raises(TideError, match="but its exemplars"):
        score(found, truth=only, data=tmp_path / "data")
