"""Predicting, evaluating and benchmarking, through the functions and the commands."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from typer.testing import CliRunner

from tests.sets import write_sample_folder, write_sample_set
from tests.train.tiny import FROZEN
from tide_schema import SetWriter, TideError
from tide_schema.format.metadata import DatasetInfo
from tide_train import benchmark, evaluate, fit, from_pretrained, open_run, predict
from tide_train.cli import app
from tide_train.evaluation.measure import auroc, iou
from tide_train.evaluation.tables import Table
from tide_train.results import DomainResult, mean_accuracy


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_sample_folder(tmp_path_factory.mktemp("images"), count=8)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help_needs_no_torch():
    code = "import sys, tide_train.cli, tide_train.runs; tide_train.recipe(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_default_recipe_learns_the_sample_and_predicts_offline_from_its_folder_alone(
    sample_set, images, tmp_path, monkeypatch
):
    (tmp_path / "r.yaml").write_text("image_size: 112")
    command("fit", sample_set, "--recipe", tmp_path / "r.yaml", "--steps", 30, "--out", tmp_path / "run")
    assert open_run(tmp_path / "run").history == []
    moved = tmp_path / "moved"
    moved.mkdir()
    for path in open_run(tmp_path / "run").files:
        path.rename(moved / path.name)
    files = sorted((images / "shaded").glob("*/*.png"), reverse=True)
    bare = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "TIDE_CACHE": str(tmp_path / "empty")}
    arguments = [
        sys.executable,
        "-m",
        "tide_train",
        "predict",
        moved,
        files[0],
        tmp_path / "no.png",
        *files[1:],
        "--json",
    ]
    done = subprocess.run(arguments, env=os.environ | bare, capture_output=True, text=True)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1 and "1 of 33 images could not be read" in done.stderr and "Traceback" not in done.stderr
    assert lines.pop(1)["label"] is None
    assert [line["image"] for line in lines] == list(map(str, files))
    assert np.mean([line["label"] == file.parent.name for line, file in zip(lines, files, strict=True)]) >= 0.9
    assert set(lines[0]["concepts"]) == {"roof", "window", "door"}

    model, sure = from_pretrained(moved), [line for line in lines if line["confidence"] > 0.6][::4]
    noise = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    for said in predict(model, noise):
        assert said.unknown > 0.1 > max(line["unknown"] for line in lines) and said.confidence < 0.5
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("TIDE_PRECISION", precision)
        said = predict(model, [line["image"] for line in sure])
        assert model.encoder(cached=False).run.precision == precision
        assert [each.label for each in said] == [line["label"] for line in sure] != []


@pytest.mark.parametrize("correction", ["none", "safe", "paper"])
def test_evaluate_counts_what_predict_says(correction, tuned_run, images, tmp_path):
    options = ["--domain", "sketch", "--correction", correction, "--out", tmp_path, "--no-report", "--json"]
    (result,) = json.loads(command("evaluate", tuned_run, *options))["domains"]
    said = predict(tuned_run, images / "sketch", correction=correction)
    truth = np.array([Path(each.image).parent.name for each in said])
    before, after = truth == [each.initial_label for each in said], truth == [each.label for each in said]
    expected = [before, after, after & ~before, before & ~after, [each.flagged for each in said]]
    assert [result[key] for key in ("before", "after", "fixed", "broken", "flagged")] == [np.mean(e) for e in expected]
    assert result["classes"]["car"]["after"] == after[truth == "car"].mean()
    wrong = Counter((name, each.label) for name, each in zip(truth, said, strict=True) if name != each.label)
    assert {(name, other): n for name, row in result["confusions"].items() for other, n in row.items()} == wrong
    assert result["interval"] == pytest.approx(
        binomtest(after.sum(), len(after)).proportion_ci(method="wilson"), abs=1e-4
    )
    assert 0 <= result["iou"] <= 1 and 0 <= result["overlap"] <= 1
    assert all(bool(each.rounds) == (each.flagged and correction == "paper") for each in said)


def test_predict_abstains_explains_and_agrees_with_the_classifier(frozen_run, images, tmp_path):
    files = sorted((images / "shaded").glob("*/000.png"))
    Image.new("L", (900, 2)).save(tmp_path / "strip.png")
    files.append(tmp_path / "strip.png")
    plain = predict(frozen_run, files)
    middle = sorted(each.confidence for each in plain)[2] - 1e-6
    careful = predict(frozen_run, files, abstain_below=middle, explain=tmp_path / "why")
    assert [each.label for each in careful] == [each.label if each.confidence > middle else None for each in plain]
    assert len({Image.open(each.explanation).tobytes() for each in careful}) == len(files)
    model = from_pretrained(frozen_run)
    verdicts = model.classify([Image.open(file) for file in files])
    assert [model.classes[verdict.final.labels] for verdict in verdicts] == [each.label for each in plain]
    assert "(abstained)" in command("predict", frozen_run, *files, "--abstain-below", 1)


def test_targets_need_no_maps_and_unreadable_ones_are_named(images, tmp_path):
    annotations = write_sample_set(tmp_path / "set", lambda a: a if a.image.domain == "shaded" else None, exemplars=[])
    data = shutil.copytree(images, tmp_path / "images")
    (data / "sketch/car/003.png").write_bytes(b"junk")
    result = evaluate(fit(annotations, out=tmp_path / "run", recipe=FROZEN, data=data), report=False)
    summary = [(each.domain, each.role, each.images, each.overlap is None) for each in result.domains]
    assert summary == [("shaded", "source", 4, False), ("cartoon", "target", 32, True), ("sketch", "target", 31, True)]
    assert "sketch/car/003.png" in str(result)


def test_a_moved_set_is_asked_for_and_no_public_file_holds_a_path(sample_set, images, tmp_path):
    shutil.copytree(sample_set, tmp_path / "set")
    run = fit(tmp_path / "set", out=tmp_path / "run", recipe=FROZEN, data=images)
    (tmp_path / "set").rename(tmp_path / "moved")
    with pytest.raises(TideError, match="--set"):
        evaluate(run)
    assert evaluate(run, annotations=tmp_path / "moved", part="report", limit=5, report=False).targets[0].images == 5
    assert len(run.files) == 5
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in run.files)
    other = write_sample_set(tmp_path / "other", lambda a: None if "001" in a.image.key else a)
    with pytest.raises(TideError, match="does not hold the images"):
        evaluate(run, annotations=other)


def test_a_set_of_one_domain_trains_and_its_names_stay_text_in_the_report(images, tmp_path):
    name = "<b>$\\x$&猫"
    data = shutil.copytree(images / "cartoon", tmp_path / "renamed")

    def alone(annotation):
        if annotation.image.domain != "cartoon":
            return None
        return replace(annotation, image=replace(annotation.image, domain=name, key=annotation.image.key[8:]))

    annotations = write_sample_set(tmp_path / "set", alone, dataset=DatasetInfo(name=name), exemplars=[])
    result = evaluate(fit(annotations, out=tmp_path / "run", recipe=FROZEN, data=data))
    assert [(each.domain, each.role) for each in result.domains] == [(name, "source")] and result.after is None
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<b>" not in page and "&lt;b&gt;" in page
    assert all(
        f'alt="{title}' in page for title in ("Losses", "Confusion", "Concept features", "Accuracy", "Concept maps")
    )
    assert all(words in page for words in ("Accuracy is", 'id="terms"'))
    with pytest.raises(TideError, match="another to test on"):
        benchmark(annotations, out=tmp_path / "table", data=data)


def test_benchmark_skips_finished_runs_and_owns_up_to_borrowed_maps(tmp_path, monkeypatch):
    class Borrowing(SetWriter):
        def add(self, annotation):
            self.borrowed["sketch"] = {"car": ["door"]}
            super().add(annotation)

    monkeypatch.setattr("tests.sets.SetWriter", Borrowing)
    annotations = write_sample_set(tmp_path / "set")
    options = {"out": tmp_path / "table", "limit": 8, "report": False}
    table = benchmark(annotations, recipe=FROZEN, **options)
    header, before, after = table.rows()
    assert header == ["Method", "cartoon", "shaded", "sketch", "Average"]
    sketch = open_run(tmp_path / "table/still-test_resnet/sketch-0")
    assert float(after[3]) == pytest.approx(100 * np.mean([each.after for each in sketch.evaluation.targets]), abs=0.01)
    assert float(before[4]) == pytest.approx(np.mean(list(map(float, before[1:4]))), abs=0.01)
    for text in (table.caption, str(sketch), str(sketch.evaluation)):
        assert "Not strictly single-source: some maps of sketch" in text
    assert "single-source" not in Table(table.records[:2]).caption
    assert all(word in table.caption for word in ("still", "test_resnet", "safe", "truth", "drawn by code"))
    assert [row[:5] for row in csv.reader(io.StringIO(table.render("csv")))] == table.rows()
    assert f"| {mean_accuracy(sketch.evaluation.targets, 'after')} |" in str(table)
    assert r"still (test\_resnet) & " in table.render("latex") and r"Accuracy (\%)" in table.render("latex")

    with pytest.raises(TideError, match="--overwrite"):
        benchmark(annotations, recipe=FROZEN, steps=2, **options)
    for stage in ("fit", "evaluate"):
        monkeypatch.setattr(f"tide_train.evaluation.benchmark.{stage}", None)
    (tmp_path / "r.yaml").write_text(str(FROZEN))
    again = command(
        "benchmark", annotations.folder, "--recipe", tmp_path / "r.yaml", "--out", options["out"], "--limit", 8
    )
    assert again.strip() == str(table)
    assert len((tmp_path / "table/results.jsonl").read_text().splitlines()) == 3


def test_benchmark_measures_each_correction_once_and_again_for_a_new_model(sample_set, tmp_path):
    def lines(**options):
        options = {"correction": ["paper", "safe"], "source": "sketch", "limit": 4, "report": False} | options
        table = benchmark(sample_set, out=tmp_path, recipe=FROZEN, **options)
        assert [row[0].partition(")")[2] for row in table.rows()[1:]] == [
            "",
            " + paper correction",
            " + safe correction",
        ]
        assert all("cores" in record.hardware for record in table.records)
        return len((tmp_path / "results.jsonl").read_text().splitlines())

    assert [lines(device="cpu"), lines(), lines(steps=2, overwrite=True, device="cpu")] == [2, 2, 4]
    (tmp_path / "results.jsonl").write_text("{")
    with pytest.raises(TideError, match="jsonl is damaged"):
        lines()


def test_the_report_opens_with_the_weakest_domain_and_explains_its_commonest_error(default_run, tmp_path):
    weakest = min(evaluate(default_run, limit=8, out=tmp_path).targets, key=lambda each: each.after)
    page, (truth, answer, count) = (tmp_path / "report.html").read_text("utf-8"), weakest.errors[0]
    assert f"weakest domain is {weakest.domain}</strong>, with {weakest.accuracy()}" in page.partition("<h2>")[0]
    assert f"<figcaption>{truth} taken for {answer}, in {count} of" in page and page.count('alt="Confusion') == 3


def test_an_interval_narrows_with_other_images_but_not_with_the_same_ones_again():
    def width(*domains):
        results = [DomainResult.model_construct(domain=name, images=400, after=0.9) for name in domains]
        _, low, high = mean_accuracy(results, "after")
        return high - low

    assert width("a") == pytest.approx(width("a", "a", "a")) == pytest.approx(2 * width("a", "b", "c", "d"))


@pytest.mark.parametrize("classes", [("car", "fish"), ("car", "fish", "house")])
def test_the_probe_learns_its_source(classes, images, tmp_path):
    annotations = write_sample_set(tmp_path / "set", lambda a: a if a.image.label in classes else None, exemplars=[])
    run = fit(annotations, out=tmp_path / "run", source="shaded", recipe="probe", backbone="resnet18", image_size=64)
    said = predict(run, [images / "shaded" / name for name in classes])
    assert np.mean([each.label == Path(each.image).parent.name for each in said]) > 0.9


def test_auroc_needs_both_hits_and_errors():
    assert auroc(np.array([0.9, 0.5, 0.5]), np.array([True, True, False])) == 0.75
    assert auroc(np.ones(9), np.ones(9, bool)) is None


def test_iou_cuts_each_map_at_half_its_peak():
    assert iou(torch.tensor([1, 0.6, 0.4, 0]), torch.tensor([0.3, 0.1, 0.2, 0])) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "option", [{"correction": "best"}, {"part": "half"}, {"limit": 0}, {"domain": "photo"}, {"device": "gpu"}]
)
def test_faulty_options_are_explained(option, frozen_run):
    with pytest.raises(TideError, match=next(iter(option))):
        evaluate(frozen_run, **option)
