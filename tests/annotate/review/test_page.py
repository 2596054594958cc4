"""The gallery in headless Chromium, opened from a file."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.sets import encoded, sample_truth, write_sample_set
from tide_annotate.review.show import show
from tide_schema import SetWriter, open_set
from tide_schema.format.metadata import ConceptList, DatasetInfo, Provenance, Stage
from tide_schema.format.records import Annotation, Exemplar, ImageRecord, Mark
from tide_schema.images.pictures import identify

playwright = pytest.importorskip("playwright.sync_api")

PAINTED = """canvas => Array.from(
    canvas.getContext('2d').getImageData(0, 0, 224, 224).data.filter((_, at) => at % 4 == 3))"""


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if it reports an error or asks for anything outside itself."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or r.url.startswith("data:") or trouble.append(r.url))

    def go(shown):
        page.goto(shown.page.as_uri())
        return page

    yield go
    page.close()
    assert not trouble


def without_roofs_on_sketches(annotation):
    if annotation.image.key.startswith("sketch/house"):
        return Annotation(annotation.image, annotation.concepts[1:], annotation.masks[1:], annotation.confidence[1:])
    return annotation


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    return write_sample_set(tmp_path_factory.mktemp("page") / "sample", without_roofs_on_sketches)


@pytest.fixture(scope="module")
def rows(annotations):
    return [row for domain in annotations.domains for row in annotations.domain(domain)]


@pytest.fixture(scope="module")
def shown(annotations):
    return show(annotations.folder)


def keys_in_view(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.title)")


def all_keys(page):
    """Scrolls from top to bottom."""
    keys = dict.fromkeys(keys_in_view(page))
    while page.evaluate(
        """async () => {
            const before = scroller.scrollTop;
            scroller.scrollTop += scroller.clientHeight;
            await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
            return scroller.scrollTop > before;
        }"""
    ):
        keys |= dict.fromkeys(keys_in_view(page))
    return list(keys)


def ranked(rows, confidence):
    """The keys by confidence, and then those of the exemplars."""
    return [r.image.key for r in sorted(rows, key=lambda r: 2 if "000" in r.image.key else confidence(r))]


def painted(page, within):
    page.wait_for_selector(f"{within} canvas", state="attached")
    return np.reshape(page.locator(f"{within} canvas").first.evaluate(PAINTED), (224, 224)) > 0


def test_every_image_is_reached_least_confident_first_with_few_in_the_document(visit, shown, rows):
    page = visit(shown)
    assert len(keys_in_view(page)) <= 30
    expected = ranked(rows, lambda row: row.confidence.mean())
    assert page.inner_text(".score") == f"{next(r for r in rows if r.image.key == expected[0]).confidence.mean():.2f}"
    assert all_keys(page) == expected
    assert page.locator(".card").last.locator(".badge").inner_text() == "Exemplar"
    assert len(keys_in_view(page)) <= 30
    page.select_option("#order", "most")
    assert keys_in_view(page)[0] == expected[-13]
    page.select_option("#order", "key")
    assert keys_in_view(page)[:5] == sorted(expected)[:5]


def test_filters_combine_and_a_concept_sorts_by_its_own_confidence(visit, shown, rows):
    page = visit(shown)
    page.select_option("#domain", "shaded")
    page.select_option("#concept", "door")
    doors = [row for row in rows if row.image.domain == "shaded" and "door" in row.concepts]
    doors = ranked(doors, lambda row: row.confidence[row.concepts.index("door")])
    assert all_keys(page) == doors
    assert page.inner_text("#count") == "16 of 32"
    page.select_option("#label", "car")
    assert all_keys(page) == [key for key in doors if "/car/" in key]
    page.select_option("#label", "fish")
    assert page.locator("#concept option").all_inner_texts() == ["All", "head", "fin", "tail"]
    assert page.inner_text("#count") == "8 of 8"
    assert "has no “door”" in page.inner_text("#notice")
    page.fill("#search", "no such file")
    assert "“shaded” and “fish” and “no such file”" in page.inner_text("#empty")
    page.check("#exemplars")
    assert keys_in_view(page) == ["shaded/fish/000.png"]
    page.check("#images")
    page.click("#empty button")
    playwright.expect(page.locator("#count")).to_have_text("96 of 96")


def test_the_address_keeps_the_view_and_the_open_image_which_leads_to_its_neighbours_and_exemplars(visit, shown):
    page = visit(shown)
    page.select_option("#domain", "sketch")
    page.select_option("#label", "car")
    page.select_option("#order", "key")
    page.click(".card")
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("dialog h2") == "sketch/car/001.png"
    assert page.inner_text("#position") == "2 of 8"
    assert page.locator("#large .frame").bounding_box()["height"] > 600
    assert page.inner_text("#by-command code").startswith("tide-annotate mark sample --set ")
    page.click("#guides a")
    playwright.expect(page.locator("dialog h2")).to_have_text("sketch/car/000.png")
    assert page.is_checked("#exemplars")
    page.go_back()
    playwright.expect(page.locator("dialog h2")).to_have_text("sketch/car/001.png")


def test_overlays_are_the_masks_and_can_be_turned_off(visit, shown):
    page, key = visit(shown), "sketch/house/005.png"
    truth = sample_truth(key)
    page.fill("#search", key)
    assert np.array_equal(painted(page, ".card"), truth["window"] | truth["door"])
    page.select_option("#concept", "door")
    assert np.array_equal(painted(page, ".card"), truth["door"])
    page.uncheck("#overlays")
    assert page.is_visible(".card img")
    assert not page.is_visible(".card canvas")
    page.keyboard.press("o")
    assert page.is_visible(".card canvas")
    page.click(".card")
    assert page.inner_text("dialog h2") == key
    assert np.array_equal(painted(page, ".panels > :nth-child(2)"), truth["window"])


def test_not_visible_and_not_annotated_are_told_apart(visit, shown, rows):
    page = visit(shown)
    page.select_option("#state", "hidden")
    assert set(all_keys(page)) == {row.image.key for row in rows if not row.present.all()}
    page.select_option("#state", "unknown")
    assert set(all_keys(page)) == {f"sketch/house/00{index}.png" for index in range(8)}
    page.fill("#search", "003")
    (row,) = (row for row in rows if row.image.key == "sketch/house/003.png")
    values = [
        f"{'' if present else 'not visible '}{value:.2f}"
        for present, value in zip(row.present, row.confidence, strict=True)
    ]
    assert page.locator(".card .value").all_inner_texts() == ["not annotated", *values]


def test_exemplars_show_their_marks(visit, shown):
    page = visit(shown)
    page.check("#exemplars")
    assert page.inner_text("#count") == "12 of 12"
    page.select_option("#domain", "cartoon")
    page.select_option("#concept", "fin")
    assert keys_in_view(page) == ["cartoon/fish/000.png"]
    assert np.array_equal(painted(page, ".card"), sample_truth("cartoon/fish/000.png")["fin"])


def test_a_limit_keeps_the_least_confident(visit, annotations, rows, tmp_path):
    page = visit(show(annotations.folder, out=tmp_path, limit=1))
    by_falling_confidence = sorted(rows, key=lambda row: -row.confidence.mean())
    worst = {(row.image.domain, row.image.label): row.image.key for row in by_falling_confidence}
    assert set(all_keys(page)) == set(worst.values())
    assert "12 of 96 images" in page.inner_text(".note")


def test_a_set_with_no_maps_opens_on_its_exemplars(visit, sample_set, tmp_path):
    exemplar = open_set(sample_set).exemplars[0]
    exemplar = replace(exemplar, marks={"wheel": replace(exemplar.marks["wheel"], kind="box")})
    write_sample_set(tmp_path / "set", lambda _: None, dataset=DatasetInfo(name="mine"), exemplars=[exemplar])
    page = visit(show(tmp_path / "set"))
    assert np.array_equal(painted(page, ".card"), exemplar.marks["wheel"].mask)
    assert "picture not found" in page.inner_text(".place")
    assert page.locator(".value").all_inner_texts() == ["box", "not marked", "not marked"]


def test_names_stay_text(visit, tmp_path):
    label, domain, title = "<b>bold &amp; 猫", "<i>'é\"", "</title><u>{{ 7 * 7 }}"
    concepts = ("</script><u>x", "<!--<script>", "__proto__", "All", "a  b\\")
    key, prompt = f'{domain}/{label}/<u title="x">.png', "</script><b>a prompt"
    picture = encoded(Image.new("RGB", (90, 30), "teal"))
    (tmp_path / "data" / "things").mkdir(parents=True)
    (tmp_path / "data" / "things" / "0.png").write_bytes(picture)
    identity, masks = vars(identify(picture)), np.ones((5, 224, 224), bool)
    marks = {concepts[0]: Mark(masks[0], made_by="<i>me")}
    with SetWriter(
        tmp_path / "set",
        dataset=DatasetInfo(name=title),
        classes=[ConceptList(name=label, phrase=label, concepts=list(concepts), source=Stage(name="file"))],
        provenance=Provenance(tool="tests"),
        exemplars=[Exemplar(label, "generated", key, marks=marks, prompt=prompt, picture=picture, **identity)],
    ) as writer:
        record = ImageRecord(key=key, domain=domain, label=label, split=None, **identity)
        writer.add(Annotation(record, concepts, masks, np.ones(5, np.float32)))
    page = visit(show(tmp_path / "set", data=tmp_path / "data"))
    assert (page.text_content("h1"), page.title()) == (title, f"{title}: concept maps")
    assert page.text_content(".place") == f"{label} · {domain}"
    assert tuple(page.locator(".name").all_text_contents()) == concepts
    for position, concept in enumerate(concepts, 1):
        page.select_option("#label", index=1)
        page.select_option("#concept", index=position)
        assert page.locator(".name").all_text_contents() == [concept]
    assert painted(page, ".card").all()
    box = page.locator(".card canvas").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(3, rel=0.03)
    page.check("#exemplars")
    page.click(".card")
    assert page.text_content("dialog h2") == key
    assert page.text_content("#about") == f"{label} · generated · marks: <i>me · {prompt}"
    assert page.locator("b, i, u").count() == 0
