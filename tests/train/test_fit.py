import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.sets import write_sample_folder, write_sample_set
from tests.train.tiny import DEFAULT, FROZEN, TUNED, differing, tensors, tiny_network
from tests.vision.saved import KINDS, save_model
from tide_schema import TideError, open_set
from tide_schema.images.pictures import identify
from tide_train import evaluate, fit, from_pretrained, open_run, recipe, sign
from tide_train.training import trainer
from tide_train.training.objective import Objective
from tide_train.training.selection import centre_class_head, select_concepts, selection_steps
from tide_vision import Tokens, load_backbone

BOTH = pytest.mark.parametrize(
    ("settings", "reference"), [(TUNED, "tuned_run"), (FROZEN, "frozen_run")], ids=["tuned", "frozen"]
)
ALL = pytest.mark.parametrize(
    ("settings", "reference"), [(TUNED, "tuned_run"), (FROZEN, "frozen_run"), (DEFAULT, "default_run")]
)


@pytest.fixture(scope="module")
def other_targets(tmp_path_factory):
    """A set and its images in which every image and map outside the cartoons is noise."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    data = write_sample_folder(folder / "images", count=8)

    def scramble(annotation):
        if annotation.image.domain == "cartoon":
            return annotation
        path = data / annotation.image.key
        Image.fromarray(random.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(path)
        image = replace(annotation.image, **vars(identify(path.read_bytes())))
        return replace(annotation, image=image, masks=~annotation.masks)

    return write_sample_set(folder / "set", scramble, exemplars=[]).folder, data


@ALL
def test_replacing_every_target_image_and_map_changes_nothing(settings, reference, other_targets, tmp_path, request):
    annotations, data = other_targets
    fit(annotations, out=tmp_path, source="cartoon", recipe=settings, data=data)
    assert differing(tmp_path, request.getfixturevalue(reference)) == []


def test_training_opens_no_file_of_a_target(sample_set, tmp_path):
    copy = shutil.copytree(sample_set, tmp_path / "set", ignore=shutil.ignore_patterns("cartoon", "sketch"))
    data = write_sample_folder(tmp_path / "images", domains=["shaded"], count=8)
    assert fit(copy, out=tmp_path / "run", source="shaded", recipe=FROZEN, data=data).info.sources == ["shaded"]


def fail_at(monkeypatch, call, fault):
    """Checkpoint at every step, and pass the losses of one call through `fault`."""
    forward, calls = Objective.forward, []

    def faulty(self, batch):
        calls.append(None)
        return fault(forward(self, batch)) if len(calls) == call else forward(self, batch)

    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Objective, "forward", faulty)
    return calls


def kill(_):
    raise KeyboardInterrupt


@BOTH
@pytest.mark.parametrize("call", [2, 7, 10], ids=["selecting", "training", "averaging"])
def test_a_killed_run_resumes_to_the_same_result(settings, reference, call, sample_set, tmp_path, monkeypatch, request):
    reference = request.getfixturevalue(reference)
    calls = fail_at(monkeypatch, call, kill)
    with pytest.raises(KeyboardInterrupt):
        fit(sample_set, out=tmp_path, recipe=settings)
    with pytest.raises(TideError, match="not finished"):
        open_run(tmp_path)
    with pytest.raises(TideError, match="unfinished run with another"):
        fit(sample_set, out=tmp_path, recipe=settings, seed=1)
    run = fit(sample_set, out=tmp_path, recipe=settings)
    assert len(calls) == 3 + 8 + 1, "only the killed step is taken twice"
    assert differing(tmp_path, reference) == []
    assert run.history == open_run(reference).history


def test_the_weights_are_the_mean_over_the_last_steps(sample_set, tmp_path, monkeypatch):
    step, seen = trainer.Trainer.step, []

    def watched(self, batch):
        losses = step(self, batch)
        seen.append(self.network.class_head.weight.detach().clone())
        return losses

    monkeypatch.setattr(trainer.Trainer, "step", watched)
    weights = tensors(fit(sample_set, out=tmp_path, recipe=TUNED).folder)["class_head.weight"]
    torch.testing.assert_close(weights, torch.stack(seen[-4:]).mean(0))
    assert not torch.allclose(weights, seen[-1])


@pytest.mark.parametrize("fixed", [True, False])
def test_fixed_statistics_stay_as_pretrained_while_the_weights_train(fixed, sample_set, tmp_path):
    settings = TUNED.edited(backbone="resnet18", pretrained=True, fixed_statistics=fixed, selection={"steps": 0})
    run = fit(sample_set, out=tmp_path, recipe=settings, steps=1, image_size=32)
    before, after = load_backbone("resnet18", 32, True).body.bn1, tensors(run.folder)
    assert torch.equal(after["backbone.body.bn1.running_mean"], before.running_mean) == fixed
    assert not torch.equal(after["backbone.body.bn1.weight"], before.weight)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(sample_set, tuned_run, tmp_path, monkeypatch):
    fail_at(monkeypatch, 7, lambda terms: terms | {"total": terms["total"] * torch.nan})
    with pytest.raises(TideError, match=r"finite at step 4.*last good checkpoint"):
        fit(sample_set, out=tmp_path, recipe=TUNED)
    fit(sample_set, out=tmp_path, recipe=TUNED)
    assert differing(tmp_path, tuned_run) == []


def test_a_run_is_replaced_only_when_asked_and_once_the_new_one_is_whole(sample_set, tuned_run, tmp_path, monkeypatch):
    out = shutil.copytree(tuned_run, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    (out / "report.html").write_text("stale")
    with pytest.raises(TideError, match="--overwrite"):
        fit(sample_set, out=out, recipe=TUNED, seed=1)
    fail_at(monkeypatch, 5, kill)
    with pytest.raises(KeyboardInterrupt):
        fit(sample_set, out=out, recipe=TUNED, seed=1, overwrite=True)
    assert differing(out, tuned_run) == []
    assert fit(sample_set, out=out, recipe=TUNED, seed=1, overwrite=True).info.seed == 1
    assert differing(out, tuned_run)
    assert (out / "notes.txt").exists() and not (out / "report.html").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "run.json"])
def test_a_folder_of_other_things_is_never_written_to(name, sample_set, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(TideError, match="not a run"):
        fit(sample_set, out=tmp_path, recipe=TUNED, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_unknown_domain_lists_the_known(sample_set, tmp_path):
    with pytest.raises(TideError, match="cartoon, shaded, sketch"):
        fit(sample_set, out=tmp_path, source="photo", recipe=TUNED)


def test_missing_and_changed_images_are_named_before_training(sample_set, tmp_path):
    data = write_sample_folder(tmp_path / "images", domains=["cartoon"], count=8)
    (data / "cartoon/car/001.png").unlink()
    Image.new("RGB", (50, 50)).save(data / "cartoon/fish/002.png")
    with pytest.raises(TideError, match="2 of 32 ") as refusal:
        fit(sample_set, out=tmp_path / "run", recipe=TUNED, data=data)
    assert "changed:\n  cartoon/fish/002.png" in str(refusal.value)
    assert "missing:\n  cartoon/car/001.png" in str(refusal.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("settings", [TUNED, DEFAULT], ids=["tuned", "default"])
def test_classes_with_one_image_no_concept_or_no_image(settings, sample_set, tmp_path):
    def thin(annotation):
        image = annotation.image
        if image.domain == "cartoon" and (image.label == "house" or (image.label == "car" and "000" not in image.key)):
            return None
        bare = replace(annotation, concepts=(), masks=annotation.masks[:0], confidence=annotation.confidence[:0])
        return bare if image.label == "fish" else annotation

    classes = [c.model_copy(update={"concepts": []}) if c.name == "fish" else c for c in open_set(sample_set).classes]
    run = fit(
        write_sample_set(tmp_path / "set", thin, classes=classes, exemplars=[]), out=tmp_path / "run", recipe=settings
    )
    assert [(c.name, c.images, bool(c.kept)) for c in run.info.classes] == [
        ("car", 1, True),
        ("fish", 7, False),
        ("flower", 7, True),
    ]
    assert run.info.missing_classes == ["house"]
    assert all(tensor.isfinite().all() for tensor in tensors(run.folder).values())
    result = evaluate(run, report=False, correction="paper")
    assert result.targets[0].classes["house"].after == 0
    assert "count as errors: house" in str(result)


def test_several_sources_train_together(sample_set, tmp_path):
    run = fit(sample_set, out=tmp_path, source=["Sketch", "cartoon"], recipe=FROZEN)
    assert (run.info.sources, run.info.classes[0].images) == (["cartoon", "sketch"], 14)
    assert [result.domain for result in evaluate(run, report=False).targets] == ["shaded"]


@ALL
def test_sign_makes_the_same_signatures_again(settings, reference, tmp_path, request):
    reference = request.getfixturevalue(reference)
    copy = shutil.copytree(reference, tmp_path / "run")
    (copy / "signatures.safetensors").unlink()
    with pytest.raises(TideError, match="tide-train sign"):
        open_run(copy)
    assert differing(sign(copy).folder, reference) == []
    assert differing(sign(copy, out=tmp_path / "second").folder, reference) == []


def test_sign_refuses_another_set(tuned_run, other_targets):
    with pytest.raises(TideError, match="not the set"):
        sign(tuned_run, annotations=other_targets[0])


def test_a_tracker_gets_the_losses(sample_set, tmp_path):
    from accelerate.tracking import GeneralTracker

    logged = []

    class Listener(GeneralTracker):
        name, requires_logging_directory, tracker = "listener", False, None

        def log(self, values, step=None):
            logged.append(values)

    run = fit(sample_set, out=tmp_path, recipe=FROZEN, tracker=Listener())
    assert logged[-1]["Training/total"] == run.history[-1]["total"]
    with pytest.raises(TideError, match="nonesuch"):
        fit(sample_set, out=tmp_path / "other", recipe=FROZEN, tracker="nonesuch")


def test_two_processes_train_as_one_does(sample_set, tmp_path):
    # The class loss is a plain mean, so two halves of a batch give the gradient of the whole.
    (tmp_path / "r.yaml").write_text(str(FROZEN))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m tide_train"
    options = ["--recipe", tmp_path / "r.yaml", "--out", tmp_path / "two", "--device", "cpu"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, *launcher.split(), "fit", sample_set, *options],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 1
    one = fit(sample_set, out=tmp_path / "one", recipe=FROZEN, device="cpu")
    two = open_run(tmp_path / "two")
    torch.testing.assert_close(*(tensors(run.folder)["class_head.weight"] for run in (one, two)), atol=1e-4, rtol=0)
    overlaps = [[concept.overlap for each in run.info.classes for concept in each.concepts] for run in (one, two)]
    assert overlaps[0] == pytest.approx(overlaps[1], abs=1e-3)
    assert json.loads((two.folder / "history.json").read_text())[-1]["step"] == 8


@pytest.mark.parametrize(("kind", "settings"), [("registers", DEFAULT), ("patch16", TUNED), ("timm", FROZEN)])
def test_any_vit_trains_by_its_name_and_the_run_stands_alone(kind, settings, sample_set, tmp_path):
    save_model(kind, tmp_path / "mine")
    settings = settings.edited(pretrained=True, recheck={"doubt": 1, "closer": 1})
    run = fit(sample_set, out=tmp_path / "run", recipe=settings, backbone=str(tmp_path / "mine"), image_size=112)
    shutil.rmtree(tmp_path / "mine")
    assert from_pretrained(run.folder).network.backbone.side == 112 // KINDS[kind][0]
    assert evaluate(run, limit=4, report=False).targets[0].flagged == 1
    assert str(tmp_path) not in (run.folder / "run.json").read_text()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_fine_tuning_in_half_precision_follows_float32(precision, sample_set, tmp_path, monkeypatch):
    losses = []
    for name in ("float32", precision):
        monkeypatch.setenv("TIDE_PRECISION", name)
        run = fit(sample_set, out=tmp_path / name, recipe=TUNED, steps=2, image_size=32)
        losses.append(run.history[0]["label"] + run.history[-1]["concept"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)
    assert tensors(run.folder)["class_head.weight"].dtype == torch.float32


def test_selection_meets_every_class_and_drops_no_concept_without_a_reason():
    assert [selection_steps(recipe("frozen"), classes) for classes in (7, 1000)] == [50, 125]
    (concepts,) = select_concepts(torch.tensor([[[0.0, 3], [0, 2], [0, 0]]]), [["ear", "leg", "unseen"]], 0)
    assert [concept.kept for concept in concepts] == [True, True, False]


@torch.no_grad()
def test_what_all_classes_weights_share_does_not_hide_their_saliency():
    network, labels = tiny_network(), torch.arange(3)
    features = Tokens(torch.eye(3, 96)[:, None] + 1, torch.zeros(3, 0))
    network.class_head.weight.copy_(torch.eye(3, 96) - 1)  # As Adam leaves the weights of classes that it seldom meets.
    before = network.class_logits(features).softmax(1)
    assert not network.class_saliency(features, labels).any()
    centre_class_head(network)
    assert network.class_saliency(features, labels).all()
    torch.testing.assert_close(network.class_logits(features).softmax(1), before)
