"""`format-1.zip` is a run of the sample, with the answers that it gave when it was written. Never make it again."""

import json
import shutil
from pathlib import Path

import pytest

from tide_schema import TideError
from tide_schema.images import sample
from tide_train import from_pretrained, open_run


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_a_run_of_format_1_gives_the_answers_it_always_gave(stored):
    from PIL import Image

    model, answers = from_pretrained(stored), json.loads((stored / "answers.json").read_text())
    assert (model.classes, model.info.sources) == (sorted(sample.CONCEPTS), ["cartoon"])
    assert model.run.history[-1]["step"] == 8 and len(model.run.evaluation.targets) == 2
    verdicts = model.classify([Image.open(stored / name) for name in answers])
    for verdict, (label, confidence, distances) in zip(verdicts, answers.values(), strict=True):
        assert model.classes[verdict.final.labels] == label
        assert [verdict.confidence, *verdict.final.distances.tolist()] == pytest.approx(
            [confidence, *distances], abs=5e-3
        )


def test_a_newer_format_is_refused(stored):
    info = json.loads((stored / "run.json").read_text())
    (stored / "run.json").write_text(json.dumps(info | {"format_version": 2}))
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
