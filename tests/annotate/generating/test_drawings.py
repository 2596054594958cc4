"""Builds from SVG drawings: the library's, the user's and a language model's, with the real DINOv2."""

import logging
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from tests.annotate.doubles import rows, save_labelme, shape
from tests.schema.hub_datasets import stand_in
from tide_annotate import build, bundled, draw, validate
from tide_annotate.bundled import library_class, library_classes
from tide_annotate.cli import app
from tide_annotate.drawings.asking import read_answer
from tide_annotate.drawings.likeness import PROTOTYPES, Prototypes
from tide_annotate.drawings.render import render
from tide_annotate.drawings.svg import parse_svg
from tide_schema import TideError, open_set
from tide_schema.images import BENCHMARKS

ANSWERS = Path(__file__).parents[3] / "benchmarks" / "drawings"
LAMP = ["shade", "column", "base"]


def answer(folder):
    """A language model's real answer to the prompt."""
    return "Here they are.\n" + "\n".join(f"```svg\n{path.read_text()}```" for path in sorted(folder.glob("*.svg")))


def folder(root, **classes):
    """A dataset with two pictures a class, which are drawings from the given folders."""
    for label, source in classes.items():
        (root / label).mkdir(parents=True)
        for path in sorted(source.glob("*.svg"))[:2]:
            (root / label / f"{path.stem}.png").write_bytes(render(path.read_bytes()).picture)
    return root


def concepts(built):
    return {entry.name: entry.concepts for entry in open_set(built).classes}


@pytest.fixture
def job(tmp_path, colour_features):
    data = folder(tmp_path / "data", Automobiles=ANSWERS / "car", mouse=bundled.FOLDER / "drawings" / "rabbit")
    return {"dataset": data, "out": tmp_path / "set"}


@pytest.fixture
def lamps(tmp_path, chat):
    chat.reply, chat.draw = lambda phrase: LAMP, lambda phrase: answer(ANSWERS / "lamp")
    return {"dataset": folder(tmp_path / "data", light=ANSWERS / "lamp"), "out": tmp_path / "set"}


def test_the_library_draws_every_part_of_every_benchmarks_classes_twice():
    known = {label: library_class(label) for benchmark in BENCHMARKS.values() for label in benchmark.classes}
    assert known["bike"] is known["bicycle"] and None not in known.values()
    assert {entry.name for entry in known.values()} == {path.name for path in (bundled.FOLDER / "drawings").iterdir()}
    for entry in known.values():
        drawings = [parse_svg(path.read_bytes()) for path in entry.drawings]
        parts = [part for drawing in drawings for part in {part for part, _ in drawing.layers} if part]
        assert len(drawings) >= 3 and {drawing.made_by for drawing in drawings} == {"model-drawn"}, entry.name
        assert set(parts) == set(entry.concepts) and min(map(parts.count, parts)) >= 2, entry.name


def test_the_librarys_prototypes_are_those_of_its_drawings():
    stored, prototypes = load_file(PROTOTYPES), Prototypes(torch.device("cpu"))
    assert stored.keys() == {entry.name for entry in library_classes()}
    for entry in library_classes()[::40]:
        assert prototypes.of_library(entry) @ stored[entry.name].float() > 0.98


@pytest.mark.parametrize(
    ("name", "known"),
    [("Laptop Computer", "laptop"), ("dogs", "dog"), ("buses", "bus"), ("sofas", "couch"), ("candle", "candles"),
     ("strawberries", "strawberry"), ("back_pack", "backpack"), ("glass", None), ("hot dog", None)],
)  # fmt: skip
def test_names_and_synonyms(name, known):
    assert getattr(library_class(name), "name", None) == known


def test_a_folder_gets_the_library_where_its_images_look_like_it(job):
    built = build(**job)
    validate(built)
    assert concepts(built) == {"automobiles": library_class("car").concepts, "mouse": []}
    assert {(e.label, e.source, e.domain) for e in open_set(built).exemplars} == {("automobiles", "generated", None)}
    assert {mark.made_by for e in open_set(built).exemplars for mark in e.marks.values()} == {"model-drawn"}
    assert all(words in str(built) for words in ("'computer mouse'", "--print-prompt", "OPENAI_API_KEY", "suggest"))
    assert build(**job).computed == 0

    shutil.rmtree(job["dataset"] / "Automobiles")
    with pytest.raises(TideError, match=r"(?s)No class.*do not look like.*--print-prompt"):
        build(job["dataset"], out=job["out"].with_name("mice"))


