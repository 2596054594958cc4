"""Each zip is a run of the sample, with the answers that it gave when it was written. Never make them again.

`format-1-released.zip` is from release 0.1.0, and `format-1.zip` is verified by saliency, as that release allowed.
`format-1-hashes.json` has the hashes of the images that both were trained on. Those depend on Pillow's version.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.sets import write_sample_set
from tide_schema import TideError
from tide_schema.images import sample
from tide_train import from_pretrained, open_run, predict, recipe, sign


@pytest.fixture(params=["format-1.zip", "format-1-released.zip"])
def stored(tmp_path, request):
    shutil.unpack_archive(Path(__file__).with_name(request.param), tmp_path)
    return tmp_path


def test_a_run_of_format_1_gives_the_answers_it_always_gave(stored, monkeypatch):
    from PIL import Image

    monkeypatch.setenv("TIDE_PRECISION", "float32")
    model, answers = from_pretrained(stored), json.loads((stored / "answers.json").read_text())
    assert (model.classes, model.info.sources) == (sorted(sample.CONCEPTS), ["cartoon"])
    assert model.run.history[-1]["step"] == 8 and len(model.run.evaluation.targets) == 2
    verdicts = model.classify([Image.open(stored / name) for name in answers])
    for verdict, (label, confidence, distances) in zip(verdicts, answers.values(), strict=True):
        assert model.classes[verdict.final.labels] == label
        assert [verdict.confidence, *verdict.final.distances[: len(distances)].tolist()] == pytest.approx(
            [confidence, *distances], abs=5e-3
        )


@torch.no_grad()
def test_a_run_of_format_1_is_explained_by_what_decides_it(stored):
    model, files = from_pretrained(stored), sorted(stored.glob("*.png"))
    before = predict(model, files, correction="none")
    model.network.concept_head.weight.normal_(generator=torch.Generator().manual_seed(0))
    for old, new in zip(before, predict(model, files, correction="none"), strict=True):
        assert old.score == pytest.approx(new.score, abs=1e-3) == sum(old.contributions.values())
        same_maps = all((old.maps[name] == new.maps[name]).all() for name in old.maps)
        assert same_maps == model.info.recipe.frozen and old.unknown == 0


def test_a_run_of_format_1_finds_its_images_and_signs_as_it_did(stored, monkeypatch):
    monkeypatch.setenv("TIDE_PRECISION", "float32")
    monkeypatch.setattr("tide_train.training.sign.set_of", lambda run, _: set_as_it_was(run))
    before, after = from_pretrained(stored).decider.signatures, from_pretrained(sign(stored)).decider.signatures
    torch.testing.assert_close(after.parts.means, before.parts.means, atol=1e-3, rtol=0)


def set_as_it_was(run):
    """The sample's cartoons, under the hashes and the id that they had when the run was made."""
    hashes = json.loads(Path(__file__).with_name("format-1-hashes.json").read_text())

    def rehashed(annotation):
        digest = hashes.get(annotation.image.key)
        return digest and replace(annotation, image=replace(annotation.image, sha256=digest))

    annotations = write_sample_set(run.folder / "set", rehashed, exemplars=[])
    annotations.manifest = annotations.manifest.model_copy(update={"content_id": run.info.set.content_id})
    return annotations


def test_a_recipe_printed_for_format_1_still_reads(tmp_path):
    (tmp_path / "r.yaml").write_text("name: frozen\nresampled: true\ndecision: {verifies: true}")
    assert recipe(tmp_path / "r.yaml") == recipe("frozen")


def test_a_newer_format_is_refused(stored):
    info = json.loads((stored / "run.json").read_text())
    (stored / "run.json").write_text(json.dumps(info | {"format_version": 3}))
    with pytest.raises(TideError, match="Upgrade TIDE"):
        open_run(stored)


@pytest.mark.parametrize("name", ["run.json", "model.safetensors", "signatures.safetensors"])
@pytest.mark.parametrize("damage", ["flipped", "truncated", "missing"])
def test_a_damaged_file_is_named(name, damage, stored):
    content = (stored / name).read_bytes()
    (stored / name).write_bytes(content[:-9] if damage == "truncated" else content[:-1] + bytes([content[-1] ^ 1]))
    if damage == "missing":
        (stored / name).unlink()
    with pytest.raises(TideError, match=name):
        from_pretrained(stored)


def test_another_runs_signatures_are_refused(stored, frozen_run):
    shutil.copy(frozen_run / "signatures.safetensors", stored)
    with pytest.raises(TideError, match="another run"):
        from_pretrained(stored)
