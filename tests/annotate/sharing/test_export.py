import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from tests.schema.tiny import ROWS, write_tiny_set
from tide_annotate import export
from tide_annotate.sharing.coco import stretched_runs
from tide_schema import FormatError, TideError

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return write_tiny_set(tmp_path_factory.mktemp("export") / "pets")


def resized(mask, width, height):
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([0, 0.01, 0.5, 1]))
@example(224, 224, 0.5)
@example(4032, 3024, 0.01)
def test_runs_equal_those_of_the_resized_mask(width, height, density):
    mask = np.random.default_rng(width).random((224, 224)) < density
    assert stretched_runs(mask, width, height) == rle.encode(np.asfortranarray(resized(mask, width, height), np.uint8))


def test_pycocotools_reads_each_mask_and_state(found):
    exported = export(found, rle=True)
    assert exported.path == found.folder.with_name("pets.coco.json")
    coco = COCO(exported.path)
    assert (len(coco.imgs), len(coco.anns), len(coco.cats)) == (6, 6, 3)
    assert "6 images, 6 masks and 3 categories" in str(exported)
    states = {}
    for image in coco.imgs.values():
        maps = ROWS[image["file_name"]]
        marked = {coco.cats[a["category_id"]]["name"]: a for a in coco.imgToAnns[image["id"]]}
        assert set(marked) == {name for name, mask in maps.items() if mask.any()}
        for name, annotation in marked.items():
            mask = resized(maps[name], image["width"], image["height"])
            assert np.array_equal(coco.annToMask(annotation), mask) and annotation["area"] == mask.sum()
            left, top, right, bottom = Image.fromarray(mask).getbbox()
            assert annotation["bbox"] == [left, top, right - left, bottom - top]
            assert coco.cats[annotation["category_id"]]["supercategory"] == image["label"]
        lists = image["neg_category_ids"], image["not_annotated_category_ids"]
        states[image["file_name"]] = [[coco.cats[number]["name"] for number in ids] for ids in lists]
    assert states["photo/dog/both.png"] == states["photo/stone/a.png"] == [[], []]
    assert states["photo/dog/hidden.png"] == [["snout"], []]
    assert states["photo/dog/unknown.png"] == [[], ["snout"]]


def test_only_an_unchanged_export_is_replaced(found, tmp_path):
    out = tmp_path / "new" / "maps.json"
    export(found, out=out)
    assert export(found, out=out, domain="Sketch").images == len(COCO(out).imgs) == 1
    for content in (out.read_bytes().replace(b"snout", b"nose!"), b'{"images": []}', b""):
        out.write_bytes(content)
        with pytest.raises(TideError, match="not an unchanged export"):
            export(found, out=out)
        assert out.read_bytes() == content
    for other in (tmp_path, found.folder / "manifest.json"):
        with pytest.raises(TideError, match="not an unchanged export"):
            export(found, out=other)


def test_a_failed_export_leaves_the_earlier_one(found, tmp_path):
    folder = shutil.copytree(found.folder, tmp_path / "set")
    out = export(folder, out=tmp_path / "out" / "maps.json").path
    before = out.read_bytes()
    (folder / "domains/sketch/maps.zarr/c/0/0/0").unlink()
    with pytest.raises(FormatError, match="missing"):
        export(folder, out=out)
    assert out.read_bytes() == before and list(out.parent.iterdir()) == [out]


def test_mistakes_are_explained(found, tmp_path):
    with pytest.raises(TideError, match="formats are coco, labelme, yolo"):
        export(found, format="voc")
    with pytest.raises(TideError, match="It has: photo, sketch"):
        export(found, domain=["art"])
    with pytest.raises(TideError, match="no maps"):
        export(write_tiny_set(tmp_path, {}))