def test_each_domain_is_judged_by_its_own_images(tmp_path, colour_features):
    folder(tmp_path / "data" / "road", car=ANSWERS / "car")
    folder(tmp_path / "data" / "farm", car=bundled.FOLDER / "drawings" / "rabbit")
    found = rows(build(tmp_path / "data", out=tmp_path / "set"))
    assert (len(found["road/car/1.png"][0]), found["farm/car/1.png"][0]) == (4, ())


def test_a_mark_corrects_the_librarys_class_and_other_names_replace_it(job, tmp_path):
    corners = [[0, 0], [50, 0], [50, 50]]
    built = build(**job, marks=save_labelme(tmp_path / "m.json", [shape("Wheels", corners)], "automobiles/1.png"))
    assert len(concepts(built)["automobiles"]) == 4 and len(open_set(built).exemplars) == 5
    built = build(**job, marks=save_labelme(tmp_path / "m.json", [shape("bonnet", corners)], "automobiles/1.png"))
    assert concepts(built)["automobiles"] == ["bonnet"] and len(open_set(built).exemplars) == 1


@pytest.mark.parametrize("shapes", [[], [shape("windows", [[0, 0], [50, 0], [50, 50]])]], ids=["alone", "with a mark"])
def test_a_part_of_the_librarys_can_be_absent_though_no_mark_outlines_it(shapes, job, tmp_path):
    built = build(
        **job, marks=save_labelme(tmp_path / "m.json", shapes, "automobiles/1.png", flags={"no wheels": True})
    )
    assert [e.absent for e in open_set(built).exemplars if e.source == "dataset"] == [("wheels",)]


def test_a_class_that_is_not_the_librarys_after_all_keeps_no_word_of_its_parts(job, tmp_path):
    buttons, wheel = library_class("mouse").concepts[:2]
    outlined = [shape(buttons, [[0, 0], [50, 0], [50, 50]])]
    built = build(**job, marks=save_labelme(tmp_path / "m.json", outlined, "mouse/1.png", flags={f"no {wheel}": True}))
    validate(built)
    assert [(list(e.marks), e.absent) for e in open_set(built).exemplars if e.label == "mouse"] == [([buttons], ())]


def test_a_concept_file_takes_the_librarys_drawings_of_the_parts_that_it_names(job, tmp_path):
    (tmp_path / "c.yaml").write_text("automobiles: [door, window, wheel, windows, aerial]")
    built = build(**job, concepts=tmp_path / "c.yaml")
    assert rows(built)["automobiles/1.png"][0] == ("door", "wheel", "windows")
    assert "automobiles: window, aerial" in str(built)


@pytest.mark.parametrize(
    ("name", "place"),
    [("officehome", "Art/Bike"), ("vlcs", "PASCAL/train/4"), ("domainnet", "real/drums"), ("pacs", "photo/person")],
)
def test_a_benchmark_builds_from_the_library(name, place, tmp_path, colour_features):
    (tmp_path / name / place).mkdir(parents=True)
    (tmp_path / name / place / "1.png").write_bytes(stand_in(0))
    built = build(name, data=tmp_path / name, out=tmp_path / "set", generator="svg" if name == "pacs" else None)
    assert built.maps == len(open_set(built).classes[0].concepts) > 2
    assert [(s.name, s.made_by) for s in open_set(built).manifest.provenance.exemplars] == [("library", "model-drawn")]


def test_edited_drawings_replace_the_librarys_and_are_not_checked(job, tmp_path):
    drawn = draw(job["dataset"], out=tmp_path / "drawings")
    for path in drawn.files["mouse"][1:]:
        path.unlink()
    edited = drawn.files["mouse"][0]
    edited.write_text(edited.read_text().replace("buttons", "ears").replace(' data-made-by="model-drawn"', ""))
    assert draw(job["dataset"], out=drawn.path).kept == ["automobiles", "mouse"] and "ears" in edited.read_text()
    built = build(**job, marks=drawn.path)
    (mouse,) = (e for e in open_set(built).exemplars if e.label == "mouse")
    assert (mouse.source, mouse.marks["ears"].made_by, len(open_set(built).exemplars)) == ("generated", "user", 5)
    assert mouse.picture.startswith(b"\x89PNG")


