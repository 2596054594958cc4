"""Builds whose exemplars are drawn."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ImageChops
from typer.testing import CliRunner

from tests.annotate.doubles import mark_sample_image, rows
from tests.annotate.generating.pipelines import small_pipeline
from tests.hub import hub_fixture  # noqa: F401
from tests.schema.hub_datasets import OFFICE_HOME_CLASSES, OFFICE_HOME_DOMAINS, seed_office_home, stand_in
from tests.sets import encoded, write_sample_folder
from tide_annotate import build, show, validate
from tide_annotate.building.annotate import Annotator
from tide_annotate.cli import app
from tide_annotate.diffusion import generate
from tide_annotate.diffusion.checkpoint import SD21_BASE
from tide_annotate.diffusion.dift import Dift
from tide_annotate.diffusion.kept import Painting
from tide_schema import TideError, open_set
from tide_schema.images import sample


def generated(folder):
    """The drawn pictures' hashes and marks, by class and seed."""
    return {
        (e.label, e.seed): (e.sha256, {concept: mark.mask.tobytes() for concept, mark in e.marks.items()})
        for e in open_set(folder).exemplars
        if e.source == "generated"
    }


def content(folder):
    return open_set(folder).manifest.content_id


@pytest.fixture
def job(tmp_path, checkpoint, colour_features):
    (tmp_path / "concepts.yaml").write_text("car: [wheel, window]\nfish: [fin, tail]\n")
    return {
        "dataset": write_sample_folder(tmp_path / "data", ["cartoon"], ["car", "fish"], count=2),
        "out": tmp_path / "set",
        "concepts": tmp_path / "concepts.yaml",
        "diffusion_model": checkpoint,
        "candidates": 3,
    }


@pytest.fixture
def painter(monkeypatch):
    """Draws one picture of the sample, slightly shifted by the seed, with its true masks.

    `drawn` lists the class and seed of each. `wrong(label, concept, seed)` moves a mask to the picture's edge.
    """
    state = SimpleNamespace(drawn=[], wrong=lambda *_: False, stop_at=None)

    def paint(prompt, seed, advance):
        if len(state.drawn) == state.stop_at:
            raise KeyboardInterrupt
        label, shift = prompt.text.split()[5], seed % 7
        picture, truth = sample.draw("cartoon", label, 0)
        masks = np.roll([truth[concept] for concept in prompt.tokens], shift, axis=2)
        for mask, concept in zip(masks, prompt.tokens, strict=True):
            if state.wrong(label, concept, seed):
                mask[:] = False
                mask[:20, :20] = seed % 3 == 0
        state.drawn.append((label, seed))
        return Painting(encoded(ImageChops.offset(picture, shift, 0)), masks)

    monkeypatch.setattr(generate, "Painter", lambda *_: SimpleNamespace(paint=paint))
    return state


def stop_the_transfer(monkeypatch, job):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Annotator, "run", interrupt)
        build(**job)


@pytest.mark.parametrize("real_names", [False, True])
def test_office_home_from_the_hub(hub, tmp_path, monkeypatch, colour_features, real_names, request):
    paths = [f"{d}/{c}/00001.jpg" for d in OFFICE_HOME_DOMAINS for c in OFFICE_HOME_CLASSES]
    if real_names:
        lists = sorted((request.getfixturevalue("shared_data") / "lists" / "officehome").glob("*.txt"))
        paths = [line.split()[0] for path in lists for line in path.read_text().splitlines()]
    seed_office_home(hub, paths)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TideError, match=r"(?s)stable-diffusion-2-1-base.*--diffusion-model.*--exemplars-from.*--marks"):
        build("officehome", generator="diffusion")

    small_pipeline(side=16, steady=True).save_pretrained(tmp_path / "model")
    model, commit = SD21_BASE.split("@")
    hub.seed(model, tmp_path / "model", repo_type="model", commit=commit)
    result = CliRunner().invoke(
        app,
        ["build", "officehome", "--steps", "1", "--candidates", "1", "--limit", "1", "--out", "set"],
        catch_exceptions=False,
    )
    assert ("art: 65 images, not 2,427" in result.stdout) == ("Counts that differ" in result.stdout) == (not real_names)
    validate("set")
    built = open_set("set")
    assert (len(built.classes), built.domains) == (65, ["art", "clipart", "product", "real_world"])
    assert all(domain.maps > 65 for domain in built.manifest.domains)
    assert [(stage.model, stage.revision) for stage in built.manifest.provenance.exemplars] == [(model, commit)]
    prompt = "Generate a photo of a computer mouse with its buttons, scroll wheel, and palm rest."
    assert [exemplar.prompt for exemplar in built.exemplars if exemplar.label == "mouse"] == [prompt]


