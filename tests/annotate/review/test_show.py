import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.sets import encoded, sample_truth, write_sample_folder, write_sample_set
from tide_annotate.review import gallery, sheets
from tide_annotate.review import show as show_module
from tide_annotate.review.drawing import overlaid
from tide_annotate.review.show import show
from tide_annotate.review.tiles import ShownExemplar, Tile, concept_colours, read_entries
from tide_schema import AnnotationSet, TideError, open_set, validate
from tide_schema.format.metadata import DatasetInfo
from tide_schema.images.pictures import identify

GREY = (176, 176, 176)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def share_of(path, rgb):
    return (np.asarray(Image.open(path)) == rgb).all(axis=2).mean()


def one_each(annotation):
    return annotation if annotation.image.key.endswith("000.png") else None


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """One image of each class and domain."""
    return write_sample_set(tmp_path_factory.mktemp("sets") / "small", one_each).folder


@pytest.fixture(scope="module")
def of_a_folder(tmp_path_factory):
    """The same, of a dataset that only --data can give."""
    folder = tmp_path_factory.mktemp("sets") / "mine"
    return write_sample_set(folder, one_each, dataset=DatasetInfo(name="mine")).folder


def test_the_review_goes_beside_the_set_and_leaves_it_alone(small, tmp_path, monkeypatch):
    home = shutil.copytree(small, tmp_path / "my set.v1")
    before = contents(home)
    monkeypatch.chdir(home)
    shown = show(".")
    assert shown.folder == tmp_path / "my set.v1-review"
    assert [path.name for path in shown.sheets] == [
        "contact-sheet.png",
        "exemplars.png",
        "domain-cartoon.png",
        "domain-shaded.png",
        "domain-sketch.png",
    ]
    assert set(shown.folder.iterdir()) == {shown.page, *shown.sheets}
    assert (shown.images, shown.exemplars) == (12, 12)
    assert shown.page.as_uri() in str(shown)
    assert contents(home) == before
    validate(home)


def test_a_hub_set_is_shown_in_the_current_folder(small, tmp_path, monkeypatch):
    monkeypatch.setattr(show_module, "open_set", lambda ref: AnnotationSet(ref, lambda name: small / name))
    monkeypatch.chdir(tmp_path)
    assert show("USER/REPO@1.0.0").page == tmp_path / "REPO-review" / "index.html"


@pytest.mark.parametrize("inside", [".", "review", "domains/review"])
def test_nothing_is_written_into_a_set(small, inside):
    before = set(small.rglob("*"))
    with pytest.raises(TideError, match="is in a set"):
        show(small, out=small / inside)
    assert set(small.rglob("*")) == before


def test_nothing_is_written_among_the_images(of_a_folder, tmp_path):
    data = write_sample_folder(tmp_path / "mine", count=1)
    with pytest.raises(TideError, match="in the dataset's folder"):
        show(of_a_folder, data=data, out=data / "review")


