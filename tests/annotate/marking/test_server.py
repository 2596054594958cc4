"""The page's requests, and the files that they leave."""

import json
import math
import shutil
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from PIL import Image

from tests.annotate.doubles import save_labelme, shape
from tests.annotate.marking.program import centre, write_things
from tide_annotate import build
from tide_annotate.marking.labelme import pack, unpack
from tide_annotate.marking.mark import serving
from tide_annotate.marking.outline import Gesture, Proposal, outline, without_specks
from tide_annotate.marking.preview import Preview
from tide_annotate.transfer import presets
from tide_schema import TideError, open_set
from tide_schema.images import list_images


class Client:
    def __init__(self, address, workspace):
        self.address, self.workspace = urlsplit(address), workspace

    def send(self, path, body=None, headers={}, **query):  # noqa: B006
        connection = HTTPConnection(self.address.netloc)
        path = path if path.startswith("/") else self.address.path + path
        data = body if isinstance(body, str | None) else json.dumps(body)
        connection.request("GET" if body is None else "POST", f"{path}?{urlencode(query)}", data, headers)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def __call__(self, path, body=None, **query):
        status, answer = self.send(path, body, **query)
        assert status == 200, answer
        return answer

    def key(self, end):
        return next(key for key in self.workspace.images if key.endswith(end))

    def save(self, key, *parts):
        return self("marks", {"revision": self("marks", key=key)["revision"], "parts": parts}, key=key)

    def until(self, ready, path, **query):
        for _ in range(2400):
            if ready(answer := self(path, **query)):
                return answer
            time.sleep(0.05)
        raise AssertionError(answer)

    def maps(self, key):
        """The maps on a picture and on the strip, once they follow the newest marks."""
        self("marks", key=next(other for other in self.workspace.images if other != key))
        place = {name: self("marks", key=key)[name] for name in ("label", "domain")}
        status = self.until(lambda s: s.get("current") and s["forecast"]["opened"], "status", key=key, **place)
        return dict([*status["forecast"]["strip"], (key, status["forecast"]["opened"])])


@pytest.fixture
def serve(things):
    with ExitStack() as stack:
        yield lambda dataset=things, **options: Client(*stack.enter_context(serving(dataset, **options)))


def square(key, part):
    mask, (x, y) = np.zeros((224, 224), bool), np.multiply(centre(key, part), 224).astype(int)
    mask[y - 28 : y + 28, x - 28 : x + 28] = True
    return {"name": part, "mask": pack(mask)}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_as_built(client, key):
    shown = client.maps(key)
    built = open_set(build(**client.workspace.build_arguments()).path)
    rows = {row.image.key: row for domain in built.domains for row in built.domain(domain)}
    assert len(shown) >= 4
    assert any(mask for _, mask in shown[key])
    for key, maps in shown.items():
        assert maps == [[name, pack(mask)] for name, mask in zip(rows[key].concepts, rows[key].masks, strict=True)]


def test_the_strip_has_the_maps_of_the_next_build_for_a_class_and_then_its_family(serve):
    client = serve()
    key = client.key("gizmo/000.png")
    client("part", {"new": "Cap"}, label="gizmo")
    client.save(key, square(key, "cap"))
    assert_as_built(client, client.key("gizmo/002.png"))

    client("family", {"name": "things", "classes": ["widget"]}, label="gizmo")
    client("part", {"new": "pot"}, label="widget")
    client.save(key := client.key("widget/001.png"), square(key, "pot"))
    assert_as_built(client, client.key("widget/002.png"))
    assert [(c.family, c.concepts) for c in open_set("things-tide").classes] == [("things", ["cap", "pot"])] * 2
    client("family", {"name": "things", "classes": []}, label="gizmo")
    assert [(c["family"], c["concepts"]) for c in client("overview")["classes"]] == [(None, ["cap", "pot"])] * 2


def test_bundled_marks_give_maps_before_anything_is_marked(serve):
    build("sample", domain="sketch", out="set")
    client = serve("sample", set="set")
    assert_as_built(client, "sketch/fish/004.png")
    assert open_set("set").domains == ["sketch"]


def test_a_map_from_another_domain_s_marks_is_shown_but_not_suggested(serve, tmp_path):
    for domain in ("day", "night"):
        write_things(tmp_path / "two" / domain, count=2)
    client, place = serve(tmp_path / "two"), {"label": "gizmo", "domain": "night"}
    client("part", {"new": "cap"}, label="gizmo")
    client.save("day/gizmo/000.png", square("gizmo/000.png", "cap"))
    client("marks", key=(key := "night/gizmo/001.png"))
    forecast = client.until(lambda status: status.get("current"), "status", key=key, **place)["forecast"]
    assert (forecast["borrowed"], forecast["opened"]) == (["cap"], [])
    assert dict(forecast["strip"])[key][0][1]


