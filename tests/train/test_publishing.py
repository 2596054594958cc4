import shutil

import pytest
import torch
from huggingface_hub import ModelCard

from tests.cards.markdown import rows, run_snippets
from tests.hub import hub_fixture  # noqa: F401
from tests.train.tiny import TUNED
from tide_annotate import push as push_set
from tide_schema import TideError
from tide_schema.images.sources import list_images
from tide_train import evaluate, fit, from_pretrained, push, runs

SET, MODEL = "user/sample", "user/model"


def sent(hub):
    return hub.repo(MODEL, "model").files()


def test_train_on_a_release_publish_and_load(hub, sample_set, tmp_path):
    commit = push_set(sample_set, SET, version="1.0.0").commit
    hub.requests.clear()
    run = fit(f"{SET}@1.0.0", out=tmp_path / "run", source="cartoon", recipe=TUNED, steps=2)
    assert (run.info.set.ref, run.info.set.version, run.info.set.commit) == (f"{SET}@1.0.0", "1.0.0", commit)
    assert {path.split("/")[1] for path in hub.downloads if "/" in path} == {"cartoon"}
    assert not any(path.endswith("maps.parquet") for path in hub.downloads)

    hub.fault = lambda request: "drop"
    offline = fit(f"{SET}@1.0.0", out=tmp_path / "offline", source="cartoon", recipe=TUNED, steps=2)
    assert offline.info == run.info
    hub.fault = lambda request: None

    evaluation = evaluate(run, domain="sketch", limit=4, report=False)
    (run.folder / runs.REPORT).write_text("It shows the dataset's pictures.")
    assert "The repo is private" in str(push(run.folder, MODEL))
    assert set(sent(hub)) == {*runs.PUBLIC_FILES, "README.md", ".gitattributes"}
    assert not any(str(tmp_path).encode() in data for data in sent(hub).values())

    local, loaded = from_pretrained(run.folder), from_pretrained(MODEL)
    torch.testing.assert_close(loaded.state_dict(), local.state_dict(), rtol=0, atol=0)
    pictures = [file.load() for file in list_images("sample").files[::24]]
    ours, theirs = (
        [(int(v.final.labels), v.confidence) for v in model.classify(pictures)] for model in (local, loaded)
    )
    assert ours == theirs

    card = sent(hub)["README.md"].decode()
    assert ModelCard(card).data.datasets == [SET]
    facts = [["Source domain", "cartoon"], ["Annotation set", f"{SET}@1.0.0"], ["Its commit", commit]]
    assert all(row in rows(card) for row in [*facts, *evaluation.rows()])
    pictures[0].save(tmp_path / "image.png")
    prediction = run_snippets(card, {"path/to/image": tmp_path / "image.png"})["prediction"]
    assert prediction.label == local.classes[ours[0][0]]


def test_a_new_model_takes_the_place_of_the_old_and_its_results(hub, tuned_run, frozen_run):
    assert "model.safetensors" in push(tuned_run, MODEL, dry_run=True).paths and not hub.requests
    first = push(tuned_run, MODEL)
    assert first.changed and not push(tuned_run, MODEL).changed
    assert str(tuned_run.parent).encode() not in sent(hub)["run.json"] + sent(hub)["README.md"]
    stale = hub.seed(MODEL, sent(hub) | {runs.EVALUATION: b"{}"}, repo_type="model")
    assert f"stays at {MODEL}@{stale}" in str(push(frozen_run, MODEL))
    assert runs.EVALUATION not in sent(hub) and b"has not been evaluated" in sent(hub)["README.md"]
    assert runs.open_run(MODEL).info == runs.open_run(frozen_run).info
    assert runs.open_run(f"{MODEL}@{first.commit}").info == runs.open_run(tuned_run).info


@pytest.mark.parametrize(
    ("files", "private", "message"),
    [
        ({}, False, "Add --public"),
        ({"model.safetensors": b"1"}, True, "other than a TIDE model"),
        ({"run.json": b"{}"}, True, "other than a TIDE model"),
    ],
)
def test_a_public_or_foreign_repo_is_left_alone(hub, tuned_run, files, private, message):
    hub.seed(MODEL, files, repo_type="model", private=private)
    with pytest.raises(TideError, match=message):
        push(tuned_run, MODEL)
    assert sent(hub) == files and not hub.lfs


@pytest.mark.parametrize("name", [runs.WEIGHTS, runs.SIGNATURES])
def test_a_damaged_run_is_not_sent(hub, tuned_run, tmp_path, name):
    folder = shutil.copytree(tuned_run, tmp_path / "run")
    (folder / name).write_bytes((folder / name).read_bytes()[:-1])
    with pytest.raises(TideError, match="damaged"):
        push(folder, MODEL)
    assert not hub.repos
