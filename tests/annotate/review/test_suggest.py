"""The command that `suggest` prints."""

import shlex

import pytest
from typer.testing import CliRunner

from tests.annotate.doubles import mark_sample_image
from tests.sets import write_sample_folder
from tide_annotate import build, suggest
from tide_annotate.cli import app
from tide_annotate.marks.sources import remember_sources
from tide_schema import open_set

KEYS = ["sketch/car/000.png", "sketch/car/001.png", "sketch/fish/000.png"]


@pytest.fixture
def data(tmp_path, monkeypatch, colour_features):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "cache"))
    for key in KEYS:
        mark_sample_image(tmp_path / "marks", key)
    return write_sample_folder(tmp_path / "data", ["cartoon", "sketch"], ["car", "fish"], count=4)


def rebuilt(suggested, folder):
    result = CliRunner().invoke(app, shlex.split(suggested.command)[1:], catch_exceptions=False)
    assert result.exit_code == 0
    return open_set(folder)


def marked(annotations):
    return sorted(exemplar.key for exemplar in annotations.exemplars if exemplar.source == "dataset")


@pytest.mark.parametrize(("part", "images"), [({"domain": "sketch", "limit": 3}, [6]), ({}, [8, 8])])
def test_the_command_builds_the_same_images_without_deleted_marks(data, tmp_path, part, images):
    built = build(data, marks=tmp_path / "marks", out=tmp_path / "set", **part)
    suggested = suggest(built.path, out=tmp_path / "marks", domain="sketch", count=1)
    (tmp_path / "marks/sketch/car/001.json").unlink()
    again = rebuilt(suggested, built.path)
    assert [domain.images for domain in again.manifest.domains] == images
    assert marked(again) == [KEYS[0], KEYS[2]]
    assert ("--limit" in suggested.command) == bool(part)


def test_the_command_names_the_sets_other_marks_and_its_concept_file(data, tmp_path):
    (tmp_path / "concepts.yaml").write_text("car: {phrase: toy car, concepts: [wheel]}")
    for key in KEYS[:2]:
        mark_sample_image(tmp_path / "marks", key, only=["wheel"])
    sources = {"marks": [tmp_path / "marks"], "concepts": tmp_path / "concepts.yaml", "exemplars_from": None}
    built = build(data, out=tmp_path / "set", **sources)
    remember_sources(open_set(built.path), **sources)
    (tmp_path / "marks/sketch/car/001.json").unlink()
    suggested = suggest(built.path, out=tmp_path / "more", count=1)
    mark_sample_image(tmp_path / "more", "sketch/fish/002.png")
    again = rebuilt(suggested, built.path)
    assert marked(again) == [KEYS[0], KEYS[2], "sketch/fish/002.png"] and again.classes[0].phrase == "toy car"


def test_marks_whose_files_are_unknown_come_from_the_set(data, tmp_path, monkeypatch):
    built = build(data, marks=tmp_path / "marks", out=tmp_path / "set")
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "another machine"))
    suggested = suggest(built.path, data=data, out=tmp_path / "more", count=1)
    mark_sample_image(tmp_path / "more", "sketch/fish/002.png")
    assert marked(rebuilt(suggested, built.path)) == [*KEYS, "sketch/fish/002.png"]
