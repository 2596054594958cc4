"""Mistakes and damage that must not give a wrong result in silence."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.sets import encoded, write_sample_folder, write_sample_set
from tests.train.tiny import FROZEN, TUNED, differing
from tide_schema import TideError, open_set
from tide_schema.images import identify, sample
from tide_schema.runtime import remember_images
from tide_train import Recipe, benchmark, evaluate, fit, from_pretrained, open_run, predict, push, recipe, sign


@pytest.fixture
def run(frozen_run, tmp_path):
    return shutil.copytree(frozen_run, tmp_path / "run")


@torch.no_grad()
def test_floats_are_from_0_to_1_and_bytes_from_0_to_255(frozen_run):
    model, pixels = from_pretrained(frozen_run), torch.randint(256, (2, 3, 96, 96), dtype=torch.uint8)
    for floats in (pixels / 255, pixels.double() / 255):
        torch.testing.assert_close(model(floats), model(pixels), atol=1e-2, rtol=0)
    for wrong in (pixels.float(), (pixels / 255 - 0.45) / 0.22, pixels * torch.nan, pixels.long() * 257):
        with pytest.raises(TideError, match="from 0 to 1"):
            model(wrong)
    with pytest.raises(TideError, match="permute"):
        model(pixels.permute(0, 2, 3, 1))


def test_a_picture_in_memory_reads_as_its_file_does(frozen_run, tmp_path):
    grey = np.asarray(sample.draw("shaded", "car", 0)[0].convert("L"))
    clear = np.dstack([grey, grey, grey, 255 * (grey < 128).astype(np.uint8)])
    pictures = [Image.fromarray(each) for each in (grey / np.float32(255), grey * np.uint16(257), clear)]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.tif")
    ours = [float(verdict.final.distances[0]) for verdict in from_pretrained(frozen_run).classify(pictures)]
    assert ours == pytest.approx(
        [next(iter(each.concepts.values())) for each in predict(frozen_run, tmp_path)], abs=1e-3
    )


def test_one_class_is_refused(tmp_path):
    annotations = write_sample_set(tmp_path / "set", lambda a: a if a.image.label == "car" else None, exemplars=[])
    with pytest.raises(TideError, match=r"one class, 'car'.*at least two"):
        fit(annotations, out=tmp_path / "run", recipe=FROZEN)
    assert not (tmp_path / "run").exists()


def test_only_a_built_in_recipe_has_its_name():
    paper = recipe("paper")
    assert Recipe().name == "custom"
    assert paper.edited(losses={"contrast": 0}).name == paper.edited(name="paper", held_out=0).name == "paper-edited"
    assert recipe(paper.model_copy(update={"frozen": True})).name == recipe(Recipe(name="paper")).name == "paper-edited"
    assert paper.edited().name == recipe(recipe("paper", steps=7, backbone="resnet50"), image_size=64).name == "paper"


@pytest.mark.parametrize(
    "text",
    [
        "name: " + "[" * 5000,
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 5}]\n" for n in range(7)) + "name: *a7",
        "name: " + "x" * 200_000,
    ],
    ids=["deep", "aliases", "long"],
)
def test_a_recipe_file_past_a_limit_is_refused(text, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(TideError, match="limit"):
        recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    "change",
    [
        lambda info: info["classes"].reverse(),
        lambda info: info["classes"][0]["concepts"].reverse(),
        lambda info: info["backbone"].update(mean=[0, 0, 0]),
        lambda info: info["recipe"]["decision"].update(temperature=9),
    ],
    ids=["classes", "concepts", "mean", "recipe"],
)
def test_a_changed_description_is_refused_but_not_a_reformatted_one(change, run):
    info = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(info, sort_keys=True))
    assert open_run(run).info.sources == ["cartoon"]
    change(info)
    (run / "run.json").write_text(json.dumps(info))
    for use in (from_pretrained, sign):
        with pytest.raises(TideError, match=r"run\.json is damaged"):
            use(run)


@pytest.mark.parametrize("content", ['[{"step": 1, "la', "[{}]", "7"])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("history.json", evaluate),
        (".locations.json", evaluate),
        ("history.json", lambda run: push(run, "user/model", dry_run=True)),
        ("evaluation.json", lambda run: push(run, "user/model", dry_run=True)),
    ],
)
def test_every_damaged_file_is_named(name, use, content, run):
    (run / name).write_text(content)
    with pytest.raises(TideError, match=f"{name} is damaged"):
        use(run)


@pytest.mark.parametrize("given", [True, False], ids=["given", "remembered"])
def test_explanations_stay_out_of_the_dataset(given, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "cache"))
    annotations, data = write_sample_set(tmp_path / "set"), write_sample_folder(tmp_path / "images", count=8)
    run = fit(annotations, out=tmp_path / "run", recipe=FROZEN, data=data if given else None)
    if not given:
        remember_images(annotations.manifest.content_id, data)
    with pytest.raises(TideError, match="in the dataset's folder"):
        predict(run, data / "sketch/car", explain=data / "sketch/why")
    assert not (data / "sketch/why").exists()


def test_cached_features_that_changed_are_computed_again(sample_set, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path))
    first = fit(sample_set, out=tmp_path / "first", recipe=FROZEN)
    for path in (tmp_path / "features").iterdir():
        path.write_bytes(path.read_bytes()[:600].ljust(path.stat().st_size, b"\0"))
    assert differing(fit(sample_set, out=tmp_path / "second", recipe=FROZEN).folder, first.folder) == []


def test_a_read_only_cache_neither_stops_training_nor_repeats_its_work(sample_set, tmp_path, monkeypatch, caplog):
    passes, backbone = [], type(from_pretrained(fit(sample_set, out=tmp_path / "a", recipe=FROZEN)).network.backbone)
    forward, opened = backbone.forward, Path.open

    def read_only(path, mode="r", *rest, **options):
        if "w" in mode and path.is_relative_to(tmp_path / "cache"):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return opened(path, mode, *rest, **options)

    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Path, "open", read_only)
    monkeypatch.setattr(backbone, "forward", lambda self, pixels: passes.append(len(pixels)) or forward(self, pixels))
    fit(sample_set, out=tmp_path / "b", recipe=FROZEN, steps=40)
    assert sum(passes) < 40 * 6 and caplog.text.count("TIDE_CACHE") == 1


def test_every_result_says_when_own_pictures_served(sample_set, frozen_run, tmp_path):
    from tide_cards import model_card
    from tide_train.publishing import _facts

    picture = encoded(sample.draw("sketch", "car", 99)[0])
    mine = {"source": "own", "domain": None, "key": "mine.png", "picture": picture, **vars(identify(picture))}
    annotations = write_sample_set(tmp_path / "set", exemplars=[replace(open_set(sample_set).exemplars[0], **mine)])
    table = benchmark(annotations, out=tmp_path, recipe=FROZEN, source="cartoon", limit=2)
    run = open_run(tmp_path / "still-test_resnet/cartoon-0")
    assert json.loads((run.folder / "run.json").read_text())["own_exemplars"] == 1
    report, card = (run.folder / "report.html").read_text("utf-8"), model_card(_facts(run), "user/model")
    for text in (run, run.evaluation, report, card, *map(table.render, ("markdown", "csv", "latex"))):
        assert "own pictures" in str(text)
    assert "own pictures" not in str(open_run(frozen_run))


def test_a_fit_does_not_depend_on_accelerates_state(sample_set, tuned_run, tmp_path, monkeypatch):
    from accelerate.state import AcceleratorState

    fit(sample_set, out=tmp_path / "first", recipe=FROZEN, steps=1)
    for name, value in {"device": torch.device("cuda"), "_mixed_precision": "bf16"}.items():
        monkeypatch.setitem(AcceleratorState._shared_state, name, value)  # As an earlier fit on a GPU leaves it.
    assert differing(fit(sample_set, out=tmp_path / "run", recipe=TUNED, device="cpu").folder, tuned_run) == []


def test_the_other_processes_wait_for_days_while_the_first_signs(sample_set, tmp_path, monkeypatch):
    from accelerate.state import AcceleratorState, PartialState

    def meet(*_, timeout=None, **__):
        raise KeyboardInterrupt(timeout)

    for state in (AcceleratorState, PartialState):
        monkeypatch.setattr(state, "_shared_state", {})
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "0" if "RANK" in name else "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", meet)
    with pytest.raises(KeyboardInterrupt, match="days"):
        fit(sample_set, out=tmp_path, recipe=FROZEN, device="cpu")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_a_resumed_checkpoint_is_not_mapped_when_it_is_replaced(sample_set, tmp_path, monkeypatch):
    """Windows would refuse to replace it."""
    from tide_train.training.trainer import Trainer

    save, mapped = Trainer._save, []

    def save_and_stop(self):
        mapped.append(str(self.checkpoint) in Path("/proc/self/maps").read_text())
        save(self)
        raise KeyboardInterrupt

    monkeypatch.setattr("tide_train.training.trainer.SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Trainer, "_save", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(sample_set, out=tmp_path, recipe=TUNED)
    assert mapped == [False, False]