def test_typical_pictures_come_first_and_then_those_that_the_build_is_least_sure_of(serve, things):
    Image.new("RGB", (320, 240), "black").save(things / "gizmo" / "004.png")
    client = serve()
    client("part", {"new": "base"}, label="gizmo")
    client.save(key := "gizmo/000.png", square(key, "base"))
    domain = client.workspace.domains[0]
    preview = Preview(client.workspace, ("gizmo",), domain, *presets.choose())
    while preview.step(None, math.inf):
        pass
    rows = [row for row in open_set(build(things, marks="things-marks").path).domain(domain) if row.concepts]
    assert preview.ranked(0)[0] != "gizmo/004.png"
    confidence = {row.image.key: row.confidence.mean() for row in rows}
    assert [confidence[key] for key in preview.ranked(3)[:6]] == pytest.approx(sorted(confidence.values()), abs=1e-3)


def test_a_library_class_opens_with_the_maps_of_its_drawings(serve, things, monkeypatch):
    monkeypatch.setattr("tide_annotate.drawings.likeness.unsuited_groups", lambda *_: set())
    (things / "gizmo").rename(things / "mug")
    client = serve()
    assert client("overview")["classes"][0]["concepts"] == ["handle", "rim", "body"]
    assert_as_built(client, client.key("mug/002.png"))


def test_no_image_of_a_test_split_is_offered_found_shown_or_marked(serve, tmp_path):
    write_things(tmp_path / "split" / "train", count=2)
    write_things(tmp_path / "split" / "test", count=5)
    client = serve(tmp_path / "split")
    held_out = next(file for file in list_images(tmp_path / "split").files if file.split == "test")
    place = {"label": "gizmo", "domain": held_out.domain}
    client("part", {"new": "cap"}, label="gizmo")
    offered = []
    for _ in range(2):
        offered.append(client.until(lambda answer: answer["key"], "next", **place)["key"])
        client.save(offered[-1], square(offered[-1], "cap"))
    assert sorted(offered) == [key for key, _ in client("find", text="gizmo")["found"]]
    assert all("train/" in key for key in [*offered, *client.maps(offered[0])])
    assert client.send("next", **place) == (404, {"error": "Every picture here is marked."})
    for path, body in (("picture", None), ("marks", None), ("marks", {"revision": "", "parts": [{"name": "cap"}]})):
        assert client.send(path, body, key=held_out.key)[0] == 404


def test_a_bad_request_gets_its_cause_and_changes_nothing(serve, things):
    client = serve()
    key = client.key("gizmo/000.png")
    for name in ("cap", "base"):
        client("part", {"new": name}, label="gizmo")
    good = {"revision": client.save(key, square(key, "cap"))["revision"], "parts": [{"name": "cap", "absent": True}]}
    before = files("things-marks")
    for status, words, path, body, more in [
        (403, "whole address", "/marks", good, {}),
        (403, "whole address", f"/{'0' * 32}/marks", good, {}),
        (403, "SSH tunnel", "marks", good, {"headers": {"Host": "localhost.example:80"}}),
        (403, "other pages", "marks", good, {"headers": {"Origin": "http://127.0.0.1:1"}}),
        (403, "other pages", "marks", good, {"headers": {"Origin": "null"}}),
        (404, "not in the dataset", "picture", None, {"key": str(things / "gizmo" / "000.png")}),
        (404, "not in the dataset", "marks", good, {"key": f"../things/{key}"}),
        (404, "not found", "static/..%2Fserver.py", None, {}),
        (404, "Build the set first", "built-gallery", None, {}),
        (404, "no class", "part", {"new": "x"}, {"label": "gadget"}),
        (409, "another tab", "marks", good | {"revision": ""}, {}),
        (400, "malformed", "marks", "{", {}),
        (400, "224 x 224", "marks", good | {"parts": [{"name": "cap", "mask": "AAAA"}]}, {}),
        (400, "points", "marks", good | {"parts": [{"name": "cap", "points": [[2, 0]]}]}, {}),
        (400, "no part 'lid'", "marks", good | {"parts": [*good["parts"], {"name": "lid"}]}, {}),
        (400, "already", "part", {"old": "cap", "new": "Base"}, {}),
        (400, "one name", "part", {"new": "a, b"}, {}),
        (400, "one name", "part", {"old": "cap", "new": " "}, {}),
    ]:
        answer = client.send(path, body, **{"key": key, "label": "gizmo"} | more)
        assert (answer[0], words in answer[1]["error"]) == (status, True), answer
    assert files("things-marks") == before
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.send("marks", good, tunnel, key=key)[0] == 200