def test_all_faults_in_the_users_drawings_are_named_at_once(job, tmp_path):
    (tmp_path / "c.yaml").write_text("mouse: [shade, base]")
    shutil.copytree(ANSWERS / "lamp", tmp_path / "mouse")
    (tmp_path / "mouse" / "cut.svg").write_text("<svg>")
    with pytest.raises(TideError, match=r"(?s)1.svg: the class 'mouse' has no concept 'column'.*cut.svg: it is not"):
        build(**job, concepts=tmp_path / "c.yaml", marks=tmp_path / "mouse")
    with pytest.raises(TideError, match="no class 'lamp'"):
        build(**job, marks=ANSWERS / "lamp")


def test_the_language_model_names_and_draws_another_class_once(lamps, chat, caplog, tmp_path, monkeypatch):
    caplog.set_level(logging.INFO)
    built = build(**lamps, quality="fast")
    assert built.visible == built.maps == 6 and "for the drawings of 1 classes. That takes 1 requests" in caplog.text
    found = open_set(built)
    assert [(s.made_by, s.model) for s in found.manifest.provenance.exemplars] == [("model-drawn", "gpt-5.6-terra")]
    assert [e.prompt for e in found.exemplars] == [chat.bodies[-1]["messages"][0]["content"]] * 4
    assert len(draw(lamps["dataset"], out=tmp_path / "drawings").files["light"]) == 4

    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "another"))
    assert validate(build(**lamps, quality="fast")).content_id == found.manifest.content_id and len(chat.bodies) == 2


def swapped(text):
    first, rest = text.split("</svg>", 1)
    names = first.replace('"shade"', '"?"').replace('"base"', '"shade"').replace('"?"', '"base"')
    return f"{names}</svg>{rest}"


BROKEN = {
    "0 whole <svg> elements": lambda text: "I cannot draw.",
    "in drawing 1, it is not well-formed": lambda text: text.replace("</g>", "", 1),
    "in drawing 1, it has a <image> element": lambda text: text.replace("</svg>", '<image href="a.png"/></svg>', 1),
    "'foot' is not one of the parts": lambda text: text.replace('"base"', '"foot"'),
    "'base' shows in fewer than two": lambda text: text.replace(' data-part="base"', ""),
    "looks unlike that part in the other drawings": swapped,
    "cut off": lambda text: {"finish_reason": "length", "message": {"content": text[:99]}},
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_answer_is_asked_again_with_its_fault(lamps, chat, fault, tmp_path):
    good = answer(ANSWERS / "lamp")
    chat.draw = lambda phrase: BROKEN[fault](good) if len(chat.drawn) == 1 else good
    assert len(draw(lamps["dataset"], out=tmp_path / "drawings").files["light"]) == 4
    assert len(chat.drawn) == 2 and fault in chat.bodies[-1]["messages"][-1]["content"]


def test_a_class_that_cannot_be_drawn_does_not_stop_the_others(lamps, chat, colour_features):
    chat.draw = lambda phrase: "No."
    built = build(folder(lamps["dataset"], car=ANSWERS / "car"), out=lamps["out"])
    assert chat.drawn == ["light"] * 3 and built.maps == 8 and "light: the language model's drawings" in str(built)


def test_a_reasoning_models_drafts_are_passed_over():
    assert len(read_answer(LAMP, f"<think><svg a></svg></think>{answer(ANSWERS / 'lamp')}")) == 4


def test_the_prompt_is_printed_for_the_classes_that_the_library_lacks(tmp_path):
    data = folder(tmp_path / "data", car=ANSWERS / "car", light=ANSWERS / "lamp")
    (tmp_path / "c.yaml").write_text("light: {phrase: table light, concepts: [shade, foot]}")
    command = ["draw", str(data), "--out", str(tmp_path / "new"), "--print-prompt"]
    printed = CliRunner().invoke(app, [*command, "--concepts", str(tmp_path / "c.yaml")]).stdout
    assert printed.count("Draw 4 SVG") == 1 and "table light. Its parts are: shade, foot." in printed
    assert "choose them first" in CliRunner().invoke(app, command).stdout and not (tmp_path / "new").exists()
    assert list(draw(data, out=tmp_path / "new").left) == ["light"]
