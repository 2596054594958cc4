import pytest

from tests.hub import hub_fixture  # noqa: F401
from tests.schema.tiny import CONCEPTS, HIDDEN, ROWS, SNOUT, TAIL, box, exemplar, write_tiny_set
from tide_annotate import diff
from tide_schema.format.metadata import Provenance


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return write_tiny_set(tmp_path_factory.mktemp("old"))


def test_a_rebuild_is_the_same(old, tmp_path):
    found = diff(old, write_tiny_set(tmp_path))
    assert found.same and str(found).endswith("have the same content.")


def test_maps_are_compared_by_state_and_overlap(old, tmp_path):
    rows = ROWS | {
        "photo/cat/a.png": {},
        "photo/dog/both.png": {"snout": box(10, 40, 40), "tail": HIDDEN},
        "photo/dog/unknown.png": {"snout": HIDDEN, "tail": TAIL},
        "sketch/dog/a.png": {"snout": SNOUT, "tail": TAIL},
    }
    found = diff(old, write_tiny_set(tmp_path, rows))
    assert not (found.concepts or found.exemplars or found.images or found.settings)
    snout, tail = found.maps["photo", "dog", "snout"], found.maps["photo", "dog", "tail"]
    assert (snout.compared, snout.changed, snout.added, snout.appeared) == (2, 1, 1, 0)
    assert snout.iou == pytest.approx((1 / 3 + 1) / 2)
    assert (tail.compared, tail.vanished, tail.furthest) == (3, 1, (0, "photo/dog/both.png"))
    assert found.maps["photo", "cat", "ear"].removed == found.maps["sketch", "dog", "tail"].appeared == 1
    assert next(iter(found.maps)) == ("sketch", "dog", "tail") and len(found.maps) == 4
    assert "Maps: 3 of the 7 in both changed, mean IoU 0.619" in str(found)


def test_concepts_exemplars_images_and_settings(old, tmp_path):
    moves = {"photo/dog/renamed.png": "photo/dog/hidden.png", "photo/dog/stone.png": "photo/stone/a.png"}
    rows = {
        "art/dog/a.png": {},
        "photo/dog/both.png": {"tail": TAIL, "snout": SNOUT},
        "photo/dog/renamed.png": {"tail": TAIL, "snout": HIDDEN},
        "photo/dog/stone.png": {},
        "photo/dog/unknown.png": {"tail": TAIL},
        "photo/cat/a.png": {},
    }
    new = write_tiny_set(
        tmp_path,
        rows,
        {"bird": ["beak"], "cat": ["paw\x1b[2J"], "dog": ["tail", "snout"]},
        pictures=moves | {"photo/dog/unknown.png": "retouched"},
        exemplars=[exemplar("photo/dog/both.png", tail=TAIL, snout=TAIL), exemplar("art/dog/a.png", tail=TAIL)],
        provenance=Provenance(tool="tests", quality="fast"),
    )
    found = diff(old, new)
    assert found.settings == ["quality: None -> 'fast'"]
    assert [line.partition(" (list")[0] for line in found.concepts] == [
        "'bird': class added, with ['beak']",
        r"'cat': added 'paw\x1b[2J', removed 'ear'",
        "'dog': reordered",
        "'stone': class removed, with []",
    ]
    assert f"{old.classes[1].content_id[:12]} -> {new.classes[2].content_id[:12]}" in str(found)
    assert found.exemplars == [
        "'dog/mine.png': removed, with ['tail']",
        "'art/dog/a.png': added, with ['tail']",
        "'photo/dog/both.png': added 'tail', redrew 'snout'",
    ]
    assert found.images == {
        "added": ["art/dog/a.png"],
        "renamed": ["photo/dog/renamed.png"],
        "relabelled": ["photo/dog/stone.png"],
        "changed": ["photo/dog/unknown.png"],
        "removed": ["sketch/dog/a.png"],
    }
    assert list(found.maps) == [("photo", "cat", "ear")] and found.iou == 1


def test_an_unchanged_domain_is_not_downloaded(hub, old, tmp_path):
    hub.seed("user/pets", old.folder, tag="1.0.0")
    found = diff("user/pets@1.0.0", write_tiny_set(tmp_path, ROWS | {"sketch/dog/a.png": {"snout": TAIL}}, CONCEPTS))
    assert found.compared == 7 and found.maps["sketch", "dog", "snout"].iou == 0
    assert not any("photo" in path for path in hub.downloads)