@pytest.mark.parametrize(
    ("name", "place", "note"),
    [("vlcs", "PASCAL/test/3", "1 classes, not 5"), ("domainnet", "real/dog", "No train and test splits in real")],
)
def test_the_other_benchmarks_build_from_their_bundled_lists(job, tmp_path, name, place, note):
    (tmp_path / name / place).mkdir(parents=True)
    (tmp_path / name / place / "1.png").write_bytes(stand_in(0))
    built = build(**job | {"dataset": name, "concepts": None, "candidates": 1}, data=tmp_path / name, steps=1)
    assert built.maps > 1 and note in str(built) and open_set(built.path).classes[0].source.name == "library"


def test_the_papers_pipeline_from_class_names_alone(chat, checkpoint, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(Dift.__init__.__kwdefaults__, "size", 128)
    data = write_sample_folder(tmp_path / "data", ["cartoon"], ["car", "fish"], count=1)
    job = {"quality": "paper", "diffusion_model": checkpoint, "steps": 2, "device": "cpu"}
    built = build(data, out=tmp_path / "set", **job)
    validate(built.path)
    found = open_set(built.path)
    provenance = found.manifest.provenance
    stages = [found.classes[0].source, *provenance.exemplars, provenance.features, provenance.matcher]
    assert [stage.name for stage in stages] == ["language-model", "stable-diffusion", "dift", "nearest-neighbour"]
    assert provenance.features.revision == provenance.exemplars[0].revision and len(found.exemplars) == 2
    assert all(text in caplog.text for text in ("no GPU", "will take about", "--exemplars-from", "--marks"))
    for path in filter(lambda path: path.is_file(), [*built.path.rglob("*"), *(tmp_path / "cache/answers").iterdir()]):
        secrets = (chat.key, chat.address, str(checkpoint), str(tmp_path))
        assert not any(secret.encode() in path.read_bytes() for secret in secrets)

    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "another"))
    assert build(data, out=built.path, **job).computed == 0 and len(chat.asked) == 2

    bundled = open_set(build("sample", out=tmp_path / "sample", exemplars_only=True, **job).path)
    assert [exemplar.source for exemplar in bundled.exemplars] == ["generated"] * len(bundled.classes)


def test_nothing_is_asked_or_drawn_where_marks_do(job, chat, painter, tmp_path):
    built = build(**job | {"concepts": None}, marks=mark_sample_image(tmp_path / "marks", "cartoon/car/000.png"))
    assert not chat.asked and not painter.drawn and "Classes with no concepts:\n  fish" in str(built)
    with pytest.raises(TideError, match="draws no exemplars"):
        build(**job | {"concepts": None}, marks=tmp_path / "marks", redraw="car")


def test_a_first_mark_does_not_cost_the_other_classes_their_exemplars(job, chat, painter, tmp_path):
    chat.reply = {"car": ["wheel", "door"], "fish": ["tail"]}.get
    job |= {"concepts": None}
    before = generated(build(**job).path)
    marks = mark_sample_image(tmp_path / "marks", "cartoon/car/000.png", only=["wheel"])
    after = generated(build(**job, marks=marks).path)
    assert after["fish", 0] == before["fish", 0] and list(after["car", 0][1]) == ["door"] and len(painter.drawn) == 6
    before = generated(build(**job).path)
    assert generated(build(**job, marks=marks, exemplars_from=job["out"]).path) == before


def test_with_no_source_the_error_names_each(job):
    with pytest.raises(TideError, match=r"(?s)OPENAI_API_KEY.*--concepts.*--print-prompt.*suggest.*LabelMe.*--marks"):
        build(**job | {"concepts": None})


def test_only_what_changed_is_drawn_again(job, painter):
    built = build(**job)
    first, before = content(job["out"]), generated(job["out"])
    assert len(painter.drawn) == 6 and "car: wheel " in str(built)
    assert open_set(job["out"]).classes[0].agreement.keys() == {"wheel", "window"}
    painter.drawn.clear()
    assert build(**job).computed == 0 and content(job["out"]) == first and not painter.drawn

    assert build(**job, redraw="Fish").computed == 2
    assert painter.drawn == [("fish", 1000), ("fish", 1001), ("fish", 1002)]
    redrawn = generated(job["out"])
    assert redrawn["car", 0] == before["car", 0] and ("fish", 0) not in redrawn
    painter.drawn.clear()
    assert build(**job).computed == 0 and not painter.drawn

    job["concepts"].write_text("car: [wheel]\nfish: [fin, tail]\n")
    assert build(**job).computed == 2 and {label for label, _ in painter.drawn} == {"car"}
    assert generated(job["out"])["fish", 1000] == redrawn["fish", 1000]