@pytest.mark.parametrize("name", ["index.html", "contact-sheet.png", "Domain-Sketch.PNG"])
def test_another_program_s_file_is_never_replaced(small, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(TideError, match=name):
        show(small, out=tmp_path)
    assert contents(tmp_path) == {Path(name): b"mine"}


def test_an_out_that_is_a_file_is_refused(small, tmp_path):
    (tmp_path / "review.html").write_text("mine")
    with pytest.raises(TideError, match="--out"):
        show(small, out=tmp_path / "review.html")


def test_a_second_run_replaces_only_the_review(small, tmp_path):
    first = show(small, out=tmp_path)
    shutil.copy(first.sheets[0], tmp_path / "kept.png")
    before = contents(tmp_path)
    shutil.copy(first.sheets[0], tmp_path / "domain-gone.png")
    show(small, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_failed_run_keeps_the_earlier_review(small, tmp_path, monkeypatch):
    def full(tiles):
        raise OSError(28, "No space left on device")

    show(small, out=tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(gallery, "_encode", full)
    with pytest.raises(TideError, match="No space left"):
        show(small, out=tmp_path)
    assert contents(tmp_path) == before


def test_missing_images_ask_for_data(of_a_folder, tmp_path):
    with pytest.raises(TideError, match="--data"):
        show(of_a_folder, out=tmp_path / "review")
    assert not (tmp_path / "review").exists()
    data = write_sample_folder(tmp_path / "mine", count=1)
    assert show(of_a_folder, data=data, out=tmp_path / "review").images == 12


def test_a_set_with_no_maps_shows_its_exemplars_without_the_dataset(small, tmp_path):
    marked = open_set(small).exemplars[0]
    picture = encoded(Image.new("RGB", (60, 60), (9, 9, 9)))
    generated = replace(
        marked, source="generated", key="0.png", domain=None, picture=picture, **vars(identify(picture))
    )
    write_sample_set(tmp_path / "set", lambda _: None, dataset=DatasetInfo(name="mine"), exemplars=[marked, generated])
    shown = show(tmp_path / "set")
    assert (shown.images, shown.exemplars) == (0, 2)
    (sheet,) = shown.sheets
    assert share_of(sheet, GREY) > 0.05
    assert share_of(sheet, (9, 9, 9)) > 0.05


def test_a_set_with_nothing_to_show_says_so(tmp_path):
    write_sample_set(tmp_path / "set", lambda _: None, exemplars=[])
    with pytest.raises(TideError, match="no maps and no exemplars"):
        show(tmp_path / "set")


def test_too_many_images_for_a_page_name_a_limit_that_fits(sample_set, tmp_path, monkeypatch):
    monkeypatch.setattr(show_module, "MOST_IMAGES", 30)
    with pytest.raises(TideError, match="--limit 2 "):
        show(sample_set, out=tmp_path)
    assert show(sample_set, out=tmp_path, limit=2).images == 24
    with pytest.raises(TideError, match="1 or more"):
        show(sample_set, out=tmp_path, limit=0)


def test_the_sheets_choice_ignores_confidence_and_order(sample_set):
    def chosen(entries):
        planned = sheets.plan_sheets(annotations, [], entries)
        return [[entry.key for _, row in plan for entry in row] for *_, plan in planned]

    annotations = open_set(sample_set)
    entries = read_entries(annotations)
    overview = chosen(entries)[0]
    assert len({key.rpartition("/")[0] for key in overview}) == 12
    assert len({key.rpartition("/")[2] for key in overview}) > 2
    assert chosen([replace(entry, confidence=(0.5,) * 3) for entry in reversed(entries)]) == chosen(entries)


def test_the_overview_s_images_are_not_the_exemplars(sample_set):
    annotations = open_set(sample_set)
    classes = {label.name: label for label in annotations.classes}
    marked = [ShownExemplar(exemplar, classes[exemplar.label], None, 224) for exemplar in annotations.exemplars]
    *_, overview = sheets.plan_sheets(annotations, marked, read_entries(annotations))[0]
    keys = {entry.key for _, row in overview for entry in row[sheets.EXEMPLARS_A_ROW :]}
    assert len(keys) == 24
    assert keys.isdisjoint(exemplar.key for exemplar in annotations.exemplars)


def test_many_classes_and_domains_go_on_further_pages(sample_set, monkeypatch):
    monkeypatch.setattr(sheets, "ROWS", 3)
    monkeypatch.setattr(sheets, "IMAGES_A_ROW", 2)
    annotations = open_set(sample_set)
    planned = sheets.plan_sheets(annotations, [], read_entries(annotations))
    overview = [plan for name, _, plan in planned if name.startswith("contact-sheet")]
    assert [len(plan) for plan in overview] == [3, 1, 3, 1]
    assert len({(e.domain, e.label.name) for plan in overview for _, row in plan for e in row}) == 12
    assert len({name for name, *_ in planned}) == len(planned) == 10


def test_an_overlay_is_stretched_over_a_picture_that_is_not_square():
    masks = np.stack(list(sample_truth("cartoon/house/000.png").values()))
    colours = [(200, 0, 0), (0, 200, 0), (0, 0, 200)]
    drawn = np.asarray(overlaid(Tile(lambda side: Image.new("RGB", (896, 448), "white"), masks), 448, colours))
    stretched = masks.repeat(2, axis=2)
    assert np.array_equal((drawn != 255).any(axis=2), stretched.any(axis=0))
    for position, mask in enumerate(stretched):
        edge = (drawn == colours[position]).all(axis=2)
        assert edge.any()
        assert mask[edge].all()


def test_a_concept_has_one_colour_that_no_other_concept_of_its_classes_has(sample_set):
    classes = open_set(sample_set).classes
    classes = [*classes, classes[0].model_copy(update={"concepts": ["roof", "tail", "wheel", "head"]})]
    colours = concept_colours(classes)
    assert all(len({colours[name] for name in label.concepts}) == len(label.concepts) for label in classes)