def test_marks_made_elsewhere_keep_what_is_not_edited(serve, things):
    kept = shape("Base", [[40.5, 150], [119, 150], [119, 209.25]], group_id=7, flags={"odd": True})
    edited = shape("gizmo/cap", [[40, 30], [119, 89]], "rectangle", description="worn")
    path = save_labelme(Path("mine/a.json"), [kept, edited], "a.png", flags={"sharp": True}, camera={"iso": 100})
    shutil.copy(things / "gizmo" / "000.png", "mine/a.png")
    client = serve(out="mine")
    key = client.key("gizmo/000.png")
    base, cap = client("marks", key=key)["parts"]
    assert unpack(base["mask"])[150, 80]
    assert cap["boxes"] == [[[40 / 320, 30 / 240], [119 / 320, 89 / 240]]]

    client.save(key, square(key, "cap"))
    content = json.loads(path.read_bytes())
    assert (content["flags"], content["camera"], content["shapes"][0]) == ({"sharp": True}, {"iso": 100}, kept)
    assert [(s["shape_type"], s["description"]) for s in content["shapes"][1:]] == [("polygon", "worn")]
    assert list(Path("mine").rglob("*.json")) == [path]
    assert client("marks", key=key)["parts"][1]["mask"] == square(key, "cap")["mask"]


def test_a_part_is_renamed_with_its_marks_and_a_removed_one_can_be_brought_back(serve):
    client = serve()
    one, other = client.key("gizmo/000.png"), client.key("gizmo/001.png")
    for name in ("cap", "base"):
        client("part", {"new": name}, label="gizmo")
    client.save(one, square(one, "cap"), square(one, "base"))
    client.save(other, {"name": "cap", "absent": True})

    def said():
        built = open_set(build(**client.workspace.build_arguments()).path)
        return [(list(e.marks), e.absent) for e in sorted(built.exemplars, key=lambda e: e.key)]

    client("part", {"old": "cap", "new": "no"}, label="gizmo")
    assert said() == [(["no", "base"], ()), ([], ("no",))]
    client("part", {"old": "no"}, label="gizmo")
    assert said() == [(["base"], ())]
    client("part", {"new": "no"}, label="gizmo")
    assert said() == [(["base", "no"], ()), ([], ("no",))]


def test_a_set_keeps_its_other_marks_which_the_page_leaves_alone(serve, things):
    save_labelme(Path("old/a.json"), [shape("cap", [[40, 30], [119, 89]], "rectangle")], things / "gizmo" / "000.png")
    build(things, marks="old")
    client = serve()
    marked, key = client.key("gizmo/000.png"), client.key("gizmo/001.png")
    assert "a.json" in client.send("marks", {"revision": "", "parts": [{"name": "cap"}]}, key=marked)[1]["error"]
    assert "a.json" in client.send("part", {"old": "cap", "new": "lid"}, label="gizmo")[1]["error"]
    client.save(key, square(key, "cap"))
    assert_as_built(client, client.key("gizmo/002.png"))
    assert {exemplar.key for exemplar in open_set("things-tide").exemplars} == {marked, key}


def test_images_that_differ_only_in_their_suffix_keep_their_own_marks(serve, things):
    shutil.copy(things / "gizmo" / "001.png", things / "gizmo" / "000.jpg")
    client = serve()
    client("part", {"new": "cap"}, label="gizmo")
    client.save(client.key("gizmo/000.png"), {"name": "cap", "points": [[0.5, 0.5]]})
    client.save(client.key("gizmo/000.jpg"), {"name": "cap", "absent": True})
    assert [client("marks", key=client.key(end))["parts"][0]["absent"] for end in ("o/000.png", ".jpg")] == [0, 1]


def test_a_start_that_cannot_work_says_why(serve, things):
    with pytest.raises(TideError, match="inside the dataset"):
        serve(out=things / "marks")
    with pytest.raises(TideError, match="apart from any set"):
        serve(out="things-tide/marks")
    with pytest.raises(TideError, match="another --port"):
        serve(out="other", port=serve().address.port)


def test_clicks_add_pieces_and_take_them_away_and_the_whole_object_is_passed_over():
    columns = np.broadcast_to(np.arange(224) // 28, (224, 224))

    def propose(gestures):
        return [Proposal(columns == int(gestures[0].at[0] * 8), 0.5), Proposal(columns >= 0, 0.9)]

    def covered(base, *clicks):
        gestures = [Gesture(at=((abs(column) + 0.5) / 8, 0.5), adds=column > 0) for column in clicks]
        return set(columns[outline(propose, np.isin(columns, base), gestures)].tolist())

    assert covered([], 1, 3) == {1, 3}
    assert covered([], 1, 3, -1, -5) == {3}
    assert covered([5, 6], 1, -6) == {1, 5}
    wider = np.roll(columns == 6, 5, axis=1) | (columns == 6)
    assert not outline(propose, wider, [Gesture(at=(6.5 / 8, 0.5), adds=False)]).any()


def test_specks_and_pinholes_go_and_real_pieces_and_holes_stay():
    clean = np.zeros((224, 224), bool)
    clean[20:120, 20:120] = clean[150:170, 150:170] = True
    clean[40:60, 40:60] = False
    speckled = clean.copy()
    speckled[200:203, 10:13], speckled[90:92, 90:92] = True, False
    assert np.array_equal(without_specks(speckled), clean)
    assert not without_specks(np.zeros_like(clean)).any()
