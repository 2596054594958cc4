"""The marking page in headless Chromium, against a real server."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.annotate.marking.program import ODD, PARTS, PROGRAM, centre
from tide_annotate import build
from tide_annotate.marking import sam
from tide_annotate.marking.mark import serving
from tide_schema import TideError, open_set

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=45_000)


@pytest.fixture
def page(browser):
    """Fails the test if the page throws an error or asks for anything but the server."""
    page, trouble = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.set_default_timeout(45_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or trouble.append(r.url))
    yield page
    page.close()
    assert not trouble


def settled(page):
    page.wait_for_selector("body[aria-busy=false] #easel")
    return page.inner_text("#key")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return settled(page)


def name_parts(page, *names):
    for name in names:
        page.fill("#new-part", name)
        page.keyboard.press("Enter")
        settled(page)


def on_screen(page, at):
    box = page.locator("#easel").bounding_box()
    return box["x"] + at[0] * box["width"], box["y"] + at[1] * box["height"]


def click(page, at, **how):
    page.mouse.click(*on_screen(page, at), **how)
    settled(page)


def drag(page, start, end):
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end))
    page.mouse.up()
    settled(page)


def open_picture(page, key):
    page.click("#find")
    page.fill("#search", key)
    page.keyboard.press("Enter")
    expect(page.locator("#key")).to_contain_text(key)
    settled(page)


def click_parts(page):
    key = settled(page)
    page.wait_for_selector("body[data-clickable=true]")
    for number, part in enumerate(PARTS[key.split("/")[-2]], 1):
        press(page, str(number))
        click(page, centre(key, part))
    return key


def states(page):
    return page.locator("#parts .part").evaluate_all("rows => rows.map(r => r.querySelector('.value')?.textContent)")


def build_in_page(page):
    page.click("#build")
    page.wait_for_selector("#building[open]")
    expect(page.locator("#building h2")).to_have_text(re.compile("is built|failed"))
    assert page.inner_text("#building h2") == "The set is built", page.inner_text("#building pre")
    built = open_set("things-tide")
    rows = (row for domain in built.domains for row in built.domain(domain))
    return {row.image.key[-len(f"{row.image.label}/000.png") :]: row for row in rows}


def exemplars():
    return {"/".join(e.key.split("/")[-2:]): e for e in open_set("things-tide").exemplars}


def test_two_classes_are_marked_and_built_and_a_wrong_map_is_corrected(things, page):
    with serving(things) as (address, _):
        page.goto(address)
        offered = settled(page)
        assert press(page, "Enter") != offered
        open_picture(page, "gizmo/000.png")
        name_parts(page, "cap", "base")
        click_parts(page)
        open_picture(page, "gizmo/001.png")
        expect(page.locator("#parts .suggested")).to_have_count(2)
        expect(page.locator("#strip canvas")).to_have_count(5)
        press(page, "a")

        page.select_option("#label", "widget")
        expect(page.locator("#key")).to_contain_text("widget/")
        name_parts(page, "leaf", "pot", "thorn")
        widget = "/".join(click_parts(page).split("/")[-2:])
        press(page, "3", "n")
        first = build_in_page(page)
        marked = exemplars()
        assert {key: {c: mark.made_by for c, mark in e.marks.items()} for key, e in marked.items()} == {
            "gizmo/000.png": dict.fromkeys(["cap", "base"], "user with SAM 2.1 tiny"),
            "gizmo/001.png": {"cap": "user with the matcher"},
            widget: dict.fromkeys(["leaf", "pot"], "user with SAM 2.1 tiny"),
        }
        assert marked[widget].absent == ("thorn",)
        assert np.array_equal(np.argwhere(first["gizmo/000.png"].masks[0])[[0, -1]], [[28, 28], [83, 83]])
        assert first["gizmo/003.png"].present.all()
        assert first[ODD].present.all()

        page.click("#see")
        page.fill("#search", ODD)
        page.click("#grid .card")
        page.click("text=Correct this picture")
        assert settled(page).endswith(ODD)
        press(page, "1", "n")
        assert build_in_page(page)[ODD].present.tolist() == [False, True]


def test_every_saved_mark_is_there_after_the_server_is_killed(things, page):
    command = [*PROGRAM, "mark", "things", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stderr.readline().split()[-1])
            settled(page)
            name_parts(page, "cap", "base")
            keys = [click_parts(page)]
            press(page, "Enter")
            keys += [click_parts(page), press(page, "Enter")]
            press(page, "2", "n")
        finally:
            server.kill()
    press(page, "1", "n")
    assert "does not answer" in page.inner_text("#problem")
    assert states(page)[0] != "✓ not here"

    with serving(things) as (address, _):
        for key, expected in zip(keys, (["✓ marked"] * 2, ["✓ marked"] * 2, ["✓ not here"]), strict=True):
            page.goto(f"{address}#open={key}")
            expect(page.locator("#key")).to_have_text(key)
            assert [state for state in states(page) if state and "✓" in state] == expected
    built = open_set(build("things", marks="things-marks").path)
    assert {e.key: (len(e.marks), e.absent) for e in built.exemplars} == {
        keys[0]: (2, ()),
        keys[1]: (2, ()),
        keys[2]: (0, ("base",)),
    }


def test_with_no_segmenter_points_boxes_and_the_brush_count_and_can_be_undone(things, page, monkeypatch):
    def offline(device):
        raise TideError("The Hub did not answer.")

    monkeypatch.setattr(sam, "Sam", offline)
    with serving(things) as (address, workspace):
        page.goto(address)
        key = settled(page)
        expect(page.locator("#segmenter")).to_contain_text("The Hub did not answer.")
        name_parts(page, "cap", "base", "<b>rim")
        press(page, "b")
        drag(page, (0.1, 0.5), (0.9, 0.5))
        press(page, "e")
        drag(page, (0.5, 0.3), (0.5, 0.7))
        press(page, "s", "1")
        click(page, (0.25, 0.25))
        click(page, (0.75, 0.25))
        click(page, (0.75, 0.25), button="right")
        press(page, "2")
        drag(page, (0.2, 0.6), (0.4, 0.9))
        press(page, "Delete", "n", "Control+z", "Control+z", "Control+z", "Control+Shift+z")
        assert page.locator("b").count() == 0

        # A change from elsewhere is not overwritten.
        (file,) = Path("things-marks").rglob("*.json")
        file.write_text(file.read_text() + "\n")
        press(page, "1", "n")
        assert "another tab or program" in page.inner_text("#problem")
        assert workspace.read(key)[1][0].points == [pytest.approx((0.25, 0.25), abs=0.01)]
    (marks,) = (e.marks for e in open_set(build("things", marks="things-marks").path).exemplars)
    assert {c: (mark.kind, mark.made_by) for c, mark in marks.items()} == {
        "cap": ("points", "user"),
        "base": ("box", "user"),
        "<b>rim": ("mask", "user"),
    }
    assert marks["<b>rim"].mask[112, [10, 60, 112, 160]].tolist() == [False, True, False, True]