def test_a_stopped_build_draws_only_the_rest(job, painter, tmp_path, monkeypatch):
    whole = content(build(**job | {"out": tmp_path / "whole"}).path)
    painter.drawn, painter.stop_at = [], 4
    with pytest.raises(KeyboardInterrupt):
        build(**job)
    painter.stop_at = None
    stop_the_transfer(monkeypatch, job)
    assert content(build(**job).path) == whole and len(painter.drawn) == 6

    for _ in range(2):
        stop_the_transfer(monkeypatch, job | {"redraw": "car"})
    build(**job)
    assert len(painter.drawn) == 9 and ("car", 1000) in generated(job["out"])


def test_stopping_after_the_exemplars(job, painter):
    stopped = build(**job, exemplars_only=True)
    validate(job["out"])
    assert open_set(job["out"]).domains == [] and show(job["out"]).exemplars == stopped.exemplars == 6
    assert build(**job).images == 4 and len(painter.drawn) == 6

    maps, whole = rows(job["out"]), content(job["out"])
    for seed in (1000, 2000):
        preview = build(**job, exemplars_only=True, redraw="car")
        assert ("car", seed) in generated(preview.path) and "is unchanged" in str(preview)
    assert (rows(job["out"]), content(job["out"])) == (maps, whole)
    assert CliRunner().invoke(app, str(preview).split("Next: tide-annotate ")[1]).exit_code == 0
    assert build(**job).computed == 2 and len(painter.drawn) == 12
    assert ("car", 2000) in generated(job["out"]) and not preview.path.exists()


def test_a_mark_spares_its_concept_and_changes_nothing_else(job, painter, tmp_path):
    before = generated(build(**job).path)
    marks = mark_sample_image(tmp_path / "marks", "cartoon/car/000.png", only=["wheel"])
    build(**job, marks=marks)
    for _, found in before.values():
        found.pop("wheel", None)
    assert generated(job["out"]) == before and len(painter.drawn) == 6
    assert content(build(**job | {"out": tmp_path / "fresh"}, marks=marks).path) == content(job["out"])
    assert "wheel" in generated(build(**job).path)["car", 0][1]


def test_contradicted_maps_are_dropped(job, painter):
    painter.wrong = lambda label, concept, seed: concept == "tail" or (concept, seed) == ("wheel", 0)
    built = build(**job)
    found = generated(job["out"])
    assert ["wheel" in found["car", seed][1] for seed in range(3)] == [False, True, True]
    assert rows(job["out"])["cartoon/fish/000.png"][0] == ("fin",) and "tail 0.00 (failed)" in str(built)


def test_if_most_concepts_fail_the_transfer_is_not_started(job, painter, tmp_path):
    maps = rows(build(**job).path)
    painter.wrong = lambda label, concept, seed: concept != "wheel"
    for out in (job["out"], tmp_path / "new"):
        with pytest.raises(TideError, match=r"(?s)Most concepts failed: for 3 of 4.*tide-annotate show"):
            build(**job | {"out": out}, redraw=["car", "fish"])
    assert rows(job["out"]) == maps and open_set(tmp_path / "new").domains == []
    validate(tmp_path / "new")
    assert show(tmp_path / "new").exemplars == 6


def test_a_sets_exemplars_serve_new_images(job, painter, tmp_path):
    first = build(**job, exemplars_only=True).path
    others = write_sample_folder(tmp_path / "others", ["sketch"], ["car", "fish"], count=1)
    built = build(others, out=tmp_path / "second", exemplars_from=first)
    assert built.maps == 4 and len(painter.drawn) == 6 and generated(built.path) == generated(first)
    assert open_set(built.path).classes == open_set(first).classes


def test_a_rebuild_keeps_to_diffusion_and_publishes_no_working_state(job, painter, monkeypatch):
    monkeypatch.setattr(generate, "SD21_BASE", job.pop("diffusion_model"))
    del job["candidates"]
    first = content(build(**job, generator="diffusion").path)
    assert content(build(**job).path) == first and len(painter.drawn) == 8
    (stage,) = open_set(job["out"]).manifest.provenance.exemplars
    assert stage.settings.keys() == {"template", "steps", "guidance", "scheduler", "readout", "candidates"}
    with pytest.raises(TideError, match="are for --generator diffusion"):
        build(**job, generator="svg", steps=3)
